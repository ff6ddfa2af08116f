"""Monitors one call's process, from the fork until it and all that it started are gone.

The process goes through three phases. It imports the skill; it reports READY and waits, paused if no call comes soon;
then it gets its request, which clears UNSTARTED and starts the call's clock.
"""

import os
import select
import time

from . import scratch, transfer, wire
from .connections import Connections
from .listeners import Listeners
from .meters import Meters
from .relay import Relay
from .setup import Setup

# How often the limits on time and CPU are checked.
_TICK_S = 0.05
# How long a call's connections may take to drain after it has ended.
_LINGER_S = 1
# Linux's signal numbers, which spare PID 1 the `signal` module.
_KILL, _CONTINUE, _STOP = 9, 18, 19


def _signal_all(number: int) -> None:
    try:  # noqa: SIM105 (importing contextlib would make every fork slower)
        os.kill(-1, number)
    except ProcessLookupError:
        pass


class CallMonitor:
    """Relays a call's input and output, and enforces its limits.

    A method that returns an int returns the notice that ends the call, or 0 if the call goes on.
    """

    def __init__(
        self, relay: Relay, setup: Setup, meters: Meters, listeners: Listeners, pid: int, pipes: list[int]
    ) -> None:
        self._relay = relay
        self._setup = setup
        self._meters = meters
        self._listeners = listeners
        self._pid = pid
        self._pipes = pipes
        self._input, self._signals, result, stdout, stderr = pipes
        self._channels = {result: wire.CALL, stdout: wire.STDOUT, stderr: wire.STDERR}
        # How many more bytes each pipe may send.
        self._allowed = {result: setup.output_bytes, stdout: setup.printed_bytes, stderr: setup.printed_bytes}
        self._poll = select.poll()
        self._connections = Connections(self._poll, relay)
        self._next_channel = wire.FIRST_CONNECTION
        for fd in (*pipes[1:], *listeners.by_fd):
            self._poll.register(fd, select.POLLIN)
        # The request is not read until the process is ready. With no events, a poll still reports a hang-up.
        self._poll.register(relay.source, 0)
        os.set_blocking(self._input, False)
        self._unsent: memoryview | None = None
        self._phase_began = time.monotonic()
        self._cpu_before = 0.0
        self._ready = self._reported_busy = self._paused = False
        self._status = 0
        self._flags = wire.UNSTARTED

    def run(self) -> bool:
        """Serve the call and report its end. Returns whether the cell may serve another."""
        notice = self._wait()
        microseconds = int((time.monotonic() - self._phase_began) * 1e6)
        if notice != wire.DONE:
            self._meters.before_kill(self._pid)
        _signal_all(_KILL)
        if notice in (wire.DONE, wire.EXITED) and not self._flags & wire.UNSTARTED:
            self._flush_connections()
        self._connections.close()
        if notice != wire.DONE:
            self._reap(0)
            self._diagnose()
        notice = self._drain() or notice
        if notice not in (wire.DONE, wire.EXITED):
            self._flags |= wire.SPENT
        elif not (self._flags & wire.UNSTARTED or scratch.remove_if_empty(scratch.WORK)):
            self._send_files()
        if self._flags & (wire.UNSTARTED | wire.OUT_OF_MEMORY | wire.OUT_OF_PROCESSES):
            self._flags |= wire.SPENT
        # Nothing of the skill runs after SIGKILL, so the answer need not wait for its processes to be reaped.
        self._relay.notify(notice, self._flags, self._status, microseconds)
        self._reap(0)
        for fd in self._pipes:
            os.close(fd)
        return not self._flags & wire.SPENT

    def _flush_connections(self) -> None:
        """Pass on what the skill wrote to its connections just before its end."""
        for fd in self._listeners.by_fd:
            self._accept_connections(fd)
        deadline = time.monotonic() + _LINGER_S
        while self._connections.unread() and time.monotonic() < deadline:
            for fd, _ in self._poll.poll(_TICK_S * 1000):
                if fd == self._signals:
                    self._poll.unregister(fd)
                else:
                    self._handle(fd)

    def _send_files(self) -> None:
        """Relay the call's files from a throwaway process, once no process is left that could swap one for a link."""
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
        tick = self._phase_began + _TICK_S
        while True:
            for fd, _ in self._poll.poll(None if self._paused else _TICK_S * 1000):
                if notice := self._handle(fd):
                    return notice
            if (now := time.monotonic()) >= tick:
                tick = now + _TICK_S
                if notice := self._tick(now - self._phase_began):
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
            if signal == wire.FINISHED and not self._flags & wire.UNSTARTED:
                return wire.DONE
            return wire.EXITED
        if fd == self._relay.source:
            if not self._ready or self._unsent:
                os._exit(0)  # The stream is not being polled for input, so this is a hang-up: the worker is gone.
            if self._flags & wire.UNSTARTED and self._relay.call > 1 and self._meters.oom_kills():
                # A process was killed for memory while the cell was parked, so a new cell must take the call.
                return wire.EXITED
            self._receive()
        elif fd == self._input:
            self._poll.unregister(fd)
            self._poll.register(self._relay.source, select.POLLIN)
            self._write_input()
        elif fd in self._channels:
            return self._forward(fd)
        elif fd in self._listeners.by_fd:
            self._accept_connections(fd)
        elif fd in self._connections.by_fd:
            self._connections.handle(fd)
            self._relay.flush()
        return 0

    def _receive(self) -> None:
        frame = self._relay.receive()
        if frame is None:
            return
        channel, payload = frame
        if channel == wire.CALL:
            self._unsent = payload
            if self._flags & wire.UNSTARTED:
                self._start_call()
            self._write_input()
        else:
            self._connections.deliver(channel, payload)

    def _accept_connections(self, fd: int) -> None:
        """Announce new connections to the worker. Those made before the call starts, as by an import, are closed."""
        while len(self._connections.by_fd) < wire.MAX_CONNECTIONS:
            if (connection := self._listeners.accept(fd)) is None:
                return
            if self._flags & wire.UNSTARTED or self._next_channel >= wire.RESET:
                connection.close()
                continue
            listener_number, _ = self._listeners.by_fd[fd]
            self._relay.send(wire.CONNECT, wire.OPENED.pack(self._next_channel, listener_number))
            self._connections.open(self._next_channel, connection)
            self._next_channel += 1
        # Too many are open, so the rest wait in the listener's backlog until the next tick.
        self._poll.register(fd, 0)

    def _await_exit(self) -> int:
        """Wait briefly, since a pipe closes just before its process exits. If it lives on, `_tick` sees its end."""
        for _ in range(20):
            if self._reap(os.WNOHANG):
                return wire.EXITED
            time.sleep(0.00005)
        return 0

    def _start_call(self) -> None:
        for fd in self._listeners.by_fd:
            self._accept_connections(fd)  # The call is still UNSTARTED, so this closes them.
        self._flags &= ~wire.UNSTARTED
        self._phase_began = time.monotonic()
        if self._setup.cpu_s:
            self._cpu_before = self._meters.cpu_seconds()
        if self._paused:
            self._paused = False
            _signal_all(_CONTINUE)

    def _write_input(self) -> None:
        if not self._unsent:
            return
        try:
            self._unsent = self._unsent[os.write(self._input, self._unsent) :]
        except BlockingIOError:
            pass
        except BrokenPipeError:
            self._unsent = None
        if self._unsent:
            # Read no more from the worker until the process has taken this.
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
        """Forward what is left in the pipes after the call's processes were killed."""
        notice = 0
        while readable := [fd for fd, _ in self._poll.poll(0) if fd in self._channels]:
            for fd in readable:
                notice = self._forward(fd) or notice
        return notice

    def _tick(self, elapsed: float) -> int:
        if self._reap(os.WNOHANG):
            # FINISHED may still be in the pipe. A grandchild can hold that open, so it is read only if it is ready.
            if any(fd == self._signals for fd, _ in self._poll.poll(0)):
                return self._handle(self._signals) or wire.EXITED
            return wire.EXITED
        if not self._ready:
            if not self._reported_busy:
                self._reported_busy = True
                self._relay.notify(wire.BUSY)
            return wire.TIMEOUT if elapsed > self._setup.import_s else 0
        if self._flags & wire.UNSTARTED:
            # Pause it, so that threads that its import started get no CPU time between calls.
            self._paused = True
            _signal_all(_STOP)
            return 0
        for fd in self._listeners.by_fd:
            self._poll.register(fd, select.POLLIN)
        if self._setup.cpu_s and self._meters.cpu_seconds() - self._cpu_before > self._setup.cpu_s:
            return wire.CPU_SPENT
        return wire.TIMEOUT if elapsed > self._setup.timeout_s else 0

    def _reap(self, options: int) -> bool:
        """Reap dead processes, and return whether the call's own was one. Without WNOHANG, wait for all of them."""
        ended = False
        try:
            while True:
                pid, status = os.waitpid(-1, options)
                if not pid:
                    break
                if pid == self._pid:
                    ended = True
                    self._status = status
        except ChildProcessError:
            pass
        return ended

    def _diagnose(self) -> None:
        """Flag each limit that could explain why the call failed."""
        if self._meters.oom_kills():
            self._flags |= wire.OUT_OF_MEMORY
        if self._meters.refused_forks():
            self._flags |= wire.OUT_OF_PROCESSES
        if scratch.full():
            self._flags |= wire.SCRATCH_FULL
