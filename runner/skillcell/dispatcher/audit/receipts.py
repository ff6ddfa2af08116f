"""Makes the receipt of a call, and shows what lies beside its entries."""

from functools import partial
from typing import Any

from pydantic_core import from_json

from skillcell.contract import SkillcellError
from skillcell.contract.audit import Proved, Receipt
from skillcell.core.crypto.cipher import Cipher
from skillcell.core.events import stream
from skillcell.core.events.types import Event
from skillcell.core.proofs import inclusion, merkle
from skillcell.dispatcher.audit.log import AuditLog, LogEntry

_WITH_CONTENT = ("accepted", "dry_run", "refused", "finished")


def _step(event: Event) -> str:
    return str(event["type"].partition(".")[2])


def _entries(log: AuditLog, tenant: str, call_id: str, contents: bool, agent: str | None = None) -> list[LogEntry]:
    stored, signed = log.of_call(tenant, call_id, contents), range(log.newest(tenant)[0])
    found = [one for one in stored if one.seq in signed and agent in (None, one.event.get("agent"))]
    if not found:
        hint = "An agent sees only the calls that it made." if agent else "Give all 32 characters of its id."
        raise SkillcellError("not_found", "There is no such call.", hint)
    return found


def receipt(
    log: AuditLog, cipher: Cipher, tenant: str, call_id: str, contents: bool, agent: str | None = None
) -> Receipt:
    """With an agent, only of its own call, and without who approved it."""
    steps = _WITH_CONTENT if agent else (*_WITH_CONTENT, "approved", "rejected")
    found = [one for one in _entries(log, tenant, call_id, contents, agent) if _step(one.event) in steps]
    (size, note), proved = log.newest(tenant), []
    for entry in found:
        hashes = merkle.inclusion(entry.seq, size, partial(log.nodes, tenant))
        one = Proved(proof=inclusion.write(entry.leaf.encode(), entry.seq, hashes, note))
        if _step(entry.event) in _WITH_CONTENT and (opened := stream.payload_of(cipher, entry.event, entry.encrypted)):
            one.salt, one.payload = opened.salt.hex(), opened.content.decode()
        proved.append(one)
    return Receipt(call_id=call_id, entries=proved, handovers=[note for _, note in log.handovers(tenant)])


def story(log: AuditLog, cipher: Cipher, tenant: str, call_id: str, contents: bool) -> list[dict[str, Any]]:
    """Each event of a call."""
    shown = []
    for _, _, event, encrypted in _entries(log, tenant, call_id, contents=True):
        opened = stream.payload_of(cipher, event, encrypted)
        told: dict[str, Any] = dict(event)
        if opened and contents:
            # An approver's reason is plain text.
            told["payload"] = opened.content.decode() if "approver" in event else from_json(opened.content)
        if "payload_sha256" in event and not opened:
            told["erased" if encrypted is None else "altered"] = True
        shown.append(told)
    return shown
