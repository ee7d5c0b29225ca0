"""What keeps the daemon's process small. Each test has a process of its own, since the measures affect all of one."""

import platform
import subprocess
import sys

import pytest

FROM_MANY_THREADS = """
import ctypes, threading
from gitopsd.cli import footprint
footprint.tune_malloc()
together = threading.Barrier(4)
threads = [threading.Thread(target=lambda: (bytearray(10_000), together.wait())) for _ in range(4)]
[thread.start() for thread in threads]
[thread.join() for thread in threads]
ctypes.CDLL(None).malloc_stats()
"""

LATER_IMPORT = """
import sys
from gitopsd.cli import footprint
footprint.load_kubernetes_sparingly()
import gitopsd.daemon.daemon
assert not {"requests", "oauthlib", "websocket"} & sys.modules.keys()
from requests_oauthlib import OAuth2Session
import google.auth.transport.requests
assert OAuth2Session is not None and google.auth.default and google.auth.transport.requests.Request
"""


def run(program):
    finished = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, timeout=120)
    assert finished.returncode == 0, finished.stderr
    return finished.stderr


@pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="only glibc is tuned")
def test_threads_share_one_heap():
    assert run(FROM_MANY_THREADS).count("Arena ") == 1


def test_unused_libraries_are_not_loaded_and_can_be_later():
    assert run(LATER_IMPORT) == ""
