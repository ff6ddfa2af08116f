"""The kinds of load. Each is bounded by a count, and by the life of the process that runs it."""

import socket
import sqlite3
import time
from collections import Counter
from contextlib import closing, suppress
from dataclasses import dataclass, field, replace
from math import ceil
from pathlib import Path
from threading import Lock, Thread

from benchmarks.neighbours import wire

_PATIENCE_S = 120
_UNANSWERED = "unanswered"


@dataclass
class Tally:
    """What a greedy tenant got."""

    outcomes: Counter = field(default_factory=Counter)
    # Requests that cancel the calls which were accepted and had not ended, oldest first.
    cancels: list = field(default_factory=list)


@dataclass
class Requests:
    """Sends `requests` in turn, `count` in all. Each client waits for its answer, and ignores Retry-After."""

    requests: list
    clients: int
    count: int
    # The token with which to cancel afterwards, for calls that would go on for long.
    cancel_with: str | None = None

    def share(self, parts):
        return replace(self, clients=ceil(self.clients / parts), count=ceil(self.count / parts))

    def start(self, url):
        self._tally, self._lock, self._numbers = Tally(), Lock(), iter(range(self.count))
        for _ in range(self.clients):
            Thread(target=self._client, args=[wire.Connection(url, _PATIENCE_S)], daemon=True).start()

    def finish(self):
        # The lock is kept, which stops every client at its next step.
        self._lock.acquire()
        return self._tally

    def _client(self, connection):
        for number in self._numbers:
            with self._lock:
                self._tally.outcomes[_UNANSWERED] += 1
            try:
                answer = connection.ask(self.requests[number % len(self.requests)])
            except wire.BROKEN:
                answer = None
            with self._lock:
                self._tally.outcomes[_UNANSWERED] -= 1
                self._tally.outcomes[answer.outcome if answer else "disconnected"] += 1
                if self.cancel_with and answer and answer.status == 202:
                    path = f"/v1/calls/{answer.json()['call_id']}/cancel"
                    self._tally.cancels.append(wire.request("POST", path, self.cancel_with))


@dataclass
class SilentClients:
    """Opens `count` connections, sends `data` on each, and then neither sends nor reads."""

    data: bytes
    count: int

    def share(self, parts):
        return replace(self, count=ceil(self.count / parts))

    def start(self, url):
        self._connections = [wire.Connection(url, _PATIENCE_S) for _ in range(self.count)]
        # A send blocks if the server does not read, and must not keep the other connections from opening.
        threads = self.count if self.data else 1
        for number in range(threads):
            Thread(target=self._open, args=[self._connections[number::threads]], daemon=True).start()

    def finish(self):
        return Tally(Counter(map(self._state, self._connections)))

    def _open(self, connections):
        for connection in connections:
            with suppress(OSError):
                connection.send(self.data)

    @staticmethod
    def _state(connection):
        if not connection.socket:
            return "not connected"
        connection.socket.setblocking(False)
        try:
            if connection.socket.recv(12, socket.MSG_PEEK) == b"HTTP/1.1 200":
                return "answered and unread"
            return connection.receive().outcome
        except BlockingIOError:
            return "held open"
        except wire.BROKEN:
            return "disconnected"


@dataclass
class DatabaseLock:
    """Holds the write lock of the stack's audit database, as an operator's tool might."""

    path: Path
    seconds: float

    def share(self, parts):
        return replace(self, seconds=self.seconds / parts)

    def start(self, _url):
        self._tally = Tally()
        Thread(target=self._hold, daemon=True).start()

    def finish(self):
        return self._tally

    def _hold(self):
        with closing(sqlite3.connect(self.path, timeout=_PATIENCE_S)) as database:
            database.execute("BEGIN EXCLUSIVE")
            self._tally.outcomes["lock taken"] += 1
            time.sleep(self.seconds)
