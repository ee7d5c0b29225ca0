"""Works out which Apps a change removes, and what their removal deletes, before any of it has happened.

A `Foresight` composes the configuration as a daemon would have it after the change, and runs the removal of each App
that is then missing as a dry run. What that deletes may be the resources of further Apps, which are followed.
"""

import contextlib
import time
from collections.abc import Collection, Mapping
from dataclasses import replace
from functools import cache, cached_property, partial
from typing import NamedTuple

from gitopsd.config.app_sets import AppSets, ArtifactOf
from gitopsd.config.resources import Listing, with_resources
from gitopsd.core.errors import ConflictError, GitopsdError
from gitopsd.core.fleet import departures
from gitopsd.core.fleet.configuration import Configuration, document_of
from gitopsd.core.inventory.inventory import Record
from gitopsd.core.objects.identity import APP_KINDS, NAMESPACE, Key, ObjectId
from gitopsd.core.plan.plan_id import plan_id_of
from gitopsd.core.reason import Reason
from gitopsd.core.render.artifact import Artifact
from gitopsd.core.render.desired import DesiredSet
from gitopsd.core.spec.app import App
from gitopsd.core.spec.common import Document
from gitopsd.core.spec.source import Source
from gitopsd.core.status import Action, AppStatus, ChangeSetEntry, Impact
from gitopsd.reconcile import finalize
from gitopsd.reconcile.claim_candidates import Candidates
from gitopsd.reconcile.claim_finder import ClaimFinder
from gitopsd.reconcile.claims import Claims
from gitopsd.reconcile.destination import Destination
from gitopsd.reconcile.resources import ResourceReader, Resources, declared, followed_kinds
from gitopsd.reconcile.state.inventory import REMOVAL_HELD, InventoryTransaction
from gitopsd.runtime.claim_index import ClaimIndex
from gitopsd.runtime.render.inputs import BuildRequest
from gitopsd.runtime.services import STATE_TIMEOUT, Services
from gitopsd.runtime.sources import view_of
from gitopsd.state.departures import read_departures


class Cause(NamedTuple):
    """Why an App is removed. With neither field, its AppSet stops generating it."""

    deleted: ObjectId | None = None
    """The object that the change itself deletes, and that sets the removal off."""
    through: Key | None = None
    """The removed App whose own removal deletes the resource."""


class Removal(NamedTuple):
    """The foreseen removal of one App whose objects go with it."""

    app: App
    status: AppStatus
    """The result of the dry run."""
    cause: Cause


def objects_going_with(
    services: Services,
    leaving: Collection[ObjectId],
    build: BuildRequest | None = None,
    desired: DesiredSet | None = None,
) -> dict[ObjectId, list[ObjectId]]:
    """For objects of the home cluster that are deleted together, what the Apps that go with each of them delete.

    `build` and `desired` are those of the revision that drops them. What that gives to another App is not deleted.
    """
    if not any(object_id.group_kind in (*APP_KINDS, NAMESPACE) for object_id in leaving):
        return {}
    reader = ResourceReader(services)
    live = reader.live({_place_of(object_id) for object_id in leaving})
    if not any(_going_with(object_id, live) for object_id in leaving):
        return {}
    going: dict[ObjectId, list[ObjectId]] = {}
    arriving = _resources_in(services, build.app, desired) if build and desired else {}
    foresight = Foresight(services, reader, live, arriving, partial(_artifact_at, services, build))
    for removal in foresight.removals(leaving, only_theirs=True):
        assert removal.cause.deleted is not None
        for entry in filter(_is_going, removal.status.objects):
            going.setdefault(removal.cause.deleted, []).extend([entry.id, *(entry.impact or Impact()).objects])
    return going


def plan_of_removed(services: Services, app: Key) -> AppStatus:
    """What the rest of a removal deletes, once it is approved if it is held. Writes nothing."""
    txn = InventoryTransaction.read(services, app)
    claims = partial(_ForeseenClaims, services, services.configuration, partial(_artifact_at, services, None))
    status = finalize.dry_run(services, txn, claims)
    going = {} if txn.stored.target_cluster else objects_going_with(services, pruned_in(status))

    def completed(entry: ChangeSetEntry) -> ChangeSetEntry:
        entry = replace(entry, uid=txn.stored.records[entry.id].uid)
        if entry.id not in going:
            return entry
        impact = entry.impact or Impact()
        return replace(entry, impact=replace(impact, objects=tuple(sorted({*impact.objects, *going[entry.id]}))))

    status = replace(status, revision=txn.stored.revision, objects=tuple(map(completed, status.objects)))
    if txn.stored.removal == REMOVAL_HELD:
        status = as_held(status, finalize.why_held(app))
    return replace(status, plan_id=plan_id_of(services.digest, status, "removal", {}))


def as_held(status: AppStatus, why: str) -> AppStatus:
    """The dry run of a removal, for one that waits for approval."""
    if not pruned_in(status):
        return status
    entries = (replace(one, action=Action.HELD) if _is_going(one) else one for one in status.objects)
    return replace(status, objects=tuple(entries), ready=False, reason=Reason.PRUNE_HELD, message=why)


def refuse_unless_gone(services: Services, app: Key) -> None:
    """Raises ConflictError if a removed App is back with a problem, or is in a commit that a parent has yet to apply.

    With custom resources, this fetches the Sources of all Apps that could be such a parent.
    """
    if problem := services.configuration.unusable.get(("App", app)):
        raise ConflictError(f"nothing was approved, as {app} is configured again, though with a problem: {problem}")
    if not followed_kinds(services):
        return
    configuration, began = services.configuration, time.monotonic()
    parents = [one for one in configuration.every_app.values() if not one.access.secret and one.spec.mode != "observe"]
    sources = [configuration.all_sources[key] for key in {parent.source_key for parent in parents}]
    # A Source that is known to fail could keep the caller waiting for its whole timeout.
    sound = [source for source in sources if services.sources.error_of(source.key) is None]
    services.pool.each(partial(services.sources.fetch, unless_asked_after=began), sound)
    reader = ResourceReader(services)
    # One of Flux's resources is an App only together with the sources that it names.
    beside = cache(lambda: {one: found for one, found in reader.live().items() if one.group_kind not in APP_KINDS})
    for parent in parents:
        if arriving := _unapplied_resources(services, parent):
            foresight = Foresight(services, reader, beside(), arriving, partial(_artifact_at, services, None))
            if departures.is_configured(app, foresight.without(())):
                raise ConflictError(f"nothing was approved, as the newest commit of {parent.key} brings {app} back")


def pruned_in(status: AppStatus) -> list[ObjectId]:
    """What a dry run deletes without anyone's approval, at once or when its turn comes."""
    return [entry.id for entry in status.objects if _is_going(entry)]


def _is_going(entry: ChangeSetEntry) -> bool:
    is_put_off = entry.action is Action.SKIPPED and entry.impact is not None and not entry.drifted
    return entry.stale and (entry.action is Action.PRUNED or is_put_off)


class Foresight:
    """`live` are the cluster's resources, `arriving` those that the change applies, and `artifact_of` reads it."""

    def __init__(
        self,
        services: Services,
        reader: ResourceReader,
        live: Resources,
        arriving: Resources,
        artifact_of: ArtifactOf,
    ) -> None:
        self._services, self._reader, self._live, self._artifact_of = services, reader, live, artifact_of
        self._resources, self._is_daemon = {**live, **arriving}, services.role.is_daemon
        self._in_force = self._after = now = services.configuration
        self._files = Configuration(
            # A daemon's Sources stay as they are, since foresight must not start to follow another.
            now.sources if self._is_daemon else {key: one for key, one in now.sources.items() if _is_file(one)},
            {key: app for key, app in now.every_app.items() if _is_file(app)},
            app_sets={key: one for key, one in now.app_sets.items() if _is_file(one)},
        )

    @cached_property
    def before(self) -> Configuration:
        """The configuration that the daemon has now."""
        if self._is_daemon:
            return self._in_force
        return AppSets().expand(with_resources(self._files, self._reader.listing(self._live)), self._last_fetched)

    def without(self, gone: Collection[ObjectId]) -> Configuration:
        """The configuration after the change, if that deletes these resources."""
        entries = self._reader.listing(
            {one: found for one, found in self._resources.items() if one not in gone}
        ).entries
        kept = {name: entry for name, entry in entries.items() if not (self._is_daemon and name[0] == "Source")}
        after = AppSets(self.before).expand(with_resources(self._files, Listing(kept)), self._artifact_of)
        # Caches know an App by its identity.
        known = self._in_force.every_app
        same = {key: known[key] for key, app in after.apps.items() if key in known and known[key].spec == app.spec}
        return replace(after, apps={**after.apps, **same})

    def removals(self, leaving: Collection[ObjectId], *, only_theirs: bool = False) -> list[Removal]:
        """The removals that follow from the change, parents first. `leaving` are the objects that it deletes itself.

        With `only_theirs`, the Apps that an AppSet stops generating are left out.
        """
        # A resource that goes both by itself and with its Namespace counts for itself.
        leaving = sorted(leaving, key=lambda one: one.group_kind != NAMESPACE)
        causes = {resource: Cause(one) for one in leaving for resource in _going_with(one, self._resources)}
        order: dict[Key, None] = {}
        while True:
            # Each round starts anew, since an App that has turned out to go no longer keeps objects for itself.
            self._after, known = self.without(causes), len(causes)
            removed = {key: one for key, one in self._removed(causes).items() if one[1].deleted or not only_theirs}
            order |= dict.fromkeys(sorted(removed))
            found = [self._dry_run(*removed[key]) for key in order if key in removed]
            for app, status, cause in found:
                for object_id in () if app.access.secret else pruned_in(status):
                    for resource in _going_with(object_id, self._resources):
                        causes.setdefault(resource, Cause(cause.deleted, app.key))
            if len(causes) == known:
                return found

    def too_many(self) -> set[Key]:
        """After `removals`: the Apps whose removal the daemon would hold, counting those that it removed lately."""
        services, now = self._services, time.time()
        stored = read_departures(services.home.with_timeout(STATE_TIMEOUT), services.settings.state_namespace)
        foreseen = departures.between(self.before, self._after, now)
        counted = departures.joined(stored, foreseen, since=now - departures.WINDOW)
        apps = (self.before.every_app[key] for key in foreseen)
        large = {app.key for app in apps if departures.takes_most_objects(app, counted, self._after, services.latest)}
        return large | (departures.too_many(counted, self._after) & foreseen.keys())

    def _removed(self, causes: Mapping[ObjectId, Cause]) -> dict[Key, tuple[App, Cause]]:
        """Each App goes by the spec that it had last, and so not by one that the change would have given it."""
        by_name = {document_of(resource): cause for resource, cause in causes.items()}
        found = {
            key: (app, by_name.get(("AppSet", app.provenance.app_set), Cause()))
            for key, app in self.before.every_app.items()
            if app.provenance.app_set is not None
        }
        found |= {app.key: (app, by_name["App", app.key]) for app in self._reader.deleted_apps(self._live, causes)}
        return {
            key: (app, cause)
            for key, (app, cause) in found.items()
            if finalize.deletes_on_removal(app) and not departures.is_configured(key, self._after)
        }

    def _dry_run(self, app: App, cause: Cause) -> Removal:
        """An App whose cluster cannot be asked must not keep its parent from pruning, so its records stand in."""
        services = self._services
        txn = InventoryTransaction(services.inventories, services.home, services.stored(app.key).inventory)
        with contextlib.suppress(GitopsdError):  # The dry run meets the same trouble.
            finalize.take_up_from_flux(services, txn, app)
        finalize.mark_stale(txn, app)
        recorded = {
            object_id: ChangeSetEntry(object_id, record.api_version, Action.PRUNED, stale=True, impact=Impact())
            for object_id, record in sorted(txn.records.items())
            if not (record.keep or record.stray or record.declined)
        }
        try:
            status = finalize.dry_run(services, txn, partial(_ForeseenClaims, services, self._after, self._artifact_of))
            problem = status.message if status.failed else ""
        except GitopsdError as error:
            problem = error.message
        if problem:
            note = f"all that it recorded is listed, as it is unknown what is there: {problem}"
            status = AppStatus(app.key, ready=True, reason=Reason.SYNCED, objects=(*recorded.values(),), notes=(note,))
        return Removal(app, replace(status, revision=txn.stored.revision), cause)

    def _last_fetched(self, source: Source) -> Artifact:
        services = self._services
        for commit in services.commits_of(source)[:1]:
            with contextlib.suppress(GitopsdError):
                return services.sources.at(source, commit)
        return services.sources.current(source)


class _ForeseenClaims(Claims):
    """The claims in another configuration. What would only delay a deletion, like an App that fails, is left out."""

    def __init__(
        self, services: Services, configuration: Configuration, artifact_of: ArtifactOf, destination: Destination
    ) -> None:
        super().__init__(services, destination, None, 0)
        self._configuration = configuration
        self._finder = _ForeseenFinder(services, destination, self._candidates, configuration, artifact_of)

    def unbuildable_claimant(self, object_id: ObjectId, record: Record, leaving: Collection[ObjectId]) -> None:
        return None

    def failing_app_set(self) -> Key | None:
        return None


class _ForeseenFinder(ClaimFinder):
    """It fetches nothing itself, and shares nothing with the reconciles."""

    def __init__(
        self,
        services: Services,
        destination: Destination,
        candidates: Candidates,
        configuration: Configuration,
        artifact_of: ArtifactOf,
    ) -> None:
        super().__init__(services, destination, candidates, None, 0, {})
        self._configuration, self._foreseen_artifact = configuration, artifact_of
        self._index = ClaimIndex(services.key_index)

    def _is_due(self, source: Source) -> bool:
        return False

    def _artifact_of(self, source: Source) -> Artifact | None:
        with contextlib.suppress(GitopsdError):
            return self._foreseen_artifact(source)
        return None


def _unapplied_resources(services: Services, app: App) -> Resources:
    if (artifact := _artifact_at(services, None, services.configuration.all_sources[app.source_key])) is None:
        return {}
    build = BuildRequest(app, artifact, services.home.ctx.with_timeout(app.spec.timeout))
    with contextlib.suppress(GitopsdError):
        if not services.renders.is_recorded_in(services.stored(app.key).inventory, build):
            return _resources_in(services, app, services.renders.desired(build, retry=False))
    return {}


def _resources_in(services: Services, app: App, desired: DesiredSet) -> Resources:
    """An App with an account may be refused a resource in another namespace, where that could have more trust."""
    kinds = followed_kinds(services)
    return {
        object_id: declared(one.body())
        for object_id, one in desired.objects.items()
        if object_id.group_kind in kinds and (not app.access.account or object_id.namespace == app.key.namespace)
    }


def _artifact_at(services: Services, build: BuildRequest | None, source: Source) -> Artifact | None:
    """A daemon's Sources are not fetched for this, since a plan must set off no write."""
    if build is not None and build.past is None:
        own = services.configuration.all_sources.get(build.app.source_key)
        if own is not None and view_of(source) == view_of(own):
            return build.artifact
    return services.sources.of(source).artifact if services.role.is_daemon else services.sources.current(source)


def _going_with(object_id: ObjectId, resources: Resources) -> list[ObjectId]:
    """The resources of Apps that a deletion removes. Those that go with their CRD do not count as removed."""
    if object_id.group_kind == NAMESPACE:
        return [one for one in resources if one.group_kind in APP_KINDS and one.namespace == object_id.name]
    return [object_id] if object_id.group_kind in APP_KINDS and object_id in resources else []


def _place_of(object_id: ObjectId) -> str:
    return object_id.name if object_id.group_kind == NAMESPACE else object_id.namespace


def _is_file(document: Document) -> bool:
    return not (document.provenance.uid or document.provenance.app_set)
