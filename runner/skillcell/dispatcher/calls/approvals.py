"""Calls that wait for a person to approve them.

An approval is encrypted together with the call's id, input, files and image digest. So whoever can write to Redis can
neither forge an approval nor move one to another call.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any

import redis
from pydantic_core import from_json

from skillcell.contract import SkillcellError
from skillcell.contract.approvals import ApprovalList, Decision, HeldCall, HeldFile
from skillcell.contract.names import ID
from skillcell.contract.paging import PageRequest, SortKey
from skillcell.core.catalog.entries import Token
from skillcell.core.catalog.state import Catalog
from skillcell.core.crypto.cipher import Cipher, ForgedError
from skillcell.core.events.types import CallDecided
from skillcell.core.queue.job import SkillJob, decrypt_job
from skillcell.core.queue.records import Records
from skillcell.core.queue.states import CallState
from skillcell.core.redis_store import keys
from skillcell.core.schema.contracts import arguments_of


@dataclass(frozen=True)
class _Waiting:
    job: SkillJob
    input: bytes


class Approvals:
    """Lists a tenant's held calls for its approvers, and carries out their decisions."""

    def __init__(
        self, connection: redis.Redis, cipher: Cipher, records: Records, catalog: Catalog, now: Callable[[], float]
    ) -> None:
        self._redis = connection
        self._cipher = cipher
        self._records = records
        self._catalog = catalog
        self._now = now

    def waiting(self, tenant: str, paging: PageRequest) -> ApprovalList:
        """A page can be short, even empty, because the calls that have just expired are left out of it."""
        page, cursor = paging.select(self._held(tenant, paging), lambda key: key, _oldest_first)
        found = (self._find(tenant, call_id) for _, call_id in page)
        return ApprovalList(approvals=[self._describe(one) for one in found if one], next_cursor=cursor)

    def _held(self, tenant: str, paging: PageRequest) -> list[SortKey]:
        """For each held call that could be on the page, the millisecond in which it was held, and its id."""
        key = keys.approvals(tenant)
        after = paging.after(_oldest_first)
        with self._redis.pipeline() as transaction:
            if after is None:
                transaction.zrange(key, 0, -1 if paging.whole else paging.size, withscores=True)
            else:
                # Other calls can have been held in the cursor's millisecond, and some of them sort after it.
                held_ms = after[0]
                transaction.zrangebyscore(key, held_ms, held_ms, withscores=True)
                transaction.zrangebyscore(key, f"({held_ms}", "+inf", 0, paging.size + 1, withscores=True)
            replies = transaction.execute()
        members = (member for reply in replies for member in reply)
        return [(repr(held_ms), call_id.decode(errors="replace")) for call_id, held_ms in members]

    def _find(self, tenant: str, call_id: str) -> _Waiting | None:
        """The call, if it is this tenant's and can still be approved."""
        stored: Any = self._redis.hmget(keys.call(call_id), "state", "job", "input")
        state, encrypted_job, encrypted_input = stored
        if state != CallState.AWAITING_APPROVAL.encode():
            return None
        try:
            job = decrypt_job(self._cipher, call_id, encrypted_job)
            if not isinstance(job, SkillJob) or job.tenant != tenant:
                return None
            if job.approval is None or job.approval.until_ms <= self._now() * 1000:
                return None
            return _Waiting(job, self._records.input_of(job, encrypted_input))
        except ForgedError:
            return None

    def _describe(self, waiting: _Waiting) -> HeldCall:
        job = waiting.job
        call_input = from_json(waiting.input)
        release = self._catalog.release(job.tenant, job.skill, job.version)
        assert job.approval
        assert release
        return HeldCall(
            **job.model_dump(include={"call_id", "agent", "actor", "skill", "version", "digest"}),
            rule=job.approval.rule,
            reason=job.approval.reason,
            expires_at=datetime.fromtimestamp(job.approval.until_ms / 1000, UTC),
            args=arguments_of(release.manifest).redacted(call_input["args"]),
            context=call_input["context"],
            files=[HeldFile(path=path, size=file.size, sha256=file.sha256) for path, file in job.files.items()],
        )

    def decide(self, by: Token, tenant: str, call_id: str, decision: Decision) -> None:
        waiting = self._find(tenant, call_id) if ID.match(call_id) else None
        if waiting is None:
            raise _not_waiting()
        job = waiting.job
        assert job.approval
        # The sender differs from the agent if an admin made the call in the agent's name.
        sender = job.actor.partition(":")[2]
        if by.name.casefold() in (job.agent, sender.casefold()):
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
            until_ms = int(self._now() * 1000) + job.approval.queue_ms
            approval = job.encrypt_approval(self._cipher, waiting.input, until_ms)
            if not self._records.approve(job, approval, until_ms, event):
                raise _not_waiting()
        else:
            lease = self._records.reject(job, event)
            if lease is None:
                raise _not_waiting()
            message = f"An approver rejected this call of {job.skill}. {decision.reason}".strip()
            refusal = SkillcellError("forbidden", message, "Do not send it again as it is.", rule=job.approval.rule)
            self._records.finish(lease, job.failure(refusal.error))


def _oldest_first(held_ms: str, call_id: str) -> tuple[float, str]:
    score = float(held_ms)
    if math.isnan(score):
        raise ValueError("Redis has no such score")
    return score, call_id


def _not_waiting() -> SkillcellError:
    return SkillcellError("not_found", "No such call waits for approval.", "It was decided, cancelled, or has expired.")
