"""The one way in which a build runs a program: within the build's deadline, and under its cap on memory."""

import os
import re
import threading
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path

from gitopsd import process
from gitopsd.build.recipe import Budget
from gitopsd.core.limits import MAX_BUILD_BYTES, MIB

_TO_START = 24 * MIB
"""About what helm or sops takes before it has read anything."""
_UNTOUCHED = 128 * MIB
"""What a program may map beyond its cap, since some of that is never used. Helm cannot start with less than 64 MiB."""
_SMALL_INPUT = 128 * 1024
# A program that the kernel refuses memory has no exit status for that. kustomize quotes what helm said.
_REFUSED_MEMORY = re.compile(r"fatal error: (?:runtime: )?(?:out of memory|cannot allocate memory)")
_TURNS = threading.Semaphore((os.cpu_count() or 1) + 1)
_LONGEST_WAIT_FOR_A_TURN = 1.0


def run_program(
    argv: Sequence[str],
    path: str,
    budget: Budget,
    *,
    env: Mapping[str, str],
    cwd: Path | None = None,
    stdin: bytes = b"",
    max_output: int = MAX_BUILD_BYTES,
) -> process.Finished:
    """Runs a program to its end, and counts the memory of all its processes as the build's. `path` is for messages."""
    memory, user = budget.memory, f"{path}: {Path(argv[0]).name}"
    memory.expect(_TO_START)
    room = memory.cap - memory.held
    with _turn():
        finished = process.run(
            argv,
            env={**env, **_go_settings(room, is_small=budget.bytes_read + len(stdin) <= _SMALL_INPUT)},
            cwd=cwd,
            stdin=stdin,
            timeout=budget.seconds_left(path),
            max_output=max_output,
            memory=process.MemoryCap(lambda used: memory.use(used, user), room + _UNTOUCHED),
        )
    if finished.status != 0 and _REFUSED_MEMORY.search(finished.stderr):
        memory.use(room + 1, user)
    return finished


@contextmanager
def _turn() -> Iterator[None]:
    """More programs than cores only take more memory. The wait is short, since the others may be slow or may hang."""
    has_turn = _TURNS.acquire(timeout=_LONGEST_WAIT_FOR_A_TURN)
    try:
        yield
    finally:
        if has_turn:
            _TURNS.release()


def _go_settings(room: int, *, is_small: bool) -> dict[str, str]:
    """Tunes Go's runtime, which changes no result. The builders do their work on one thread.

    Near its cap, a program collects garbage sooner. A small build hardly needs to, and saves up to a third of its CPU.
    """
    settings = {"GOMEMLIMIT": str(max(room * 4 // 5, MIB)), "GOMAXPROCS": "2"}
    return settings | ({"GOGC": "400", "GOMAXPROCS": "1"} if is_small else {})
