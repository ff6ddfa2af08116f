import os
import signal

import pytest

from tests.support import probe
from tests.support.stack import Stack, until


@pytest.fixture(scope="module")
def shop(tmp_path_factory):
    # Results leave Redis at once, so a resumed plan has to find them beside the log.
    with Stack(tmp_path_factory.mktemp("home"), SKILLCELL_RESULT_HOT_S=1).running() as stack:
        tenant = stack.tenant("shop")
        tenant.publish("pay", probe.CODE)
        tenant.data("pay")
        yield tenant


def chain(count, sleep):
    return [
        {"id": f"s{n}", "skill": "pay", "args": {"sleep": sleep, "echo": f"{{{{s{n - 1}.data.run}}}}" if n else None}}
        for n in range(count)
    ]


def restart(shop, how):
    (pid,) = shop.stack.pids("dispatcher")
    os.kill(pid, how)
    until(lambda: shop.stack.pids("dispatcher") != [pid] and shop.stack.cli("doctor", check=False).returncode == 0, 60)


@pytest.mark.parametrize("how", [signal.SIGKILL, signal.SIGTERM])
def test_a_plan_survives_its_dispatcher_and_repeats_no_step(shop, how):
    plan = shop.client().plan(chain(8, 0.4), wait_s=0)
    until(lambda: shop.client().wait_plan(plan.plan_id, 0).steps["s1"].final)
    restart(shop, how)
    ended = shop.client().wait_plan(plan.plan_id, 90)
    steps = list(ended.steps.values())
    assert ended.status == "success"
    assert [one.data["echo"] for one in steps[1:]] == [one.data["run"] for one in steps[:-1]]
    events = [event for event in shop.events() if plan.plan_id in (event.get("plan_id"), event.get("call_id"))]
    assert [
        sum(event["type"] == kind for event in events) for kind in ("call.accepted", "call.finished", "plan.finished")
    ] == [8, 8, 1]
    assert events[-1]["attempts"] == 2


def test_a_plan_that_is_cancelled_while_it_has_no_dispatcher_still_stops_its_steps(shop):
    plan = shop.client().plan(chain(2, 29), wait_s=1)
    restart(shop, signal.SIGKILL)
    shop.client().cancel_plan(plan.plan_id)
    ended = shop.client().wait_plan(plan.plan_id, 60)
    assert [one.error.code for one in (ended, *ended.steps.values())] == ["cancelled", "cancelled", "skipped"]
