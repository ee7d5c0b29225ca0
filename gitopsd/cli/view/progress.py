"""Shows progress on stderr, for work that turns out to be long."""

import contextlib
import os
import sys
import threading
import time
from collections.abc import Callable, Iterator, Sequence

import structlog

from gitopsd.core.errors import GitopsdError
from gitopsd.core.objects.identity import Json
from gitopsd.report.logs import printable

Advance = Callable[[str, int, int], None]
"""It takes a label, how much is done, and the total (0 if unknown). Any thread may call it."""

_QUIET_SECONDS = 0.3
_FRAME_SECONDS = 0.1
_POLL_SECONDS = 1.0


@contextlib.contextmanager
def shown(wanted: bool) -> Iterator[Advance]:
    """Draws a bar while the block runs, if it is wanted and there is a terminal."""
    if not (wanted and sys.stderr.isatty() and sys.stdout.isatty()) or os.environ.get("TERM") == "dumb":
        yield lambda _label, _done, _total: None
        return
    bar = _Bar()
    bar.start()
    try:
        yield bar.advance
    finally:
        bar.finished.set()
        bar.join()


@contextlib.contextmanager
def following(apps: Callable[[], Sequence[Json]], otherwise: str, *, draws: bool) -> Iterator[None]:
    """Polls a daemon's Apps while the block runs, and says what they wait for: on a bar, and in the log for CI."""
    finished = threading.Event()

    def follow(advance: Advance) -> None:
        said = otherwise
        while not finished.wait(_POLL_SECONDS):
            # The waiting request reports any failure.
            with contextlib.suppress(GitopsdError):
                label = _awaited(apps()) or otherwise
                advance(label, 0, 0)
                if label != said and not finished.is_set():
                    said = label
                    structlog.get_logger().info("waiting", state=label)

    with shown(draws) as advance:
        advance(otherwise, 0, 0)
        threading.Thread(target=follow, args=[advance], name="rollout", daemon=True).start()
        try:
            yield
        finally:
            finished.set()


def _awaited(apps: Sequence[Json]) -> str:
    busy = [app for app in apps if app["progressing"] or app["health"] == "InProgress"]
    if not busy:
        return ""
    app = busy[0]
    objects = (f"{one['kind']}/{one['name']} is in progress" for one in app["objects"] if one["health"] == "InProgress")
    more = f" (and {len(busy) - 1:,} more)" if len(busy) > 1 else ""
    return f"{app['name']}: {app['message'] or next(objects, app['reason'])}{more}"


class _Bar(threading.Thread):
    """Workers only store their latest figures; this thread does all the drawing."""

    def __init__(self) -> None:
        super().__init__(name="progress", daemon=True)
        self.finished = threading.Event()
        self._latest = ("Starting", 0, 0)

    def advance(self, label: str, done: int, total: int) -> None:
        self._latest = (label, done, total)

    def run(self) -> None:
        started = time.monotonic()
        if self.finished.wait(_QUIET_SECONDS):
            return
        from rich.console import Console
        from rich.progress import BarColumn, Progress, SpinnerColumn, TextColumn

        columns = (
            SpinnerColumn(),
            TextColumn("{task.description}", markup=False),
            BarColumn(),
            TextColumn("{task.fields[figures]}", style="dim", markup=False),
        )
        console = Console(stderr=True)
        with Progress(*columns, console=console, transient=True, auto_refresh=False, redirect_stdout=False) as bar:
            task = bar.add_task("", total=None, figures="")
            while not self.finished.wait(_FRAME_SECONDS):
                label, done, total = self._latest
                figures = (f"{done:,}/{total:,}  " if total else "") + f"{time.monotonic() - started:.0f}s"
                # These are set directly: update() cannot make a total unknown again, and it stops the spinner
                # at each full bar.
                bar.tasks[0].total, bar.tasks[0].finished_time = total or None, None
                bar.tasks[0].completed = done
                bar.update(task, description=printable(label), figures=figures, refresh=True)
