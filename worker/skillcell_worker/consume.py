"""Takes call ids from RQ's queue. docs/rq.md says which parts of RQ are used, and why the rest are not.

A stock RQ worker imports functions and opens webhooks that it finds named in Redis. Here a job is only its id.
"""

import time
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
from rq.worker_registration import clean_worker_registry, register, unregister

from skillcell.core.queue import scripts
from skillcell.core.redis_store import keys
from skillcell.core.redis_store.lua import NoArguments

# How long a listener waits for a call before it looks again at whether it should listen.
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


class RqConsumer:
    """The worker as RQ sees it: it pops from the queue, and is one entry in RQ's list of workers."""

    def __init__(self, connection: redis.Redis) -> None:
        self._redis = connection
        self._worker = SimpleWorker(
            [keys.RQ_QUEUE_NAME], connection=connection, job_class=IdOnlyJob, serializer=JSONSerializer
        )
        self._worker.birth_date = now()

    def pop(self) -> str | None:
        """Wait briefly for the id of a call. Many threads may do so at once."""
        try:
            popped = Queue.dequeue_any(self._worker.queues, _BLOCK_S, self._redis, IdOnlyJob, JSONSerializer)
            return popped[0].id if popped else None
        except DequeueTimeout:
            pass
        except redis.OutOfMemoryError:
            # A full Redis refuses RQ's pop, although running calls is what frees its memory.
            with suppress(redis.RedisError):
                if call_id := scripts.DELIVER.run(self._redis, NoArguments()):
                    return call_id.decode(errors="replace")
            time.sleep(0.05)
        except (redis.RedisError, UnicodeDecodeError) as error:
            log.warning("cannot take a job", reason=str(error))
            time.sleep(0.5)
        return None

    def register(self, busy: bool) -> None:
        """Write the whole registration, because it may have expired or been lost in a failover."""
        worker = self._worker
        worker.last_heartbeat = now()
        state = WorkerStatus.BUSY if busy else WorkerStatus.IDLE
        with self._redis.pipeline() as batch:
            batch.hset(worker.key, mapping=worker.serialize() | {"state": state.value})
            batch.expire(worker.key, _REGISTRATION_TTL_S)
            register(worker, batch)
            batch.execute()
        clean_worker_registry(worker.queues[0])

    def unregister(self) -> None:
        unregister(self._worker)
        self._redis.delete(self._worker.key)
