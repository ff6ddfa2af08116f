"""Who owns each file, how much each tenant holds, and when a file expires."""

from collections.abc import Sequence
from typing import Any, Literal

import redis
from pydantic import BaseModel

from skillcell import limits
from skillcell.contract import SkillcellError
from skillcell.contract.errors import quote
from skillcell.contract.names import new_id
from skillcell.core.crypto.cipher import Cipher, ForgedError
from skillcell.core.settings import ServiceSettings

_EXPIRY, _BYTES = "sc:files", "sc:file-bytes"
# An empty file costs a record too.
_LEAST_BYTES = 4 * limits.KB

# The record exists before the bytes do, so that the sweep finds what a crash leaves.
_RESERVE = f"""#!lua flags=allow-oom
local id, tenant, size, quota, keep_s = unpack(ARGV)
if redis.call('EXISTS', 'sc:file:' .. id) == 1 then return 1 end
if tonumber(redis.call('HGET', '{_BYTES}', tenant) or 0) + size > tonumber(quota) then return 0 end
redis.call('HINCRBY', '{_BYTES}', tenant, size)
redis.call('HSET', 'sc:file:' .. id, 'tenant', tenant, 'size', size)
redis.call('ZADD', '{_EXPIRY}', redis.call('TIME')[1] + keep_s, id)
return 1
"""
_COMPLETE = """#!lua flags=allow-oom
local key = 'sc:file:' .. ARGV[1]
if redis.call('EXISTS', key) == 1 then redis.call('HSET', key, 'sealed', ARGV[2]) end
"""
_FIND = f"""#!lua flags=allow-oom
local found, now = {{}}, tonumber(redis.call('TIME')[1])
for i = 2, #ARGV do
  found[i - 1] = tonumber(redis.call('ZSCORE', '{_EXPIRY}', ARGV[i]) or 0) > now
    and redis.call('HGET', 'sc:file:' .. ARGV[i], 'sealed')
  if found[i - 1] and ARGV[1] ~= '0' then redis.call('ZADD', '{_EXPIRY}', 'GT', now + ARGV[1], ARGV[i]) end
end
return found
"""
_EXPIRED = f"""#!lua flags=allow-oom
local found = {{}}
for i, id in ipairs(redis.call('ZRANGEBYSCORE', '{_EXPIRY}', 0, redis.call('TIME')[1], 'LIMIT', 0, 500)) do
  found[i] = {{id, redis.call('HGET', 'sc:file:' .. id, 'tenant') or ''}}
end
return found
"""
_FORGET = f"""#!lua flags=allow-oom
for _, id in ipairs(ARGV) do
  local record = redis.call('HMGET', 'sc:file:' .. id, 'tenant', 'size')
  if record[1] then redis.call('HINCRBY', '{_BYTES}', record[1], '-' .. record[2]) end
  redis.call('DEL', 'sc:file:' .. id)
  redis.call('ZREM', '{_EXPIRY}', id)
end
"""


class Stored(BaseModel):
    format: Literal[1] = 1
    id: str
    tenant: str
    agent: str
    size: int
    sha256: str
    executable: bool = False


class FileRecords:
    def __init__(self, connection: redis.Redis, cipher: Cipher, settings: ServiceSettings) -> None:
        self._cipher, self._settings = cipher, settings
        self._reserve, self._complete, self._find, self._expired, self._forget = map(
            connection.register_script, (_RESERVE, _COMPLETE, _FIND, _EXPIRED, _FORGET)
        )

    def reserve(self, tenant: str, size: int) -> str:
        file_id, quota_mb, keep_s = new_id(), self._settings.file_quota_mb, self._settings.file_retention_s
        if not self._reserve(args=[file_id, tenant, max(size, _LEAST_BYTES), quota_mb * limits.MB, keep_s]):
            message = f"Tenant {tenant} has no room for {size} more bytes in its {quota_mb} MB of files."
            raise SkillcellError("quota_exceeded", message, "Wait for files to expire, or ask the operator for more.")
        return file_id

    def complete(self, file: Stored) -> None:
        self._complete(args=[file.id, self._cipher.encrypt(file.model_dump_json().encode(), f"file {file.id}")])

    def find(self, tenant: str, agent: str, refs: Sequence[str], keep_s: int = 0) -> list[Stored]:
        """The agent's own files, which then last at least `keep_s`. Another's look as if they did not exist."""
        found = []
        records: Any = self._find(args=[keep_s, *refs]) if refs else []
        for ref, encrypted in zip(refs, records, strict=True):
            try:
                file = Stored.model_validate_json(self._cipher.decrypt(encrypted, f"file {ref}"))
            except ForgedError:
                file = None
            if file is None or (file.tenant, file.agent) != (tenant, agent):
                hint = "A file is visible to the agent that uploaded or produced it, until it expires."
                raise SkillcellError("not_found", f"There is no file {quote(ref)}.", hint)
            found.append(file)
        return found

    def expired(self) -> list[tuple[bytes, bytes]]:
        """Ids and tenants."""
        found: Any = self._expired()
        return [(file_id, tenant) for file_id, tenant in found]

    def forget(self, ids: Sequence[str | bytes]) -> None:
        self._forget(args=list(ids))
