"""An App's history, as one pass changes it."""

import time
from collections.abc import Iterable
from typing import Any

from gitopsd.core.errors import StoppedError
from gitopsd.core.health.status import Health
from gitopsd.core.inventory import history
from gitopsd.core.inventory.history import HookRun, Revision
from gitopsd.core.render.inputs import InputKind, deciding
from gitopsd.core.spec.app import DEPLOYED_FIELDS
from gitopsd.core.status import WRITES, AppStatus, ChangeSetEntry, counts_for_health
from gitopsd.core.text import shorten
from gitopsd.reconcile.ledger import InventoryTransaction
from gitopsd.reconcile.work import Work


class HistoryRecorder:
    def __init__(self, work: Work) -> None:
        self._work = work
        self.history = work.txn.stored.history

    @property
    def current(self) -> Revision | None:
        """The entry of the revision that this pass is at, once that has begun."""
        latest = history.deployed(self.history)
        return latest if latest is not None and latest.digest == self._work.deployment_digest else None

    @property
    def installs(self) -> bool:
        """Whether this is a first install to Helm's hooks: nothing was there, and no revision has got through."""
        if (latest := history.deployed(self.history)) is not None:
            return latest.installs and (latest is self.current or not latest.finished)
        records, plans = self._work.txn.records.values(), self._work.plans.values()
        return not (any(plan.live for plan in plans) or any(record.uid for record in records))

    @property
    def skips_hooks(self) -> bool:
        """The tool that we take over from has run them for what is there, and the revision changes none of it."""
        if (current := self.current) is not None:
            return not current.has_hooks
        plans = [plan for plan in self._work.plans.values() if plan.write or plan.failed]
        return history.deployed(self.history) is None and bool(plans) and all(plan.only_adopts for plan in plans)

    def begin(self) -> Revision:
        if (current := self.current) is None:
            desired = self._work.desired
            has_hooks = bool(desired and desired.hooks) and not self.skips_hooks
            current = self._entry().but(installs=self.installs, has_hooks=has_hooks)
            self._add(current)
        return self.current or current

    def store_refusal(self, message: str) -> None:
        """Of a revision that could not even begin. It is no reason to store a first inventory."""
        work, latest = self._work, self.history[0] if self.history else None
        if latest is not None and self.current is None and latest.key != work.content_digest:
            self._add(self._entry().but(began=False, result="Failed", message=message))
            InventoryTransaction(work.services, work.services.inventories.cached(work.app.key).inventory).save(
                history=self.history
            )

    def note_outcome(self, status: AppStatus, *, has_ended: bool) -> None:
        """Once a revision has been healthy, its entry stays as it is."""
        before, work = self.begin(), self._work
        if before.was_healthy or status.reason == StoppedError.reason:
            return
        # Only a daemon follows health, so a later `sync` with nothing to do writes nothing.
        if before.finished and not (work.services.role.is_daemon or work.app.spec.waits):
            return
        self._note_changes(status.objects)
        is_healthy = status.health is Health.CURRENT or not any(map(counts_for_health, status.objects))
        if has_ended and is_healthy:
            self.update(finished=True, was_healthy=True, result="Healthy", message="")
        elif status.failed or (has_ended and status.health is Health.FAILED):
            self.update(finished=before.finished or has_ended, result="Failed", message=status.message)
        else:
            self.update(
                finished=before.finished or has_ended, result="Applied" if has_ended else "Progressing", message=""
            )

    def retry(self) -> None:
        """Starts the clock again, and forgets the hooks that failed."""
        if (current := self.current) is not None and not (current.finished and current.was_healthy):
            kept = {name: run for name, run in current.hooks.items() if run.state != "failed"}
            if current.result == "Failed":
                kept = {name: run for name, run in kept.items() if not name.startswith("SyncFail")}
            if current.result == "Failed" or not current.finished:
                self.update(waiting_since=time.time(), hooks=kept, result="Progressing", message="")

    def update(self, **changes: Any) -> None:
        current = self.begin()
        self.history = tuple(current.but(**changes) if entry is current else entry for entry in self.history)

    def note_hook(self, name: str, run: HookRun) -> None:
        self.update(hooks={**self.begin().hooks, name: run})

    def _note_changes(self, entries: Iterable[ChangeSetEntry]) -> None:
        current = self.begin()
        if new := [
            f"{entry.action} {entry.id}"
            for entry in entries
            if entry.action in WRITES and not (entry.drifted or entry.hook)
        ]:
            self.update(changes=(*current.changes, *new)[: history.MOST_CHANGES], changed=current.changed + len(new))

    def _add(self, entry: Revision) -> None:
        earlier = self.history
        if earlier and not earlier[0].began and earlier[0].key == entry.key:
            earlier, entry = earlier[1:], entry.but(id=earlier[0].id)
        if entry.began:
            overtaken = {"result": "Failed", "message": "a newer revision came before it was done"}
            earlier = tuple(old.but(**overtaken) if old.result == "Progressing" else old for old in earlier)
        self.history = history.bounded((entry, *earlier))

    def _entry(self) -> Revision:
        work, commit, now = self._work, self._work.artifact.revision, time.time()
        spec = work.app.spec
        entry = Revision(
            id=self.history[0].id + 1 if self.history else 1,
            commit=commit.id,
            subject=_storable(commit.subject),
            author=_storable(commit.author),
            committed=commit.time,
            spec=spec.model_dump_json(
                include=DEPLOYED_FIELDS & spec.model_fields_set, by_alias=True, exclude_unset=True
            ),
            key=work.content_digest,
            fetched=tuple(deciding(work.input_digests)),
            chart_commit=work.services.inputs.chart_commit(work.build_request),
            digest=work.deployment_digest,
            time=now,
            waiting_since=now,
        )
        return entry.but(trigger=work.ask.trigger or self._what_changed(entry))

    def _what_changed(self, entry: Revision) -> str:
        before = self.history[0] if self.history else None
        if self._work.ask.manual:
            return "manual"
        if before is None or before.key != entry.key:
            return "spec" if before is not None and before.spec != entry.spec else "commit"
        topics = {input_key[0] for input_key, _ in set(entry.fetched) - set(before.fetched)}
        return "chart" if topics & {InputKind.CHART, InputKind.SOURCE} else "inputs"


def _storable(text: str) -> str:
    return shorten(text.encode(errors="replace").decode(), 200)
