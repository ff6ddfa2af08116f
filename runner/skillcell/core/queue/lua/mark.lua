local call = read_call(args.call_id)
if call.fence ~= args.fence or call.cancelled then return 0 end
if args.sequence < numbers(call.key, 'marks') then return 0 end
redis.call('HSET', call.key, 'started', args.started and 1 or 0, 'marks', args.sequence)
redis.call('ZADD', LEASES, now + args.lease_ms, call.id)
return 1
