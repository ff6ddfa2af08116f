#!lua flags=allow-oom
-- With an approval the call joins its lane. Without one it is the caller's to end.
local id, fence, lease_ms, event, approval, deadline = unpack(ARGV)
local call = read(id)
if call.state ~= 'approval' or call.deadline <= now then
  return redis.call('HGET', call.key, 'approval') == approval and 1 or 0
end
audit(event)
if approval == '' then
  redis.call('HSET', call.key, 'cancel', 1)
  return {take(call, fence, lease_ms)}
end
redis.call('ZREM', 'sc:approvals:' .. call.tenant, id)
redis.call('HSET', call.key, 'state', 'backlog', 'approval', approval, 'deadline', deadline)
redis.call('ZADD', DEADLINES, deadline, id)
backlog(call, 'RPUSH')
feed()
return 1
