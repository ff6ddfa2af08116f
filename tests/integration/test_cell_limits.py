"""Each limit has its own error, and costs only the call that met it."""

from textwrap import dedent

import pytest

from skillcell import limits
from tests.support.stack import until

# Runs the code that it is sent, so that one release serves many tests.
PROBE = """
import os, subprocess, sys, time
def run(args):
    scope = {**globals(), "args": args}
    exec(args["code"], scope)
    return scope.get("out")
"""
PROCESSES = "out = sum(name.isdigit() for name in os.listdir('/proc'))"


@pytest.fixture(scope="module")
def tenant(stack):
    tenant = stack.tenant("cell-limits")
    tenant.publish("probe", PROBE, limits={"memory_mb": 96, "scratch_mb": 8, "processes": 16, "output_mb": 1})
    tenant.publish("brief", PROBE, limits={"timeout_s": 1.5})
    tenant.publish("frugal", PROBE, limits={"cpu_s": 0.3})
    return tenant


def call(tenant, code, skill="probe", **args):
    return tenant.call(skill, {"code": dedent(code), **args}, wait_s=120)


LIMITS = [
    pytest.param("brief", "time.sleep(600)", "timeout", id="timeout"),
    pytest.param("probe", "held = [b'x' * 2**20 for _ in range(500)]", "out_of_memory", id="memory"),
    pytest.param("probe", "os._exit(137)", "skill_failed", id="exit-137"),
    pytest.param("probe", "os.kill(os.getpid(), 9)", "skill_failed", id="sigkill"),
    pytest.param("frugal", "while True: pass", "cpu_limit", id="cpu"),
    pytest.param("probe", "for _ in range(40): os.fork() or time.sleep(600)", "process_limit", id="forks"),
    pytest.param("probe", "open('big', 'wb').write(bytes(9 * 2**20))", "scratch_full", id="bytes"),
    pytest.param("probe", "open('/dev/shm/big', 'wb').write(bytes(9 * 2**20))", "scratch_full", id="shm"),
    pytest.param("probe", "for n in range(21_000): os.mknod(str(n))", "scratch_full", id="inodes"),
    pytest.param("probe", "out = 'x' * 2**21", "output_too_large", id="output"),
]


@pytest.mark.parametrize(("skill", "code", "error"), LIMITS)
def test_a_limit_has_its_own_code_and_the_next_call_works(tenant, skill, code, error):
    envelope = call(tenant, code, skill)
    assert envelope.error, envelope
    assert envelope.error.code == error, envelope
    assert call(tenant, PROCESSES, skill).data == 2


def test_waiting_is_not_cpu_time(tenant):
    assert call(tenant, "time.sleep(0.5); out = 1", "frugal").data == 1


def test_an_exit_code_is_reported_as_such(tenant):
    assert "exited with code 137" in call(tenant, "os._exit(137)").error.message


@pytest.mark.parametrize(
    "survived",
    [
        "try:\n for _ in range(40): os.fork() or time.sleep(600)\nexcept OSError: out = True",
        "out = subprocess.run([sys.executable, '-c', 'b\"x\" * 2**29']).returncode == -9",
    ],
    ids=["forks", "memory"],
)
def test_a_limit_that_one_call_survived_is_not_blamed_on_the_next(tenant, survived):
    assert call(tenant, survived).data is True
    assert call(tenant, "1 / 0").error.code == "skill_failed"


@pytest.mark.parametrize("ending", ["time.sleep(600)", "pass"], ids=["timeout", "return"])
def test_a_detached_grandchild_that_ignores_signals_is_gone(tenant, ending):
    code = f"""
        import signal
        ready, tell = os.pipe()
        if not os.fork():
            os.setsid()
            os.chdir("/")
            if not os.fork():
                for number in signal.valid_signals() - {{signal.SIGKILL, signal.SIGSTOP}}:
                    signal.signal(number, signal.SIG_IGN)
                os.write(tell, b"!")
                time.sleep(600)
            os._exit(0)
        os.read(ready, 1)
        {ending}
    """
    envelope = call(tenant, code, "brief")
    assert (envelope.error and envelope.error.code) == (None if ending == "pass" else "timeout")
    assert call(tenant, PROCESSES, "brief").data == 2
    until(lambda: len(tenant.stack.cells(f"{tenant.name}/brief@1.0.0")) == 1)


def test_zombies_are_collected(tenant):
    assert call(tenant, "for _ in range(10): os.fork() or os._exit(0)").status == "success"
    assert call(tenant, PROCESSES).data == 2


def test_printing_is_cut_inside_a_character_and_flagged(tenant):
    assert limits.PRINTED_BYTES % len("€".encode())
    envelope = call(tenant, "print('€' * 2**20); print('€' * 2**20, file=sys.stderr); out = 'whole'")
    assert envelope.data == "whole"
    assert envelope.warnings == ["What the skill printed was cut at 1 MB."]


def test_what_a_skill_prints_never_corrupts_its_result(tenant):
    code = """
        print('{"data": "printed"}')
        os.write(1, bytes(range(256)))
        os.write(2, b"\\xff\\0")
        os.system("echo child; echo child >&5")
        sys.stdout.close()
        out = "returned"
    """
    assert call(tenant, code).data == "returned"


def test_input_and_output_larger_than_a_pipe_cross_whole(tenant):
    text = "".join(map(str, range(150_000)))
    assert call(tenant, "out = args['text']", text=text).data == text


def test_awkward_values_give_a_valid_envelope(tenant):
    assert call(tenant, r"out = 'a\0b'").data == "a\0b"
    mended = call(tenant, r"out = ['a\ud800b', float('nan'), float('-inf'), 1]")
    assert mended.data[0].replace("\ufffd", "") == "ab"
    assert mended.data[1:] == [None, None, 1]
    assert len(mended.warnings) == 2
    assert "ValueError: a" in call(tenant, r"raise ValueError('a\0\udfff')").error.message
    assert call(tenant, "out = object()").error.code == "invalid_result"
    assert call(tenant, "out = []\nfor _ in range(500): out = [out]").error.code == "invalid_result"
