-- Counts the bytes of Redis's memory that each tenant and each agent holds, as `held` and `held/AGENT` in the load
-- hash. They cover open calls, kept results, idempotency keys, cached results and events that are not in the log yet.

-- About what Redis needs for a record, an event or a key beyond the bytes that we store in it.
local RECORD_OVERHEAD, EVENT_OVERHEAD, KEY_OVERHEAD = 500, 50, 200
local EXPIRY_PERIOD_MS = 2000
local KEPT_RESULT_BYTES, SHORTEST_KEEP_S = 64 * 1024 * 1024, 2
-- Longer than a dispatcher goes on sending one admission.
local KEEP_ENDED_S = 120

-- `agent` is the agent's suffix, or nil for what counts against the tenant alone.
local function hold_memory(tenant, agent, bytes)
  if bytes == 0 then return end
  redis.call('HINCRBY', LOAD_PREFIX .. tenant, 'held', bytes)
  if agent then redis.call('HINCRBY', LOAD_PREFIX .. tenant, 'held' .. agent, bytes) end
end

local function release_memory(tenant, agent, bytes)
  -- A tenant that was removed has no load hash, and must not get one again.
  if redis.call('EXISTS', LOAD_PREFIX .. tenant) == 1 then hold_memory(tenant, agent, 0 - bytes) end
end

-- Redis does not say when a key expires, so what will expire is noted under the period in which it does.
local function release_memory_later(call, bytes, after_s)
  local period = math.floor((now + after_s * 1000) / EXPIRY_PERIOD_MS) + 1
  if redis.call('HINCRBY', EXPIRING_PREFIX .. period, call.tenant .. call.agent, bytes) == bytes then
    redis.call('ZADD', EXPIRY_PERIODS, period * EXPIRY_PERIOD_MS, period)
  end
end

local function release_expired_memory()
  for _, period in ipairs(redis.call('ZRANGEBYSCORE', EXPIRY_PERIODS, 0, now, 'LIMIT', 0, 100)) do
    local owners = redis.call('HGETALL', EXPIRING_PREFIX .. period)
    for i = 1, #owners, 2 do
      local tenant, agent = string.match(owners[i], '^([^/]*)(.*)$')
      release_memory(tenant, agent, tonumber(owners[i + 1]) or 0)
    end
    redis.call('DEL', EXPIRING_PREFIX .. period)
    redis.call('ZREM', EXPIRY_PERIODS, period)
  end
end

-- Keeps a finished call's record for a while. After that its result is read from beside the log, so a tenant that
-- holds much loses only speed if its results leave Redis sooner.
local function keep_result(call, bytes, keep_s)
  if numbers(call.load, 'held') > KEPT_RESULT_BYTES then
    keep_s = math.min(keep_s, SHORTEST_KEEP_S)
    redis.call('SET', ENDED_PREFIX .. call.id, 1, 'EX', KEEP_ENDED_S)
    hold_memory(call.tenant, call.agent, KEY_OVERHEAD)
    release_memory_later(call, KEY_OVERHEAD, KEEP_ENDED_S)
  end
  redis.call('EXPIRE', call.key, keep_s)
  if call.tenant ~= '' then
    hold_memory(call.tenant, call.agent, bytes + RECORD_OVERHEAD)
    release_memory_later(call, bytes + RECORD_OVERHEAD, keep_s)
  end
  return keep_s
end

-- Adds an event to the stream. With a tenant it counts against that tenant's memory until it is in the log, at
-- `full_bytes` if its payload is in the object store. So a tenant cannot get far ahead of the appender.
local function audit(event, tenant, full_bytes)
  if not tenant or tenant == '' then
    redis.call('XADD', AUDIT_EVENTS, '*', 'e', event)
    return
  end
  local bytes = (full_bytes or #event) + EVENT_OVERHEAD
  redis.call('XADD', AUDIT_EVENTS, '*', 'e', event, 'owner', tenant, 'bytes', bytes)
  hold_memory(tenant, nil, bytes)
  keep_large_value(event)
end

-- Counts what a call adds to the log after its admission, against the budgets of its tenant and its agent.
local function count_logged(load, agent, bytes)
  if bytes == 0 or redis.call('EXISTS', load) == 0 then return end
  redis.call('HINCRBYFLOAT', load, 'logged', bytes)
  redis.call('HINCRBYFLOAT', load, 'logged' .. agent, bytes)
end
