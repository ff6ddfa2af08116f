-- Returns 0 if the call was cancelled, so that the lease's holder must end it instead.
local call = read_call(args.call_id)
if call.fence ~= args.fence then return 1 end
-- A cancelled plan is still resumed, because whoever resumes it cancels its steps.
if call.cancelled and not call.plan_steps then return 0 end
end_lease(call)
redis.call('HSET', call.key, 'state', 'delayed', 'started', 0, 'worked', call.worked_ms + now - (call.since or now))
if not args.counts_as_attempt then redis.call('HINCRBY', call.key, 'attempts', -1) end
redis.call('HDEL', call.key, 'fence', 'marks')
redis.call('ZADD', DELAYED, now + args.delay_ms, call.id)
if not call.plan_steps then redis.call('ZADD', DEADLINES, call.deadline, call.id) end
feed()
return 1
