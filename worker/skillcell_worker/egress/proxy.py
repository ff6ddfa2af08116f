"""Serves one connection of a skill: a tunnel, plain HTTP, or TLS that is opened to put a secret in."""

import re
import socket
import ssl
import threading
from contextlib import ExitStack, suppress

import h11

from skillcell.contract import hosts
from skillcell.contract.errors import shorten
from skillcell.contract.hosts import Destination
from skillcell_worker.egress.certificates import Certificates
from skillcell_worker.egress.http import Peer, exchange, next_request
from skillcell_worker.egress.masking import Masker
from skillcell_worker.egress.session import RefusedError, Session, Socket
from skillcell_worker.supervisor.wire import CHUNK

_ABSOLUTE = re.compile(rb"http://([^/?#]*)([^#]*)", re.I)
_TLS_HANDSHAKE = b"\x16"


def accept(session: Session, certificates: Certificates, direct: Destination | None) -> socket.socket:
    """Returns the skill's end of a new connection. `direct` is set if it came by a declared host's own door."""
    ours, theirs = socket.socketpair()
    threading.Thread(target=_Connection(session, certificates, ours).serve, args=(direct,), daemon=True).start()
    return theirs


class _Connection:
    def __init__(self, session: Session, certificates: Certificates, skill: socket.socket) -> None:
        self._session, self._certificates = session, certificates
        self._skill = Peer(skill, h11.SERVER)
        self._open = ExitStack()
        self._sent = session.sending()

    def _own(self, connection: Socket) -> Socket:
        self._open.callback(self._session.drop, connection)
        return self._session.keep(connection)

    def serve(self, direct: Destination | None) -> None:
        # Nothing is logged of these: a parser's message can quote a header, and so a secret.
        with suppress(OSError, h11.ProtocolError), self._open:
            self._open.callback(self._sent.set)
            self._own(self._skill.socket)
            try:
                self._direct(direct) if direct else self._proxied()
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

    def _direct(self, destination: Destination) -> None:
        self._session.count_connection()
        # Only a bound host's client is waited for. Another kind of server may be the one to speak first.
        secure = (
            bool(self._session.secrets_for(destination))
            and self._skill.socket.recv(1, socket.MSG_PEEK) == _TLS_HANDSHAKE
        )
        host = self._own(self._session.connect(destination, secure))
        self._intercept(destination, self._verified(destination, host)) if secure else self._tunnel(host, b"")

    def _proxied(self) -> None:
        request = self._skill.next()
        if not isinstance(request, h11.Request):
            return
        if request.method != b"CONNECT":
            self._plain(request)
            return
        self._session.count_connection()
        destination = self._destination(request.target, None)
        self._skill.next()
        host = self._own(self._session.connect(destination, secure=True))
        verified = self._verified(destination, host) if self._session.secrets_for(destination) else None
        self._skill.send(h11.Response(status_code=200, headers=[]))
        self._intercept(destination, verified) if verified else self._tunnel(host, self._skill.state.trailing_data[0])

    def _plain(self, request: object) -> None:
        """No secret is put in here: nothing would prove whose address it goes to."""
        self._sent.set()
        host, reached = None, None
        while isinstance(request, h11.Request):
            absolute = _ABSOLUTE.fullmatch(request.target)
            authority, path = absolute.groups() if absolute else (b"", b"")
            if host is None or authority != reached:
                if host:
                    self._session.drop(host.socket)
                self._session.count_connection()
                destination, reached = self._destination(authority, 80), authority
                host = Peer(self._own(self._session.connect(destination, secure=False)), h11.CLIENT)
            if self._session.secrets_for(destination):
                self._session.trouble(f"No secret was sent to {destination}, because the request was not HTTPS.")
            target = path if path.startswith(b"/") else b"/" + path
            exchange(self._session, self._skill, host, request, authority, target, [], Masker())
            request = next_request(self._skill, host)

    def _verified(self, destination: Destination, host: socket.socket) -> ssl.SSLSocket:
        secured = self._own(
            self._certificates.upstream.wrap_socket(
                host, server_hostname=destination.host, do_handshake_on_connect=False
            )
        )
        try:
            secured.do_handshake()
        except ssl.SSLCertVerificationError as error:
            message = f"No secret was sent to {destination}: its certificate is not valid ({error.verify_message})."
            raise self._session.deny(destination, "certificate", message) from error
        except OSError as error:
            raise self._session.trouble(f"{destination} did not complete a TLS handshake.") from error
        return secured

    def _intercept(self, destination: Destination, verified: ssl.SSLSocket) -> None:
        self._sent.set()
        context, secrets = self._certificates.posing_as(destination), self._session.secrets_for(destination)
        secured = self._own(context.wrap_socket(self._skill.socket, server_side=True, do_handshake_on_connect=False))
        self._skill, host = Peer(secured, h11.SERVER), Peer(verified, h11.CLIENT)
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
        # Says that the answer is whole, to a client that reads until the end.
        secured.setblocking(False)
        secured.unwrap()

    def _tunnel(self, host: socket.socket, early: bytes) -> None:
        skill = self._skill.socket
        back = threading.Thread(target=self._pump, args=(host, skill, b""), daemon=True)
        back.start()
        self._pump(skill, host, early)
        self._sent.set()
        back.join()

    def _pump(self, source: socket.socket, sink: socket.socket, data: bytes) -> None:
        try:
            while data := data or source.recv(CHUNK):
                self._session.spend(len(data))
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
