"""Every phase has a deadline, and no container is left. Cells are driven directly, to shorten the fixed limits."""

import json
import select
import socketserver
import tempfile
import threading
import time
import uuid
from dataclasses import replace
from http.server import BaseHTTPRequestHandler
from types import SimpleNamespace

import pytest

from skillcell import limits
from skillcell.contract import SkillcellError
from skillcell.contract.manifest import Limits, Manifest
from skillcell.core.catalog.verification import VerifiedRelease
from skillcell.core.settings import WorkerSettings
from skillcell_worker.cells import boot
from skillcell_worker.cells.cell import LOST, SILENT, Cell
from skillcell_worker.cells.config import CellConfig
from skillcell_worker.cells.docker import engine as engine_module
from skillcell_worker.cells.docker import images, spec
from skillcell_worker.cells.docker.engine import DockerEngine
from skillcell_worker.images import ImageSource
from skillcell_worker.supervisor import wire
from tests.support.stack import until

pytestmark = pytest.mark.timeout(120)

REQUEST = b'{"describe":false,"caller":{},"input":{"args":{},"context":{}}}'


@pytest.fixture(scope="module")
def published(stack):
    tenant = stack.tenant("cell-deadlines")
    ref = tenant.publish("plain", "def run(args): return 1")
    assert tenant.data("plain") == 1
    listed = stack.admin("GET", "releases", tenant=tenant.name, name="plain")["releases"][0]
    image = stack.cells(f"{tenant.name}/plain@1.0.0")[0]["ImageID"]
    architecture = stack.engine.api.inspect_image(image)["Architecture"]
    return VerifiedRelease(ref, Manifest.model_validate(listed["manifest"]), "", architecture, ()), image


@pytest.fixture
def engine():
    engine = DockerEngine(uuid.uuid4().hex)
    yield engine
    for container in containers(engine):
        engine.remove(container)


def start_cell(engine, release, image):
    return Cell(engine.start(release, image, "runc"), release, CellConfig())


def containers(engine):
    found = engine.api.containers(all=True, filters={"label": f"{spec.OWNER_LABEL}={engine.owner}"})
    return [one["Id"] for one in found]


def add_to_library(monkeypatch, code):
    """The library runs in PID 1 while it preloads."""
    sources = boot._sources()
    monkeypatch.setattr(boot, "_sources", lambda: {**sources, "library": sources["library"] + code})


@pytest.fixture
def hanging_engine(monkeypatch):
    """A mock engine that never answers requests whose path ends in `hangs`."""
    state, over = SimpleNamespace(hangs=None, spec=None, removed=False), threading.Event()
    able = dict.fromkeys(("MemoryLimit", "SwapLimit", "CpuCfsQuota", "PidsLimit", "NCPU", "MemTotal"), 1)

    class Handler(BaseHTTPRequestHandler):
        def answer(self):
            path = self.path.partition("?")[0]
            body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
            state.removed |= self.command == "DELETE"
            if state.hangs and path.endswith(state.hangs):
                over.wait()
                return
            state.spec = json.loads(body) if path.endswith("containers/create") else state.spec
            reply = {"ApiVersion": "1.41", "Id": "c", "SecurityOptions": ["name=seccomp"], **able, **(state.spec or {})}
            self.wfile.write(b"HTTP/1.0 200 OK\r\n\r\n" + json.dumps(reply).encode())

        do_GET = do_POST = do_DELETE = answer

    # A socket's path is too short for pytest's folders.
    with tempfile.TemporaryDirectory() as folder, socketserver.ThreadingUnixStreamServer(f"{folder}/s", Handler) as s:
        threading.Thread(target=s.serve_forever, args=(0.01,)).start()
        with monkeypatch.context() as patch:
            patch.setenv("DOCKER_HOST", f"unix://{folder}/s")
            try:
                patch.setattr(limits, "ENGINE_S", 1)
                state.engine = DockerEngine("mock")
                yield state
            finally:
                over.set()
                s.shutdown()


@pytest.mark.parametrize("request_path", ["containers/create", "c/json", "c/attach", "c/start"])
def test_starting_a_cell_times_out_when_the_engine_hangs(published, hanging_engine, request_path):
    hanging_engine.hangs = request_path
    with pytest.raises(SkillcellError, match="timed out"):
        start_cell(hanging_engine.engine, *published)
    assert hanging_engine.removed == (request_path != "containers/create")


def test_removing_a_cell_returns_when_the_engine_hangs(hanging_engine):
    hanging_engine.hangs = "containers/c"
    hanging_engine.engine.remove("c")
    assert hanging_engine.removed


def test_a_pull_that_hangs_times_out(stack, published, hanging_engine, monkeypatch):
    hanging_engine.hangs = "images/create"
    monkeypatch.setattr(images, "_PULL_SILENCE_S", 0.2)
    monkeypatch.setenv("SKILLCELL_REDIS_URL", "unused")
    monkeypatch.setenv("SKILLCELL_REGISTRY_URL", f"http://127.0.0.1:{stack.ports['registry']}")
    monkeypatch.setenv("SKILLCELL_REGISTRY_TOKEN_URL", f"{stack.url}/v1/registry/token")
    source = ImageSource(WorkerSettings.load(stack.home.worker))
    puller = images.ImageCache(hanging_engine.engine.api, source, stack.home.worker / "images", 3600)
    with pytest.raises(SkillcellError, match="timed out"):
        puller.pull(published[0])


def test_a_preload_that_never_ends_fails_the_start_and_leaves_no_container(engine, published, monkeypatch):
    monkeypatch.setattr(limits, "START_S", 1)
    add_to_library(monkeypatch, "import os\nwhile True: os.write(2, bytes(4096))")
    with pytest.raises(SkillcellError, match="did not start"):
        start_cell(engine, *published)
    until(lambda: not containers(engine))


def test_a_preload_that_never_ends_does_not_outlive_its_stream(engine, published, monkeypatch):
    release, image = published
    add_to_library(monkeypatch, "import time\ntime.sleep(600)")
    stream = engine.start(release, image, "runc").stream
    monkeypatch.setattr(limits, "START_S", 1)
    monkeypatch.setattr(limits, "GRACE_S", 0)
    unsent = memoryview(boot.boot_message(release, CellConfig()))
    while unsent:
        select.select([], [stream], [])
        unsent = unsent[stream.send(unsent) :]
    stream.shutdown()
    until(lambda: not containers(engine), 20)


def test_an_import_that_never_ends_times_out_as_unstarted(engine, published, monkeypatch):
    monkeypatch.setattr(limits, "IMPORT_S", 0.3)
    add_to_library(monkeypatch, "import os, time\nos.chdir = lambda _: time.sleep(600)")  # A fork's first step.
    run = start_cell(engine, *published).call(REQUEST)
    assert run.ending == wire.TIMEOUT
    assert run.flags & wire.UNSTARTED


def test_a_paused_cell_is_given_up_and_removed(engine, published, monkeypatch):
    release, image = published
    manifest = release.manifest.model_copy(update={"limits": Limits(timeout_s=0.2)})
    cell = start_cell(engine, replace(release, manifest=manifest), image)
    engine.api.pause(cell.id)
    monkeypatch.setattr(limits, "GRACE_S", 0.2)
    monkeypatch.setattr(limits, "IMPORT_S", 0.2)
    assert cell.call(REQUEST * 50_000).ending == SILENT
    until(lambda: not containers(engine))


def test_a_new_cell_that_died_waiting_is_known_not_to_have_run(engine, published):
    cell = start_cell(engine, *published)
    engine.api.kill(cell.id)
    until(lambda: not containers(engine))
    run = cell.call(REQUEST)
    assert (run.ending, run.flags) == (LOST, wire.UNSTARTED)


def test_the_sweep_finds_only_its_own_abandoned_containers(engine, published, monkeypatch):
    def create(owner):
        return engine.api.create_container_from_config(spec.container_spec(*published, owner, 1))["Id"]

    abandoned, held, foreign = create(engine.owner), create(engine.owner), create(engine.owner + "-other")
    try:
        serving = start_cell(engine, *published)
        assert engine.abandoned({held}) == []
        monkeypatch.setattr(engine_module, "time", SimpleNamespace(monotonic=lambda: time.monotonic() + 3600))
        assert engine.abandoned({held}) == [abandoned]
        serving.interrupt()
        until(lambda: serving.id not in containers(engine))
    finally:
        engine.remove(foreign)
