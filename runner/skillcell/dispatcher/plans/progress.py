"""How the steps of an unfinished plan stand. This is kept in the plan's own record."""

from contextlib import suppress
from typing import Any

import redis
from pydantic_core import to_json

from skillcell.contract import Envelope
from skillcell.core.crypto.cipher import Cipher, ForgedError
from skillcell.core.queue import scripts
from skillcell.core.queue.job import Job, decrypt_job
from skillcell.core.queue.records import LEASE_MS, Lease, Records
from skillcell.core.redis_store import keys
from skillcell.dispatcher.plans.program import Program
from skillcell.dispatcher.plans.running import stand_in_envelope

_FIELD_PREFIX = "step:"
_CLAIMED_AT_ONCE = 100


class PlanProgress:
    """Saves the envelopes of a plan's steps, for its caller to look at and for a dispatcher that resumes it."""

    def __init__(self, connection: redis.Redis, cipher: Cipher, records: Records) -> None:
        self._redis, self._cipher, self._records = connection, cipher, records

    def save(self, lease: Lease[Job], steps: dict[str, Envelope], blocked_on_approval: bool) -> scripts.LeaseStatus:
        """This renews the lease too."""
        plan_id = lease.job.call_id
        progress = scripts.SaveProgress(
            call_id=plan_id,
            fence=lease.fence,
            lease_ms=LEASE_MS,
            blocked_on_approval=blocked_on_approval,
            fields=[_FIELD_PREFIX + name for name in steps],
            values=[self._cipher.encrypt(to_json(step), f"step {plan_id} {name}") for name, step in steps.items()],
        )
        return scripts.SAVE_PROGRESS.run(self._redis, progress)

    def saved_steps(self, plan_id: str) -> dict[str, Envelope]:
        return self._steps_in(plan_id, self._redis.hgetall(keys.call(plan_id)))

    def _steps_in(self, plan_id: str, record: Any) -> dict[str, Envelope]:
        found = {}
        for field, encrypted in record.items():
            name = field.decode(errors="replace").removeprefix(_FIELD_PREFIX)
            # The record's other fields fail to decrypt as steps.
            with suppress(ForgedError):
                found[name] = Envelope.model_validate_json(self._cipher.decrypt(encrypted, f"step {plan_id} {name}"))
        return found

    def steps_of(self, plan_id: str) -> dict[str, Envelope]:
        """Every step, in the plan's order. There are none if the plan has just ended."""
        record: Any = self._redis.hgetall(keys.call(plan_id))
        try:
            job = decrypt_job(self._cipher, plan_id, record.get(b"job"))
            program = Program.model_validate_json(self._records.input_of(job, record.get(b"input")))
        except ForgedError:
            return {}
        saved = self._steps_in(plan_id, record)
        return {
            one.step.id: saved.get(one.step.id) or stand_in_envelope(one, "queued", "It has not started.")
            for one in program.steps
        }

    def unclaimed(self) -> list[str]:
        """The ids of plans that wait for a dispatcher."""
        ids: Any = self._redis.zrange(keys.READY_PLANS, 0, _CLAIMED_AT_ONCE - 1)
        return [plan_id.decode(errors="replace") for plan_id in ids]
