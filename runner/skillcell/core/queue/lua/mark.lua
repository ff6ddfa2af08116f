#!lua flags=allow-oom
local id, fence, started, number, lease_ms = unpack(ARGV)
local call = read(id)
if call.fence ~= fence or call.cancel then return 0 end
-- A mark that was given up for lost may still arrive, and must not undo a later one.
if tonumber(number) < numbers(call.key, 'marks') then return 0 end
redis.call('HSET', call.key, 'started', started, 'marks', number)
redis.call('ZADD', LEASES, now + lease_ms, id)
return 1
