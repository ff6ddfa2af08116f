local call = read_call(args.call_id)
if call.fence ~= args.fence then
  if redis.call('HGET', call.key, 'ended_by') ~= args.fence then return 0 end
  -- The command was sent twice. Write something, because WAIT confirms only what this connection wrote.
  redis.call('HSET', call.key, 'ended_by', args.fence)
  return 1
end

local function count_for_canary(key, side, result)
  local counts_as = result.counts_as
  -- A conversation stays on one side, so one caller's mistakes must not add up there. Its first decline counts, and
  -- so does the one after which it is stuck.
  if counts_as == 'declined' and result.conversation ~= '' then
    local declines = redis.call('HINCRBY', key, side .. result.conversation, 1)
    if declines == result.max_declines then
      counts_as = 'stuck'
    elseif declines > 1 then
      return
    end
  end
  redis.call('HINCRBY', key, side .. ':' .. counts_as, 1)
  redis.call('HINCRBYFLOAT', key, side .. ':logs', result.log_ms)
  redis.call('HINCRBYFLOAT', key, side .. ':squares', result.log_ms * result.log_ms)
end

local watchers, job, canary_key, side, large_input =
  unpack(redis.call('HMGET', call.key, 'watchers', 'job', 'canary', 'side', 'large_input'))
if canary_key and side and redis.call('EXISTS', canary_key) == 1 then
  if side == 'canary' then redis.call('HINCRBY', canary_key, 'open', -1) end
  if args.canary then count_for_canary(canary_key, side, args.canary) end
end

local envelope = args.envelope or ''
end_lease(call)
count_open(call, -1)
-- Subtracted from 0, because Redis refuses the -0 that negating would give.
count_backlog_bytes(call, 0 - call.size)
release_memory(call.tenant, call.agent, call.held_bytes or 0)
drop_large_value(large_input, 0)
redis.call('DEL', call.key, RQ_JOB_PREFIX .. call.id)
redis.call('HSET', call.key, 'state', 'done', 'job', job or '', 'envelope', envelope, 'ended_by', args.fence)
drop_large_value(envelope, keep_result(call, #(job or '') + #envelope, args.keep_result_s))
if args.printed_event then audit(args.printed_event, call.tenant) end
audit(args.event, call.tenant, args.event_bytes)
count_logged(call.load, call.agent, args.log_bytes)

local breaker = args.breaker
if args.breaker_effect == 'reset' then
  redis.call('DEL', breaker.key)
elseif args.breaker_effect == 'crashed' then
  if redis.call('HINCRBY', breaker.key, 'crashes', 1) >= breaker.crashes_to_open then
    redis.call('HSET', breaker.key, 'until', now + breaker.pause_ms)
  end
  redis.call('EXPIRE', breaker.key, 600)
end
-- A tenant that holds much of Redis goes without its cache, rather than have calls refused for it.
if args.cache_key and numbers(call.load, 'held') <= 2 * KEPT_RESULT_BYTES then
  redis.call('SET', args.cache_key, args.cache_value, 'PX', args.cache_ms)
  hold_memory(call.tenant, call.agent, #args.cache_value + KEY_OVERHEAD)
  release_memory_later(call, #args.cache_value + KEY_OVERHEAD, args.cache_ms / 1000)
end

-- A large envelope is left for the dispatcher to fetch, so that it cannot fill a subscriber's buffer.
notify_watchers(watchers, #envelope <= 65536 and call.id .. envelope or call.id)
feed()
return 1
