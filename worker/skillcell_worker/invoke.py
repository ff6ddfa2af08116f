"""Runs one call in a cell, connected to all that it may use: its input files, the file store and the egress proxy."""

import socket
from contextlib import closing
from functools import partial
from typing import NamedTuple

import redis
from pydantic_core import to_json

from skillcell import limits
from skillcell.contract.manifest import Manifest
from skillcell.core.crypto.cipher import Cipher
from skillcell.core.events.types import Details
from skillcell.core.files.store import Files
from skillcell.core.queue import log_budget, scripts, tracing
from skillcell.core.queue.job import SkillJob
from skillcell_worker.cells.cell import Cell, CellResult
from skillcell_worker.cells.config import direct_listeners
from skillcell_worker.cells.outputs import OutputCollector
from skillcell_worker.egress import proxy
from skillcell_worker.egress.certificates import CertificateAuthority
from skillcell_worker.egress.masking import Masker
from skillcell_worker.egress.session import EgressSession, Network
from skillcell_worker.entitlements import Entitlements
from skillcell_worker.sharing import Owner, SharedLimit
from skillcell_worker.supervisor import wire


class Invocation(NamedTuple):
    """All that one call in a cell produced."""

    result: CellResult
    outputs: OutputCollector
    egress: EgressSession
    # Set if the skill could see secrets, which `masked_result` then takes out.
    masker: Masker | None

    def masked_result(self) -> CellResult:
        if self.masker:
            _mask(self.result, self.masker)
        return self.result


class Invoker:
    """Sends a call to a cell that is already chosen and authorised, and collects what comes back."""

    def __init__(
        self,
        connection: redis.Redis,
        cipher: Cipher,
        files: Files,
        authority: CertificateAuthority,
        connections: SharedLimit,
    ) -> None:
        self._redis = connection
        self._cipher = cipher
        self._files = files
        self._authority = authority
        self._connections = connections

    def invoke(self, cell: Cell, job: SkillJob, input: bytes, entitlements: Entitlements) -> Invocation:
        manifest, secrets = cell.release.manifest, entitlements.secrets
        input_files = (piece for file in job.files.values() for piece in self._files.read(file))
        masker = Masker(secrets.visible.values())
        begin_upload = partial(self._files.upload, job.tenant, job.agent)
        outputs = OutputCollector(begin_upload, manifest.limits.scratch * limits.MB, masker)
        egress = EgressSession(manifest, entitlements.internal_hosts, secrets, partial(self._audit, job), Network())
        connect = partial(self._connect, Owner(job.tenant, job.agent), egress, manifest)
        with closing(egress):
            result = cell.call(_request(job, input), input_files, outputs.feed, connect)
            if result.ended_by_itself:
                egress.flush()
        return Invocation(result, outputs, egress, masker if secrets.visible else None)

    def _audit(self, job: SkillJob, details: Details) -> None:
        event = job.event(self._cipher, details)
        record = scripts.Record(tenant=job.tenant, agent=job.agent, event=event, log_bytes=log_budget.cost_of(event))
        scripts.RECORD.run(self._redis, record)

    def _connect(self, owner: Owner, egress: EgressSession, manifest: Manifest, listener: int) -> socket.socket | None:
        if not self._connections.take(owner):
            egress.warn("A connection was reset, because this agent or its tenant has too many open on the worker.")
            return None
        # Listener 0 is the proxy's own port, where the client says which host it wants.
        destination = direct_listeners(manifest)[listener - 1].destination if listener else None
        give_back = partial(self._connections.give_back, owner)
        try:
            return proxy.accept(egress, self._authority, destination, give_back)
        except BaseException:
            give_back()
            raise


def _request(job: SkillJob, input: bytes) -> bytes:
    """The JSON that `supervisor/process.py` reads."""
    head = {
        "describe": job.trial == "describe",
        "caller": {"call_id": job.call_id, "tenant": job.tenant, "agent": job.agent},
        "traceparent": tracing.within_cell(job.traceparent, job.call_id) if job.traceparent else None,
        "files": [{"path": path, "size": one.size, "executable": one.executable} for path, one in job.files.items()],
    }
    # The input is JSON already and may be megabytes, so it is spliced in before the closing brace without parsing.
    return b'%b,"input":%b}' % (to_json(head)[:-1], input)


def _mask(result: CellResult, masker: Masker) -> None:
    mask_printed = masker.mask_truncated if result.flags & wire.TRUNCATED else masker.mask
    result.reply = bytearray(masker.mask(bytes(result.reply)))
    result.stdout = bytearray(mask_printed(bytes(result.stdout)))
    result.stderr = bytearray(mask_printed(bytes(result.stderr)))
