"""What a cell is, as pure functions of a verified release."""

import marshal
import math
from functools import cache
from importlib.resources import files
from importlib.util import MAGIC_NUMBER
from typing import Any

from pydantic_core import to_jsonable_python

from skillcell import limits
from skillcell.contract.manifest import MANIFEST_LABEL, PACKAGES_DIR, SKILL_DIR, Manifest
from skillcell.core.catalog.verification import VerifiedRelease
from skillcell_worker.cells.equipment import PROXY, Equipment, doors
from skillcell_worker.cells.seccomp import seccomp_filter
from skillcell_worker.supervisor import scratch, wire

OWNER_LABEL = "dev.skillcell.worker"

GVISOR = "runsc"
# On the host, gVisor has threads of its own, and more for each process of the cell.
_GVISOR_TASKS, _GVISOR_TASKS_EACH = 2048, 4

# In the order in which they import each other.
_MODULES = (
    *("wire", "codec", "setup", "relay", "confine", "meters", "scratch", "transfer", "doors", "streams", "watch"),
    *("preload", "function", "ending", "script", "process", "main"),
)

_TRUST = ("SSL_CERT_FILE", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE", "NODE_EXTRA_CA_CERTS", "GIT_SSL_CAINFO")

_BOOT = """
import _frozen_importlib_external as importing, marshal, os, select, sys
def read(count):
    data = b""
    while len(data) < count:
        select.select([0], [], [], 60)[0] or sys.exit()
        data += os.read(0, count - len(data)) or sys.exit()
    return data
boot = marshal.loads(read(int.from_bytes(read(4), "big")))
package = sys.modules["_cell"] = type(sys)("_cell")
package.__path__ = []
fits = boot.pop("magic") == importing.MAGIC_NUMBER
for name, (source, compiled) in boot.pop("modules").items():
    module = sys.modules["_cell." + name] = vars(package)[name] = type(sys)("_cell." + name)
    module.__package__ = "_cell"
    exec(marshal.loads(compiled) if fits else compile(source, "<cell " + name + ">", "exec"), vars(module))
module.main(boot)
"""


def container_spec(
    release: VerifiedRelease, image: str, owner: str, host_cpus: int, runtime: str = "runc"
) -> dict[str, Any]:
    """The body of the engine's create request. It sets everything that an image could otherwise steer."""
    manifest = release.manifest
    memory = manifest.limits.memory_mb * limits.MB
    cpus = min(manifest.limits.cpus, host_cpus)
    tmpfs = f"rw,nosuid,nodev,mode=1777,size={manifest.limits.scratch}m,nr_inodes={limits.SCRATCH_INODES}"
    environment = {
        # The skill's packages come last, so that none of them can supply PID 1.
        "PATH": f"/usr/local/bin:/usr/bin:/bin:{PACKAGES_DIR}/bin",
        "PYTHONPATH": f"{SKILL_DIR}:{PACKAGES_DIR}",
        "PYTHONDONTWRITEBYTECODE": "1",
        "SKILL_DIR": SKILL_DIR,
        "HOME": scratch.HOME,
        "USER": "nobody",
        "PYTHONUTF8": "1",
        "LANG": "C.UTF-8",
        **dict.fromkeys(("http_proxy", "https_proxy", "HTTP_PROXY", "HTTPS_PROXY"), "http://{}:{}".format(*PROXY)),
        # Numeric libraries would otherwise start a thread for each core of the host.
        "OMP_NUM_THREADS": str(math.ceil(cpus)),
        "OPENBLAS_NUM_THREADS": str(math.ceil(cpus)),
    }
    spec: dict[str, Any] = {
        "Image": image,
        "Entrypoint": ["python3", "-I", "-S", "-B", "-X", "utf8", "-c", _BOOT],
        "Cmd": [],
        "User": "65534:65534",
        "WorkingDir": "/",
        "Hostname": "cell",
        "Env": [f"{name}={value}" for name, value in environment.items()],
        "Labels": {OWNER_LABEL: owner, "dev.skillcell.cell": f"{manifest.tenant}/{manifest.label}", MANIFEST_LABEL: ""},
        "Healthcheck": {"Test": ["NONE"]},
        "StopSignal": "SIGKILL",
        # With StdinOnce and AutoRemove, a cell goes when its worker's stream closes.
        "OpenStdin": True,
        "StdinOnce": True,
        "AttachStdin": True,
        "AttachStdout": True,
        "AttachStderr": True,
        "HostConfig": {
            "AutoRemove": True,
            "Init": False,
            "Runtime": runtime,
            "ExtraHosts": sorted(
                {
                    f"{one.host}:{address}"
                    for address, one in doors(manifest)
                    if address.startswith("127.1.0.") and not one.is_address
                }
            ),
            "NetworkMode": "none",
            "IpcMode": "none",
            "ReadonlyRootfs": True,
            "CapDrop": ["ALL"],
            "SecurityOpt": ["no-new-privileges"],
            "LogConfig": {"Type": "none", "Config": {}},
            "Tmpfs": dict.fromkeys(scratch.MOUNTS, tmpfs + ",exec"),
            "Memory": memory,
            "MemorySwap": memory,
            "NanoCpus": int(cpus * 1e9),
            "PidsLimit": manifest.limits.processes + 1,
            "Ulimits": [
                {"Name": "nofile", "Soft": limits.OPEN_FILES, "Hard": limits.OPEN_FILES},
                {"Name": "core", "Soft": 0, "Hard": 0},
            ],
            "Sysctls": {
                # The supervisor listens on a declared host's own port.
                "net.ipv4.ip_unprivileged_port_start": "0",
                # Each of these is state that would outlive a call's processes.
                "kernel.shmmni": "0",
                "kernel.msgmni": "0",
                "kernel.sem": "0 0 0 0",
                "fs.mqueue.queues_max": "0",
                "net.ipv4.tcp_max_tw_buckets": "0",
            },
        },
    }
    if runtime == GVISOR:
        # The cgroup counts the host's tasks, so the skill's limit is left to the kernel inside.
        host, tasks = spec["HostConfig"], spec["HostConfig"]["PidsLimit"]
        host["Ulimits"].append({"Name": "nproc", "Soft": tasks, "Hard": tasks})
        host["PidsLimit"] = _GVISOR_TASKS + _GVISOR_TASKS_EACH * tasks
        # gVisor ignores Docker's profile, or with --oci-seccomp misreads it and denies select(). Ours stands in.
        host["SecurityOpt"].append("seccomp=unconfined")
    return spec


def max_calls(manifest: Manifest, runtime: str) -> int:
    """gVisor lets a call signal PID 1 and open its descriptors, and it counts no inodes.

    So nothing could show that such a cell is clean again.
    """
    return 1 if runtime == GVISOR else manifest.max_calls_per_cell


@cache
def _sources() -> dict[str, Any]:
    folder = files("skillcell_worker.supervisor")
    texts = {name: (folder / f"{name}.py").read_text("utf-8") for name in _MODULES}
    return {
        # A cell whose Python is the worker's need not compile them.
        "modules": {
            name: (text, marshal.dumps(compile(text, f"<cell {name}>", "exec", dont_inherit=True, optimize=0)))
            for name, text in texts.items()
        },
        "magic": MAGIC_NUMBER,
        "library": (files("skillcell") / "skill.py").read_text("utf-8"),
    }


def boot_message(release: VerifiedRelease, equipment: Equipment) -> bytes:
    """The supervisor's code and its setup: the first bytes on a cell's stream."""
    manifest, gvisor = release.manifest, equipment.runtime == GVISOR
    setup = to_jsonable_python(
        {
            "seccomp": seccomp_filter(release.architecture, gvisor).hex(),
            "gvisor": gvisor,
            "processes": manifest.limits.processes,
            "skill_dir": SKILL_DIR,
            "packages_dir": PACKAGES_DIR,
            "doors": [PROXY, *((address, one.port) for address, one in doors(manifest))],
            "environment": equipment.environment
            | dict.fromkeys(_TRUST if equipment.certificates else (), scratch.CERTIFICATES),
            "certificates": equipment.certificates,
            "scripts": manifest.scripts,
            "imports": manifest.imports,
            "shadows": manifest.shadows,
            "preload": manifest.preload,
            "timeout_s": manifest.limits.timeout_s,
            "start_s": limits.START_S + limits.GRACE_S,
            "import_s": limits.IMPORT_S,
            "cpu_s": manifest.limits.cpu_s,
            "output_bytes": output_bytes(manifest),
            "printed_bytes": printed_bytes(manifest),
        }
    )
    # Version 4 of the format is the same in every Python that a base may have.
    message = marshal.dumps(_sources() | setup, 4)
    return wire.LENGTH.pack(len(message)) + message


def output_bytes(manifest: Manifest) -> int:
    return int(manifest.limits.output_mb * limits.MB)


def printed_bytes(manifest: Manifest) -> int:
    """What a script prints is its result."""
    return output_bytes(manifest) if manifest.scripts else limits.PRINTED_BYTES
