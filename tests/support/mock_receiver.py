"""An HTTP server on loopback that stands in for whatever a Notifier sends to."""

import contextlib
import json
import threading
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from tests.support.waiting import eventually


@dataclass
class Request:
    path: str
    headers: dict
    body: bytes
    method: str

    @property
    def json(self):
        return json.loads(self.body)


class Mock(ThreadingHTTPServer):
    """Records what it is sent. `reply` is the status, headers and body; it answers only while `awake` is set."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.host = f"127.0.0.1:{self.server_port}"
        self.url = f"http://{self.host}"
        self.attempts, self.accepted, self.reply, self.awake = [], [], (200, {}, b"{}"), threading.Event()
        self.awake.set()

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=(0.02,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self.awake.set()
        self.shutdown()
        self.server_close()

    def reply_to(self, request):
        return self.reply

    def at(self, prefix):
        """The accepted requests whose path starts so."""
        return [request for request in self.accepted if request.path.startswith(prefix)]

    @property
    def bodies(self):
        return [request.json for request in self.accepted]

    @property
    def events(self):
        return [body["event"] for body in self.bodies]

    def told(self, event, count=1):
        """Waits for the count-th of this event."""
        return eventually(lambda: [body for body in self.bodies if body["event"] == event][count - 1 :], 60)[0]


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        request = Request(
            self.path, self.headers, self.rfile.read(int(self.headers.get("Content-Length", 0))), self.command
        )
        status, headers, body = self.server.reply_to(request)
        self.server.attempts.append(request)
        self.server.awake.wait()
        if status < 300:
            self.server.accepted.append(request)
        with contextlib.suppress(OSError):
            self.send_response(status)
            for name, value in {**headers, "Content-Length": len(body)}.items():
                self.send_header(name, str(value))
            self.end_headers()
            self.wfile.write(body)

    do_GET = do_PUT = do_POST

    def log_message(self, *_):
        pass
