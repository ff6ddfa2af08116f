"""A call with ten releases in the catalog and with 10,000, on two stacks that take turns."""

import statistics

from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

from benchmarks.calls import ARGS, LIGHT, SHAPE, right
from benchmarks.measure import http_caller, latency, once, print_table
from skillcell.core.catalog.entries import Change, Release
from skillcell.core.crypto.cipher import Cipher
from skillcell.core.ledger.ledger import Ledger
from skillcell.core.redis_store.replication import Replication
from skillcell.core.settings import DispatcherSettings
from tests.support.stack import Stack, until


def fill(tenant, variations):
    """Writes catalog entries with no images, since publishing this many would take far longer than the rest."""
    stack = tenant.stack
    like = Release.model_validate(stack.admin("GET", "releases", tenant=tenant.name)["releases"][0])
    releases = (like.model_copy(update={"manifest": like.manifest.model_copy(update=one)}) for one in variations)
    changes = [Change("release", tenant.name, one.manifest.name, one) for one in releases]
    given = {"state": tenant.folder, "redis_url": f"redis://127.0.0.1:{stack.ports['redis']}"}
    settings = DispatcherSettings(**stack.settings | given | {"registry_url": "unused"})
    root = Ed25519PrivateKey.from_private_bytes(bytes.fromhex(stack.settings["root_key"]))
    ledger = Ledger(stack.redis, settings, Cipher(stack.settings["data_key"]))
    ledger.commit(root, lambda _: (changes, []), Replication(stack.redis, settings))


def _ready(stack, releases):
    """A tenth of them are of the skill that is called, and the others have ten each."""
    tenant = stack.tenant("catalog")
    tenant.publish("light", LIGHT, version="1.5000.0", **SHAPE)
    own = [{"version": f"1.{number}.0"} for number in range(releases // 10 - 1)]
    fill(tenant, own + [{"name": f"s{n // 10}", "version": f"1.{n % 10}.0"} for n in range(releases - len(own) - 1)])
    until(lambda: tenant.client().search("light").method == "hybrid", 600)
    call = http_caller(tenant.client(), "light", ARGS, right)
    latency(call, 300)
    return tenant, call


def run(stack):
    with Stack(stack.home.path / "few").running() as few, Stack(stack.home.path / "many").running() as many:
        sides = {10: _ready(few, 10), 10_000: _ready(many, 10_000)}
        rounds = [{size: latency(call, 100) for size, (_, call) in sides.items()} for _ in range(20)]
        rows = []
        for size, (tenant, call) in sides.items():
            after_change = statistics.median(once(call) for _ in range(9) if tenant.token())
            timings = (
                statistics.median(getattr(one[size], name) for one in rounds) for name in ("median_ms", "p99_ms")
            )
            rows.append((size, *timings, after_change))
    print_table(("releases", "median ms", "p99 ms", "first call after a change, ms"), rows)
    print(f"\nWith 10,000 releases a call takes {rows[1][1] / rows[0][1]:.2f} times as long.")
