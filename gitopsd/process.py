"""Runs child programs, each with a deadline, a limit on output, a chosen environment and its own process group.

`run` is for a program that ends by itself. `start` and `stop` are for the servers of the sandbox and the demo.
"""

import contextlib
import math
import os
import resource
import selectors
import shutil
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import IO

from gitopsd.core.errors import ProgramError
from gitopsd.core.programs import REQUIREMENTS, Version, shortfall, version_in
from gitopsd.core.reason import Reason
from gitopsd.core.syntax.duration import format_duration

Child = subprocess.Popen[bytes]

_STDERR_KEPT = 64 * 1024
_MEASURE_EVERY = 0.05
# The system closes our end of the child's stdin however we die, and a watcher in the child's group then kills the
# group. Linux's parent-death signal would not do: it fires when the starting thread ends, and spares grandchildren.
_WITH_LIFELINE = 'exec 3<&0; (trap "" TERM INT HUP; read _ <&3; kill -s KILL 0) & exec "$@" </dev/null 3<&-'
_running: set[Child] = set()
_running_lock = threading.Lock()
_VERSION_TIMEOUT = 60.0
_NO_HOME = "/nonexistent"
"""A program must find no settings there. With /dev/null, Helm 3 would fail before it prints its version."""
_asking = {name: threading.Lock() for name in REQUIREMENTS}
_asked: dict[str, tuple[object, Version | None]] = {}
"""For each program, the file that was last asked for its version, and its answer."""


@dataclass(frozen=True)
class Finished:
    """The result of a program. `stderr` holds only the last 64 KiB."""

    status: int
    stdout: bytes
    stderr: str


@dataclass(frozen=True)
class MemoryCap:
    """Bounds a program's memory without a cgroup, and so without any privilege. It works only on Linux."""

    check: Callable[[int], None]
    """Is told every 50 ms how many bytes the program's process group uses. It ends the program by raising."""
    most_mapped: int
    """The kernel refuses each process more writable memory than this, which covers the time between two checks."""


def find_program(name: str, how_to_get: str, timeout: float = _VERSION_TIMEOUT, oldest: Version | None = None) -> str:
    """Returns the program's path. Raises ProgramError if it is missing or too old; `oldest` has a default."""
    path = shutil.which(name)
    if path is None:
        raise ProgramError(f"{name} is not on PATH; {how_to_get}", reason=Reason.PROGRAM_MISSING)
    if name in REQUIREMENTS and (problem := shortfall(version_of(path, timeout), oldest or REQUIREMENTS[name].oldest)):
        raise ProgramError(f"{name} at {path} {problem}; {how_to_get}", reason=Reason.PROGRAM_MISSING)
    return path


def version_of(path: str, timeout: float) -> Version | None:
    """Asks a program for its version once, and again only when its file has been replaced."""
    name, timeout = Path(path).name, min(timeout, _VERSION_TIMEOUT)
    try:
        status = os.stat(path)
    except OSError as error:
        raise ProgramError(f"cannot start {name}: {error.strerror}") from None
    file = path, status.st_ino, status.st_size, status.st_mtime_ns
    with _asking[name]:
        if name not in _asked or _asked[name][0] != file:
            env = {key: os.environ[key] for key in ("PATH", "LD_LIBRARY_PATH") if key in os.environ}
            argv = [path, *REQUIREMENTS[name].version_arguments]
            finished = run(argv, env=env | {"HOME": _NO_HOME}, timeout=timeout, max_output=1 << 20)
            if finished.status < 0:
                raise ProgramError(f"{name} was killed by signal {-finished.status}")
            _asked[name] = file, version_in(finished.stdout.decode(errors="replace"))
        return _asked[name][1]


def run(
    argv: Sequence[str],
    *,
    env: Mapping[str, str],
    timeout: float,
    max_output: int,
    cwd: Path | None = None,
    stdin: bytes = b"",
    memory: MemoryCap | None = None,
) -> Finished:
    """Runs a program to its end. Only `env` is passed on, never our own environment."""
    name = Path(argv[0]).name
    try:
        child = subprocess.Popen(
            argv,
            env=env,
            cwd=cwd,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            start_new_session=True,
        )
    except OSError as error:
        raise ProgramError(f"cannot start {name}: {error.strerror}") from None
    return finish(child, name, timeout=timeout, max_output=max_output, stdin=stdin, memory=memory)


def finish(
    child: Child, name: str, *, timeout: float, max_output: int, stdin: bytes = b"", memory: MemoryCap | None = None
) -> Finished:
    """Collects the output of a child that leads its own process group, and leaves nothing of that group behind."""
    with supervised(child):
        watch = _Watch(child, timeout, memory)
        try:
            stdout, stderr = _communicate(child, stdin, watch, max_output)
            if len(stdout) > max_output:
                message = f"{name} printed more than the limit of {max_output:,} bytes"
                raise ProgramError(message, reason=Reason.LIMIT_EXCEEDED)
            status = _wait(child, watch)
        except subprocess.TimeoutExpired:
            message = f"{name} did not finish within {format_duration(timeout)}"
            raise ProgramError(message, reason=Reason.TIMEOUT) from None
    return Finished(status, bytes(stdout), stderr.decode(errors="replace"))


@contextlib.contextmanager
def supervised(child: Child) -> Iterator[None]:
    """Registers the child for `kill_running`. On the way out, it kills the child's group and reaps the child."""
    with _running_lock:
        _running.add(child)
    try:
        yield
    finally:
        with _running_lock:
            _running.discard(child)
        kill_group(child)
        child.wait()
        for pipe in (child.stdin, child.stdout, child.stderr):
            if pipe is not None:
                with contextlib.suppress(OSError):
                    pipe.close()


def kill_group(child: Child) -> None:
    with contextlib.suppress(ProcessLookupError, PermissionError):
        os.killpg(child.pid, signal.SIGKILL)


def kill_running() -> None:
    """Kills all supervised children at shutdown. A thread that waits for one of them sees it fail."""
    with _running_lock:
        for child in _running:
            kill_group(child)


def start(argv: Sequence[str], *, env: Mapping[str, str], log: Path, cwd: Path | None = None) -> Child:
    """Starts a long-running program that cannot outlive us, with its output appended to `log`. End it with `stop`."""
    with log.open("ab") as output:
        return subprocess.Popen(
            ["/bin/sh", "-c", _WITH_LIFELINE, "sh", *argv],
            env=env,
            cwd=cwd,
            stdin=subprocess.PIPE,
            stdout=output,
            stderr=output,
            start_new_session=True,
        )


def stop(child: Child, grace: float = 0) -> int:
    """Ends a child of `start` and its group, and returns its exit status.

    With a `grace`, the child first gets SIGTERM and that many seconds to end by itself.
    """
    assert child.stdin is not None
    if not child.stdin.closed:  # After the first stop, the group's id may be someone else's.
        if grace:
            child.terminate()
            with contextlib.suppress(subprocess.TimeoutExpired):
                child.wait(grace)
        kill_group(child)
        child.stdin.close()
    return child.wait()


class _Watch:
    """Keeps a running child to its deadline and its cap on memory."""

    def __init__(self, child: Child, timeout: float, memory: MemoryCap | None) -> None:
        self._child, self._memory = child, memory
        self._deadline, self._next_measurement = time.monotonic() + timeout, math.inf
        if memory is not None and sys.platform == "linux":
            self._next_measurement = time.monotonic() + _MEASURE_EVERY
            # Not RLIMIT_AS, as Go reserves far more addresses than it uses. A lower limit of our own is inherited.
            own, _ = resource.getrlimit(resource.RLIMIT_DATA)
            if own == resource.RLIM_INFINITY or own > memory.most_mapped:
                with contextlib.suppress(OSError):  # It has ended already, or a sandbox lacks the call.
                    resource.prlimit(child.pid, resource.RLIMIT_DATA, (memory.most_mapped, memory.most_mapped))

    def check(self) -> float:
        """Raises if the child must end. Returns the seconds until the next check."""
        if self._memory is not None and time.monotonic() >= self._next_measurement:
            self._memory.check(_memory_of_group(self._child.pid))
            self._next_measurement = time.monotonic() + _MEASURE_EVERY
        now = time.monotonic()
        if now >= self._deadline:
            raise subprocess.TimeoutExpired(self._child.args, 0)
        return max(min(self._deadline, self._next_measurement) - now, 0)


def _memory_of_group(group: int) -> int:
    """Returns the resident bytes of a process group, less those of files, which are shared and can be dropped."""
    pages = 0
    with contextlib.suppress(OSError):
        for name in filter(str.isdigit, os.listdir("/proc")):
            try:
                if os.getpgid(int(name)) == group:
                    with open(f"/proc/{name}/statm", "rb", buffering=0) as file:
                        _, resident, shared, *_ = file.read(256).split()
                    pages += int(resident) - int(shared)
            except OSError:
                continue  # It has just ended.
    return pages * resource.getpagesize()


def _wait(child: Child, watch: _Watch) -> int:
    """Waits for a child that has closed its outputs, and may still be running."""
    while (status := child.poll()) is None:
        seconds = watch.check()
        with contextlib.suppress(subprocess.TimeoutExpired):
            child.wait(seconds)
    return status


def _communicate(child: Child, stdin: bytes, watch: _Watch, max_output: int) -> tuple[bytearray, bytearray]:
    """Feeds stdin and reads both outputs, until they close or stdout is over the limit."""
    stdout, stderr, unsent = bytearray(), bytearray(), memoryview(stdin)
    with selectors.DefaultSelector() as selector:
        for pipe, buffer in ((child.stdout, stdout), (child.stderr, stderr)):
            if pipe is not None:
                selector.register(pipe, selectors.EVENT_READ, buffer)
        if child.stdin is not None:
            os.set_blocking(child.stdin.fileno(), False)
            selector.register(child.stdin, selectors.EVENT_WRITE)
        while selector.get_map() and len(stdout) <= max_output:
            for key, _ in selector.select(watch.check()):
                if key.data is None:
                    assert child.stdin is not None
                    unsent = _send(child.stdin, unsent)
                    if not unsent:
                        selector.unregister(key.fileobj)
                        child.stdin.close()
                elif chunk := os.read(key.fd, 1 << 16):
                    key.data.extend(chunk)
                else:
                    selector.unregister(key.fileobj)
            del stderr[:-_STDERR_KEPT]
    return stdout, stderr


def _send(pipe: IO[bytes], data: memoryview) -> memoryview:
    """Writes as much as the pipe takes without blocking, and returns the rest."""
    try:
        return data[os.write(pipe.fileno(), data[: 1 << 16]) :]
    except BlockingIOError:
        return data
    except BrokenPipeError:
        return data[:0]
