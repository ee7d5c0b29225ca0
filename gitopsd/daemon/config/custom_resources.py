"""Provides the documents of our custom resources, in batches, and writes their status."""

import time
from functools import partial
from typing import NamedTuple

import structlog

from gitopsd.config.definitions import definition_name, resource_of
from gitopsd.config.resources import Declared, Listing, Name, ResourceEntry, read_entry
from gitopsd.config.schema import MODELS
from gitopsd.core.fleet.conditions import ReadyCondition, ready_in, status_for
from gitopsd.core.objects.identity import Json, Key
from gitopsd.core.objects.resource import CRDS
from gitopsd.core.spec import trust
from gitopsd.core.spec.app import App
from gitopsd.core.spec.settings import Settings
from gitopsd.core.text import timestamp
from gitopsd.daemon.config.batching import BatchingProvider
from gitopsd.daemon.config.provider import Documents
from gitopsd.kube.cluster_client import ClusterClient
from gitopsd.kube.errors import ApiError
from gitopsd.kube.informer import Informer, ListWatch
from gitopsd.runtime.listeners import Signal

log = structlog.get_logger()

_TIMEOUT = 60.0
_DELETIONS_KEPT = 5000
_DEPLOYING_KINDS = ("App", "AppSet")


class _Resource(NamedTuple):
    declared: Declared
    status: Json


def _project(obj: Json) -> _Resource:
    return _Resource(Declared.of(obj), obj.get("status") or {})


class CustomResourceProvider(BatchingProvider):
    def __init__(self, settings: Settings, home: ClusterClient) -> None:
        super().__init__("the custom resources", "resources")
        self._settings, self._home = settings, home
        self.status_sink, self.status_changed = self, Signal[[Name]]()
        self._informers: dict[str, Informer[_Resource]] = {}
        self._last_forms: dict[Name, Declared] = {}
        """The last form of each deleted resource. It may have been changed in the same batch, which counts."""

    def stop(self) -> None:
        super().stop()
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
            self.wake()
        return str(ready_in(live.status).get("reason", ""))

    def _subscribe(self) -> None:
        for kind in MODELS.keys() - self._informers.keys():
            self._follow(kind)

    def _next_documents(self, before: Documents) -> Documents:
        return Documents(resources=self._next_listing(before.resources))

    def _follow(self, kind: str) -> None:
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
            self.wake()
        elif old.status != new.status:
            self.status_changed((kind, Key(*place)))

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
