#!lua flags=allow-oom
-- ARGV: the lease, then pairs of id and fence. Returns the fences that no longer hold.
local lost, until_ms = {}, now_ms() + ARGV[1]
for i = 2, #ARGV, 2 do
  if redis.call('HGET', 'sc:call:' .. ARGV[i], 'fence') == ARGV[i + 1] then
    redis.call('ZADD', LEASES, until_ms, ARGV[i])
  else
    lost[#lost + 1] = ARGV[i + 1]
  end
end
return lost
