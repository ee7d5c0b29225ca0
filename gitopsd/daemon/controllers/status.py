"""Keeps the status of custom resources current. It writes only what differs, and no reconcile waits."""

import threading
import time
from abc import ABC, abstractmethod
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor

import structlog

from gitopsd.config.resources import Listing, Name, ResourceEntry, documents_of
from gitopsd.core.errors import GitopsdError
from gitopsd.core.fleet import shards
from gitopsd.core.fleet.conditions import ReadyCondition, ready_condition_of, resource_uid
from gitopsd.core.fleet.configuration import EMPTY, Configuration, Expansion
from gitopsd.core.objects.identity import SHARD_LABEL, Key
from gitopsd.core.reason import Reason
from gitopsd.core.spec.app import App
from gitopsd.core.spec.common import Document
from gitopsd.core.spec.source import NO_SOURCE, Source
from gitopsd.core.text import counted
from gitopsd.daemon.config.provider import StatusSink
from gitopsd.daemon.status_cache import StatusCache
from gitopsd.kube.errors import ApiError
from gitopsd.report.events import Events
from gitopsd.runtime.services import Services
from gitopsd.runtime.sources import SourceState

log = structlog.get_logger()

_GATHER = 0.05
"""The pause between two rounds of writes, in which a resource's changes become one."""
_IDLE = 1.0
_WRITERS = 4
_SWEEP_EVERY = 30.0
"""Looking at every resource this often mends a status that someone else wrote. It sends no request otherwise."""
_PAUSE_AFTER_FAILURE = 5.0
_PAUSE_AFTER_CONFLICT = 0.25
TIMEOUT = 10.0


class StatusController(ABC):
    """Finds out which of one provider's resources may need a new status, and what there is to say of each."""

    def __init__(self, services: Services, status_cache: StatusCache) -> None:
        self._services, self._status_cache = services, status_cache
        self._home = services.home
        self._due: set[Name] = set()
        """Only names wait, so the backlog is bounded by the number of resources, and no write is stale."""
        self._lock, self._has_work = threading.Lock(), threading.Event()
        self._composed = EMPTY, Listing()
        """A configuration, and the resources that went into it."""
        self._refused_until: dict[Name, float] = {}
        self._fetches: dict[Key, tuple[Source, ReadyCondition]] = {}
        self._writers: dict[Key | None, str] = {}
        """For each Source, the one shard among those that fetch it which writes its status."""
        self._has_warned = False
        status_cache.processed.connect(lambda key: self._look_at([("App", key)]))
        status_cache.head_moved.connect(self._look_at_followers)
        services.sources.fetched.connect(self._fetched)

    @abstractmethod
    def _bring_up_to_date(self, name: Name, entry: ResourceEntry, configuration: Configuration) -> None:
        """Writes what differs. Several threads call it, but never for one name at once."""

    def start(self) -> None:
        threading.Thread(target=self._run, name="statuses", daemon=True).start()

    def reconfigure(self, configuration: Configuration, listing: Listing) -> None:
        apps = sorted(configuration.every_app.values(), key=shards.shard_of, reverse=True)
        self._writers = {key: shards.shard_of(app) for app in apps for key in (app.source_key, app.chart_source_key)}
        (old, old_listing), self._composed = self._composed, (configuration, listing)
        with self._lock:
            self._fetches = {key: one for key, one in self._fetches.items() if key in configuration.sources}
        if old.expansions != configuration.expansions or old.other_shards != configuration.other_shards:
            self._look_at(listing.entries)
            return
        changed = {name for name, _ in old.unusable.items() ^ configuration.unusable.items()}
        changed |= {("App", key) for key in old.apps.keys() ^ configuration.apps.keys()}
        self._look_at(name for name, entry in listing.entries.items() if entry != old_listing.entries.get(name))
        self._look_at(changed)

    def _fetched(self, source_state: SourceState, _moved: bool, _seconds: float) -> None:
        if source_state.source is NO_SOURCE:
            return
        source, revision = source_state.source, source_state.artifact.revision.id if source_state.artifact else ""
        if (error := source_state.error) is not None:
            ready = ReadyCondition("Stalled", error.reason, error.message, revision)
        else:
            reason = Reason.SUSPENDED if source.spec.suspend else Reason.FETCHED
            ready = ReadyCondition("Ready", reason, revision=revision)
        with self._lock:
            before = self._fetches.get(source.key)
            self._fetches[source.key] = (source, ready)
        # A chart's status also names the revision of its input.
        if before != (source, ready) or source.spec.chart:
            self._look_at([("Source", source.key)])
            self._look_at_followers(source.key)

    def _look_at_followers(self, source: Key) -> None:
        configuration, listing = self._composed
        if listing.entries:
            self._look_at(("App", key) for key in configuration.followers.get(source, ()))

    def _look_at(self, names: Iterable[Name]) -> None:
        with self._lock:
            self._due.update(names)
            if self._due:
                self._has_work.set()

    def _run(self) -> None:
        swept_at, cancelled = time.monotonic(), self._home.ctx.cancelled
        with ThreadPoolExecutor(_WRITERS, "statuses") as writers:
            while not cancelled.wait(_GATHER):
                self._has_work.wait(_IDLE)
                if time.monotonic() - swept_at > _SWEEP_EVERY:
                    swept_at = time.monotonic()
                    self._look_at(self._composed[1].entries)
                with self._lock:
                    due, self._due = self._due, set()
                    self._has_work.clear()
                list(writers.map(self._try, sorted(due, reverse=True)))

    def _try(self, name: Name) -> None:
        if self._home.ctx.cancelled.is_set():
            return
        if time.monotonic() < self._refused_until.get(name, 0):
            self._look_at([name])
            return
        self._refused_until.pop(name, None)
        try:
            configuration, listing = self._composed
            if (entry := listing.entries.get(name)) is not None and self._is_ours(name, entry):
                self._bring_up_to_date(name, entry, configuration)
        except Exception as error:
            if isinstance(error, ApiError) and error.status == 404:
                return
            if isinstance(error, ApiError) and error.status == 409:
                self._refused_until[name] = time.monotonic() + _PAUSE_AFTER_CONFLICT
                self._look_at([name])
                return
            self._refused_until[name] = time.monotonic() + _PAUSE_AFTER_FAILURE
            self._look_at([name])
            is_expected = isinstance(error, GitopsdError)
            tell = log.debug if self._has_warned or self._home.ctx.cancelled.is_set() else log.warning
            tell("cannot write a status", kind=name[0], name=str(name[1]), error=str(error), exc_info=not is_expected)
            self._has_warned = True

    def _is_ours(self, name: Name, entry: ResourceEntry) -> bool:
        kind, key = name
        shard = self._writers.get(key, "") if kind == "Source" else entry.declared.labels.get(SHARD_LABEL, "")
        return (shard if shards.is_name(shard) else "") == self._services.settings.shard

    def _ready_condition(self, name: Name, uid: str, configuration: Configuration) -> ReadyCondition | None:
        """Returns None while nothing is known of this generation. A restart thus leaves each status as it is."""
        kind, key = name
        document: Document | None = documents_of(configuration, kind).get(key)
        if document is None and kind == "App":
            document = configuration.other_shards.get(key)
        if document is not None and resource_uid(document) != uid:
            return ReadyCondition(
                "Stalled", Reason.SHADOWED, f"{_holder_of(document)} has a {kind} of this name, which wins"
            )
        if name in configuration.unusable and document is None:
            return ReadyCondition("Stalled", Reason.INVALID, configuration.unusable[name])
        if isinstance(document, App):
            return self._of_app(document)
        if isinstance(document, Source):
            fetched, ready = self._fetches.get(key, (None, None))
            return ready if fetched == document else None
        if kind == "AppSet":
            return _of_app_set(configuration.expansions.get(key))
        return None if document is None else ReadyCondition("Ready", Reason.ACCEPTED)

    def _of_app(self, app: App) -> ReadyCondition | None:
        last, services = self._status_cache.last_results.get(app.key), self._services
        as_flux = app.provenance.is_flux
        error = services.sources.error_of(app.source_key, unless_held=as_flux)
        if app.spec.suspend or (last and last.app == app) or error:
            return ready_condition_of(self._status_cache.summary(app, services, as_flux=as_flux))
        return None


class SinkController(StatusController):
    """Writes our own kind of status, through a provider's StatusSink, with an Event for each new reason."""

    def __init__(self, services: Services, sink: StatusSink, status_cache: StatusCache, events: Events) -> None:
        super().__init__(services, status_cache)
        self._sink, self._events = sink, events
        sink.status_changed.connect(lambda name: self._look_at([name]))

    def _bring_up_to_date(self, name: Name, entry: ResourceEntry, configuration: Configuration) -> None:
        (kind, key), declared = name, entry.declared
        if (ready := self._ready_condition(name, declared.uid, configuration)) is None:
            return
        old_reason = self._sink.write_status(self._home.with_timeout(TIMEOUT), name, declared, ready)
        if old_reason is None:
            return
        self._has_warned = False
        # The reconcile has made an Event of its own failure.
        is_told = kind == "App" and key in configuration.apps and ready.state in ("Stalled", "Unready")
        if not is_told and ready.state != "Reconciling" and old_reason != ready.reason:
            message = ready.message or (f"at {ready.revision}" if ready.revision else "in use")
            self._events.about(kind, key, declared.uid, ready.reason, message, is_warning=ready.state == "Stalled")


def _holder_of(document: Document) -> str:
    return "a custom resource of gitopsd" if document.provenance.uid else "a configuration file"


def _of_app_set(expansion: Expansion | None) -> ReadyCondition | None:
    if expansion is None or expansion.is_pending:
        return None
    if expansion.problem:
        return ReadyCondition("Stalled", expansion.as_failure().reason, expansion.problem)
    return ReadyCondition("Ready", Reason.GENERATED, counted(expansion.apps, "App"))
