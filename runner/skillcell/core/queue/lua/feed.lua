-- Decides which call the workers get next. docs/fairness.md explains the rules.

-- How many of a tenant's lanes one look goes through, so that a tenant with thousands cannot hold Redis up.
local LANES_AT_ONCE = 16

local function read_capacity()
  local slots, memory, reserved_slots, reserved_memory, busy_slots, busy_memory, largest_memory, newcomer_memory =
    numbers(CAPACITY, 'slots', 'memory', 'reserved_slots', 'reserved_memory', 'busy_slots', 'busy_memory',
      'largest_memory', 'newcomer_memory')
  return {
    slots = {total = slots, reserved = reserved_slots, used = busy_slots, newcomer = 1},
    memory = {total = memory, reserved = reserved_memory, used = busy_memory, newcomer = newcomer_memory},
    largest_memory = largest_memory,
  }
end

-- Whether a call may take `needed` of a resource. With `yielding`, what comes free is being kept for another call.
local function may_take(resource, needed, tenant_holds, agent_is_idle, yielding)
  -- With no worker there is no capacity to share. RQ's queue then holds one call for the first that comes.
  if resource.total == 0 or resource.used <= 0 or needed == 0 then return true end
  local left = resource.total - resource.used - needed
  if left < 0 then return false end
  if left >= resource.reserved and not yielding then return true end
  -- The rest is the reserve. It goes to a tenant's first call, half of it also to an agent's first call, and beyond
  -- that only to a tenant that would hold at most half of what is then left of it.
  if needed <= resource.newcomer and (tenant_holds == 0 or (agent_is_idle and left >= resource.reserved / 2)) then
    return true
  end
  return tenant_holds + needed <= math.min(left, resource.reserved) / 2
end

local function below_cap(load, suffix)
  local busy, cap = numbers(load, 'busy' .. suffix, 'cap' .. suffix)
  return cap == 0 or busy < cap
end

-- Results are counted only when their calls end, so calls that are already queued could overrun the log's budget.
-- They wait once it is overrun by a tenth. That leaves room for the calls that were admitted just inside it.
local function within_log_budget(load, agent)
  local burst, rate, agent_share, tenant_logged, tenant_at, agent_logged, agent_at =
    numbers(load, 'log-burst', 'log-rate', 'agent-share', 'logged', 'at', 'logged' .. agent, 'at' .. agent)
  local function allowed(since) return 1.1 * burst + math.max(now - since, 0) * rate end
  return burst == 0 or (tenant_logged <= allowed(tenant_at) and agent_logged <= agent_share * allowed(agent_at))
end

-- Moves the first call of a lane into RQ's queue if it may run. Returns 'fed', 'waits', or 'starves' for a call that
-- lacks room though its agent has nothing running.
local function feed_lane(tenant, lane, capacity, yielding, push)
  local load, lane_key = LOAD_PREFIX .. tenant, LANE_PREFIX .. tenant .. lane
  local agent, skill = string.match(lane, '^([^:]*)(.*)$')
  if not (below_cap(load, agent) and below_cap(load, skill) and within_log_budget(load, agent)) then return 'waits' end
  local id = redis.call('LINDEX', lane_key, 0)
  local state, memory = unpack(redis.call('HMGET', CALL_PREFIX .. (id or ''), 'state', 'memory'))
  if state ~= 'backlog' then
    -- Someone has tampered with the lane or the record.
    redis.call('LPOP', lane_key)
    close_lane_if_empty(tenant, lane)
    return 'waits'
  end
  memory = tonumber(memory) or 0
  -- No worker can hold it, so let one say so at once.
  if capacity.memory.total > 0 and memory > capacity.largest_memory then memory = 0 end

  local tenant_slots, tenant_memory, agent_slots, used, usual_ms =
    numbers(load, 'busy', 'busy-memory', 'busy' .. agent, 'used', 'usual' .. skill)
  local agent_is_idle = agent_slots == 0
  if not (may_take(capacity.slots, 1, tenant_slots, agent_is_idle, yielding)
      and may_take(capacity.memory, memory, tenant_memory, agent_is_idle, yielding)) then
    -- A call that needs the reserve too runs only on idle workers, and nothing is kept free for it.
    local could_fit = memory <= capacity.memory.total - capacity.memory.reserved
    return agent_is_idle and could_fit and 'starves' or 'waits'
  end

  redis.call('LPOP', lane_key)
  close_lane_if_empty(tenant, lane)
  -- The skill's usual cost is charged at once, or a tenant could take every slot before its first call ends.
  redis.call('SET', LAST_SERVED_SCORE, used)
  redis.call('HSET', CALL_PREFIX .. id, 'state', 'fed', 'estimate', usual_ms + 1, 'busy_memory', memory)
  charge_worker_time(tenant, usual_ms + 1)
  count_busy(load, agent, skill, memory, 1)
  -- A call that Skillcell 0.1.0 stored has no placeholder yet.
  ensure_rq_job(id)
  redis.call(push, RQ_QUEUE, id)
  return 'fed'
end

-- Feeds the tenant's next call that may run. Its lanes take turns, but one that starves keeps its place at the front,
-- and the others yield to it. Returns as `feed_lane` does.
local function feed_tenant(tenant, capacity, yielding, push)
  local lanes = LANES_PREFIX .. tenant
  if not below_cap(LOAD_PREFIX .. tenant, '') then return 'waits' end
  local starving, fed = nil, false
  for _ = 1, math.min(redis.call('LLEN', lanes), LANES_AT_ONCE) do
    local lane = redis.call('LMOVE', lanes, lanes, 'LEFT', 'RIGHT')
    if not lane then break end
    local outcome = feed_lane(tenant, lane, capacity, yielding or starving ~= nil, push)
    fed = outcome == 'fed'
    if fed then break end
    if outcome == 'starves' and not starving then starving = lane end
  end
  if starving and redis.call('LREM', lanes, -1, starving) == 1 then redis.call('LPUSH', lanes, starving) end
  if fed then return 'fed' end
  return starving and 'starves' or 'waits'
end

-- Whether a tenant holds so little that what comes free may be kept for its large call.
local function holds_little(tenant, capacity)
  local slots, memory = numbers(LOAD_PREFIX .. tenant, 'busy', 'busy-memory')
  return slots == 0 or memory <= capacity.memory.used / 4
end

-- Feeds RQ's queue from the tenant that has used the least worker time. The queue is kept one call deep, so that
-- this choice is made as late as possible. Returns whether it now has a call.
local function feed()
  if redis.call('EXISTS', RQ_QUEUE) == 1 then return true end
  local capacity, yielding = nil, false
  for rank = 0, redis.call('ZCARD', WAITING_TENANTS) - 1 do
    local tenant = redis.call('ZRANGE', WAITING_TENANTS, rank, rank)[1]
    if not tenant then break end
    capacity = capacity or read_capacity()
    local outcome = feed_tenant(tenant, capacity, yielding, 'RPUSH')
    if outcome == 'fed' then return true end
    -- Otherwise a stream of small calls would keep a large one out for ever.
    if outcome == 'starves' and holds_little(tenant, capacity) then yielding = true end
  end
  return false
end
