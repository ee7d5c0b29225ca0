"""Follows the custom resources, on a standby too, and tells of them in batches."""

import threading
import time
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import structlog

from gitopsd.config.definitions import definition_name, resource_of
from gitopsd.config.resources import Declared, Listing, Name, ResourceEntry, read_entry, with_resources
from gitopsd.config.schema import MODELS
from gitopsd.core.errors import ClusterError, GitopsdError
from gitopsd.core.fleet.configuration import Configuration
from gitopsd.core.objects.identity import Json, Key
from gitopsd.core.objects.resource import CRDS
from gitopsd.core.reason import Reason
from gitopsd.core.spec import trust
from gitopsd.core.spec.app import App
from gitopsd.core.spec.settings import Settings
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


class Seen(NamedTuple):
    declared: Declared
    status: Json


def _project(obj: Json) -> Seen:
    return Seen(Declared.of(obj), obj.get("status") or {})


def _is_unheard(name: Name, entries: dict[Name, ResourceEntry], last_forms: dict[Name, Declared]) -> bool:
    return name[0] in _DEPLOYING_KINDS and name not in entries and name not in last_forms


class Resources:
    def __init__(self, settings: Settings, home: ClusterClient, changed: Callable[[], None]) -> None:
        self._settings, self._home, self._changed = settings, home, changed
        self.listing = Listing()
        unlisted = ClusterError("the custom resources are not listed yet", reason=Reason.STARTING)
        self.problem: GitopsdError | None = unlisted if settings.crds else None
        """Until every kind has been listed once."""
        self._informers: dict[str, Informer[Seen]] = {}
        self._tried, self._stirred, self._stopping = threading.Event(), threading.Event(), threading.Event()
        self._last_forms: dict[Name, Declared] = {}
        """A resource can be changed and deleted within one batch, and it is the changed one that counts."""
        self._joined: tuple[Configuration, Listing, Configuration] | None = None

    def start(self) -> None:
        if self._settings.crds:
            self._stirred.set()
            threading.Thread(target=self._run, name="resources", daemon=True).start()

    def stop(self) -> None:
        self._stopping.set()
        self._stirred.set()
        for informer in list(self._informers.values()):
            informer.close()

    def require_listed(self) -> None:
        if self.problem is not None:
            self._tried.wait(_TIMEOUT)
        if (problem := self.problem) is not None:
            raise ClusterError(problem.message, reason=problem.reason)

    def beside(self, files: Configuration, listing: Listing) -> Configuration:
        if not self._settings.crds:
            return files
        joined = self._joined
        if joined is None or joined[0] is not files or joined[1] is not listing:
            known = joined[2].unusable if joined else {}
            joined = self._joined = (files, listing, with_resources(files, listing))
            for (kind, key), problem in joined[2].unusable.items() - known.items():
                log.error("a resource cannot be used", kind=kind, name=str(key), problem=problem)
        return joined[2]

    def seen(self, name: Name) -> Seen | None:
        kind, key = name
        return self._informers[kind].get((key.namespace, key.name))

    def note_write(self, kind: str, obj: Json) -> None:
        name = kind, Key(obj["metadata"]["namespace"], obj["metadata"]["name"])
        seen, entry = _project(obj), self.listing.entries.get(name)
        self._informers[kind].note_write(obj, seen)
        # The reply may hold a newer spec, which the watch then takes for no news.
        if entry is None or entry.declared != seen.declared:
            self._stirred.set()

    def _run(self) -> None:
        failures = 0
        while self._stirred.wait() and not self._stopping.is_set():
            try:
                for kind in MODELS.keys() - self._informers.keys():
                    self._subscribe(kind)
                self._let_a_burst_end()
                self._publish()
                failures = 0
            except Exception as error:
                is_bug = not isinstance(error, GitopsdError)
                problem = ClusterError(f"cannot read the custom resources: {'see the log' if is_bug else error}")
                if not failures and not self._stopping.is_set():
                    log.error("cannot read the custom resources", error=str(error)[:300], exc_info=is_bug)
                self.problem, failures = self.problem and problem, failures + 1
                self._stirred.set()
            self._tried.set()
            if failures:
                self._stopping.wait(back_off(failures, 5))

    def _subscribe(self, kind: str) -> None:
        """In every namespace where that is allowed, else in our own."""
        for namespace in ("", self._settings.state_namespace):
            list_watch = ListWatch(resource_of(kind), namespace)
            informer = Informer(self._home.transport, list_watch, _project, partial(self._heard, kind))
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

    def _heard(self, kind: str, place: tuple[str, str], old: Seen | None, new: Seen | None) -> None:
        if new is None and old is not None and kind in _DEPLOYING_KINDS:
            self._last_forms[kind, Key(*place)] = old.declared
        if old is None or new is None or old.declared != new.declared:
            self._stirred.set()

    def _let_a_burst_end(self) -> None:
        end = time.monotonic() + _LONGEST_BATCH
        self._stirred.clear()
        while self.problem is None and not self._stopping.wait(_QUIET) and self._stirred.is_set():
            self._stirred.clear()
            if time.monotonic() > end:
                return

    def _publish(self) -> None:
        before, entries, last_forms = self.listing, dict[Name, ResourceEntry](), self._last_forms.copy()
        for kind, informer in self._informers.items():
            for place, seen in informer.items():
                name = kind, Key(*place)
                known = before.entries.get(name)
                entries[name] = known if known and known.declared == seen.declared else self._read(name, seen.declared)
        # One that went while this batch was being read belongs to the next.
        entries |= {name: entry for name, entry in before.entries.items() if _is_unheard(name, entries, last_forms)}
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
        after, was_listed = Listing(entries, deleted, frozenset(lost)), self.problem is None
        if after != before or not was_listed:
            self.listing, self.problem = after, None
            self._changed()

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
        """None if the definition is going, gone or hidden from us. Deleting it deletes every resource of its kind."""
        try:
            definition = self._home.with_timeout(_TIMEOUT).reader.get(CRDS, "", definition_name(kind))
        except ApiError as error:
            if error.status != 403:
                raise
            return None
        if definition is None or definition["metadata"].get("deletionTimestamp"):
            return None
        return str(definition["metadata"]["creationTimestamp"])
