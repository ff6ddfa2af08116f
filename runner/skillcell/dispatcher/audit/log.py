"""The log in SQL: appends entries, signs them, and gives the hashes that proofs are made of."""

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
from skillcell.dispatcher.audit.database import open_database
from skillcell.dispatcher.audit.tables import checkpoints, entries, handovers, meta, metadata, payloads

# An event, and its encrypted payload if it has one.
PendingEvent = tuple[Event, bytes | None]


class LogEntry(NamedTuple):
    seq: int
    leaf: str
    event: Event
    # None if it never had a payload, or that was erased or not asked for.
    encrypted: bytes | None


class AuditLog:
    def __init__(self, settings: DispatcherSettings) -> None:
        url = settings.audit_url.get_secret_value() if settings.audit_url else None
        self.engine, self._installation = open_database(url, settings.state), settings.installation
        self.signer = cache(partial(Signer, settings.audit_key.get_secret_value(), settings.installation))

    @contextmanager
    def locked(self) -> Iterator[sql.Connection]:
        """A transaction that no other writer runs beside."""
        with self.engine.begin() as connection:
            connection.execute(meta.update().values(id=1))
            yield connection

    def append(self, batch: Sequence[PendingEvent]) -> list[Event]:
        """Adds and returns the events that are not there yet, and signs a checkpoint for each tree that grew."""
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
        frontier, added = self._frontier(connection, tenant), [event for event, _ in pending]
        first, rows, encrypted = frontier.size, [], []
        times = [index.millis(datetime.fromisoformat(event["time"])) for event in added]
        for seq, ((event, payload), time_ms) in enumerate(zip(pending, times, strict=True), first):
            leaf = to_json({"seq": seq, **event})
            # A forged id can hold what a database refuses as text.
            call_id = event["call_id"] if ID.match(event.get("call_id", "")) else None
            row = {"tenant": tenant, "seq": seq, "id": event["id"], "call_id": call_id, "time_ms": time_ms}
            rows.append({**row, "leaf": leaf.decode(), "nodes": frontier.append(leaf)})
            if payload:
                encrypted.append({"tenant": tenant, "seq": seq, "sealed": payload})
        connection.execute(entries.insert(), rows)
        if encrypted:
            connection.execute(payloads.insert(), encrypted)
        index.add(connection, tenant, first, added)
        tallies.add(connection, tenant, first, added, times)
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
        """The stored tree, if it is the one last signed. Signing on top of anything else would bless an edit."""
        verifier = self.signer(tenant).verifier
        signed = verifier.open(self._newest(connection, tenant)[1])
        if signed.successor not in (None, str(verifier)):
            raise broken(f"the log of {tenant} has a newer key than this dispatcher")
        frontier = merkle.resume(signed.size, partial(_nodes, connection, tenant))
        if frontier.root() != signed.root:
            raise broken(f"the stored tree of {tenant} differs from its last checkpoint")
        return frontier

    def _newest(self, connection: sql.Connection, tenant: str) -> tuple[int, str]:
        mine = sql.select(checkpoints.c.size, checkpoints.c.note).where(checkpoints.c.tenant == tenant)
        row = connection.execute(mine.order_by(checkpoints.c.size.desc()).limit(1)).first()
        return (row.size, row.note) if row else (0, self.signer(tenant).sign(0, merkle.Frontier().root()))

    def newest(self, tenant: str) -> tuple[int, str]:
        """The size of the log, and the checkpoint that says so."""
        with self.engine.connect() as connection:
            return self._newest(connection, tenant)

    def nodes(self, tenant: str, wanted: Iterable[int]) -> dict[int, bytes]:
        with self.engine.connect() as connection:
            return _nodes(connection, tenant, wanted)

    def handovers(self, tenant: str) -> list[tuple[str, str]]:
        """Each earlier key, oldest first, with the checkpoint at which it handed over."""
        query = sql.select(handovers.c.old_key, handovers.c.note).where(handovers.c.tenant == tenant)
        with self.engine.connect() as connection:
            return [(key, note) for key, note in connection.execute(query.order_by(handovers.c.size))]

    def hand_over(self, seed_hex: str) -> list[str]:
        """Passes every log to the keys of a new seed, and returns those that had not been passed yet."""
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
        """Oldest first."""
        encrypted = sql.select(payloads.c.sealed).where(
            payloads.c.tenant == entries.c.tenant, payloads.c.seq == entries.c.seq
        )
        columns = (
            entries.c.tenant,
            entries.c.seq,
            entries.c.leaf,
            encrypted.scalar_subquery() if with_payloads else sql.null(),
        )
        # By the call alone, or a database may prefer to read the tenant's whole log in order.
        query = sql.select(*columns).where(entries.c.call_id == call_id)
        with self.engine.connect() as connection:
            rows = connection.execute(query).all() if ID.match(call_id) else []
        return sorted(
            LogEntry(seq, leaf, from_json(leaf), payload) for owner, seq, leaf, payload in rows if owner == tenant
        )

    def drop(self, tenant: str) -> None:
        with self.locked() as connection:
            for table in (table for table in metadata.sorted_tables if "tenant" in table.c):
                connection.execute(table.delete().where(table.c.tenant == tenant))
        self.wipe_deleted()

    def wipe_deleted(self) -> None:
        """SQLite keeps what was deleted in its write-ahead log until that is emptied."""
        if self.engine.dialect.name == "sqlite":
            with self.engine.connect() as connection:
                connection.exec_driver_sql("PRAGMA wal_checkpoint(TRUNCATE)")


def _nodes(connection: sql.Connection, tenant: str, wanted: Iterable[int]) -> dict[int, bytes]:
    query = sql.select(entries.c.seq, entries.c.nodes).where(
        entries.c.tenant == tenant, entries.c.seq.in_(list(wanted))
    )
    return {row.seq: row.nodes for row in connection.execute(query)}
