"""One call's reach into the network: its decisions, their audit events, and its caps. It ends with the call."""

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
from skillcell_worker.egress.secrets import Bound, Secrets

Socket = TypeVar("Socket", bound=socket.socket)


def resolve(destination: Destination) -> list[str]:
    found = socket.getaddrinfo(destination.host, destination.port, type=socket.SOCK_STREAM)
    return list(dict.fromkeys(str(address[4][0]) for address in found))


def dial(address: str, port: int) -> socket.socket:
    return socket.create_connection((address, port), limits.DIAL_S)


@dataclass(frozen=True)
class Network:
    resolve: Callable[[Destination], list[str]] = resolve
    dial: Callable[[str, int], socket.socket] = dial


class RefusedError(Exception):
    """The proxy answers the skill with this status and text."""

    def __init__(self, status: int, message: str) -> None:
        super().__init__(message)
        self.status = status


class Session:
    def __init__(
        self,
        manifest: Manifest,
        internal: tuple[str, ...],
        secrets: Secrets,
        audit: Callable[[Details], None],
        network: Network,
    ) -> None:
        self._manifest, self._internal, self._secrets, self._audit, self._network = (
            manifest,
            internal,
            secrets,
            audit,
            network,
        )
        # For the envelope: what was denied, by which rule, and what else went wrong.
        self.denials: dict[str, str] = {}
        self.troubles: dict[str, None] = {}
        self.unreachable = False
        self._sockets: set[socket.socket] = set()
        self._bytes_left = int(manifest.limits.egress_mb * limits.MB)
        self._connections = 0
        self._sending: list[threading.Event] = []
        self._closed = False
        self._lock = threading.Lock()

    def _masked(self, text: str) -> str:
        return Masker(self._secrets.handed.values()).whole(text.encode()).decode()

    def sending(self) -> threading.Event:
        """Its connection sets it once all that the skill wrote has been passed on."""
        self._sending.append(sent := threading.Event())
        return sent

    def flush(self) -> None:
        """A skill may write to a host, close, and return at once."""
        deadline = time.monotonic() + limits.LINGER_S
        if not all(sent.wait(deadline - time.monotonic()) for sent in self._sending):
            self.trouble("A connection was closed before its host had taken all that the skill wrote.")

    def count_connection(self) -> None:
        with self._lock:
            self._connections += 1
            over = self._connections - self._manifest.limits.connections
        if over > 0:
            message = f"It opened more than its limits.connections of {self._manifest.limits.connections}."
            raise self.deny(None, "egress-cap", message) if over == 1 else RefusedError(403, message)

    def spend(self, count: int) -> None:
        with self._lock:
            before, self._bytes_left = self._bytes_left, self._bytes_left - count
        if before < count:
            message = f"It moved more than its limits.egress_mb of {self._manifest.limits.egress_mb:g} MB."
            raise self.deny(None, "egress-cap", message) if before >= 0 else RefusedError(403, message)

    def deny(self, destination: Destination | None, rule: str, message: str) -> RefusedError:
        self.denials[self._masked(message)] = rule
        with suppress(redis.RedisError):
            self._audit(EgressDenied(host=self._masked(str(destination)) if destination else None, rule=rule))
        return RefusedError(403, message)

    def trouble(self, message: str) -> RefusedError:
        if len(self.troubles) < limits.ISSUES:
            self.troubles[self._masked(message)] = None
        return RefusedError(502, message)

    def secrets_for(self, destination: Destination) -> list[Bound]:
        return [secret for secret in self._secrets.bound if hosts.covered(secret.hosts, destination)]

    def connect(self, destination: Destination, secure: bool) -> socket.socket:
        """Resolves once, checks every address, audits, and dials one of those very addresses."""
        assert destination.port
        declared = () if self._manifest.candidate else self._manifest.permissions.network
        # Before the lookup, which would itself carry data out.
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
        usable = [secret.name for secret in self.secrets_for(destination) if secure]
        self._check_open()
        try:
            self._audit(EgressAllowed(host=self._masked(str(destination)), addresses=found[:8], secrets=usable or None))
        except redis.RedisError as error:
            raise self.trouble(f"The connection to {destination} could not be audited, so it was not made.") from error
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
            return self.keep(upstream)
        raise self._unreachable(destination, failure)

    def _unreachable(self, destination: Destination, error: OSError) -> RefusedError:
        self.unreachable = True
        return self.trouble(f"{destination} could not be reached: {error.strerror or error}.")

    def _check_open(self) -> None:
        if self._closed:
            raise ConnectionAbortedError

    def keep(self, connection: Socket) -> Socket:
        """It is shut when the call ends."""
        with self._lock:
            if not self._closed:
                self._sockets.add(connection)
                return connection
        connection.close()
        raise ConnectionAbortedError

    def drop(self, connection: socket.socket) -> None:
        with self._lock:
            self._sockets.discard(connection)
            connection.close()

    def close(self) -> None:
        with self._lock:
            self._closed = True
            for connection in self._sockets:
                with suppress(OSError):
                    # Not an SSL socket's own, which would drop its encryption under the thread that uses it.
                    socket.socket.shutdown(connection, socket.SHUT_RDWR)
