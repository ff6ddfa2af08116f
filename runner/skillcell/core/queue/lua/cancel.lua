#!lua flags=allow-oom
-- Returns the call if it is now the caller's to end. One that has started is ended by its worker.
local id, fence, lease_ms, event = unpack(ARGV)
local call = read(id)
if not call.state or call.state == 'done' then return {} end
if redis.call('HSETNX', call.key, 'cancel', 1) == 1 and event ~= '' then audit(event) end
call.cancel = true
if (call.state == 'running' and call.started) or (call.plan and call.attempts > 0) then return {} end
return {take(call, fence, lease_ms)}
