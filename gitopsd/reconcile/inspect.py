"""One of an App's objects, read as the App and judged against the revision that the App is kept at."""

import time
from dataclasses import dataclass, replace
from typing import NamedTuple

from gitopsd.core.errors import BuildError, ClusterError, GitopsdError, NotFoundError, StoppedError
from gitopsd.core.inventory import history
from gitopsd.core.inventory.history import Revision
from gitopsd.core.inventory.inventory import Inventory, Record
from gitopsd.core.masking import Mask
from gitopsd.core.objects.identity import Json, ObjectId, owner_of
from gitopsd.core.objects.resource import Resource
from gitopsd.core.release import sync_windows
from gitopsd.core.render.desired import Desired, DesiredSet
from gitopsd.core.spec.app import App
from gitopsd.core.status import Action, FieldVerdict
from gitopsd.core.text import shorten
from gitopsd.kube.cluster_client import ClusterClient
from gitopsd.kube.context import Context
from gitopsd.kube.errors import ApiError
from gitopsd.reconcile.claims import Claimant, Claims, SourceRevision
from gitopsd.reconcile.steering import as_it_was
from gitopsd.runtime.clusters.registry import ClusterCache
from gitopsd.runtime.render.inputs import BuildRequest
from gitopsd.runtime.services import Services
from gitopsd.ssa.diff.context import DiffContext, DiffSubject
from gitopsd.ssa.owners import explain, explain_absent, explain_unjudged

_ATTEMPTS = 3


@dataclass(frozen=True)
class Inspection:
    api_version: str
    revision: str
    exists: bool
    fields: tuple[FieldVerdict, ...]
    notes: tuple[str, ...]


class _Build(NamedTuple):
    app: App
    source_revision: SourceRevision
    desired: DesiredSet


class Inspector:
    """Writes nothing."""

    def __init__(self, services: Services, app: App, object_id: ObjectId) -> None:
        self._services, self._app, self._id = services, app, object_id
        self._ctx = services.home.ctx.with_timeout(app.spec.timeout)
        self._cluster = services.clusters.of(app.access, self._ctx)
        self._client = self._cluster.client(self._ctx)
        stored = services.inventories.cached(app.key).inventory
        self._record = stored.records.get(object_id) if stored.target_cluster == self._cluster.id else None
        self._notes: list[str] = []
        self._build = self._first_that_builds(stored)

    def inspect(self) -> Inspection:
        build, record = self._build, self._record
        desired = build.desired.objects.get(self._id) if build else None
        if (known := desired or record) is None:
            raise NotFoundError(f"the App {self._app.key} has no {self._id}")
        mask = Mask(desired.body() if desired else None, secrets=build.desired.secrets if build else ())
        try:
            exists, fields = self._explained(known.api_version, desired, mask)
        except ApiError as error:
            raise ClusterError(shorten(mask.text(error.message))) from None
        except ValueError:
            raise ClusterError(f"the managedFields of {self._id} cannot be read") from None
        revision = build.source_revision.artifact.revision.id if build else ""
        return Inspection(known.api_version, revision, exists, fields, tuple(self._notes))

    def _first_that_builds(self, stored: Inventory) -> _Build | None:
        """While Git's newest cannot be built, the objects are kept as the last revision left them."""
        last = history.last_to_write(stored.history)
        if stored.pin is not None:
            candidates: list[Revision | None] = [stored.pin.to]
        elif last is not None and sync_windows.frozen_until(self._app.spec.windows, time.time()) is not None:
            candidates = [last]
        else:
            candidates = [None, last] if last else [None]
        for revision in candidates:
            try:
                return self._built_at(revision)
            except StoppedError:
                raise
            except GitopsdError as error:
                which = f"revision {revision.id}" if revision else "the newest commit"
                self._notes.append(shorten(f"{which} cannot be built: {error.message}"))
        return None

    def _built_at(self, revision: Revision | None) -> _Build:
        services, app = self._services, self._app
        source = services.configuration.all_sources.get(app.source_key)
        if source is None or (artifact := services.sources.of(source).artifact) is None:
            raise BuildError("its Source has not been fetched")
        source_revision = SourceRevision(source, artifact)
        if revision is not None:
            app, source_revision = as_it_was(services, app, source_revision, revision)
        build_request = BuildRequest(app, source_revision.artifact, self._ctx, past=revision)
        return _Build(app, source_revision, services.renders.desired(build_request, retry=False))

    def _explained(self, version: str, desired: Desired | None, mask: Mask) -> tuple[bool, tuple[FieldVerdict, ...]]:
        reader, found = self._client.reader, self._id
        resource = self._client.discovery.at_any_version(reader, version, found.kind)
        for _ in range(_ATTEMPTS):
            if resource is None or (live := reader.get(resource, found.namespace, found.name)) is None:
                return False, explain_absent(desired.body(), mask) if desired else ()
            if desired is None or self._build is None or resource.api_version != version:
                return True, self._unjudged(live)
            if (fields := self._judged(self._build, desired, resource, live)) is not None:
                return True, fields
        raise ClusterError(f"{found} keeps changing while it is being read")

    def _judged(
        self, build: _Build, desired: Desired, resource: Resource, live: Json
    ) -> tuple[FieldVerdict, ...] | None:
        """None if the object changed meanwhile."""
        context = context_for(self._services, build.app, build.source_revision, build.desired, self._ctx)
        record = self._record
        if self._may_hold_secrets(live):
            record = replace(record or Record(desired.api_version), sensitive=True)
        subject = DiffSubject(desired, resource, record, is_scaled(self._cluster, self._client, build.desired, desired))
        try:
            fields, entry = explain(context, subject, live, with_missing=True)
        except ApiError as error:
            if error.status == 409:
                return None
            self._notes.append(shorten(subject.mask(context, live).message(error.message)))
            return self._unjudged(live, "the server refuses a dry run")
        if entry.action in (Action.FAILED, Action.SKIPPED):
            self._notes.append(entry.message)
        return fields

    def _unjudged(self, live: Json, why: str = "") -> tuple[FieldVerdict, ...]:
        record, build = self._record, self._build
        if not why:
            is_hook = record is not None and record.hook
            why = "it is a run of a hook" if is_hook else "Git no longer has it" if build else "the App cannot be built"
        mask = Mask(live, secrets=build.desired.secrets if build else (), was_sensitive=self._may_hold_secrets(live))
        return explain_unjudged(live, mask, "unjudged", why)

    def _may_hold_secrets(self, live: Json) -> bool:
        """Of an earlier build or another App's, which this build cannot recognise."""
        record, labelled = self._record, owner_of(live)
        if labelled is not None and not self._services.owner(self._app.key).owns(labelled):
            return True
        if record is None:
            return labelled is not None  # It is ours, but what we knew of it is lost.
        # Only the verification of a manifest sets `sensitive`.
        return record.sensitive or bool(record.hook) or not record.manifest


def context_for(
    services: Services, app: App, source_revision: SourceRevision, built: DesiredSet, ctx: Context
) -> DiffContext:
    cluster = services.clusters.of(app.access, ctx)
    claims = Claims(services, ctx, Claimant(app.key, app.access, cluster), source_revision, 0)
    return DiffContext(
        cluster.client(ctx).reader,
        app.spec,
        services.owner(app.key),
        services.digest,
        built.secrets,
        claims.objection_to_adopting,
        claims.scaled_by_another_app,
    )


def is_scaled(cluster: ClusterCache, client: ClusterClient, built: DesiredSet, desired: Desired) -> bool:
    scalable = desired.resource is not None and desired.resource.scalable and desired.resource.namespaced
    return desired.id in built.scaled or (scalable and cluster.autoscalers.scale(client, desired.id))
