"""Evidence of runs that owes nothing to a worker, Redis or an envelope.

A relay on the engine's socket sees each input that goes into a cell, and the line that the skill prints first.
It outlives the worker, and reads what a cell still says after the worker has died.
"""

import re
import socket
import tempfile
import threading
from contextlib import suppress

# A cell holds back what is printed until the call ends or its buffer is full, so a long call fills the buffer.
SKILL = """
import time

def run(args, ctx):
    print(f"ran<{args['tag']}>", " " * 140_000 * (args.get("sleep", 0) >= 0.5), flush=True)
    time.sleep(args.get("sleep", 0))
    return {"tag": args["tag"], "tenant": ctx.tenant, "call_id": ctx.call_id}
"""
_GIVEN, _RAN = re.compile(rb'"args":\{"tag":"([\w-]+)"'), re.compile(rb"ran<([\w-]+)>")


class Witness:
    """A worker uses `host` as its DOCKER_HOST. `given` and `ran` list a call's tag each time that it is seen."""

    def __init__(self, engine_host):
        self._engine, self.given, self.ran = engine_host.removeprefix("unix://"), [], []
        # While this is set, a request to create a container gets no answer.
        self.stall_starts = threading.Event()

    def __enter__(self):
        self._folder = tempfile.TemporaryDirectory(prefix="witness-")
        self.host = f"unix://{self._folder.name}/sock"
        self._listener = socket.create_server(f"{self._folder.name}/sock", family=socket.AF_UNIX)
        threading.Thread(target=self._accept, daemon=True).start()
        return self

    def __exit__(self, *_):
        self._listener.shutdown(socket.SHUT_RDWR)
        self._listener.close()
        self._folder.cleanup()

    def _accept(self):
        with suppress(OSError):
            while True:
                threading.Thread(target=self._relay, args=(self._listener.accept()[0],), daemon=True).start()

    def _relay(self, worker):
        with worker, socket.socket(socket.AF_UNIX) as engine, suppress(OSError):
            engine.connect(self._engine)
            inward = threading.Thread(
                target=_copy, args=(worker, engine, _GIVEN, self.given, self.stall_starts), daemon=True
            )
            inward.start()
            _copy(engine, worker, _RAN, self.ran)
            with suppress(OSError):
                worker.shutdown(socket.SHUT_RDWR)
            inward.join()


def _copy(source, sink, pattern, seen, stall_starts=None):
    tail = b""
    with suppress(OSError):
        while data := source.recv(65536):
            if stall_starts and stall_starts.is_set() and b"/containers/create" in data:
                while source.recv(65536):
                    pass
                break
            text, end = tail + data, 0
            for match in pattern.finditer(text):
                seen.append(match[1].decode())
                end = match.end()
            tail = text[end:][-100:]
            with suppress(OSError):
                sink.sendall(data)
    with suppress(OSError):
        sink.shutdown(socket.SHUT_WR)
