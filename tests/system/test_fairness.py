"""How tenants share two slots. A share is a sum of the skills' own sleeps, so the machine's speed does not matter."""

import pytest

from tests.support import probe
from tests.support.stack import Stack


@pytest.fixture(scope="module")
def pair(tmp_path_factory):
    with Stack(tmp_path_factory.mktemp("home"), SKILLCELL_SLOTS=2).running() as stack:
        tenants = stack.tenant("slow"), stack.tenant("quick")
        for tenant in tenants:
            tenant.publish("work", probe.CODE)
            # With nobody else waiting, one tenant gets every slot.
            assert probe.most_at_once(finish(tenant, submit(tenant, 1, 4))) == 2
        yield tenants


def submit(tenant, sleep, count):
    return [tenant.call("work", {"sleep": sleep}, wait_s=0).call_id for _ in range(count)]


def finish(tenant, ids):
    return [tenant.client().wait(call_id, 120) for call_id in ids]


@pytest.mark.parametrize("weight", [1, 3])
def test_tenants_share_worker_seconds_by_weight_not_by_count(pair, weight):
    slow, quick = pair
    quick.apply(quotas={"weight": weight})
    backlog = submit(slow, 0.4, 100)
    theirs = finish(quick, submit(quick, 0.05, 100 * weight))
    ours = [one for one in map(slow.client().cancel, backlog[::-1]) if one.status == "success"]
    start, end = min(one.data["began"] for one in theirs), max(one.data["ended"] for one in theirs)
    slow_s, quick_s = (
        sum(max(0, min(c.data["ended"], end) - max(c.data["began"], start)) for c in calls) for calls in (ours, theirs)
    )
    # By count it would be one to eight.
    assert 0.55 < quick_s / slow_s / weight < 1.5
