"""Ends a Python script as Python would.

A full finalisation writes to every object, and so copies every page that the fork shares with the supervisor. It is
skipped when no object could have anything left to do.
"""

import atexit
import ctypes
import gc
import io
import sys

_finalise = ctypes.pythonapi.Py_Exit
# The C library's `exit`, which flushes what extensions have buffered.
_exit = ctypes.PyDLL(None).exit
# The standard extensions whose objects write to a file when they are freed, although they have no `__del__`.
_DATABASE_MODULES = {"_sqlite3", "_dbm", "_gdbm"}


class Sentinel:
    """Made before a script runs. If `gc` does not list it afterwards, the script has hidden objects by freezing."""


def _needs_finalising(sentinel: Sentinel) -> bool:
    # The supervisor's objects are frozen, so only this call's are listed.
    objects = gc.get_objects()
    types = set(map(type, objects))
    if type(sentinel) not in types:
        return True
    with_finaliser = {one for one in types if hasattr(one, "__del__")}
    if not with_finaliser:
        return False
    # A closed file has nothing left to do.
    return any(type(one) in with_finaliser and not (isinstance(one, io.IOBase) and one.closed) for one in objects)


def exit_script(sentinel: Sentinel, status: int, has_packages: bool) -> None:
    """Exit with `status`. Installed packages may depend on a full finalisation, so with any it is never skipped."""
    try:
        if threading := sys.modules.get("threading"):
            threading._shutdown()
        atexit._run_exitfuncs()
        if not (has_packages or _DATABASE_MODULES & sys.modules.keys() or _needs_finalising(sentinel)):
            for stream in filter(None, (sys.stdout, sys.stderr, sys.__stdout__, sys.__stderr__)):
                stream.flush()
            _exit(status)
    finally:
        # A frozen module that holds one of the script's classes would keep all of its globals alive.
        gc.unfreeze()
        _finalise(status)
