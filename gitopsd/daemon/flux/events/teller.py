"""Remembers what has been told of each of Flux's resources, and passes new events on."""

import contextlib
import threading
import time
from collections.abc import Container
from dataclasses import dataclass, field

from gitopsd.config.resources import Name, ResourceEntry
from gitopsd.core.health.status import condition
from gitopsd.core.objects.identity import Json, Key, ObjectId
from gitopsd.core.reason import Reason
from gitopsd.core.spec.app import App
from gitopsd.core.spec.common import Document
from gitopsd.core.status import Action, ChangeSetEntry
from gitopsd.core.syntax.duration import parse_duration
from gitopsd.daemon.flux.events.changes import Change, Told, events_of, failure_in, latest_release
from gitopsd.daemon.flux.provider import FluxProvider
from gitopsd.daemon.flux.resources import FluxResource
from gitopsd.daemon.flux.status.common import Subject
from gitopsd.report import resource_event
from gitopsd.report.events import Events
from gitopsd.report.notifying.notifications import Notifications
from gitopsd.report.resource_event import ResourceEvent
from gitopsd.report.transition import StatusTransition

_OUR_PREFIX = "gitopsd.dev/"
SOONEST_REPEAT = 300.0
"""A failure that lasts is told again at the resource's interval, but not sooner than Flux would let it through."""


@dataclass
class _Work:
    """What an App's reconciles have done since its status was last looked at."""

    written: dict[tuple[ObjectId, Action], ChangeSetEntry] = field(default_factory=dict)
    left_drifted: dict[ObjectId, ChangeSetEntry] = field(default_factory=dict)
    """Neither has an entry twice, so they stay small however long the status cannot be written."""
    seconds: float = 0
    ended_at: float = 0


@dataclass
class _Memory:
    """What has been told of one resource."""

    uid: str
    failure: tuple[object, ...] | None
    """Messages vary from one retry to the next, so a failure is known by its reason, revision and generation."""
    told_at: float
    ready_version: int | None
    has_written: bool = False
    seconds: float = 0
    """This and `has_written` are about the reconciles since it was last ready."""
    warnings: tuple[str, ...] = ()


def _identity(failure: Told | None, status: Json) -> tuple[object, ...] | None:
    generation = condition({"status": status}, "Ready").get("observedGeneration")
    return (failure.reason, failure.details.get("revision"), generation) if failure else None


def _only_takes_over(entry: ChangeSetEntry) -> bool:
    """The switch from Flux gives every object our labels, which is no news to anyone."""
    is_ours = all(_OUR_PREFIX in change.path for change in entry.changes)
    return entry.action is Action.CONFIGURED and is_ours and not (entry.stripped or entry.drifted)


def _subject_of(live: FluxResource) -> resource_event.Subject:
    declared, key = live.declared, Key(*live.id[2:])
    identity = live.api_version, live.id.kind, key, declared.uid, live.resource_version
    return resource_event.Subject(*identity, declared.labels, declared.annotations)


class FluxEvents:
    """Implements the Reporter's `OtherTool`."""

    def __init__(self, provider: FluxProvider, events: Events, notifications: Notifications) -> None:
        self._provider, self._events, self._notifications = provider, events, notifications
        self._work: dict[Name, _Work] = {}
        self._memories: dict[Name, _Memory] = {}
        self._lock = threading.Lock()

    def is_silenced(self, document: Document) -> bool:
        return document.provenance.is_flux and bool(self._provider.documents.notice or self._provider.why_passive)

    def reconciled(self, transition: StatusTransition, seconds: float) -> Json | None:
        name = ("App", transition.status.app)
        entry = self._provider.documents.resources.entries.get(name)
        if entry is None or entry.resource is None:
            return None
        if (live := self._provider.resources.get(entry.resource.kind, Key(*entry.resource[2:]))) is None:
            return None
        known = {one.id for one in transition.previous.objects if one.drifted} if transition.previous else set()
        with self._lock:
            work = self._work.setdefault(name, _Work())
            written = (one for one in transition.written() if not (one.hook or _only_takes_over(one)))
            work.written |= {(one.id, one.action): one for one in written}
            drifted = (one for one in transition.status.objects if one.drifted and one.action is Action.SKIPPED)
            work.left_drifted |= {one.id: one for one in drifted if one.id not in known}
            work.seconds, work.ended_at = work.seconds + seconds, time.monotonic()
        return _subject_of(live).reference()

    def keep_only(self, names: Container[Name]) -> None:
        with self._lock:
            self._work = {name: work for name, work in self._work.items() if name in names}
            self._memories = {name: memory for name, memory in self._memories.items() if name in names}

    def looked_at(
        self, name: Name, entry: ResourceEntry, subject: Subject, status: Json, *, as_of: float, is_gone: bool
    ) -> None:
        """Tells what is new in `status`, which the resource now has. It is never called for one name twice at once.

        A reconcile that ended after `as_of` may not show in the status, and waits for the next look.
        """
        live, before = subject.resource, subject.before
        with self._lock:
            work = self._work.pop(name) if name in self._work and self._work[name].ended_at <= as_of else _Work()
            memory = self._memories.get(name)
            if memory is None or memory.uid != live.declared.uid:
                known = _identity(failure_in(live.id.kind, before), before)
                version = latest_release(before).get("version")
                memory = self._memories[name] = _Memory(live.declared.uid, known, time.monotonic(), version)
        if live.id.kind in ("Alert", "Provider"):
            self._warn_of(subject, entry.notes, memory)
            return
        memory.has_written |= bool(work.written)
        memory.seconds += work.seconds
        change = Change(
            live.id.kind,
            live.declared.spec or {},
            before,
            status,
            was_failing=memory.failure is not None,
            has_written=memory.has_written,
            written=list(work.written.values()),
            left_drifted=list(work.left_drifted.values()),
            seconds=memory.seconds,
            ready_version=memory.ready_version,
            commit_subject=_commit_subject(subject),
            is_deleting=live.declared.is_deleting,
            is_gone=is_gone,
        )
        for told in events_of(change):
            self._tell(live, told)
        if change.is_ready:
            memory.failure, memory.has_written, memory.seconds = None, False, 0
            memory.ready_version = latest_release(status).get("version")
        elif not (live.is_suspended or _waits_for_its_source(subject)):
            self._tell_failure(live, status, memory)

    def _tell_failure(self, live: FluxResource, status: Json, memory: _Memory) -> None:
        if (failure := failure_in(live.id.kind, status)) is None:
            return
        is_known, now = memory.failure == _identity(failure, status), time.monotonic()
        is_final = condition({"status": status}, "Stalled").get("status") == "True"
        if not is_known or (not is_final and now - memory.told_at >= _seconds_between_repeats(live)):
            memory.failure, memory.told_at = _identity(failure, status), now
            self._tell(live, failure, is_repeat=is_known)

    def _warn_of(self, subject: Subject, notes: tuple[str, ...], memory: _Memory) -> None:
        """These kinds have no status in which to say what is wrong with them."""
        warnings = (subject.ready.message,) if subject.ready and subject.ready.state == "Stalled" else notes
        for warning in warnings:
            if warning not in memory.warnings:
                self._tell(subject.resource, Told("InvalidConfig", warning, {}, is_error=True))
        memory.warnings = warnings

    def _tell(self, live: FluxResource, told: Told, *, is_repeat: bool = False) -> None:
        severity = "error" if told.is_error else "info"
        event = ResourceEvent(_subject_of(live), severity, told.reason, told.message, told.details, is_repeat)
        if not told.is_only_for_alerts:
            self._events.record(event)
        self._notifications.happened(event)


def _commit_subject(subject: Subject) -> str:
    if subject.document is None or subject.resource.id.kind != "GitRepository":
        return ""
    source_state = subject.services.sources.known(subject.document.key)
    return source_state.artifact.revision.subject if source_state and source_state.artifact else ""


def _waits_for_its_source(subject: Subject) -> bool:
    """A source tells of its own failure, once for all that use it."""
    if subject.ready is not None and subject.ready.reason is Reason.NO_SOURCE:
        return True
    app = subject.document
    keys = (app.source_key, app.chart_source_key) if isinstance(app, App) else ()
    errors = (subject.services.sources.error_of(key) for key in keys if key is not None)
    return subject.ready is not None and any(error and error.reason is subject.ready.reason for error in errors)


def _seconds_between_repeats(live: FluxResource) -> float:
    spec = live.declared.spec or {}
    with contextlib.suppress(ValueError):
        return max(parse_duration(spec.get("retryInterval") or spec.get("interval") or ""), SOONEST_REPEAT)
    return SOONEST_REPEAT
