"""How an unfinished plan's steps stand, kept in its call record."""

from contextlib import suppress
from typing import Any

import redis
from pydantic_core import to_json

from skillcell import limits
from skillcell.contract import Envelope
from skillcell.core.crypto.cipher import Cipher, ForgedError
from skillcell.core.queue import scripts
from skillcell.core.queue.job import Job
from skillcell.core.queue.records import Lease
from skillcell.dispatcher.plans.program import Program
from skillcell.dispatcher.plans.running import unfinished

_PREFIX = "step:"


class Progress:
    def __init__(self, connection: redis.Redis, cipher: Cipher) -> None:
        self._redis, self._cipher = connection, cipher
        self._save = connection.register_script(scripts.source("progress"))

    def save(self, lease: Lease, steps: dict[str, Envelope], held: bool) -> str:
        """Renews the lease too. Returns `ours`, `cancelled` or `lost`."""
        plan_id = lease.job.call_id
        encrypted = [
            part
            for name, one in steps.items()
            for part in (_PREFIX + name, self._cipher.encrypt(to_json(one), f"step {plan_id} {name}"))
        ]
        verdict: bytes = self._save(args=[plan_id, lease.fence, limits.LEASE_S * 1000, int(held), *encrypted])
        return verdict.decode()

    def load(self, plan_id: str) -> dict[str, Envelope]:
        return self._steps(plan_id, self._redis.hgetall(scripts.record_key(plan_id)))

    def _steps(self, plan_id: str, record: Any) -> dict[str, Envelope]:
        found = {}
        for field, encrypted in record.items():
            name = field.decode(errors="replace").removeprefix(_PREFIX)
            with suppress(ForgedError):
                found[name] = Envelope.model_validate_json(self._cipher.decrypt(encrypted, f"step {plan_id} {name}"))
        return found

    def steps_of(self, plan_id: str) -> dict[str, Envelope]:
        """Every step, in the plan's order. None, if the plan has just ended."""
        record: Any = self._redis.hgetall(scripts.record_key(plan_id))
        try:
            job = Job.decrypt(self._cipher, plan_id, record.get(b"job"))
            program = Program.model_validate_json(job.open_input(self._cipher, record.get(b"input")))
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
