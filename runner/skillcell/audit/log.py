"""The log in SQL: appends entries and reads them back."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import cache
from typing import Any

import sqlalchemy as sql
from pydantic_core import to_json

from skillcell.audit import merkle, tallies
from skillcell.audit.checkpoint import Checkpoint, Signer, broken
from skillcell.audit.tables import checkpoints, entries, meta, metadata, open_database, payloads
from skillcell.contract.names import ID
from skillcell.settings import DispatcherSettings

_PAGE = 2000

# An event, and its sealed payload if it has one.
Pending = tuple[dict[str, Any], bytes | None]


class AuditLog:
    def __init__(self, settings: DispatcherSettings) -> None:
        url = settings.audit_url.get_secret_value() if settings.audit_url else None
        self.engine = open_database(url, settings.state)
        seed = settings.audit_key.get_secret_value()
        self.signer = cache(lambda tenant: Signer(seed, settings.installation, tenant))

    def append(self, batch: Sequence[Pending]) -> None:
        """Adds the events that are not there yet, and signs a checkpoint for each tree that grew."""
        with self.engine.begin() as connection:
            connection.execute(meta.update().values(id=1))
            ids = [event["id"] for event, _ in batch]
            seen = set(connection.scalars(sql.select(entries.c.id).where(entries.c.id.in_(ids))))
            by_tenant: dict[str, list[Pending]] = defaultdict(list)
            for event, payload in batch:
                if event["id"] not in seen:
                    seen.add(event["id"])
                    by_tenant[event["tenant"]].append((event, payload))
            for tenant, pending in by_tenant.items():
                self._extend(connection, tenant, pending)

    def _extend(self, connection: sql.Connection, tenant: str, pending: list[Pending]) -> None:
        frontier, rows = self._frontier(connection, tenant), []
        for event, _ in pending:
            seq = frontier.size
            leaf = to_json({"seq": seq, **event})
            # A forged id can hold what a database refuses as text.
            call_id = event["call_id"] if ID.match(event.get("call_id", "")) else None
            row = {"tenant": tenant, "seq": seq, "id": event["id"], "call_id": call_id}
            rows.append({**row, "leaf": leaf.decode(), "nodes": frontier.append(leaf)})
        connection.execute(entries.insert(), rows)
        tallies.add(connection, tenant, rows[0]["seq"], [event for event, _ in pending])
        if sealed := [{"id": event["id"], "sealed": payload} for event, payload in pending if payload]:
            connection.execute(payloads.insert(), sealed)
        note = self.signer(tenant).sign(Checkpoint(frontier.size, frontier.root()))
        connection.execute(checkpoints.insert(), {"tenant": tenant, "size": frontier.size, "note": note})

    def _frontier(self, connection: sql.Connection, tenant: str) -> merkle.Frontier:
        """The stored tree, if it is the one last signed. Signing on top of anything else would bless an edit."""
        newest = checkpoints.select().where(checkpoints.c.tenant == tenant).order_by(checkpoints.c.size.desc())
        row = connection.execute(newest.limit(1)).first()
        if row is None:
            return merkle.Frontier()
        signed = self.signer(tenant).verifier.open(row.note)
        peaks = sql.select(entries.c.nodes).where(
            entries.c.tenant == tenant, entries.c.seq.in_(list(merkle.peaks(signed.size)))
        )
        roots = [nodes[-merkle.HASH_BYTES :] for nodes in connection.scalars(peaks.order_by(entries.c.seq))]
        frontier = merkle.Frontier(signed.size, roots)
        if frontier.root() != signed.root:
            raise broken(f"the stored tree of {tenant} differs from its last checkpoint")
        return frontier

    def newest(self, tenant: str) -> tuple[int, str]:
        """The size of the log, and the checkpoint that says so."""
        mine = sql.select(checkpoints.c.size, checkpoints.c.note).where(checkpoints.c.tenant == tenant)
        with self.engine.connect() as connection:
            row = connection.execute(mine.order_by(checkpoints.c.size.desc()).limit(1)).first()
        return (row.size, row.note) if row else (0, self.signer(tenant).sign(Checkpoint(0, merkle.Frontier().root())))

    def drop(self, tenant: str) -> None:
        with self.engine.begin() as connection:
            own = sql.select(entries.c.id).where(entries.c.tenant == tenant)
            connection.execute(payloads.delete().where(payloads.c.id.in_(own)))
            for table in (table for table in metadata.sorted_tables if "tenant" in table.c):
                connection.execute(table.delete().where(table.c.tenant == tenant))

    def payloads(self, tenant: str, call_id: str) -> list[bytes]:
        """The sealed events of one call, of those that have a payload."""
        query = sql.select(payloads.c.sealed).join(entries, entries.c.id == payloads.c.id)
        with self.engine.connect() as connection:
            return list(connection.scalars(query.where(entries.c.tenant == tenant, entries.c.call_id == call_id)))

    def leaves(self, tenant: str, call_id: str | None = None) -> Iterator[list[tuple[int, str]]]:
        """Pages of (seq, leaf) in order, as far as the log went when the reading began."""
        query = sql.select(entries.c.seq, entries.c.leaf).where(entries.c.tenant == tenant)
        if call_id:
            query = query.where(entries.c.call_id == call_id)
        with self.engine.connect() as connection:
            last = connection.scalar(sql.select(sql.func.max(entries.c.seq)).where(entries.c.tenant == tenant))
        after = -(2**62)
        while last is not None:
            with self.engine.connect() as connection:
                page = query.where(entries.c.seq > after, entries.c.seq <= last).order_by(entries.c.seq).limit(_PAGE)
                rows = [(seq, leaf) for seq, leaf in connection.execute(page)]
            if not rows:
                return
            yield rows
            after = rows[-1][0]

    def export(self, tenant: str) -> Iterator[bytes]:
        """JSON Lines: a header, then each entry as it was hashed, with checkpoints between."""
        mine = sql.select(checkpoints.c.size, checkpoints.c.note).where(checkpoints.c.tenant == tenant)
        with self.engine.connect() as connection:
            newest = connection.execute(mine.order_by(checkpoints.c.size.desc()).limit(1)).first()
        yield to_json({"format": 1, "log": self.signer(tenant).verifier.origin}) + b"\n"
        size = 0
        for page in self.leaves(tenant):
            with self.engine.connect() as connection:
                within = mine.where(checkpoints.c.size > page[0][0], checkpoints.c.size <= page[-1][0] + 1)
                notes = {row.size: row.note for row in connection.execute(within)}
            lines = []
            for seq, leaf in page:
                lines.append(leaf.encode() + b"\n")
                if seq + 1 in notes:
                    lines.append(_checkpoint_line(notes[seq + 1]))
            size = page[-1][0] + 1
            yield b"".join(lines)
        # If entries were cut from the end, this is what shows it.
        if newest and newest.size > size:
            yield _checkpoint_line(newest.note)
        elif not newest:
            yield _checkpoint_line(self.signer(tenant).sign(Checkpoint(0, merkle.Frontier().root())))


def _checkpoint_line(note: str) -> bytes:
    return to_json({"checkpoint": note}) + b"\n"
