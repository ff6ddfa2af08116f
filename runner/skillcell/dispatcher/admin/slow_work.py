"""Keeps the slow parts of a decision out of the ledger's lock, which all tenants' changes share.

A decision that needs a slow result gives up the lock. The result is worked out, and the decision is made again from
the start on the catalog of that moment. So no result is used for other inputs than those that it came from.
"""

import hashlib
from collections.abc import Callable, Hashable, Sequence
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any, TypeVar

from pydantic_core import to_json

from skillcell import limits
from skillcell.contract import SkillcellError
from skillcell.contract.manifest import Manifest
from skillcell.core.schema import cost
from skillcell.dispatcher.work.processes import HelperProcesses

Result = TypeVar("Result")


@dataclass
class _Decision:
    helpers: HelperProcesses | None
    # By its key, the result or the refusal of each piece of work that is done.
    outcomes: dict[Hashable, Any] = field(default_factory=dict)


class _NotDoneError(Exception):
    def __init__(self, key: Hashable, work: Callable[[], object]) -> None:
        self.key, self.work = key, work


_decision: ContextVar[_Decision] = ContextVar("decision")


def settle(attempt: Callable[[], Result], helpers: HelperProcesses | None) -> Result:
    """Repeat `attempt` until it has every slow result that it asks for. It blocks."""
    decision = _Decision(helpers)
    outer = _decision.set(decision)
    try:
        while True:
            try:
                return attempt()
            except _NotDoneError as needed:
                try:
                    decision.outcomes[needed.key] = needed.work()
                except SkillcellError as refusal:
                    decision.outcomes[needed.key] = refusal
    finally:
        _decision.reset(outer)


def result_of(key: Hashable, work: Callable[[], Result]) -> Result:
    """Call it within `settle`. `key` must stand for all that the result depends on."""
    outcomes = _decision.get().outcomes
    if key not in outcomes:
        raise _NotDoneError(key, work)
    outcome: Result = outcomes[key]
    if isinstance(outcome, SkillcellError):
        raise outcome
    return outcome


def for_each(function: Callable[..., Result], rows: Sequence[tuple[Manifest, ...]]) -> list[Result]:
    """`function` of each row of manifests. A row with a heavy schema goes to a helper process."""
    helpers = _decision.get().helpers

    def of_row(row: tuple[Manifest, ...]) -> Result:
        if helpers is None or all(map(_is_light, row)):
            return function(*row)
        # No agent can have this name.
        return helpers.run_from_thread(row[0].tenant, "(publishing)", function, *row)

    if not rows:
        return []
    return result_of((function, hashlib.sha256(to_json(rows)).digest()), lambda: list(map(of_row, rows)))


def _is_light(manifest: Manifest) -> bool:
    weight = cost.weight_of(manifest.parameters) + cost.weight_of(manifest.returns or {})
    # Its examples and defaults are the values that are checked.
    values = cost.values_in(to_json([manifest.examples, manifest.parameters]))
    return values * weight <= limits.LOOP_CHECK_COST
