"""A large file in and out, and how much memory that costs the dispatcher and the worker."""

import os
from pathlib import Path

from benchmarks.measure import once, print_table

COPY = {"scripts/copy.py": "import shutil; shutil.copyfile('in.bin', 'out.bin')"}


def _memory_mb(pid, field):
    line = next(line for line in Path(f"/proc/{pid}/status").read_text().splitlines() if line.startswith(field))
    return int(line.split()[1]) / 1024


def run(stack):
    tenant, rows = stack.tenant("files"), []
    tenant.publish("copy", None, COPY, limits={"memory_mb": 2400, "timeout_s": 120})
    source, client = tenant.folder / "in.bin", tenant.client()
    pids = [stack.pids(role)[0] for role in ("dispatcher", "worker")]

    def round_trip():
        (file,) = client.call("copy", {"script": "scripts/copy.py"}, files=[source], wait_s=120).files
        assert client.save(file, tenant.folder).stat().st_size == source.stat().st_size

    source.write_bytes(b"warm")
    round_trip()
    for size_mb in (50, 500):
        source.write_bytes(os.urandom(size_mb << 20))
        before = [_memory_mb(pid, "VmRSS") for pid in pids]
        for pid in pids:
            Path(f"/proc/{pid}/clear_refs").write_text("5")  # Resets the peak.
        seconds = once(round_trip) / 1000
        rows.append(
            (size_mb, seconds, *(_memory_mb(pid, "VmHWM") - was for pid, was in zip(pids, before, strict=True)))
        )
    print_table(("file MB", "upload, call and download, s", "dispatcher's peak grew, MB", "worker's, MB"), rows)
