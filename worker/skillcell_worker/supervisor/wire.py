"""The frames that pass between worker and supervisor."""

import struct

# Call number, channel, length. The number keeps the tail of one call out of the next.
HEADER = struct.Struct("!IHI")
CHUNK = 64 * 1024

# Channels. Only the supervisor writes CONTROL; the others wrap whatever the skill's process wrote.
CONTROL, CALL, STDOUT, STDERR, FILES, CONNECT, FIRST_STREAM = range(7)

# Each connection of a call has a channel of its own, announced on CONNECT with its door. These bits mark an
# empty frame as room for more, or as a broken connection.
OPENED = struct.Struct("!HH")
RESET, CREDIT = 0x4000, 0x8000
OPEN_STREAMS = 128

# A CONTROL frame: notice, flags, wait status, microseconds.
NOTICE = struct.Struct("!BHiQ")

# Notices. All from DONE on end a call.
HELLO, BUSY, DONE, EXITED, TIMEOUT, CPU_SPENT, OUTPUT_FLOOD, DIRTY = range(8)

# Flags
UNSTARTED = 1  # the skill never got its input
OUT_OF_MEMORY = 2
OUT_OF_PROCESSES = 4
SCRATCH_FULL = 8
TRUNCATED = 16
SPENT = 32  # the cell takes no more calls

# The last words of a supervisor that refuses its runtime.
NOT_GVISOR = "this kernel is not gVisor"

# What a call's process tells the supervisor, one byte each.
READY, FINISHED = b"r", b"f"

# The length before a request on CALL, and before each file's header on FILES. The files' bytes follow those.
LENGTH = struct.Struct("!I")
PATH_CHARS = 1024
