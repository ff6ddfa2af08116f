"""How a Lua script tells whether the ledger has grown since a service last read it."""

# Defines `ledger_position()`, which equals `Ledger.cursor` only while that service's catalog is current.
POSITION_LUA = """
local function ledger_position()
  return redis.call('LLEN', LEDGER)
end
"""
