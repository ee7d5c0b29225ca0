"""The AppSets of a daemon, at the commits that their Sources stand at."""

import structlog

from gitopsd.config.app_sets import AppSets
from gitopsd.core.errors import SourceError
from gitopsd.core.fleet.configuration import Configuration
from gitopsd.core.objects.identity import Key
from gitopsd.core.render.artifact import Artifact
from gitopsd.core.spec.source import Source
from gitopsd.runtime.services import Services

log = structlog.get_logger()


class Expanding:
    def __init__(self) -> None:
        self._app_sets = AppSets()
        self._said: dict[Key, tuple[int, str]] = {}

    def expand(self, configuration: Configuration, services: object) -> Configuration:
        """Fetches nothing. Until `services` is an Engine, no Source has a commit."""

        def artifact_of(source: Source) -> Artifact | None:
            if not isinstance(services, Services):
                return None
            source_state = services.sources.of(source)
            if source_state.artifact is None and source_state.error is not None:
                raise SourceError(source_state.error.message)
            return source_state.artifact

        expanded = self._app_sets.expand(configuration, artifact_of)
        now = {key: (one.apps, one.problem) for key, one in expanded.expansions.items() if not one.is_pending}
        for key, (apps, problem) in now.items() - self._said.items():
            if problem:
                log.error("AppSet failed", app_set=str(key), apps=apps, message=problem)
            else:
                log.info("AppSet expanded", app_set=str(key), apps=apps)
        self._said = now
        return expanded
