#!lua flags=allow-oom
-- The call counts as started from here, which spares a warm call a second write.
local id, fence, lease_ms = unpack(ARGV)
local key, now = 'sc:call:' .. id, now_ms()
redis.call('LREM', DELIVERED, 1, id)
local record = redis.call('HMGET', key, 'state', 'fence', 'job', 'input', 'attempts')
local attempts = tonumber(record[5]) or 0
feed()
if record[1] == 'fed' then
  attempts = attempts + 1
  redis.call('HSET', key, 'state', 'running', 'fence', fence, 'started', 1, 'attempts', attempts, 'since', now)
  redis.call('ZADD', LEASES, now + lease_ms, id)
elseif record[1] ~= 'running' or record[2] ~= fence then
  return record[1] and 0 or -1
end
return {record[3], record[4], attempts, redis.call('LLEN', LEDGER), now}
