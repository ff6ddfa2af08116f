"""The program of a helper process: it calls each function that the dispatcher sends, and sends back the outcome."""

import fcntl
import gc
import os
import pickle
import resource
import signal
import sys
import time
import traceback
from contextlib import suppress
from multiprocessing.connection import Connection

from skillcell import limits
from skillcell.contract import SkillcellError

_NICENESS = 10
# Python seldom gives memory back, so a process that has grown past this is replaced.
_RETIRE_BYTES = 200 * limits.MB


def serve(connection: Connection, cpu_s: float, memory_bytes: int) -> None:
    os.nice(_NICENESS)
    _end_with_parent()
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    # macOS refuses this limit.
    with suppress(ValueError):
        resource.setrlimit(resource.RLIMIT_AS, (memory_bytes, memory_bytes))
    # JSON has no cycles, and looking for them takes longer than parsing it does. Other garbage counts
    # towards the size at which the process is replaced.
    gc.disable()
    while True:
        _answer(connection, cpu_s)


def _answer(connection: Connection, cpu_s: float) -> None:
    function, arguments = pickle.loads(connection.recv_bytes())
    started = time.process_time()
    # The signal has no handler, so it ends the process even in the middle of native code.
    signal.setitimer(signal.ITIMER_PROF, cpu_s)
    try:
        outcome, value = "returned", function(*arguments)
    except SkillcellError as refusal:
        outcome, value = "refused", refusal.error
    except MemoryError:
        # As native code does when it runs out.
        os.abort()
    except Exception as error:
        # Without its message, which could quote a sensitive argument.
        outcome, value = "failed", "".join([*traceback.format_tb(error.__traceback__), type(error).__name__])
    signal.setitimer(signal.ITIMER_PROF, 0)
    retire = outcome == "failed" or _resident_bytes() > _RETIRE_BYTES
    connection.send_bytes(pickle.dumps((outcome, value, time.process_time() - started, retire)))


def _resident_bytes() -> int:
    with suppress(FileNotFoundError), open("/proc/self/statm") as sizes:
        return int(sizes.read().split()[1]) * resource.getpagesize()
    # On macOS this is in bytes. On Linux it would start at the dispatcher's own peak.
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss


def _end_with_parent() -> None:
    """Standard input is a pipe that nobody writes to. When it closes, Linux sends SIGIO, which ends the process."""
    fcntl.fcntl(sys.stdin, fcntl.F_SETOWN, os.getpid())
    fcntl.fcntl(sys.stdin, fcntl.F_SETFL, os.O_ASYNC)


if __name__ == "__main__":
    with suppress(EOFError, ConnectionError):
        serve(Connection(int(sys.argv[1])), float(sys.argv[2]), int(sys.argv[3]))
