#!lua flags=allow-oom
local id, fence, started = unpack(ARGV)
if redis.call('HGET', 'sc:call:' .. id, 'fence') ~= fence then return 0 end
redis.call('HSET', 'sc:call:' .. id, 'started', started)
return 1
