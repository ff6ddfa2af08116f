"""`make chaos [SEED=n]`: calls from several tenants while everything that serves them is killed. It needs root."""

import random
import sys
import tempfile
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

from tests.chaos import callers, services, verdict
from tests.chaos.faults import ROUND, Faults
from tests.chaos.witness import SKILL, Witness
from tests.support.private_engine import PrivateEngine
from tests.support.stack import Stack, until

TENANTS = ("acme", "globex", "initech")
_CALLERS, _PROMISE_S = 40, 15


def run(home, seed, count, rounds):
    """Raises if a promise is broken. Returns the figures."""
    with ExitStack() as running:
        stack = running.enter_context(Stack(home).running("--workers", 0))
        engine = running.enter_context(PrivateEngine())
        engine.forward(stack.ports["registry"])
        dispatcher = running.enter_context(services.Dispatcher(stack))
        witnesses = [running.enter_context(Witness(engine.host)) for _ in range(2)]
        workers = [
            (running.enter_context(services.Worker(stack, DOCKER_HOST=one.host, SKILLCELL_SLOTS="4")), one)
            for one in witnesses
        ]
        agents = callers.Callers([stack.url, dispatcher.url], {name: _enrol(stack, name) for name in TENANTS})
        faults = Faults(random.Random(seed), stack, engine, dispatcher, workers)
        calls = callers.plan(seed, count, TENANTS)
        figures = {"seed": seed, "calls": count, **_storm(random.Random(seed), agents, calls, faults, rounds)}

        services.await_redis(stack)
        services.await_dispatcher(stack.url)
        until(lambda: faults.revive() and not services.leftovers(stack), 120)
        by_tag = {call.tag: call for call in calls}
        waits = [by_tag[tag].ended - at for at, tags in faults.deaths for tag in tags if by_tag[tag].ended]
        figures["longest to settle a killed worker's call amid other faults, s"] = round(max([0, *waits]), 1)
        figures["settled alone, s"] = round(_settle_alone(agents.clients[TENANTS[0]][0], workers, faults, calls), 1)

        # A fresh worker has no cells of its own, and sweeps up those that a death left half made.
        for worker, _ in workers:
            worker.__exit__()
        with services.Worker(stack, DOCKER_HOST=engine.host):
            logged = Counter()
            for name in TENANTS:
                own = [call for call in calls if call.tenant == name]
                logged += verdict.audit(stack, name, own, agents.clients[name][0])
            figures |= logged
            figures |= verdict.results(calls, lambda name: agents.clients[TENANTS[TENANTS.index(name) - 1]][0])
            figures |= verdict.runs(calls, witnesses)
            until(lambda: not engine.containers(), 150)
        figures["containers left"] = len(engine.containers())
        figures["removed, but still listed by the engine"] = len(engine.client.api.containers(all=True))
        return figures


def _enrol(stack, name):
    tenant = stack.tenant(name)
    tenant.publish("pay", SKILL, limits={"timeout_s": 120})
    tenant.publish("look", SKILL, limits={"timeout_s": 120}, idempotent=True)
    return tenant.token()["token"]


def _storm(draw, agents, calls, faults, rounds):
    """Each fault strikes part of the way through a batch of calls, so a slow machine sees the same run."""
    order = [name for _ in range(rounds) for name in draw.sample(ROUND, len(ROUND))]
    size, made = -(-len(calls) // len(order)), []
    pool = ThreadPoolExecutor(_CALLERS)
    try:
        for name in order:
            batch = [pool.submit(agents.make, call) for call in calls[len(made) : len(made) + size]]
            made += batch
            wanted = draw.uniform(0.3, 0.7) * len(batch)
            until(lambda b=batch, n=wanted: faults.revive() and sum(one.done() for one in b) >= n, 300)
            print(f"{sum(one.done() for one in made):6} calls: {name}", flush=True)
            getattr(faults, name)()
        until(lambda: faults.revive() and all(one.done() for one in made), 300)
    finally:
        pool.shutdown(cancel_futures=True)
    for one in made:
        one.result()
    return Counter(order)


def _settle_alone(client, workers, faults, calls):
    """From a worker's death to the answer for the call that it ran, with nothing else wrong."""
    call = callers.Call("alone", TENANTS[0], "pay", 100, False)
    call_id = client.call(call.skill, {"tag": call.tag, "sleep": call.sleep}, wait_s=0).call_id
    worker = until(lambda: faults.revive() and next((w for w, seen in workers if call.tag in seen.given), None), 90)
    worker.kill()
    killed = time.monotonic()
    call.envelope = client.wait(call_id, 90)
    assert call.envelope.error.code == "outcome_unknown"
    calls.append(call)
    return time.monotonic() - killed


def main():
    seed = int(sys.argv[1]) if sys.argv[1:] else random.randrange(10**6)
    print(f"seed {seed}", flush=True)
    with tempfile.TemporaryDirectory(prefix="chaos-") as home:
        figures = run(home, seed, 10_000, rounds=3)
    for name, figure in figures.items():
        print(f"{figure:>8}  {name}")
    assert figures["settled alone, s"] <= _PROMISE_S


if __name__ == "__main__":
    main()
