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
if redis.call('EXPIRE', ENDED_PREFIX .. call.id, KEEP_ENDED_S) == 1 then return Admitted{verdict = 'accepted'} end
if ledger_cursor() ~= args.cursor then return Admitted{verdict = 'stale'} end
local first_call_id = args.idempotency_key and redis.call('GET', args.idempotency_key)
if first_call_id then return Admitted{verdict = 'repeat', first_call_id = first_call_id} end

-- 2. Refuse it if its canary has had enough calls, or its breaker is open.
if canary and canary.side == 'canary' and not cached then
  -- canary_counts.py explains the fields of this hash.
  local open, successes, failures, declined, allowed, conversation_declines = numbers(canary.key,
    'open', 'canary:successes', 'canary:failures', 'canary:declined', 'allowed', 'canary' .. canary.conversation)
  -- Each open call may yet fail. A canary that has never failed earns more room with each success.
  local bad = failures + declined
  local room = math.max(allowed, canary.max_exposure) + (bad == 0 and successes or 0)
  if conversation_declines >= canary.max_declines or open + bad >= room then return Admitted{verdict = 'canary'} end
end
local paused_until = breaker and numbers(breaker.key, 'until') or 0
if paused_until > now and not cached then return Admitted{verdict = 'breaker', retry_after_ms = paused_until - now} end

-- 3. Refuse it if a quota is used up. An agent may use only a part of what its tenant may, so that the tenant's other
-- agents still get in.
local function refusal(rule, retry_after_ms)
  return Admitted{verdict = rule, retry_after_ms = math.ceil(retry_after_ms or 1000)}
end

local updates = {'weight', args.weight, 'cap' .. call.skill, args.skill_concurrency,
  'log-burst', args.log_budget.burst_bytes, 'log-rate', args.log_budget.bytes_per_ms, 'agent-share', args.agent_share}
for _, scope in ipairs({
  {name = 'tenant', suffix = '', quota = args.tenant_quota, share = 1},
  {name = 'agent', suffix = call.agent, quota = args.agent_quota, share = args.agent_share},
}) do
  local suffix, quota, share = scope.suffix, scope.quota, scope.share
  local spent, at, open, busy, bytes, open_steps, held, logged = numbers(call.load, 'spent' .. suffix, 'at' .. suffix,
    'open' .. suffix, 'busy' .. suffix, 'bytes' .. suffix, 'open-steps' .. suffix, 'held' .. suffix, 'logged' .. suffix)
  local elapsed_ms = math.max(now - at, 0)

  -- A rate allows a burst of one second's calls: `spent` is how much of that burst is used, and drains at the rate.
  local burst = math.max(quota.rate_per_s, 1)
  spent = math.max(math.min(spent, burst) - elapsed_ms * quota.rate_per_s / 1000, 0) + 1
  if spent > burst then return refusal(scope.name .. '-rate', (spent - burst) * 1000 / quota.rate_per_s) end

  -- The bytes that it has added to the log drain in the same way.
  local log_burst, log_rate = args.log_budget.burst_bytes * share, args.log_budget.bytes_per_ms * share
  logged = math.max(logged - elapsed_ms * log_rate, 0)
  if logged > log_burst then return refusal(scope.name .. '-log', (logged - log_burst) / log_rate) end

  -- It may take more of Redis only while it holds less than is still free.
  if held > args.free_redis_bytes * share then return refusal(scope.name .. '-memory') end

  if not args.dry_run then
    if open - busy >= quota.backlog then return refusal(scope.name .. '-backlog') end
    if bytes > 0 and bytes + args.input_bytes > args.max_backlog_bytes * share then
      return refusal(scope.name .. '-backlog')
    end
    if (call.plan_steps or 0) > 0 and open_steps + call.plan_steps > args.max_open_steps * share then
      return refusal(scope.name .. '-plans')
    end
  end
  for field, value in pairs({spent = spent, at = now, cap = quota.concurrency, logged = logged + args.log_bytes}) do
    table.insert(updates, field .. suffix)
    table.insert(updates, value)
  end
end

-- 4. Accept it.
redis.call('HSET', call.load, unpack(updates))
audit(args.event, call.tenant, args.event_bytes)
if args.dry_run then return Admitted{verdict = 'accepted'} end

if args.idempotency_key then
  redis.call('SET', args.idempotency_key, call.id, 'EX', args.idempotency_s)
  hold_memory(call.tenant, call.agent, KEY_OVERHEAD)
  release_memory_later(call, KEY_OVERHEAD, args.idempotency_s)
end
if cached then
  redis.call('HSET', call.key, 'state', 'done', 'job', args.job, 'envelope', cached)
  keep_result(call, #args.job + #cached, args.keep_result_s)
  audit(args.finished_event, call.tenant)
  return Admitted{verdict = 'accepted'}
end
-- After a breaker's pause only this one call goes through, to see whether the skill has recovered.
if paused_until > 0 then redis.call('HSET', breaker.key, 'until', now + breaker.pause_ms) end

-- Its placeholder for RQ is a second record.
call.held_bytes = #args.job + #args.input + 2 * RECORD_OVERHEAD
redis.call('HSET', call.key, 'state', 'backlog', 'tenant', args.tenant, 'agent', args.agent, 'skill', args.skill or '',
  'job', args.job, 'input', args.input, 'size', args.input_bytes, 'held_bytes', call.held_bytes,
  'memory', args.memory_mb, 'watchers', args.watcher, 'deadline', args.deadline_ms)
if reference_in(args.input) then
  -- Noted apart, so that `finish` need not read an input that is not one.
  redis.call('HSET', call.key, 'large_input', args.input)
  keep_large_value(args.input)
end
count_open(call, 1)
count_backlog_bytes(call, args.input_bytes)
hold_memory(call.tenant, call.agent, call.held_bytes)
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
  feed_tenant(call.tenant, read_capacity(), false, 'LPUSH')
end
if not feed() and not call.plan_steps and below_cap(call.load, '') then
  -- Its tenant may have too many lanes for `feed` to have reached this one, which may have a right to the reserve.
  feed_lane(call.tenant, call.agent .. call.skill, read_capacity(), true, 'RPUSH')
end
return Admitted{verdict = 'accepted'}
