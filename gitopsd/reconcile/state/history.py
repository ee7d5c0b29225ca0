"""An App's history, while one reconcile adds to it."""

import time
from collections.abc import Callable
from dataclasses import replace
from typing import Any

from gitopsd.core.errors import StoppedError
from gitopsd.core.health.status import Health
from gitopsd.core.inventory import history
from gitopsd.core.inventory.history import HelmRevision, HookRun, Renewed, Revision
from gitopsd.core.inventory.sealing import sealed
from gitopsd.core.objects.hooks import HookPhase
from gitopsd.core.objects.identity import Json
from gitopsd.core.release import probation
from gitopsd.core.release.digests import RevisionDigests
from gitopsd.core.render.inputs import InputKind
from gitopsd.core.status import WRITES, AppStatus, counts_for_health
from gitopsd.core.text import shorten
from gitopsd.reconcile.state.inventory import InventoryTransaction
from gitopsd.runtime.render.inputs import BuildRequest


class RevisionLog:
    """Keeps the entry of the revision that the reconcile is at. `entries` is stored with the inventory."""

    def __init__(self, entries: tuple[Revision, ...], name: str) -> None:
        """`name` is the revision's digest."""
        self.entries, self._name = entries, name

    @staticmethod
    def of_latest(entries: tuple[Revision, ...]) -> "RevisionLog":
        latest = history.deployed(entries)
        return RevisionLog(entries, latest.digest if latest else "")

    @property
    def current(self) -> Revision | None:
        """The revision's entry, once it has begun."""
        latest = history.deployed(self.entries)
        return latest if latest is not None and latest.digest == self._name else None

    @property
    def begun(self) -> Revision:
        """The same, for the steps that may be taken only once it has."""
        if (current := self.current) is None:
            raise AssertionError("the revision has not begun")
        return current

    @property
    def release(self) -> HelmRevision:
        if (release := self.begun.release) is None:
            raise AssertionError("the revision is no Helm release")
        return release

    def retry(self) -> None:
        """Starts the rollout's clock again, and forgets the hooks that failed so that they run again."""
        current = self.begun
        has_failed = current.result == "Failed"
        if current.finished and (current.was_healthy or not has_failed):
            return
        kept = {name: run for name, run in current.hooks.items() if run.state != "failed"}
        if has_failed:
            kept = {name: run for name, run in kept.items() if not name.startswith(HookPhase.SYNC_FAIL)}
        if current.release is not None and current.release.failed_at:
            # Helm runs a phase from its first hook, and the one that failed may need what those before it made.
            phases = tuple(name.split()[0] for name in current.hooks.keys() - kept.keys())
            kept = {name: run for name, run in kept.items() if not (run.tidied and name.startswith(phases))}
            self.note_release(failed_at=0, attempt=current.release.attempt + 1)
        self._update(waiting_since=time.time(), hooks=kept, result="Progressing", message="")

    def restart_clock(self) -> None:
        self._update(waiting_since=time.time())

    def note_hook(self, name: str, run: HookRun) -> None:
        self._update(hooks={**self.begun.hooks, name: run})

    def note_release(self, **changes: Any) -> None:
        self._update(release=self.release.but(**changes))

    def note_snapshot(self, number: int, snapshot: Callable[[Revision], Json]) -> None:
        """Describes anew the record with this number, in the latest entry that is about it."""
        entry = next((one for one in self.entries if one.release and one.release.number == number), None)
        if entry is not None and entry.release is not None:
            self._replace(entry, entry.but(release=entry.release.but(snapshot=snapshot(entry))))

    def note_failure(self, message: str) -> None:
        self._update(result="Failed", message=message)

    def note_end(self) -> None:
        self._update(finished=True, result="Applied", message="")

    def _update(self, **changes: Any) -> None:
        self._replace(self.begun, self.begun.but(**changes))

    def _replace(self, old: Revision, new: Revision) -> None:
        self.entries = tuple(new if entry is old else entry for entry in self.entries)


class HistoryRecorder(RevisionLog):
    """Also makes the entry, for a revision that has a build."""

    def __init__(
        self,
        txn: InventoryTransaction,
        build: BuildRequest,
        digests: RevisionDigests,
        trigger: str,
        chart_commit: Callable[[BuildRequest], str],
    ) -> None:
        super().__init__(txn.stored.history, digests.deployment)
        self._txn, self._build, self._digests = txn, build, digests
        self._trigger, self._chart_commit = trigger, chart_commit
        self.became_healthy = False

    @property
    def commit(self) -> str:
        return self._build.artifact.revision.id

    def begin(self, release: HelmRevision | None, *, installs: bool, has_hooks: bool) -> None:
        """Enters the revision in the history, unless an earlier reconcile has."""
        if (current := self.current) is None:
            self._add(self._new_entry(release).but(installs=installs, has_hooks=has_hooks))
        elif self._digests.output:
            self._replace(current, self._restated(current).but(release=release))
        if self._txn.stored.moved:
            self._txn.stored = replace(self._txn.stored, moved=False)

    def retry(self) -> None:
        """After a change of `helm.resetAt`, this is the first attempt again."""
        super().retry()
        settings, release = self._build.app.spec.release, self.begun.release
        if settings is not None and release is not None and release.reset_at != settings.reset_at:
            self.note_release(attempt=1, reset_at=settings.reset_at)

    def note_renewal(self, trigger: str, changes: tuple[str, ...]) -> None:
        renewed = Renewed(time=time.time(), trigger=trigger, changes=changes)
        self._update(renewals=(renewed, *self.begun.renewals)[: history.KEPT])

    def note_status(self, status: AppStatus, *, has_ended: bool, is_daemon: bool) -> None:
        """`has_ended`: the rollout took its last step. Once a revision was healthy, only its probation counts."""
        before = self.begun
        if before.was_healthy and has_ended and not before.finished:  # It was rolled out again, in another cluster.
            self._update(finished=True, result="Healthy")
        if before.was_healthy or status.reason is StoppedError.reason:
            return
        # Only a daemon follows health, so a later `sync` with nothing to do writes nothing.
        if before.finished and not (is_daemon or self._build.app.spec.waits):
            return
        written = (entry for entry in status.objects if entry.action in WRITES and not (entry.drifted or entry.hook))
        if new := [f"{entry.action} {entry.id}" for entry in written]:
            self._update(changes=(*before.changes, *new)[: history.MOST_CHANGES], changed=before.changed + len(new))
        finished = before.finished or has_ended
        is_healthy = status.health is Health.CURRENT or not any(map(counts_for_health, status.objects))
        if has_ended and is_healthy:
            self._update(finished=True, was_healthy=True, healthy_since=time.time(), result="Healthy", message="")
            self.became_healthy = True
        elif status.failed or (has_ended and status.health is Health.FAILED):
            self._update(finished=finished, result="Failed", message=status.message)
        else:
            self._update(finished=finished, result="Applied" if has_ended else "Progressing", message="")

    def note_probation(self, status: AppStatus, broken: str) -> None:
        """`broken` names an object that has failed as the revision has it."""
        if (current := self.current) is not None:
            judged = probation.judged(current, broken, is_healthy=status.health is Health.CURRENT, now=time.time())
            self.entries = tuple(judged if entry is current else entry for entry in self.entries)

    def store_refusal(self, message: str) -> None:
        """Stores a revision that could not even begin, once. That is no reason to store an App's first inventory."""
        if self.entries and self.current is None and self.entries[0].key != self._digests.content:
            self._add(self._new_entry().but(began=False, result="Failed", message=message))
            self._txn.afresh().save(history=self.entries)

    def _restated(self, entry: Revision) -> Revision:
        restated = self._digests.restated(entry, self.commit, self._chart_commit(self._build))
        if restated.spec != entry.spec and self._build.app.provenance.is_flux:
            # Its parent may have decrypted it, or put a Secret's values into it.
            return restated.but(spec=sealed(restated.spec, self._digests.digest))
        return restated

    def _add(self, entry: Revision) -> None:
        earlier = self.entries
        # The same files were refused before, and this attempt takes that entry's place.
        if earlier and not earlier[0].began and earlier[0].key == entry.key:
            entry = entry.but(id=earlier[0].id)
            earlier = earlier[1:]
        if entry.began:
            overtaken = {"result": "Failed", "message": "a newer revision came before it was done"}
            earlier = tuple(old.but(**overtaken) if old.result == "Progressing" else old for old in earlier)
        self.entries = history.bounded((entry, *earlier))

    def _new_entry(self, release: HelmRevision | None = None) -> Revision:
        commit, now = self._build.artifact.revision, time.time()
        entry = Revision(
            id=self.entries[0].id + 1 if self.entries else 1,
            commit=commit.id,
            subject=_storable(commit.subject),
            author=_storable(commit.author),
            committed=commit.time,
            digest=self._digests.deployment,
            time=now,
            waiting_since=now,
            release=release,
        )
        entry = self._restated(entry)
        return entry.but(trigger=self._trigger or self._what_changed(entry))

    def _what_changed(self, entry: Revision) -> str:
        if not self.entries:
            return "commit"
        before = self.entries[0]
        if entry.release is not None and entry.release.attempt > 1:
            return "retry"
        if before.key != entry.key:
            return "spec" if before.spec != entry.spec else "commit"
        kinds = {input_key[0] for input_key, _ in set(entry.fetched) - set(before.fetched)}
        return "chart" if kinds & {InputKind.CHART, InputKind.SOURCE} else "inputs"


def _storable(text: str) -> str:
    return shorten(text.encode(errors="replace").decode(), 200)
