"""A worker on an engine of its own."""

import json

import pytest

from skillcell.contract import SkillcellError
from tests.support.private_engine import PrivateEngine
from tests.support.stack import Stack, until


@pytest.fixture(scope="module")
def stack(tmp_path_factory):
    with Stack(tmp_path_factory.mktemp("home")).running("--workers", 0) as running:
        yield running


@pytest.mark.parametrize(
    ("controller", "limit", "named"),
    [("pids", {"pids_limit": 64}, "process limits"), ("memory", {"mem_limit": "64m"}, "memory limits")],
)
def test_a_worker_refuses_an_engine_that_drops_a_limit(stack, controller, limit, named, tmp_path):
    with PrivateEngine(without=[controller]) as engine:
        api = engine.client.api
        api.import_image_from_data(bytes(1024), "empty")
        created = api.create_container("empty", "nothing", host_config=api.create_host_config(**limit))
        assert "discarded" in " ".join(created["Warnings"])

        with engine.worker(stack) as worker:
            assert worker.wait(60) == 1
        said = json.loads(engine.worker_log.read_text().splitlines()[-1])
        assert said["event"] == "refusing to serve"
        assert named in said["reason"]
        assert "cgroup" in said["hint"]
        with pytest.raises(SkillcellError, match="No worker"):
            stack.operator.request("GET", "/readyz")

        done = Stack(tmp_path, DOCKER_HOST=engine.host).cli("doctor", "--json", check=False)
        limits = next(one for one in json.loads(done.stdout)["checks"] if one["check"] == "limits")
        assert done.returncode == 1
        assert not limits["ok"]
        assert named in limits["detail"]


def test_a_worker_serves_again_after_its_engine_was_killed(stack, tenant):
    with PrivateEngine() as engine, engine.worker(stack) as worker:
        tenant.publish("double", "def run(args): return 2 * args['n']")
        assert tenant.data("double", {"n": 2}, wait_s=60) == 4
        assert engine.client.containers.list()
        assert not stack.cells()

        engine.kill()
        engine.start()
        assert until(lambda: tenant.call("double", {"n": 3}).data, 90) == 6
        assert worker.poll() is None
