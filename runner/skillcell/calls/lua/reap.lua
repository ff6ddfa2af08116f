#!lua flags=allow-oom
-- ARGV: the reaper's fence, its lease, then ids that RQ delivered and nobody claimed.
for i = 3, #ARGV do
  if redis.call('LREM', DELIVERED, 1, ARGV[i]) == 1 and redis.call('HGET', 'sc:call:' .. ARGV[i], 'state') == 'fed' then
    redis.call('LPUSH', QUEUE, ARGV[i])
  end
end
feed()
-- Taking the fence shuts the old worker out.
local taken, now = {}, now_ms()
for _, id in ipairs(redis.call('ZRANGEBYSCORE', LEASES, 0, now, 'LIMIT', 0, 200)) do
  local record = redis.call('HMGET', 'sc:call:' .. id, 'state', 'job', 'attempts', 'started')
  if record[1] == 'running' then
    redis.call('HSET', 'sc:call:' .. id, 'fence', ARGV[1])
    redis.call('ZADD', LEASES, now + ARGV[2], id)
    taken[#taken + 1] = {id, record[2], record[3], record[4]}
  else
    redis.call('ZREM', LEASES, id)
  end
end
return {taken, redis.call('LRANGE', DELIVERED, 0, 999)}
