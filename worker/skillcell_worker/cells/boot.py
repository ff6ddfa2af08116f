"""How a supervisor starts, on any backend: PID 1's command and environment, and the first message that it reads.

No image contains the supervisor. PID 1 begins as a few lines that read it from the stream, so that upgrading Skillcell
republishes nothing.
"""

import marshal
import math
from functools import cache
from importlib.resources import files
from importlib.util import MAGIC_NUMBER
from typing import Any

from pydantic_core import to_jsonable_python

from skillcell import limits
from skillcell.contract.manifest import PACKAGES_DIR, SKILL_DIR
from skillcell.core.catalog.verification import VerifiedRelease
from skillcell_worker.cells.config import GVISOR, PROXY, CellConfig, direct_listeners, output_bytes, printed_bytes
from skillcell_worker.cells.seccomp import seccomp_filter
from skillcell_worker.supervisor import scratch, wire

# The supervisor's modules, each after those that it imports.
_MODULES = (
    *("wire", "codec", "setup", "relay", "confine", "meters", "scratch", "transfer", "listeners", "connections"),
    *("monitor", "preload", "function", "finalise", "script", "process", "main"),
)

# The variables by which the usual clients find their certificate authorities.
_CA_VARIABLES = ("SSL_CERT_FILE", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE", "NODE_EXTRA_CA_CERTS", "GIT_SSL_CAINFO")
_PROXY_VARIABLES = ("http_proxy", "https_proxy", "HTTP_PROXY", "HTTPS_PROXY")

# Reads the boot message, builds the package `_cell` from its modules, and runs the last one's `main`.
_LOADER = """
import _frozen_importlib_external as importing, marshal, os, select, sys
def read(count):
    data = b""
    while len(data) < count:
        ready = select.select([0], [], [], 60)[0]
        part = os.read(0, count - len(data)) if ready else b""
        if not part:
            sys.exit()
        data += part
    return data
boot = marshal.loads(read(int.from_bytes(read(4), "big")))
package = sys.modules["_cell"] = type(sys)("_cell")
package.__path__ = []
same_python = boot.pop("magic") == importing.MAGIC_NUMBER
for name, (source, compiled) in boot.pop("modules").items():
    module = sys.modules["_cell." + name] = vars(package)[name] = type(sys)("_cell." + name)
    module.__package__ = "_cell"
    code = marshal.loads(compiled) if same_python else compile(source, "<cell " + name + ">", "exec", optimize=2)
    exec(code, vars(module))
module.main(boot)
"""

COMMAND = ("python3", "-I", "-S", "-B", "-X", "utf8", "-c", _LOADER)


def environment(cpus: float) -> dict[str, str]:
    """PID 1's environment, which the skill inherits. It has no secret: those are in the boot message."""
    return {
        # The skill's packages come last, so that none of them can supply the Python that runs as PID 1.
        "PATH": f"/usr/local/bin:/usr/bin:/bin:{PACKAGES_DIR}/bin",
        "PYTHONPATH": f"{SKILL_DIR}:{PACKAGES_DIR}",
        "PYTHONDONTWRITEBYTECODE": "1",
        "SKILL_DIR": SKILL_DIR,
        "HOME": scratch.HOME,
        "USER": "nobody",
        "PYTHONUTF8": "1",
        "LANG": "C.UTF-8",
        **dict.fromkeys(_PROXY_VARIABLES, "http://{}:{}".format(*PROXY)),
        # Numeric libraries would otherwise start a thread for each core of the host.
        "OMP_NUM_THREADS": str(math.ceil(cpus)),
        "OPENBLAS_NUM_THREADS": str(math.ceil(cpus)),
    }


@cache
def _sources() -> dict[str, Any]:
    """The supervisor's code. A cell whose Python is the worker's uses the bytecode, and any other the source."""
    modules = {}
    for name in _MODULES:
        source = (files("skillcell_worker.supervisor") / f"{name}.py").read_text("utf-8")
        # Level 2 leaves the docstrings out of PID 1's memory.
        code = compile(source, f"<cell {name}>", "exec", dont_inherit=True, optimize=2)
        modules[name] = (source, marshal.dumps(code))
    return {"modules": modules, "magic": MAGIC_NUMBER, "library": (files("skillcell") / "skill.py").read_text("utf-8")}


def boot_message(release: VerifiedRelease, config: CellConfig) -> bytes:
    """The first bytes on a cell's stream: the supervisor's code, and the fields of its `Setup`."""
    manifest = release.manifest
    gvisor = config.runtime == GVISOR
    skill_environment = dict(config.environment)
    if config.certificates:
        skill_environment |= dict.fromkeys(_CA_VARIABLES, scratch.CERTIFICATES)
    direct = [(address, destination.port) for address, destination in direct_listeners(manifest)]
    setup = to_jsonable_python(
        {
            "seccomp": seccomp_filter(release.architecture, gvisor).hex(),
            "gvisor": gvisor,
            "processes": manifest.limits.processes,
            "skill_dir": SKILL_DIR,
            "packages_dir": PACKAGES_DIR,
            "listeners": [PROXY, *direct],
            "environment": skill_environment,
            "certificates": config.certificates,
            "runs_command": manifest.traits.runs_command,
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
    # Version 4 of marshal's format is the same in every Python that a base image may have.
    message = marshal.dumps(_sources() | setup, 4)
    return wire.LENGTH.pack(len(message)) + message
