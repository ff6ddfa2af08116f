local function due(key, by_ms, most)
  return ipairs(redis.call('ZRANGEBYSCORE', key, 0, by_ms, 'LIMIT', 0, most))
end

-- A worker that died between its pop and its claim leaves the id with RQ. Put it back at the front.
for _, id in ipairs(args.unclaimed) do
  if redis.call('LREM', RQ_DELIVERED, 1, id) == 1 and read_call(id).state == 'fed' then
    redis.call('LPUSH', RQ_QUEUE, id)
  end
end

for _, id in due(DELAYED, now, 500) do
  redis.call('ZREM', DELAYED, id)
  local call = read_call(id)
  if call.state == 'delayed' then
    redis.call('HSET', call.key, 'state', 'backlog')
    enqueue(call, 'LPUSH')
  end
end

local taken = {}
for _, id in due(DEADLINES, now, args.most_overdue) do
  redis.call('ZREM', DEADLINES, id)
  local call = read_call(id)
  if call.state and call.state ~= 'done' and call.state ~= 'running' then
    table.insert(taken, Taken(take(call, args.fence, args.lease_ms)))
  end
end
for _, id in due(LEASES, math.min(args.expired_by_ms, now), 500) do
  redis.call('ZREM', LEASES, id)
  local call = read_call(id)
  if call.state == 'running' then table.insert(taken, Taken(take(call, args.fence, args.lease_ms))) end
end

-- For RQ's tools: list the queue, and give a placeholder to a call that Skillcell 0.1.0 queued without one.
redis.call('SADD', RQ_QUEUES, RQ_QUEUE)
for _, id in ipairs(redis.call('LRANGE', RQ_QUEUE, 0, 499)) do
  if read_call(id).state == 'fed' then ensure_rq_job(id) end
end

release_expired_memory()
feed()
return Reaped{taken = taken, delivered = redis.call('LRANGE', RQ_DELIVERED, 0, 999), now_ms = now}
