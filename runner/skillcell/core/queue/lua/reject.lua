local call = read_call(args.call_id)
local sent_twice = call.fence == args.fence
if not sent_twice then
  if call.state ~= 'approval' or call.deadline <= now then return nil end
  audit(args.event)
end
-- If the dispatcher dies before it ends the call, the reaper must not queue it.
redis.call('HSET', call.key, 'cancel', 1)
return Taken(take(call, args.fence, args.lease_ms))
