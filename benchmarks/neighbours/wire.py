"""Requests as bytes that are prepared once, and their answers, over plain sockets."""

import json
import re
import socket
from contextlib import closing, suppress
from dataclasses import dataclass
from http.client import HTTPException, HTTPResponse
from urllib.parse import urlsplit

from skillcell.limits import MB

ACCEPTED = "accepted"
BROKEN = (OSError, HTTPException)
_ERROR = re.compile(rb'"error":\{"code":"(\w+)"(?:.*?"rule":"([^"]+)")?')


def request(method, path, token=None, body=b""):
    """`body` is bytes, or a value to send as JSON."""
    if not isinstance(body, bytes):
        body = json.dumps(body, separators=(",", ":")).encode()
    lines = [f"{method} {path} HTTP/1.1", "Host: 127.0.0.1", f"Content-Length: {len(body)}"]
    lines += ["Content-Type: application/json", "Accept: application/json, text/event-stream"]
    if token:
        lines.append(f"Authorization: Bearer {token}")
    return "\r\n".join([*lines, "", ""]).encode() + body


def call(token, skill, args, wait_s=30, **fields):
    return request("POST", "/v1/calls", token, {"skill": skill, "args": args, "wait_s": wait_s, **fields})


@dataclass
class Answer:
    status: int
    # Empty unless the answer is JSON.
    body: bytes

    def json(self):
        return json.loads(self.body)

    @property
    def outcome(self):
        """`accepted`, or the status, code and rule of the error. A call that ran and failed has status 200."""
        if error := _ERROR.search(self.body):
            return " ".join([str(self.status), *(part.decode() for part in error.groups() if part)])
        if self.status >= 400 or b'"isError":true' in self.body:
            return f"{self.status} error"
        return ACCEPTED


class Connection:
    """A kept connection, which is opened again after it breaks."""

    def __init__(self, url, timeout_s):
        address = urlsplit(url)
        self._address, self._timeout_s = (address.hostname, address.port), timeout_s
        self.socket = None

    def send(self, data):
        self.socket = self.socket or socket.create_connection(self._address, self._timeout_s)
        # A server may refuse a request and hang up before it has all of the body. Its answer can still be read.
        with suppress(ConnectionError):
            self.socket.sendall(data)

    def receive(self):
        with HTTPResponse(self.socket) as response:
            response.begin()
            body = response.read() if response.getheader("content-type") == "application/json" else b""
            while response.read(MB):
                pass
        if response.will_close:
            self.close()
        return Answer(response.status, body)

    def ask(self, data):
        try:
            self.send(data)
            return self.receive()
        except BROKEN:
            self.close()
            raise

    def close(self):
        if self.socket:
            self.socket.close()
        self.socket = None


def ask_once(url, data, timeout_s=60):
    with closing(Connection(url, timeout_s)) as connection:
        return connection.ask(data)
