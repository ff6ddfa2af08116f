"""Ends a Python script as Python would, without taking apart what the supervisor had loaded.

A full finalisation writes to every object, and so copies every page that the fork shares with the supervisor.
"""

import atexit
import ctypes
import gc
import sys

_finalise = ctypes.pythonapi.Py_Exit
# C's own, which flushes what extensions have buffered.
_exit = ctypes.PyDLL(None).exit


def end(status: int, preloaded: set[str]) -> None:
    try:
        if threading := sys.modules.get("threading"):
            threading._shutdown()
        atexit._run_exitfuncs()
        # Whatever the script and its modules hold is finalised here, such as files that were left open.
        for name in {"__main__", *(sys.modules.keys() - preloaded)}:
            sys.modules.pop(name, None)
        gc.collect()
        for stream in (sys.stdout, sys.stderr, sys.__stdout__, sys.__stderr__):
            if stream:
                stream.flush()
        # Only objects of this call are listed. One that is still held, from elsewhere, may have work left to do.
        if not any(hasattr(kind, "__del__") for kind in set(map(type, gc.get_objects()))):
            _exit(status)
    finally:
        _finalise(status)
