#!lua flags=allow-oom
local id, fence = unpack(ARGV)
local key = 'sc:call:' .. id
local record = redis.call('HMGET', key, 'fence', 'tenant')
if record[1] ~= fence then return 0 end
redis.call('HSET', key, 'state', 'backlog')
redis.call('HDEL', key, 'fence')
redis.call('ZREM', LEASES, id)
backlog(id, record[2], 'LPUSH')
feed()
return 1
