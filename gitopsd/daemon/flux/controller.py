"""The leader's writes to Flux's resources: finalizers, the answers to reconcile requests, and statuses."""

import time
from concurrent.futures import Future
from functools import partial

from gitopsd.config.flux import generators
from gitopsd.config.resources import Listing, Name, ResourceEntry, documents_of
from gitopsd.core.errors import ClusterError, StoppedError
from gitopsd.core.fleet.conditions import ReadyCondition
from gitopsd.core.fleet.configuration import Configuration
from gitopsd.core.objects import flux
from gitopsd.core.objects.identity import Json, Key, ObjectId, dig
from gitopsd.core.objects.resource import Resource
from gitopsd.core.reason import Reason
from gitopsd.core.spec.app import App
from gitopsd.core.text import timestamp
from gitopsd.daemon.controllers.finalizer import FinalizerController
from gitopsd.daemon.controllers.status import TIMEOUT, StatusController
from gitopsd.daemon.flux import helm_charts
from gitopsd.daemon.flux.events.teller import FluxEvents
from gitopsd.daemon.flux.provider import FluxProvider
from gitopsd.daemon.flux.resources import FluxResource
from gitopsd.daemon.flux.status import STATUSES
from gitopsd.daemon.flux.status.common import Subject, condition, with_conditions
from gitopsd.daemon.flux.status.generator import delete_artifacts
from gitopsd.daemon.queue.queues import Queues
from gitopsd.daemon.queue.requests import AppItem, Cause, Countdown, SourceItem
from gitopsd.daemon.queue.workqueue import Priority
from gitopsd.daemon.status_cache import StatusCache
from gitopsd.kube.errors import ApiError
from gitopsd.reconcile.handback import HANDED_BACK
from gitopsd.reconcile.state.inventory import InventoryTransaction
from gitopsd.runtime.services import Services

_ACCOUNTS = Resource("v1", "ServiceAccount", "serviceaccounts", namespaced=True)


class FluxController(StatusController):
    def __init__(
        self,
        services: Services,
        provider: FluxProvider,
        status_cache: StatusCache,
        queues: Queues,
        finalizer: FinalizerController,
        events: FluxEvents,
    ) -> None:
        super().__init__(services, status_cache)
        self._provider, self._resources = provider, provider.resources
        self._queues, self._finalizer = queues, finalizer
        self._requests: dict[Name, tuple[str, Future[None]]] = {}
        """The value of each `requestedAt` that is being acted on, and the end of that reconcile or fetch."""
        services.flux_status = self._status_of
        self._events = events
        provider.receivers.on_new_token(self._token_changed)

    def reconfigure(self, configuration: Configuration, listing: Listing) -> None:
        super().reconfigure(configuration, listing)
        self._events.keep_only(listing.entries)
        for name in self._requests.copy().keys() - listing.entries.keys():
            self._requests.pop(name, None)

    def _token_changed(self, receiver: Key) -> None:
        self._look_at([("Receiver", receiver)])

    def admit(self, app: App) -> None:
        """Comes before each reconcile of an App. Raises GitopsdError if it must not run.

        Without the finalizer, a resource that is deleted while no daemon leads would leave its objects behind.
        """
        origin = app.provenance
        if not origin.is_flux:
            return
        controllers = self._provider.controllers
        # A handback outlasts a restart of Flux's Pods, which would otherwise leave us a share of every field.
        may_end = self._services.settings.shadow or not controllers.are_meant_to_run
        if (since := self._handed_back_at(app.key)) and may_end and controllers.has_run_since(since):
            InventoryTransaction.read(self._services, app.key).save(suspension=None)
        if app.spec.mode == "observe":
            return
        if why := self._provider.why_passive:
            raise StoppedError(why, reason=Reason.FLUX_IS_RUNNING)
        if not controllers.is_current:
            raise ClusterError("it is unknown whether Flux runs, as its Leases cannot be watched just now")
        home, live = (
            self._home.with_timeout(TIMEOUT),
            self._resources.get(origin.kind, Key(app.key.namespace, origin.name)),
        )
        if live is None or live.declared.uid != origin.uid or live.declared.is_deleting:
            raise StoppedError(f"its {origin.kind} is being deleted")
        if live.is_suspended:  # The configuration has yet to show that.
            raise StoppedError(f"its {origin.kind} is suspended", reason=Reason.SUSPENDED)
        try:
            self._resources.set_finalizer(home, live, is_wanted=True)
        except ApiError as error:
            if error.status != 409 or (served := self._resources.served(origin.kind)) is None:
                raise
            if (newer := home.reader.get(served, *live.id[2:])) is None:
                raise
            self._resources.set_finalizer(home, self._resources.note_write(newer), is_wanted=True)

    def admit_removal(self, app: Key) -> None:
        """Comes before each step of a removal. Raises while Flux runs, which then deletes those objects itself."""
        if ("App", app) in self._composed[1].entries and (why := self._provider.why_passive):
            raise StoppedError(why, reason=Reason.FLUX_IS_RUNNING)

    def _bring_up_to_date(self, name: Name, entry: ResourceEntry, configuration: Configuration) -> None:
        assert entry.resource is not None
        if entry.resource.kind == generators.ARTIFACT:
            # Its generator's status tells of it, and makes it if it is missing.
            generator = generators.named_generator(entry.declared.spec, entry.resource.namespace)
            self._look_at([(generators.GENERATOR, generator)] if generator else [])
        if name[0] == "Source":  # It may have new directories for a pathPattern.
            patterned = (
                one for one in self._resources.of_kind(generators.GENERATOR) if dig(one.declared.spec, "pathPattern")
            )
            self._look_at((generators.GENERATOR, Key(*one.id[2:])) for one in patterned)
        live = self._resources.get(entry.resource.kind, Key(*entry.resource[2:]))
        is_passive = self._provider.documents.notice or self._provider.why_passive
        if entry.resource.kind == "HelmChart" and (live is None or live.declared != entry.declared) and not is_passive:
            home = self._home.with_timeout(TIMEOUT)
            helm_charts.bring_about(
                home, self._resources, self._provider.flags, Key(*entry.resource[2:]), entry.declared
            )
            return
        # A resource that has changed since comes again with its new document.
        if live is None or live.declared != entry.declared or self._provider.documents.notice:
            return
        if self._provider.why_passive or (name[0] == "App" and self._handed_back_at(name[1]) and entry.has_document):
            return
        before = live.status
        # The request is looked at first, so that the status which answers it is no older than the reconcile.
        handled = {} if live.declared.is_deleting else self._handled_request(name, live, before, configuration)
        with self._status_cache.publishing:
            ready = None if live.declared.is_deleting else self._ready_of(name, entry, configuration)
            as_of = time.monotonic()
        document = documents_of(configuration, name[0]).get(name[1]) if entry.has_document else None
        if document is not None and document.provenance.uid != live.declared.uid:
            document = None
        subject = Subject(
            live,
            before,
            ready,
            document,
            self._services,
            self._status_cache,
            self._resources,
            self._provider.receivers,
            timestamp(time.time()),
        )
        if live.declared.is_deleting:
            status = self._finalize(name, subject)
        else:
            status = STATUSES[live.id.kind](subject) if live.id.kind in STATUSES else None
        is_gone = live.declared.is_deleting and name[0] == "App" and self._finalizer.is_settled(name[1])
        status = before if status is None else status | handled
        if status != before:
            self._resources.write_status(self._home.with_timeout(TIMEOUT), live, status)
        self._events.looked_at(name, entry, subject, status, as_of=as_of, is_gone=is_gone)
        if status == before:
            return
        # A readyExpr reads the status that was just written, and so does whatever depends on a suspended resource.
        for key in configuration.dependents.get(name[1], ()) if name[0] == "App" else ():
            if live.is_suspended or any(one.ready_expr for one in configuration.apps[key].spec.depends_on):
                self._queues.apps.add(key, Cause.DEPENDENCY)

    def _status_of(self, resource: ObjectId) -> Json:
        live = self._resources.get(resource.kind, Key(resource.namespace, resource.name))
        return live.status if live else {}

    def _handed_back_at(self, app: Key) -> float:
        """A handback suspends the App only until Flux has run, so that a later switch needs no `resume`."""
        suspension = self._services.inventories.cached(app).inventory.suspension
        return suspension.since if suspension is not None and suspension.reason == HANDED_BACK else 0

    def _ready_of(self, name: Name, entry: ResourceEntry, configuration: Configuration) -> ReadyCondition | None:
        if isinstance(entry.document, str):
            return ReadyCondition("Stalled", entry.reason, entry.document)
        if entry.document is None:
            return None
        ready = self._ready_condition(name, entry.declared.uid, configuration)
        if ready is not None and ready.reason is Reason.INVALID and name[0] == "App":
            return ready._replace(reason=Reason.NO_SOURCE)  # Its own document is valid.
        return ready

    def _handled_request(self, name: Name, live: FluxResource, before: Json, configuration: Configuration) -> Json:
        """Starts on a new `requestedAt`. Returns the status's field that answers it, once that is done."""
        asked = live.declared.annotations.get(flux.REQUESTED_AT)
        if asked is None or asked == before.get("lastHandledReconcileAt"):
            self._requests.pop(name, None)
            return {}
        if name not in self._requests or self._requests[name][0] != asked:
            done = Countdown(1)
            self._requests[name] = asked, done.future
            done.future.add_done_callback(lambda _: self._look_at([name]))
            self._request(name, done, configuration)
        return {"lastHandledReconcileAt": asked} if self._requests[name][1].done() else {}

    def _request(self, name: Name, done: Countdown, configuration: Configuration) -> None:
        kind, key = name
        if kind == "App" and key in configuration.apps:
            self._queues.apps.put_all([(key, AppItem(Cause.BY_NAME | Cause.INTERVAL, waiters=[done]))])
        elif kind == "Source" and key in configuration.sources:
            self._queues.sources.put(key, SourceItem(Priority.NAMED, afterwards=[done.count]))
        else:
            done.count()

    def _finalize(self, name: Name, subject: Subject) -> Json | None:
        """Lets a deleted resource go once its App's objects have. Until then, returns a status that says why not."""
        live, (kind, key) = subject.resource, name
        self._requests.pop(name, None)
        if kind == generators.GENERATOR:
            delete_artifacts(subject)
        if kind == "App" and flux.FINALIZER in live.finalizers and not self._finalizer.is_settled(key):
            status = self._finalizer.status_of(key)
            if status is None or not (status.failed and self._has_lost_its_account(key)):
                if status is None or not status.message:
                    return None
                return with_conditions(subject, condition("Ready", False, status.reason, status.message))
        self._resources.set_finalizer(self._home.with_timeout(TIMEOUT), live, is_wanted=False)
        return None

    def _has_lost_its_account(self, app: Key) -> bool:
        """Nothing can then be deleted, and the finalizer would only keep the namespace from going."""
        access = self._services.inventories.cached(app).inventory.access
        get = partial(self._home.with_timeout(TIMEOUT).reader.get, _ACCOUNTS, access.namespace)
        return bool(access.account) and not access.secret and get(access.account) is None
