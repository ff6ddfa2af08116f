"""Serves one connection of a skill: as a tunnel, as plain HTTP, or as TLS that is intercepted to put a secret in."""

import re
import socket
import ssl
import threading
from collections.abc import Callable
from contextlib import ExitStack, suppress

import h11

from skillcell.contract import hosts
from skillcell.contract.errors import shorten
from skillcell.contract.hosts import Destination
from skillcell_worker.egress.certificates import CertificateAuthority
from skillcell_worker.egress.http import HttpPeer, exchange, next_request
from skillcell_worker.egress.masking import Masker
from skillcell_worker.egress.session import EgressSession, RefusedError, Socket
from skillcell_worker.supervisor.wire import CHUNK

_ABSOLUTE = re.compile(rb"http://([^/?#]*)([^#]*)", re.I)
_TLS_HANDSHAKE = b"\x16"


def accept(
    session: EgressSession,
    authority: CertificateAuthority,
    direct: Destination | None,
    on_end: Callable[[], None] = lambda: None,
) -> socket.socket:
    """Serve a new connection in a thread, and return the skill's end of it.

    `direct` is the declared host at whose own listener it arrived, or None if it arrived at the proxy's port.
    """
    ours, theirs = socket.socketpair()

    def serve() -> None:
        try:
            _Connection(session, authority, ours).serve(direct)
        finally:
            on_end()

    threading.Thread(target=serve, daemon=True).start()
    return theirs


class _Connection:
    def __init__(self, session: EgressSession, authority: CertificateAuthority, skill: socket.socket) -> None:
        self._session = session
        self._authority = authority
        self._skill = HttpPeer(skill, h11.SERVER)
        self._cleanup = ExitStack()
        self._sent = session.new_sent_event()

    def _track(self, connection: Socket) -> Socket:
        """Have a socket closed when this connection or its call ends."""
        self._cleanup.callback(self._session.close_socket, connection)
        return self._session.track(connection)

    def serve(self, direct: Destination | None) -> None:
        # These errors are not logged, because a parser's message can quote a header, and so a secret.
        with suppress(OSError, h11.ProtocolError), self._cleanup:
            self._cleanup.callback(self._sent.set)
            self._track(self._skill.socket)
            try:
                if direct:
                    self._serve_direct(direct)
                else:
                    self._serve_proxied()
            except RefusedError as refusal:
                if self._skill.state.our_state is h11.SEND_RESPONSE:
                    body = f"Skillcell: {refusal}\n".encode()
                    headers = [("Content-Length", str(len(body))), ("Connection", "close")]
                    head = h11.Response(status_code=refusal.status, reason=b"Refused by Skillcell", headers=headers)
                    self._skill.send(head, h11.Data(data=body), h11.EndOfMessage())

    def _destination(self, authority: bytes, usual_port: int | None) -> Destination:
        if b"@" in authority:
            raise self._session.deny(None, "egress", "A host was given with a user name before it.")
        with suppress(ValueError):
            parsed = hosts.parse(authority.decode("latin-1"))
            if port := parsed.port or usual_port:
                return Destination(parsed.host, port)
        raise self._session.deny(
            None, "egress", f"{shorten(authority.decode('latin-1'), 80)!a} is not a plain host and port."
        )

    def _serve_direct(self, destination: Destination) -> None:
        self._session.count_connection()
        # Wait for the client's first byte only if the host has a secret. With other protocols the server may speak
        # first, and the wait would never end.
        secure = (
            bool(self._session.secrets_for(destination))
            and self._skill.socket.recv(1, socket.MSG_PEEK) == _TLS_HANDSHAKE
        )
        host = self._track(self._session.connect(destination, secure))
        if secure:
            self._intercept(destination, self._start_tls(destination, host))
        else:
            self._tunnel(host, b"")

    def _serve_proxied(self) -> None:
        request = self._skill.next()
        if not isinstance(request, h11.Request):
            return
        if request.method != b"CONNECT":
            self._serve_plain_http(request)
            return
        self._session.count_connection()
        destination = self._destination(request.target, None)
        self._skill.next()
        host = self._track(self._session.connect(destination, secure=True))
        verified = self._start_tls(destination, host) if self._session.secrets_for(destination) else None
        self._skill.send(h11.Response(status_code=200, headers=[]))
        if verified:
            self._intercept(destination, verified)
        else:
            self._tunnel(host, self._skill.state.trailing_data[0])

    def _serve_plain_http(self, request: object) -> None:
        """No secret is put into plain HTTP, because no certificate proves who receives it."""
        self._sent.set()
        host = connected_to = None
        while isinstance(request, h11.Request):
            absolute = _ABSOLUTE.fullmatch(request.target)
            authority, path = absolute.groups() if absolute else (b"", b"")
            if host is None or authority != connected_to:
                if host:
                    self._session.close_socket(host.socket)
                self._session.count_connection()
                destination = self._destination(authority, 80)
                connected_to = authority
                host = HttpPeer(self._track(self._session.connect(destination, secure=False)), h11.CLIENT)
            if self._session.secrets_for(destination):
                self._session.warn(f"No secret was sent to {destination}, because the request was not HTTPS.")
            target = path if path.startswith(b"/") else b"/" + path
            exchange(self._session, self._skill, host, request, authority, target, [], Masker())
            request = next_request(self._skill, host)

    def _start_tls(self, destination: Destination, host: socket.socket) -> ssl.SSLSocket:
        secured = self._track(
            self._authority.upstream.wrap_socket(host, server_hostname=destination.host, do_handshake_on_connect=False)
        )
        try:
            secured.do_handshake()
        except ssl.SSLCertVerificationError as error:
            message = f"No secret was sent to {destination}: its certificate is not valid ({error.verify_message})."
            raise self._session.deny(destination, "certificate", message) from error
        except OSError as error:
            raise self._session.warn(f"{destination} did not complete a TLS handshake.") from error
        return secured

    def _intercept(self, destination: Destination, verified: ssl.SSLSocket) -> None:
        """Answer the skill's TLS in the host's name, and pass each request on with its secrets put in."""
        self._sent.set()
        context = self._authority.server_context(destination)
        secrets = self._session.secrets_for(destination)
        secured = self._track(context.wrap_socket(self._skill.socket, server_side=True, do_handshake_on_connect=False))
        self._skill = HttpPeer(secured, h11.SERVER)
        host = HttpPeer(verified, h11.CLIENT)
        secured.do_handshake()
        authority = str(Destination(destination.host, None if destination.port == 443 else destination.port)).encode()
        masker = Masker(secret.value for secret in secrets)
        request = self._skill.next()
        while isinstance(request, h11.Request):
            # A whole URL as the target would name another host to a server that serves several.
            if not request.target.startswith(b"/") or request.method in (b"CONNECT", b"TRACE"):
                raise self._session.deny(destination, "egress", f"Only ordinary requests go to {destination}.")
            exchange(self._session, self._skill, host, request, authority, request.target, secrets, masker)
            request = next_request(self._skill, host)
        # TLS's closing alert tells a client that reads until the end that the answer is complete.
        secured.setblocking(False)
        secured.unwrap()

    def _tunnel(self, host: socket.socket, early: bytes) -> None:
        """Copy bytes both ways. `early` is what the skill sent straight after its CONNECT."""
        skill = self._skill.socket
        back = threading.Thread(target=self._pump, args=(host, skill, b""), daemon=True)
        back.start()
        self._pump(skill, host, early)
        self._sent.set()
        back.join()

    def _pump(self, source: socket.socket, sink: socket.socket, data: bytes) -> None:
        try:
            while data := data or source.recv(CHUNK):
                self._session.count_bytes(len(data))
                try:
                    sink.sendall(data)
                except BrokenPipeError:
                    return  # What it sent before it closed still goes the other way.
                data = b""
            sink.shutdown(socket.SHUT_WR)
        except (OSError, RefusedError):
            for connection in (source, sink):
                with suppress(OSError):
                    connection.shutdown(socket.SHUT_RDWR)
