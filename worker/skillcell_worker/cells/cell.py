"""One cell, as the worker sees it: a supervisor at the far end of a byte stream."""

import itertools
import select
import socket
import time
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field

from skillcell import limits
from skillcell.contract import SkillcellError
from skillcell.contract.errors import shorten
from skillcell.core.catalog.verification import VerifiedRelease
from skillcell_worker.cells.backend import Container
from skillcell_worker.cells.boot import boot_message
from skillcell_worker.cells.config import CellConfig, direct_listeners, max_calls, output_bytes, printed_bytes
from skillcell_worker.cells.frames import Outbox, ProtocolError, make_frames, take_frames
from skillcell_worker.supervisor import wire
from skillcell_worker.supervisor.connections import Connections

# Two endings that no supervisor reports: its stream broke, or it said nothing until the worker's own deadline.
LOST, SILENT = -1, -2

# The most reads between two looks at the clock, so that a cell that never stops sending still meets its deadline.
_MAX_READS = 256

# Takes the next bytes of a call's output files.
FileSink = Callable[[bytearray], None]
# Given the number of the listener at which a skill's connection arrived, returns a socket to the egress proxy,
# or None if the proxy has no room for it.
Connector = Callable[[int], socket.socket | None]


@dataclass(slots=True)
class CellResult:
    """What a cell sent back for one call."""

    # One of the notices in `wire`, or LOST or SILENT. None until the call has ended.
    ending: int | None = None
    flags: int = 0
    # How the call's process ended, as `os.waitpid` gives it.
    status: int = 0
    microseconds: int = 0
    # What a function returned or raised, as JSON.
    reply: bytearray = field(default_factory=bytearray)
    stdout: bytearray = field(default_factory=bytearray)
    stderr: bytearray = field(default_factory=bytearray)
    # Time that does not count against the call's timeout: an allowance for a slow import or clean-up, and the time
    # that the worker took to store its files.
    overhead_s: float = 0
    storing_s: float = 0

    @property
    def size(self) -> int:
        return len(self.reply) + len(self.stdout) + len(self.stderr)

    @property
    def ended_by_itself(self) -> bool:
        """Whether the skill returned or exited, rather than being stopped or lost."""
        return self.ending in (wire.DONE, wire.EXITED)


class Cell:
    """Boots the supervisor in a new container, and then runs calls there, one at a time.

    One thread uses a cell at a time. Only `interrupt` may be called from another.
    """

    def __init__(self, container: Container, release: VerifiedRelease, config: CellConfig) -> None:
        self.id = container.id
        self.release = release
        self.config = config
        self.calls = 0
        # How long the skill took in the latest call.
        self.last_call_s = 0.0
        self.max_calls = max_calls(release.manifest, config.runtime)
        # A spent cell takes no more calls.
        self.spent = False
        self.container = container
        self._stream = container.stream
        self._destroyed = False
        self._output_bytes = output_bytes(release.manifest)
        self._printed_bytes = printed_bytes(release.manifest)
        self._listener_count = 1 + len(direct_listeners(release.manifest))
        self._poll = select.poll()
        self._received = bytearray()
        self._result = CellResult()
        # These belong to the current call, and `call` replaces them.
        self._store: FileSink | None = None
        self._connect: Connector | None = None
        self._outbox = Outbox(1)
        self._connections = Connections(self._poll, self._outbox)
        self._last_channel = 0
        hello = self._exchange(iter([boot_message(release, config)]), limits.START_S)
        if hello.ending != wire.HELLO:
            error = self._start_failure(hello)
            self.destroy()
            raise error
        self.started_at = self.last_used = time.monotonic()

    def _start_failure(self, hello: CellResult) -> SkillcellError:
        label = self.release.manifest.label
        if hello.ending == SILENT:
            return SkillcellError("timeout", f"{label} did not start in {limits.START_S} s.", "Preload less.")
        if self.container.ran_out_of_memory():
            return SkillcellError("out_of_memory", f"{label} ran out of memory at start.", "Raise limits.memory_mb.")
        if diagnostics := self._stream.diagnostics.decode(errors="replace").strip():
            cause = shorten(diagnostics.splitlines()[-1])
            if cause.endswith(wire.NOT_GVISOR):
                message = "The policy requires gVisor, and what this worker's engine calls runsc is not (rule runtime)."
                return SkillcellError("forbidden", message, "The operator corrects its path.", rule="runtime")
            return SkillcellError("skill_failed", f"{label} could not start: {cause}", "Check its preload and base.")
        return SkillcellError("unavailable", f"The cell for {label} ended as it started.", "Try again.")

    def usable(self) -> bool:
        """False if the cell ended, or reported that it is not clean, while it was idle."""
        self._receive()
        return self._result.ending is None and not self.spent

    def call(
        self,
        request: bytes,
        files: Iterable[bytes] = (),
        store: FileSink | None = None,
        connect: Connector | None = None,
    ) -> CellResult:
        """Send a request, followed by the content of its input files, and wait for the call to end."""
        started = time.monotonic()
        if not self.calls:
            self._receive()  # The pool lends a new cell without asking `usable`, and it may have ended since its hello.
        if self._result.ending == LOST:
            self._result.flags |= wire.UNSTARTED
        pieces = itertools.chain([wire.LENGTH.pack(len(request)) + request], files)
        frames = (frame for piece in pieces for frame in make_frames(self.calls + 1, wire.CALL, piece))
        self._prepare_call(store, connect)
        try:
            # The supervisor enforces the timeout. This deadline is for a supervisor that does not answer.
            result = self._exchange(frames, self.release.manifest.limits.timeout_s + limits.GRACE_S)
            if result.ended_by_itself and self._connections.undelivered():
                self._flush_connections()
        except BaseException:
            self.interrupt()  # The cell may have only a part of its input, so it cannot serve another call.
            raise
        finally:
            self._connections.close()
            # Between calls, a cell that sends a file or opens a connection is breaking the protocol.
            self._store = self._connect = None
        self.calls += 1
        self.last_used = time.monotonic()
        elapsed = int((self.last_used - started) * 1e6)
        if result.ending in (LOST, SILENT):
            result.microseconds = elapsed
            if result.ending == LOST and not self.spent and self.container.ran_out_of_memory():
                result.flags |= wire.OUT_OF_MEMORY
            # Nothing says that the skill has stopped, so make sure of that before the call is answered.
            self.destroy()
        else:
            # The cell's own figure is untrusted, so it may not exceed the time that the worker measured.
            result.microseconds = min(result.microseconds, elapsed)
        self.last_call_s = result.microseconds / 1e6
        if result.flags & wire.SPENT or not result.ended_by_itself or self.calls >= self.max_calls:
            self.spent = True
        return result

    def _prepare_call(self, store: FileSink | None, connect: Connector | None) -> None:
        self._store = store
        self._connect = connect
        self._outbox = Outbox(self.calls + 1)
        self._connections = Connections(self._poll, self._outbox)
        self._last_channel = 0

    def _flush_connections(self) -> None:
        """Pass on to the proxy what the skill wrote just before it ended."""
        deadline = time.monotonic() + limits.LINGER_S
        self._poll.unregister(self._stream)
        while self._connections.undelivered() and (left := deadline - time.monotonic()) > 0:
            for fd, _ in self._poll.poll(left * 1000):
                self._connections.handle(fd)

    def _exchange(self, outgoing: Iterator[bytes], seconds: float) -> CellResult:
        """Send and receive together until the supervisor reports an ending, so that neither side blocks the other."""
        result = self._result
        deadline = time.monotonic() + seconds
        unsent = memoryview(next(outgoing))
        while result.ending is None:
            try:
                # The request goes first, and then whatever the call's connections have to send.
                while unsent := unsent or memoryview(next(outgoing, b"") or self._outbox.take()):
                    unsent = unsent[self._stream.send(unsent) :]
            except BlockingIOError:
                pass
            except OSError:
                # Stop sending, but still read what the cell said before it closed.
                unsent = memoryview(b"")
                outgoing = iter(())
            left = deadline + result.overhead_s + result.storing_s - time.monotonic()
            if left <= 0:
                result.ending = SILENT
                break
            self._poll.register(self._stream, (select.POLLIN | select.POLLOUT) if unsent else select.POLLIN)
            for fd, _ in self._poll.poll(left * 1000):
                if fd in self._connections.by_fd:
                    self._connections.handle(fd)
            self._receive()
        if unsent:
            self.spent = True  # Half of a frame is on the stream, so no other frame can follow.
        self._result = CellResult()
        return result

    def _receive(self) -> None:
        """Handle what the cell has sent so far, up to the end of the current call."""
        result = self._result
        try:
            self._handle_frames()
            for _ in range(_MAX_READS):
                if result.ending is not None:
                    break
                self._stream.receive_into(self._received)
                self._handle_frames()
        except BlockingIOError:
            pass
        except OSError:
            result.ending = LOST

    def _handle_frames(self) -> None:
        result = self._result
        if result.ending is not None:
            return
        for call, channel, payload in take_frames(self._received):
            if call != self.calls + 1:
                raise ProtocolError("a frame of another call")
            if channel == wire.CONTROL:
                notice, result.flags, result.status, result.microseconds = wire.NOTICE.unpack(payload)
                if notice != wire.BUSY:
                    result.ending = notice
                    return
                result.overhead_s = limits.IMPORT_S
            elif channel == wire.CALL and len(result.reply) + len(payload) <= self._output_bytes:
                result.reply += payload
            elif channel == wire.STDOUT and len(result.stdout) + len(payload) <= self._printed_bytes:
                result.stdout += payload
            elif channel == wire.STDERR and len(result.stderr) + len(payload) <= self._printed_bytes:
                result.stderr += payload
            elif channel == wire.FILES and self._store:
                started = time.monotonic()
                self._store(payload)
                result.storing_s += time.monotonic() - started
            elif channel == wire.CONNECT and self._connect and len(payload) == wire.OPENED.size:
                self._open_connection(self._connect, *wire.OPENED.unpack(payload))
            elif channel >= wire.FIRST_CONNECTION and self._connect:
                self._connections.deliver(channel, memoryview(payload))
            else:
                raise ProtocolError("a frame past its channel's cap")

    def _open_connection(self, connect: Connector, channel: int, listener: int) -> None:
        lowest = max(self._last_channel + 1, wire.FIRST_CONNECTION)
        if not lowest <= channel < wire.RESET or listener >= self._listener_count:
            raise ProtocolError("a connection that no supervisor would announce")
        self._last_channel = channel
        # Twice the supervisor's limit, because the worker's end of a connection can outlast the supervisor's.
        if len(self._connections.by_fd) < 2 * wire.MAX_CONNECTIONS and (proxied := connect(listener)):
            self._connections.open(channel, proxied)
        else:
            self._outbox.send(channel | wire.RESET)

    def resize(self, memory_mb: int) -> bool:
        """Change the memory limit of an idle cell. False if that failed, or killed the cell."""
        if not self.container.resize(memory_mb):
            return False
        return self.usable()

    def interrupt(self) -> None:
        """End the cell, and with it any call that is running there."""
        self.spent = True
        self._stream.shutdown()

    def destroy(self) -> None:
        if not self._destroyed:
            self._destroyed = True
            self.interrupt()
            self.container.remove()
