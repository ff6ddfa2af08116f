#!lua flags=allow-oom
-- Only the holder of the fence can end a call, and only once.
local id, fence, envelope, event, hot_s, breaker, health, trip, pause_ms, cache, cached, cache_ms = unpack(ARGV)
local counts_as, log_ms, conversation, declines, printed = unpack(ARGV, 13, 17)
local call = read(id)
if call.fence ~= fence then
  if redis.call('HGET', call.key, 'ended_by') ~= fence then return 0 end
  -- The command was sent twice. WAIT counts only what this connection wrote.
  redis.call('HSET', call.key, 'ended_by', fence)
  return 1
end
local watchers, job, canary, side = unpack(redis.call('HMGET', call.key, 'watchers', 'job', 'canary', 'side'))
if canary and side and redis.call('EXISTS', canary) == 1 then
  if side == 'canary' then redis.call('HINCRBY', canary, 'open', -1) end
  -- A conversation stays on one side, so one caller's mistakes must not add up there.
  if counts_as == 'declined' and conversation ~= '' then
    local times = redis.call('HINCRBY', canary, side .. conversation, 1)
    counts_as = times == 1 and counts_as or times == tonumber(declines) and 'stuck' or ''
  end
  if counts_as ~= '' then
    redis.call('HINCRBY', canary, side .. ':' .. counts_as, 1)
    redis.call('HINCRBYFLOAT', canary, side .. ':logs', log_ms)
    redis.call('HINCRBYFLOAT', canary, side .. ':squares', log_ms * log_ms)
  end
end
release(call)
count_open(call.load, call.agent, call.plan, -1)
redis.call('HINCRBY', call.load, 'bytes', 0 - call.size)
redis.call('DEL', call.key)
redis.call('HSET', call.key, 'state', 'done', 'job', job or '', 'envelope', envelope, 'ended_by', fence)
redis.call('EXPIRE', call.key, hot_s)
if printed ~= '' then audit(printed) end
audit(event)

if health == 'reset' then
  redis.call('DEL', breaker)
elseif health == 'crashed' then
  if redis.call('HINCRBY', breaker, 'crashes', 1) >= tonumber(trip) then
    redis.call('HSET', breaker, 'until', now + pause_ms)
  end
  redis.call('EXPIRE', breaker, 600)
end
if cache ~= '' then redis.call('SET', cache, cached, 'PX', cache_ms) end

-- A large envelope is fetched instead, so that it cannot fill a subscriber's buffer.
local message = #envelope <= 65536 and id .. envelope or id
for watcher in string.gmatch(watchers or '', '%S+') do redis.call('PUBLISH', watcher, message) end
feed()
return 1
