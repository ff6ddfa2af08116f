"""Plans beside the same calls made one by one, over HTTP."""

from benchmarks.calls import ARGS, LIGHT, SHAPE
from benchmarks.measure import latency, print_table
from tests.support import probe


def _chain(count):
    first = {"id": "s0", "skill": "light", "args": ARGS}
    return [
        first,
        *(
            {"id": f"s{n}", "skill": "light", "args": {"a": f"{{{{s{n - 1}.data.sum}}}}", "b": 1}}
            for n in range(1, count)
        ),
    ]


def run(stack):
    tenant = stack.tenant("plans")
    tenant.publish("light", LIGHT, **SHAPE)
    tenant.publish("work", probe.CODE)
    client = tenant.client()

    def timed(steps, count):
        def work():
            assert client.plan(steps, wait_s=120).status == "success"

        latency(work, 3 if count > 3 else 1)
        return latency(work, count).median_ms

    separate = latency(lambda: [tenant.data("light", ARGS) for _ in range(20)], 21).median_ms
    rows = [("20 separate calls", separate, separate / 20)]
    for count, times in ((20, 21), (50, 9), (500, 3)):
        elapsed = timed(_chain(count), times)
        rows.append((f"a chain of {count} light steps", elapsed, elapsed / count))
    sleeping = [{"id": str(n), "skill": "work", "args": {"sleep": 0.2}} for n in range(10)]
    print_table(("plan", "median ms", "ms a step"), [*rows, ("ten independent 200 ms steps", timed(sleeping, 9), "")])
