-- A call's state goes: backlog -> fed (in RQ's queue) -> running -> done.
local QUEUE, DELIVERED = 'rq:queue:skillcell', 'rq:queue:skillcell:intermediate'
local LEDGER, AUDIT, LEASES = 'sc:ledger', 'sc:audit', 'sc:leases'
-- Worker-milliseconds by tenant, and the same for just the tenants that have a backlog.
local USED, WAITING = 'sc:used', 'sc:waiting'

local function now_ms()
  local time = redis.call('TIME')
  return time[1] * 1000 + math.floor(time[2] / 1000)
end

local function audit(event)
  redis.call('XADD', AUDIT, '*', 'e', event)
end

local function charge(tenant, ms)
  local used = redis.call('HINCRBYFLOAT', USED, tenant, ms)
  redis.call('ZADD', WAITING, 'XX', used, tenant)
end

local function backlog(id, tenant, command)
  redis.call(command, 'sc:backlog:' .. tenant, id)
  -- A tenant that was idle starts level with the others, with no credit saved up.
  local level = tonumber(redis.call('GET', 'sc:level') or 0)
  local used = math.max(tonumber(redis.call('HGET', USED, tenant) or 0), level)
  redis.call('HSET', USED, tenant, used)
  redis.call('ZADD', WAITING, used, tenant)
end

-- RQ's queue holds at most one call, so the choice of tenant is made as late as possible.
local function feed()
  while redis.call('LLEN', QUEUE) == 0 do
    local least = redis.call('ZRANGE', WAITING, 0, 0, 'WITHSCORES')
    local tenant = least[1]
    if not tenant then return end
    local id = redis.call('LPOP', 'sc:backlog:' .. tenant)
    if redis.call('LLEN', 'sc:backlog:' .. tenant) == 0 then redis.call('ZREM', WAITING, tenant) end
    if id and redis.call('HGET', 'sc:call:' .. id, 'state') == 'backlog' then
      redis.call('SET', 'sc:level', least[2])
      redis.call('HSET', 'sc:call:' .. id, 'state', 'fed')
      redis.call('RPUSH', QUEUE, id)
    end
  end
end

