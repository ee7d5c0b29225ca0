"""Provides the documents of our custom resources, in batches, and writes their status."""

import threading
import time
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import structlog

from gitopsd.config.definitions import definition_name, resource_of
from gitopsd.config.resources import Declared, Listing, Name, ResourceEntry, read_entry
from gitopsd.config.schema import MODELS
from gitopsd.core.errors import ClusterError, GitopsdError
from gitopsd.core.fleet.conditions import ReadyCondition, ready_in, status_for
from gitopsd.core.objects.identity import Json, Key
from gitopsd.core.objects.resource import CRDS
from gitopsd.core.reason import Reason
from gitopsd.core.spec import trust
from gitopsd.core.spec.app import App
from gitopsd.core.spec.settings import Settings
from gitopsd.core.text import timestamp
from gitopsd.daemon.config.provider import Documents
from gitopsd.daemon.queue.timers import back_off
from gitopsd.kube.cluster_client import ClusterClient
from gitopsd.kube.errors import ApiError
from gitopsd.kube.informer import Informer, ListWatch

log = structlog.get_logger()

_TIMEOUT = 60.0
_QUIET = 0.1
_LONGEST_BATCH = 1.0
_DELETIONS_KEPT = 5000
_DEPLOYING_KINDS = ("App", "AppSet")


class _Resource(NamedTuple):
    declared: Declared
    status: Json


def _project(obj: Json) -> _Resource:
    return _Resource(Declared.of(obj), obj.get("status") or {})


class CustomResourceProvider:
    def __init__(self, settings: Settings, home: ClusterClient) -> None:
        self._settings, self._home = settings, home
        self.documents = Documents(
            unread=ClusterError("the custom resources are not listed yet", reason=Reason.STARTING)
        )
        self.status_sink = self
        self._informers: dict[str, Informer[_Resource]] = {}
        self._dirty, self._stopping = threading.Event(), threading.Event()
        self._batching = threading.Lock()
        self._last_forms: dict[Name, Declared] = {}
        """The last form of each deleted resource. It may have been changed in the same batch, which counts."""

    def start(self, changed: Callable[[], None]) -> None:
        self._dirty.set()
        threading.Thread(target=self._run, args=(changed,), name="resources", daemon=True).start()

    def read_now(self) -> None:
        """The watches keep the informers current, but what they brought may still be waiting for the end of a burst."""
        if self.documents.unread is not None:
            raise self.documents.unread.copy()
        self._take_batch()

    def stop(self) -> None:
        self._stopping.set()
        self._dirty.set()
        for informer in list(self._informers.values()):
            informer.close()

    def write_status(self, home: ClusterClient, name: Name, declared: Declared, ready: ReadyCondition) -> str | None:
        kind, key = name
        live = self._informers[kind].get((key.namespace, key.name))
        if live is None or live.declared != declared:
            return None
        status = status_for(ready, declared.generation, live.status, timestamp(time.time()))
        if status == live.status:
            return None
        reply = home.writer.set_status(resource_of(kind), key.namespace, key.name, declared.uid, status)
        written = _project(reply)
        self._informers[kind].note_write(reply, written)
        # The reply may hold a newer spec, in which the watch will then find nothing new.
        if written.declared != declared:
            self._dirty.set()
        return str(ready_in(live.status).get("reason", ""))

    def _run(self, changed: Callable[[], None]) -> None:
        failures = 0
        while self._dirty.wait() and not self._stopping.is_set():
            before = self.documents
            try:
                for kind in MODELS.keys() - self._informers.keys():
                    self._subscribe(kind)
                self._let_a_burst_end()
                self._take_batch()
                failures = 0
            except Exception as error:
                is_bug = not isinstance(error, GitopsdError)
                if not failures and not self._stopping.is_set():
                    log.error("cannot read the custom resources", error=str(error)[:300], exc_info=is_bug)
                if before.unread:
                    cause = "see the log" if is_bug else error
                    self.documents = Documents(unread=ClusterError(f"cannot read the custom resources: {cause}"))
                failures += 1
                self._dirty.set()
            if self.documents is not before:
                changed()
            if failures:
                self._stopping.wait(back_off(failures, 5))

    def _take_batch(self) -> None:
        with self._batching:
            before = self.documents
            listing = self._next_listing(before.resources)
            if listing != before.resources or before.unread:
                self.documents = Documents(resources=listing)

    def _subscribe(self, kind: str) -> None:
        """Follows a kind in every namespace if that is allowed, and otherwise in our own."""
        for namespace in ("", self._settings.state_namespace):
            list_watch = ListWatch(resource_of(kind), namespace)
            informer = Informer(self._home.transport, list_watch, _project, partial(self._resource_changed, kind))
            try:
                informer.list(self._home.ctx.with_timeout(_TIMEOUT))
            except ApiError as error:
                if error.status == 403 and not namespace:
                    continue
                if error.status != 404:
                    raise
                log.warning("a CustomResourceDefinition is missing; waiting for it", name=definition_name(kind))
            log.info("following custom resources", kind=kind, namespace=namespace or "*")
            self._informers[kind] = informer
            if not self._stopping.is_set():
                informer.follow(self._settings.watch_timeout)
            return

    def _resource_changed(
        self, kind: str, place: tuple[str, str], old: _Resource | None, new: _Resource | None
    ) -> None:
        if new is None and old is not None and kind in _DEPLOYING_KINDS:
            self._last_forms[kind, Key(*place)] = old.declared
        if old is None or new is None or old.declared != new.declared:
            self._dirty.set()

    def _let_a_burst_end(self) -> None:
        end = time.monotonic() + _LONGEST_BATCH
        self._dirty.clear()
        while self.documents.unread is None and not self._stopping.wait(_QUIET) and self._dirty.is_set():
            self._dirty.clear()
            if time.monotonic() > end:
                return

    def _next_listing(self, before: Listing) -> Listing:
        """Reads what the informers have, and tells resources that were deleted from those that went with their CRD."""
        entries: dict[Name, ResourceEntry] = {}
        last_forms = self._last_forms.copy()
        for kind, informer in self._informers.items():
            for place, live in informer.items():
                name = kind, Key(*place)
                known = before.entries.get(name)
                entries[name] = known if known and known.declared == live.declared else self._read(name, live.declared)
        # One that went while this batch was being read belongs to the next.
        for name, entry in before.entries.items():
            if name[0] in _DEPLOYING_KINDS and name not in last_forms:
                entries.setdefault(name, entry)
        deleted = {
            key: app for key, app in list(before.deleted.items())[-_DELETIONS_KEPT:] if ("App", key) not in entries
        }
        lost = {name for name in before.lost if name not in entries}
        gone = [name for name in before.entries.keys() - entries.keys() if name[0] in _DEPLOYING_KINDS]
        defined_since = {kind: self._defined_since(kind) for kind in {kind for kind, _ in gone}}
        for kind, key in gone:
            last, since = self._read((kind, key), last_forms[kind, key]), defined_since[kind]
            if since is None or since > last.declared.created:
                log.warning("a resource is gone, and its CRD may be why; nothing is deleted", kind=kind, name=str(key))
                if kind == "AppSet":
                    lost.add((kind, key))
            elif isinstance(last.document, App):
                deleted[key] = last.document
        for name, declared in last_forms.items():
            if self._last_forms.get(name) is declared:
                del self._last_forms[name]
        return Listing(entries, deleted, frozenset(lost))

    def _read(self, name: Name, declared: Declared) -> ResourceEntry:
        is_tenant = trust.is_tenant(
            name[1].namespace, self._settings.state_namespace, self._settings.trusted_namespaces
        )
        try:
            return read_entry(name, declared, is_tenant=is_tenant)
        except Exception:
            log.exception("unexpected error", kind=name[0], name=str(name[1]))
            return ResourceEntry(declared, "it cannot be read; see the daemon's log")

    def _defined_since(self, kind: str) -> str | None:
        """Returns when the CRD was created, or None if it is being deleted, gone or hidden from us."""
        definition = self._home.with_timeout(_TIMEOUT).reader.get_if_allowed(CRDS, "", definition_name(kind))
        if definition is None or definition["metadata"].get("deletionTimestamp"):
            return None
        return str(definition["metadata"]["creationTimestamp"])
