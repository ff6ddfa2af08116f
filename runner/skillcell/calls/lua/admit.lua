#!lua
local cursor, id, tenant, job, input, event, watcher = unpack(ARGV)
local key = 'sc:call:' .. id
if redis.call('EXISTS', key) == 1 then return 1 end
if redis.call('LLEN', LEDGER) ~= tonumber(cursor) then return 0 end
redis.call('HSET', key, 'state', 'backlog', 'tenant', tenant, 'job', job, 'input', input, 'watchers', watcher)
audit(event)
backlog(id, tenant, 'RPUSH')
feed()
return 1
