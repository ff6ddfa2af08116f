"""The errors for a call that a limit ended, and hints for the system calls that a cell denies."""

import errno
import os
import socket

from skillcell import limits
from skillcell.contract import SkillcellError
from skillcell.contract.manifest import Manifest
from skillcell.core.queue.failures import outcome_unknown
from skillcell_worker.cells.cell import LOST, SILENT, CellResult
from skillcell_worker.supervisor import wire

NO_NETWORK = "A cell has no network of its own. It reaches only the hosts under permissions.network."
DENIALS = {
    errno.EROFS: "Only the working folder, the home folder and /tmp are writable.",
    errno.EPERM: "The sandbox denies that system call.",
    errno.EACCES: "The skill runs as an unprivileged user.",
    errno.EMFILE: f"A process may hold {limits.OPEN_FILES} open files.",
    errno.ENETUNREACH: NO_NETWORK,
    socket.EAI_AGAIN: NO_NETWORK,
    socket.EAI_NONAME: NO_NETWORK,
}


def past_limit(manifest: Manifest, code: str, what: str, setting: str) -> SkillcellError:
    return SkillcellError(code, f"{manifest.name} {what}.", f"Give it less to do, or raise limits.{setting}.")


def scratch_full(manifest: Manifest) -> SkillcellError:
    what = f"filled its {manifest.limits.scratch} MB or {limits.SCRATCH_INODES} files of scratch space"
    return past_limit(manifest, "scratch_full", what, "scratch_mb")


def exit_code(result: CellResult) -> int:
    """The exit code as a shell gives it, which is 128 plus the signal for a process that was killed."""
    return os.WEXITSTATUS(result.status) if os.WIFEXITED(result.status) else 128 + os.WTERMSIG(result.status)


def how_it_ended(result: CellResult) -> str:
    if os.WIFEXITED(result.status):
        return f"exited with code {exit_code(result)}"
    return f"was killed by signal {os.WTERMSIG(result.status)}"


def raise_if_stopped(manifest: Manifest, result: CellResult) -> None:
    """Raise the error for the limit or the loss that ended the call, if one did."""
    allowed = manifest.limits
    if result.flags & wire.OUT_OF_MEMORY:
        raise past_limit(manifest, "out_of_memory", f"used more than its {allowed.memory_mb} MB of memory", "memory_mb")
    if result.flags & wire.OUT_OF_PROCESSES:
        what = f"tried to run over {allowed.processes} processes or threads"
        raise past_limit(manifest, "process_limit", what, "processes")
    if result.flags & wire.SCRATCH_FULL:
        raise scratch_full(manifest)
    if result.ending == wire.TIMEOUT and result.flags & wire.UNSTARTED:
        message = f"{manifest.name} took longer than {limits.IMPORT_S} s to import."
        raise SkillcellError("timeout", message, "Do less at import, or preload its packages.")
    if result.ending in (wire.TIMEOUT, SILENT):
        raise past_limit(manifest, "timeout", f"was stopped after {allowed.timeout_s:g} s", "timeout_s")
    if result.ending == wire.CPU_SPENT:
        raise past_limit(manifest, "cpu_limit", f"used more than its {allowed.cpu_s:g} s of CPU time", "cpu_s")
    if result.ending == wire.OUTPUT_FLOOD:
        raise past_limit(manifest, "output_too_large", f"returned more than {allowed.output_mb:g} MB", "output_mb")
    if result.ending == LOST and result.flags & wire.UNSTARTED:
        raise SkillcellError("unavailable", f"{manifest.name} did not run: its cell was lost.", "Try again.")
    if result.ending == LOST:
        raise outcome_unknown(manifest.name, "Its cell was lost")
