"""Compaction with replicas, the documented ACL and a full Redis, and what the released Skillcell makes of it."""

import subprocess
import textwrap

import pytest
import redis
from pydantic import SecretStr

from skillcell import limits
from skillcell.core.redis_store import connection, keys
from tests.support.ledger import Installation, token
from tests.system import released
from tests.system.servers import Sentinels, Servers

# It syncs for each line that it is sent, and prints the tokens that it would accept, or that it refuses to work.
RELEASED_SERVICE = """
    import sys
    from skillcell.contract import SkillcellError
    from skillcell.signing.box import Box
    from skillcell.catalog.ledger import Ledger
    from skillcell.settings import ServiceSettings
    from skillcell.store import connection

    settings = ServiceSettings()
    ledger = Ledger(connection.connect(settings), settings, Box(settings.data_key.get_secret_value()))
    for _ in sys.stdin:
        try:
            with connection.redis_errors():
                print([name for name, token in ledger.sync().tokens.items() if token.live], flush=True)
        except SkillcellError as error:
            print(error.error.code, flush=True)
"""


@pytest.fixture
def servers(tmp_path):
    with Servers(tmp_path) as started:
        yield started


@pytest.fixture
def cluster(servers):
    return Sentinels(servers)


@pytest.fixture
def site(cluster, tmp_path):
    cluster.master()
    installation = Installation(None, tmp_path, replicas=1)
    settings = installation.settings("any").model_copy(update={"redis_url": SecretStr(cluster.url)})
    installation.redis = connection.connect(settings)
    return installation


def test_a_full_redis_is_compacted_and_a_failover_keeps_the_result(servers, cluster, site, monkeypatch):
    monkeypatch.setattr(limits, "LEDGER_TAIL_BYTES", 4 * limits.KB)
    writer = site.service().change(token("a"))
    site.service("behind").sync()
    master = cluster.master()
    with cluster.connect(master) as admin:
        admin.rpush(keys.LEDGER, b"forged")
        admin.config_set("maxmemory", 1)
        with pytest.raises(redis.OutOfMemoryError):
            admin.set("sc:any", 1)
        writer.change(*(token(f"t{number}") for number in range(10)), token("a", revoked=True))
        assert admin.hlen(keys.LEDGER_HEADS) > 1
        assert admin.wait(2, 10_000) == 2
    servers.kill(cluster.nodes[master])
    assert cluster.master() != master
    writer.change(token("after")).writer.compact()
    catalog = site.service("behind").sync()
    assert (len(catalog.tokens), catalog.tokens["a"].revoked) == (12, True)


def test_a_service_of_the_release_refuses_a_compacted_ledger_of_the_length_that_it_knows(
    cluster, site, tmp_path, tmp_path_factory
):
    writer, settings = site.service().change(token("a")), site.settings("released")
    settings.state.mkdir()
    given = {"state": settings.state, "redis_url": cluster.url, "root_public_key": settings.root_public_key}
    given |= {"data_key": site.data_key} | dict.fromkeys(("installation", "registry_url", "worker_password"), "unused")
    environment = {f"SKILLCELL_{name.upper()}": str(value) for name, value in given.items()}
    command = [released.python(tmp_path_factory.getbasetemp()), "-c", textwrap.dedent(RELEASED_SERVICE)]
    options = {"env": environment, "cwd": tmp_path, "text": True, "stdout": subprocess.PIPE}
    with subprocess.Popen(command, stdin=subprocess.PIPE, **options) as running:
        print(file=running.stdin, flush=True)
        assert running.stdout.readline() == "['a']\n"
        writer.writer.compact()
        writer.change(token("a", revoked=True))
        assert running.communicate("\n")[0] == "unavailable\n"
    (settings.state / "ledger-floor.json").unlink()
    assert subprocess.run(command, input="\n", **options).stdout == "unavailable\n"
