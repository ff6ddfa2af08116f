#!lua flags=allow-oom
local cursor, event = unpack(ARGV)
if redis.call('LLEN', LEDGER) ~= tonumber(cursor) then return 0 end
if event ~= '' then audit(event) end
return 1
