"""Calls that wait for a person. An approval is encrypted to one call, its input, its files and its digest."""

from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any

import redis
from pydantic_core import from_json

from skillcell.contract import SkillcellError
from skillcell.contract.admin import Decision
from skillcell.contract.names import ID
from skillcell.core.catalog.entries import Token
from skillcell.core.catalog.state import Catalog
from skillcell.core.crypto.cipher import Cipher, ForgedError
from skillcell.core.events.types import CallDecided
from skillcell.core.queue.job import SkillJob, decrypt_job
from skillcell.core.queue.records import Records
from skillcell.core.queue.states import CallState
from skillcell.core.redis_store import keys
from skillcell.core.redis_store.health import RedisHealth
from skillcell.core.schema.contracts import arguments_of

_LISTED = 200


@dataclass(frozen=True)
class _Waiting:
    job: SkillJob
    input: bytes


class Approvals:
    def __init__(
        self, connection: redis.Redis, cipher: Cipher, records: Records, catalog: Catalog, health: RedisHealth
    ) -> None:
        self._redis, self._cipher, self._records, self._catalog, self._health = (
            connection,
            cipher,
            records,
            catalog,
            health,
        )

    def _find(self, tenant: str, call_id: str) -> _Waiting | None:
        stored: Any = self._redis.hmget(keys.call(call_id), "state", "job", "input")
        try:
            job = decrypt_job(self._cipher, call_id, stored[1])
            if not isinstance(job, SkillJob):
                return None
            waiting = _Waiting(job, job.decrypt_input(self._cipher, stored[2]))
        except ForgedError:
            return None
        open = (
            stored[0] == CallState.AWAITING_APPROVAL.encode()
            and job.approval
            and job.approval.until_ms > self._health.now() * 1000
        )
        return waiting if open and job.tenant == tenant else None

    def waiting(self, tenant: str) -> list[dict[str, Any]]:
        """The oldest first, as an approver sees them."""
        ids: Any = self._redis.zrange(keys.approvals(tenant), 0, _LISTED - 1)
        found = (self._find(tenant, call_id.decode(errors="replace")) for call_id in ids)
        return [self._shown(one) for one in found if one]

    def _shown(self, waiting: _Waiting) -> dict[str, Any]:
        job, given = waiting.job, from_json(waiting.input)
        release = self._catalog.release(job.tenant, job.skill, job.version)
        assert job.approval
        assert release
        return {
            **job.model_dump(include={"call_id", "agent", "actor", "skill", "version", "digest"}),
            "rule": job.approval.rule,
            "reason": job.approval.reason,
            "expires_at": datetime.fromtimestamp(job.approval.until_ms / 1000, UTC),
            "args": arguments_of(release.manifest).redacted(given["args"]),
            "context": given["context"],
            "files": [{"path": path, "size": file.size, "sha256": file.sha256} for path, file in job.files.items()],
        }

    def decide(self, by: Token, tenant: str, call_id: str, decision: Decision) -> None:
        waiting = self._find(tenant, call_id) if ID.match(call_id) else None
        if waiting is None:
            raise _not_waiting()
        job = waiting.job
        assert job.approval
        if by.name.casefold() in (job.agent, job.actor.partition(":")[2].casefold()):
            message = "Nobody decides on their own call (rule second-person)."
            raise SkillcellError("forbidden", message, "Ask another approver.", rule="second-person")
        decided = CallDecided(
            type="call.approved" if decision.approve else "call.rejected",
            approver=by.actor,
            token_id=by.id,
            rule=job.approval.rule,
        )
        event = job.event(self._cipher, decided, decision.reason.encode())
        if decision.approve:
            until_ms = int(self._health.now() * 1000) + job.approval.queue_ms
            if not self._records.approve(
                job, job.encrypt_approval(self._cipher, waiting.input, until_ms), until_ms, event
            ):
                raise _not_waiting()
            return
        message = f"An approver rejected this call of {job.skill}. {decision.reason}".strip()
        error = SkillcellError("forbidden", message, "Do not send it again as it is.", rule=job.approval.rule)
        if not (lease := self._records.reject(job, event)):
            raise _not_waiting()
        self._records.finish(lease, job.failure(error.error))


def _not_waiting() -> SkillcellError:
    return SkillcellError("not_found", "No such call waits for approval.", "It was decided, cancelled, or has expired.")
