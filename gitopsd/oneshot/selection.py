"""Which Apps a command without a daemon is about, and which commits it reads."""

import contextlib
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache, partial
from pathlib import Path

from gitopsd.config.app_sets import AppSets
from gitopsd.core.errors import NotFoundError
from gitopsd.core.fleet.configuration import Configuration
from gitopsd.core.objects.identity import Key
from gitopsd.core.render.artifact import Artifact
from gitopsd.core.spec.app import App
from gitopsd.core.spec.source import NO_SOURCE, Source
from gitopsd.core.status import AppStatus
from gitopsd.core.syntax.git_url import repository_identity
from gitopsd.runtime.sources import Sources, origin_of
from gitopsd.source.composed.driver import ComposedDriver
from gitopsd.source.driver import SourceDriver
from gitopsd.source.helm.chart_driver import ChartDriver
from gitopsd.source.local import working_copy

Wanted = Sequence[App | str]
"""Apps or their names. An empty sequence stands for every App."""


def chosen(configuration: Configuration, wanted: Wanted) -> list[App]:
    try:
        apps = [configuration.app_named(one) if isinstance(one, str) else one for one in wanted]
    except NotFoundError as error:
        problems = [f"AppSet {key}: {one.problem}" for key, one in configuration.expansions.items() if one.problem]
        raise NotFoundError("\n".join([error.message, *problems])) from None
    return list({app.key: app for app in apps or configuration.apps.values()}.values())


def failures(configuration: Configuration, wanted: Wanted) -> list[AppStatus]:
    """A failed status for each AppSet that the command is about, and that has a problem."""
    about = {app.provenance.app_set for app in chosen(configuration, wanted)} if wanted else configuration.expansions
    return [one.as_failure() for key, one in configuration.expansions.items() if one.problem and key in about]


@dataclass
class SourceOverride:
    """Reads each Source once. A revision or a working copy stands in for the repositories that are planned."""

    sources: Sources
    revision: str | None = None
    local: Path | None = None
    planned: set[str] | None = None
    """The repositories that are replaced. None stands for all of them."""
    _read_so_far: dict[Key, tuple[Source, Artifact]] = field(default_factory=dict)

    def narrow_to(self, configuration: Configuration, apps: Sequence[App]) -> None:
        used = {app.source_key for app in apps} - {NO_SOURCE.key}
        self.planned = {repository_identity(_first_url(key, configuration.sources)) for key in used}

    def replaces(self, source: Source) -> bool:
        if source is NO_SOURCE or (self.revision is None and self.local is None):
            return False
        if source.spec.compose and any(self.replaces(one.source) for one in self.sources.inputs_of(source)):
            return True
        return self._replaces_own(source)

    def _replaces_own(self, source: Source) -> bool:
        if not source.spec.url:
            return False
        return self.planned is None or repository_identity(source.spec.url) in self.planned

    def artifact_of(self, source: Source) -> Artifact:
        known = self._read_so_far.get(source.key)
        if known is None or known[0] != source:
            artifact = self._stand_in(source) if self.replaces(source) else self.sources.current(source)
            self._read_so_far[source.key] = source, artifact
        return self._read_so_far[source.key][1]

    def expanded(self, configuration: Configuration, wanted: Wanted) -> Configuration:
        if wanted:
            with contextlib.suppress(NotFoundError):  # A generated App's repository is not known yet.
                self.narrow_to(configuration, chosen(configuration, wanted))
        return expand(configuration, self.artifact_of)

    def chart_stand_ins(self, configuration: Configuration, apps: Sequence[App]) -> dict[Key, Callable[[], Artifact]]:
        """Replaces the charts' Sources that follow the same commits as the Apps' own, or all if the Apps have none.

        Any other is somebody else's repository, or is pinned, and merging the change would not move it.
        """
        if self.revision is None and self.local is None:
            return {}
        known = configuration.sources
        own = {origin_of(known[app.source_key]) for app in apps if app.source_key in known}

        def is_planned(source: Source) -> bool:
            if source.spec.chart is not None:
                return source.spec.chart.path is not None and is_planned(self.sources.inputs_of(source)[0].source)
            return not own or origin_of(source) in own

        charts = [known[key] for app in apps if (key := app.chart_source_key) and key in known]
        return {one.key: cache(partial(self._stand_in, one)) for one in charts if is_planned(one)}

    def _stand_in(self, source: Source) -> Artifact:
        driver = self.sources.of(source).driver
        if isinstance(driver, ChartDriver):
            return driver.chart_in(self._stand_in(self.sources.inputs_of(source)[0].source))
        if not isinstance(driver, ComposedDriver):
            return self._own_stand_in(source, driver)
        parts = [self.artifact_of(one.source) for one in self.sources.inputs_of(source)]
        if driver.own is not None:
            parts.insert(
                0, self._own_stand_in(source, driver.own) if self._replaces_own(source) else driver.own.fetch()
            )
        return driver.composed_of(parts)

    def _own_stand_in(self, source: Source, driver: SourceDriver) -> Artifact:
        if self.local is not None:
            return working_copy(source, self.local)
        assert self.revision is not None
        return driver.fetch_revision(self.revision)


def _first_url(key: Key, sources: Mapping[Key, Source]) -> str:
    """Of the repositories that a Source is composed of, only the one that names its revisions is planned."""
    for _ in sources:  # They may lead in a circle.
        if key not in sources or sources[key].spec.url or not sources[key].input_keys:
            break
        key = sources[key].input_keys[0]
    return sources[key].spec.url if key in sources else ""


def expand(configuration: Configuration, artifact_of: Callable[[Source], Artifact | None]) -> Configuration:
    return AppSets().expand(configuration, artifact_of)
