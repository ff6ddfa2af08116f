"""Reads one call back from the audit log: as a receipt that proves it, or as its events and their payloads."""

from functools import partial
from typing import Any, cast

from pydantic_core import from_json

from skillcell.contract import SkillcellError
from skillcell.contract.audit import CallEvent, CallEvents, Proved, Receipt
from skillcell.core.crypto.cipher import Cipher
from skillcell.core.events import stream
from skillcell.core.proofs import inclusion, merkle
from skillcell.dispatcher.audit.appender import Appender
from skillcell.dispatcher.audit.log import AuditLog, LogEntry

# The events that a receipt proves, by the last word of their type, which is the same for a call and a plan.
_STARTS_AND_ENDS = ("accepted", "dry_run", "refused", "finished")
_DECISIONS = ("approved", "rejected")


class CallHistory:
    """Shows only the entries that a signed checkpoint covers."""

    def __init__(self, log: AuditLog, appender: Appender, cipher: Cipher) -> None:
        self._log = log
        self._appender = appender
        self._cipher = cipher

    def receipt(self, tenant: str, call_id: str, with_payloads: bool, agent: str | None = None) -> Receipt:
        """For an `agent`, the call must be its own, and the receipt does not say who approved it."""
        wanted = _STARTS_AND_ENDS if agent else _STARTS_AND_ENDS + _DECISIONS
        entries = self._entries(tenant, call_id, with_payloads, agent)
        size, checkpoint = self._log.newest(tenant)
        proofs = []
        for entry in entries:
            action = entry.event["type"].partition(".")[2]
            if action not in wanted:
                continue
            hashes = merkle.inclusion(entry.seq, size, partial(self._log.nodes, tenant))
            proved = Proved(proof=inclusion.write(entry.leaf.encode(), entry.seq, hashes, checkpoint))
            payload = stream.payload_of(self._cipher, entry.event, entry.encrypted)
            if payload and action in _STARTS_AND_ENDS:
                proved.salt = payload.salt.hex()
                proved.payload = payload.content.decode()
            proofs.append(proved)
        handovers = [handover for _, handover in self._log.handovers(tenant)]
        return Receipt(call_id=call_id, entries=proofs, handovers=handovers)

    def events(self, tenant: str, call_id: str, with_payloads: bool) -> CallEvents:
        # The payloads are read in any case, to tell whether they were erased or altered.
        entries = self._entries(tenant, call_id, with_payloads=True)
        return CallEvents.model_construct(events=[self._event(entry, with_payloads) for entry in entries])

    def _event(self, entry: LogEntry, with_payload: bool) -> CallEvent:
        event: dict[str, Any] = dict(entry.event)
        payload = stream.payload_of(self._cipher, entry.event, entry.encrypted)
        if payload is None:
            if "payload_sha256" in event:
                event["erased" if entry.encrypted is None else "altered"] = True
        elif with_payload:
            # An approver's reason is plain text, and every other payload is JSON.
            event["payload"] = payload.content.decode() if "approver" in event else from_json(payload.content)
        return cast(CallEvent, event)

    def _entries(self, tenant: str, call_id: str, with_payloads: bool, agent: str | None = None) -> list[LogEntry]:
        self._appender.flush(tenant)
        stored = self._log.of_call(tenant, call_id, with_payloads)
        signed = range(self._log.newest(tenant)[0])
        entries = [entry for entry in stored if entry.seq in signed]
        if agent is not None:
            entries = [entry for entry in entries if entry.event.get("agent") == agent]
        if not entries:
            hint = "An agent sees only the calls that it made." if agent else "Give all 32 characters of its id."
            raise SkillcellError("not_found", "There is no such call.", hint)
        return entries
