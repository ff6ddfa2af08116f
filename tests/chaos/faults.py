"""The faults of a chaos run. None waits for the stack to recover, so they overlap."""

import os
import signal
import time

from skillcell import limits
from tests.chaos import services
from tests.support.stack import until

ROUND = ("kill_worker", "kill_worker", "kill_dispatcher", "kill_redis", "kill_engine", "pause_worker")


class Faults:
    def __init__(self, draw, stack, engine, dispatcher, workers):
        """`workers` pairs each with its witness."""
        self._draw, self._stack, self._engine, self._dispatcher = draw, stack, engine, dispatcher
        self._workers = workers
        # When a worker was killed, and the tags that it had been given.
        self.deaths = []

    def kill_worker(self):
        worker, witness = self._draw.choice(self._workers)
        worker.kill()
        self.deaths.append((time.monotonic(), set(witness.given)))
        worker.start()

    def pause_worker(self):
        # The one that was busy last, so that it is likely to hold leases.
        worker, _ = max(self._workers, key=lambda pair: [int(tag[1:]) for tag in pair[1].given[-1:]])
        worker.signal(signal.SIGSTOP)
        time.sleep(limits.LEASE_S + 3)
        worker.signal(signal.SIGCONT)

    def kill_dispatcher(self):
        if self._draw.random() < 0.5:
            self._dispatcher.kill()
            self._dispatcher.start()
        else:
            services.await_dispatcher(self._stack.url)
            (pid,) = self._stack.pids("dispatcher")
            os.kill(pid, signal.SIGKILL)
            until(lambda: self._stack.pids("dispatcher") != [pid])

    def kill_redis(self):
        services.kill_redis(self._stack)

    def kill_engine(self):
        self._engine.kill()
        self._engine.start()

    def revive(self):
        """A service refuses to start while Redis or the engine is away. This is its process manager."""
        for service in (self._dispatcher, *(worker for worker, _ in self._workers)):
            if service.process.poll() is not None:
                assert "refusing to serve" in service.log.read_text().splitlines()[-1], service.log.read_text()[-2000:]
                service.start()
        return True
