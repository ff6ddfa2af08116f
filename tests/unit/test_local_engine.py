"""What the commands say of an engine that is not well."""

import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from skillcell import limits
from skillcell.home import Home
from skillcell.local import doctor


@pytest.fixture
def deadlocked(monkeypatch):
    """It gives its version and answers a ping, as Docker does when its networking has deadlocked."""
    over = threading.Event()

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            if self.path.endswith("/info"):
                over.wait()
                return
            self.send_response(200)
            self.end_headers()
            self.wfile.write(json.dumps({"ApiVersion": "1.41"}).encode())

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        monkeypatch.setenv("DOCKER_HOST", f"tcp://127.0.0.1:{server.server_port}")
        monkeypatch.setattr(limits, "ENGINE_S", 2)
        yield
        over.set()
        server.shutdown()


@pytest.mark.timeout(60)
def test_doctor_names_an_engine_that_hangs(deadlocked, tmp_path):
    (failed,) = (one for one in doctor.examine(Home(tmp_path)) if not one.ok)
    assert (failed.check, failed.detail) == ("docker", "The Docker engine took a request and did not answer.")
    assert "restart Docker" in failed.fix
