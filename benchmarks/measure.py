"""Timing, and an HTTP client that takes little of the CPU that it shares with the stack."""

import json
import socket
import statistics
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from urllib.parse import urlsplit

_WAIT_S = 120


@dataclass
class Timing:
    median_ms: float
    p99_ms: float

    @classmethod
    def of(cls, times):
        return cls(statistics.median(times), sorted(times)[int(len(times) * 0.99)])


def once(work):
    start = time.perf_counter()
    work()
    return (time.perf_counter() - start) * 1000


def latency(work, count):
    """One call after another, with no pause."""
    return Timing.of([once(work) for _ in range(count)])


def throughput(make_work, count, callers):
    works = [make_work() for _ in range(callers)]
    each = -(-count // callers)
    with ThreadPoolExecutor(callers) as pool:
        elapsed_ms = once(lambda: list(pool.map(lambda work: [work() for _ in range(each)], works)))
    return each * callers / elapsed_ms * 1000


def http_request(client, skill, args):
    body = json.dumps({"skill": skill, "args": args, "wait_s": _WAIT_S}).encode()
    head = f"POST /v1/calls HTTP/1.1\r\nHost: {urlsplit(client.url).netloc}\r\nAuthorization: Bearer {client.token}\r\n"
    return f"{head}Content-Length: {len(body)}\r\n\r\n".encode() + body


def check_envelope(envelope, check):
    assert envelope["status"] == "success", envelope
    assert check(envelope["data"]), envelope


class HttpConnection:
    def __init__(self, url):
        address = urlsplit(url)
        self._socket = socket.create_connection((address.hostname, address.port))
        self._reader = self._socket.makefile("rb")

    def send(self, request):
        self._socket.sendall(request)

    def receive(self, check):
        length = 0
        while (line := self._reader.readline()).strip():
            if line.startswith(b"content-length:"):
                length = int(line[15:])
        check_envelope(json.loads(self._reader.read(length)), check)

    def call(self, request, check):
        self.send(request)
        self.receive(check)


def http_caller(client, skill, args, check):
    """Makes one call over a kept connection, and checks its data."""
    return partial(HttpConnection(client.url).call, http_request(client, skill, args), check)


def print_table(header, rows):
    print("\n| " + " | ".join(header) + " |\n|" + "---|" * len(header))
    for row in rows:
        cells = (f"{cell:.{0 if cell >= 100 else 1}f}" if isinstance(cell, float) else str(cell) for cell in row)
        print("| " + " | ".join(cells) + " |")
