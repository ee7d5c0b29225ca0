"""OpenSSH's sshd, a stand-in for GitHub's token API, and a proxy, all on loopback."""

import base64
import contextlib
import datetime
import json
import os
import pwd
import select
import socket
import socketserver
import subprocess
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace

import pytest
from cryptography.exceptions import InvalidSignature
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.asymmetric import padding


@contextlib.contextmanager
def _serving(server):
    server.daemon_threads = True
    threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
    try:
        yield server.server_address[1]
    finally:
        server.shutdown()
        server.server_close()


@contextlib.contextmanager
def sshd(programs, directory):
    """One `sshd -i` for each connection. Write public keys to the result's `authorized`."""
    host_key, authorized, config = directory / "host", directory / "authorized", directory / "sshd_config"
    subprocess.run([programs["ssh-keygen"], "-q", "-t", "ed25519", "-N", "", "-f", host_key], check=True)
    config.write_text(
        f"HostKey {host_key}\nAuthorizedKeysFile {authorized}\nStrictModes no\nPermitUserRC no\n"
        f"SetEnv HOME={directory} PATH={os.environ['PATH']}\n"
    )
    user, argv = pwd.getpwuid(os.getuid()).pw_name, [programs["sshd"].resolve(), "-i", "-f", config]
    if os.getuid() == 0:
        # As root it wants a system account and directory of its own. In a user namespace it is an ordinary user.
        if subprocess.run("unshare --map-root-user --mount true", shell=True, capture_output=True).returncode:
            pytest.skip("running sshd as root needs a user namespace; run the tests as an ordinary user")
        (directory / "passwd").write_text(f"git:x:1000:1000::{directory}:/bin/sh\n")
        script = 'mount --bind "$0" /etc/passwd && exec unshare --map-user=1000 --map-group=1000 "$@"'
        user, argv = "git", ["unshare", "--map-root-user", "--mount", "sh", "-c", script, directory / "passwd", *argv]
    connections = []

    class Handler(socketserver.BaseRequestHandler):
        def handle(self):
            connections.append(self.client_address)
            subprocess.run([*argv, "-E", directory / "sshd.log"], stdin=self.request, stdout=self.request, timeout=120)

    with _serving(socketserver.ThreadingTCPServer(("127.0.0.1", 0), Handler)) as port:
        known_hosts = f"[127.0.0.1]:{port} {host_key.with_suffix('.pub').read_text()}"
        yield SimpleNamespace(
            user=user, port=port, known_hosts=known_hosts, authorized=authorized, connections=connections
        )


@contextlib.contextmanager
def github_api(public_key, git_server):
    """For App 12 and its installation 34 at `acme`. Each new token becomes the only one that `git_server` takes."""
    api = SimpleNamespace(issued=0, lifetime=3600, is_limiting=False, refused=0)

    def decode(part):
        return base64.urlsafe_b64decode(part + "==")

    def is_valid(jwt):
        header, claims, signature = jwt.split(".")
        try:
            public_key.verify(decode(signature), f"{header}.{claims}".encode(), padding.PKCS1v15(), hashes.SHA256())
        except InvalidSignature:
            return False
        claims, now = json.loads(decode(claims)), time.time()
        in_time = claims["iat"] <= now < claims["exp"] <= now + 600
        return in_time and json.loads(decode(header))["alg"] == "RS256" and claims["iss"] == "12"

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            status, reply = 404, {"message": "Not Found"}
            if not is_valid(self.headers["Authorization"].removeprefix("Bearer ")):
                status, reply = 401, {"message": "A JSON web token could not be decoded"}
            elif api.is_limiting:
                api.refused += 1
                status, reply = 403, {"message": "You have exceeded a secondary rate limit"}
            elif (self.command, self.path) == ("GET", "/api/v3/users/acme/installation"):
                status, reply = 200, {"id": 34}
            elif (self.command, self.path) == ("POST", "/api/v3/app/installations/34/access_tokens"):
                api.issued += 1
                git_server.login = ("x-access-token", f"ghs_{api.issued}")
                end = datetime.datetime.now(datetime.UTC) + datetime.timedelta(seconds=api.lifetime)
                status, reply = 201, {"token": git_server.login[1], "expires_at": f"{end:%Y-%m-%dT%H:%M:%SZ}"}
            self.send_response(status)
            self.end_headers()
            self.wfile.write(json.dumps(reply).encode())

        do_POST = do_GET

        def log_message(self, *_):
            """Keeps the test's output clean."""

    with _serving(ThreadingHTTPServer(("127.0.0.1", 0), Handler)) as port:
        api.url = f"http://127.0.0.1:{port}/api/v3"
        yield api


@contextlib.contextmanager
def tunnel_to(port):
    """A proxy that joins every CONNECT to that port. Gives its URL, and the addresses that it was asked for."""
    asked = []

    class Handler(BaseHTTPRequestHandler):
        def do_CONNECT(self):
            asked.append(self.path)
            with socket.create_connection(("127.0.0.1", port)) as far, contextlib.suppress(OSError):
                self.wfile.write(b"HTTP/1.1 200 OK\r\n\r\n")
                other = {far: self.connection, self.connection: far}
                while (ready := select.select(list(other), [], [], 60)[0]) and (data := ready[0].recv(1 << 16)):
                    other[ready[0]].sendall(data)

    with _serving(ThreadingHTTPServer(("127.0.0.1", 0), Handler)) as own_port:
        yield f"http://127.0.0.1:{own_port}", asked
