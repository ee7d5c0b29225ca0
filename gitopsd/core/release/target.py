"""Decides which revision a reconcile is at, and what it may do there.

The daemon, `sync`, `plan` and the web page all ask `select_target`. The "head" is the artifact that the App's Source
points to. An App is at the head unless a suspension, a pin or a sync window overrides that.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from enum import Enum, auto
from typing import NamedTuple

from gitopsd.core.inventory import history
from gitopsd.core.inventory.history import Pin, Revision, Suspension
from gitopsd.core.inventory.inventory import Inventory
from gitopsd.core.objects.digest import ContentDigest
from gitopsd.core.objects.helm import Operation
from gitopsd.core.release import sync_windows
from gitopsd.core.release.dependencies import Blocker
from gitopsd.core.release.digests import RevisionDigests
from gitopsd.core.release.request import Request
from gitopsd.core.render.inputs import InputKey, InputKind
from gitopsd.core.spec.app import AppSpec


class Mode(Enum):
    """What a reconcile may do. A dry run shows what its mode would do, and writes nothing."""

    SYNC = auto()
    """Applies, runs hooks, prunes, and stores the result."""
    REPAIR = auto()
    """Only undoes what others did to the objects of an earlier revision. It runs no hook and deletes nothing."""
    REPORT_AND_PRUNE = auto()
    """Applies nothing, but goes on with the deletions and hooks that the applied revision still has to do."""
    REPORT = auto()
    """Only reports the differences."""
    HOLD = auto()
    """Like REPORT, for a new revision that a sync window or a dependency holds back."""

    @property
    def applies(self) -> bool:
        return self in (Mode.SYNC, Mode.REPAIR)

    @property
    def prunes_and_saves(self) -> bool:
        """Whether it runs hooks, prunes, and stores the inventory and the history."""
        return self in (Mode.SYNC, Mode.REPORT_AND_PRUNE)


class Decision(NamedTuple):
    mode: Mode
    why: str = ""
    """For a mode that applies nothing: the reason, as the user is shown it."""


class RevisionState(Enum):
    """How far a revision has got. Only its build can tell, since variables and charts are part of a revision."""

    NEW = auto()
    """It has not begun, or only in another cluster."""
    UNDER_WAY = auto()
    INCOMPLETE = auto()
    """It is the latest to have begun, but it failed, or the App's ownership rules have changed since."""
    APPLIED = auto()
    RETURNING = auto()
    """It was the last to be applied whole, and another revision has begun since but has changed no object."""

    @classmethod
    def of(cls, inventory: Inventory, digests: RevisionDigests) -> "RevisionState":
        entry = begun(inventory.history, digests)
        if inventory.moved:
            return cls.NEW
        is_last_applied = inventory.applied == digests.deployment_and_policy
        if entry is None:
            latest = history.deployed(inventory.history)
            return cls.RETURNING if is_last_applied and not (latest and latest.changed) else cls.NEW
        if is_last_applied:
            return cls.APPLIED
        return cls.INCOMPLETE if entry.finished or entry.result == "Failed" else cls.UNDER_WAY

    @property
    def is_applied(self) -> bool:
        return self in (RevisionState.APPLIED, RevisionState.RETURNING)


def begun(entries: Sequence[Revision], digests: RevisionDigests) -> Revision | None:
    """The history's entry for this revision, if it is the latest to have begun."""
    latest = history.deployed(entries)
    return latest if latest is not None and latest.digest == digests.deployment else None


@dataclass(frozen=True)
class TargetRevision:
    """A revision to reconcile, with what may be done in each state that it may turn out to be in."""

    earlier: Revision | None
    """The history's entry to go back to. None stands for the head."""
    decisions: Mapping[RevisionState, Decision]
    trigger: str = ""
    """What the history says set the revision off. If it is empty, the history names what changed."""
    blocked_by: Blocker | None = None
    is_frozen: bool = False
    """Where a freeze and a dependency both hold the revision back, the status names the freeze."""

    @property
    def is_rollback(self) -> bool:
        return self.trigger in ("rollback", "autoRollback", "remediation")

    @property
    def only_repairs(self) -> bool:
        return self.decisions[RevisionState.APPLIED].mode is Mode.REPAIR

    def is_held_before_build(self, entries: Sequence[Revision], content: ContentDigest) -> bool:
        """Whether its files alone show it to be new and held. Without what it depends on, it may not even build."""
        latest = history.deployed(entries)
        return self.decisions[RevisionState.NEW].mode is Mode.HOLD and (latest is None or latest.key != content)


@dataclass(frozen=True)
class Selection:
    target: TargetRevision
    pin: Pin | None = None
    """The pin that is in force."""
    ends_pin: bool = False
    """The stored pin is an automatic one, and its cause is gone."""
    frozen_until: float | None = None
    """When the sync windows next let a new revision through."""
    preview: TargetRevision | None = None
    """The head, where it waits for the end of a freeze. It is planned, so that the status shows what is to come."""
    may_fall_back: bool = False
    """If the target cannot reach the objects, `select_fallback` names the revision that they are kept at."""
    may_roll_back: bool = False
    """If the target fails, `select_rollback` names the revision to go back to."""
    may_remediate: bool = False
    """If the target fails, the failure handling of its Helm release applies."""


def select_target(
    spec: AppSpec, inventory: Inventory, request: Request, now: float, head_differs: Callable[[Revision], bool | None]
) -> Suspension | Selection:
    """A suspension wins over a pin, a pin over a sync window, and that over the head.

    `head_differs` says whether the head would deploy something else than a revision of the history did, or gives None
    if the head cannot be built. It may cost requests, so it is asked only where the answer matters.
    """
    suspension = inventory.suspension
    if suspension is not None and not suspension.holds_at(now):
        suspension = None
    # Resuming ends a pin along with the suspension, so neither has a say in what it would do.
    if request.names_revision or (suspension is not None and request.as_if_resumed):
        return Selection(_at_head(spec, request))
    if suspension is not None:
        return suspension

    pin, ends_pin = inventory.pin, False
    if pin is not None and pin.avoids is not None:
        is_wanted = spec.release is not None if pin.is_remediation else spec.auto_rollback
        is_retried = pin.awaits_retry(inventory.history) and now >= pin.retry_at
        is_retried &= spec.mode != "manual" or request.manual
        failed = pin.avoids.release
        is_retried |= bool(pin.is_remediation and spec.release and failed and failed.reset_at != spec.release.reset_at)
        ends_pin = not is_wanted or is_retried or head_differs(pin.avoids) is True
    if pin is not None and not ends_pin:
        return Selection(_at_pin(spec, request, pin), pin=pin)

    end = sync_windows.frozen_until(spec.windows, now)
    target, preview = _at_head(spec, request), None
    # A plan shows what the head would do, whenever it is let through.
    if end is not None and not request.dry_run:
        freeze, deployed = sync_windows.freeze_message(end), history.deployed(inventory.history)
        target = _at_head(spec, request, freeze)
        if deployed is not None and not deployed.only_deletes and head_differs(deployed) is not False:
            preview = TargetRevision(None, target.decisions)
            target = TargetRevision(deployed, target.decisions, target.trigger)
    return Selection(
        target,
        ends_pin=ends_pin,
        frozen_until=end,
        preview=preview,
        may_fall_back=end is None and spec.mode == "sync" and spec.self_heal and not request.dry_run,
        may_roll_back=spec.auto_rollback and not request.dry_run,
        may_remediate=spec.release is not None and spec.mode != "observe" and not request.dry_run,
    )


def select_fallback(spec: AppSpec, entries: Sequence[Revision], attempted: Revision | None) -> TargetRevision | None:
    """The revision that the objects are kept at while the `attempted` one is refused or has to wait."""
    standing = history.last_to_write(entries)
    if standing is None or standing == attempted or standing.only_deletes:
        return None
    if standing.finished:
        return TargetRevision(standing, dict.fromkeys(RevisionState, Decision(Mode.REPAIR)))
    # A rollout goes on to its end or to its rollback, unless the hooks of a newer revision have begun.
    if standing is history.deployed(entries):
        return TargetRevision(standing, _decisions(spec, manual=False))
    return None


def select_after_clean_up(spec: AppSpec, entries: Sequence[Revision], pin: Pin) -> TargetRevision | None:
    """What is left of a failed upgrade of a Helm release is repaired from that revision, and no more of it is made."""
    latest = history.deployed(entries)
    is_clean = (
        latest is not None and latest.finished and latest.release and latest.release.operation is Operation.CLEAN_UP
    )
    if not (is_clean and spec.mode == "sync" and spec.self_heal):
        return None
    return TargetRevision(pin.avoids, dict.fromkeys(RevisionState, Decision(Mode.REPAIR)))


def select_rollback(entries: Sequence[Revision], head: ContentDigest, now: float) -> Pin | None:
    """The automatic pin that undoes the deployed revision, unless that is a good one or no earlier one is."""
    bad, good = history.deployed(entries), history.last_healthy(entries)
    if bad is None or good is None or bad.is_good:
        return None
    if (good.key, _remote_inputs(good)) == (bad.key, _remote_inputs(bad)):
        return None  # They differ only in ConfigMaps and Secrets, which a rollback takes as they are today.
    # The head may by now be a later commit, which is frozen or cannot be built. That is no reason to end the pin.
    return Pin(to=good, since=now, avoids=bad.but(key=head))


def _remote_inputs(revision: Revision) -> list[tuple[InputKey, str]]:
    return [(input_key, digest) for input_key, digest in revision.fetched if input_key[0] != InputKind.DATA]


def _at_head(spec: AppSpec, request: Request, freeze: str = "") -> TargetRevision:
    blocker = request.blocked_by
    hold = freeze or (blocker.message if blocker else "")
    decisions = _decisions(spec, manual=request.manual, hold=hold)
    return TargetRevision(None, decisions, "manual" if request.manual else "", blocker, is_frozen=bool(freeze))


def _at_pin(spec: AppSpec, request: Request, pin: Pin) -> TargetRevision:
    if spec.mode == "manual":
        # The rollback counts as the App's trigger, so its revision is applied once and then left alone.
        spec = spec.model_copy(update={"mode": "sync", "self_heal": False})
    trigger = "remediation" if pin.is_remediation else "autoRollback" if pin.avoids else "rollback"
    return TargetRevision(pin.to, _decisions(spec, manual=request.manual), trigger)


def _decisions(spec: AppSpec, *, manual: bool, hold: str = "") -> dict[RevisionState, Decision]:
    """`hold` says why no revision may begin, if none may."""

    def decide(state: RevisionState) -> Decision:
        if spec.mode == "observe":
            return Decision(Mode.REPORT, "the App only observes")
        if hold and state in (RevisionState.NEW, RevisionState.RETURNING):
            return Decision(Mode.HOLD, hold)
        if manual or state is RevisionState.UNDER_WAY:
            return Decision(Mode.SYNC)
        if spec.mode == "manual":
            mode = Mode.REPORT_AND_PRUNE if state.is_applied else Mode.REPORT
            return Decision(mode, "the App is manual; trigger it by name")
        if state.is_applied and not spec.self_heal:
            return Decision(Mode.REPORT_AND_PRUNE, "selfHeal is off; trigger the App by name")
        return Decision(Mode.SYNC)

    return {state: decide(state) for state in RevisionState}
