"""The log in SQL: appends entries, signs them, and gives the hashes that proofs are made of."""

import shutil
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from datetime import datetime
from functools import cache, partial
from typing import NamedTuple

import sqlalchemy as sql
from pydantic_core import from_json, to_json

from skillcell.contract.names import ID
from skillcell.core.events import stream
from skillcell.core.events.types import AuditKeyRotated, Event
from skillcell.core.proofs import merkle
from skillcell.core.proofs.checkpoint import Signer, broken
from skillcell.core.settings import DispatcherSettings
from skillcell.dispatcher.audit import index, tallies
from skillcell.dispatcher.audit.database import empty_write_ahead_log, open_database
from skillcell.dispatcher.audit.tables import checkpoints, entries, handovers, meta, metadata, payloads

# An event that is not in the log yet, and its encrypted payload if it has one.
PendingEvent = tuple[Event, bytes | None]


class LogEntry(NamedTuple):
    """An event as the log holds it. `leaf` is the JSON that was hashed, and `event` is that JSON parsed."""

    seq: int
    leaf: str
    event: Event
    # Its payload. None if it never had one, if that was erased, or if the reader did not ask for it.
    encrypted: bytes | None


class AuditLog:
    """Every tenant's Merkle tree in one database, which any number of dispatchers may share."""

    def __init__(self, settings: DispatcherSettings) -> None:
        url = settings.audit_url.get_secret_value() if settings.audit_url else None
        self.engine = open_database(url, settings.state)
        self._installation = settings.installation
        # `signer(tenant)` gives the key of that tenant's log, which is derived from the one audit key.
        self.signer = cache(partial(Signer, settings.audit_key.get_secret_value(), settings.installation))

    def free_bytes(self) -> int | None:
        """The room that is left on the log's disk. A database server does not say."""
        if self.engine.dialect.name != "sqlite" or not self.engine.url.database:
            return None
        return shutil.disk_usage(self.engine.url.database).free

    @contextmanager
    def locked(self) -> Iterator[sql.Connection]:
        """A transaction that holds the log's lock, so that no other writer runs at the same time."""
        with self.engine.begin() as connection:
            connection.execute(meta.update().values(id=1))
            yield connection

    def append(self, batch: Sequence[PendingEvent]) -> list[Event]:
        """Add and return the events that are not in the log yet, and sign a checkpoint for each tree that grew."""
        with self.locked() as connection:
            ids = [event["id"] for event, _ in batch]
            seen = set(connection.scalars(sql.select(entries.c.id).where(entries.c.id.in_(ids))))
            by_tenant: dict[str, list[PendingEvent]] = defaultdict(list)
            for event, payload in batch:
                if event["id"] not in seen:
                    seen.add(event["id"])
                    by_tenant[event["tenant"]].append((event, payload))
            for tenant, pending in by_tenant.items():
                self._extend(connection, tenant, pending)
        return [event for pending in by_tenant.values() for event, _ in pending]

    def _extend(
        self, connection: sql.Connection, tenant: str, pending: list[PendingEvent], successor: Signer | None = None
    ) -> None:
        """Append to one tenant's tree and sign it. With a `successor`, the checkpoint hands over to that key."""
        frontier = self._frontier(connection, tenant)
        first_seq = frontier.size
        added = [event for event, _ in pending]
        entry_rows, payload_rows = [], []
        times = [index.millis(datetime.fromisoformat(event["time"])) for event in added]
        for seq, ((event, payload), time_ms) in enumerate(zip(pending, times, strict=True), first_seq):
            leaf = to_json({"seq": seq, **event})
            # The report of a forged job repeats its id, which may be text that a database refuses.
            call_id = event["call_id"] if ID.match(event.get("call_id", "")) else None
            row = {"tenant": tenant, "seq": seq, "id": event["id"], "call_id": call_id, "time_ms": time_ms}
            entry_rows.append({**row, "leaf": leaf.decode(), "nodes": frontier.append(leaf)})
            if payload:
                payload_rows.append({"tenant": tenant, "seq": seq, "sealed": payload})
        connection.execute(entries.insert(), entry_rows)
        if payload_rows:
            connection.execute(payloads.insert(), payload_rows)
        index.add(connection, tenant, first_seq, added)
        tallies.add(connection, tenant, first_seq, added, times)
        signer = self.signer(tenant)
        signed = {
            "tenant": tenant,
            "size": frontier.size,
            "note": signer.sign(frontier.size, frontier.root(), successor),
        }
        connection.execute(checkpoints.insert(), signed)
        if successor:
            connection.execute(handovers.insert(), signed | {"old_key": str(signer.verifier)})

    def _frontier(self, connection: sql.Connection, tenant: str) -> merkle.Frontier:
        """The stored tree, checked against its last checkpoint. Signing an edited tree would make the edit valid."""
        verifier = self.signer(tenant).verifier
        signed = verifier.open(self._newest(connection, tenant)[1])
        if signed.successor not in (None, str(verifier)):
            raise broken(f"the log of {tenant} has a newer key than this dispatcher")
        frontier = merkle.resume(signed.size, partial(_nodes, connection, tenant))
        if frontier.root() != signed.root:
            raise broken(f"the stored tree of {tenant} differs from its last checkpoint")
        return frontier

    def _newest(self, connection: sql.Connection, tenant: str) -> tuple[int, str]:
        notes = sql.select(checkpoints.c.size, checkpoints.c.note).where(checkpoints.c.tenant == tenant)
        row = connection.execute(notes.order_by(checkpoints.c.size.desc()).limit(1)).first()
        if row is None:
            return 0, self.signer(tenant).sign(0, merkle.Frontier().root())
        return row.size, row.note

    def newest(self, tenant: str) -> tuple[int, str]:
        """The size of a tenant's log, and its newest checkpoint."""
        with self.engine.connect() as connection:
            return self._newest(connection, tenant)

    def nodes(self, tenant: str, wanted: Iterable[int]) -> dict[int, bytes]:
        """For each `seq` that is wanted, the hashes of the subtrees that its entry completed."""
        with self.engine.connect() as connection:
            return _nodes(connection, tenant, wanted)

    def handovers(self, tenant: str) -> list[tuple[str, str]]:
        """Each earlier key, oldest first, with the checkpoint at which it handed over."""
        query = sql.select(handovers.c.old_key, handovers.c.note).where(handovers.c.tenant == tenant)
        with self.engine.connect() as connection:
            return [(key, note) for key, note in connection.execute(query.order_by(handovers.c.size))]

    def hand_over(self, seed_hex: str) -> list[str]:
        """Hand every log over to its key from a new seed. Returns the tenants for which that was still to do."""
        passed = []
        with self.locked() as connection:
            for tenant in connection.scalars(sql.select(checkpoints.c.tenant).distinct()).all():
                new = Signer(seed_hex, self._installation, tenant)
                if str(new.verifier) not in self._newest(connection, tenant)[1]:
                    event = from_json(stream.serialise(tenant, AuditKeyRotated(key=str(new.verifier))))
                    self._extend(connection, tenant, [(event, None)], new)
                    passed.append(tenant)
        return passed

    def of_call(self, tenant: str, call_id: str, with_payloads: bool = False) -> list[LogEntry]:
        """The entries about one call, oldest first."""
        if not ID.match(call_id):
            return []
        its_payload = sql.select(payloads.c.sealed).where(
            payloads.c.tenant == entries.c.tenant, payloads.c.seq == entries.c.seq
        )
        payload_column = its_payload.scalar_subquery() if with_payloads else sql.null()
        # The query does not name the tenant. If it did, the database might read that tenant's whole log by its primary
        # key instead of using the index on `call_id`.
        columns = sql.select(entries.c.tenant, entries.c.seq, entries.c.leaf, payload_column)
        query = columns.where(entries.c.call_id == call_id)
        with self.engine.connect() as connection:
            rows = connection.execute(query).all()
        return sorted(
            LogEntry(seq, leaf, from_json(leaf), payload) for owner, seq, leaf, payload in rows if owner == tenant
        )

    def drop(self, tenant: str) -> None:
        """Delete a tenant's log, with its payloads, its index and its tallies."""
        with self.locked() as connection:
            for table in metadata.sorted_tables:
                if "tenant" in table.c:
                    connection.execute(table.delete().where(table.c.tenant == tenant))
        self.wipe_deleted()

    def wipe_deleted(self) -> None:
        """SQLite keeps what was deleted in its write-ahead log until that is emptied."""
        if self.engine.dialect.name == "sqlite":
            empty_write_ahead_log(self.engine)


def _nodes(connection: sql.Connection, tenant: str, wanted: Iterable[int]) -> dict[int, bytes]:
    query = sql.select(entries.c.seq, entries.c.nodes).where(
        entries.c.tenant == tenant, entries.c.seq.in_(list(wanted))
    )
    return {row.seq: row.nodes for row in connection.execute(query)}
