"""Protects PID 1 from a call's processes, which run as the same user in the same container."""

import _signal  # type: ignore[import-not-found]
import ctypes
import os

from .wire import NOT_GVISOR

_SET_DUMPABLE, _GET_SECCOMP, _SET_SECCOMP, _FILTER_MODE = 4, 21, 22, 2

_prctl = ctypes.CDLL(None, use_errno=True).prctl
_prctl.argtypes = [ctypes.c_int] + [ctypes.c_ulong] * 4


class _Program(ctypes.Structure):
    _fields_ = (("length", ctypes.c_ushort), ("filter", ctypes.c_char_p))


def _control(option: int, first: int = 0, second: int = 0) -> int:
    result: int = _prctl(option, first, second, 0, 0)
    if result < 0:
        raise OSError(ctypes.get_errno(), f"prctl({option}) failed")
    return result


def confine(seccomp_filter: bytes, gvisor: bool) -> None:
    """Hide PID 1's memory and descriptors, and add our seccomp filter to the runtime's own."""
    if os.getpid() != 1 or os.getuid() == 0:
        raise RuntimeError("the supervisor must be PID 1, and not root")
    # An operator can give any runtime the name runsc, but only gVisor has this file.
    if gvisor and not os.path.exists("/proc/sentry-meminfo"):
        raise RuntimeError(NOT_GVISOR)
    if not gvisor and _control(_GET_SECCOMP) != _FILTER_MODE:
        raise RuntimeError("the engine applied no seccomp profile")
    _control(_SET_DUMPABLE, 0)
    program = _Program(len(seccomp_filter) // 8, seccomp_filter)
    _control(_SET_SECCOMP, _FILTER_MODE, ctypes.addressof(program))


def exit_after(seconds: int) -> None:
    """Exit unless `drop_handlers` is called within that time."""
    _signal.signal(_signal.SIGALRM, lambda *_: os._exit(1))
    _signal.alarm(seconds)


def drop_handlers() -> None:
    """The kernel delivers to PID 1 only the signals that it has handlers for. With none, no call can signal it."""
    _signal.alarm(0)
    for number in _signal.valid_signals() - {_signal.SIGKILL, _signal.SIGSTOP}:
        if callable(_signal.getsignal(number)):
            _signal.signal(number, _signal.SIG_DFL)


def restore_defaults() -> None:
    """Make a fork like any other Python process. It must have closed PID 1's descriptors first."""
    # A call can change its session's scheduling priority, which would outlive it if PID 1 shared that session.
    os.setsid()
    _control(_SET_DUMPABLE, 1)
    _signal.signal(_signal.SIGINT, _signal.default_int_handler)
