"""Provides the documents that Flux's resources become."""

from dataclasses import replace

import structlog

from gitopsd.config.flux.in_place import InPlace
from gitopsd.config.flux.installation import Flags
from gitopsd.config.resources import Listing
from gitopsd.core.objects.identity import Key
from gitopsd.core.objects.resource import NAMESPACES
from gitopsd.core.spec.app import App
from gitopsd.core.spec.settings import Settings
from gitopsd.core.text import listed
from gitopsd.daemon.config.batching import BatchingProvider
from gitopsd.daemon.config.provider import Documents
from gitopsd.daemon.flux.controllers import FluxControllers
from gitopsd.daemon.flux.resources import TIMEOUT, FluxResources
from gitopsd.kube.cluster_client import ClusterClient

log = structlog.get_logger()

_SHADOW = "gitopsd runs with --shadow, and writes nothing for Flux's resources"


class FluxProvider(BatchingProvider):
    """While Flux runs, and under `--shadow`, its Apps only observe."""

    status_sink = None

    def __init__(self, settings: Settings, home: ClusterClient) -> None:
        super().__init__("Flux's resources", "flux")
        self._settings, self._home = settings, home
        self.resources = FluxResources(home, settings.watch_timeout, self.wake, self.wake)
        self._controllers = FluxControllers(home, settings.watch_timeout, self.wake)
        self._mapping = InPlace()
        self._arguments: dict[str, tuple[str, ...]] = {}
        self._accidents: dict[str, bool] = {}
        """For the UID of each resource that is being deleted, whether it goes with its namespace or its CRD."""
        self.flags = Flags()

    @property
    def why_passive(self) -> str:
        """Says why nothing may be written for Flux's resources at this moment, or is empty."""
        if self._settings.shadow:
            return _SHADOW
        if leases := self._controllers.held_leases():
            return f"Flux holds the Lease {listed(sorted(leases))}, so gitopsd writes nothing for Flux's resources"
        return ""

    def stop(self) -> None:
        super().stop()
        self.resources.close()
        self._controllers.close()

    def _subscribe(self) -> None:
        self._controllers.follow()
        self.resources.follow()

    def _seconds_until_stale(self) -> float | None:
        return min(self._controllers.held_leases().values(), default=0.0 if self._only_a_lease_held_us() else None)

    def _only_a_lease_held_us(self) -> bool:
        return self.documents.notice not in ("", _SHADOW)

    def _next_documents(self, before: Documents) -> Documents:
        # A controller that is deleted leaves its lockdown in force.
        self._arguments |= self._controllers.arguments()
        self.flags, notice = Flags(self._arguments.copy(), self._settings.flux_flags), self.why_passive
        listing = self._mapping.listing(self.resources.declarations(), self.flags, only_observes=bool(notice))
        if notice != before.notice:
            (log.warning if notice else log.info)(notice or "Flux has stopped, so gitopsd takes its resources over")
        return Documents(resources=replace(listing, doubted=self._accidental(listing)), notice=notice)

    def _accidental(self, listing: Listing) -> frozenset[Key]:
        """Returns the deleted Apps that nobody may have meant: their namespace or their CRD is being deleted."""
        apps = {app.provenance.uid: app for app in listing.deleted.values()}
        answers: dict[tuple[str, str], bool] = {}

        def is_accident(app: App) -> bool:
            kind, namespace = place = app.provenance.kind, app.key.namespace
            if place not in answers:
                reader = self._home.with_timeout(TIMEOUT).reader
                holders = self.resources.definition(kind), reader.get(NAMESPACES, "", namespace)
                answers[place] = any(one is None or "deletionTimestamp" in one["metadata"] for one in holders)
            return answers[place]

        known = self._accidents
        self._accidents = {uid: known[uid] if uid in known else is_accident(app) for uid, app in apps.items()}
        return frozenset(app.key for uid, app in apps.items() if self._accidents[uid])
