"""Decides which of a Source's Apps hear of a new commit.

An App is *at rest* while its last result holds at any commit that leaves its files alone. It hears only of the commits
that touch them, and its status follows the others without a visit: see `StatusCache.last`. Any other App hears of
every commit.
"""

import contextlib
import threading
from collections import defaultdict
from functools import cache

from gitopsd.core.errors import GitopsdError
from gitopsd.core.objects.identity import Key
from gitopsd.core.render.artifact import Artifact
from gitopsd.core.render.inputs import InputKind
from gitopsd.core.spec.app import App
from gitopsd.daemon.status_cache import StatusCache
from gitopsd.runtime.render.inputs import digest_of_path
from gitopsd.runtime.services import Services
from gitopsd.source.driver import HasHistory, SourceDriver


class Followers:
    def __init__(self, services: Services, status_cache: StatusCache) -> None:
        self._services, self._status_cache = services, status_cache
        self._restless: defaultdict[Key, set[Key]] = defaultdict(set)
        """By Source."""
        self._drivers: dict[Key, SourceDriver] = {}
        """The driver that gave each Source's head. Another one may hide other files."""
        self._lock = threading.Lock()

    def stir(self, app: App) -> None:
        """Makes the App hear of the next commit, whatever that changes."""
        with self._lock:
            self._restless[app.source_key].add(app.key)

    def settle(self, app: App) -> None:
        """Lets the App rest if it can. A commit that came since it was stirred has queued it already."""
        last, head = self._status_cache.last_results.get(app.key), self._services.key_index.at_head(app)
        if app.spec.suspend or (last and head and last.app == app and last.holds_for(head.key)):
            with self._lock:
                self._restless[app.source_key].discard(app.key)

    def announce(self, source: Key, driver: SourceDriver, artifact: Artifact | None) -> list[Key]:
        """Makes the artifact the Source's head, and returns the Apps to queue. One Source is announced at a time."""
        index, changed = self._services.key_index, None
        before, is_comparable = index.head_of(source), self._drivers.get(source) is driver
        if before is not None and artifact is not None and is_comparable and isinstance(driver, HasHistory):
            with contextlib.suppress(GitopsdError):
                changed = driver.changed_paths(before, artifact)
        self._drivers[source] = driver
        touched, configuration = index.advance(source, artifact, changed), self._services.configuration
        if changed is None:
            concerned = list(configuration.followers.get(source, ()))
        else:
            with self._lock:
                restless = self._restless[source]
                restless -= {key for key in restless if not self._follows(key, source)}
                concerned = sorted(restless | {key for key in touched if key in configuration.apps})
        self._status_cache.head_moved(source)
        return concerned

    def chart_users(self, source: Key, artifact: Artifact | None) -> list[Key]:
        """Returns the Apps that take only their chart from this Source, unless it is known to be as they applied it."""

        @cache
        def digest_at(path: str) -> str | None:
            with contextlib.suppress(GitopsdError):
                if artifact is not None:
                    return digest_of_path(artifact, path)
            return None

        def is_unchanged(app: App) -> bool:
            if app.key in self._restless.get(app.source_key, ()):
                return False
            last = self._status_cache.last_results.get(app.key)
            inputs = self._services.inventories.cached(app.key).inventory.input_digests
            read = [(key[3], digest) for key, digest in inputs.items() if key[:3] == (InputKind.SOURCE, *source)]
            return bool(last and last.result.status.ready and read) and all(digest_at(at) == was for at, was in read)

        configuration = self._services.configuration
        return [key for key in configuration.chart_users.get(source, ()) if not is_unchanged(configuration.apps[key])]

    def forget(self, source: Key) -> None:
        self._services.key_index.advance(source, None, None)
        self._drivers.pop(source, None)
        with self._lock:
            self._restless.pop(source, None)

    def _follows(self, key: Key, source: Key) -> bool:
        app = self._services.configuration.apps.get(key)
        return app is not None and app.source_key == source
