"""A call after it was accepted: fetched, waited for or cancelled, by the agent that made it."""

import asyncio
from dataclasses import dataclass

from skillcell.contract import SkillcellError
from skillcell.contract.names import ID
from skillcell.core import events
from skillcell.core.crypto.cipher import Cipher
from skillcell.core.queue.job import Job
from skillcell.core.queue.reaper import settle
from skillcell.core.queue.records import Records
from skillcell.core.queue.submitter import Submitter
from skillcell.core.redis_store.health import RedisHealth
from skillcell.dispatcher.audit.appender import Appender
from skillcell.dispatcher.audit.log import AuditLog
from skillcell.dispatcher.identity import Caller

_CANCEL_WAIT_S = 15


@dataclass(frozen=True, slots=True)
class Reply:
    """An envelope as JSON, which is passed on without being parsed, and its HTTP status."""

    body: bytes
    status: int
    retry_after_s: int | None = None

    @classmethod
    def of(cls, body: bytes, final: bool) -> "Reply":
        return cls(body, 200 if final else 202)


@dataclass(frozen=True, slots=True)
class Found:
    body: bytes
    # The fingerprint of the request, if it had an idempotency key.
    request: str | None
    # Only while it is unfinished.
    job: Job | None = None


class Results:
    def __init__(
        self,
        cipher: Cipher,
        submitter: Submitter,
        records: Records,
        health: RedisHealth,
        audit: AuditLog,
        appender: Appender,
        retention_s: int,
    ) -> None:
        self._cipher, self._submitter, self._records, self._health = cipher, submitter, records, health
        self._audit, self._appender, self._retention_s = audit, appender, retention_s

    async def find(self, tenant: str, agent: str, call_id: str, watch: bool = False) -> Found | None:
        if not ID.match(call_id):
            return None
        if stored := await self._submitter.fetch(call_id, watch):
            job, body, final = stored
            if (job.tenant, job.agent) == (tenant, agent):
                return Found(body, job.request, None if final else job)
        return await asyncio.to_thread(self._archived, tenant, agent, call_id)

    def _archived(self, tenant: str, agent: str, call_id: str) -> Found | None:
        """Redis keeps a result for minutes. The copy beside the audit log serves for the rest of its retention."""
        for attempt in range(2):
            for _, _, event, encrypted in self._audit.of_call(tenant, call_id, with_payloads=True):
                ended = event["type"] in ("call.finished", "plan.finished")
                mine = (event["tenant"], event.get("agent"), event["call_id"]) == (tenant, agent, call_id)
                if ended and mine and (opened := events.payload_of(self._cipher, event, encrypted)):
                    fresh = self._health.now() - event["ended_ms"] / 1000 < self._retention_s
                    return Found(opened[1], event.get("request_hash")) if fresh else None
            if not attempt:
                self._appender.flush()
        return None

    async def logged(self, tenant: str, call_id: str) -> set[str]:
        """The types of a call's events. The log outlasts results, and a writer to Redis cannot change it."""

        def read() -> set[str]:
            self._appender.flush()
            return {entry.event["type"] for entry in self._audit.of_call(tenant, call_id)}

        return await asyncio.to_thread(read)

    async def fetch(self, tenant: str, agent: str, call_id: str, wait_s: float) -> Reply:
        with self._submitter.waiter(call_id) as waiter:
            found = await self.find(tenant, agent, call_id, watch=wait_s > 0)
            if found is None:
                hint = "A call is visible to the agent that made it, until its result expires or is erased."
                raise SkillcellError("not_found", "There is no such call.", hint)
            if found.job and wait_s > 0:
                return Reply.of(*await self._submitter.wait(found.job, waiter, wait_s))
        return Reply.of(found.body, found.job is None)

    async def cancel(self, caller: Caller, call_id: str) -> Reply:
        """A call that has ended keeps its envelope."""
        found = await self.find(caller.tenant, caller.agent, call_id)
        if found and found.job:
            event = found.job.model_copy(update={"actor": caller.actor}).event(self._cipher, "call.cancel_requested")
            await asyncio.to_thread(self._cancel, call_id, event)
        return await self.fetch(caller.tenant, caller.agent, call_id, _CANCEL_WAIT_S)

    def _cancel(self, call_id: str, event: bytes) -> None:
        for lease in self._records.cancel(call_id, event):
            settle(self._records, lease)
