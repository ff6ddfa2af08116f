local call = read_call(args.call_id)
if redis.call('LREM', RQ_DELIVERED, 1, call.id) == 0 then redis.call('ZREM', READY_PLANS, call.id) end
feed()
if call.state == 'fed' then
  -- The call counts as started from here, which spares a warm call a second write.
  call.attempts = call.attempts + 1
  redis.call('HSET', call.key, 'state', 'running', 'fence', args.fence, 'started', 1, 'attempts', call.attempts,
    'since', now)
  redis.call('ZADD', LEASES, now + args.lease_ms, call.id)
  redis.call('ZREM', DEADLINES, call.id)
elseif call.state and (call.state ~= 'running' or call.fence ~= args.fence) then
  return nil
end
-- An id with no record at all gets here too. Its reply has no job, so the claimer reports it as forged.
local job, input, approval = unpack(redis.call('HMGET', call.key, 'job', 'input', 'approval'))
return Claimed{
  job = job, input = input, approval = approval, attempts = call.attempts,
  ledger_cursor = ledger_cursor(), now_ms = now, worked_ms = call.worked_ms,
}
