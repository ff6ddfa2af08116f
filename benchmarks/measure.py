"""Timing, and an HTTP client that takes little of the CPU that it shares with the stack."""

import json
import socket
import statistics
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from urllib.parse import urlsplit


@dataclass
class Timing:
    median_ms: float
    p99_ms: float


def once(work):
    start = time.perf_counter()
    work()
    return (time.perf_counter() - start) * 1000


def latency(work, count):
    """One call after another, with no pause."""
    times = sorted(once(work) for _ in range(count))
    return Timing(statistics.median(times), times[min(count - 1, int(count * 0.99))])


def throughput(make_work, count, callers):
    works = [make_work() for _ in range(callers)]
    each = -(-count // callers)
    with ThreadPoolExecutor(callers) as pool:
        elapsed_ms = once(lambda: list(pool.map(lambda work: [work() for _ in range(each)], works)))
    return each * callers / elapsed_ms * 1000


def http_caller(client, skill, args, check):
    """Makes one call over a kept connection, and checks its data."""
    address = urlsplit(client.url)
    connection = socket.create_connection((address.hostname, address.port))
    reader = connection.makefile("rb")
    body = json.dumps({"skill": skill, "args": args, "wait_s": 120}).encode()
    head = f"POST /v1/calls HTTP/1.1\r\nHost: {address.netloc}\r\nAuthorization: Bearer {client.token}\r\n"
    request = f"{head}Content-Length: {len(body)}\r\n\r\n".encode() + body

    def call():
        connection.sendall(request)
        length = 0
        while (line := reader.readline()).strip():
            if line.startswith(b"content-length:"):
                length = int(line[15:])
        envelope = json.loads(reader.read(length))
        assert envelope["status"] == "success", envelope
        assert check(envelope["data"]), envelope

    return call


def print_table(header, rows):
    print("\n| " + " | ".join(header) + " |\n|" + "---|" * len(header))
    for row in rows:
        cells = (f"{cell:.{0 if cell >= 100 else 1}f}" if isinstance(cell, float) else str(cell) for cell in row)
        print("| " + " | ".join(cells) + " |")
