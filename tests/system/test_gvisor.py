"""Cells under gVisor, on an engine of their own. Tests that hold for both runtimes are borrowed."""

import errno
import shutil
import tempfile
from pathlib import Path

import pytest

from tests.integration import test_cell_isolation as isolation
from tests.integration import test_cell_limits as limits
from tests.integration import test_egress as egress
from tests.integration import test_files as files
from tests.support import web
from tests.support.private_engine import PrivateEngine
from tests.support.stack import ROOT, Stack, Tenant

# Only gVisor's /proc has this file.
IN_GVISOR = "out = os.path.exists('/proc/sentry-meminfo')"


class GvisorStack(Stack):
    def tenant(self, name, **policy):
        return Tenant(self, name, runtime="runsc", **policy)


@pytest.fixture(scope="module")
def runsc():
    """gVisor starts itself again as nobody, who may not reach the checkout."""
    with tempfile.TemporaryDirectory() as folder:
        Path(folder).chmod(0o755)
        yield shutil.copy(ROOT / ".tools/runsc/usr/bin/runsc", folder)


@pytest.fixture(scope="module")
def stack(tmp_path_factory, runsc):
    trusted = web.write_authority(tmp_path_factory.mktemp("authority"))
    runtimes = {"runsc": {"path": runsc, "runtimeArgs": ["--network=none"]}}
    with (
        GvisorStack(tmp_path_factory.mktemp("home"), SKILLCELL_EGRESS_CA_FILE=trusted).running("--workers", 0) as stack,
        PrivateEngine(runtimes=runtimes) as engine,
        engine.worker(stack),
    ):
        stack.engine = engine.client
        yield stack
        del stack.engine


@pytest.fixture(scope="module")
def tenant(stack):
    tenant = stack.tenant("gvisor")
    small = {"memory_mb": 128, "scratch_mb": 8, "processes": 16, "output_mb": 1, "timeout_s": 60}
    tenant.publish("probe", "import json, random" + isolation.PROBE, limits=small)
    tenant.publish("brief", isolation.PROBE, limits={"timeout_s": 3})
    tenant.publish("frugal", isolation.PROBE, limits={"cpu_s": 0.3})
    return tenant


shell, shop = files.shell, egress.shop

test_a_detached_grandchild_is_gone = limits.test_a_detached_grandchild_that_ignores_signals_is_gone
test_an_exit_code_is_reported = limits.test_an_exit_code_is_reported_as_such
test_waiting_is_not_cpu_time = limits.test_waiting_is_not_cpu_time
test_large_input_and_output = limits.test_input_and_output_larger_than_a_pipe_cross_whole
test_a_denial_by_the_sandbox_explains_itself = isolation.test_a_denial_by_the_sandbox_explains_itself
test_no_descriptor_carries_a_forged_notice = isolation.test_no_descriptor_carries_a_forged_notice
test_a_script_with_files = files.test_text_binary_and_trees_go_in_and_only_what_changed_comes_out
test_only_regular_files_leave_a_cell = files.test_only_regular_files_leave_a_cell
test_https_with_a_secret = egress.test_an_echoed_secret_is_masked_in_headers_bodies_and_basic_credentials
test_a_declared_tcp_destination_is_reached = egress.test_a_declared_tcp_destination_is_reached_by_its_own_name_and_port
test_no_egress_outside_a_call = egress.test_there_is_no_egress_during_import_or_after_the_call


@pytest.mark.parametrize(("skill", "code", "error"), [one for one in limits.LIMITS if one.id != "inodes"])
def test_a_limit_has_its_own_code(tenant, skill, code, error):
    """gVisor has no limit on inodes but memory."""
    limits.test_a_limit_has_its_own_code_and_the_next_call_works(tenant, skill, code, error)


def test_the_cell_is_gvisor_and_confined(tenant):
    code = f"""
        {IN_GVISOR}
        import ctypes
        status = dict(line.split(':', 1) for line in open('/proc/self/status'))
        libc = ctypes.CDLL(None)
        out = dict(
            gvisor=out,
            ids=set(status['Uid'].split() + status['Gid'].split()),
            capabilities={{int(status[name], 16) for name in ('CapEff', 'CapPrm', 'CapBnd')}},
            no_new_privileges=libc.prctl(39, 0, 0, 0, 0),
            seccomp=int(status['Seccomp']),
            namespace_and_ipc={{libc.unshare(0x10000000), libc.shmget(1, 4096, 0o1600), libc.msgget(1, 0o1600)}},
            routes=open('/proc/net/route').readlines()[1:],
        )
    """
    expected = {"ids": ["65534"], "capabilities": [0], "no_new_privileges": 1, "seccomp": 2, "routes": []}
    assert isolation.data(tenant, code) == {"gvisor": True, "namespace_and_ipc": [-1], **expected}


def test_rights_are_those_under_runc_but_for_pid_1s_descriptors(tenant):
    tenant.publish("early", isolation.RIGHTS + "at_import = rights()\ndef run(args): return [at_import, rights()]")
    at_import, in_call = tenant.data("early")
    special = {"write": errno.EROFS, "memory": errno.EACCES, "stream": 0}
    assert at_import == in_call == dict.fromkeys(in_call, errno.EPERM) | special


@pytest.mark.parametrize("way", ["globals", "files", "processes"])
def test_nothing_that_a_call_leaves_behind_reaches_the_next(tenant, way):
    leave, look = isolation.LEFT[way]
    isolation.data(tenant, leave)
    assert not isolation.data(tenant, look)


def test_no_cell_serves_a_second_call(tenant):
    code = "out = [os.getpid(), hash('the seed is drawn when PID 1 starts')]"
    first, second = (isolation.data(tenant, code) for _ in range(2))
    assert first[0] == second[0]
    assert first[1] != second[1]


def test_a_call_that_kills_pid_1_costs_only_itself(tenant):
    assert limits.call(tenant, "os.kill(1, 9); time.sleep(600)").status == "error"
    assert limits.call(tenant, limits.PROCESSES).data == 2


def test_the_process_limit_is_exact_counts_threads_and_cannot_be_raised(tenant):
    code = """
        import resource, threading
        try: resource.setrlimit(resource.RLIMIT_NPROC, (99, 99))
        except (ValueError, OSError): pass
        try:
            for _ in range(40): threading.Thread(target=time.sleep, args=[600], daemon=True).start()
        except RuntimeError: out = threading.active_count()
    """
    assert isolation.data(tenant, code) == 16


def test_ordinary_code_works_in_a_confined_cell(tenant):
    code = """
        import getpass, multiprocessing, select
        select.select([], [], [], 0)
        with multiprocessing.get_context("fork").Pool(2) as pool:
            out = [pool.map(abs, [-1]), subprocess.check_output("cat; echo 3", shell=True, text=True)]
        out.append(getpass.getuser())
    """
    assert isolation.data(tenant, code) == [[1], "3\n", "nobody"]


def test_the_policy_chooses_the_runtime_from_the_next_call(stack):
    tenant = Tenant(stack, "choosing")
    for skill in ("one", "other"):
        tenant.publish(skill, isolation.PROBE)

    def in_gvisor():
        return [isolation.data(tenant, IN_GVISOR, skill) for skill in ("one", "other")]

    assert in_gvisor() == [False, False]
    assert stack.cells("choosing/one@1.0.0"), "no warm cell could have been reused"
    tenant.apply(domains={"orders": {"runtimes": {"one": "runsc"}}, "finance": {}})
    assert in_gvisor() == [True, False]
    tenant.apply(runtime="runsc")
    assert in_gvisor() == [True, True]


@pytest.fixture(scope="module")
def workerless(tmp_path_factory):
    with GvisorStack(tmp_path_factory.mktemp("workerless")).running("--workers", 0) as stack:
        tenant = stack.tenant("refused")
        tenant.publish("probe", isolation.PROBE)
        yield tenant


def test_a_call_is_refused_where_runsc_is_absent(workerless):
    with PrivateEngine() as engine, engine.worker(workerless.stack):
        error = limits.call(workerless, "out = 1").error
        assert error.code == "forbidden"
        assert "runsc" in error.message
        assert not engine.client.containers.list(all=True)


def test_a_call_is_refused_where_runsc_is_only_a_name(workerless):
    runtimes = {"runsc": {"path": shutil.which("runc")}}
    with PrivateEngine(runtimes=runtimes) as engine, engine.worker(workerless.stack):
        error = limits.call(workerless, "out = 1").error
        assert error.code == "forbidden"
        assert "requires gVisor" in error.message
