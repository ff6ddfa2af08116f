-- Shared by every script of the queue, as are memory.lua and feed.lua. states.py has the diagram of a call's states.
-- These come from Python: `args` and the builders of replies such as `Admitted{}` from scripts.py, the keys in capitals
-- from redis_store/keys.py, `ledger_cursor` from ledger/position.py, and `keep_large_value` and its like from
-- files/large_values.py.

local time = redis.call('TIME')
local now = time[1] * 1000 + math.floor(time[2] / 1000)

-- Reads fields of a hash as numbers. A missing field is 0.
local function numbers(key, ...)
  local values = redis.call('HMGET', key, ...)
  for i = 1, #values do values[i] = tonumber(values[i]) or 0 end
  return unpack(values)
end

-- A tenant's load hash has each count and cap three times: for the whole tenant (`busy`), for an agent
-- (`busy/AGENT`) and for a skill (`busy:SKILL`). These make the suffixes, which joined also name a lane.
local function agent_suffix(agent) return '/' .. (agent or '') end
local function skill_suffix(skill) return ':' .. (skill or '') end

local function read_call(id)
  local key = CALL_PREFIX .. id
  local state, fence, tenant, agent, skill, size, held, estimate, since, busy_memory, attempts, started, cancel,
    deadline, plan, worked = unpack(redis.call('HMGET', key,
      'state', 'fence', 'tenant', 'agent', 'skill', 'size', 'held_bytes', 'estimate', 'since', 'busy_memory',
      'attempts', 'started', 'cancel', 'deadline', 'plan', 'worked'))
  tenant = tenant or ''
  return {
    id = id, key = key, state = state, fence = fence,
    tenant = tenant, load = LOAD_PREFIX .. tenant, agent = agent_suffix(agent), skill = skill_suffix(skill),
    -- The bytes that it holds of its tenant's backlog, and of Redis. A record from Skillcell 0.1.0 lacks the second.
    size = tonumber(size) or 0, held_bytes = tonumber(held),
    -- While it has a slot: the worker time that was charged in advance, when a worker claimed it, and its memory.
    estimate = tonumber(estimate), since = tonumber(since), busy_memory = tonumber(busy_memory),
    attempts = tonumber(attempts) or 0, worked_ms = tonumber(worked) or 0,
    started = started == '1', cancelled = cancel, deadline = tonumber(deadline) or 0,
    -- Set only if a dispatcher runs it.
    plan_steps = plan and (tonumber(plan) or 0),
  }
end

local function charge_worker_time(tenant, ms)
  local load = LOAD_PREFIX .. tenant
  local used = redis.call('HINCRBYFLOAT', load, 'used', ms / math.max(numbers(load, 'weight'), 0.01))
  redis.call('ZADD', WAITING_TENANTS, 'XX', used, tenant)
end

-- Plans are counted apart, by their steps. Otherwise they would fill the backlog that their own steps need.
local function count_open(call, change)
  if not call.plan_steps then
    redis.call('HINCRBY', call.load, 'open', change)
    redis.call('HINCRBY', call.load, 'open' .. call.agent, change)
  elseif call.plan_steps > 0 then
    redis.call('HINCRBY', call.load, 'open-steps', call.plan_steps * change)
    if call.held_bytes then redis.call('HINCRBY', call.load, 'open-steps' .. call.agent, call.plan_steps * change) end
  end
end

local function count_backlog_bytes(call, bytes)
  if bytes == 0 then return end
  redis.call('HINCRBY', call.load, 'bytes', bytes)
  if call.held_bytes then redis.call('HINCRBY', call.load, 'bytes' .. call.agent, bytes) end
end

-- `memory` is nil for a call that took its slot under Skillcell 0.1.0, which did not count the workers' capacity.
local function count_busy(load, agent, skill, memory, change)
  for _, field in ipairs({'busy', 'busy' .. agent, 'busy' .. skill}) do redis.call('HINCRBY', load, field, change) end
  if memory then redis.call('HINCRBY', CAPACITY, 'busy_slots', change) end
  if memory and memory > 0 then
    redis.call('HINCRBY', CAPACITY, 'busy_memory', memory * change)
    redis.call('HINCRBY', load, 'busy-memory', memory * change)
  end
end

-- RQ's tools remove an id from the queue if they find no job for it. So a call has this placeholder from its admission
-- until it ends. With any shorter life, a tool could find no job and then remove an id that was queued meanwhile.
-- No worker reads it. `data` is the function, instance and arguments that RQ requires, and names nothing importable.
local function ensure_rq_job(id)
  local key = RQ_JOB_PREFIX .. id
  if redis.call('EXISTS', key) == 0 then
    redis.call('HSET', key, 'data', '["skillcell.call",null,[],{}]', 'origin', RQ_QUEUE_NAME, 'status', 'queued',
      'description', 'A Skillcell call')
  end
end

-- Puts a call at the back (RPUSH) or the front (LPUSH) of its lane. Each agent and skill has a lane of its own, so
-- that a lane at its concurrency cap holds up no other.
local function enqueue(call, push)
  if call.plan_steps then
    redis.call('HSET', call.key, 'state', 'fed')
    redis.call('ZADD', READY_PLANS, now, call.id)
    return
  end
  local lane = call.agent .. call.skill
  local lane_was_empty = redis.call(push, LANE_PREFIX .. call.tenant .. lane, call.id) == 1
  if lane_was_empty and redis.call('RPUSH', LANES_PREFIX .. call.tenant, lane) == 1 then
    -- A tenant that was idle starts level with the others, with no credit saved up.
    local used = math.max(numbers(call.load, 'used'), tonumber(redis.call('GET', LAST_SERVED_SCORE)) or 0)
    redis.call('HSET', call.load, 'used', used)
    redis.call('ZADD', WAITING_TENANTS, used, call.tenant)
  end
end

local function close_lane_if_empty(tenant, lane)
  if redis.call('EXISTS', LANE_PREFIX .. tenant .. lane) == 0 then
    redis.call('LREM', LANES_PREFIX .. tenant, -1, lane)
    if redis.call('EXISTS', LANES_PREFIX .. tenant) == 0 then redis.call('ZREM', WAITING_TENANTS, tenant) end
  end
end

-- Ends a call's lease, gives back its slot, and replaces the estimate that was charged with what it really cost.
local function end_lease(call)
  redis.call('ZREM', LEASES, call.id)
  if not call.estimate then return end
  local spent = call.since and math.max(now - call.since, 1) or 0
  charge_worker_time(call.tenant, spent - call.estimate)
  count_busy(call.load, call.agent, call.skill, call.busy_memory, -1)
  if spent > 0 then
    local usual = numbers(call.load, 'usual' .. call.skill)
    redis.call('HSET', call.load, 'usual' .. call.skill, usual == 0 and spent or math.ceil(0.8 * usual + 0.2 * spent))
  end
  redis.call('HDEL', call.key, 'estimate', 'since', 'busy_memory')
end

-- Takes a call from wherever it is, under a new fence that shuts out its worker. Returns the fields of `Taken`.
local function take(call, fence, lease_ms)
  if call.state == 'backlog' then
    redis.call('LREM', LANE_PREFIX .. call.tenant .. call.agent .. call.skill, 1, call.id)
    close_lane_if_empty(call.tenant, call.agent .. call.skill)
  end
  redis.call('LREM', RQ_QUEUE, 1, call.id)
  redis.call('ZREM', DELAYED, call.id)
  redis.call('ZREM', READY_PLANS, call.id)
  redis.call('ZREM', APPROVALS_PREFIX .. call.tenant, call.id)
  redis.call('ZREM', DEADLINES, call.id)
  redis.call('HSET', call.key, 'state', 'running', 'fence', fence)
  redis.call('ZADD', LEASES, now + lease_ms, call.id)
  return {
    call_id = call.id,
    job = redis.call('HGET', call.key, 'job'),
    attempts = call.attempts,
    now_ms = now,
    worked_ms = call.worked_ms + (call.since and now - call.since or 0),
    started = call.started,
    cancelled = call.cancelled,
    overdue = call.deadline <= now,
    approved = redis.call('HEXISTS', call.key, 'approval') == 1,
  }
end

local function notify_watchers(watchers, message)
  for channel in string.gmatch(watchers or '', '%S+') do redis.call('PUBLISH', channel, message) end
end
