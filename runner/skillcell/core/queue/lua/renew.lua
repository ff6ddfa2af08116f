#!lua flags=allow-oom
-- ARGV: the lease, then pairs of id and fence. Returns the fences whose calls must stop.
local stop = {}
for i = 2, #ARGV, 2 do
  local fence, cancel = unpack(redis.call('HMGET', 'sc:call:' .. ARGV[i], 'fence', 'cancel'))
  if fence == ARGV[i + 1] then redis.call('ZADD', LEASES, now + ARGV[1], ARGV[i]) end
  if fence ~= ARGV[i + 1] or cancel then stop[#stop + 1] = ARGV[i + 1] end
end
return stop
