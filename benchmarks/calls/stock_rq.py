"""RQ as it comes, with no sandbox, on the stack's Redis."""

import os
import subprocess
import sys
import uuid
from contextlib import contextmanager

import redis
from rq import Queue, Worker

from benchmarks.calls.phases import Way
from tests.support.stack import until

_QUEUE = "benchmark"
_WAIT_S = 30
# The skill is imported before the forks, so that no call pays for that.
_WORKER = """
import os, sys, redis, rq, run
connection = redis.Redis.from_url(os.environ["REDIS_URL"], protocol=2, socket_timeout=None)
rq.Worker([sys.argv[1]], name=sys.argv[2], connection=connection).work(logging_level="WARNING")
"""


def stock_rq(one):
    stack, skill = one.tenant.stack, one.skill
    url = f"redis://:{stack.settings['redis_password']}@127.0.0.1:{stack.ports['redis']}"

    @contextmanager
    def caller():
        """Each brings a worker, so that no call waits for one."""
        name, folder = uuid.uuid4().hex, one.tenant.folder / skill.name
        command = [sys.executable, "-B", "-c", _WORKER, _QUEUE, name]
        with (
            redis.Redis.from_url(url, protocol=2, socket_timeout=None) as connection,
            subprocess.Popen(command, cwd=folder, env=os.environ | {"REDIS_URL": url}) as worker,
        ):
            queue = Queue(_QUEUE, connection=connection)

            def call():
                result = queue.enqueue("run.run", skill.args, result_ttl=_WAIT_S).latest_result(timeout=_WAIT_S)
                assert result, "RQ gave no result"
                assert skill.right(result.return_value), result

            def registered():
                return Worker.find_by_key(Worker.redis_worker_namespace_prefix + name, connection)

            try:
                until(registered)
                yield call
            finally:
                # RQ's own shutdown can stall for a minute.
                worker.kill()
                if record := registered():
                    record.register_death()

    return Way("RQ's stock worker", "none: a fork of the worker", caller, serving=lambda: set(stack.pids("redis")))
