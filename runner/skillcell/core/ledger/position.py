"""How a Lua script tells whether the ledger has changed since a service last read it."""

# `ledger_list()` gives the key of the list of entries, and the position of its first item.
# `ledger_position()` counts all items ever appended.
# `ledger_cursor()` equals `Ledger.cursor` only while that service is current. It names the last entry as well as the
# position, because after a failover the same position can hold another entry.
POSITION_LUA = """
local function ledger_list()
  local offset = redis.call('HGET', LEDGER_SNAPSHOT, 'offset')
  if not offset then return LEDGER, 0 end
  -- The offset is not signed. A negative one could make the position equal the cursor of a service that is not current.
  return LEDGER_TAIL, #offset < 15 and tonumber(string.match(offset, '^%d+$') or 0) or 0
end

local function ledger_position()
  local list, offset = ledger_list()
  return offset + redis.call('LLEN', list)
end

local function ledger_cursor()
  return ledger_position() .. string.match(redis.call('GET', LEDGER_TIP) or '', '^%-?%x*')
end
"""
