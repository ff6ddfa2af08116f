"""Ends a Python script as Python would.

A full finalisation writes to every object, and so copies every page that the fork shares with the supervisor. It is
left out when nothing could come of it.
"""

import atexit
import ctypes
import gc
import io
import sys

_finalise = ctypes.pythonapi.Py_Exit
# C's own, which flushes what extensions have buffered.
_exit = ctypes.PyDLL(None).exit
# The standard extensions whose objects finish a file when they go, with no `__del__` to show for it.
_STORES = {"_sqlite3", "_dbm", "_gdbm"}


class Mark:
    """Made before the script runs. If it cannot be found afterwards, the script has frozen objects too."""


def _unfinished(mark: Mark) -> bool:
    # The supervisor's objects are frozen, so only this call's are listed.
    objects = gc.get_objects()
    if type(mark) not in (listed := set(map(type, objects))):
        return True
    kinds = {kind for kind in listed if hasattr(kind, "__del__")}
    return any(type(one) in kinds and not (isinstance(one, io.IOBase) and one.closed) for one in objects if kinds)


def end(mark: Mark, status: int, packages: bool) -> None:
    """Nothing is assumed of installed `packages`."""
    try:
        if threading := sys.modules.get("threading"):
            threading._shutdown()
        atexit._run_exitfuncs()
        if not (packages or _STORES & sys.modules.keys() or _unfinished(mark)):
            for stream in filter(None, (sys.stdout, sys.stderr, sys.__stdout__, sys.__stderr__)):
                stream.flush()
            _exit(status)
    finally:
        # A frozen module that holds one of the script's classes would keep all of its globals alive.
        gc.unfreeze()
        _finalise(status)
