"""How an unfinished plan's steps stand, kept in its call record."""

from contextlib import suppress
from typing import Any

import redis
from pydantic_core import to_json

from skillcell import limits
from skillcell.calls import scripts
from skillcell.calls.job import Job
from skillcell.calls.records import Lease
from skillcell.contract import Envelope
from skillcell.plans.program import Program
from skillcell.plans.running import unfinished
from skillcell.signing.box import Box, ForgedError

_PREFIX = "step:"


class Progress:
    def __init__(self, connection: redis.Redis, box: Box) -> None:
        self._redis, self._box = connection, box
        self._save = connection.register_script(scripts.source("progress"))

    def save(self, lease: Lease, steps: dict[str, Envelope], held: bool) -> str:
        """Renews the lease too. Returns `ours`, `cancelled` or `lost`."""
        plan_id = lease.job.call_id
        sealed = [
            part
            for name, one in steps.items()
            for part in (_PREFIX + name, self._box.seal(to_json(one), f"step {plan_id} {name}"))
        ]
        standing: bytes = self._save(args=[plan_id, lease.fence, limits.LEASE_S * 1000, int(held), *sealed])
        return standing.decode()

    def load(self, plan_id: str) -> dict[str, Envelope]:
        return self._steps(plan_id, self._redis.hgetall(scripts.record_key(plan_id)))

    def _steps(self, plan_id: str, record: Any) -> dict[str, Envelope]:
        found = {}
        for field, sealed in record.items():
            name = field.decode(errors="replace").removeprefix(_PREFIX)
            with suppress(ForgedError):
                found[name] = Envelope.model_validate_json(self._box.open(sealed, f"step {plan_id} {name}"))
        return found

    def standing(self, plan_id: str) -> dict[str, Envelope]:
        """Every step, in the plan's order. None, if the plan has just ended."""
        record: Any = self._redis.hgetall(scripts.record_key(plan_id))
        try:
            job = Job.unseal(self._box, plan_id, record.get(b"job"))
            program = Program.model_validate_json(job.open_input(self._box, record.get(b"input")))
        except ForgedError:
            return {}
        saved = self._steps(plan_id, record)
        return {
            one.step.id: saved.get(one.step.id) or unfinished(one, "queued", "It has not started.")
            for one in program.steps
        }

    def unclaimed(self) -> list[str]:
        ids: Any = self._redis.zrange("sc:plans", 0, 99)
        return [plan_id.decode(errors="replace") for plan_id in ids]
