"""Other ways to run the same skill, from the same image's files and Python."""

import json
import subprocess
import tarfile

_DRIVER = "import json, sys; from run import run; print(json.dumps(run(json.load(sys.stdin))))"
_PATH = "/usr/local/bin:/usr/bin:/bin"
_ENVIRONMENT = {"PATH": _PATH, "PYTHONPATH": "/skill:/opt/packages", "OPENBLAS_NUM_THREADS": "1"}


def image_of(stack, ref):
    return f"127.0.0.1:{stack.ports['registry']}/{ref.repository}@{ref.digest}"


def unpack(stack, image, folder):
    container = stack.engine.containers.create(image, ["true"])
    try:
        with open(folder.with_suffix(".tar"), "wb") as archive:
            archive.writelines(container.export())
    finally:
        container.remove()
    with tarfile.open(folder.with_suffix(".tar")) as archive:
        archive.extractall(folder, [one for one in archive if not one.isdev()], filter="tar")
    return folder


def _caller(command, args, check):
    def call():
        done = subprocess.run(command, input=json.dumps(args).encode(), capture_output=True, check=True)
        assert check(json.loads(done.stdout))

    return call


def bubblewrap(root, args, check, program=("-c", _DRIVER)):
    mounts = ["--ro-bind", str(root), "/", "--proc", "/proc", "--dev", "/dev", "--tmpfs", "/tmp"]
    variables = [word for pair in _ENVIRONMENT.items() for word in ("--setenv", *pair)]
    return _caller(["bwrap", "--unshare-all", *mounts, "--clearenv", *variables, "python3", *program], args, check)


def docker_run(image, args, check):
    options = ["--rm", "-i", "--network=none", "--read-only", "--cap-drop=ALL", "--user=65534", "--memory=512m"]
    variables = [f"--env={name}={value}" for name, value in _ENVIRONMENT.items()]
    return _caller(["docker", "run", *options, *variables, image, "python3", "-c", _DRIVER], args, check)
