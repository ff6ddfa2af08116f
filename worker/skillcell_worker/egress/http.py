"""Passes HTTP/1.1 messages between a skill and a host, putting secrets in and masking them on the way back."""

import select
import socket
import ssl
from collections.abc import Iterable
from contextlib import suppress
from typing import Any

import h11

from skillcell_worker.egress.masking import Masker
from skillcell_worker.egress.secrets import BoundSecret, inject
from skillcell_worker.egress.session import EgressSession
from skillcell_worker.supervisor.wire import CHUNK

_NOT_FORWARDED = {b"proxy-authorization", b"proxy-connection", b"expect", b"upgrade", b"host"}
# These ask for a compressed or partial answer, in which a secret could not be masked.
_DEFEAT_MASKING = {b"accept-encoding", b"te", b"range", b"if-range"}
# What each 1xx response counts as, so that an endless series of them reaches the call's limit.
_INTERIM_RESPONSE_BYTES = 1024

Headers = list[tuple[bytes, bytes]]


class HttpPeer:
    """The proxy's HTTP/1.1 connection to a skill or to a host."""

    def __init__(self, connection: socket.socket, role: Any) -> None:
        self.socket = connection
        self.state = h11.Connection(role)

    def next(self) -> Any:
        while (event := self.state.next_event()) is h11.NEED_DATA:
            self.state.receive_data(self.socket.recv(CHUNK))
        return event

    def next_if_ready(self) -> Any:
        event = self.state.next_event()
        return None if event is h11.NEED_DATA else event

    def send(self, *events: Any) -> None:
        if data := b"".join(self.state.send(event) or b"" for event in events):
            self.socket.sendall(data)

    def prepare_reuse(self) -> bool:
        if self.state.states != {h11.CLIENT: h11.DONE, h11.SERVER: h11.DONE}:
            return False
        self.state.start_next_cycle()
        return True


def next_request(skill: HttpPeer, host: HttpPeer) -> Any:
    """The skill's next request. None if the host hangs up first, so that the skill learns of that before it sends."""
    if not skill.prepare_reuse() or not host.prepare_reuse():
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
    # With both headers, two parsers could disagree on where the body ends.
    if any(name == b"transfer-encoding" for name, _ in message.headers):
        dropped.add(b"content-length")
    return [(name, value) for name, value in message.headers.raw_items() if name.lower() not in dropped]


def exchange(
    session: EgressSession,
    skill: HttpPeer,
    host: HttpPeer,
    request: h11.Request,
    authority: bytes,
    target: bytes,
    secrets: list[BoundSecret],
    masker: Masker,
) -> None:
    """Pass on one request and its answer. The Host header is always the one that was checked."""
    given = _without(request, _NOT_FORWARDED | (_DEFEAT_MASKING if secrets else set()))
    headers = [(b"Host", authority), *((name, inject(value, secrets)) for name, value in given)]
    if secrets:
        headers.append((b"Accept-Encoding", b"identity"))
    session.count_bytes(len(target) + sum(len(name) + len(value) for name, value in headers))
    if skill.state.they_are_waiting_for_100_continue:
        skill.send(h11.InformationalResponse(status_code=100, headers=[]))
    for name, _ in request.headers:
        if name == b"upgrade" or (secrets and name == b"range"):
            session.warn(f"The proxy left out the {name.decode()} header of a request to {authority.decode()}.")
    # A host may answer and hang up before it has read the whole request.
    with suppress(OSError):
        _pass_body(session, skill, host, h11.Request(method=request.method, target=target, headers=headers), Masker())

    while isinstance(response := host.next(), h11.InformationalResponse):
        session.count_bytes(_INTERIM_RESPONSE_BYTES)
    if not isinstance(response, h11.Response):
        raise ConnectionResetError
    if secrets and any(
        name == b"content-encoding" and value.lower() != b"identity" for name, value in response.headers
    ):
        raise session.warn(f"{authority.decode()} sent a compressed answer, in which a secret cannot be masked.")
    headers = [(masker.mask(name), masker.mask(value)) for name, value in _without(response, ())]
    session.count_bytes(sum(len(name) + len(value) for name, value in headers))
    if host.state.our_state is not h11.DONE:
        headers.append((b"Connection", b"close"))
    head = h11.Response(status_code=response.status_code, reason=masker.mask(response.reason), headers=headers)
    _pass_body(session, host, skill, head, masker)


def _pass_body(session: EgressSession, source: HttpPeer, sink: HttpPeer, head: Any, masker: Masker) -> None:
    """Send `head` and then the body from `source`. All that has arrived so far goes out in one write."""
    ready = [head]
    while True:
        if (event := source.next_if_ready()) is None:
            sink.send(*ready)
            ready = []
            event = source.next()
        if not isinstance(event, h11.Data):
            sink.send(*ready, *_data(masker.flush()), h11.EndOfMessage())
            return
        session.count_bytes(len(event.data))
        ready += _data(masker.feed(bytes(event.data)))


def _data(data: bytes) -> list[h11.Data]:
    # An empty chunk would end the body.
    return [h11.Data(data=data)] if data else []
