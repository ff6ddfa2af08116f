"""Finds entries by what they say. Each term has a bitmap for each block of entries, so any filter is a few ANDs."""

import hashlib
import math
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from datetime import datetime
from itertools import islice
from typing import Any

import sqlalchemy as sql

from skillcell.contract.audit import Filter
from skillcell.contract.names import ID
from skillcell.core.events.types import Event
from skillcell.dispatcher.audit.tables import blocks, entries, terms, traces

BLOCK = 4096
_FIELDS = ("type", "agent", "skill", "domain", "outcome", "rule", "host", "plan_id")
_AT_ONCE = 500


def is_denial(event: Event) -> bool:
    stopped = event.get("outcome") in ("forbidden", "untrusted_image", "unauthenticated")
    return stopped or event["type"].startswith(("egress.denied", "security."))


def millis(moment: datetime) -> int:
    return int(moment.timestamp() * 1000)


def _term(field: str, value: object) -> str:
    """Hashed, because a refused call may name anything, also what a database refuses as text."""
    return hashlib.sha256(f"{field}={value}".encode(errors="replace")).hexdigest()[:32]


def _terms_of(values: Sequence[Any], denied: bool) -> set[str]:
    found = {_term(field, value) for field, value in zip(_FIELDS, values, strict=True) if value}
    return found | ({_term("denied", True)} if denied else set())


def add(connection: sql.Connection, tenant: str, first_seq: int, events: Sequence[Event]) -> None:
    alike: dict[tuple[Any, ...], int] = defaultdict(int)
    traced = []
    for seq, event in enumerate(events, first_seq):
        alike[seq // BLOCK, is_denial(event), *map(event.get, _FIELDS)] |= 1 << seq % BLOCK
        if "trace_id" in event:
            traced.append({"tenant": tenant, "trace_id": event["trace_id"], "seq": seq})
    if traced:
        connection.execute(traces.insert(), traced)
    bitmaps: dict[int, dict[str, int]] = defaultdict(lambda: defaultdict(int))
    for (block, denied, *values), bits in alike.items():
        # A host is also found without its port.
        host = values[_FIELDS.index("host")]
        for term in _terms_of(values, denied) | ({_term("host", host.rpartition(":")[0])} if host else set()):
            bitmaps[block][term] |= bits
    for block, new in bitmaps.items():
        same = (terms.c.tenant == tenant, terms.c.term.in_(list(new)), terms.c.block == block)
        for term, old in connection.execute(terms.delete().where(*same).returning(terms.c.term, terms.c.bits)):
            new[term] |= int.from_bytes(old)
        rows = [{"term": term, "bits": bits.to_bytes((bits.bit_length() + 7) // 8)} for term, bits in new.items()]
        connection.execute(terms.insert().values(tenant=tenant, block=block), rows)


def _narrowings(connection: sql.Connection, tenant: str, wanted: Filter) -> Iterator[dict[int, int]]:
    asked = wanted.model_copy(update={"host": wanted.host and wanted.host.lower()})
    for term in _terms_of([getattr(asked, field) for field in _FIELDS], wanted.denied):
        query = sql.select(terms.c.block, terms.c.bits).where(terms.c.tenant == tenant, terms.c.term == term)
        yield {block: int.from_bytes(bits) for block, bits in connection.execute(query)}
    for value, query in (
        (wanted.trace_id, sql.select(traces.c.tenant, traces.c.seq).filter_by(tenant=tenant, trace_id=wanted.trace_id)),
        (wanted.call_id, sql.select(entries.c.tenant, entries.c.seq).filter_by(call_id=wanted.call_id)),
    ):
        if value:
            found: dict[int, int] = defaultdict(int)
            for owner, seq in connection.execute(query) if ID.match(value) else ():
                found[seq // BLOCK] |= (owner == tenant) << seq % BLOCK
            yield found


def _numbers(bitmaps: Iterable[tuple[int, int]], among: range, backwards: bool) -> Iterator[int]:
    for block, bits in sorted(bitmaps, reverse=backwards):
        numbers = []
        while bits:
            bits ^= 1 << (top := bits.bit_length() - 1)
            numbers.append(block * BLOCK + top)
        yield from filter(among.__contains__, numbers if backwards else reversed(numbers))


def find(
    engine: sql.Engine, tenant: str, wanted: Filter, among: range, backwards: bool = False
) -> Iterator[list[tuple[int, str]]]:
    """Pages of (seq, leaf), of the entries whose `seq` is in `among`."""
    since, until = (
        millis(wanted.since) if wanted.since else 0,
        math.ceil(wanted.until.timestamp() * 1000) if wanted.until else 2**62,
    )
    timely = (blocks.c.max_time_ms >= since, blocks.c.min_time_ms < until)
    within = blocks.c.block.between(among.start // BLOCK, among.stop // BLOCK)
    with engine.connect() as connection:
        found = connection.scalars(sql.select(blocks.c.block).where(blocks.c.tenant == tenant, within, *timely))
        bitmaps = dict.fromkeys(found, (1 << BLOCK) - 1)
        for other in _narrowings(connection, tenant, wanted):
            bitmaps = {block: bits & other[block] for block, bits in bitmaps.items() if block in other}
    numbers = _numbers(bitmaps.items(), among, backwards)
    query = sql.select(entries.c.seq, entries.c.leaf).where(entries.c.tenant == tenant)
    query = query.where(entries.c.time_ms >= since, entries.c.time_ms < until)
    while some := list(islice(numbers, _AT_ONCE)):
        with engine.connect() as connection:
            rows = [(seq, leaf) for seq, leaf in connection.execute(query.where(entries.c.seq.in_(some)))]
        if rows:
            yield sorted(rows, reverse=backwards)
