"""Starts and ends a Manager as the election decides, and keeps the triggers that come while there is none."""

import contextlib
import gc
import ipaddress
import threading
import time
import weakref
from collections.abc import Callable, Sequence
from concurrent.futures import Future, InvalidStateError
from dataclasses import replace
from typing import TypeVar

from gitopsd.core.errors import NotFoundError, StoppedError
from gitopsd.core.objects.identity import Key
from gitopsd.core.reason import Reason
from gitopsd.core.release.wait_condition import WaitCondition, WaitResult
from gitopsd.core.spec.settings import Settings
from gitopsd.daemon.controllers.state import report_restored
from gitopsd.daemon.leader.election import Candidate, Election
from gitopsd.daemon.manager import Manager
from gitopsd.kube.cluster_client import ClusterClient
from gitopsd.kube.context import Context, Fence
from gitopsd.state.lease import LEASES, Trigger

T = TypeVar("T")


class Leadership:
    def __init__(
        self, settings: Settings, home: ClusterClient, new_manager: Callable[[ClusterClient], Manager]
    ) -> None:
        self._settings, self._home, self._new_manager = settings, home, new_manager
        self.election = Election(settings, home, Candidate(self._won, self._lost, self._triggered, self._restored))
        self.manager: Manager | None = None
        self.fence = Fence(0)
        self.is_stopping = False
        self._early_triggers: list[tuple[Trigger, Future[None]]] = []
        self._lock = threading.RLock()

    def start(self, address: str) -> None:
        if self._settings.leader_election:
            self.election.start(address)
        else:
            self._won(Fence())

    def wind_down(self) -> None:
        """No Manager starts after this."""
        self.election.wind_down()
        self.is_stopping = True

    def stop(self) -> None:
        self._lost()
        self.election.stop()

    def leading(self) -> Manager:
        if (manager := self.manager) is None:
            raise self.not_leading()
        return manager

    def not_leading(self) -> StoppedError:
        if lease := self.election.other_leader:
            message = f"this daemon stands by, and cannot reach the leader {lease.holder} at {lease.address}"
            return StoppedError(f"{message}; triggers are still passed on", reason=Reason.LEADER_UNREACHABLE)
        return StoppedError(f"the daemon is not ready: {self.election.problem or 'it is starting'}")

    def leader_address(self) -> str | None:
        if (lease := self.election.other_leader) is None or not lease.address:
            return None
        # Another machine's loopback is some other program on ours, which must not be sent the token.
        with contextlib.suppress(ValueError):
            is_loopback = ipaddress.ip_address(lease.address.rpartition(":")[0].strip("[]")).is_loopback
            if is_loopback and lease.holder.rpartition("_")[0] != self.election.host:
                return None
        return lease.address

    def trigger(self, trigger: Trigger) -> "Future[None]":
        with self._lock:
            if self.manager is not None:
                return self.manager.trigger(trigger)
            future = Future[None]()
            self._early_triggers = [item for item in self._early_triggers if not item[1].done()]
            self._early_triggers.append((trigger, future))
            self.election.pass_on(trigger)
            return future

    def wait_for(
        self, apps: Sequence[Key], reconciled: "Future[None]", condition: WaitCondition, *, manual: bool
    ) -> "Future[list[WaitResult]]":
        if (manager := self.manager) is not None:
            return manager.wait_for(apps, reconciled, condition, manual=manual)
        future = Future[list[WaitResult]]()

        def begin(_: "Future[None]") -> None:
            if not reconciled.cancelled():
                with contextlib.suppress(InvalidStateError):
                    try:
                        _relay(self.leading().wait_for(apps, reconciled, condition, manual=manual), future)
                    except StoppedError as error:
                        future.set_exception(error)

        reconciled.add_done_callback(begin)
        future.add_done_callback(lambda _: reconciled.cancel())
        return future

    def fetch(self, source: Key) -> None:
        if (manager := self.manager) is not None:
            manager.queues.fetch_soon(source)
        else:
            self.election.pass_on(Trigger(source=str(source)))

    def _won(self, fence: Fence) -> None:
        with self._lock:
            if not self.is_stopping:
                home = replace(self._home, ctx=Context(fence=fence))
                self.fence, self.manager = fence, self._new_manager(home)

    def _restored(self, name: str) -> None:
        if (manager := self.manager) is not None:
            report_restored(manager.events, LEASES, name, "the Lease was deleted")

    def _lost(self) -> None:
        with self._lock:
            manager = self.manager
            if not self.is_stopping:  # A daemon that is stopping answers from its Manager to the last.
                self.manager = None
        if manager is not None:
            manager.end()
            if not self.is_stopping:
                manager.store.unsubscribe()
                # A worker that is still running holds the Services, though not the Manager.
                last_part = manager.controllers.services if manager.controllers else manager
                threading.Thread(target=_free, args=(weakref.ref(last_part),), name="free", daemon=True).start()

    def _triggered(self, triggers: Sequence[Trigger]) -> None:
        with self._lock:
            waiting, self._early_triggers = self._early_triggers, []
            awaited = {trigger for trigger, _ in waiting}
            for trigger, future in [*waiting, *((other, Future[None]()) for other in triggers if other not in awaited)]:
                try:
                    _relay(self.leading().trigger(trigger), future)
                except (NotFoundError, StoppedError) as error:
                    with contextlib.suppress(InvalidStateError):
                        future.set_exception(error)


def _free(ended: "weakref.ref[object]") -> None:
    """Frees a Manager. It is full of cycles, and only a full collection, which may take weeks to come, finds them."""
    # Its threads hold it until their last request or fetch has ended.
    for pause in (1, 4, 15, 60, 300):
        time.sleep(pause)
        gc.collect()
        if ended() is None:
            return


def _relay(source: "Future[T]", sink: "Future[T]") -> None:
    """Gives `sink` the outcome of `source`, and cancels `source` if `sink` ends first."""

    def done(_: "Future[T]") -> None:
        if source.cancelled():
            return
        with contextlib.suppress(InvalidStateError):
            if (error := source.exception()) is not None:
                sink.set_exception(error)
            else:
                sink.set_result(source.result())

    source.add_done_callback(done)
    sink.add_done_callback(lambda _: source.cancel())
