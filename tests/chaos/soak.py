"""`make soak`: memory, descriptors and Redis keys stay flat over 50,000 calls, once retention is reached."""

import re
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from skillcell import limits
from tests.chaos.services import leftovers
from tests.support.stack import Stack, until

_CALLS, _STEP, _CALLERS = 50_000, 5000, 8
# By then the worker's memory of finished calls is full.
_WARM = limits.REMEMBERED_CALLS
# Connection pools and the number of cells follow the load's peaks.
_SLACK = {"MB": 3, "fds": 8, "keys": 0}


def _sample(stack):
    figures = {}
    for role in ("dispatcher", "worker", "redis"):
        process = Path(f"/proc/{stack.pids(role)[0]}")
        figures[f"{role} MB"] = round(int(re.search(r"VmRSS:\s+(\d+)", (process / "status").read_text())[1]) / 1024, 1)
        figures[f"{role} fds"] = len(list((process / "fd").iterdir()))
    figures["redis data MB"] = round(stack.redis.info("memory")["used_memory"] / limits.MB, 1)
    # DBSIZE also counts keys that have expired, until Redis comes across them.
    return figures | {"redis keys": len(stack.redis.keys())}


def _at_rest(stack):
    """How many results are kept depends on the rate of calls, so samples are compared after all have expired."""
    until(
        lambda: not (stack.redis.keys("sc:call:*") or stack.redis.keys("sc:once:*") or stack.redis.xlen("sc:audit")), 90
    )
    assert not leftovers(stack)
    return _sample(stack)


def _show(label, cells):
    print(f"{label:>14}", *(f"{cell:>14}" for cell in cells), flush=True)


def soak(stack):
    tenants = [stack.tenant(name) for name in ("acme", "globex")]
    for tenant in tenants:
        tenant.publish("echo", "def run(args): return args", limits={"timeout_s": 5})
        tenant.data("echo", wait_s=90, queue_timeout_s=60)

    def call(number):
        # An idempotency key, which the SDK always sends, lasts as long as its call could.
        options = {"queue_timeout_s": 10} | ({"idempotency_key": str(number)} if number % 5 == 0 else {})
        assert tenants[number % 2].data("echo", {"n": number}, **options) == {"n": number}

    rests = []
    _show("calls", _sample(stack))
    with ThreadPoolExecutor(_CALLERS) as pool:
        for done in range(_STEP, _CALLS + 1, _STEP):
            list(pool.map(call, range(done - _STEP, done), timeout=600))
            _show(done, _sample(stack).values())
            if done in (_WARM, _CALLS):
                rests.append(_at_rest(stack))
                _show("at rest", rests[-1].values())
    first, last = rests
    grown = {name: (first[name], last[name]) for name in first if last[name] > first[name] + _SLACK[name.split()[-1]]}
    assert not grown, f"grew: {grown}"


def main():
    with tempfile.TemporaryDirectory(prefix="soak-") as home:
        stack = Stack(home, SKILLCELL_RESULT_RETENTION_S=3)
        with stack.running("--workers", 1):
            soak(stack)


if __name__ == "__main__":
    main()
