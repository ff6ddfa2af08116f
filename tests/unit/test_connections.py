"""Deadlines and bounds of connections, on uvicorn's real protocol. A test says when a second has passed."""

import asyncio

import pytest
import uvicorn
from uvicorn.server import ServerState

from skillcell import limits
from skillcell.dispatcher.http.connections import CONNECTION, GuardedProtocol, OpenConnections

GET = b"GET / HTTP/1.1\r\n\r\n"
UPLOAD = b"POST /read HTTP/1.1\r\nContent-Length: 2000000000\r\n\r\n"


class Transport(asyncio.Transport):
    def __init__(self):
        super().__init__()
        self.closed, self.unsent, self.written = False, 0, b""

    def write(self, data):
        self.written += data

    def close(self):
        self.closed = True

    abort = close

    def is_closing(self):
        return self.closed

    def get_write_buffer_size(self):
        return self.unsent

    def pause_reading(self):
        pass

    resume_reading = pause_reading


async def app(scope, receive, send):
    if scope["path"] == "/known":
        scope[CONNECTION].protect()
    while scope["path"] == "/read":
        await receive()
    if scope["path"] != "/":
        await asyncio.Event().wait()
    await send({"type": "http.response.start", "status": 204})
    await send({"type": "http.response.body"})


class Server:
    def __init__(self, most=100):
        self.open, self.runner = OpenConnections(most), asyncio.Runner()
        self.config = uvicorn.Config(app, log_config=None, access_log=False, proxy_headers=False, ws="none")

    def connect(self, data=b""):
        protocol = GuardedProtocol(
            self.open, config=self.config, server_state=ServerState(), app_state={}, _loop=self.runner.get_loop()
        )
        protocol.connection_made(Transport())
        self.send(protocol, data)
        return protocol

    def send(self, protocol, data):
        protocol.data_received(data)
        self.runner.run(asyncio.sleep(0))

    def seconds_until_closed(self, protocol, each_second=lambda: None):
        """None if it outlasts every deadline."""
        for second in range(300):
            each_second()
            self.open.tick()
            if protocol.transport.closed:
                return second
        return None


@pytest.fixture
def server():
    made = Server(most=4)
    with made.runner:
        yield made


@pytest.mark.parametrize(
    ("start", "each_second", "seconds"),
    [
        (b"", b"", limits.HEADERS_S),
        (b"GET / HTTP/1.1\r\nName: ", b"x", limits.HEADERS_S),
        (GET + b"GET", b"", limits.IDLE_CONNECTION_S),
        (GET, b"", limits.IDLE_CONNECTION_S),
        (UPLOAD, b"x", limits.BODY_STALL_S),
        (UPLOAD, b"x" * limits.LEAST_BYTES_PER_S, None),
        (UPLOAD.replace(b"/read", b"/waits") + b"x" * 100_000, b"", None),
        (UPLOAD.replace(b"/read", b"/"), b"x" * 10_000, limits.IDLE_CONNECTION_S),
        (b"GET /waits HTTP/1.1\r\n\r\n", b"", None),
    ],
    ids=[
        "silent",
        "headers",
        "second-request",
        "idle",
        "stalled",
        "slow-upload",
        "waits-for-room",
        "refused-body",
        "long-poll",
    ],
)
def test_a_client_that_is_too_slow_is_closed_and_one_that_waits_for_us_is_not(server, start, each_second, seconds):
    connection = server.connect(start)
    assert server.seconds_until_closed(connection, lambda: server.send(connection, each_second)) == seconds


@pytest.mark.parametrize(("read", "seconds"), [(0, limits.RESPONSE_STALL_S), (2 * limits.LEAST_BYTES_PER_S, None)])
def test_a_client_that_does_not_read_is_closed(server, read, seconds):
    connection = server.connect(GET)
    connection.transport.unsent = 4 * limits.MB

    def client_reads():
        connection.transport.unsent -= read

    assert server.seconds_until_closed(connection, client_reads) == seconds


def test_a_newcomer_replaces_the_oldest_idle_or_unauthenticated_connection(server):
    known = server.connect(b"GET /known HTTP/1.1\r\n\r\n")
    others = [server.connect(data) for data in (GET, b"GET /waits HTTP/1.1\r\n\r\n", b"", GET, GET)]
    assert [one.transport.closed for one in (known, *others)] == [False, True, True, False, False, False]


@pytest.mark.parametrize(
    "data", [b"GET / HTTP/1.1\r\nName: " + b"x" * limits.HEADER_BYTES, GET * 1000], ids=["headers", "pipelined"]
)
def test_endless_headers_and_pipelined_requests_are_refused(server, data):
    transport = server.connect(data).transport
    assert (transport.closed, transport.written[:12]) == (True, b"HTTP/1.1 400")
