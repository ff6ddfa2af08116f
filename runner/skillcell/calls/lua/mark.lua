#!lua flags=allow-oom
local id, fence, started = unpack(ARGV)
local call = read(id)
if call.fence ~= fence or call.cancel then return 0 end
redis.call('HSET', call.key, 'started', started)
return 1
