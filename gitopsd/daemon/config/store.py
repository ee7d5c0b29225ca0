"""The AppSets of a daemon, at the commits that their Sources stand at."""

import structlog

from gitopsd.config.app_sets import AppSets
from gitopsd.core.errors import SourceError
from gitopsd.core.fleet.configuration import Configuration
from gitopsd.core.objects.identity import Key
from gitopsd.core.render.artifact import Snapshot
from gitopsd.core.spec.source import Source
from gitopsd.runtime.services import Engine

log = structlog.get_logger()


class Expanding:
    def __init__(self) -> None:
        self._app_sets = AppSets()
        self._said: dict[Key, tuple[int, str]] = {}

    def expand(self, configuration: Configuration, engine: object) -> Configuration:
        """Fetches nothing. Until `engine` is an Engine, no Source has a commit."""

        def snapshot_of(source: Source) -> Snapshot | None:
            if not isinstance(engine, Engine):
                return None
            followed = engine.sources.of(source)
            if followed.snapshot is None and followed.error is not None:
                raise SourceError(followed.error.message)
            return followed.snapshot

        expanded = self._app_sets.expand(configuration, snapshot_of)
        now = {key: (one.apps, one.problem) for key, one in expanded.expansions.items() if not one.is_pending}
        for key, (apps, problem) in now.items() - self._said.items():
            if problem:
                log.error("AppSet failed", app_set=str(key), apps=apps, message=problem)
            else:
                log.info("AppSet expanded", app_set=str(key), apps=apps)
        self._said = now
        return expanded
