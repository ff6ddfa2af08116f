local call = read_call(args.call_id)
if not call.state or call.state == 'done' then return nil end
if redis.call('HSETNX', call.key, 'cancel', 1) == 1 and args.event then audit(args.event) end
call.cancelled = true
-- Whoever runs a call or a plan that has started sees the flag at its next renewal, and ends it.
if (call.state == 'running' and call.started) or (call.plan_steps and call.attempts > 0) then return nil end
return Taken(take(call, args.fence, args.lease_ms))
