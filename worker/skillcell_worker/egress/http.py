"""Passes HTTP/1.1 messages between a skill and a host, putting secrets in and masking them on the way back."""

import select
import socket
import ssl
from collections.abc import Iterable
from contextlib import suppress
from typing import Any

import h11

from skillcell_worker.egress.masking import Masker
from skillcell_worker.egress.secrets import Bound, inject
from skillcell_worker.egress.session import Session
from skillcell_worker.supervisor.wire import CHUNK

_FOR_THE_PROXY = {b"proxy-authorization", b"proxy-connection", b"expect", b"upgrade", b"host"}
# An answer that is compressed, or a slice of one, could not be masked.
_HIDING = {b"accept-encoding", b"te", b"range", b"if-range"}

Headers = list[tuple[bytes, bytes]]


class Peer:
    """One side of the proxy."""

    def __init__(self, connection: socket.socket, role: Any) -> None:
        self.socket, self.state = connection, h11.Connection(role)

    def next(self) -> Any:
        while (event := self.state.next_event()) is h11.NEED_DATA:
            self.state.receive_data(self.socket.recv(CHUNK))
        return event

    def waiting(self) -> Any:
        """The next event if it has arrived."""
        event = self.state.next_event()
        return None if event is h11.NEED_DATA else event

    def send(self, *events: Any) -> None:
        if data := b"".join(self.state.send(event) or b"" for event in events):
            self.socket.sendall(data)

    def reusable(self) -> bool:
        if self.state.states != {h11.CLIENT: h11.DONE, h11.SERVER: h11.DONE}:
            return False
        self.state.start_next_cycle()
        return True


def next_request(skill: Peer, host: Peer) -> Any:
    """None once the host has hung up, so that the skill's client learns of it before it sends more."""
    if not skill.reusable() or not host.reusable():
        return None
    buffered = skill.state.trailing_data[0] or (isinstance(skill.socket, ssl.SSLSocket) and skill.socket.pending())
    poll = select.poll()
    for peer in (skill, host):
        poll.register(peer.socket, select.POLLIN)
    if not buffered and skill.socket.fileno() not in dict(poll.poll()):
        return None
    return skill.next()


def _without(message: Any, names: Iterable[bytes]) -> Headers:
    dropped = set(names)
    # Two framings could be read in two ways.
    if any(name == b"transfer-encoding" for name, _ in message.headers):
        dropped.add(b"content-length")
    return [(name, value) for name, value in message.headers.raw_items() if name.lower() not in dropped]


def exchange(
    session: Session,
    skill: Peer,
    host: Peer,
    request: h11.Request,
    authority: bytes,
    target: bytes,
    secrets: list[Bound],
    masker: Masker,
) -> None:
    """One request and its answer. The Host header is always the one that was checked."""
    given = _without(request, _FOR_THE_PROXY | (_HIDING if secrets else set()))
    headers = [(b"Host", authority), *((name, inject(value, secrets)) for name, value in given)]
    headers += [(b"Accept-Encoding", b"identity")] * bool(secrets)
    session.spend(len(target) + sum(len(name) + len(value) for name, value in headers))
    if skill.state.they_are_waiting_for_100_continue:
        skill.send(h11.InformationalResponse(status_code=100, headers=[]))
    for name in (name for name, _ in request.headers if name == b"upgrade" or (secrets and name == b"range")):
        session.trouble(f"The proxy left out the {name.decode()} header of a request to {authority.decode()}.")
    # A host may answer and hang up before it has read the whole request.
    with suppress(OSError):
        _pass_body(session, skill, host, h11.Request(method=request.method, target=target, headers=headers), Masker())

    while isinstance(response := host.next(), h11.InformationalResponse):
        session.spend(CHUNK // 64)
    if not isinstance(response, h11.Response):
        raise ConnectionResetError
    if secrets and any(
        name == b"content-encoding" and value.lower() != b"identity" for name, value in response.headers
    ):
        raise session.trouble(f"{authority.decode()} sent a compressed answer, in which a secret cannot be masked.")
    headers = [(masker.whole(name), masker.whole(value)) for name, value in _without(response, ())]
    session.spend(sum(len(name) + len(value) for name, value in headers))
    if host.state.our_state is not h11.DONE:
        headers.append((b"Connection", b"close"))
    head = h11.Response(status_code=response.status_code, reason=masker.whole(response.reason), headers=headers)
    _pass_body(session, host, skill, head, masker)


def _pass_body(session: Session, source: Peer, sink: Peer, head: Any, masker: Masker) -> None:
    """Whatever has arrived leaves in one write."""
    ready = [head]
    while True:
        if (event := source.waiting()) is None:
            sink.send(*ready)
            ready, event = [], source.next()
        if not isinstance(event, h11.Data):
            sink.send(*ready, *_data(masker.flush()), h11.EndOfMessage())
            return
        session.spend(len(event.data))
        ready += _data(masker.feed(bytes(event.data)))


def _data(data: bytes) -> list[h11.Data]:
    # An empty chunk would end the body.
    return [h11.Data(data=data)] if data else []
