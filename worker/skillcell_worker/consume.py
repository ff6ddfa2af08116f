"""An RQ worker for each slot, without the bookkeeping that the call record makes redundant.

Stock RQ imports functions and opens webhooks that it finds named in Redis. Here a job is only its id.
"""

import threading
import time
from collections.abc import Callable
from contextlib import suppress
from typing import Any, Self

import redis
import structlog
from rq import Queue, SimpleWorker
from rq.exceptions import DequeueTimeout
from rq.job import Job
from rq.serializers import JSONSerializer
from rq.worker_registration import clean_worker_registry, register

from skillcell.core.queue import scripts
from skillcell.core.redis_store import keys
from skillcell.core.redis_store.lua import NoArguments

_BLOCK_S, _REGISTERED_S = 1, 15

log = structlog.get_logger()


class CallId(Job):
    @classmethod
    def fetch(cls, id: str, connection: redis.Redis | None = None, serializer: Any = None) -> Self:
        job = cls(connection=connection, serializer=JSONSerializer)
        job._id = id
        return job


class Slot(SimpleWorker):
    def __init__(
        self, connection: redis.Redis, execute: Callable[[str], None], able: threading.Event, stop: threading.Event
    ) -> None:
        self._execute, self._able, self._stop = execute, able, stop
        super().__init__([keys.RQ_QUEUE_NAME], connection=connection, job_class=CallId, serializer=JSONSerializer)
        self._beat = 0.0

    @property
    def dequeue_timeout(self) -> int:
        return _BLOCK_S

    @property
    def connection_timeout(self) -> int:
        return _BLOCK_S + 2

    def dequeue_job_and_maintain_ttl(
        self, timeout: int | None, max_idle_time: int | None = None
    ) -> tuple[Job, Queue] | None:
        while not self._stop.is_set():
            if not self._able.wait(_BLOCK_S):
                continue
            try:
                self.heartbeat()
                return self.queue_class.dequeue_any(self.queues, timeout, self.connection, CallId, JSONSerializer)
            except DequeueTimeout:
                continue
            except redis.OutOfMemoryError:
                with suppress(redis.RedisError):
                    if call_id := scripts.DELIVER.run(self.connection, NoArguments()):
                        return CallId.fetch(call_id.decode(errors="replace"), self.connection), self.queues[0]
                self._stop.wait(0.05)
            except (redis.RedisError, UnicodeDecodeError) as error:
                log.warning("cannot take a job", reason=str(error))
                self._stop.wait(0.5)
        return None

    def execute_job(self, job: Job, queue: Queue) -> None:
        try:
            self._execute(job.id)
        except Exception:
            # The lease runs out, and the reaper settles the call.
            log.exception("a call was abandoned", call_id=job.id)

    def heartbeat(self, timeout: int | None = None, pipeline: Any = None) -> None:
        """Every few seconds rather than three times a job."""
        if time.monotonic() - self._beat > _REGISTERED_S / 3:
            self._beat = time.monotonic()
            # Being listed is for the operator's eyes. It must not stand in a call's way.
            with suppress(redis.RedisError), self.connection.pipeline() as batch:
                super().heartbeat(_REGISTERED_S, batch)
                register(self, batch)
                batch.execute()

    def register_birth(self) -> None:
        with suppress(redis.OutOfMemoryError, redis.exceptions.ExecAbortError):
            super().register_birth()  # type: ignore[no-untyped-call]

    def serve(self) -> None:
        """RQ's loop gives up on an error from Redis; a slot does not."""
        while not self._stop.is_set():
            try:
                self.connection.delete(self.key)
                clean_worker_registry(self.queues[0])
                self.work()
            except redis.RedisError as error:
                log.warning("cannot register", reason=str(error))
            self._stop.wait(0.5)

    def _nothing(self, *args: Any, **kwargs: Any) -> None:
        pass

    # Commands over pub/sub could stop a worker, and maintenance would load job callbacks.
    subscribe = unsubscribe = set_state = check_for_suspension = run_maintenance_tasks = _install_signal_handlers = (
        _nothing
    )
