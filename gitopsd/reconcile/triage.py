"""Separates the objects that are proven unchanged from those that have to be examined."""

import contextlib
import time
from collections.abc import Iterable
from dataclasses import replace

from gitopsd.core.errors import GitopsdError
from gitopsd.core.health.status import Health
from gitopsd.core.inventory.inventory import WHATEVER, Record
from gitopsd.core.inventory.records import is_proven, wanted
from gitopsd.core.objects.identity import FIELD_MANAGER, ObjectId, id_of, owner_of
from gitopsd.core.objects.resource import Resource
from gitopsd.core.plan.live_object import LiveObject, controller_of
from gitopsd.core.render.desired import DesiredSet
from gitopsd.core.status import Action, ChangeSetEntry
from gitopsd.kube.errors import ApiError
from gitopsd.reconcile.work import Work
from gitopsd.runtime.clusters.live_cache import UNKNOWN
from gitopsd.ssa.contents import labelled_for

_Kind = tuple[str, str]


class Triage:
    def __init__(self, work: Work) -> None:
        self._work, self._services, self._records = work, work.services, work.txn.records
        self._served: dict[_Kind, Resource | None] = {}

    def prove_all(self) -> bool:
        """Whether the inventory stands for this build, and every object is as it says. Then nothing is built."""
        work = self._work
        if work.ask.full or not self._services.renders.is_recorded_in(work.txn.stored, work.build_request):
            return False
        desired = {
            object_id: record for object_id, record in self._records.items() if not (record.stale or record.hook)
        }
        self._subscribe((record.api_version, object_id) for object_id, record in desired.items())
        return all(self._prove(object_id, record) for object_id, record in desired.items())

    def sort(self, desired: DesiredSet) -> list[ObjectId]:
        """Brings the records in line with the build, and returns what is not proven."""
        work, stale = self._work, []
        self._subscribe((item.api_version, object_id) for object_id, item in desired.objects.items())
        if desired.is_resolved:
            self._mark_departures(desired)
        work.entries.clear()
        for object_id, item in desired.objects.items():
            record = wanted(self._records.get(object_id), item, scaled_by_build=object_id in desired.scaled)
            self._records[object_id] = record
            if work.ask.full or record.manifest != item.digest or not self._prove(object_id, record):
                stale.append(object_id)
        return stale

    def served(self, api_version: str, kind: str) -> Resource | None:
        """None too where the group does not answer."""
        if (api_version, kind) not in self._served:
            client, found = self._work.client, None
            with contextlib.suppress(ApiError):
                found = client.discovery.resource(client.reader, api_version, kind)
            self._served[api_version, kind] = found
        return self._served[api_version, kind]

    def is_scaled(self, object_id: ObjectId, resource: Resource | None) -> bool:
        if self._records[object_id].scaled_by_build:
            return True
        scalable = resource is not None and resource.scalable and resource.namespaced
        return scalable and self._work.cluster.autoscalers.scale(self._work.client, object_id)

    def find_strays(self, desired: DesiredSet) -> None:
        """After the loss of an inventory, records what only its labels still tie to the App."""
        work = self._work
        namespaces = {object_id.namespace for object_id in desired.objects}
        for obj in labelled_for(work.client.reader, work.client.discovery, work.app.key, namespaces):
            managers = {entry.get("manager") for entry in obj["metadata"].get("managedFields") or ()}
            # Controllers copy labels to their children, but not our ownership of them.
            if work.owner.owns(owner_of(obj)) and FIELD_MANAGER in managers and not controller_of(obj):
                stray = Record(obj["apiVersion"], obj["metadata"]["uid"], left_at=time.time(), stray=True)
                self._records.setdefault(id_of(obj), stray)

    def _subscribe(self, objects: Iterable[tuple[str, ObjectId]]) -> None:
        unknown: dict[_Kind, set[str]] = {}
        for api_version, object_id in objects:
            if self._work.cluster.live.get(api_version, object_id) is UNKNOWN:
                unknown.setdefault((api_version, object_id.kind), set()).add(object_id.namespace)

        def subscribe(kind: _Kind) -> None:
            if resource := self.served(*kind):
                for namespace in unknown[kind]:
                    if not self._work.cluster.live.subscribe(self._work.client, resource, namespace):
                        self._work.lacks_a_watch = True

        self._services.pool.each(subscribe, list(unknown))

    def _prove(self, object_id: ObjectId, record: Record) -> bool:
        if not record.live_digest:
            return False
        live = self._work.cluster.live.get(record.api_version, object_id)
        if live is UNKNOWN and record.live_digest != WHATEVER:
            return False
        sighting = live if isinstance(live, LiveObject) else None
        scaled = self.is_scaled(object_id, self.served(record.api_version, object_id.kind))
        if not is_proven(record, self._work.policy_digest(scaled=scaled), sighting):
            return False
        self._work.entries[object_id] = ChangeSetEntry(
            object_id,
            record.api_version,
            Action.SKIPPED if record.skipped else Action.UNCHANGED,
            sighting.health if sighting else Health.UNKNOWN,
            record.skipped,
            reported=record.reported,
        )
        return True

    def _mark_departures(self, desired: DesiredSet) -> None:
        kept, hooks = (
            {*desired.objects, *desired.hooks, *(entry.id for entry in desired.rejected)},
            set(map(str, desired.hooks)),
        )
        kept |= {object_id for object_id, record in self._records.items() if record.hook in hooks}
        leaving = [object_id for object_id, record in self._records.items() if not record.stale]
        if leaving := [object_id for object_id in leaving if object_id not in kept]:
            now, commit = time.time(), self._last_commit_as_applied()
            for object_id in leaving:
                self._records[object_id] = replace(self._records[object_id], left_at=now, left_after=commit)

    def _last_commit_as_applied(self) -> str:
        """The inventory names the first commit with the applied inputs. Unrelated ones may have followed it."""
        work, inventory = self._work, self._work.txn.stored
        source = self._services.configuration.all_sources.get(work.app.source_key)
        if source is not None and inventory.render_key:
            driver = self._services.sources.of(source).driver
            for commit in self._services.commits_of(source):
                if commit == inventory.revision:
                    break
                with contextlib.suppress(GitopsdError):
                    if commit != work.artifact.revision.id:
                        artifact = driver.cached(commit) or driver.fetch_revision(commit)
                        if self._services.renders.key_at(work.app, artifact) == inventory.render_key:
                            return commit
        return inventory.revision
