#!lua flags=allow-oom
-- ARGV: a plan, its fence, its lease, whether only an approver can move it on, then fields to store.
local id, fence, lease_ms, held = unpack(ARGV, 1, 4)
local call = read(id)
if call.fence ~= fence then return 'lost' end
redis.call('ZADD', LEASES, now + lease_ms, id)
for i = 5, #ARGV, 2 do
  redis.call('HSET', call.key, ARGV[i], ARGV[i + 1])
  -- What a plan keeps counts against its tenant's backlog.
  redis.call('HINCRBY', call.key, 'size', #ARGV[i + 1])
  redis.call('HINCRBY', call.load, 'bytes', #ARGV[i + 1])
end
if held == '0' then
  redis.call('HDEL', call.key, 'held')
elseif redis.call('HSETNX', call.key, 'held', 1) == 1 then
  -- A person takes longer than any caller waits.
  for watcher in string.gmatch(redis.call('HGET', call.key, 'watchers') or '', '%S+') do
    redis.call('PUBLISH', watcher, id)
  end
end
return call.cancel and 'cancelled' or 'ours'
