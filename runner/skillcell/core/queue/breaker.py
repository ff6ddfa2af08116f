"""The circuit breaker, which pauses a release for an agent whose calls of it keep crashing."""

from skillcell import limits
from skillcell.core.queue.job import SkillJob
from skillcell.core.queue.scripts import Breaker
from skillcell.core.redis_store import keys


def breaker_of(job: SkillJob) -> Breaker:
    """Each agent has its own, so that nothing that one caller sends can pause the skill for another."""
    return Breaker(
        key=f"{keys.BREAKER_PREFIX}{job.tenant}/{job.agent}/{job.digest}",
        crashes_to_open=limits.BREAKER_CRASHES,
        pause_ms=limits.BREAKER_PAUSE_S * 1000,
    )
