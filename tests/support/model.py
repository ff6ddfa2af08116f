"""An endpoint that speaks OpenAI's chat API and says what a test scripts."""

import json
import threading
import time
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


def tool_call(name, arguments):
    call = {"id": "call_1", "type": "function", "function": {"name": name, "arguments": json.dumps(arguments)}}
    return {"content": None, "tool_calls": [call]}


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        self.server.requests.append(request)
        step = self.server.script.pop(0) if self.server.script else 500
        step = step(request) if callable(step) else step
        if isinstance(step, float):
            time.sleep(step)
            return
        message = {"role": "assistant", **(step if isinstance(step, dict) else {"content": str(step)})}
        choice = {"index": 0, "message": message, "finish_reason": "tool_calls" if "tool_calls" in message else "stop"}
        body = {"id": "1", "object": "chat.completion", "created": 1, "model": request["model"], "choices": [choice]}
        with suppress(OSError):
            self.send_response(step if isinstance(step, int) else 200)
            self.send_header("Content-Type", "application/json")
            self.send_header("Retry-After", "0.05")
            self.end_headers()
            self.wfile.write(json.dumps(body).encode())

    def log_message(self, *_):
        pass


@contextmanager
def serve(*script):
    """A step is a text, a message, a status, seconds of silence, or a function of the request that gives one."""
    with ThreadingHTTPServer(("127.0.0.1", 0), _Handler) as server:
        server.script, server.requests = list(script), []
        server.url = f"http://127.0.0.1:{server.server_address[1]}/v1"
        server.environment = {"OPENAI_BASE_URL": server.url, "OPENAI_API_KEY": "none"}
        threading.Thread(target=server.serve_forever, args=(0.05,), daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()
