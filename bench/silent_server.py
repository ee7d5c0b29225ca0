"""A server on loopback that answers admission reviews and notifications until it is told to fall silent."""

import contextlib
import json
import ssl
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from bench.workplace import Workplace


class SilentServer(ThreadingHTTPServer):
    """Runs until the workplace ends. It never answers a GET, and so also serves as a remote that hangs."""

    request_queue_size = 256

    def __init__(self, place: Workplace, *, tls: bool = False) -> None:
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"{'https' if tls else 'http'}://127.0.0.1:{self.server_port}"
        self.is_silent = False
        self.unanswered = 0
        self.ending = threading.Event()
        if tls:
            context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
            context.load_cert_chain(place.sandbox.certificate_file, place.sandbox.key_file)
            self.socket = context.wrap_socket(self.socket, server_side=True)
        threading.Thread(target=self.serve_forever, daemon=True).start()
        for step in (self.server_close, self.shutdown, self.ending.set):
            place.cleanup.callback(step)


class _Handler(BaseHTTPRequestHandler):
    server: SilentServer

    def do_GET(self) -> None:
        self.server.unanswered += 1
        self.server.ending.wait()

    def do_POST(self) -> None:
        review = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        if self.server.is_silent:
            self.do_GET()
            return
        review["response"] = {"uid": review.pop("request", {}).get("uid"), "allowed": True}
        self.send_response(200)
        self.send_header("Content-Type", "application/json")
        self.end_headers()
        self.wfile.write(json.dumps(review).encode())

    def handle(self) -> None:
        with contextlib.suppress(OSError):  # The caller may have given up.
            super().handle()

    def log_message(self, *_: object, **__: object) -> None:
        pass
