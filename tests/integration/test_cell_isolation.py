"""What a call can reach, and what it leaves for the next one."""

import errno
from textwrap import dedent, indent

import pytest

# Runs the code that it is sent, so that one release serves many tests.
PROBE = """
import os, subprocess, sys, time
def run(args):
    scope = {**globals(), "args": args}
    exec(args["code"], scope)
    return scope.get("out")
"""
CELL = "out = os.readlink('/proc/self/ns/pid') + open('/proc/1/stat').read().split()[21]"

# What is refused, and with which errno.
RIGHTS = """
import ctypes, os, resource, socket
def rights():
    def trace():
        if ctypes.CDLL(None, use_errno=True).ptrace(0, 0, 0, 0):
            raise OSError(ctypes.get_errno(), "")
    attempts = {
        "root": lambda: os.setuid(0),
        "write": lambda: open("/var/tmp/x", "w"),
        "memory": lambda: open("/proc/1/mem", "rb"),
        "stream": lambda: os.readlink("/proc/1/fd/7"),
        "limits": lambda: resource.prlimit(1, resource.RLIMIT_NOFILE, (64, 64)),
        "priority": lambda: os.setpriority(os.PRIO_PROCESS, 1, 19),
        "user priority": lambda: os.setpriority(os.PRIO_USER, 0, 19),
        "affinity": lambda: os.sched_setaffinity(1, os.sched_getaffinity(0)),
        "scheduler": lambda: os.sched_setscheduler(1, os.SCHED_IDLE, os.sched_param(0)),
        "trace": trace,
    }
    found = {}
    for name, attempt in attempts.items():
        try:
            attempt()
            found[name] = 0
        except OSError as error:
            found[name] = error.errno
    return found
"""

# PID 1 freezes its objects before it forks, which takes them off the collector's list.
IN_PID_1 = """
import gc
def in_pid_1(thing):
    return not any(one is thing for one in gc.get_objects())
"""


@pytest.fixture(scope="module")
def tenant(stack):
    agents = {"bot": {"domains": ["orders"]}, "other": {"domains": ["orders"]}}
    tenant = stack.tenant("cell-isolation", agents=agents)
    tenant.publish("probe", "import json, random" + PROBE)
    tenant.publish("frames", IN_PID_1 + PROBE, {"requirements.txt": "pandas>=2"}, preload=["pandas", "numpy.random"])
    return tenant


def data(tenant, code, skill="probe", **args):
    return tenant.data(skill, {"code": dedent(code), **args}, wait_s=120)


def in_one_cell(tenant, *codes, skill="probe"):
    """A new cell would hide what a call left behind."""
    cell = data(tenant, CELL, skill)
    results = [data(tenant, code, skill) for code in codes]
    assert data(tenant, CELL, skill) == cell
    return results


def test_the_engine_and_the_kernel_both_report_a_confined_container(tenant):
    status = data(tenant, "out = dict(line.split(':', 1) for line in open('/proc/self/status'))")
    assert set(status["Uid"].split() + status["Gid"].split()) == {"65534"}
    assert {int(status[name], 16) for name in ("CapEff", "CapPrm", "CapBnd")} == {0}
    assert (int(status["NoNewPrivs"]), int(status["Seccomp"])) == (1, 2)
    assert data(tenant, "out = open('/proc/net/route').readlines()[1:]") == []
    assert data(tenant, "out = os.statvfs('/').f_flag & os.ST_RDONLY")

    found = tenant.stack.engine.api.inspect_container(tenant.stack.cells(f"{tenant.name}/probe@1.0.0")[0])
    host, config = found["HostConfig"], found["Config"]
    assert (host["NetworkMode"], host["LogConfig"]["Type"], host["Privileged"]) == ("none", "none", False)
    assert host["Memory"] == host["MemorySwap"] == 256 * 2**20
    assert (host["NanoCpus"], host["PidsLimit"]) == (10**9, 65)
    assert not any([found["Mounts"], host["Binds"], host["Devices"], config["Volumes"], config["Cmd"]])
    assert config["Entrypoint"][:3] == ["python3", "-I", "-S"]
    assert (config["Healthcheck"]["Test"], config["WorkingDir"]) == (["NONE"], "/")
    steering = {entry for entry in config["Env"] if entry.startswith("LD_") or "proxy" in entry.lower()}
    assert {entry.partition("=")[2] for entry in steering} == {"http://127.0.0.2:3128"}


def test_a_cell_has_no_network_to_leave_on_an_engine_that_can_deadlock_over_that(tenant):
    assert data(tenant, "import socket; out = socket.gethostbyname('localhost')") == "127.0.0.1"
    engine = tenant.stack.engine
    (cell, *_) = tenant.stack.cells(f"{tenant.name}/probe@1.0.0")
    affected = int(engine.version()["Version"].split(".")[0]) < 23
    assert (cell["Id"] in engine.api.inspect_network("none")["Containers"]) != affected


def test_ordinary_code_works_in_a_confined_cell(tenant):
    code = """
        import getpass, multiprocessing, tempfile
        from concurrent.futures import ThreadPoolExecutor
        import pandas
        with multiprocessing.get_context("fork").Pool(2) as pool, ThreadPoolExecutor() as threads:
            out = [pool.map(abs, [-1]), list(threads.map(abs, [-2]))]
        tempfile.TemporaryFile().write(b"x")
        out += [subprocess.check_output("cat; echo 3", shell=True, text=True), getpass.getuser()]
        out.append(pandas.Series([1, 3]).sum())
    """
    assert data(tenant, code, "frames") == [[1], [2], "3\n", "nobody", 4]


@pytest.mark.parametrize(
    ("code", "hint"),
    [("open('/var/tmp/x', 'w')", "are writable"), ("os.setpriority(os.PRIO_PROCESS, 1, 5)", "sandbox denies")],
)
def test_a_denial_by_the_sandbox_explains_itself(tenant, code, hint):
    assert hint in tenant.call("probe", {"code": code}).error.hint


LEFT = {
    "globals": ("json.left = os.environ['LEFT'] = '1'", "out = hasattr(json, 'left') or 'LEFT' in os.environ"),
    "files": (
        """
        for folder in ("/tmp", "/dev/shm", os.environ["HOME"], "."):
            os.makedirs(f"{folder}/shut/inner")
            os.symlink("/skill", f"{folder}/link")
            os.mkfifo(f"{folder}/shut/inner/pipe")
            os.chmod(f"{folder}/shut/inner", 0)
            os.chmod(f"{folder}/shut", 0)
        os.chmod(".", 0)
        """,
        "out = {n for f in ('/tmp', '/dev/shm', '/tmp/home', '.') for n in os.listdir(f)} - {'home', 'work'}",
    ),
    "xattrs": (
        """
        for folder in ("/tmp", "/dev/shm", "/tmp/home", "."):
            try: os.setxattr(folder, "user.left", b"1")
            except OSError: pass
        """,
        "out = [n for f in ('/tmp', '/dev/shm', '/tmp/home', '.') for n in os.listxattr(f) if 'left' in n]",
    ),
    "ipc": (
        """
        import ctypes
        libc = ctypes.CDLL(None)
        libc.shmget(1, 4096, 0o1600), libc.msgget(1, 0o1600), libc.semget(1, 1, 0o1600)
        libc.mq_open(b"/left", os.O_CREAT | os.O_RDWR, 0o600, None)
        """,
        """
        out = [line for kind in ("shm", "msg", "sem") for line in open(f"/proc/sysvipc/{kind}").readlines()[1:]]
        out += os.listdir("/dev/mqueue")
        """,
    ),
    "sockets": (
        """
        import socket
        sys.kept = socket.socket(socket.AF_UNIX)
        sys.kept.bind("\\0left")
        server = socket.create_server(("127.0.0.1", 0))
        client = socket.create_connection(server.getsockname())
        server.accept()[0].close()
        client.close()
        """,
        # All but the proxy's own port.
        "out = [x for kind in ('unix', 'tcp') for x in open(f'/proc/net/{kind}').readlines()[1:] if ':0C38 ' not in x]",
    ),
    "descriptors": (
        "import fcntl; os.dup2(0, 99); os.set_blocking(0, False); fcntl.fcntl(0, fcntl.F_SETSIG, 42)",
        """
        import fcntl
        out = fcntl.fcntl(0, fcntl.F_GETSIG) or not os.get_blocking(0) or len(os.listdir("/proc/self/fd")) != 7
        """,
    ),
    "session": ("pass", "out = os.getsid(0) == os.getsid(1)"),
    "processes": (
        "subprocess.Popen(['sleep', '600'], start_new_session=True)",
        "out = {int(name) for name in os.listdir('/proc') if name.isdigit()} - {1, os.getpid()}",
    ),
    "signals": ("for number in range(1, 65): os.kill(1, number)", "out = None"),
}


@pytest.mark.parametrize("way", LEFT)
def test_nothing_that_a_call_leaves_behind_reaches_the_next(tenant, way):
    assert not in_one_cell(tenant, *LEFT[way])[1]


def test_a_cell_that_cannot_be_wiped_is_replaced(tenant):
    data(tenant, "for _ in range(3000): os.mkdir('d'); os.chdir('d')")
    assert data(tenant, "out = os.listdir()") == []


def test_calls_in_one_cell_draw_different_random_numbers(tenant):
    first, second = in_one_cell(tenant, *["out = random.random()"] * 2)
    assert first != second
    first, second = in_one_cell(tenant, *["import numpy; out = numpy.random.random()"] * 2, skill="frames")
    assert first != second


def test_memory_holds_nothing_of_an_earlier_call(tenant):
    # The pattern matches the marker without containing it.
    search = """
        import re
        out = False
        with open("/proc/self/mem", "rb", buffering=0) as memory:
            for line in open("/proc/self/maps").readlines():
                if line.split()[1].startswith("rw"):
                    start, end = (int(part, 16) for part in line.split()[0].split("-"))
                    memory.seek(start)
                    out |= bool(re.search(rb"mar[k]er-7391", memory.read(end - start)))
    """
    leave = "out = 'marker-7391' * 5000; print(out); open('marker-7391', 'w').write(out)"
    own, _, later = in_one_cell(tenant, dedent(search) + "# marker-7391", leave, search)
    assert (own, later) == (True, False)


def test_neither_import_nor_call_can_change_pid_1_or_the_system(tenant):
    tenant.publish("early", RIGHTS + "at_import = rights()\ndef run(args): return [at_import, rights()]")
    at_import, in_call = tenant.data("early")
    special = {"write": errno.EROFS, "memory": errno.EACCES, "stream": errno.EACCES}
    assert at_import == in_call == dict.fromkeys(in_call, errno.EPERM) | special


def test_no_descriptor_carries_a_forged_notice(tenant):
    forge = """
        import struct
        for fd in {*range(64)} - {4, 5}:
            for number in range(1, 4):
                try: os.write(fd, struct.pack("!IHIBHiQ", number, 0, 15, 4, 0, 0, 0))
                except OSError: pass
    """
    forge = dedent(forge)
    tenant.publish("forger", f"import os{forge}def run(args):{indent(forge, '    ')}    return 'mine'")
    assert [tenant.data("forger") for _ in range(2)] == ["mine", "mine"]


def test_named_packages_are_preloaded(tenant):
    code = "import pandas, wave; out = [in_pid_1(pandas), in_pid_1(wave)]"
    assert data(tenant, code, "frames") == [True, False]


def test_the_skills_code_and_pth_files_never_run_in_pid_1(tenant):
    # The .pth file of setuptools imports _distutils_hack.
    code = """
import colorsys, helper, sys
def run(args):
    return {name: in_pid_1(sys.modules[name]) for name in ("colorsys", "run", "helper", "_distutils_hack")}
"""
    files = {"requirements.txt": "setuptools", "helper.py": "", "sitecustomize.py": "import os; os._exit(1)"}
    tenant.publish("hooks", IN_PID_1 + code, files)
    assert tenant.data("hooks") == {"colorsys": True, "run": False, "helper": False, "_distutils_hack": False}


def test_agents_do_not_share_a_cell(tenant):
    assert tenant.client("other").call("probe", {"code": CELL}).data not in (None, data(tenant, CELL))


@pytest.mark.parametrize("most", [1, 2])
def test_a_cell_serves_at_most_its_number_of_calls(tenant, most):
    tenant.publish(f"worn{most}", PROBE, max_calls_per_cell=most)
    cells = [data(tenant, CELL, f"worn{most}") for _ in range(3)]
    assert max(map(cells.count, cells)) == most
