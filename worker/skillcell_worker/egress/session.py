"""Decides on one call's connections, audits those decisions, and enforces the call's limits on traffic."""

import socket
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from typing import TypeVar

import redis

from skillcell import limits
from skillcell.contract import hosts
from skillcell.contract.hosts import Destination
from skillcell.contract.manifest import Manifest
from skillcell.core.events.types import Details, EgressAllowed, EgressDenied
from skillcell_worker.egress import addresses
from skillcell_worker.egress.masking import Masker
from skillcell_worker.egress.secrets import BoundSecret, ReleaseSecrets

Socket = TypeVar("Socket", bound=socket.socket)


def resolve(destination: Destination) -> list[str]:
    found = socket.getaddrinfo(destination.host, destination.port, type=socket.SOCK_STREAM)
    return list(dict.fromkeys(str(address[4][0]) for address in found))


def dial(address: str, port: int) -> socket.socket:
    return socket.create_connection((address, port), limits.DIAL_S)


@dataclass(frozen=True)
class Network:
    """How the proxy resolves and dials. Tests replace both, so that no packet leaves."""

    resolve: Callable[[Destination], list[str]] = resolve
    dial: Callable[[str, int], socket.socket] = dial


class RefusedError(Exception):
    """The proxy answers the skill with this status and text."""

    def __init__(self, status: int, message: str) -> None:
        super().__init__(message)
        self.status = status


class EgressSession:
    """The network access of one call. The threads of all of its connections share it, and it ends with the call."""

    def __init__(
        self,
        manifest: Manifest,
        internal: tuple[str, ...],
        secrets: ReleaseSecrets,
        audit: Callable[[Details], None],
        network: Network,
    ) -> None:
        self._manifest = manifest
        self._internal = internal
        self._secrets = secrets
        self._audit = audit
        self._network = network
        # For the envelope: the message of each denial with its rule, other problems (as an ordered set), and whether
        # an allowed host could not be reached.
        self.denials: dict[str, str] = {}
        self.warnings: dict[str, None] = {}
        self.unreachable = False
        self._sockets: set[socket.socket] = set()
        self._bytes_left = int(manifest.limits.egress_mb * limits.MB)
        self._connections = 0
        self._sent_events: list[threading.Event] = []
        self._closed = False
        self._lock = threading.Lock()

    def _masked(self, text: str) -> str:
        return Masker(self._secrets.visible.values()).mask(text.encode()).decode()

    def new_sent_event(self) -> threading.Event:
        """An event for a connection to set once it has passed on all that the skill wrote. `flush` waits for it."""
        sent = threading.Event()
        self._sent_events.append(sent)
        return sent

    def flush(self) -> None:
        """Wait briefly for data to reach its hosts, since a skill may write, close and return at once."""
        deadline = time.monotonic() + limits.LINGER_S
        if not all(sent.wait(deadline - time.monotonic()) for sent in self._sent_events):
            self.warn("A connection was closed before its host had taken all that the skill wrote.")

    def count_connection(self) -> None:
        with self._lock:
            self._connections += 1
            over = self._connections - self._manifest.limits.connections
        if over > 0:
            message = f"It opened more than its limits.connections of {self._manifest.limits.connections}."
            raise self._over_limit(message, first_time=over == 1)

    def count_bytes(self, count: int) -> None:
        with self._lock:
            before = self._bytes_left
            self._bytes_left -= count
        if before < count:
            message = f"It moved more than its limits.egress_mb of {self._manifest.limits.egress_mb:g} MB."
            raise self._over_limit(message, first_time=before >= 0)

    def _over_limit(self, message: str, first_time: bool) -> RefusedError:
        """Only the first refusal is audited, so that a skill cannot flood the log."""
        if first_time:
            return self.deny(None, "egress-cap", message)
        return RefusedError(403, message)

    def deny(self, destination: Destination | None, rule: str, message: str) -> RefusedError:
        """Record and audit a denial, and return the error to raise."""
        self.denials[self._masked(message)] = rule
        with suppress(redis.RedisError):
            self._audit(EgressDenied(host=self._masked(str(destination)) if destination else None, rule=rule))
        return RefusedError(403, message)

    def warn(self, message: str) -> RefusedError:
        """Add a warning to the envelope, and return the error to raise if the connection cannot go on."""
        if len(self.warnings) < limits.ISSUES:
            self.warnings[self._masked(message)] = None
        return RefusedError(502, message)

    def secrets_for(self, destination: Destination) -> list[BoundSecret]:
        return [secret for secret in self._secrets.bound if hosts.covered(secret.hosts, destination)]

    def connect(self, destination: Destination, secure: bool) -> socket.socket:
        """Resolve once, check every address, audit, and dial one of those same addresses."""
        assert destination.port
        declared = () if self._manifest.candidate else self._manifest.permissions.network
        # This comes before the lookup, because a DNS query could itself carry data out.
        if not hosts.covered(declared, destination):
            wanted = Destination(destination.host, None if destination.port in hosts.WEB_PORTS else destination.port)
            raise self.deny(
                destination, "egress", f"It may not connect to {destination}: permissions.network lacks {wanted}."
            )
        try:
            found = self._network.resolve(destination)
        except OSError as error:
            raise self._unreachable(destination, error) from error
        if not all(addresses.may_dial(destination, address, self._internal) for address in found):
            message = f"It may not connect to {destination}: it is not public, and the policy's `internal` lacks it."
            raise self.deny(destination, "private-address", message)
        usable = [secret.name for secret in self.secrets_for(destination)] if secure else []
        self._check_open()
        try:
            self._audit(EgressAllowed(host=self._masked(str(destination)), addresses=found[:8], secrets=usable or None))
        except redis.RedisError as error:
            raise self.warn(f"The connection to {destination} could not be audited, so it was not made.") from error
        failure = OSError("it has no address")
        for address in found[:8]:
            self._check_open()
            try:
                upstream = self._network.dial(address, destination.port)
            except OSError as error:
                failure = error
                continue
            upstream.settimeout(None)
            upstream.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            return self.track(upstream)
        raise self._unreachable(destination, failure)

    def _unreachable(self, destination: Destination, error: OSError) -> RefusedError:
        self.unreachable = True
        return self.warn(f"{destination} could not be reached: {error.strerror or error}.")

    def _check_open(self) -> None:
        if self._closed:
            raise ConnectionAbortedError

    def track(self, connection: Socket) -> Socket:
        """Have a socket shut down when the call ends. Raises if it has ended already."""
        with self._lock:
            if not self._closed:
                self._sockets.add(connection)
                return connection
        connection.close()
        raise ConnectionAbortedError

    def close_socket(self, connection: socket.socket) -> None:
        with self._lock:
            self._sockets.discard(connection)
            connection.close()

    def close(self) -> None:
        with self._lock:
            self._closed = True
            for connection in self._sockets:
                with suppress(OSError):
                    # An SSL socket's own `shutdown` would turn off its encryption while another thread still uses it.
                    socket.socket.shutdown(connection, socket.SHUT_RDWR)
