"""Which ways run which skill, and in what order."""

import os
import shutil
import subprocess
import tempfile
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path

from benchmarks.calls import capacity, interfaces, peers, skills
from benchmarks.calls.phases import CORES, in_turns, scaled, sustained_in_turns
from benchmarks.calls.rows import Row
from benchmarks.calls.stock_rq import stock_rq
from benchmarks.measure import latency
from tests.support.private_engine import PrivateEngine
from tests.support.stack import ROOT, Stack

_RUNSC = ROOT / ".tools/runsc/usr/bin/runsc"
# Lets the cell fork again, so that no way pays for the one before it.
_PAUSE_S = 0.003
_TENANTS, _SKILLS_EACH, _SEED = 10, 5, 1


def _measure(results, workload, way, seconds=None):
    results.measure(workload, way, seconds=seconds)
    if way.cold:
        results.measure_cold(workload, way, 1)


def light(stack, results):
    with skills.alone(stack, "light", skills.light) as one:
        http, bubblewrap = interfaces.http(one), peers.bubblewrap(one)
        makers = (interfaces.sdk, interfaces.async_sdk, interfaces.mcp_http, interfaces.mcp_stdio)
        clients = [make(one) for make in makers]
        beside, *timings = in_turns([http, *clients], scaled(200), pause_s=_PAUSE_S)
        ours, theirs = in_turns([http, bubblewrap], scaled(20), block=100)
        loads = sustained_in_turns([http, bubblewrap], seconds=3, rounds=5)
        for way, timing, load in zip((http, bubblewrap), (ours, theirs), loads, strict=True):
            results.rows["light", way.name] = Row(way.isolation, timing, load)
        results.rows["light", f"{http.name}, in turns with the next four"] = Row(http.isolation, beside, None)
        results.figures["HTTP in turns"] = beside.median_ms
        for way, timing in zip(clients, timings, strict=True):
            results.measure("light", way, timing)
        results.measure("light", interfaces.cli(one))
        results.measure("light", stock_rq(one))
        results.measure_cold("light", http, scaled(len(skills.COLD_AGENTS)))
        for make in (peers.docker_run, peers.docker_exec):
            _measure(results, "light", make(one))
        if peers.LLM_SANDBOX.exists():
            _measure(results, "light", peers.llm_sandbox(one))
        else:
            results.left_out.append("llm-sandbox, which scripts/install-bench-tools has not installed.")
    usage = latency(lambda: subprocess.check_output([interfaces.PROGRAM, "--help"]), scaled(7))
    results.figures["help"] = usage.median_ms


def script(stack, results):
    with skills.alone(stack, "script", skills.script) as one:
        for make in (interfaces.http, peers.bubblewrap, peers.docker_exec):
            _measure(results, "script", make(one))


def pandas(stack, results):
    def http(one):
        # Fewer cells, because each takes a second to start.
        return replace(interfaces.http(one), levels=(2 * CORES,))

    with skills.alone(stack, "preloaded", skills.preloaded) as one:
        _measure(results, "pandas", replace(http(one), name="Skillcell, HTTP, with `preload`"))
        _measure(results, "pandas", peers.bubblewrap(one))
    with skills.alone(stack, "pandas", skills.pandas) as one:
        _measure(results, "pandas", http(one))
        _measure(results, "pandas", peers.docker_exec(one))


def single_use(stack, results):
    with skills.alone(stack, "single-use", skills.single_use) as one:
        _measure(results, "light, single-use", interfaces.http_single_use(one, "new container"), seconds=3)


def gvisor(stack, results):
    """On an engine and a stack of its own, so that the machine's engine stays as it is."""
    if os.geteuid() or not _RUNSC.exists():
        results.left_out.append("gVisor, which needs root and scripts/install-bench-tools.")
        return
    with tempfile.TemporaryDirectory() as folder:
        # gVisor starts itself again as nobody, who may not reach the checkout.
        Path(folder).chmod(0o755)
        runtimes = {"runsc": {"path": shutil.copy(_RUNSC, folder), "runtimeArgs": ["--network=none"]}}
        with (
            Stack(stack.home.path / "gvisor").running("--workers", 0) as own,
            PrivateEngine(runtimes=runtimes) as engine,
            engine.worker(own) as worker,
        ):
            own.engine = engine.client
            try:
                with skills.alone(own, "gvisor", skills.light, runtime="runsc") as one:
                    way = interfaces.http_single_use(one, "new container with its own kernel")
                    with_worker = replace(way, serving=lambda: way.serving() | {worker.pid})
                    _measure(results, "light, gVisor", with_worker, seconds=3)
            finally:
                del own.engine


def mix(stack, results):
    count = _TENANTS * _SKILLS_EACH
    owned = {f"mix-{n}": [skills.numbered(rank) for rank in range(n, count, _TENANTS)] for n in range(_TENANTS)}
    with skills.published(stack, owned) as found:
        # Dealt out in turn, so that no tenant has all the popular skills.
        ranked = [one for place in range(_SKILLS_EACH) for one in found[place::_SKILLS_EACH]]
        results.measure("1 of 50 skills", interfaces.http(ranked[0]), seconds=3)
        way = interfaces.http_mix(ranked, _SEED)
        # The rarest first: if the pool cannot hold them all, it drops those.
        with ThreadPoolExecutor(2 * CORES) as pool:
            list(pool.map(skills.Published.call, reversed(ranked)))
        results.measure("50 skills, skewed", way, seconds=5)


def large(stack, results):
    with skills.alone(stack, "large", skills.large) as one:
        for make in (interfaces.http, peers.bubblewrap):
            results.measure("1 MB argument", make(one))


# The large argument is last, because what it leaves in Redis would count as the others' memory.
WORKLOADS = {
    "idle": capacity.idle,
    "light": light,
    "script": script,
    "pandas": pandas,
    "single-use": single_use,
    "gvisor": gvisor,
    "mix": mix,
    "crowd": capacity.crowd,
    "large": large,
}
