"""Says what a daemon's Apps are waiting for, while a command waits for them."""

import contextlib
import threading
from collections.abc import Callable, Iterator, Sequence

import structlog

from gitopsd.cli.view import progress
from gitopsd.core.errors import GitopsdError
from gitopsd.core.objects.identity import Json

_LOOK_EVERY = 1.0


@contextlib.contextmanager
def followed(apps: Callable[[], Sequence[Json]], otherwise: str, *, draws: bool) -> Iterator[None]:
    """A bar on a terminal. A pipeline has none, so each change is logged too."""
    finished = threading.Event()

    def follow(advance: progress.Advance) -> None:
        said = otherwise
        while not finished.wait(_LOOK_EVERY):
            # The waiting request reports any failure.
            with contextlib.suppress(GitopsdError):
                label = _awaited(apps()) or otherwise
                advance(label, 0, 0)
                if label != said and not finished.is_set():
                    structlog.get_logger().info("waiting", state=(said := label))

    with progress.shown(draws) as advance:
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
    rows = (f"{row['kind']}/{row['name']} is in progress" for row in app["objects"] if row["health"] == "InProgress")
    more = f" (and {len(busy) - 1:,} more)" if len(busy) > 1 else ""
    return f"{app['name']}: {app['message'] or next(rows, app['reason'])}{more}"
