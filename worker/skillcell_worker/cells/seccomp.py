"""The filter that a supervisor stacks on the runtime's default seccomp profile, as classic BPF.

All of a cell's processes have one uid, so without this filter a call could change
PID 1's limits and priority, which later calls inherit.
"""

import errno
import socket
import struct

# For each: its column in the tables below, and the kernel's AUDIT_ARCH constant.
ARCHITECTURES = {"amd64": (0, 0xC000003E), "arm64": (1, 0xC00000B7)}

# System call numbers on (amd64, arm64).
_DENIED = {
    "ptrace": (101, 117),
    "process_vm_readv": (310, 270),
    "process_vm_writev": (311, 271),
    "process_madvise": (440, 440),
    "kcmp": (312, 272),
    "pidfd_getfd": (438, 438),
    "io_uring_setup": (425, 425),
    "userfaultfd": (323, 282),
    "name_to_handle_at": (303, 264),
    "add_key": (248, 217),
    "request_key": (249, 218),
    "keyctl": (250, 219),
}
# Denied when their first argument is PID 1.
_NOT_ON_INIT = {
    "sched_setparam": (142, 118),
    "sched_setscheduler": (144, 119),
    "sched_setaffinity": (203, 122),
    "sched_setattr": (314, 274),
}
_PRLIMIT, _SETPRIORITY, _IOPRIO_SET, _SOCKET = (302, 261), (141, 140), (251, 30), (41, 198)
# gVisor applies neither the default profile nor the sysctls, and would allow these calls that they deny.
_DENIED_IN_GVISOR = {
    "unshare": (272, 97),
    "setns": (308, 268),
    "mount": (165, 40),
    "umount2": (166, 39),
    "pivot_root": (155, 41),
    "syslog": (103, 116),
    "bpf": (321, 280),
    "perf_event_open": (298, 241),
    "shmget": (29, 194),
    "msgget": (68, 186),
    "semget": (64, 190),
    "mq_open": (240, 180),
}
_CLONE, _CLONE3 = (56, 220), (435, 435)
# Every CLONE_NEW* flag that clone takes.
_NEW_NAMESPACES = 0x7E020000
_PRIO_PROCESS, _IOPRIO_WHO_PROCESS = 0, 1
# The socket families that are allowed, by Linux's numbers wherever the worker runs: Unix, IPv4, IPv6 and netlink.
_FAMILIES = (int(socket.AF_UNIX), 2, 10, 16)
_X32_BIT = 0x40000000

# Offsets in `struct seccomp_data`. A pid is an int, so the low half of an argument is all of it.
_NUMBER, _ARCH, _ARG0, _ARG1 = 0, 4, 16, 24

# BPF instructions.
_LOAD, _RETURN, _IF_EQUAL, _IF_AT_LEAST, _IF_ANY_BIT = 0x20, 0x06, 0x15, 0x35, 0x45
# What a filter can return. A failure carries an errno in its low bits.
_RETURN_ALLOW, _RETURN_ERRNO = 0x7FFF0000, 0x00050000
_LINUX_ENOSYS = 38


def _op(code: int, value: int, skip_if: int = 0, skip_else: int = 0) -> bytes:
    return struct.pack("<HBBI", code, skip_if, skip_else, value)


_ALLOW = _op(_RETURN, _RETURN_ALLOW)
_DENY = _op(_RETURN, _RETURN_ERRNO | errno.EPERM)
_ABSENT = _op(_RETURN, _RETURN_ERRNO | _LINUX_ENOSYS)


def _load(offset: int) -> bytes:
    return _op(_LOAD, offset)


def _when(value: int, *body: bytes) -> bytes:
    """Run `body` only if the value that was last loaded equals `value`."""
    code = b"".join(body)
    return _op(_IF_EQUAL, value, skip_else=len(code) // 8) + code


def _gvisor_rules(column: int) -> list[bytes]:
    return [
        *(_when(numbers[column], _DENY) for numbers in _DENIED_IN_GVISOR.values()),
        _when(_CLONE[column], _load(_ARG0), _op(_IF_ANY_BIT, _NEW_NAMESPACES, skip_else=1), _DENY, _ALLOW),
        # A filter cannot see clone3's flags. If clone3 seems not to exist, glibc falls back to clone.
        _when(_CLONE3[column], _ABSENT),
    ]


def seccomp_filter(architecture: str, gvisor: bool = False) -> bytes:
    column, audit_arch = ARCHITECTURES[architecture]
    unless_pid_1 = _load(_ARG1) + _when(1, _DENY) + _ALLOW
    rules = [
        # Another architecture's calls, and the x32 ABI's, have other numbers and would pass every rule below.
        _load(_ARCH) + _op(_IF_EQUAL, audit_arch, skip_if=1) + _DENY,
        _load(_NUMBER) + _op(_IF_AT_LEAST, _X32_BIT, skip_else=1) + _DENY,
        *(_when(numbers[column], _DENY) for numbers in _DENIED.values()),
        *(_when(numbers[column], _load(_ARG0), _when(1, _DENY), _ALLOW) for numbers in _NOT_ON_INIT.values()),
        # The id of any thread of PID 1 would reach it, so only 0, which means the caller itself, is allowed.
        _when(_PRLIMIT[column], _load(_ARG0), _when(0, _ALLOW), _DENY),
        # A process group or a user would include PID 1, so only single processes are allowed.
        _when(_SETPRIORITY[column], _load(_ARG0), _when(_PRIO_PROCESS, unless_pid_1), _DENY),
        _when(_IOPRIO_SET[column], _load(_ARG0), _when(_IOPRIO_WHO_PROCESS, unless_pid_1), _DENY),
        _when(_SOCKET[column], _load(_ARG0), *(_when(family, _ALLOW) for family in _FAMILIES), _DENY),
        *(_gvisor_rules(column) if gvisor else ()),
        _ALLOW,
    ]
    return b"".join(rules)
