-- A call's state goes: backlog -> fed (in RQ's queue) -> running -> done, or from running to delayed and back.
-- One that needs an approver starts at approval.
local QUEUE, DELIVERED = 'rq:queue:skillcell', 'rq:queue:skillcell:intermediate'
local LEDGER, AUDIT = 'sc:ledger', 'sc:audit'
-- Call ids by the time at which a lease, a wait in the queue or a retry's delay ends.
local LEASES, DEADLINES, DELAYED = 'sc:leases', 'sc:deadlines', 'sc:delayed'
-- The tenants that have a backlog, by worker-milliseconds over weight, and the score that was last served.
local WAITING, LEVEL = 'sc:waiting', 'sc:level'
-- Plans that wait for a dispatcher. They take no slot: their steps do.
local PLANS = 'sc:plans'

local time = redis.call('TIME')
local now = time[1] * 1000 + math.floor(time[2] / 1000)

local function audit(event)
  redis.call('XADD', AUDIT, '*', 'e', event)
end

local function numbers(key, ...)
  local values = redis.call('HMGET', key, ...)
  for i = 1, #values do values[i] = tonumber(values[i]) or 0 end
  return unpack(values)
end

-- A tenant's `load` counts its open and busy calls, in all, by '/agent' and by ':skill', and holds their caps.
local function read(id)
  local key = 'sc:call:' .. id
  local r = redis.call('HMGET', key, 'state', 'fence', 'tenant', 'agent', 'skill', 'size', 'estimate', 'since',
    'attempts', 'started', 'cancel', 'deadline', 'plan', 'worked')
  local tenant, agent, skill = r[3] or '', '/' .. (r[4] or ''), ':' .. (r[5] or '')
  return {
    id = id, key = key, state = r[1], fence = r[2], tenant = tenant, agent = agent, skill = skill,
    size = tonumber(r[6]) or 0, estimate = tonumber(r[7]), since = tonumber(r[8]), attempts = tonumber(r[9]) or 0,
    started = r[10] == '1', cancel = r[11], deadline = tonumber(r[12]) or 0, load = 'sc:load:' .. tenant,
    plan = r[13] and (tonumber(r[13]) or 0), worked = tonumber(r[14]) or 0,
  }
end

local function charge(tenant, ms)
  local load = 'sc:load:' .. tenant
  local used = redis.call('HINCRBYFLOAT', load, 'used', ms / math.max(numbers(load, 'weight'), 0.01))
  redis.call('ZADD', WAITING, 'XX', used, tenant)
end

-- Plans are counted apart, by their steps, or they would fill the backlog that those need.
local function count_open(load, agent, steps, by)
  if not steps then
    for _, field in ipairs({'open', 'open' .. agent}) do redis.call('HINCRBY', load, field, by) end
  elseif steps > 0 then
    redis.call('HINCRBY', load, 'open-steps', steps * by)
  end
end

local function count_busy(load, agent, skill, by)
  for _, field in ipairs({'busy', 'busy' .. agent, 'busy' .. skill}) do redis.call('HINCRBY', load, field, by) end
end

-- A backlog has a lane for each agent and skill, so that one at its cap holds up no other.
local function backlog(call, command)
  if call.plan then
    redis.call('HSET', 'sc:call:' .. call.id, 'state', 'fed')
    redis.call('ZADD', PLANS, now, call.id)
    return
  end
  local lane = call.agent .. call.skill
  if redis.call(command, 'sc:lane:' .. call.tenant .. lane, call.id) == 1 then
    if redis.call('RPUSH', 'sc:lanes:' .. call.tenant, lane) == 1 then
      -- A tenant that was idle starts level with the others, with no credit saved up.
      local used = math.max(numbers(call.load, 'used'), tonumber(redis.call('GET', LEVEL)) or 0)
      redis.call('HSET', call.load, 'used', used)
      redis.call('ZADD', WAITING, used, call.tenant)
    end
  end
end

local function close_if_empty(tenant, lane)
  if redis.call('EXISTS', 'sc:lane:' .. tenant .. lane) == 0 then
    redis.call('LREM', 'sc:lanes:' .. tenant, -1, lane)
    if redis.call('EXISTS', 'sc:lanes:' .. tenant) == 0 then redis.call('ZREM', WAITING, tenant) end
  end
end

local function below_cap(load, part)
  local busy, cap = numbers(load, 'busy' .. part, 'cap' .. part)
  return cap == 0 or busy < cap
end

-- Moves the tenant's next call that may run into RQ's queue. Its lanes take turns.
local function feed_from(tenant, command)
  local load, lanes = 'sc:load:' .. tenant, 'sc:lanes:' .. tenant
  if not below_cap(load, '') then return false end
  for _ = 1, redis.call('LLEN', lanes) do
    local lane = redis.call('LMOVE', lanes, lanes, 'LEFT', 'RIGHT')
    local agent, skill = string.match(lane, '^([^:]*)(.*)$')
    if below_cap(load, agent) and below_cap(load, skill) then
      local id = redis.call('LPOP', 'sc:lane:' .. tenant .. lane)
      close_if_empty(tenant, lane)
      if id and redis.call('HGET', 'sc:call:' .. id, 'state') == 'backlog' then
        -- The usual cost is charged at once, or a tenant could take every slot before its first call ends.
        local used, estimate = numbers(load, 'used', 'usual' .. skill)
        redis.call('SET', LEVEL, used)
        redis.call('HSET', 'sc:call:' .. id, 'state', 'fed', 'estimate', estimate + 1)
        charge(tenant, estimate + 1)
        count_busy(load, agent, skill, 1)
        redis.call(command, QUEUE, id)
        return true
      end
    end
  end
  return false
end

-- RQ's queue is kept one deep, so that the choice of tenant is made as late as possible.
local function feed()
  if redis.call('EXISTS', QUEUE) == 1 then return end
  for rank = 0, redis.call('ZCARD', WAITING) - 1 do
    local tenant = redis.call('ZRANGE', WAITING, rank, rank)[1]
    if not tenant or feed_from(tenant, 'RPUSH') then return end
  end
end

-- Gives back a call's slot, and charges what it really cost.
local function release(call)
  redis.call('ZREM', LEASES, call.id)
  if not call.estimate then return end
  local spent = call.since and math.max(now - call.since, 1) or 0
  charge(call.tenant, spent - call.estimate)
  count_busy(call.load, call.agent, call.skill, -1)
  if spent > 0 then
    local usual = numbers(call.load, 'usual' .. call.skill)
    redis.call('HSET', call.load, 'usual' .. call.skill, usual == 0 and spent or math.ceil(0.8 * usual + 0.2 * spent))
  end
  redis.call('HDEL', call.key, 'estimate', 'since')
end

-- Takes a call from wherever it is. The new fence shuts its worker out.
local function take(call, fence, lease_ms)
  if call.state == 'backlog' then
    redis.call('LREM', 'sc:lane:' .. call.tenant .. call.agent .. call.skill, 1, call.id)
    close_if_empty(call.tenant, call.agent .. call.skill)
  end
  redis.call('LREM', QUEUE, 1, call.id)
  redis.call('ZREM', DELAYED, call.id)
  redis.call('ZREM', PLANS, call.id)
  redis.call('ZREM', 'sc:approvals:' .. call.tenant, call.id)
  redis.call('ZREM', DEADLINES, call.id)
  redis.call('HSET', call.key, 'state', 'running', 'fence', fence)
  redis.call('ZADD', LEASES, now + lease_ms, call.id)
  local job = redis.call('HGET', call.key, 'job')
  local overdue, approved = call.deadline <= now and 1 or 0, redis.call('HEXISTS', call.key, 'approval')
  local worked = call.worked + (call.since and now - call.since or 0)
  return {call.id, job, call.attempts, now, worked, call.started and 1 or 0, call.cancel and 1 or 0, overdue, approved}
end

