#!lua flags=allow-oom
local id, fence, delay_ms = unpack(ARGV)
local call = read(id)
if call.fence ~= fence then return 1 end
if call.cancel then return 0 end
release(call)
redis.call('HSET', call.key, 'state', 'delayed', 'started', 0)
redis.call('HDEL', call.key, 'fence', 'marks')
redis.call('ZADD', DELAYED, now + delay_ms, id)
redis.call('ZADD', DEADLINES, call.deadline, id)
feed()
return 1
