"""Takes call ids from RQ's queue. docs/rq.md says which parts of RQ are used, and why the rest are not.

A stock RQ worker imports functions and opens webhooks that it finds named in Redis. Here a job is only its id.
"""

import threading
from collections.abc import Callable
from contextlib import suppress
from typing import Any, Self

import redis
import structlog
from rq import Queue, SimpleWorker
from rq.exceptions import DequeueTimeout
from rq.job import Job
from rq.serializers import JSONSerializer
from rq.utils import now
from rq.worker import WorkerStatus
from rq.worker_registration import clean_worker_registry, register

from skillcell.core.queue import scripts
from skillcell.core.redis_store import keys
from skillcell.core.redis_store.lua import NoArguments

# How long a slot waits for a call before it looks again at whether it should stop.
_BLOCK_S = 1
REGISTRATION_INTERVAL_S = 5
_REGISTRATION_TTL_S = 3 * REGISTRATION_INTERVAL_S

log = structlog.get_logger()


class IdOnlyJob(Job):
    """An RQ job that is never loaded from Redis."""

    @classmethod
    def fetch(cls, id: str, connection: redis.Redis | None = None, serializer: Any = None) -> Self:
        job = cls(connection=connection, serializer=JSONSerializer)
        job._id = id
        return job


class Slot(SimpleWorker):
    """An RQ worker that hands one id at a time to `execute`, without the bookkeeping that a call's record replaces.

    It takes calls only while `healthy` is set, and until `stopping` is.
    """

    def __init__(
        self,
        connection: redis.Redis,
        execute: Callable[[str], None],
        healthy: threading.Event,
        stopping: threading.Event,
    ) -> None:
        self._execute = execute
        self._healthy = healthy
        self._stopping = stopping
        self._busy = False
        # The lock keeps `renew_registration` from listing a slot again just after it has left.
        self._registered = False
        self._registration_lock = threading.Lock()
        super().__init__([keys.RQ_QUEUE_NAME], connection=connection, job_class=IdOnlyJob, serializer=JSONSerializer)

    def serve(self) -> None:
        """Run RQ's loop until the worker stops. That loop gives up on an error from Redis, so it is started again."""
        while not self._stopping.is_set():
            try:
                self.connection.delete(self.key)
                self.work()
            except redis.RedisError as error:
                log.warning("cannot register", reason=str(error))
            self._stopping.wait(0.5)

    @property
    def dequeue_timeout(self) -> int:
        return _BLOCK_S

    @property
    def connection_timeout(self) -> int:
        return _BLOCK_S + 2

    def dequeue_job_and_maintain_ttl(
        self, timeout: int | None, max_idle_time: int | None = None
    ) -> tuple[Job, Queue] | None:
        while not self._stopping.is_set():
            if not self._healthy.wait(_BLOCK_S):
                continue
            try:
                return self.queue_class.dequeue_any(self.queues, timeout, self.connection, IdOnlyJob, JSONSerializer)
            except DequeueTimeout:
                continue
            except redis.OutOfMemoryError:
                # A full Redis refuses RQ's pop, although running calls is what frees its memory.
                with suppress(redis.RedisError):
                    if call_id := scripts.DELIVER.run(self.connection, NoArguments()):
                        return IdOnlyJob.fetch(call_id.decode(errors="replace"), self.connection), self.queues[0]
                self._stopping.wait(0.05)
            except (redis.RedisError, UnicodeDecodeError) as error:
                log.warning("cannot take a job", reason=str(error))
                self._stopping.wait(0.5)
        return None

    def execute_job(self, job: Job, queue: Queue) -> None:
        self._busy = True
        try:
            self._execute(job.id)
        except Exception:
            # Its lease will run out, and the reaper will then end it or queue it again.
            log.exception("a call was abandoned", call_id=job.id)
        finally:
            self._busy = False

    def serialize(self) -> dict[str, Any]:
        """What `rq info` shows of this slot."""
        state = WorkerStatus.BUSY if self._busy else WorkerStatus.IDLE
        return super().serialize() | {"state": state.value}

    def register_birth(self) -> None:
        # A full Redis refuses both of these transactions. The slot must serve anyway, and a later renewal will list it.
        with suppress(redis.OutOfMemoryError, redis.exceptions.ExecAbortError):
            clean_worker_registry(self.queues[0])
        with suppress(redis.OutOfMemoryError, redis.exceptions.ExecAbortError):
            super().register_birth()  # type: ignore[no-untyped-call]
        self._registered = True
        # RQ's own registration lasts for minutes, which is too long to list a worker that has died.
        with suppress(redis.RedisError):
            self.renew_registration()

    def renew_registration(self) -> None:
        """Keep the slot in RQ's list of workers. Another thread calls this, so it also happens during a long call.

        The whole registration is written each time, because it may have expired or been lost in a failover.
        """
        with self._registration_lock:
            if not (self._registered and self._healthy.is_set()):
                return
            self.last_heartbeat = now()
            with self.connection.pipeline() as batch:
                batch.hset(self.key, mapping=self.serialize())  # type: ignore[arg-type]
                batch.expire(self.key, _REGISTRATION_TTL_S)
                register(self, batch)
                batch.execute()

    def register_death(self) -> None:
        with self._registration_lock:
            self._registered = False
        super().register_death()  # type: ignore[no-untyped-call]

    def _do_nothing(self, *args: Any, **kwargs: Any) -> None:
        pass

    # RQ would write to Redis several times for each job. `renew_registration` replaces that.
    heartbeat = set_state = _do_nothing
    # Whoever can write to Redis could stop a worker by these, or make its maintenance load a job's callbacks.
    subscribe = unsubscribe = check_for_suspension = run_maintenance_tasks = _do_nothing
    # A slot is a thread, and the worker's main thread handles signals.
    _install_signal_handlers = _do_nothing
