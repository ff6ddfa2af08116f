#!lua flags=allow-oom
local id, fence, delay_ms = unpack(ARGV)
local call = read(id)
if call.fence ~= fence then return 1 end
if call.cancel and not call.plan then return 0 end
release(call)
redis.call('HSET', call.key, 'state', 'delayed', 'started', 0, 'worked', call.worked + now - (call.since or now))
redis.call('HDEL', call.key, 'fence', 'marks')
redis.call('ZADD', DELAYED, now + delay_ms, id)
if not call.plan then redis.call('ZADD', DEADLINES, call.deadline, id) end
feed()
return 1
