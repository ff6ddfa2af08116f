local released = {}
for _, event in ipairs(args.events) do
  -- Another dispatcher's appender may have removed it already.
  if redis.call('XDEL', AUDIT_EVENTS, event.position) == 1 and event.owner ~= '' then
    released[event.owner] = (released[event.owner] or 0) + event.held_bytes
  end
end
for tenant, bytes in pairs(released) do release_memory(tenant, nil, bytes) end
for _, reference in ipairs(args.references) do drop_large_value(reference, 0) end
return 1
