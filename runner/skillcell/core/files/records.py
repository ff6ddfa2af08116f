"""The records of files in Redis: who owns each file, how much each tenant holds, and when a file expires."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple

import redis
from pydantic import BaseModel

from skillcell import limits
from skillcell.contract import SkillcellError
from skillcell.contract.errors import quote
from skillcell.contract.names import new_id
from skillcell.core.crypto.cipher import Cipher, ForgedError
from skillcell.core.redis_store.lua import NoArguments, Script
from skillcell.core.settings import ServiceSettings

# An empty file costs a record too.
_LEAST_BYTES = 4 * limits.KB


class StoredFile(BaseModel):
    """A file in the object store, with its owner and the hash that its bytes must have."""

    format: Literal[1] = 1
    id: str
    tenant: str
    agent: str
    size: int
    sha256: str
    executable: bool = False


class ExpiredFile(NamedTuple):
    """A file to be deleted. Redis is not trusted, so check both parts before you make a path of them."""

    id: bytes
    tenant: bytes


@dataclass(kw_only=True)
class _Reserve:
    id: str
    tenant: str
    agent: str
    size: int
    quota_bytes: int
    quota_files: int
    agent_share: float
    keep_s: int


@dataclass(kw_only=True)
class _Complete:
    id: str
    record: bytes


@dataclass(kw_only=True)
class _Find:
    ids: Sequence[str]
    keep_s: int


@dataclass(kw_only=True)
class _Forget:
    ids: list[bytes]


# The record exists before the bytes do, so that the sweep finds what a crash leaves.
# It returns `reserved`, or the rule that refuses the file.
_RESERVE = Script[_Reserve, str](
    """
    if redis.call('EXISTS', FILE_PREFIX .. args.id) == 1 then return 'reserved' end
    local function used(key, field) return tonumber(redis.call('HGET', key, field) or 0) end
    local owner = args.tenant .. '/' .. args.agent
    if used(FILE_BYTES, args.tenant) + args.size > args.quota_bytes then return 'tenant-bytes' end
    if used(FILE_COUNTS, args.tenant) + 1 > args.quota_files then return 'tenant-files' end
    if used(FILE_BYTES, owner) + args.size > args.quota_bytes * args.agent_share then return 'agent-bytes' end
    if used(FILE_COUNTS, owner) + 1 > args.quota_files * args.agent_share then return 'agent-files' end
    for _, field in ipairs({args.tenant, owner}) do
      redis.call('HINCRBY', FILE_BYTES, field, args.size)
      redis.call('HINCRBY', FILE_COUNTS, field, 1)
    end
    redis.call('HSET', FILE_PREFIX .. args.id, 'tenant', args.tenant, 'owner', owner, 'size', args.size)
    redis.call('ZADD', FILE_EXPIRY, redis.call('TIME')[1] + args.keep_s, args.id)
    return 'reserved'
    """,
    _Reserve,
    str,
)
_COMPLETE = Script[_Complete, None](
    """
    local key = FILE_PREFIX .. args.id
    if redis.call('EXISTS', key) == 1 then redis.call('HSET', key, 'sealed', args.record) end
    """,
    _Complete,
    None,
)
_FIND = Script[_Find, list[bytes | None]](
    """
    local records, now = {}, tonumber(redis.call('TIME')[1])
    for i, id in ipairs(args.ids) do
      local expires = tonumber(redis.call('ZSCORE', FILE_EXPIRY, id) or 0)
      records[i] = expires > now and redis.call('HGET', FILE_PREFIX .. id, 'sealed')
      if records[i] and args.keep_s > 0 then redis.call('ZADD', FILE_EXPIRY, 'GT', now + args.keep_s, id) end
    end
    return records
    """,
    _Find,
    list[bytes | None],
)
_EXPIRED = Script[NoArguments, list[ExpiredFile]](
    """
    local expired = {}
    for i, id in ipairs(redis.call('ZRANGEBYSCORE', FILE_EXPIRY, 0, redis.call('TIME')[1], 'LIMIT', 0, 500)) do
      expired[i] = ExpiredFile{id = id, tenant = redis.call('HGET', FILE_PREFIX .. id, 'tenant') or ''}
    end
    return expired
    """,
    NoArguments,
    list[ExpiredFile],
)
_FORGET = Script[_Forget, None](
    """
    local function subtract(key, field, amount)
      if redis.call('HINCRBY', key, field, '-' .. amount) <= 0 then redis.call('HDEL', key, field) end
    end
    for _, id in ipairs(args.ids) do
      local tenant, owner, size = unpack(redis.call('HMGET', FILE_PREFIX .. id, 'tenant', 'owner', 'size'))
      if tenant then redis.call('HINCRBY', FILE_BYTES, tenant, '-' .. size) end
      -- A record from Skillcell 0.1.0 has no owner, and was counted only in its tenant's bytes.
      if owner then
        subtract(FILE_BYTES, owner, size)
        subtract(FILE_COUNTS, owner, 1)
        subtract(FILE_COUNTS, tenant, 1)
      end
      redis.call('DEL', FILE_PREFIX .. id)
      redis.call('ZREM', FILE_EXPIRY, id)
    end
    """,
    _Forget,
    None,
)


class FileRecords:
    """Reserves room for files within their tenant's quota, and finds a file for the agent that owns it."""

    def __init__(self, connection: redis.Redis, cipher: Cipher, settings: ServiceSettings) -> None:
        self._redis, self._cipher, self._settings = connection, cipher, settings

    def reserve(self, tenant: str, agent: str, size: int) -> str:
        """Returns the new file's id."""
        quota_mb = self._settings.file_quota_mb
        reserve = _Reserve(
            id=new_id(),
            tenant=tenant,
            agent=agent,
            size=max(size, _LEAST_BYTES),
            quota_bytes=quota_mb * limits.MB,
            quota_files=limits.TENANT_FILES,
            agent_share=limits.AGENT_SHARE,
            keep_s=self._settings.file_retention_s,
        )
        verdict = _RESERVE.run(self._redis, reserve)
        if verdict == "reserved":
            return reserve.id
        who, share = f"Tenant {tenant}", "its"
        if verdict in ("agent-bytes", "agent-files"):
            who, share = f"Agent {agent}", f"its {limits.AGENT_SHARE:.0%} of the tenant's"
        if verdict in ("tenant-files", "agent-files"):
            message = f"{who} has no room for another file in {share} {limits.TENANT_FILES:,} files."
            hint = "Wait for files to expire, and put many small files in one archive."
        else:
            message = f"{who} has no room for {size} more bytes in {share} {quota_mb} MB of files."
            hint = "Wait for files to expire, or ask the operator for more."
        raise SkillcellError("quota_exceeded", message, hint, rule=verdict)

    def complete(self, file: StoredFile) -> None:
        record = self._cipher.encrypt(file.model_dump_json().encode(), f"file {file.id}")
        _COMPLETE.run(self._redis, _Complete(id=file.id, record=record))

    def find(self, tenant: str, agent: str, refs: Sequence[str], keep_s: int = 0) -> list[StoredFile]:
        """The agent's own files, which then last at least `keep_s`. Another's look as if they did not exist."""
        found = []
        records = _FIND.run(self._redis, _Find(ids=refs, keep_s=keep_s)) if refs else []
        for ref, record in zip(refs, records, strict=True):
            try:
                file = StoredFile.model_validate_json(self._cipher.decrypt(record, f"file {ref}"))
            except ForgedError:
                file = None
            if file is None or (file.tenant, file.agent) != (tenant, agent):
                hint = "A file is visible to the agent that uploaded or produced it, until it expires."
                raise SkillcellError("not_found", f"There is no file {quote(ref)}.", hint)
            found.append(file)
        return found

    def expired(self) -> list[ExpiredFile]:
        return _EXPIRED.run(self._redis, NoArguments())

    def forget(self, ids: list[bytes]) -> None:
        _FORGET.run(self._redis, _Forget(ids=ids))
