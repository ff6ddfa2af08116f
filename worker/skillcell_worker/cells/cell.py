"""One cell, as the worker sees it."""

import itertools
import select
import socket
import ssl
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field

from skillcell import limits
from skillcell.contract import SkillcellError
from skillcell.contract.errors import shorten
from skillcell.core.catalog.verification import VerifiedRelease
from skillcell_worker.cells import spec
from skillcell_worker.cells.engine import Engine
from skillcell_worker.cells.equipment import Equipment, doors
from skillcell_worker.cells.frames import Outbox, Parser, ProtocolError, frame
from skillcell_worker.supervisor import wire
from skillcell_worker.supervisor.streams import Streams

# Endings that the worker finds for itself, beside the supervisor's notices.
LOST, SILENT = -1, -2

# Reads between two looks at the clock, so that a cell that never stops sending still meets its deadline.
_READS = 256
_WOULD_BLOCK = (BlockingIOError, ssl.SSLWantReadError, ssl.SSLWantWriteError)


@dataclass(slots=True)
class Run:
    """What came back for one call."""

    ending: int | None = None
    flags: int = 0
    status: int = 0
    microseconds: int = 0
    result: bytearray = field(default_factory=bytearray)
    stdout: bytearray = field(default_factory=bytearray)
    stderr: bytearray = field(default_factory=bytearray)
    # Importing or cleaning up is taking a while, and does not count against the call's timeout.
    busy: bool = False
    # Takes the bytes of the call's files. Its time does not count either.
    store: Callable[[bytearray], None] | None = None
    storing_s: float = 0
    # Gives the far end of a connection that arrived at a door.
    connect: Callable[[int], socket.socket] | None = None


class Cell:
    def __init__(
        self, engine: Engine, release: VerifiedRelease, image: str, equipment: Equipment | None = None
    ) -> None:
        self.release, self.equipment = release, equipment or Equipment()
        self.calls, self.max_calls = 0, spec.max_calls(release.manifest, self.equipment.runtime)
        self.spent = False
        self._engine = engine
        self._parser = Parser()
        self._run = Run()
        self._output_bytes, self._printed_bytes = (
            spec.output_bytes(release.manifest),
            spec.printed_bytes(release.manifest),
        )
        self.id, self._socket, self._attached = engine.start(
            spec.container_spec(release, image, engine.owner, engine.cpus, self.equipment.runtime)
        )
        self._socket.setblocking(False)
        self._poll = select.poll()
        self._doors, self._channel = 1 + len(doors(release.manifest)), 0
        self._outbox = Outbox(1)
        self._streams = Streams(self._poll, self._outbox)
        hello = self._exchange(iter([spec.boot_message(release, self.equipment)]), limits.START_S)
        if hello.ending != wire.HELLO:
            error = self._start_failure(hello)
            self.destroy()
            raise error
        self.born = self.used = time.monotonic()

    def _start_failure(self, hello: Run) -> SkillcellError:
        label = self.release.manifest.label
        if hello.ending == SILENT:
            return SkillcellError("timeout", f"{label} did not start in {limits.START_S} s.", "Preload less.")
        if self._engine.ran_out_of_memory(self.id):
            return SkillcellError("out_of_memory", f"{label} ran out of memory at start.", "Raise limits.memory_mb.")
        if last_words := self._parser.diagnostics.decode(errors="replace").strip():
            cause = shorten(last_words.splitlines()[-1])
            if cause.endswith(wire.NOT_GVISOR):
                message = "The policy requires gVisor, and what this worker's engine calls runsc is not (rule runtime)."
                return SkillcellError("forbidden", message, "The operator corrects its path.", rule="runtime")
            return SkillcellError("skill_failed", f"{label} could not start: {cause}", "Check its preload and base.")
        return SkillcellError("unavailable", f"The cell for {label} ended as it started.", "Try again.")

    def usable(self) -> bool:
        """False if the cell ended or gave up while it waited."""
        self._receive()
        return self._run.ending is None and not self.spent

    def call(
        self,
        request: bytes,
        files: Iterable[bytes] = (),
        store: Callable[[bytearray], None] | None = None,
        connect: Callable[[int], socket.socket] | None = None,
    ) -> Run:
        started = time.monotonic()
        if not self.calls:
            self._receive()  # A new cell is handed out without `usable`, and may have ended since its hello.
        if self._run.ending == LOST:
            self._run.flags |= wire.UNSTARTED
        pieces = itertools.chain([wire.LENGTH.pack(len(request)) + request], files)
        frames = (one for piece in pieces for one in frame(self.calls + 1, wire.CALL, piece))
        self._run.store, self._run.connect = store, connect
        self._outbox, self._channel = Outbox(self.calls + 1), 0
        self._streams = Streams(self._poll, self._outbox)
        try:
            # The supervisor enforces the timeout. This deadline is for a supervisor that does not answer.
            run = self._exchange(frames, self.release.manifest.limits.timeout_s + limits.GRACE_S)
            if run.ending in (wire.DONE, wire.EXITED) and self._streams.undelivered():
                self._linger()
        except BaseException:
            self.interrupt()  # It has half of its input.
            raise
        finally:
            self._streams.close()
        self.calls += 1
        self.used = time.monotonic()
        # A cell's own figure is believed only within what the worker saw.
        elapsed = int((self.used - started) * 1e6)
        run.microseconds = elapsed if run.ending in (LOST, SILENT) else min(run.microseconds, elapsed)
        if run.ending in (LOST, SILENT):
            if run.ending == LOST and not self.spent and self._engine.ran_out_of_memory(self.id):
                run.flags |= wire.OUT_OF_MEMORY
            # Nothing says that the skill has stopped, so make sure before the call is answered.
            self.destroy()
        if run.flags & wire.SPENT or run.ending not in (wire.DONE, wire.EXITED) or self.calls >= self.max_calls:
            self.spent = True
        return run

    def _linger(self) -> None:
        deadline = time.monotonic() + limits.LINGER_S
        self._poll.unregister(self._socket)
        while self._streams.undelivered() and (left := deadline - time.monotonic()) > 0:
            for fd, _ in self._poll.poll(left * 1000):
                self._streams.handle(fd)

    def _exchange(self, outgoing: Iterator[bytes], seconds: float) -> Run:
        """Sends and receives at once, so that neither side can block the other."""
        run, deadline = self._run, time.monotonic() + seconds
        unsent = memoryview(next(outgoing))
        while run.ending is None:
            try:
                while unsent := unsent or memoryview(next(outgoing, b"") or self._outbox.take()):
                    unsent = unsent[self._socket.send(unsent) :]
            except _WOULD_BLOCK:
                pass
            except OSError:
                unsent, outgoing = memoryview(b""), iter(())  # What the cell said before it closed is still to be read.
            left = deadline + run.busy * limits.IMPORT_S + run.storing_s - time.monotonic()
            if left <= 0:
                run.ending = SILENT
                break
            self._poll.register(self._socket, select.POLLIN | (select.POLLOUT if unsent else 0))
            for fd, _ in self._poll.poll(left * 1000):
                if fd in self._streams.by_fd:
                    self._streams.handle(fd)
            self._receive()
        if unsent:
            self.spent = True  # Half a frame is on the stream.
        self._run = Run()
        return run

    def _receive(self) -> None:
        run = self._run
        try:
            self._take_frames()
            for _ in range(_READS):
                if run.ending is not None:
                    break
                data = self._socket.recv(4 * wire.CHUNK)
                if not data:
                    raise ConnectionError
                self._parser.feed(data)
                self._take_frames()
        except _WOULD_BLOCK:
            pass
        except (OSError, ProtocolError):
            run.ending = LOST

    def _take_frames(self) -> None:
        run = self._run
        if run.ending is not None:
            return
        for call, channel, payload in self._parser.frames():
            if call != self.calls + 1:
                raise ProtocolError("a frame of another call")
            if channel == wire.CONTROL:
                notice, run.flags, run.status, run.microseconds = wire.NOTICE.unpack(payload)
                if notice != wire.BUSY:
                    run.ending = notice
                    return
                run.busy = True
            elif channel == wire.CALL and len(run.result) + len(payload) <= self._output_bytes:
                run.result += payload
            elif channel == wire.STDOUT and len(run.stdout) + len(payload) <= self._printed_bytes:
                run.stdout += payload
            elif channel == wire.STDERR and len(run.stderr) + len(payload) <= self._printed_bytes:
                run.stderr += payload
            elif channel == wire.FILES and run.store:
                started = time.monotonic()
                run.store(payload)
                run.storing_s += time.monotonic() - started
            elif channel == wire.CONNECT and run.connect and len(payload) == wire.OPENED.size:
                self._open(run.connect, *wire.OPENED.unpack(payload))
            elif channel >= wire.FIRST_STREAM and run.connect:
                self._streams.deliver(channel, memoryview(payload))
            else:
                raise ProtocolError("a frame past its channel's cap")

    def _open(self, connect: Callable[[int], socket.socket], channel: int, door: int) -> None:
        if not (max(self._channel + 1, wire.FIRST_STREAM) <= channel < wire.RESET and door < self._doors):
            raise ProtocolError("a connection that no supervisor would announce")
        self._channel = channel
        if len(self._streams.by_fd) < 2 * wire.OPEN_STREAMS:
            self._streams.open(channel, connect(door))
        else:
            self._outbox.send(channel | wire.RESET)

    def resize(self, memory_mb: int) -> bool:
        """Only while it is idle. False if that failed, or was the end of it."""
        return self._engine.limit_memory(self.id, memory_mb) and self.usable()

    def interrupt(self) -> None:
        """Ends a running call from another thread."""
        self.spent = True
        with suppress(OSError):
            self._socket.shutdown(socket.SHUT_RDWR)

    def destroy(self) -> None:
        if self._attached is None:
            return
        self.interrupt()
        attached, self._attached = self._attached, None
        self._engine.remove(self.id)
        self._socket.close()
        del attached
