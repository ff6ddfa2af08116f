#!lua
-- Redis refuses this script when it is full. Those that move an accepted call on are exempt.
local cursor, id, job, input, event, watcher, envelope, last_event = unpack(ARGV, 1, 8)
local terms = cjson.decode(ARGV[9])
local key, load, agent = 'sc:call:' .. id, 'sc:load:' .. terms.tenant, '/' .. terms.agent

if redis.call('EXISTS', key) == 1 then
  -- The command was sent twice. WAIT counts only what this connection wrote.
  redis.call('HSET', key, 'tenant', terms.tenant)
  return {'accepted'}
end
if redis.call('LLEN', LEDGER) ~= tonumber(cursor) then return {'stale'} end
local first = terms.once ~= '' and redis.call('GET', terms.once)
if first then return {'repeat', first} end

if terms.side == 'canary' and envelope == '' then
  -- Each open call may yet fail. A canary that has never failed earns more room with each success.
  local open, good, failed, declined, allowed, turned_down = numbers(
    terms.canary, 'open', 'canary:successes', 'canary:failures', 'canary:declined', 'allowed',
    'canary' .. terms.conversation)
  if turned_down >= terms.declines then return {'canary', 0} end
  local bad = failed + declined
  if open + bad >= math.max(allowed, terms.exposure) + (bad == 0 and good or 0) then return {'canary', 0} end
end
local crashes, open_until = numbers(terms.breaker, 'crashes', 'until')
if open_until > now and envelope == '' then return {'breaker', open_until - now} end

-- A rate allows a burst of one second's calls. `spent` is how much of it is used, and drains at that rate.
local updates = {'weight', terms.weight, 'cap:' .. terms.skill, terms.skill_cap}
for _, scope in ipairs({{'', 'tenant', terms.quotas[1]}, {agent, 'agent', terms.quotas[2]}}) do
  local part, name, quota = unpack(scope)
  local spent, at, open, busy = numbers(load, 'spent' .. part, 'at' .. part, 'open' .. part, 'busy' .. part)
  local burst = math.max(quota.rate_per_s, 1)
  spent = math.max(math.min(spent, burst) - math.max(now - at, 0) * quota.rate_per_s / 1000, 0) + 1
  if spent > burst then return {name .. '-rate', math.ceil((spent - burst) * 1000 / quota.rate_per_s)} end
  if open - busy >= quota.backlog then return {name .. '-backlog', 1000} end
  for _, value in ipairs({'spent' .. part, spent, 'at' .. part, now, 'cap' .. part, quota.concurrency}) do
    updates[#updates + 1] = value
  end
end
if numbers(load, 'bytes') + #input > terms.backlog_bytes then return {'tenant-backlog', 1000} end
if terms.steps > 0 and numbers(load, 'open-steps') + terms.steps > terms.open_steps then return {'tenant-plans', 1000} end

redis.call('HSET', load, unpack(updates))
if terms.once ~= '' then redis.call('SET', terms.once, id, 'EX', terms.once_s) end
audit(event)
if envelope ~= '' then
  -- It is answered from the cache.
  redis.call('HSET', key, 'state', 'done', 'job', job, 'envelope', envelope)
  redis.call('EXPIRE', key, terms.hot_s)
  audit(last_event)
  return {'accepted'}
end
-- After a pause one call goes through, to see whether the skill has recovered.
if open_until > 0 then redis.call('HSET', terms.breaker, 'until', now + terms.probe_ms) end

redis.call('HSET', key, 'state', 'backlog', 'tenant', terms.tenant, 'agent', terms.agent, 'skill', terms.skill,
  'job', job, 'input', input, 'size', #input, 'watchers', watcher, 'deadline', terms.deadline_ms)
count_open(load, agent, terms.plan and terms.steps, 1)
redis.call('HINCRBY', load, 'bytes', #input)
redis.call('ZADD', DEADLINES, terms.deadline_ms, id)
if terms.plan then redis.call('HSET', key, 'plan', terms.steps) end
if terms.side ~= '' then
  redis.call('HSET', key, 'canary', terms.canary, 'side', terms.side)
  redis.call('HINCRBY', terms.canary, 'open', terms.side == 'canary' and 1 or 0)
end
if terms.held then
  redis.call('HSET', key, 'state', 'approval')
  redis.call('ZADD', 'sc:approvals:' .. terms.tenant, now, id)
  return {'accepted'}
end
local lane = {id = id, tenant = terms.tenant, agent = agent, skill = ':' .. terms.skill, load = load, plan = terms.plan}
backlog(lane, 'RPUSH')

-- A tenant that has used less goes ahead of the one call that was chosen before it came.
local chosen = redis.call('LLEN', QUEUE) == 1 and read(redis.call('LINDEX', QUEUE, 0))
if chosen and numbers(load, 'used') < numbers(chosen.load, 'used') then feed_from(terms.tenant, 'LPUSH') end
feed()
return {'accepted'}
