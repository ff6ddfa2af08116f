#!lua flags=allow-oom
-- ARGV: the reaper's fence, its lease, the time by which a lease must have run out to be taken,
-- then ids that RQ delivered and nobody claimed.
local function due(key, by)
  return ipairs(redis.call('ZRANGEBYSCORE', key, 0, by, 'LIMIT', 0, 500))
end

for i = 4, #ARGV do
  if redis.call('LREM', DELIVERED, 1, ARGV[i]) == 1 and read(ARGV[i]).state == 'fed' then
    redis.call('LPUSH', QUEUE, ARGV[i])
  end
end
for _, id in due(DELAYED, now) do
  redis.call('ZREM', DELAYED, id)
  local call = read(id)
  if call.state == 'delayed' then
    redis.call('HSET', call.key, 'state', 'backlog')
    backlog(call, 'LPUSH')
  end
end
local taken = {}
for _, key in ipairs({DEADLINES, LEASES}) do
  for _, id in due(key, key == LEASES and math.min(tonumber(ARGV[3]), now) or now) do
    redis.call('ZREM', key, id)
    local call = read(id)
    if call.state and call.state ~= 'done' and (call.state == 'running') == (key == LEASES) then
      taken[#taken + 1] = take(call, ARGV[1], ARGV[2])
    end
  end
end
feed()
return {taken, redis.call('LRANGE', DELIVERED, 0, 999), now}
