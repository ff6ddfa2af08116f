local key = CALL_PREFIX .. args.call_id
local state, job, envelope, attempts, watchers, held =
  unpack(redis.call('HMGET', key, 'state', 'job', 'envelope', 'attempts', 'watchers', 'held'))
watchers = watchers or ''
if args.watcher and state and state ~= 'done' and not string.find(watchers, args.watcher, 1, true) then
  redis.call('HSET', key, 'watchers', watchers .. ' ' .. args.watcher)
end
return Fetched{state = state, job = job, envelope = envelope, attempts = tonumber(attempts), blocked_on_approval = held}
