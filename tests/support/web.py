"""HTTP and HTTPS servers on loopback, which remember what they were sent."""

import gzip
import json
import socket
import ssl
import threading
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qs, urlsplit

import trustme

AUTHORITY = trustme.CA()


def write_authority(folder):
    AUTHORITY.cert_pem.write_to_path(folder / "authority.pem")
    return folder / "authority.pem"


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_GET(self):
        url = urlsplit(self.path)
        query = {name: values[0] for name, values in parse_qs(url.query).items()}
        self.server.seen.append(self.headers)
        received = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        status, headers, body = 200, {}, json.dumps(dict(self.headers)).encode()
        if url.path == "/echo":
            headers["X-Echo"] = self.headers.get("X-Key", "")
        elif url.path == "/bytes":
            body = received or b"x" * int(query["n"])
        elif url.path == "/redirect":
            status, headers, body = 307, {"Location": query["to"]}, b""
        elif url.path == "/gzip":
            headers, body = {"Content-Encoding": "gzip"}, gzip.compress(body)
        elif url.path == "/private":
            allowed = self.headers.get("Authorization") == f"Bearer {self.server.key}"
            status, body = (200, b'{"status": "shipped"}') if allowed else (401, b"{}")
        self.send_response(status)
        for name, value in {**headers, "Content-Length": len(body)}.items():
            self.send_header(name, str(value))
        self.end_headers()
        # A byte at a time, so that a value is split between reads.
        for piece in [body[at : at + 1] for at in range(len(body))] if "drip" in query else [body]:
            self.wfile.write(piece)

    do_POST = do_GET

    def log_message(self, *_):
        pass


class _Server(ThreadingHTTPServer):
    context = None
    key = ""

    def finish_request(self, request, address):
        self.open += 1
        try:
            with (
                suppress(OSError),
                self.context.wrap_socket(request, server_side=True) if self.context else request as own,
            ):
                own.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                super().finish_request(own, address)
        finally:
            self.open -= 1


@contextmanager
def serve(tls=True, authority=AUTHORITY, name="localhost"):
    with _Server(("127.0.0.1", 0), _Handler) as server:
        server.seen, server.open, server.port = [], 0, server.server_address[1]
        server.host = f"localhost:{server.port}"
        server.url = f"{'https' if tls else 'http'}://{server.host}"
        if tls:
            server.context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
            authority.issue_cert(name).configure_cert(server.context)
        threading.Thread(target=server.serve_forever, args=(0.05,), daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()
