"""The results of the steps of running plans. Each is kept by the step's own call, and cached here if there is room."""

import asyncio
from collections.abc import Awaitable, Callable, Iterable
from typing import TypeVar

import redis
from sqlalchemy.exc import SQLAlchemyError

from skillcell import limits
from skillcell.contract import SkillcellError
from skillcell.dispatcher.calls.results import Results
from skillcell.dispatcher.plans.shares import Allowance, Owner
from skillcell.dispatcher.plans.steps import StepCall, StepState

T = TypeVar("T")


class StepResults:
    """Use it from the event loop only."""

    def __init__(self, results: Results) -> None:
        self._results = results
        self._room = Allowance(limits.TENANT_CACHED_RESULT_BYTES)
        self._cached: dict[tuple[Owner, str], bytes] = {}

    def keep(self, owner: Owner, call_id: str, body: bytes) -> None:
        if (owner, call_id) not in self._cached and self._room.take(owner, len(body)):
            self._cached[owner, call_id] = body

    def forget(self, owner: Owner, call_ids: Iterable[str]) -> None:
        for call_id in call_ids:
            if body := self._cached.pop((owner, call_id), None):
                self._room.give_back(owner, len(body))

    async def read(self, owner: Owner, call: StepCall, state: StepState) -> bytes | None:
        """The step's envelope, or None if it has expired or was erased."""
        if body := state.body or self._cached.get((owner, call.call_id)):
            return body
        found = await self._results.find(*owner, call.call_id)
        return found.envelope if found else None


def lost_result(state: StepState) -> SkillcellError:
    how = "succeeded" if state.status == "success" else "failed"
    message = f"It {how}, but its result expired or was erased before the plan ended."
    return SkillcellError("outcome_unknown", message, "See the log.")


async def until_available(read: Callable[[], Awaitable[T]]) -> T:
    """Try the read until it is answered. An outage must not fail a step whose call may have succeeded."""
    while True:
        try:
            return await read()
        except (redis.RedisError, SQLAlchemyError):
            pass
        except SkillcellError as error:
            if error.error.code != "unavailable":
                raise
        await asyncio.sleep(0.5)
