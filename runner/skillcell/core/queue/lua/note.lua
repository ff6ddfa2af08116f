if ledger_cursor() ~= args.cursor then return 0 end
if args.event then audit(args.event) end
return 1
