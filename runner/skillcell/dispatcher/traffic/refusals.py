"""Keeps a flood of refusals out of the audit log and the process's log, and records how many there were."""

import threading
import time
from collections import Counter, defaultdict
from dataclasses import replace
from typing import NamedTuple

import structlog

from skillcell import limits
from skillcell.contract.names import SYSTEM
from skillcell.core.catalog.entries import Token
from skillcell.core.events.stream import EventWriter
from skillcell.core.events.types import CallRefused, RequestRefused
from skillcell.dispatcher.traffic.rates import Clock

Refusal = CallRefused | RequestRefused

log = structlog.get_logger()


class _Kind(NamedTuple):
    """What the refusals that are counted together have in common."""

    refusal: Refusal
    actor: str | None = None
    token_id: str | None = None
    agent: str | None = None


def _kind(token: Token | None, refusal: Refusal) -> _Kind:
    if isinstance(refusal, RequestRefused):
        # The caller chooses the path, so each could be a kind of its own.
        refusal = replace(refusal, request=None)
    if token is None:
        return _Kind(refusal)
    is_agents_call = isinstance(refusal, CallRefused) and token.role == "agent"
    return _Kind(refusal, token.actor, token.id, token.name if is_agents_call else None)


class RefusalCounts:
    """The first refusals of each kind in a minute are logged one by one. `flush` logs the rest as counts."""

    def __init__(self, events: EventWriter, clock: Clock = time.monotonic) -> None:
        self._events, self._clock = events, clock
        self._minute = 0
        # What was logged one by one in this minute, by tenant and kind and by tenant.
        self._logged: Counter[tuple[str, _Kind] | str] = Counter()
        self._lock, self._flushing = threading.Lock(), threading.Lock()
        self._counts: dict[str, Counter[_Kind]] = defaultdict(Counter)

    def may_log(self, tenant: str, token: Token | None, refusal: Refusal) -> bool:
        """Whether this refusal gets an event of its own. If not, pass it to `count`."""
        minute = int(self._clock() // 60)
        if minute != self._minute:
            self._minute = minute
            self._logged.clear()
        kind = (tenant, _kind(token, refusal))
        # Strangers must not use up what the operator's refusals may log.
        group = tenant if token else f"{SYSTEM}/strangers"
        group_bound = limits.TENANT_REFUSAL_EVENTS_PER_MINUTE if token else limits.REFUSAL_EVENTS_PER_MINUTE
        if self._logged[kind] >= limits.REFUSAL_EVENTS_PER_MINUTE or self._logged[group] >= group_bound:
            return False
        self._logged.update((kind, group))
        return True

    def count(self, tenant: str, token: Token | None, refusal: Refusal) -> None:
        kind = _kind(token, refusal)
        with self._lock:
            counts = self._counts[tenant]
            if kind not in counts and len(counts) >= limits.COUNTED_REFUSAL_KINDS:
                # A tenant can make any number of tokens.
                kind = _Kind(kind.refusal)
            counts[kind] += 1

    def has_counts(self) -> bool:
        return bool(self._counts)

    def flush(self) -> None:
        """It blocks. What could not be written is kept for the next time."""
        # The flush at shutdown may meet the last one in the background, and must not log its counts again.
        with self._flushing:
            self._flush()

    def _flush(self) -> None:
        with self._lock:
            pending = [(tenant, *item) for tenant, counts in self._counts.items() for item in counts.items()]
        for tenant, kind, count in pending:
            counted = replace(kind.refusal, count=count)
            self._events.record(tenant, counted, actor=kind.actor, token_id=kind.token_id, agent=kind.agent)
            log.info(
                "more refused", tenant=tenant, actor=kind.actor, outcome=counted.outcome, rule=counted.rule, count=count
            )
            with self._lock:
                self._counts[tenant] -= Counter({kind: count})
                if not self._counts[tenant]:
                    del self._counts[tenant]
