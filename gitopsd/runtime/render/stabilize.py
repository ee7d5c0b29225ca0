"""Finishes a build with what only the live objects know: the random values in use, and the pods' configuration."""

import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace

from gitopsd.core.fields.fieldset import fields
from gitopsd.core.fields.managed_fields import entries_of, owners_by_path
from gitopsd.core.fields.ownership.managers import Treatment, policy_for
from gitopsd.core.inventory.history import Revision, deployed
from gitopsd.core.inventory.inventory import Record
from gitopsd.core.objects.digest import Digester, RenderKey, content_of
from gitopsd.core.objects.helm import completed
from gitopsd.core.objects.identity import CONFIG_MAP, SECRET, Json, ObjectId, dig
from gitopsd.core.random_values.fields import random_fields
from gitopsd.core.random_values.keeper import RandomValueKeeper, worth_reading
from gitopsd.core.random_values.names import hold_names
from gitopsd.core.random_values.renewals import rolling_with
from gitopsd.core.release.digests import RevisionDigests
from gitopsd.core.render import restarts
from gitopsd.core.render.desired import Desired, DesiredSet
from gitopsd.core.render.manifest import Build, Rerenders
from gitopsd.core.spec.app import AppSpec
from gitopsd.kube.cluster_client import ClusterClient
from gitopsd.runtime.clusters.live_cache import UNKNOWN, LiveCache
from gitopsd.runtime.clusters.references import DATA_RESOURCES
from gitopsd.runtime.pool import Pool
from gitopsd.runtime.render.inputs import InputRecorder


def prepared(build: Build, prepare: Callable[[Build], DesiredSet]) -> tuple[DesiredSet, Rerenders[DesiredSet] | None]:
    """Prepares a build and its rerenders, of which the first may be the build itself."""
    built = prepare(build)
    if build.rerenders is None:
        return built, None
    return built, build.rerenders.map(lambda one: built if one.manifests is build.manifests else prepare(one))


@dataclass(frozen=True)
class Stabilizer:
    """Keeps a build from changing live objects without need, and restarts workloads whose configuration changes."""

    spec: AppSpec
    client: ClusterClient
    live: LiveCache
    inputs: InputRecorder
    digest: Digester
    pool: Pool

    def hold_random_names(
        self,
        build: Build,
        output: str,
        key: RenderKey,
        cluster_id: str,
        history: Sequence[Revision],
        records: Mapping[ObjectId, Record],
    ) -> None:
        """Gives the objects with random names those of their revision, in the build and its rerenders."""
        if build.rerenders is None:
            return
        inputs, latest = self.inputs.input_digests, deployed(history)
        digests = RevisionDigests(self.digest, self.spec, cluster_id, key, content_of(key), inputs, history, output)
        is_deployed = latest is not None and latest.digest == digests.deployment
        recorded = [object_id for object_id, record in records.items() if not record.stale]
        if (release := self.inputs.release) is not None and (foreign := release.foreign_record()) is not None:
            recorded = [*dict.fromkeys([*map(foreign.key_of, recorded), *foreign.objects])]
            is_deployed = is_deployed or release.position == foreign.position
        hold_names(build, self.spec.namespace, digests.deployment, recorded, is_deployed=is_deployed)

    def hold_random_values(
        self, built: DesiredSet, rerenders: Rerenders[DesiredSet] | None, records: Mapping[ObjectId, Record]
    ) -> DesiredSet:
        """Puts the live values into the fields that differ between renders of the same inputs."""
        if rerenders is None:
            return built
        found = random_fields(built, rerenders)
        declared, needed = {**built.objects, **built.hooks}, worth_reading(built, found, records)
        live = self._read([declared[object_id] for object_id in needed & declared.keys()])
        for secret in needed - declared.keys():
            live[secret] = self.client.reader.get_if_allowed(DATA_RESOURCES["Secret"], secret.namespace, secret.name)
        for object_id in needed & built.objects.keys():
            # With a change that is held, the old value would only be held again, and the object stay lost.
            is_held = (record := records.get(object_id)) is not None and (record.held or record.declined)
            if not is_held and _has_lost_data(built.objects[object_id], live[object_id]):
                recorded = self.inputs.recorded_object(object_id, if_dropped=True)
                live[object_id] = completed(live[object_id], recorded) if recorded else live[object_id]
        return RandomValueKeeper(built, found, live, records, self.digest).result(time.monotonic())

    def stamp_workloads(self, built: DesiredSet) -> DesiredSet:
        """Gives each workload that wants restarts a digest of the ConfigMaps and Secrets that it uses."""
        undecided = (item for item in built.objects.values() if restarts.may_be_asked_by_hand(item, self.spec))
        if asking := {item.id: self._asks_for_restarts(item) for item in undecided}:
            built = replace(built, asking_for_restarts=asking)
        workloads = [
            item for item in built.objects.values() if asking.get(item.id, restarts.is_wanted(item, self.spec))
        ]
        if not workloads:
            return built
        objects, contents = dict(built.objects), dict[ObjectId, Json | None]()
        for object_id, live in self._read(workloads).items():
            workload, used, ours = objects[object_id], {}, []
            for reference in workload.uses:
                kind, _, name = reference.partition("/")
                if (config := ObjectId("", kind, object_id.namespace, name)) not in contents:
                    contents[config] = self._content(config, built.objects.get(config))
                used[reference] = contents[config]
                if config in built.objects:
                    ours.append(built.objects[config])
            is_wanted = restarts.is_wanted(workload, self.spec, live)
            workload = rolling_with(workload, ours)
            objects[object_id] = restarts.stamped(workload, live, used, self.digest, may_roll=is_wanted)
        return replace(built, objects=objects)

    def _asks_for_restarts(self, workload: Desired) -> bool:
        """Looks for the live workload's marker in the cache, so that a build costs no request for each workload."""
        if workload.resource is None:
            return False
        self.live.subscribe(self.client, workload.resource, workload.id.namespace)
        if (live := self.live.get(workload.api_version, workload.id)) is not UNKNOWN:
            return live is not None and live.asks_for_restarts
        # If the read is refused, the object's diff will report that.
        found = self.client.reader.get_if_allowed(workload.resource, workload.id.namespace, workload.id.name)
        return found is not None and restarts.is_asked_by_hand(found)

    def _content(self, object_id: ObjectId, config: Desired | None) -> Json | None:
        """Returns what a ConfigMap or Secret will hold once this build is applied."""
        if config is not None and not restarts.others_may_write(config, self.spec):
            return restarts.content_after_apply(config, None, self.spec, set())
        live = self.inputs.used(object_id)
        strips = config is not None and not config.markers.merge
        return restarts.content_after_apply(config, live, self.spec, self._leaving(live, strips) if live else set())

    def _leaving(self, live: Json, strips: bool) -> set[str]:
        """Returns the live keys that an apply removes unless the manifest has them."""
        try:
            owners = owners_by_path(entries_of(live))
        except ValueError:
            return set()
        return {
            key
            for section in ("data", "binaryData")
            for key in live.get(section) or ()
            if (entries := owners.get(fields(section, key)))
            and all(
                entry.is_ours or (strips and policy_for(entry, self.spec.field_managers).treatment is Treatment.STRIP)
                for entry in entries
            )
        }

    def _read(self, objects: Sequence[Desired]) -> dict[ObjectId, Json | None]:
        live: dict[ObjectId, Json | None] = {}

        def read(desired: Desired) -> None:
            _, _, namespace, name = desired.id
            live[desired.id] = self.client.reader.get(desired.resource, namespace, name) if desired.resource else None

        self.pool.each(read, objects)
        return live


def _has_lost_data(desired: Desired, live: Json | None) -> bool:
    """Whether a Secret or ConfigMap lacks a value, which the record of a Helm release may still have."""
    if desired.id.group_kind not in (SECRET, CONFIG_MAP):
        return False
    return live is None or not all(dig(live, "data", key) for key in desired.body().get("data") or ())
