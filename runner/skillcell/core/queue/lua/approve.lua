local call = read_call(args.call_id)
if call.state ~= 'approval' or call.deadline <= now then
  -- If the command was sent twice, the record already has this very approval.
  return redis.call('HGET', call.key, 'approval') == args.approval and 1 or 0
end
audit(args.event)
redis.call('ZREM', APPROVALS_PREFIX .. call.tenant, call.id)
redis.call('HSET', call.key, 'state', 'backlog', 'approval', args.approval, 'deadline', args.deadline_ms)
redis.call('ZADD', DEADLINES, args.deadline_ms, call.id)
enqueue(call, 'RPUSH')
feed()
return 1
