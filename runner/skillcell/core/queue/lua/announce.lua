local own = {
  slots = args.slots, memory = args.memory_mb,
  reserved_slots = args.reserved_slots, reserved_memory = args.reserved_memory_mb,
  expires = now + args.valid_ms,
}
if args.slots > 0 then
  redis.call('HSET', WORKERS, args.worker_id, cjson.encode(own))
else
  redis.call('HDEL', WORKERS, args.worker_id)
end

local totals, largest_memory = {slots = 0, memory = 0, reserved_slots = 0, reserved_memory = 0}, 0
local workers = redis.call('HGETALL', WORKERS)
for i = 1, #workers, 2 do
  local worker = cjson.decode(workers[i + 1])
  if worker.expires < now then
    redis.call('HDEL', WORKERS, workers[i])
  else
    for name in pairs(totals) do totals[name] = totals[name] + worker[name] end
    largest_memory = math.max(largest_memory, worker.memory)
  end
end
redis.call('HSET', CAPACITY, 'slots', totals.slots, 'memory', totals.memory, 'reserved_slots', totals.reserved_slots,
  'reserved_memory', totals.reserved_memory, 'largest_memory', largest_memory, 'newcomer_memory', args.newcomer_mb)
feed()
return 1
