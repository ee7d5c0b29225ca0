"""Whether the Apps that an App depends on let it go ahead."""

from collections.abc import Callable, Mapping
from typing import NamedTuple

from gitopsd.core.objects.identity import Key
from gitopsd.core.reason import Reason
from gitopsd.core.spec.app import App
from gitopsd.core.status import AppStatus


class Blocker(NamedTuple):
    """Why an App may not begin a new revision."""

    reason: Reason
    message: str
    passes: bool = False
    """It is expected to go away by itself, so it is worth waiting for."""

    @property
    def is_mistake(self) -> bool:
        return self.reason is not Reason.DEPENDENCY_NOT_READY


def mistake(app: App, apps: Mapping[Key, App]) -> Blocker | None:
    """A dependency that is not configured, or a cycle. Neither passes by waiting."""
    if missing := [key for key in app.dependency_keys if key not in apps]:
        return Blocker(Reason.DEPENDENCY_NOT_FOUND, f"it depends on the App {missing[0]}, which is not configured")
    came_from, queue = dict[Key, Key](), [app.key]
    for key in queue:
        for needed in apps[key].dependency_keys:
            if needed in apps and needed not in came_from:
                came_from[needed] = key
                queue.append(needed)
    if app.key not in came_from:
        return None
    cycle = [app.key, came_from[app.key]]
    while cycle[-1] != app.key:
        cycle.append(came_from[cycle[-1]])
    names = " -> ".join(key.name for key in reversed(cycle))
    return Blocker(Reason.DEPENDENCY_CYCLE, f"dependsOn forms a cycle: {names}")


def blocker(
    app: App, commit: str, apps: Mapping[Key, App], status_of: Callable[[Key], AppStatus | None]
) -> Blocker | None:
    """`status_of` gives None for an App whose reconcile at its Source's commit is still to come."""
    if not app.spec.depends_on:
        return None
    found = [problem for key in app.dependency_keys if (problem := _held_by(key, app, commit, apps, status_of))]
    return mistake(app, apps) or min(found, key=lambda problem: problem.passes, default=None)


def _held_by(
    key: Key, app: App, commit: str, apps: Mapping[Key, App], status_of: Callable[[Key], AppStatus | None]
) -> Blocker | None:
    status = status_of(key) if key in apps else None
    if status is None:
        return Blocker(Reason.DEPENDENCY_NOT_READY, f"waiting for the App {key}", passes=True)
    if not status.ready:
        return Blocker(Reason.DEPENDENCY_NOT_READY, f"the App {key} is not ready ({status.reason})", status.progressing)
    if apps[key].source_key == app.source_key and status.revision != commit:
        return Blocker(Reason.DEPENDENCY_NOT_READY, f"the App {key} is at another commit ({status.reason})")
    return None
