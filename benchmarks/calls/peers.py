"""Other sandboxes that run the same skill, from the same image's files and Python."""

import json
import subprocess
import sys
import tarfile
import time
from contextlib import contextmanager, nullcontext
from dataclasses import replace

from benchmarks.calls import usage
from benchmarks.calls.phases import Way
from skillcell.contract.manifest import PACKAGES_DIR, SKILL_DIR
from tests.support.stack import ROOT

_ENVIRONMENT = {
    "PATH": "/usr/local/bin:/usr/bin:/bin",
    "PYTHONPATH": f"{SKILL_DIR}:{PACKAGES_DIR}",
    "OPENBLAS_NUM_THREADS": "1",
}
_LABEL = "dev.skillcell.benchmark"
LLM_SANDBOX = ROOT / ".tools/llm-sandbox"


def _unpack(one):
    stack = one.tenant.stack
    folder = stack.home.path / f"root-{one.tenant.name}"
    container = stack.engine.containers.create(one.image, ["true"])
    try:
        with open(folder.with_suffix(".tar"), "wb") as archive:
            archive.writelines(container.export())
    finally:
        container.remove()
    with tarfile.open(folder.with_suffix(".tar")) as archive:
        archive.extractall(folder, [member for member in archive if not member.isdev()], filter="tar")
    folder.with_suffix(".tar").unlink()
    # Or the disk would be busy with these files while Redis waits for it.
    subprocess.run(["sync", "--file-system", folder], check=True)
    return folder


def _process(prefix, skill):
    command, given = [*prefix, *skill.command], json.dumps(skill.args).encode()

    def call():
        done = subprocess.run(command, input=given, capture_output=True)
        assert done.returncode == 0, done.stderr
        assert skill.right(json.loads(done.stdout)), done.stdout

    return call


def bubblewrap(one):
    mounts = ["--ro-bind", str(_unpack(one)), "/", "--proc", "/proc", "--dev", "/dev", "--tmpfs", "/tmp"]
    variables = [word for pair in _ENVIRONMENT.items() for word in ("--setenv", *pair)]
    call = _process(["bwrap", "--unshare-all", *mounts, "--clearenv", *variables], one.skill)
    return Way("bubblewrap", "new namespaces; no limits or seccomp", lambda: nullcontext(call))


def _label(one):
    return f"{_LABEL}={one.tenant.stack.home.path}"


def _docker_run(one, *more):
    options = ["--network=none", "--read-only", "--cap-drop=ALL", "--user=65534", "--memory=512m"]
    variables = [f"--env={name}={value}" for name, value in _ENVIRONMENT.items()]
    return ["docker", "run", "--pull=never", f"--label={_label(one)}", *options, *variables, *more, one.image]


def _in_containers(one, name, isolation, caller):
    engine = one.tenant.stack.engine
    return Way(name, isolation, caller, serving=lambda: usage.of_containers(usage.labelled(engine, _label(one))))


def _in_kept_containers(one, name, isolation, caller):
    """Each caller starts a container, which is the cost of its first call."""

    def first_call():
        start = time.perf_counter()
        with caller() as call:
            call()
            return (time.perf_counter() - start) * 1000

    return replace(
        _in_containers(one, name, isolation, caller), cold=lambda count: [first_call() for _ in range(count)]
    )


def docker_run(one):
    call = _process(_docker_run(one, "--rm", "-i"), one.skill)
    return _in_containers(one, "`docker run`", "new container", lambda: nullcontext(call))


def docker_exec(one):
    @contextmanager
    def caller():
        container = subprocess.check_output([*_docker_run(one, "--detach"), "sleep", "infinity"], text=True).strip()
        try:
            yield _process(["docker", "exec", "-i", container], one.skill)
        finally:
            one.tenant.stack.engine.api.remove_container(container, force=True)

    return _in_kept_containers(one, "`docker exec`", "new process in a kept container; no clean-up", caller)


def llm_sandbox(one):
    sys.path.append(str(LLM_SANDBOX))
    from llm_sandbox import SandboxSession

    code = f"import json\nfrom run import run\nprint(json.dumps(run({one.skill.args!r})))"
    container = {
        "command": ["sleep", "infinity"],
        "stop_signal": "SIGKILL",
        "network_mode": "none",
        "environment": dict(_ENVIRONMENT),
        "labels": dict([_label(one).split("=", 1)]),
    }

    @contextmanager
    def caller():
        # Its own setup makes a virtual environment and upgrades pip, which a ready image does not need.
        with SandboxSession(image=one.image, runtime_configs=container, skip_environment_setup=True) as session:
            # It runs `python`, a name that Debian leaves out.
            session.execute_command("sh -c 'command -v python || ln -s $(command -v python3) /usr/bin/python'")

            def call():
                done = session.run(code)
                assert done.exit_code == 0, done
                assert one.skill.right(json.loads(done.stdout)), done

            yield call

    return _in_kept_containers(one, "llm-sandbox", "new process in a kept container, as root; no clean-up", caller)
