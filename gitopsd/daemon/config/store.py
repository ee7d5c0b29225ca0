"""Composes the daemon's one Configuration from what its providers have."""

import threading
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

import structlog

from gitopsd.config.app_sets import AppSets, ArtifactOf
from gitopsd.config.resources import with_resources
from gitopsd.core.errors import GitopsdError, SourceError
from gitopsd.core.fleet import shards
from gitopsd.core.fleet.configuration import EMPTY, Configuration
from gitopsd.core.objects.identity import Key
from gitopsd.core.status import AppStatus
from gitopsd.daemon.config.provider import Documents, Provider
from gitopsd.kube.context import Context
from gitopsd.runtime.services import CurrentConfiguration
from gitopsd.runtime.sources import Sources

log = structlog.get_logger()


class ConfigChange(NamedTuple):
    before: Configuration
    """It is the same object as `after` if no document has changed."""
    after: Configuration
    documents: Mapping[Provider, Documents]
    """What went into `after`."""


class _Subscription(NamedTuple):
    changed: Callable[[ConfigChange], None]
    artifact_of: ArtifactOf
    app_sets: AppSets


class ConfigStore(CurrentConfiguration):
    """Of two documents with one kind and name, the earlier provider's wins. Reading `configuration` takes no lock.

    AppSets are expanded only while there is a subscriber, since only the leader fetches their Sources.
    """

    def __init__(self, providers: Sequence[Provider], shard: str) -> None:
        super().__init__(EMPTY)
        self._providers, self._shard = providers, shard
        self.documents: Mapping[Provider, Documents] = {}
        self.lock = threading.Condition()
        """Held from composing a configuration until the subscriber has heard of it. It is reentrant."""
        self.busy_since: float | None = None
        self._merged = EMPTY
        self._subscription: _Subscription | None = None
        self._logged: dict[Key, tuple[int, str]] = {}
        self.refresh()

    @property
    def unread(self) -> GitopsdError | None:
        """Says why the configuration still lacks a provider's documents."""
        return next((documents.unread for documents in self.documents.values() if documents.unread), None)

    def with_notes(self, status: AppStatus) -> AppStatus:
        """Adds what the App's provider has to say: why nothing is written, and how the App differs from its origin."""
        app = self.configuration.apps.get(status.app)
        for documents in self.documents.values():
            entry = documents.resources.entries.get(("App", status.app)) if documents.notice else None
            if entry is not None and app is not None and entry.declared.uid == app.provenance.uid:
                return replace(status, notes=(documents.notice, *entry.notes, *status.notes))
        return status

    def start(self) -> None:
        for provider in self._providers:
            provider.start(self._provider_changed)

    def stop(self) -> None:
        for provider in self._providers:
            provider.stop()

    def subscribe(self, changed: Callable[[ConfigChange], None], artifact_of: ArtifactOf, ctx: Context) -> None:
        """`changed` hears of each refresh, starting with one now. A subscriber that is already cancelled is ignored."""
        with self.lock:
            if not ctx.cancelled.is_set():
                self._subscription = _Subscription(changed, artifact_of, AppSets())
                self.refresh()

    def unsubscribe(self) -> None:
        with self.lock:
            self._subscription, self._logged = None, {}
            self.refresh()

    def refresh(self) -> None:
        """Composes and publishes the configuration anew, at the Sources' present commits. It fetches nothing."""
        with self.lock:
            self.busy_since = time.monotonic()
            try:
                self._publish({provider: provider.documents for provider in self._providers})
            finally:
                self.busy_since = None
                self.lock.notify_all()

    def read_afresh(self, sources: Sources, app: Key) -> None:
        """Makes the configuration as new as its origins, as far as they could have this App.

        It reads the documents again, and fetches what the AppSets generate from. Raises GitopsdError if either fails.
        """
        began = time.monotonic()
        try:
            for provider in self._providers:
                provider.read_now()
        finally:
            self.refresh()
        configuration = self.configuration
        read = {key for one in configuration.expansions.values() if one.bears_on(app) for key in one.commits}
        fetched = [sources.fetch(configuration.sources[key], unless_asked_after=began) for key in sorted(read)]
        self.refresh()
        for state in fetched:
            if state.error is not None:
                raise SourceError(f"the Source {state.source.key} cannot be fetched: {state.error.message}")

    def _provider_changed(self) -> None:
        try:
            self.refresh()
        except Exception:
            log.exception("unexpected error", worker="configuration")

    def _publish(self, documents: Mapping[Provider, Documents]) -> None:
        if any(found is not self.documents.get(provider) for provider, found in documents.items()):
            self._merged = self._merge(documents)
        before, after = self.configuration, shards.split(self._expand(self._merged), self._shard)
        if after == before:
            # Caches know an App by its identity.
            before = after = (
                before if after.expansions == before.expansions else before.with_expansions(after.expansions)
            )
        self.configuration = after
        self.documents = documents
        if self._subscription is not None:
            self._subscription.changed(ConfigChange(before, after, documents))

    def _merge(self, documents: Mapping[Provider, Documents]) -> Configuration:
        merged = EMPTY
        for found in documents.values():
            merged = found.files or with_resources(merged, found.resources)
        for (kind, key), problem in merged.unusable.items() - self._merged.unusable.items():
            log.error("a resource cannot be used", kind=kind, name=str(key), problem=problem)
        return merged

    def _expand(self, configuration: Configuration) -> Configuration:
        if (subscription := self._subscription) is None:
            return configuration
        expanded = subscription.app_sets.expand(configuration, subscription.artifact_of)
        outcomes = {key: (one.apps, one.problem) for key, one in expanded.expansions.items() if not one.is_pending}
        for key, (apps, problem) in outcomes.items() - self._logged.items():
            if problem:
                log.error("AppSet failed", app_set=str(key), apps=apps, message=problem)
            else:
                log.info("AppSet expanded", app_set=str(key), apps=apps)
        self._logged = outcomes
        return expanded
