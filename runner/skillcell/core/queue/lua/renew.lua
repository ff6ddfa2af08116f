local must_stop = {}
for _, lease in ipairs(args.leases) do
  local id, fence = unpack(lease)
  local current_fence, cancelled = unpack(redis.call('HMGET', CALL_PREFIX .. id, 'fence', 'cancel'))
  if current_fence == fence then redis.call('ZADD', LEASES, now + args.lease_ms, id) end
  if current_fence ~= fence or cancelled then table.insert(must_stop, fence) end
end
return must_stop
