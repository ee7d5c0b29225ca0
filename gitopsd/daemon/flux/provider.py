"""Provides the documents that Flux's resources become."""

import contextlib
from dataclasses import replace

import structlog

from gitopsd.config.flux.in_place import InPlace, watched_by_flux
from gitopsd.config.flux.installation import Flags
from gitopsd.config.resources import Listing
from gitopsd.core.errors import GitopsdError
from gitopsd.core.objects.identity import Key
from gitopsd.core.objects.resource import NAMESPACES
from gitopsd.core.spec.app import App
from gitopsd.core.spec.settings import Settings
from gitopsd.core.text import listed
from gitopsd.daemon.config.batching import BatchingProvider
from gitopsd.daemon.config.provider import Documents
from gitopsd.daemon.flux.controllers import FluxControllers
from gitopsd.daemon.flux.receivers import Receivers
from gitopsd.daemon.flux.resources import TIMEOUT, FluxResources
from gitopsd.kube.cluster_client import ClusterClient
from gitopsd.state import flux_flags

log = structlog.get_logger()

_STORE_AGAIN_AFTER = 2.0
_SHADOW = "gitopsd runs with --shadow, and writes nothing for Flux's resources"


class FluxProvider(BatchingProvider):
    """While Flux runs, and under `--shadow`, its Apps only observe."""

    status_sink = None

    def __init__(self, settings: Settings, home: ClusterClient) -> None:
        super().__init__("Flux's resources", "flux")
        self._settings, self._home = settings, home
        self.resources = FluxResources(home, settings.watch_timeout, self.wake)
        self.controllers = FluxControllers(settings, home, self.wake)
        self.receivers = Receivers(home, settings.watch_timeout)
        self._mapping = InPlace()
        self._stored_arguments: flux_flags.Arguments | None = None
        self._accidents: dict[str, bool] = {}
        """For the UID of each resource that is being deleted, whether it goes with its namespace or its CRD."""
        self.flags = Flags()

    @property
    def why_passive(self) -> str:
        """Says why nothing may be written for Flux's resources at this moment, or is empty."""
        if self._settings.shadow:
            return _SHADOW
        if leases := self.controllers.held_leases():
            return f"Flux holds the Lease {listed(sorted(leases))}, so gitopsd writes nothing for Flux's resources"
        return ""

    def stop(self) -> None:
        super().stop()
        self.resources.close()
        self.controllers.close()
        self.receivers.close()

    def _subscribe(self) -> None:
        if self._stored_arguments is None:
            home, namespace = self._home.with_timeout(TIMEOUT), self._settings.state_namespace
            self._stored_arguments = flux_flags.read_arguments(home, namespace)
            self.flags = Flags(self._stored_arguments)
        self.controllers.follow()
        self.resources.follow()

    def _seconds_until_stale(self) -> float | None:
        waits = list(self.controllers.held_leases().values())
        if not waits and self.documents.notice not in ("", _SHADOW):
            return 0  # The last Lease has just run out.
        if self.flags.of_controllers != self._stored_arguments:
            waits.append(_STORE_AGAIN_AFTER)
        return min(waits, default=None)

    def _next_documents(self, before: Documents) -> Documents:
        # A controller that is deleted leaves its lockdown in force.
        arguments = {**self.flags.of_controllers, **self.controllers.arguments()}
        self.flags, notice = Flags(arguments, self._settings.flux_flags), self.why_passive
        if arguments != self._stored_arguments:
            with contextlib.suppress(GitopsdError):  # The state namespace may not exist yet.
                flux_flags.store_arguments(self._home.with_timeout(TIMEOUT), self._settings.state_namespace, arguments)
                self._stored_arguments = arguments
        resources = watched_by_flux(self.resources.declarations(), self.flags, self._settings.flux_namespace)
        listing = self._mapping.listing(resources, self.flags, only_observes=bool(notice))
        self.receivers.reconfigure(listing, self.flags)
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
