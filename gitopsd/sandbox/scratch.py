"""What a sandbox borrows from the machine: a private directory and free ports."""

import contextlib
import errno
import fcntl
import os
import secrets
import shutil
import socket
import tempfile
from collections.abc import Iterator
from pathlib import Path

_PREFIX = "gitopsd-sandbox-"
# These lie below the ports of outgoing connections, one of which could otherwise take our port during a restart.
_PORTS = range(20000, 32000)


@contextlib.contextmanager
def private_directory() -> Iterator[Path]:
    """Yields a directory that is removed on the way out or, if we are killed, by the next sandbox."""
    _remove_abandoned()
    directory = Path(tempfile.mkdtemp(prefix=_PREFIX))
    with (directory / "unlocked").open("w") as lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX)
            (directory / "unlocked").rename(directory / "in-use")
            yield directory
        finally:
            shutil.rmtree(directory, ignore_errors=True)


def free_ports(count: int) -> list[int]:
    ports: set[int] = set()
    while len(ports) < count:
        port = secrets.choice(_PORTS)
        with socket.socket() as probe:
            try:
                probe.bind(("127.0.0.1", port))
            except OSError as error:
                if error.errno != errno.EADDRINUSE:
                    raise
            else:
                ports.add(port)
    return list(ports)


def _remove_abandoned() -> None:
    for directory in Path(tempfile.gettempdir()).glob(f"{_PREFIX}*"):
        with contextlib.suppress(OSError):
            if directory.lstat().st_uid == os.getuid():
                with (directory / "in-use").open() as lock:
                    fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
                    shutil.rmtree(directory)
