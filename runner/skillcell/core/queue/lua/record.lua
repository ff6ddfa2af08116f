audit(args.event, args.tenant)
count_logged(LOAD_PREFIX .. args.tenant, agent_suffix(args.agent), args.log_bytes)
return 1
