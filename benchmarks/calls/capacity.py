"""What a stack costs at rest, and whether it bears a crowd."""

import resource
import time
from contextlib import suppress

from benchmarks.calls import skills, usage
from benchmarks.calls.phases import SCALE, scaled
from benchmarks.measure import HttpConnection, http_request
from skillcell.limits import MB

CROWD = 1000
_IDLE_S, _QUIET_S = 15, 2
# Long enough for the dispatcher to admit the whole crowd.
_HOLD_S = 3


def idle(stack, results):
    with skills.alone(stack, "idle", skills.light) as one:
        for _ in range(scaled(100)):
            one.call()
        time.sleep(_QUIET_S)
        processes = usage.of_stack(stack, stack.engine)
        used, start = usage.cpu_s(processes), time.monotonic()
        time.sleep(_IDLE_S * SCALE)
        results.figures["idle stack"] = 100 * (usage.cpu_s(processes) - used) / (time.monotonic() - start)
        stats = (stack.engine.api.stats(cell, stream=False, one_shot=True) for cell in stack.cells("idle/light@1.0.0"))
        results.figures["idle cell"] = max(cell["memory_stats"]["usage"] for cell in stats) / MB


def crowd(stack, results):
    """Each caller has a connection of its own, and waits behind a call that holds the skill's only place."""
    _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))
    with skills.alone(stack, "crowd", skills.gate) as one:
        client, skill = one.tenant.client(), one.skill
        request, waiting, answered = http_request(client, skill.name, skill.args), [], 0
        holder = client.submit(skill.name, skill.args | {"hold_s": _HOLD_S})
        for _ in range(CROWD):
            with suppress(OSError):
                connection = HttpConnection(stack.url)
                connection.send(request)
                waiting.append(connection)
        at_once = client.wait(holder.call_id, 0).status in ("queued", "running")
        for connection in waiting:
            with suppress(OSError, ValueError, KeyError, AssertionError):
                connection.receive(skill.right)
                answered += 1
    if at_once or answered < CROWD:
        results.figures["crowd"] = CROWD - answered
    else:
        results.left_out.append(f"the crowd, which took over {_HOLD_S} s to gather and so did not wait all at once.")
