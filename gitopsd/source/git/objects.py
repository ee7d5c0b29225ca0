"""Reads Git objects through long-lived `git cat-file` processes that all threads share."""

import contextlib
import hashlib
import os
import select
import threading
import time
from pathlib import Path
from typing import NamedTuple

from gitopsd import process
from gitopsd.core.errors import SourceError
from gitopsd.core.limits import MAX_FILE_BYTES, format_size
from gitopsd.core.reason import Reason
from gitopsd.source.git import git_program
from gitopsd.source.git.git_program import Deadline

_READ_SECONDS = 30
_IDLE_SECONDS = 10


class GitObject(NamedTuple):
    digest: str
    type: str
    size: int
    content: bytes


def hash_object(type_: str, content: bytes, hash_length: int = 40) -> str:
    """Computes the digest that Git gives an object. A `hash_length` of 64 selects SHA-256."""
    digest = hashlib.new("sha256" if hash_length == 64 else "sha1", usedforsecurity=False)
    digest.update(f"{type_} {len(content)}\0".encode())
    digest.update(content)
    return digest.hexdigest()


class ObjectReader:
    """Reads one repository's objects. `read` and `header` give None for a name that the repository lacks."""

    def __init__(self, git_dir: Path) -> None:
        self._contents = _Batch(git_dir, with_content=True)
        self._headers = _Batch(git_dir, with_content=False)

    def read(self, name: str) -> GitObject | None:
        found = self._contents.ask(name)
        # cat-file prints what it finds without checking it.
        if found is not None and hash_object(found.type, found.content, len(found.digest)) != found.digest:
            raise SourceError(f"object {found.digest} is corrupt")
        return found

    def header(self, name: str) -> GitObject | None:
        """Like `read`, but leaves the content out."""
        return self._headers.ask(name)

    def reset(self) -> None:
        """Ends the processes, which may hold files that have been replaced. The next lookup starts a new one."""
        self._contents.close()
        self._headers.close()


class _Batch:
    """Runs one `git cat-file` on demand and ends it when idle, so that a quiet Source costs no process."""

    def __init__(self, git_dir: Path, *, with_content: bool) -> None:
        self._git_dir = git_dir
        self._with_content = with_content
        self._lock = threading.Lock()
        self._session: _Session | None = None
        self._timer: threading.Timer | None = None
        self._last_used = 0.0

    def ask(self, name: str) -> GitObject | None:
        with self._lock:
            self._last_used = time.monotonic()
            if self._session is not None:
                with contextlib.suppress(SourceError):  # It may have been killed since its last use.
                    return self._ask(self._session, name)
            self._session = _Session(self._git_dir, self._with_content)
            self._watch_idleness()
            return self._ask(self._session, name)

    def close(self) -> None:
        with self._lock:
            self._stop()

    def _ask(self, session: "_Session", name: str) -> GitObject | None:
        try:
            return session.ask(name)
        except BaseException:
            self._stop()  # Half a reply may be left in the pipe.
            raise

    def _stop(self) -> None:
        if self._timer is not None:
            self._timer.cancel()
        if self._session is not None:
            self._session.close()
        self._session = self._timer = None

    def _watch_idleness(self) -> None:
        self._timer = threading.Timer(_IDLE_SECONDS, self._stop_if_idle)
        self._timer.daemon = True
        self._timer.start()

    def _stop_if_idle(self) -> None:
        with self._lock:
            if threading.current_thread() is not self._timer:
                return
            if time.monotonic() - self._last_used >= _IDLE_SECONDS:
                self._stop()
            else:
                self._watch_idleness()


class _Session:
    """One running `git cat-file`, and its protocol of a name in and an object out."""

    def __init__(self, git_dir: Path, with_content: bool) -> None:
        self._with_content = with_content
        child = git_program.start(
            git_dir,
            ["cat-file", "--batch" if with_content else "--batch-check"],
            settings=[("core.deltaBaseCacheLimit", "16m")],
        )
        self._cleanup = contextlib.ExitStack()
        self._cleanup.enter_context(process.supervised(child))
        assert child.stdin and child.stdout and child.stderr
        self._stdin, self._stdout, self._stderr = child.stdin.fileno(), child.stdout.fileno(), child.stderr.fileno()
        self._poll = select.poll()
        self._poll.register(self._stderr, select.POLLIN)
        self._poll.register(self._stdout, select.POLLIN)
        self._received = bytearray()
        self._error_output = b""

    def close(self) -> None:
        self._cleanup.close()

    def ask(self, name: str) -> GitObject | None:
        deadline = Deadline(_READ_SECONDS)
        with contextlib.suppress(BrokenPipeError):  # If git has ended, the read below finds out why.
            os.write(self._stdin, name.encode() + b"\n")
        while (end := self._received.find(b"\n")) < 0:
            self._receive(deadline)
        match self._take(end).decode(errors="replace").split():
            case [_, "missing"]:
                return None
            case [_, "ambiguous"]:
                raise SourceError(f"more than one commit starts with {name.partition('^')[0]}; give more digits")
            case [digest, type_, length] if length.isdecimal():
                size = int(length)
            case _:
                raise SourceError("git cat-file gave a reply that makes no sense")
        if not self._with_content:
            return GitObject(digest, type_, size, b"")
        if size > MAX_FILE_BYTES:
            message = f"the {type_} {digest} is larger than the limit of {format_size(MAX_FILE_BYTES)}"
            raise SourceError(message, reason=Reason.LIMIT_EXCEEDED)
        while len(self._received) <= size:
            self._receive(deadline)
        return GitObject(digest, type_, size, self._take(size))

    def _take(self, length: int) -> bytes:
        """Removes that many bytes and the newline after them."""
        taken = bytes(self._received[:length])
        del self._received[: length + 1]
        return taken

    def _receive(self, deadline: Deadline) -> None:
        ready = dict(self._poll.poll(deadline.left("git cat-file") * 1000))
        if self._stderr in ready:
            self._error_output = (self._error_output + os.read(self._stderr, 1 << 16))[-4096:]
        if self._stdout in ready:
            chunk = os.read(self._stdout, 1 << 16)
            if not chunk:
                cause = git_program.cause(self._error_output.decode(errors="replace"))
                raise SourceError(cause or "git cat-file was stopped")
            self._received += chunk
