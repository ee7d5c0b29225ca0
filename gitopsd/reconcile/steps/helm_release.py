"""Keeps Helm's records of a release true, and takes up what others' records say has been deployed.

A record is written only once its revision is deployed or has failed, so no crash can leave one pending.
"""

import contextlib
import time
from collections.abc import Collection, Iterable, Mapping
from dataclasses import replace
from functools import partial

from gitopsd.core.errors import ClusterError
from gitopsd.core.helm import numbering, recording
from gitopsd.core.helm.record import DEPLOYED, FAILED, SUPERSEDED, UNINSTALLED, UNINSTALLING, ReleaseRecord
from gitopsd.core.helm.snapshots import snapshot_of
from gitopsd.core.helm.takeover import has_same_source
from gitopsd.core.inventory.history import HelmRevision, Revision, deployed
from gitopsd.core.inventory.inventory import Record
from gitopsd.core.masking import Mask
from gitopsd.core.objects import helm, kinds
from gitopsd.core.objects.identity import NAMESPACE, Json, ObjectId, dig, owner_of
from gitopsd.core.plan.object_plan import ObjectPlan
from gitopsd.core.reason import Reason
from gitopsd.core.release.digests import RevisionDigests
from gitopsd.core.release.target import begun
from gitopsd.core.render.desired import DesiredSet
from gitopsd.core.spec.app import App
from gitopsd.reconcile.claims import Claims
from gitopsd.reconcile.destination import Destination
from gitopsd.reconcile.state.history import HistoryRecorder
from gitopsd.reconcile.state.inventory import InventoryTransaction
from gitopsd.state.helm_storage import MAX_RECORD_BYTES, HelmStorage


class ReleaseKeeper:
    """Is made for one reconcile that has a build of a Helm release."""

    def __init__(
        self,
        desired: DesiredSet,
        destination: Destination,
        txn: InventoryTransaction,
        claims: Claims,
        app: App,
        *,
        is_manual: bool,
    ) -> None:
        assert desired.release is not None and app.spec.release is not None
        self._is_manual, self._app, self._settings = is_manual, app, app.spec.release
        self._desired, self._release = desired, desired.release
        self._destination, self._txn, self._claims = destination, txn, claims
        self._storage = HelmStorage(destination.client, self._release.storage_namespace, self._release.name)

    def yields_to_helm(self, current: Revision | None) -> str:
        """Returns a note if someone has run helm since the revision began. Only a person overrules that."""
        records = self._storage.summaries()
        if self._is_manual or current is None or current.release is None or not records:
            return ""
        is_newer = current.finished or records[-1].number >= current.release.number
        if not is_newer or self._txn.stored.moved or numbering.is_known(records[-1], self._txn.stored.history):
            return ""
        advice = "to go back to Git's, trigger the App by name"
        return f"someone has made revision {records[-1].number} of the Helm release; {advice}"

    def overrules_helm(self) -> bool:
        """Whether a person has asked for Git's revision, where the last one is someone else's."""
        records = self._storage.summaries()
        return self._is_manual and bool(records) and not numbering.is_known(records[-1], self._txn.stored.history)

    def call_off_uninstall(self) -> None:
        """Has the delete hooks pruned that are still running, now that the App is back."""
        latest = deployed(self._txn.stored.history)
        runs = latest.hooks if latest is not None and latest.only_deletes else {}
        running = {name.partition(" ")[2] for name, run in runs.items() if run.state in ("starting", "started")}
        for object_id, record in self._txn.records.items():
            if record.hook in running:
                self._txn.records[object_id] = replace(record, left_at=time.time(), approved=True)

    def inherit(self) -> None:
        """Records as stale the objects that others' records list and the build lacks, so that they are pruned."""
        records, entries = self._storage.summaries(), self._txn.stored.history
        if not records or numbering.is_known(records[-1], entries):
            return
        for app, uid in self._claims.namesakes_of_release(self._storage.name, self._storage.namespace).items():
            if uid == records[-1].uid:
                message = (
                    f"the Helm release {self._storage.name} belongs to the App {app}; set another helm.releaseName"
                )
                raise ClusterError(message, reason=Reason.VALIDATION_FAILED)
        _inherit(self._storage, self._release.namespace, self._desired, self._destination, self._txn)

    def released(self, object_id: ObjectId) -> Json | None:
        """Returns the object as the last deployed revision has it."""
        numbers = [one.number for one in self._storage.summaries() if one.status == DEPLOYED]
        record = self._storage.read(numbers[-1]) if numbers else None
        found = record.find(object_id) if record else None
        return found.body if found else None

    def revision(
        self, digests: RevisionDigests, plans: Mapping[ObjectId, ObjectPlan], restored: Revision | None
    ) -> HelmRevision:
        """Says what the revision is to Helm. One that has begun keeps what was decided then."""
        stored, release, records = self._txn.stored, self._release, self._storage.summaries()
        ours = numbering.release_of(begun(stored.history, digests), release.name, release.namespace)
        if ours is not None and ours.position == release.position and not stored.moved:
            if self.overrules_helm():
                return ours.but(number=max(ours.number, records[-1].number + 1))
            return ours
        if self._app.provenance.is_flux and not self._is_manual:
            self._refuse_what_flux_undid()
        # What an uninstall leaves behind is no sign of a running release.
        has_objects = any(
            plans[object_id].live if object_id in plans else self._txn.records[object_id].uid
            for object_id, item in self._desired.objects.items()
            if not (item.outlives or item.markers.prune == "disabled" or object_id.kind == "PersistentVolumeClaim")
            if kinds.stage_of(object_id) != kinds.DEFINITIONS
        )
        entries = () if stored.moved else stored.history
        if self._settings.install_or_upgrade(is_install=release.position.is_install).disable_take_ownership:
            self._refuse_others_objects(plans.values())
        name, reset_at = digests.deployment, self._settings.reset_at
        return numbering.new_revision(
            release, records, entries, name, restored=restored, has_objects=has_objects, reset_at=reset_at
        )

    def _refuse_what_flux_undid(self) -> None:
        """It would fail again, and we have no revision of our own to go back to."""
        records = self._storage.summaries()
        if len(records) < 2 or self._release.takeover or deployed(self._txn.stored.history):
            return
        undone, last = (self._storage.read(summary.number) for summary in records[-2:])
        if undone and last and last.restores and has_same_source(recording.contents_of(self._desired, {}), undone):
            message = f"this chart with these values was rolled back in revision {records[-1].number} of the release"
            advice = "to try it again, with no rollback if it fails, run: flux reconcile helmrelease"
            raise ClusterError(f"{message}; {advice} {self._app.provenance.name}", reason=Reason.ROLLED_BACK)

    def _refuse_others_objects(self, plans: Iterable[ObjectPlan]) -> None:
        release, reader = self._release, self._destination.client.reader
        for item in (plan.desired for plan in plans if plan.live and not self._txn.records[plan.desired.id].uid):
            if item.outlives or item.resource is None:
                continue
            live = reader.get(item.resource, item.id.namespace, item.id.name)
            if live is not None and not helm.is_marked(live, release.name, release.namespace):
                message = f"{item.id} exists without the marks of the release {release.name}"
                raise ClusterError(f"{message}, and disableTakeOwnership is set", reason=Reason.VALIDATION_FAILED)

    def check(self, revision: HelmRevision, new_namespaces: set[str]) -> None:
        """Raises ClusterError before anything is written, if the revision's record could not be."""
        if revision.uid:
            return
        if len(self._release.packed) > MAX_RECORD_BYTES // 2:
            self._storage.encoded(recording.contents_of(self._desired, {}))
        namespace = self._storage.namespace
        is_coming = namespace in new_namespaces or ObjectId(*NAMESPACE, "", namespace) in self._desired.hooks
        self._storage.check_creation(revision.number, namespace_will_exist=is_coming)

    def write(self, history: HistoryRecorder, status: str, failure: str, held: Collection[ObjectId]) -> None:
        """Makes the revision's record the last one, with this status. It sends nothing if that is so already.

        The changes to the `held` objects are not applied, so the record has those as the one before had them.
        """
        if not any(entry.id == history.begun.id and entry.began for entry in self._txn.stored.history):
            self._txn.save(history=history.entries, render_key="")  # Or a crash would make the record another's.
        history.note_release(is_recorded=False)
        self._move_here(history)
        entry, records, digest = history.begun, self._storage.summaries(), self._destination.digest
        release, last = history.release, records[-1] if records else None
        content = recording.content_digest(self._desired, entry, status, held, digest)
        if last is not None and (last.uid, last.status) == (release.uid, DEPLOYED) and not release.status:
            # It is taken over as it is.
            seal = recording.contents_of(self._desired, {}).seal(digest)
            history.note_release(status=DEPLOYED, content=content, seal=seal)
        elif last is None or not numbering.is_of(last, entry):
            # Someone may have run helm since. What is deployed now is then a further revision.
            number = max(release.number, last.number + 1 if last else 1)
            self._put(history, number, status, failure, held, content)
        elif (last.status, release.content) != (status, content):
            self._put(history, last.number, status, failure, held, content)
        self._close_earlier(status)
        if self._app.provenance.is_flux:
            self._take_snapshots(history)
        if status == DEPLOYED:
            self._forget_former_names(history)
        history.note_release(is_recorded=True)

    def _put(
        self, history: HistoryRecorder, number: int, status: str, failure: str, held: Collection[ObjectId], content: str
    ) -> None:
        records, entry = self._storage.summaries(), history.begun
        is_continued = records and records[-1].status != UNINSTALLED
        before = self._storage.read(records[-1].number) if is_continued else None
        first_deployed = str(dig(before.json, "info", "first_deployed") or "") if before else ""
        release = history.release.but(number=number, status=status, content=content)
        # The record of a rollback is a copy, which also tells of the hooks that ran the first time.
        restored = (old for old in history.entries if old.release and old.release.number == release.restores)
        runs = next((old.hooks for old in restored), {}) | entry.hooks
        failure = Mask(secrets=self._desired.secrets).text(failure)
        standing = {object_id: found.body for object_id in held if before and (found := before.find(object_id))}
        contents = recording.contents_of(self._desired, runs, standing)
        record = recording.record_of(contents, entry.but(release=release), first_deployed, failure)
        # A handback gives our fields to helm-controller, which then goes on applying as the record says.
        if self._app.provenance.is_flux and (method := before.json.get("apply_method") if before else "ssa"):
            record = ReleaseRecord(record.json | {"apply_method": method})
        written = self._storage.write(number, record, numbering.stamp_of(entry))
        seal = record.seal(self._destination.digest)
        history.note_release(number=number, status=status, content=content, uid=written.uid, seal=seal)

    def _take_snapshots(self, history: HistoryRecorder) -> None:
        """Describes the last record, and any other that this reconcile has had to read, as it may have amended it."""
        tracks_digest = self._settings.chart is not None and self._settings.chart.track_digest

        def snapshot(record: ReleaseRecord, entry: Revision) -> Json:
            return snapshot_of(record, f"sha256:{entry.chart_commit}" if tracks_digest else "")

        records = self._storage.summaries()
        for number in (one.number for one in records if one is records[-1] or self._storage.was_read(one.number)):
            if (record := self._storage.read(number)) is not None:
                history.note_snapshot(number, partial(snapshot, record))

    def _close_earlier(self, status: str) -> None:
        for summary in self._storage.summaries()[:-1]:
            if summary.status.startswith("pending-"):
                self._storage.amend(summary, status=FAILED, description="It was never completed")
            elif summary.status in (DEPLOYED, UNINSTALLING, UNINSTALLED) and status == DEPLOYED:
                self._storage.amend(summary, status=SUPERSEDED)
        self._storage.delete(numbering.surplus(self._storage.summaries(), self._release.settings.max_history))

    def _move_here(self, history: HistoryRecorder) -> None:
        """After a change of `storageNamespace`, the records follow."""
        release, here = self._release, self._storage
        ours = (numbering.release_of(entry, release.name, release.namespace) for entry in history.entries)
        before = next((one for one in ours if one and one.uid), None)
        if before is not None and before.storage_namespace != here.namespace:
            there = HelmStorage(self._destination.client, before.storage_namespace, release.name)
            present = {summary.number for summary in here.summaries()}
            for summary in there.summaries():
                if summary.number not in present and (record := there.read(summary.number)) is not None:
                    moved = here.write(summary.number, record, summary.stamp)
                    if summary.uid == history.release.uid:
                        history.note_release(uid=moved.uid)
            there.delete(there.summaries())
        history.note_release(storage_namespace=here.namespace)

    def _forget_former_names(self, history: HistoryRecorder) -> None:
        """A release that the App has renamed or moved ends once none of its objects is left to prune."""
        if any(record.stale and not (record.keep or record.hook) for record in self._txn.records.values()):
            return
        releases = (entry.release for entry in history.entries if entry.release and entry.release.uid)
        here = self._storage.namespace, self._storage.name
        for namespace, name in {(one.storage_namespace, one.name) for one in releases} - {here}:
            there = HelmStorage(self._destination.client, namespace, name)
            with contextlib.suppress(ClusterError):  # The App may have lost its rights there, and needs them no more.
                is_ours = (records := there.summaries()) and numbering.is_known(records[-1], history.entries)
                if is_ours and not self._claims.namesakes_of_release(name, namespace):
                    there.delete(records)


def take_up_for_removal(app: App, destination: Destination, txn: InventoryTransaction) -> None:
    """Enters in the history a release that only Flux has deployed, so that removing its App uninstalls it."""
    settings = app.spec.release
    assert settings is not None
    name, namespace = settings.release_name_for(app.key.name), app.spec.namespace
    storage = HelmStorage(destination.client, settings.storage_namespace or namespace, name)
    records = storage.summaries()
    if not records or records[-1].status == UNINSTALLED or (record := storage.read(records[-1].number)) is None:
        return
    _inherit(storage, namespace, DesiredSet({}), destination, txn)
    release = HelmRevision(
        name=name,
        namespace=namespace,
        storage_namespace=storage.namespace,
        operation=helm.Operation.UPGRADE,
        number=records[-1].number,
        rendered_as=record.position,
        is_takeover=True,
        uid=records[-1].uid,
        seal=record.seal(destination.digest),  # Flux would run these delete hooks too, with the same rights.
    )
    entry = Revision(id=1, digest="taken-up", time=time.time(), result="Applied", finished=True, release=release)
    txn.stored = replace(txn.stored, history=(entry,))


def _inherit(
    storage: HelmStorage, namespace: str, desired: DesiredSet, destination: Destination, txn: InventoryTransaction
) -> None:
    """Anyone in the namespace could have written the records, so only an object's own marks vouch for it."""
    client, records = destination.client, storage.summaries()

    def inherit(key: ObjectId, api_version: str) -> None:
        if (resource := client.discovery.at_any_version(client.reader, api_version, key.kind)) is None:
            return
        object_id = key if resource.namespaced else key._replace(namespace="")
        if object_id in txn.records or object_id in desired.hooks:
            return
        live = client.reader.get_if_allowed(resource, object_id.namespace, object_id.name)
        if live and owner_of(live) is None and helm.is_marked(live, storage.name, namespace):
            uid = live["metadata"]["uid"]
            txn.records[object_id] = Record(resource.api_version, uid, left_at=time.time(), inherited=True)

    # An upgrade that failed may have created objects, and has deleted none.
    for summary in (one for one in records if one.status == DEPLOYED or one is records[-1]):
        if (record := storage.read(summary.number)) is not None:
            kept = {record.key_of(object_id) for object_id in desired.objects} & record.objects.keys()
            txn.stored = replace(txn.stored, baseline=max(txn.stored.baseline, len(kept)))
            for key in record.objects.keys() - kept:
                inherit(key, record.objects[key].body["apiVersion"])
