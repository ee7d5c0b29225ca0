"""Leader election. Clocks are never compared: a Lease has run out once we have seen it unrenewed for its duration."""

import secrets
import socket
import threading
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import structlog

from gitopsd.core.errors import GitopsdError, StoppedError
from gitopsd.core.reason import Reason
from gitopsd.core.spec.settings import Settings
from gitopsd.kube.cluster_client import ClusterClient
from gitopsd.kube.context import Fence
from gitopsd.kube.errors import ApiError, UnreachableError
from gitopsd.state.lease import Lease, Leases, Trigger

log = structlog.get_logger()

# Shares of the Lease's duration. A write that starts just before the fence closes has the rest of it to land.
_RENEWED_EVERY = 2 / 15
_WRITES_FOR = 2 / 3
_STANDBY_POLL = 0.5
_TIME_TO_RELEASE = 1.0
_STUCK_AFTER = 300.0


@dataclass(frozen=True)
class Candidate:
    """What the Election tells its user, on the election's thread."""

    won: Callable[[Fence], None]
    lost: Callable[[], None]
    triggered: Callable[[Sequence[Trigger]], None]
    restored: Callable[[str], None]
    """The Lease of this name was deleted while we held it, and we have made it again."""


class Election:
    """Takes and renews the Lease on a thread of its own. While another daemon leads, it leaves triggers there."""

    def __init__(self, settings: Settings, home: ClusterClient, candidate: Candidate) -> None:
        self._settings, self._home, self._candidate = settings, home, candidate
        self.host = socket.gethostname()
        self.identity = f"{self.host}_{secrets.token_hex(4)}"
        self._address = ""
        self.lease: Lease | None = None
        """The Lease as it was last read or written."""
        self.problem: GitopsdError | None = None
        self._unchanged_since = self._round_began = self._succeeded_at = 0.0
        self._fence: Fence | None = None
        self._outbox: dict[Trigger, None] = {}
        """The triggers that are yet to reach a leader, in order."""
        self._outbox_lock = threading.Lock()
        self._is_winding_down = False
        self._wake, self._stopping = threading.Event(), threading.Event()
        self._round = threading.Lock()

    @property
    def other_leader(self) -> Lease | None:
        lease = self.lease
        return lease if lease is not None and lease.holder not in ("", self.identity) else None

    def lapse(self) -> GitopsdError | None:
        """Says why this replica can no longer vouch for what it last knew, be it the leader or a standby."""
        fence, problem = self._fence, self.problem
        if fence is not None and not fence.is_open:
            message = "the Lease could not be renewed, so this daemon does nothing"
            return StoppedError(f"{message}: {problem.message}" if problem else message, reason=Reason.LEASE_LOST)
        is_lasting = time.monotonic() > self._succeeded_at + self._settings.lease_duration * _WRITES_FOR
        return problem if fence is None and self.other_leader and is_lasting else None

    def stuck(self) -> str | None:
        """Each round has a deadline, so a cluster that is down does not count as being stuck."""
        is_stuck = self._round_began and time.monotonic() > self._round_began + _STUCK_AFTER
        return "the election is stuck" if is_stuck else None

    def start(self, address: str) -> None:
        self._address = address
        threading.Thread(target=self._run, name="election", daemon=True).start()

    def pass_on(self, trigger: Trigger) -> None:
        """Sends a trigger to whoever leads next, which may be this process."""
        self._keep([trigger])
        self._wake.set()

    def wind_down(self) -> None:
        """After this the Lease is still renewed, but not taken, and triggers are kept for the next leader."""
        self._is_winding_down = True

    def stop(self) -> None:
        """Call it once nothing writes any more: it hands the Lease over at once."""
        self._stopping.set()
        self._wake.set()
        if self._round.acquire(timeout=_TIME_TO_RELEASE) and (self._fence or self._outbox):
            leases = self._leases(_TIME_TO_RELEASE)
            try:
                self._persist(self._leave, leases, leases.read())
            except GitopsdError as error:
                log.warning("cannot hand the Lease over", reason=error.reason, message=error.message)

    def _leases(self, timeout: float) -> Leases:
        ctx = replace(self._home.ctx.with_timeout(timeout), is_urgent=self._fence is not None)
        return Leases(replace(self._home, ctx=ctx), self._settings.state_namespace, self._settings.shard)

    def _leave(self, leases: Leases, lease: Lease) -> None:
        if lease.holder == self.identity:
            leases.release(lease, list(self._outbox))
        elif self._outbox and lease.guard is not None:
            leases.leave_triggers(lease, list(self._outbox))

    def _run(self) -> None:
        duration = self._settings.lease_duration
        while not self._stopping.is_set():
            self._wake.clear()
            self._round_began = time.monotonic()
            with self._round:
                if self._stopping.is_set():
                    return
                try:
                    self._run_round(self._leases(duration / 3))
                    self.problem, self._succeeded_at = None, time.monotonic()
                except GitopsdError as raised:
                    silence = UnreachableError(f"no timely reply from the cluster at {self._home.transport.host}")
                    error = silence if raised.reason is Reason.TIMEOUT else raised
                    if str(error) != str(self.problem):
                        log.error("cannot use the Lease", reason=error.reason, message=error.message)
                    self.problem = error
                except Exception:
                    log.exception("unexpected error", worker="election")
            self._wake.wait(duration * _RENEWED_EVERY if self._fence and not self.problem else _STANDBY_POLL)

    def _run_round(self, leases: Leases) -> None:
        lease = self.lease if self._fence and self.lease and not self.problem else self._saw(leases.read())
        self._persist(self._act_on, leases, lease)

    def _persist(self, act: Callable[[Leases, Lease], None], leases: Leases, lease: Lease) -> None:
        """Acts again on the Lease as it is now, if somebody else wrote it first."""
        for left in reversed(range(5)):
            try:
                act(leases, lease)
                return
            except ApiError as error:
                if error.status not in (404, 409) or not left:
                    raise
            lease = self._saw(leases.read())

    def _saw(self, lease: Lease) -> Lease:
        before = self.lease
        # If the Lease was deleted, its holder may have renewed it just before, and may still be writing.
        # If that is us, we go on leading: the rest of the state may be gone too, and only we can restore it.
        if lease.guard is None and before is not None and before.holder:
            lease = Lease(before.holder, before.address, "deleted", before.seconds)
        if before is None or (before.holder, before.renewed) != (lease.holder, lease.renewed):
            self._unchanged_since = time.monotonic()
        if lease.holder not in ("", self.identity) and (before is None or before.holder != lease.holder):
            log.info("standing by", leader=lease.holder)
        self.lease = lease
        return lease

    def _act_on(self, leases: Leases, lease: Lease) -> None:
        if self._fence is not None and lease.holder != self.identity:
            self._fence.until = 0
            self._fence = None
            log.warning("no longer the leader", leader=lease.holder)
            self._candidate.lost()
            return
        began = time.monotonic()
        is_free = not lease.holder or began > self._unchanged_since + lease.seconds
        if lease.holder == self.identity or (is_free and not self._is_winding_down):
            # Holding the Lease clears its triggers, even if the reply is lost.
            self._keep(lease.triggers)
            was_deleted = lease.guard is None and bool(lease.holder)
            if was_deleted:
                # A namespace that is terminating refuses a new Lease. Once it is gone, the holder is to come first.
                self._unchanged_since = began
            self.lease = leases.hold(lease, self.identity, self._address, self._settings.lease_duration)
            self._lead(began)
            if was_deleted and lease.holder == self.identity:
                self._candidate.restored(leases.name)
            if not self._is_winding_down:
                self._candidate.triggered(self._take_outbox())
        elif lease.guard is not None and (outgoing := self._take_outbox()):
            try:
                self.lease = leases.leave_triggers(lease, outgoing)
            except GitopsdError:
                self._keep(outgoing)
                raise

    def _keep(self, triggers: Sequence[Trigger]) -> None:
        with self._outbox_lock:
            self._outbox = self._outbox | dict.fromkeys(triggers)

    def _take_outbox(self) -> list[Trigger]:
        with self._outbox_lock:
            taken, self._outbox = self._outbox, {}
        return list(taken)

    def _lead(self, renewed_at: float) -> None:
        until = renewed_at + self._settings.lease_duration * _WRITES_FOR
        if self._fence is not None:
            self._fence.move_to(until)
        else:
            self._fence = Fence(until)
            log.info("leading", identity=self.identity)
            self._candidate.won(self._fence)
