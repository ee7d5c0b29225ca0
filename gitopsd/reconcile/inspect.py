"""Explains the fields of one of an App's objects, for the web page. It reads as the App, and writes nothing."""

import time
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

from gitopsd.core.errors import BuildError, ClusterError, GitopsdError, NotFoundError, StoppedError
from gitopsd.core.inventory import history
from gitopsd.core.inventory.history import Revision
from gitopsd.core.inventory.inventory import Inventory, Record
from gitopsd.core.masking import Mask
from gitopsd.core.objects.identity import Json, Key, ObjectId, owner_of
from gitopsd.core.objects.resource import Resource
from gitopsd.core.release.request import Request
from gitopsd.core.release.target import Selection, select_target
from gitopsd.core.render.desired import Desired, DesiredSet
from gitopsd.core.render.secret_values import with_remembered
from gitopsd.core.spec.app import App
from gitopsd.core.status import Action, FieldVerdict
from gitopsd.core.text import shorten
from gitopsd.kube.errors import ApiError
from gitopsd.reconcile import overrides
from gitopsd.reconcile.children import secrets_handed_down
from gitopsd.reconcile.claims import Claims
from gitopsd.reconcile.destination import Destination
from gitopsd.runtime.render.inputs import BuildRequest
from gitopsd.runtime.services import Services
from gitopsd.runtime.sources import SourceRevision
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


def secrets_of(services: Services, app: Key, desired: DesiredSet | None = None) -> frozenset[str]:
    """What to mask in the App's objects: the secret values of its build, and those whose digests are stored."""
    stored = services.inventories.cached(app).inventory.secret_digests
    configured = services.configuration.apps.get(app)
    secrets = secrets_handed_down(services, configured) if configured else frozenset()
    return with_remembered(secrets | desired.secrets if desired else secrets, stored, services.digest)


class BuiltApp(NamedTuple):
    """An App at one revision, with what that builds."""

    app: App
    at: SourceRevision
    desired: DesiredSet

    def diff_arguments(
        self, services: Services, destination: Destination, desired: Desired, resource: Resource, record: Record | None
    ) -> tuple[DiffContext, DiffSubject]:
        """What a reconcile would diff this object with."""
        claims = Claims(services, destination, self.at, 0)
        scaled = desired.id in self.desired.scaled or destination.has_autoscaler(desired.id, desired.resource)
        context = claims.diff_context(destination, self.app.spec, secrets_of(services, self.app.key, self.desired))
        return context, DiffSubject(desired, resource, record, scaled)


class Inspector:
    """Judges the object against the revision that the App is kept at."""

    def __init__(self, services: Services, app: App, object_id: ObjectId) -> None:
        self._services, self._app, self._id = services, app, object_id
        ctx = services.home.ctx.with_timeout(app.spec.timeout)
        self._destination = Destination.open(services, app.key, app.access, ctx, Request())
        stored = services.inventories.cached(app.key).inventory
        self._record = stored.records.get(object_id) if stored.target_cluster == self._destination.cluster.id else None
        self._notes: list[str] = []
        self._built = self._first_that_builds(stored)
        self._secrets = secrets_of(services, app.key, self._built.desired if self._built else None)

    def inspect(self) -> Inspection:
        built, record = self._built, self._record
        desired = built.desired.objects.get(self._id) if built else None
        if (known := desired or record) is None:
            raise NotFoundError(f"the App {self._app.key} has no {self._id}")
        mask = Mask(desired.body() if desired else None, secrets=self._secrets)
        try:
            exists, fields = self._explain(known.api_version, desired, mask)
        except ApiError as error:
            raise ClusterError(shorten(mask.text(error.message))) from None
        except ValueError:
            raise ClusterError(f"the managedFields of {self._id} cannot be read") from None
        return Inspection(known.api_version, built.at.id if built else "", exists, fields, tuple(self._notes))

    def _first_that_builds(self, stored: Inventory) -> BuiltApp | None:
        services, app = self._services, self._app
        source = services.configuration.all_sources.get(app.source_key)
        artifact = services.sources.of(source).artifact if source else None
        head = SourceRevision(source, artifact) if source and artifact else None
        differs = partial(overrides.head_differs, services, app, head, 0) if head else lambda _: False
        # A suspension stops the reconciles, but does not change which revision the objects are measured against.
        selection = select_target(app.spec, replace(stored, suspension=None), Request(), time.time(), differs)
        assert isinstance(selection, Selection)
        candidates = [selection.target.earlier]
        # While the head cannot be built, the objects stay as the last revision left them.
        if selection.target.earlier is None and (last := history.last_to_write(stored.history)):
            candidates.append(last)
        for revision in candidates:
            try:
                return self._build(head, revision)
            except StoppedError:
                raise
            except GitopsdError as error:
                which = f"revision {revision.id}" if revision else "the newest commit"
                self._notes.append(shorten(f"{which} cannot be built: {error.message}"))
        return None

    def _build(self, head: SourceRevision | None, earlier: Revision | None) -> BuiltApp:
        if head is None:
            raise BuildError("its Source has not been fetched")
        app, at = overrides.as_it_was(self._services, self._app, head, earlier) if earlier else (self._app, head)
        build = BuildRequest(app, at.artifact, self._destination.client.ctx, past=earlier)
        return BuiltApp(app, at, self._services.renders.desired(build, retry=False))

    def _explain(self, version: str, desired: Desired | None, mask: Mask) -> tuple[bool, tuple[FieldVerdict, ...]]:
        """Returns whether the object exists, and its fields."""
        client, object_id = self._destination.client, self._id
        resource = client.discovery.at_any_version(client.reader, version, object_id.kind)
        for _ in range(_ATTEMPTS):
            if resource is None or (live := client.reader.get(resource, object_id.namespace, object_id.name)) is None:
                return False, explain_absent(desired.body(), mask) if desired else ()
            if desired is None or self._built is None or resource.api_version != version:
                return True, self._unjudged(live, self._why_unjudged())
            if (fields := self._judged(self._built, desired, resource, live)) is not None:
                return True, fields
        raise ClusterError(f"{object_id} keeps changing while it is being read")

    def _judged(
        self, built: BuiltApp, desired: Desired, resource: Resource, live: Json
    ) -> tuple[FieldVerdict, ...] | None:
        """Returns None if the object changed meanwhile."""
        record = self._record
        if self._may_hold_secrets(live):
            record = replace(record or Record(desired.api_version), sensitive=True)
        context, subject = built.diff_arguments(self._services, self._destination, desired, resource, record)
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

    def _why_unjudged(self) -> str:
        if self._record is not None and self._record.hook:
            return "it is a run of a hook"
        return "Git no longer has it" if self._built else "the App cannot be built"

    def _unjudged(self, live: Json, why: str) -> tuple[FieldVerdict, ...]:
        mask = Mask(live, secrets=self._secrets, was_sensitive=self._may_hold_secrets(live))
        return explain_unjudged(live, mask, "unjudged", why)

    def _may_hold_secrets(self, live: Json) -> bool:
        """Whether it may hold secret values of an earlier build or of another App, which this build cannot know."""
        record, labelled = self._record, owner_of(live)
        if labelled is not None and not self._destination.owner.owns(labelled):
            return True
        if record is None:
            return labelled is not None  # It is ours, but what we knew of it is lost.
        # Only the verification of a manifest sets `sensitive`.
        return record.sensitive or bool(record.hook) or not record.manifest
