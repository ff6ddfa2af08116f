local call = {
  id = args.call_id, key = CALL_PREFIX .. args.call_id, tenant = args.tenant, load = LOAD_PREFIX .. args.tenant,
  agent = agent_suffix(args.agent), skill = skill_suffix(args.skill), plan_steps = args.plan_steps,
}
local canary, breaker, cached = args.canary, args.breaker, args.cached_envelope

-- 1. Answer without a new call, if this one is known or was decided on an old catalog.
if redis.call('EXISTS', call.key) == 1 then
  -- The command was sent twice. Write something, because WAIT confirms only what this connection wrote.
  redis.call('HSET', call.key, 'tenant', args.tenant)
  return Admitted{verdict = 'accepted'}
end
if ledger_cursor() ~= args.cursor then return Admitted{verdict = 'stale'} end
local first_call_id = args.idempotency_key and redis.call('GET', args.idempotency_key)
if first_call_id then return Admitted{verdict = 'repeat', first_call_id = first_call_id} end

-- 2. Refuse it if its canary has had enough calls, or its breaker is open.
if canary and canary.side == 'canary' and not cached then
  local open, successes, failures, declined, allowed, conversation_declines = numbers(canary.key,
    'open', 'canary:successes', 'canary:failures', 'canary:declined', 'allowed', 'canary' .. canary.conversation)
  -- Each open call may yet fail. A canary that has never failed earns more room with each success.
  local bad = failures + declined
  local room = math.max(allowed, canary.max_exposure) + (bad == 0 and successes or 0)
  if conversation_declines >= canary.max_declines or open + bad >= room then return Admitted{verdict = 'canary'} end
end
local paused_until = breaker and numbers(breaker.key, 'until') or 0
if paused_until > now and not cached then return Admitted{verdict = 'breaker', retry_after_ms = paused_until - now} end

-- 3. Refuse it if a quota is used up. A rate allows a burst of one second's calls: `spent` is how much of that burst
-- is used, and drains at the rate.
local updates = {'weight', args.weight, 'cap' .. call.skill, args.skill_concurrency}
for _, scope in ipairs({
  {name = 'tenant', suffix = '', quota = args.tenant_quota},
  {name = 'agent', suffix = call.agent, quota = args.agent_quota},
}) do
  local suffix, quota = scope.suffix, scope.quota
  local spent, at, open, busy = numbers(call.load, 'spent' .. suffix, 'at' .. suffix, 'open' .. suffix, 'busy' .. suffix)
  local burst = math.max(quota.rate_per_s, 1)
  spent = math.max(math.min(spent, burst) - math.max(now - at, 0) * quota.rate_per_s / 1000, 0) + 1
  if spent > burst then
    local wait_ms = math.ceil((spent - burst) * 1000 / quota.rate_per_s)
    return Admitted{verdict = scope.name .. '-rate', retry_after_ms = wait_ms}
  end
  if open - busy >= quota.backlog then return Admitted{verdict = scope.name .. '-backlog', retry_after_ms = 1000} end
  for _, value in ipairs({'spent' .. suffix, spent, 'at' .. suffix, now, 'cap' .. suffix, quota.concurrency}) do
    table.insert(updates, value)
  end
end
if numbers(call.load, 'bytes') + #args.input > args.max_backlog_bytes then
  return Admitted{verdict = 'tenant-backlog', retry_after_ms = 1000}
end
if (call.plan_steps or 0) > 0 and numbers(call.load, 'open-steps') + call.plan_steps > args.max_open_steps then
  return Admitted{verdict = 'tenant-plans', retry_after_ms = 1000}
end

-- 4. Accept it.
redis.call('HSET', call.load, unpack(updates))
if args.idempotency_key then redis.call('SET', args.idempotency_key, call.id, 'EX', args.idempotency_s) end
audit(args.event)
if cached then
  redis.call('HSET', call.key, 'state', 'done', 'job', args.job, 'envelope', cached)
  redis.call('EXPIRE', call.key, args.keep_result_s)
  audit(args.finished_event)
  return Admitted{verdict = 'accepted'}
end
-- After a breaker's pause only this one call goes through, to see whether the skill has recovered.
if paused_until > 0 then redis.call('HSET', breaker.key, 'until', now + breaker.pause_ms) end

redis.call('HSET', call.key, 'state', 'backlog', 'tenant', args.tenant, 'agent', args.agent, 'skill', args.skill or '',
  'job', args.job, 'input', args.input, 'size', #args.input, 'watchers', args.watcher, 'deadline', args.deadline_ms)
count_open(call, 1)
redis.call('HINCRBY', call.load, 'bytes', #args.input)
redis.call('ZADD', DEADLINES, args.deadline_ms, call.id)
if call.plan_steps then
  redis.call('HSET', call.key, 'plan', call.plan_steps)
else
  ensure_rq_job(call.id)
end
if canary then
  redis.call('HSET', call.key, 'canary', canary.key, 'side', canary.side)
  redis.call('HINCRBY', canary.key, 'open', canary.side == 'canary' and 1 or 0)
end
if args.needs_approval then
  redis.call('HSET', call.key, 'state', 'approval')
  redis.call('ZADD', APPROVALS_PREFIX .. call.tenant, now, call.id)
  return Admitted{verdict = 'accepted'}
end

-- 5. Queue it. A tenant that has used less worker time goes ahead of the one call that was already fed to RQ.
enqueue(call, 'RPUSH')
local already_fed = redis.call('LLEN', RQ_QUEUE) == 1 and read_call(redis.call('LINDEX', RQ_QUEUE, 0))
if already_fed and numbers(call.load, 'used') < numbers(already_fed.load, 'used') then
  feed_from(call.tenant, 'LPUSH')
end
feed()
return Admitted{verdict = 'accepted'}
