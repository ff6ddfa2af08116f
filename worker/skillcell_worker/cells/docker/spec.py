"""The container that a cell runs in, as a pure function of a verified release."""

from typing import Any

from skillcell import limits
from skillcell.contract.manifest import MANIFEST_LABEL
from skillcell.core.catalog.verification import VerifiedRelease
from skillcell_worker.cells import boot
from skillcell_worker.cells.config import GVISOR, host_aliases
from skillcell_worker.supervisor import scratch

OWNER_LABEL = "dev.skillcell.worker"

# The tasks that gVisor needs on the host: some for itself, and more for each process of the cell.
_GVISOR_OWN_TASKS = 2048
_GVISOR_TASKS_PER_PROCESS = 4


def container_spec(
    release: VerifiedRelease, image: str, owner: str, host_cpus: int, runtime: str = "runc"
) -> dict[str, Any]:
    """The body of the engine's create request. It sets every field that an image could otherwise choose."""
    manifest = release.manifest
    memory = manifest.limits.memory_mb * limits.MB
    cpus = min(manifest.limits.cpus, host_cpus)
    tmpfs = f"rw,nosuid,nodev,mode=1777,size={manifest.limits.scratch}m,nr_inodes={limits.SCRATCH_INODES}"
    spec: dict[str, Any] = {
        "Image": image,
        "Entrypoint": list(boot.COMMAND),
        "Cmd": [],
        "User": "65534:65534",
        "WorkingDir": "/",
        "Hostname": "cell",
        "Env": [f"{name}={value}" for name, value in boot.environment(cpus).items()],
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
            "ExtraHosts": sorted(f"{host}:{address}" for host, address in host_aliases(manifest).items()),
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
            # On cgroup v2 the runtime converts this to `cpu.weight`: to 39 or to 100 by its version, where 100 is the
            # default. So a cell never outweighs a service.
            "CpuShares": limits.CPU_WEIGHT,
            # One more for the supervisor.
            "PidsLimit": manifest.limits.processes + 1,
            "Ulimits": [
                {"Name": "nofile", "Soft": limits.OPEN_FILES, "Hard": limits.OPEN_FILES},
                {"Name": "core", "Soft": 0, "Hard": 0},
            ],
            "Sysctls": {
                # The supervisor listens on a declared host's own port.
                "net.ipv4.ip_unprivileged_port_start": "0",
                # These turn off shared memory, queues, semaphores and closed sockets, which would outlive a call.
                "kernel.shmmni": "0",
                "kernel.msgmni": "0",
                "kernel.sem": "0 0 0 0",
                "fs.mqueue.queues_max": "0",
                "net.ipv4.tcp_max_tw_buckets": "0",
            },
        },
    }
    if runtime == GVISOR:
        # The cgroup counts gVisor's tasks on the host, so gVisor's own kernel enforces the skill's limit instead.
        host = spec["HostConfig"]
        tasks = host["PidsLimit"]
        host["Ulimits"].append({"Name": "nproc", "Soft": tasks, "Hard": tasks})
        host["PidsLimit"] = _GVISOR_OWN_TASKS + _GVISOR_TASKS_PER_PROCESS * tasks
        # gVisor ignores Docker's seccomp profile, or with --oci-seccomp misreads it and denies select(). The
        # supervisor's own filter takes its place.
        host["SecurityOpt"].append("seccomp=unconfined")
    return spec
