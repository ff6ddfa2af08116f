"""Reads a tenant's log for a reviewer: its entries, its checkpoints and its export."""

from base64 import b64encode
from collections.abc import Iterator
from functools import partial
from itertools import chain, islice

from skillcell.contract import SkillcellError
from skillcell.contract.audit import AuditKey, EventQuery, ProvedCheckpoint
from skillcell.core.proofs import merkle
from skillcell.core.proofs.exports import Verified, verify
from skillcell.dispatcher.audit import index
from skillcell.dispatcher.audit.appender import Appender
from skillcell.dispatcher.audit.export import export
from skillcell.dispatcher.audit.log import AuditLog


class AuditReader:
    """Appends the events that still wait in Redis before it reads, so an answer covers all that has happened."""

    def __init__(self, log: AuditLog, appender: Appender) -> None:
        self._log = log
        self._appender = appender

    def catch_up(self, tenant: str) -> None:
        self._appender.flush(tenant)

    def size(self, tenant: str) -> int:
        """How many entries the newest checkpoint covers. It does not catch up first."""
        return self._log.newest(tenant)[0]

    def entries(self, tenant: str, query: EventQuery) -> Iterator[str]:
        """The JSON text of each entry that matches."""
        self.catch_up(tenant)
        return self.entries_among(tenant, query, range(query.after + 1, min(query.before, self.size(tenant))))

    def entries_among(self, tenant: str, query: EventQuery, among: range) -> Iterator[str]:
        """The matching entries whose `seq` is in `among`. It does not catch up first."""
        batches = index.find(self._log.engine, tenant, query, among, query.newest_first)
        return islice((text for _, text in chain.from_iterable(batches)), query.limit)

    def export(self, tenant: str) -> Iterator[bytes]:
        try:
            self.catch_up(tenant)
        except SkillcellError as error:
            # A damaged log takes no new events, and that is when a reviewer most needs to read it.
            if error.error.code != "audit_broken":
                raise
        return export(self._log, tenant)

    def key(self, tenant: str) -> AuditKey:
        return AuditKey(key=str(self._log.signer(tenant).verifier))

    def checkpoint(self, tenant: str, since: int) -> ProvedCheckpoint:
        self.catch_up(tenant)
        size, newest = self._log.newest(tenant)
        proof = merkle.consistency(since, size, partial(self._log.nodes, tenant))
        return ProvedCheckpoint(
            checkpoint=newest,
            consistency=[b64encode(node).decode() for node in proof],
            handovers=[handover for _, handover in self._log.handovers(tenant)],
        )

    def verify(self, tenant: str, kept_checkpoint: str | None) -> Verified:
        lines = (line for chunk in self.export(tenant) for line in chunk.split(b"\n"))
        verified = verify(lines, self._log.signer(tenant).verifier, [kept_checkpoint] if kept_checkpoint else [])
        # The entries can verify while the stored tree is damaged, so that the log takes no more. This raises if so.
        self.catch_up(tenant)
        return verified
