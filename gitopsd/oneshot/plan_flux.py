"""What `plan --flux` adds to a recursive plan: which sources the working copy is, and a cluster that Flux runs."""

import contextlib
from collections.abc import Collection, Iterator
from dataclasses import replace
from pathlib import Path

import structlog

from gitopsd.config.flux.installation import FluxInstallation
from gitopsd.config.flux.working_copy import LocalSource, WorkingCopy
from gitopsd.config.input_object import InputObject
from gitopsd.core.errors import ConfigError, GitopsdError
from gitopsd.core.fields.fieldset import fields, render
from gitopsd.core.fleet.configuration import FLUX_KINDS
from gitopsd.core.masking import Mask
from gitopsd.core.objects import flux
from gitopsd.core.objects.identity import OWNER_LABELS, Key, ObjectId, dig
from gitopsd.core.render.artifact import Artifact
from gitopsd.core.render.chart_revision import ChartRevision
from gitopsd.core.spec.app import App
from gitopsd.core.spec.source import Source
from gitopsd.core.status import Action, AppStatus, ChangeSetEntry
from gitopsd.core.text import listed
from gitopsd.oneshot.selection import SourceOverride
from gitopsd.reconcile.resources import Resources
from gitopsd.runtime.services import Services
from gitopsd.runtime.sources import Sources
from gitopsd.source.composed.driver import ComposedDriver
from gitopsd.source.driver import SourceDriver
from gitopsd.source.git.local_remotes import remotes_of
from gitopsd.source.local import working_copy

log = structlog.get_logger()

_OUR_LABELS = frozenset(render(fields("metadata", "labels", label)) for label in OWNER_LABELS)


class FluxOverride(SourceOverride):
    """Has the working copy, or a revision of its repository, fetched in place of the sources that it stands for.

    So what is composed of them, and the claims of Apps that are not planned, see the change too.
    """

    def __init__(self, sources: Sources, root: Path, revision: str | None, given: Collection[LocalSource]) -> None:
        super().__init__(sources, revision, None if revision else root)
        self._root, self._copy = root, WorkingCopy(remotes_of(root), tuple(given))
        self._directories: dict[Key, str] = {}
        self._unmatched: list[LocalSource] = []
        sources.preview.artifact_of = self._files_of

    def recognize(self, live: Resources, after: Resources) -> None:
        """Finds the sources that it stands for. One that exists goes by what it follows now. Raises ConfigError."""
        if not any(one.group_kind in FLUX_KINDS for one in live):
            raise ConfigError("the cluster has none of Flux's resources; for a working copy alone, use `build --flux`")
        now, then = _installation(live), _installation(after)
        if not (self._copy.given or self._copy.directories(now)):
            self._copy = self._guessed(now)
        new = {name: directory for name, directory in self._copy.directories(then).items() if not now.find(*name)}
        found = new | self._copy.directories(now)
        self._directories = {flux.document_name(*name)[1]: directory for name, directory in found.items()}
        self._unmatched = [source for source in self._copy.unmatched(now) if source in self._copy.unmatched(then)]

    def refuse_unmatched(self) -> None:
        """Is for the end of the plan, since a flag may name a source that the change itself brings."""
        if self._unmatched:
            raise ConfigError(f"--local-source: neither the cluster nor the change has {listed(self._unmatched)}")

    def replaces(self, source: Source) -> bool:
        return source.key in self._directories and source.provenance.is_flux

    def artifact_of(self, source: Source) -> Artifact:
        return self.sources.current(source)

    def with_move_checked(self, plan: AppStatus, before: Source, after: Source) -> AppStatus:
        """Amends the plan that writes a Source, if that leads it away from what the working copy stands for."""
        if not self.replaces(after) or _followed(before) == _followed(after):
            return plan
        name = f"{after.provenance.kind} {after.key.namespace}/{after.provenance.name}"
        try:
            revision = self._own_driver(after).fetch().revision.id
        except GitopsdError as error:
            message = f"{name} would follow what cannot be fetched: {error.message}"
            return (
                plan if plan.failed else replace(plan, ready=False, failed=True, reason=error.reason, message=message)
            )
        note = (
            f"{name} would follow another URL or ref, now at {revision[:10]}. This plan takes its files from "
            f"{self.revision or 'the working copy'}, so it does not show what differs there"
        )
        return replace(plan, notes=(*plan.notes, note))

    def _own_driver(self, source: Source) -> SourceDriver:
        driver = self.sources.of(source).driver
        return (driver.own if isinstance(driver, ComposedDriver) else None) or driver

    def _files_of(self, source: Source) -> Artifact | None:
        if not self.replaces(source):
            return None
        if self.revision is not None:
            return self._own_driver(source).fetch_revision(self.revision)
        return working_copy(source, self._root / self._directories[source.key])

    def _guessed(self, installation: FluxInstallation) -> WorkingCopy:
        """With no remote that a source follows, it is taken for the bootstrap repository, or for the only one."""
        guess = WorkingCopy(has_cluster_directory=True)
        if not (found := guess.directories(installation)):
            known = listed(self._copy.remotes) or "it has no remote"
            raise ConfigError(
                f"none of the cluster's sources is the working copy {self._root} ({known}); "
                "name one with --local-source KIND/NAMESPACE/NAME"
            )
        names = listed([f"{kind}/{key}" for kind, key in found])
        log.warning(f"no source follows a remote of {self._root}, so it is taken to be {names}; see --local-source")
        return guess


def _followed(source: Source) -> object:
    return source.spec.url, source.spec.endpoint, source.spec.ref


def _installation(resources: Resources) -> FluxInstallation:
    bodies = (
        {"kind": one.kind, "metadata": {"namespace": one.namespace, "name": one.name}, "spec": found.spec}
        for one, found in resources.items()
        if one.group_kind in FLUX_KINDS
    )
    return FluxInstallation([InputObject(body) for body in bodies])


def references_in(value: object, namespace: str) -> Iterator[ObjectId]:
    """Yields the resources, ConfigMaps and Secrets that a spec names. The spec need not be usable."""
    if isinstance(value, dict):
        kind, name = value.get("kind"), value.get("name")
        if isinstance(kind, str) and isinstance(name, str):
            yield ObjectId(flux.GROUPS.get(kind, ""), kind, str(value.get("namespace") or namespace), name)
        value = [inner for key, inner in value.items() if key not in ("values", "patches", "healthChecks")]
    for inner in value if isinstance(value, list) else ():
        yield from references_in(inner, namespace)


def note_on_chart(services: Services, app: App) -> str:
    """A chart in the working copy is always packaged anew, whereas a daemon may keep the package that it has."""
    source = services.configuration.sources.get(app.chart_source_key) if app.chart_source_key else None
    if source is None or not source.provenance.is_flux or source.spec.chart is None:
        return ""
    state = services.sources.known(source.key)
    if source.spec.chart.reconcile_strategy != "ChartVersion" or state is None or state.artifact is None:
        return ""
    chart, origin = ChartRevision.parse(state.artifact.revision.id)
    if origin:
        return ""
    resource = ObjectId(source.provenance.group, source.provenance.kind, source.key.namespace, source.provenance.name)
    with contextlib.suppress(GitopsdError):
        if dig(services.flux_status(resource), "artifact", "revision") == chart.version:
            return (
                f"edits to the chart's own files are shown, but are not deployed while its version is {chart.version}"
            )
    return ""


def as_shown(plan: AppStatus, secrets: Collection[str]) -> AppStatus:
    """Masks the messages, and leaves out what only a takeover from Flux would write."""
    return Mask(secrets=secrets).status(replace(plan, objects=tuple(map(_without_takeover, plan.objects))))


def _without_takeover(entry: ChangeSetEntry) -> ChangeSetEntry:
    """Our labels and our ownership of fields are no part of anybody's change."""
    if entry.action is not Action.CONFIGURED or entry.hook:
        return entry
    changes = tuple(one for one in entry.changes if not (one.path in _OUR_LABELS and one.before is None))
    # What Flux applied and Git has dropped is an ordinary change.
    stripped = tuple(one for one in entry.stripped if one.manager not in flux.MANAGERS.values())
    if changes or entry.stripped or entry.unverified:
        return replace(entry, changes=changes, stripped=stripped if changes else entry.stripped)
    return ChangeSetEntry(entry.id, entry.api_version, Action.UNCHANGED, entry.health, reported=entry.reported)
