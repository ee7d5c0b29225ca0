"""What the HTTP API asks of the daemon. The daemon implements these protocols without importing them."""

from collections.abc import Mapping, Sequence
from concurrent.futures import Future
from typing import Any, Protocol

from gitopsd.core.fleet.configuration import Configuration, Expansion
from gitopsd.core.inventory.history import Pin, Revision
from gitopsd.core.inventory.inventory import Inventory
from gitopsd.core.objects.identity import Json, Key, ObjectId
from gitopsd.core.principal import Principal
from gitopsd.core.release.request import PlanSubject
from gitopsd.core.release.wait_condition import WaitCondition, WaitResult
from gitopsd.core.spec.app import App
from gitopsd.core.spec.receiver import ReceiverSpec
from gitopsd.core.status import Action, AppStatus, LastReconcile, RemovedApp
from gitopsd.core.syntax.push_event import Push
from gitopsd.reconcile.inspect import Inspection
from gitopsd.runtime.sources import SourceState


class FleetState(Protocol):
    """What the views read for one reply. It works before the daemon has started, and only `inspect` does I/O."""

    @property
    def configuration(self) -> Configuration:
        """It stays the same for the life of this object."""

    @property
    def unusable(self) -> Mapping[Key, AppStatus]:
        """The status of each App whose document cannot be used, with the objects that it still has."""

    @property
    def row_cache(self) -> dict[Key, Any]:
        """The views keep the fleet's rows here between replies. The daemon drops it when it stops leading."""

    def problems(self) -> list[str]:
        """Says why the configuration cannot be reloaded or listed, and why the daemon cannot work."""

    def inventory(self, app: Key) -> Inventory:
        """Returns the App's stored inventory, or an empty one while the daemon cannot read its state."""

    def source_state(self, app: App) -> SourceState | None:
        """Returns the state of the App's Source, or None if the daemon has not opened that Source."""

    def status(self, app: App) -> AppStatus:
        """Returns the App's status, with each object's health as it is at this moment."""

    def summary(self, app: App) -> AppStatus:
        """Is cheaper than `status`, because each object's health is that of the last reconcile."""

    def summary_inputs(self, app: App) -> tuple[object, ...]:
        """While each item stays the same object, the App's summary, inventory, last reconcile and Source hold still."""

    def last_reconcile(self, app: Key) -> LastReconcile | None:
        """Returns None until the App has been reconciled by this leader."""

    def last_writes(self, app: Key) -> Mapping[ObjectId, tuple[Action, float]]:
        """Returns the action and the time of this leader's latest write to each of the App's objects."""

    def inspect(self, app: App, object_id: ObjectId) -> Inspection:
        """Reads the live object and judges each of its fields. It blocks."""


class Backend(Protocol):
    """Unknown names raise NotFoundError, and other failures are GitopsdErrors.

    An operation takes the principal that asked for it, whom the web layer has already authorized.
    """

    # The event loop calls these, so they must never block.

    def liveness_problem(self) -> str | None: ...

    def readiness_problem(self) -> str | None: ...

    def leader_address(self) -> str | None:
        """Returns HOST:PORT of the leader's API, while another daemon leads."""

    def trigger(self, principal: Principal, app: str | None, source: str | None) -> tuple[list[Key], "Future[None]"]:
        """Queues a fetch and then a reconcile.

        Returns the Apps concerned, and a future that ends once each has had a reconcile that began after the fetch.
        The caller may cancel the future to stop waiting; the work goes on.
        """

    def wait_for(
        self, apps: Sequence[Key], reconciled: "Future[None]", condition: WaitCondition, *, manual: bool
    ) -> "Future[list[WaitResult]]":
        """Takes what `trigger` returned. The future ends once each App meets the condition, or never will."""

    def handle_push(self, push: Push) -> list[Key]:
        """Schedules a fetch of the Sources that follow the pushed repository, and returns them."""

    # These do no I/O, but can take long for a large fleet.

    def metrics(self) -> bytes:
        """Returns the Prometheus text format."""

    def statuses(self, apps: Sequence[Key] | None = None, *, show_waits: bool = True) -> list[AppStatus]:
        """Returns the status of these Apps, or of all.

        Without `show_waits`, an App that has since begun to wait for a remote shows as its last reconcile left it.
        """

    def removed_apps(self) -> list[RemovedApp]: ...

    def expansions(self) -> list[Expansion]:
        """Returns the latest expansion of every AppSet."""

    def apps_of_trigger(self, app: str | None, source: str | None) -> list[Key]:
        """Returns the Apps that such a trigger would cover now. A fetch can change them, through an AppSet."""

    def fleet_state(self) -> FleetState: ...

    def history(self, app: Key) -> tuple[Sequence[Revision], Pin | None]:
        """Returns the App's revisions, newest first, and the pin that a rollback set."""

    # These block, and any replica answers them.

    def receiver_at(self, path: str) -> tuple[Key, ReceiverSpec, bytes] | None:
        """Returns the Receiver of Flux's that has this webhook path, with its token."""

    def request_reconciles(self, receiver: Key, spec: ReceiverSpec, payload: Json) -> list[str]:
        """Annotates the Receiver's resources. Returns a problem for each entry of `resources` that was not served."""

    # These block. All but `plan` queue a reconcile. Those that are given a plan's id raise PlanChangedError, having
    # done nothing, if they would now do anything else.

    def plan(self, principal: Principal, app: Key, subject: PlanSubject) -> AppStatus: ...

    def sync_plan(self, principal: Principal, app: str, plan_id: str) -> tuple[list[Key], "Future[None]"]:
        """Is like `trigger` for one App. The future too can end with PlanChangedError."""

    def approve(self, principal: Principal, app: Key, digest: str | None, plan_id: str | None) -> list[ObjectId]:
        """Fetches, then approves and returns what is held. Raises ConflictError if the digest names other holds."""

    def decline(self, principal: Principal, app: Key, names: Sequence[str], plan_id: str | None) -> list[ObjectId]:
        """Ends the holds on the objects named KIND/NAME, or on all, by leaving them as they are. Returns them."""

    def rotate(self, principal: Principal, app: Key, name: str) -> ObjectId:
        """Asks for new random values in the object that KIND/[NAMESPACE/]NAME stands for, and returns it."""

    def suspend(self, principal: Principal, app: Key, reason: str, seconds: float | None) -> AppStatus: ...

    def resume(self, principal: Principal, app: Key, plan_id: str | None) -> AppStatus: ...

    def roll_back(self, principal: Principal, app: Key, to: int | None, plan_id: str | None) -> Revision: ...
