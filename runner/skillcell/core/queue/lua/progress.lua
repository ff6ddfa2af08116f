local call = read_call(args.call_id)
if call.fence ~= args.fence then return 'lost' end
redis.call('ZADD', LEASES, now + args.lease_ms, call.id)
for i, field in ipairs(args.fields) do
  local value = args.values[i]
  -- What a plan keeps counts against its tenant's backlog and memory, in the place of what it replaces.
  local more = #value - #(redis.call('HGET', call.key, field) or '')
  redis.call('HSET', call.key, field, value)
  redis.call('HINCRBY', call.key, 'size', more)
  count_backlog_bytes(call, more)
  if call.held_bytes then
    redis.call('HINCRBY', call.key, 'held_bytes', more)
    hold_memory(call.tenant, call.agent, more)
  end
end
if not args.blocked_on_approval then
  redis.call('HDEL', call.key, 'held')
elseif redis.call('HSETNX', call.key, 'held', 1) == 1 then
  -- An approver takes longer than any caller waits, so tell the callers now.
  notify_watchers(redis.call('HGET', call.key, 'watchers'), call.id)
end
return call.cancelled and 'cancelled' or 'ours'
