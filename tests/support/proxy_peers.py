"""Asks the real kubectl and helm whether they use the proxy. It reads its cases from stdin, and prints the answers.

Run it in a network namespace of its own, where a direct connection leads nowhere.
"""

import fcntl
import json
import os
import socket
import struct
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

SET_INTERFACE_FLAGS, UP = 0x8914, 1


class Refusing(BaseHTTPRequestHandler):
    def do_CONNECT(self):
        self.server.was_asked = True
        self.send_error(403)

    do_GET = do_CONNECT


def main():
    with socket.socket() as probe:
        fcntl.ioctl(probe, SET_INTERFACE_FLAGS, struct.pack("16sh22x", b"lo", UP))
    proxy = HTTPServer(("127.0.0.1", 3128), Refusing)
    threading.Thread(target=proxy.serve_forever, daemon=True).start()
    answers = []
    for url, variables in json.load(sys.stdin):
        commands = {
            "kubectl": ["kubectl", f"--server={url}", "--token=none", "get", "--raw", "/"],
            "helm": ["helm", "pull", f"{url}/chart.tgz"],
        }
        environment = {name: os.environ[name] for name in ("PATH", "HOME")} | {"GODEBUG": "netdns=go"} | variables
        answers.append({})
        for name, command in commands.items():
            proxy.was_asked = False
            subprocess.run(command, env=environment, capture_output=True, timeout=60)
            answers[-1][name] = proxy.was_asked
    print(json.dumps(answers))


if __name__ == "__main__":
    main()
