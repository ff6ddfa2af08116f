#!lua flags=allow-oom
-- The call counts as started from here, which spares a warm call a second write.
local id, fence, lease_ms = unpack(ARGV)
local call = read(id)
if redis.call('LREM', DELIVERED, 1, id) == 0 then redis.call('ZREM', PLANS, id) end
feed()
if call.state == 'fed' then
  call.attempts = call.attempts + 1
  redis.call('HSET', call.key, 'state', 'running', 'fence', fence, 'started', 1, 'attempts', call.attempts, 'since', now)
  redis.call('ZADD', LEASES, now + lease_ms, id)
  redis.call('ZREM', DEADLINES, id)
elseif call.state ~= 'running' or call.fence ~= fence then
  return call.state and 0 or -1
end
local sealed = redis.call('HMGET', call.key, 'job', 'input', 'approval')
return {sealed[1], sealed[2], call.attempts, redis.call('LLEN', LEDGER), now, sealed[3], call.worked}
