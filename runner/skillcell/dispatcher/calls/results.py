"""A call after it was accepted: fetched, waited for or cancelled, by the agent that made it."""

from dataclasses import dataclass

from skillcell.contract import SkillcellError
from skillcell.contract.names import ID
from skillcell.core.crypto.cipher import Cipher
from skillcell.core.events import stream
from skillcell.core.events.types import CallNoted
from skillcell.core.queue.job import Job
from skillcell.core.queue.reaper import end_or_retry
from skillcell.core.queue.records import Records
from skillcell.core.queue.submitter import Submitter
from skillcell.core.redis_store.health import RedisHealth
from skillcell.core.settings import DispatcherSettings
from skillcell.dispatcher.audit.appender import Appender
from skillcell.dispatcher.audit.log import AuditLog
from skillcell.dispatcher.identity import Caller
from skillcell.dispatcher.traffic.exchange import reserve_response
from skillcell.dispatcher.work.own_thread import SharedRun
from skillcell.dispatcher.work.threads import FairThreads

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
class FoundCall:
    """A call as it stands, from Redis or from beside the audit log."""

    envelope: bytes
    # The fingerprint of the request, if it had an idempotency key.
    request_hash: str | None
    # None once the call has ended.
    unfinished_job: Job | None = None


class Results:
    """Finds an agent's own calls. Another agent's look as if they did not exist."""

    def __init__(
        self,
        cipher: Cipher,
        submitter: Submitter,
        records: Records,
        health: RedisHealth,
        audit: AuditLog,
        appender: Appender,
        threads: FairThreads,
        settings: DispatcherSettings,
    ) -> None:
        self._cipher, self._submitter, self._records, self._health = cipher, submitter, records, health
        self._audit, self._threads = audit, threads
        self._retention_s, self._hot_s = settings.result_retention_s, settings.result_in_redis_s
        # Whoever waits for the log holds no thread meanwhile.
        self._appender, self._shared_flush = appender, SharedRun(appender.flush)

    async def find(self, tenant: str, agent: str, call_id: str, watch: bool = False) -> FoundCall | None:
        if not ID.match(call_id):
            return None
        if status := await self._submitter.fetch(call_id, watch, owner=(tenant, agent)):
            return FoundCall(status.envelope, status.job.request_hash, None if status.final else status.job)
        # Redis may keep a result for only seconds. The copy beside the audit log serves for the rest of its retention.
        # This is asked before the log is read, or an event could pass from one to the other unseen.
        may_be_on_its_way = await self._submitter.end_may_be_unlogged(call_id, self._hot_s)
        await reserve_response()
        found = await self._threads.run(tenant, agent, self._read_archive, tenant, agent, call_id)
        if found is None and may_be_on_its_way:
            await self._flush(tenant)
            return await self._threads.run(tenant, agent, self._read_archive, tenant, agent, call_id)
        return found

    async def _flush(self, tenant: str) -> None:
        await self._shared_flush()
        self._appender.raise_if_stuck(tenant)

    def _read_archive(self, tenant: str, agent: str, call_id: str) -> FoundCall | None:
        for entry in self._audit.of_call(tenant, call_id, with_payloads=True):
            event = entry.event
            ended = event["type"] in ("call.finished", "plan.finished")
            own = (event["tenant"], event.get("agent"), event["call_id"]) == (tenant, agent, call_id)
            if ended and own and (payload := stream.payload_of(self._cipher, event, entry.encrypted)):
                expired = self._health.now() - event["ended_ms"] / 1000 >= self._retention_s
                return None if expired else FoundCall(payload.content, event.get("request_hash"))
        return None

    async def logged_types(self, tenant: str, call_id: str) -> set[str]:
        """The types of a call's events. The log outlasts results, and whoever can write to Redis cannot change it."""
        await self._flush(tenant)
        entries = await self._threads.run(tenant, "", self._audit.of_call, tenant, call_id)
        return {entry.event["type"] for entry in entries}

    async def fetch(self, tenant: str, agent: str, call_id: str, wait_s: float) -> Reply:
        with self._submitter.waiter(call_id) as waiter:
            found = await self.find(tenant, agent, call_id, watch=wait_s > 0)
            if found is None:
                hint = "A call is visible to the agent that made it, until its result expires or is erased."
                raise SkillcellError("not_found", "There is no such call.", hint)
            if found.unfinished_job and wait_s > 0:
                status = await self._submitter.wait(found.unfinished_job, waiter, wait_s)
                return Reply.of(status.envelope, status.final)
        return Reply.of(found.envelope, final=found.unfinished_job is None)

    async def cancel(self, caller: Caller, call_id: str) -> Reply:
        """A call that has ended keeps its envelope."""
        found = await self.find(caller.tenant, caller.agent, call_id)
        if found and found.unfinished_job:
            # The event names whoever cancels, who may not be whoever called.
            job = found.unfinished_job.model_copy(update={"actor": caller.actor})
            event = job.event(self._cipher, CallNoted(type="call.cancel_requested"))
            await self._threads.run(caller.tenant, caller.agent, self._cancel, call_id, event)
        return await self.fetch(caller.tenant, caller.agent, call_id, _CANCEL_WAIT_S)

    def _cancel(self, call_id: str, event: bytes) -> None:
        if lease := self._records.cancel(call_id, event):
            end_or_retry(self._records, lease)
