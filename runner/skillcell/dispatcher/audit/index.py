"""Finds a tenant's entries by what they say, without reading the others.

The log is cut into blocks of `BLOCK` entries. A term is one field with one value, such as `agent=bot`. For each term
and block the `terms` table has a bitmap, in which bit `seq % BLOCK` is set if entry `seq` has that term. The entries
that match a filter are therefore the AND of a few bitmaps.

Call ids and trace ids are nearly unique, so they have ordinary SQL indexes, whose rows are turned into bitmaps when a
filter names one. For a range of time, the `blocks` table has each block's earliest and latest event.
"""

import hashlib
import math
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from datetime import datetime
from itertools import islice
from typing import Any

import sqlalchemy as sql

from skillcell.contract.audit import Filter
from skillcell.contract.names import ID
from skillcell.core.events.types import Event
from skillcell.dispatcher.audit.tables import blocks, entries, terms, traces

BLOCK = 4096
_WHOLE_BLOCK = (1 << BLOCK) - 1
_INDEXED_FIELDS = ("type", "agent", "skill", "domain", "outcome", "rule", "host", "plan_id")
_PAGE_ENTRIES = 500
_END_OF_TIME_MS = 2**62

# A set of entries, as a bitmap for each block that has any of them.
_Bitmaps = dict[int, int]


def is_denial(event: Event) -> bool:
    """Whether the event records that a security rule stopped something."""
    if event.get("outcome") in ("forbidden", "untrusted_image", "unauthenticated"):
        return True
    return event["type"].startswith(("egress.denied", "security."))


def millis(moment: datetime) -> int:
    return int(moment.timestamp() * 1000)


def _term(field: str, value: object) -> str:
    """A term is stored as a hash, because a refused call may name anything, even text that a database refuses."""
    return hashlib.sha256(f"{field}={value}".encode(errors="replace")).hexdigest()[:32]


def _terms_of(fields: Mapping[str, Any], denied: bool) -> set[str]:
    found = {_term(field, value) for field, value in fields.items() if value}
    if denied:
        found.add(_term("denied", True))
    return found


def add(connection: sql.Connection, tenant: str, first_seq: int, events: Sequence[Event]) -> None:
    """Index events that are being appended. The caller holds the log's lock."""
    traced = [
        {"tenant": tenant, "trace_id": event["trace_id"], "seq": seq}
        for seq, event in enumerate(events, first_seq)
        if "trace_id" in event
    ]
    if traced:
        connection.execute(traces.insert(), traced)
    for block, bits_by_term in _new_bits(first_seq, events).items():
        _merge_into_stored(connection, tenant, block, bits_by_term)


def _new_bits(first_seq: int, events: Sequence[Event]) -> dict[int, dict[str, int]]:
    """For each block and term, the bitmap of those of `events` that have the term."""
    # Most events of a batch agree in every indexed field. Grouping them first hashes each group's terms only once.
    groups: dict[tuple[Any, ...], int] = defaultdict(int)
    for seq, event in enumerate(events, first_seq):
        block, offset = divmod(seq, BLOCK)
        groups[block, is_denial(event), *map(event.get, _INDEXED_FIELDS)] |= 1 << offset

    by_block: dict[int, dict[str, int]] = defaultdict(lambda: defaultdict(int))
    for (block, denied, *values), bits in groups.items():
        fields = dict(zip(_INDEXED_FIELDS, values, strict=True))
        group_terms = _terms_of(fields, denied)
        if host := fields["host"]:
            # A filter may name a host without its port.
            group_terms.add(_term("host", host.rpartition(":")[0]))
        for term in group_terms:
            by_block[block][term] |= bits
    return by_block


def _merge_into_stored(connection: sql.Connection, tenant: str, block: int, bits_by_term: dict[str, int]) -> None:
    """Delete the terms' rows and insert them again with the new bits. That is two statements however many they are."""
    old_rows = terms.delete().where(
        terms.c.tenant == tenant, terms.c.term.in_(list(bits_by_term)), terms.c.block == block
    )
    for term, old_bits in connection.execute(old_rows.returning(terms.c.term, terms.c.bits)):
        bits_by_term[term] |= int.from_bytes(old_bits)
    rows = [{"term": term, "bits": bits.to_bytes((bits.bit_length() + 7) // 8)} for term, bits in bits_by_term.items()]
    connection.execute(terms.insert().values(tenant=tenant, block=block), rows)


def find(
    engine: sql.Engine, tenant: str, wanted: Filter, among: range, backwards: bool = False
) -> Iterator[list[tuple[int, str]]]:
    """Pages of `(seq, leaf)` for the entries that match `wanted` and whose `seq` is in `among`."""
    since_ms = millis(wanted.since) if wanted.since else 0
    until_ms = math.ceil(wanted.until.timestamp() * 1000) if wanted.until else _END_OF_TIME_MS

    # 1. Start with every entry of the blocks that overlap the range and the time.
    possible_blocks = sql.select(blocks.c.block).where(
        blocks.c.tenant == tenant,
        blocks.c.block.between(among.start // BLOCK, among.stop // BLOCK),
        blocks.c.max_time_ms >= since_ms,
        blocks.c.min_time_ms < until_ms,
    )
    with engine.connect() as connection:
        matching = dict.fromkeys(connection.scalars(possible_blocks), _WHOLE_BLOCK)
        # 2. Keep those that meet each condition of the filter.
        for condition in _conditions(connection, tenant, wanted):
            matching = {block: bits & condition[block] for block, bits in matching.items() if block in condition}

    # 3. Read them, and check each one's own time. No connection is held while the caller works on a page.
    seqs = (seq for seq in _seqs_in(matching, backwards) if seq in among)
    query = sql.select(entries.c.seq, entries.c.leaf).where(
        entries.c.tenant == tenant, entries.c.time_ms >= since_ms, entries.c.time_ms < until_ms
    )
    while page := list(islice(seqs, _PAGE_ENTRIES)):
        with engine.connect() as connection:
            rows = [(seq, leaf) for seq, leaf in connection.execute(query.where(entries.c.seq.in_(page)))]
        if rows:
            yield sorted(rows, reverse=backwards)


def _conditions(connection: sql.Connection, tenant: str, wanted: Filter) -> Iterator[_Bitmaps]:
    """For each condition of the filter other than time, the entries that meet it."""
    fields = {field: getattr(wanted, field) for field in _INDEXED_FIELDS}
    if wanted.host:
        fields["host"] = wanted.host.lower()
    for term in _terms_of(fields, wanted.denied):
        query = sql.select(terms.c.block, terms.c.bits).where(terms.c.tenant == tenant, terms.c.term == term)
        yield {block: int.from_bytes(bits) for block, bits in connection.execute(query)}
    if wanted.trace_id:
        yield _bitmaps_of(_seqs_of_trace(connection, tenant, wanted.trace_id))
    if wanted.call_id:
        yield _bitmaps_of(_seqs_of_call(connection, tenant, wanted.call_id))


def _seqs_of_trace(connection: sql.Connection, tenant: str, trace_id: str) -> Iterable[int]:
    if not ID.match(trace_id):
        return []
    return connection.scalars(sql.select(traces.c.seq).filter_by(tenant=tenant, trace_id=trace_id))


def _seqs_of_call(connection: sql.Connection, tenant: str, call_id: str) -> Iterable[int]:
    if not ID.match(call_id):
        return []
    # The tenant is compared here and not in the query, for the reason that `AuditLog.of_call` gives.
    rows = connection.execute(sql.select(entries.c.tenant, entries.c.seq).filter_by(call_id=call_id))
    return [seq for owner, seq in rows if owner == tenant]


def _bitmaps_of(seqs: Iterable[int]) -> _Bitmaps:
    bitmaps: _Bitmaps = defaultdict(int)
    for seq in seqs:
        block, offset = divmod(seq, BLOCK)
        bitmaps[block] |= 1 << offset
    return bitmaps


def _seqs_in(bitmaps: _Bitmaps, backwards: bool) -> Iterator[int]:
    for block, bits in sorted(bitmaps.items(), reverse=backwards):
        highest_first = []
        while bits:
            offset = bits.bit_length() - 1
            bits ^= 1 << offset
            highest_first.append(block * BLOCK + offset)
        yield from highest_first if backwards else reversed(highest_first)
