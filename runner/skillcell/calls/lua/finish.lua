#!lua flags=allow-oom
-- Only the holder of the fence can end a call, and only once.
local id, fence, envelope, event, retention_s = unpack(ARGV)
local key = 'sc:call:' .. id
local record = redis.call('HMGET', key, 'fence', 'tenant', 'since', 'watchers')
if record[1] ~= fence then return 0 end
redis.call('HSET', key, 'state', 'done', 'envelope', envelope)
redis.call('HDEL', key, 'input', 'fence', 'watchers')
redis.call('EXPIRE', key, retention_s)
redis.call('ZREM', LEASES, id)
audit(event)
if record[2] then charge(record[2], now_ms() - record[3]) end
-- A large envelope is fetched instead, so that it cannot fill a subscriber's buffer.
local message = #envelope <= 65536 and id .. envelope or id
for watcher in string.gmatch(record[4] or '', '%S+') do redis.call('PUBLISH', watcher, message) end
feed()
return 1
