"""The frames that pass between worker and supervisor."""

import struct

# A frame's header: call number, channel, length. The number keeps late frames of one call out of the next.
HEADER = struct.Struct("!IHI")
# The largest payload of a frame.
CHUNK = 64 * 1024

# Channels. CONTROL and CONNECT carry the supervisor's own words, and the others wrap what a call's process wrote.
# CALL carries the request one way and a function's reply the other.
CONTROL, CALL, STDOUT, STDERR, FILES, CONNECT, FIRST_CONNECTION = range(7)

# Each connection has a channel of its own. A CONNECT frame announces that channel, and the number of its listener.
OPENED = struct.Struct("!HH")
# Bits that are added to a connection's channel in an empty frame: it has broken, or there is room for another chunk.
RESET, CREDIT = 0x4000, 0x8000
MAX_CONNECTIONS = 128

# A CONTROL frame: notice, flags, wait status, microseconds.
NOTICE = struct.Struct("!BHiQ")

# Notices. HELLO: the cell has started. BUSY: an import or a clean-up needs more time. The others end a call.
# DONE: a function returned. EXITED: the process ended in any other way. DIRTY: the last call could not be cleaned up.
HELLO, BUSY, DONE, EXITED, TIMEOUT, CPU_SPENT, OUTPUT_FLOOD, DIRTY = range(8)

# Flags of a notice.
UNSTARTED = 1  # the skill never got its input
OUT_OF_MEMORY = 2
OUT_OF_PROCESSES = 4
SCRATCH_FULL = 8
TRUNCATED = 16  # stdout or stderr was cut at its limit
SPENT = 32  # the cell takes no more calls

# How the error ends with which a supervisor refuses a runtime that is only named gVisor.
NOT_GVISOR = "this kernel is not gVisor"

# What a call's process tells the supervisor: that it waits for its request, and that its function has returned.
READY, FINISHED = b"r", b"f"

# The length before a request on CALL, and before each file's header on FILES. The files' bytes follow those.
LENGTH = struct.Struct("!I")
PATH_CHARS = 1024
