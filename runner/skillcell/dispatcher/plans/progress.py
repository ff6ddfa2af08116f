"""How the steps of an unfinished plan stand. This is kept in the plan's own record."""

from collections.abc import Container
from contextlib import suppress
from typing import Any

import redis
from pydantic import BaseModel

from skillcell.contract import Status
from skillcell.core.crypto.cipher import Cipher, ForgedError
from skillcell.core.queue import envelope_json, scripts
from skillcell.core.queue.job import Job, decrypt_job
from skillcell.core.queue.records import LEASE_MS, Lease, Records
from skillcell.core.redis_store import keys
from skillcell.dispatcher.plans.program import Program
from skillcell.dispatcher.plans.shares import Owner
from skillcell.dispatcher.plans.steps import StepCall, StepState

_FIELD_PREFIX = "step:"


class _InCall(BaseModel):
    """Saved in the place of an envelope that the step's own call has."""

    status: Status
    envelope_bytes: int


def _stored(state: StepState) -> bytes:
    return state.body or _InCall(status=state.status, envelope_bytes=state.size).model_dump_json().encode()


def _state_from(stored: bytes) -> StepState:
    """An envelope may have data, since earlier releases saved every step's whole."""
    if stored.startswith(b'{"call_id"'):
        return StepState(envelope_json.without_data(stored).status, len(stored), stored)
    saved = _InCall.model_validate_json(stored)
    return StepState(saved.status, saved.envelope_bytes, None)


class PlanProgress:
    """Saves the states of a plan's steps, for its caller to look at and for a dispatcher that resumes it."""

    def __init__(self, connection: redis.Redis, cipher: Cipher, records: Records) -> None:
        self._redis, self._cipher, self._records = connection, cipher, records

    def save(self, lease: Lease[Job], steps: dict[str, StepState], blocked_on_approval: bool) -> scripts.LeaseStatus:
        """This renews the lease too."""
        plan_id = lease.job.call_id
        progress = scripts.SaveProgress(
            call_id=plan_id,
            fence=lease.fence,
            lease_ms=LEASE_MS,
            blocked_on_approval=blocked_on_approval,
            fields=[_FIELD_PREFIX + name for name in steps],
            values=[self._cipher.encrypt(_stored(step), f"step {plan_id} {name}") for name, step in steps.items()],
        )
        return scripts.SAVE_PROGRESS.run(self._redis, progress)

    def saved_steps(self, plan_id: str) -> dict[str, StepState]:
        return self._steps_in(plan_id, self._redis.hgetall(keys.call(plan_id)))

    def _steps_in(self, plan_id: str, record: Any) -> dict[str, StepState]:
        found = {}
        for field, encrypted in record.items():
            name = field.decode(errors="replace").removeprefix(_FIELD_PREFIX)
            # The record's other fields fail to decrypt as steps.
            with suppress(ForgedError):
                found[name] = _state_from(self._cipher.decrypt(encrypted, f"step {plan_id} {name}"))
        return found

    def steps_of(self, plan_id: str) -> dict[str, tuple[StepCall, StepState]]:
        """Every step, in the plan's order. There are none if the plan has just ended."""
        record: Any = self._redis.hgetall(keys.call(plan_id))
        try:
            job = decrypt_job(self._cipher, plan_id, record.get(b"job"))
            program = Program.model_validate_json(self._records.input_of(job, record.get(b"input")))
        except ForgedError:
            return {}
        saved, steps = self._steps_in(plan_id, record), {}
        for pinned in program.steps:
            call, state = StepCall.of(pinned), saved.get(pinned.step.id)
            if state is None:
                body = call.stand_in("queued", "It has not started.")
                state = StepState("queued", len(body), body)
            steps[pinned.step.id] = call, state
        return steps

    def unclaimed(self, known: Container[str]) -> dict[str, Owner]:
        """All plans that wait for a dispatcher, but for the `known` ones, by id.

        Redis is not trusted to name the owner, which therefore decides only in whose line the claim waits.
        """
        waiting: Any = self._redis.zrange(keys.READY_PLANS, 0, -1)
        ids = [plan_id for one in waiting if (plan_id := one.decode(errors="replace")) not in known]
        pipeline = self._redis.pipeline(transaction=False)
        for plan_id in ids:
            pipeline.hmget(keys.call(plan_id), ["tenant", "agent"])
        owners = (Owner(*((name or b"").decode(errors="replace") for name in names)) for names in pipeline.execute())
        return dict(zip(ids, owners, strict=True))
