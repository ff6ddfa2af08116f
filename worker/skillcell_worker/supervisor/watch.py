"""Watches one call's process, from the fork until it and all that it started are gone."""

import os
import select
import time

from . import scratch, transfer, wire
from .doors import Doors
from .meters import Meters
from .relay import Relay
from .setup import Setup
from .streams import Streams

_TICK_S, _LINGER_S = 0.05, 1
_KILL, _CONTINUE, _STOP = 9, 18, 19


def _signal_all(number: int) -> None:
    try:  # noqa: SIM105 (contextlib would make every fork slower)
        os.kill(-1, number)
    except ProcessLookupError:
        pass


class Watch:
    def __init__(self, relay: Relay, setup: Setup, meters: Meters, doors: Doors, pid: int, pipes: list[int]) -> None:
        self._relay, self._setup, self._meters, self._pid, self._pipes = relay, setup, meters, pid, pipes
        self._input, self._signals, result, stdout, stderr = pipes
        self._channels = {result: wire.CALL, stdout: wire.STDOUT, stderr: wire.STDERR}
        self._allowed = {result: setup.output_bytes, stdout: setup.printed_bytes, stderr: setup.printed_bytes}
        self._poll = select.poll()
        self._doors, self._streams, self._next_channel = doors, Streams(self._poll, relay), wire.FIRST_STREAM
        for fd in (*pipes[1:], *doors.by_fd):
            self._poll.register(fd, select.POLLIN)
        self._poll.register(relay.source, 0)
        os.set_blocking(self._input, False)
        self._unsent: memoryview | None = None
        self._since = time.monotonic()
        self._cpu_before = 0.0
        self._ready = self._announced = self._paused = False
        self._status = 0
        self._flags = wire.UNSTARTED

    def run(self) -> bool:
        """Serves the call and reports its end. Returns whether the cell may serve another."""
        notice = self._wait()
        microseconds = int((time.monotonic() - self._since) * 1e6)
        if notice != wire.DONE:
            self._meters.before_kill(self._pid)
        _signal_all(_KILL)
        if notice in (wire.DONE, wire.EXITED) and not self._flags & wire.UNSTARTED:
            self._linger()
        self._streams.close()
        if notice != wire.DONE:
            self._reap(0)
            self._diagnose()
        notice = self._drain() or notice
        if notice not in (wire.DONE, wire.EXITED):
            self._flags |= wire.SPENT
        elif not (self._flags & wire.UNSTARTED or scratch.remove_if_empty(scratch.WORK)):
            self._collect()
        if self._flags & (wire.UNSTARTED | wire.OUT_OF_MEMORY | wire.OUT_OF_PROCESSES):
            self._flags |= wire.SPENT
        # The answer leaves before the clean-up: nothing of the skill runs after SIGKILL.
        self._relay.notify(notice, self._flags, self._status, microseconds)
        self._reap(0)
        for fd in self._pipes:
            os.close(fd)
        return not self._flags & wire.SPENT

    def _linger(self) -> None:
        """Passes on what the skill wrote to its connections just before its end."""
        for fd in self._doors.by_fd:
            self._admit(fd)
        deadline = time.monotonic() + _LINGER_S
        while self._streams.unread() and time.monotonic() < deadline:
            for fd, _ in self._poll.poll(_TICK_S * 1000):
                if fd == self._signals:
                    self._poll.unregister(fd)
                else:
                    self._handle(fd)

    def _collect(self) -> None:
        """Relays the call's files from a throwaway process, once nothing is left that could swap one for a link."""
        self._reap(0)
        self._relay.notify(wire.BUSY)
        source, sink = os.pipe()
        if os.fork() == 0:
            try:
                transfer.send(sink)
            finally:
                os._exit(0)
        os.close(sink)
        while self._relay.forward(wire.FILES, source, wire.CHUNK):
            pass
        os.close(source)

    def _wait(self) -> int:
        tick = self._since + _TICK_S
        while True:
            for fd, _ in self._poll.poll(None if self._paused else _TICK_S * 1000):
                if notice := self._handle(fd):
                    return notice
            if (now := time.monotonic()) >= tick:
                tick = now + _TICK_S
                if notice := self._tick(now - self._since):
                    return notice

    def _handle(self, fd: int) -> int:
        if fd == self._signals:
            signal = os.read(fd, 1)
            if signal == wire.READY and not self._ready:
                self._ready = True
                self._poll.register(self._relay.source, select.POLLIN)
                return 0
            if not signal:
                self._poll.unregister(fd)
                return self._await_exit()
            return wire.DONE if signal == wire.FINISHED and not self._flags & wire.UNSTARTED else wire.EXITED
        if fd == self._relay.source:
            if not self._ready or self._unsent:
                os._exit(0)  # Only a hang-up is reported now: the worker is gone.
            if self._flags & wire.UNSTARTED and self._relay.call > 1 and self._meters.oom_kills():
                return wire.EXITED  # Its import lost a process while the cell was parked. A new cell takes the call.
            self._receive()
        elif fd == self._input:
            self._poll.unregister(fd)
            self._poll.register(self._relay.source, select.POLLIN)
            self._feed()
        elif fd in self._channels:
            return self._forward(fd)
        elif fd in self._doors.by_fd:
            self._admit(fd)
        elif fd in self._streams.by_fd:
            self._streams.handle(fd)
            self._relay.flush()
        return 0

    def _receive(self) -> None:
        channel, payload = self._relay.receive() or (wire.CONTROL, None)
        if channel == wire.CALL:
            self._unsent = payload
            if self._flags & wire.UNSTARTED:
                self._start()
            self._feed()
        elif payload is not None:
            self._streams.deliver(channel, payload)

    def _admit(self, fd: int) -> None:
        """Only a call has a way out. Its import has none."""
        while len(self._streams.by_fd) < wire.OPEN_STREAMS:
            if (connection := self._doors.arrival(fd)) is None:
                return
            if self._flags & wire.UNSTARTED or self._next_channel >= wire.RESET:
                connection.close()
                continue
            self._relay.send(wire.CONNECT, wire.OPENED.pack(self._next_channel, self._doors.by_fd[fd][0]))
            self._streams.open(self._next_channel, connection)
            self._next_channel += 1
        # The rest wait at the door until the next tick.
        self._poll.register(fd, 0)

    def _await_exit(self) -> int:
        """A pipe closes just before its process is gone. If a script only closed it, the ticks see its end."""
        for _ in range(20):
            if self._reap(os.WNOHANG):
                return wire.EXITED
            time.sleep(0.00005)
        return 0

    def _start(self) -> None:
        for fd in self._doors.by_fd:
            self._admit(fd)  # Turns away whatever came before the call.
        self._flags &= ~wire.UNSTARTED
        self._since = time.monotonic()
        if self._setup.cpu_s:
            self._cpu_before = self._meters.cpu_seconds()
        if self._paused:
            self._paused = False
            _signal_all(_CONTINUE)

    def _feed(self) -> None:
        if not self._unsent:
            return
        try:
            self._unsent = self._unsent[os.write(self._input, self._unsent) :]
        except BlockingIOError:
            pass
        except BrokenPipeError:
            self._unsent = None
        if self._unsent:
            self._poll.register(self._relay.source, 0)
            self._poll.register(self._input, select.POLLOUT)

    def _forward(self, fd: int) -> int:
        count = self._relay.forward(self._channels[fd], fd, self._allowed[fd])
        if not count:
            self._poll.unregister(fd)
        self._allowed[fd] -= count
        if self._allowed[fd] < 0:
            if self._channels[fd] == wire.CALL:
                return wire.OUTPUT_FLOOD
            self._flags |= wire.TRUNCATED
        return 0

    def _drain(self) -> int:
        notice = 0
        while readable := [fd for fd, _ in self._poll.poll(0) if fd in self._channels]:
            for fd in readable:
                notice = self._forward(fd) or notice
        return notice

    def _tick(self, elapsed: float) -> int:
        if self._reap(os.WNOHANG):
            # Its last word may still be in the pipe, which a grandchild can hold open.
            unread = any(fd == self._signals for fd, _ in self._poll.poll(0))
            return (self._handle(self._signals) if unread else 0) or wire.EXITED
        if not self._ready:
            if not self._announced:
                self._announced = True
                self._relay.notify(wire.BUSY)
            return wire.TIMEOUT if elapsed > self._setup.import_s else 0
        if self._flags & wire.UNSTARTED:
            # Threads that were started at import get no time between calls.
            self._paused = True
            _signal_all(_STOP)
            return 0
        for fd in self._doors.by_fd:
            self._poll.register(fd, select.POLLIN)
        if self._setup.cpu_s and self._meters.cpu_seconds() - self._cpu_before > self._setup.cpu_s:
            return wire.CPU_SPENT
        return wire.TIMEOUT if elapsed > self._setup.timeout_s else 0

    def _reap(self, options: int) -> bool:
        """Collects the dead, and returns whether the call's own process was one. Blocking, it leaves none alive."""
        ended = False
        try:
            while (child := os.waitpid(-1, options))[0]:
                if child[0] == self._pid:
                    ended, self._status = True, child[1]
        except ChildProcessError:
            pass
        return ended

    def _diagnose(self) -> None:
        if self._meters.oom_kills():
            self._flags |= wire.OUT_OF_MEMORY
        if self._meters.refused_forks():
            self._flags |= wire.OUT_OF_PROCESSES
        if scratch.full():
            self._flags |= wire.SCRATCH_FULL
