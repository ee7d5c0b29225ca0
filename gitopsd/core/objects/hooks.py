"""Reads an object's wave and hook markers, in the spellings of gitopsd, Flux, Argo CD and Helm."""

import re
from collections.abc import Collection
from dataclasses import dataclass
from enum import StrEnum

from gitopsd.core.objects import helm
from gitopsd.core.objects.helm import Operation
from gitopsd.core.objects.identity import Json, ObjectId, dig

RUN_ANNOTATION = "gitopsd.dev/hook-run"
"""The annotation that ties a hook's object to one run of that hook."""
_OURS, _FLUX, _ARGO, _HELM = "gitopsd.dev/", "kustomize.toolkit.fluxcd.io/", "argocd.argoproj.io/", "helm.sh/"
_WAVES = (f"{_OURS}wave", f"{_FLUX}wave", f"{_ARGO}sync-wave")
_HOOKS = (f"{_OURS}hook", f"{_FLUX}hook", f"{_ARGO}hook", f"{_HELM}hook")
_POLICIES = tuple(f"{prefix}hook-delete-policy" for prefix in (_OURS, _ARGO, _HELM))
KEYS = frozenset({*_WAVES, helm.WEIGHT, *_HOOKS, *_POLICIES})
"""Every label or annotation that this module reads."""


class HookPhase(StrEnum):
    PRE_SYNC = "PreSync"
    SYNC = "Sync"
    POST_SYNC = "PostSync"
    SYNC_FAIL = "SyncFail"
    # Only a Helm release has the rest.
    TEST = "Test"
    PRE_DELETE = "PreDelete"
    POST_DELETE = "PostDelete"


_SYNC_PHASES = (HookPhase.PRE_SYNC, HookPhase.SYNC, HookPhase.POST_SYNC, HookPhase.SYNC_FAIL)
_ROLLOUTS = (Operation.INSTALL, Operation.UPGRADE, Operation.ROLLBACK)
# For each value of a hook marker, the operations in which it runs, each with the phase.
_EVENTS = {phase.lower(): {(operation, phase) for operation in _ROLLOUTS} for phase in _SYNC_PHASES} | {
    "preinstall": {(Operation.INSTALL, HookPhase.PRE_SYNC)},
    "preupgrade": {(Operation.UPGRADE, HookPhase.PRE_SYNC)},
    "postinstall": {(Operation.INSTALL, HookPhase.POST_SYNC)},
    "postupgrade": {(Operation.UPGRADE, HookPhase.POST_SYNC)},
}
_EVENTS_OF_A_RELEASE = {
    **{f"pre-{operation}": {(operation, HookPhase.PRE_SYNC)} for operation in _ROLLOUTS},
    **{f"post-{operation}": {(operation, HookPhase.POST_SYNC)} for operation in _ROLLOUTS},
    "pre-delete": {(Operation.UNINSTALL, HookPhase.PRE_DELETE)},
    "post-delete": {(Operation.UNINSTALL, HookPhase.POST_DELETE)},
    "test": {(Operation.INSTALL, HookPhase.TEST), (Operation.UPGRADE, HookPhase.TEST)},
}
_NEVER_RUN = {"skip", "test", "testsuccess", "testfailure", "predelete", "postdelete", "prerollback", "postrollback"}
_DELETIONS = {"beforehookcreation", "hooksucceeded", "hookfailed"}


@dataclass(frozen=True, slots=True)
class Hook:
    """When a hook runs, and when its object is deleted. Helm's hooks can differ between an install and an upgrade."""

    runs: frozenset[tuple[Operation, HookPhase]]
    delete_on_success: bool = False
    delete_on_failure: bool = False
    of_release: bool = False
    """It is run as Helm runs it: alone, and with no wait unless it is a Job or a Pod."""
    replaces: bool = True
    """The object of an earlier run is deleted first, and not updated."""

    def phases(self, operation: Operation) -> frozenset[HookPhase]:
        return frozenset(phase for found, phase in self.runs if found is operation)


def run_name(phase: HookPhase, hook: ObjectId) -> str:
    """The key of a hook's run in the history."""
    return f"{phase} {hook}"


def _first_marker(obj: Json, keys: tuple[str, ...]) -> tuple[str, str] | None:
    """Returns the key and value of the first of these markers that is set. An annotation wins over a label."""
    for section in (dig(obj, "metadata", "annotations"), dig(obj, "metadata", "labels")):
        if isinstance(section, dict) and not section.keys().isdisjoint(keys):
            return next(((key, str(section[key])) for key in keys if section.get(key) is not None), None)
    return None


def _words(text: str) -> set[str]:
    """Splits a marker's value at commas, and drops case and dashes, so that `pre-sync` equals `PreSync`."""
    return {re.sub(r"[\s-]", "", word).lower() for word in text.split(",")} - {""}


def is_hook(obj: Json) -> bool:
    return _first_marker(obj, _HOOKS) is not None


def wave_of(obj: Json) -> int | None:
    """Returns the object's wave, or None if it names none. A hook's Helm weight counts as one. Raises ValueError."""
    return _wave_in(_first_marker(obj, (*_WAVES, helm.WEIGHT) if is_hook(obj) else _WAVES))


def wave_in_release(obj: Json) -> int | None:
    """Helm and Flux know no waves, so those that are named for other tools do not count. Raises ValueError."""
    return _wave_in(_first_marker(obj, _WAVES[:1]))


def _wave_in(marker: tuple[str, str] | None) -> int | None:
    if marker is None:
        return None
    if re.fullmatch(r"[-+]?[0-9]{1,9}", marker[1].strip()):
        return int(marker[1])
    if marker[0] == helm.WEIGHT:
        return 0  # As for Helm. The chart may be someone else's.
    raise ValueError(f'the marker {marker[0]} must be a whole number, like "-1"')


def wave_or_zero(obj: Json) -> int:
    """Is like `wave_of`, where a bad marker is reported elsewhere or cannot be mended."""
    try:
        return wave_of(obj) or 0
    except ValueError:
        return 0


def hook_of(obj: Json) -> Hook | None:
    """Returns None for an ordinary object. Raises ValueError.

    A hook for tests, deletions or rollbacks has no phase, and is never applied.
    """
    if (marker := _first_marker(obj, _HOOKS)) is None:
        return None
    words = _words(marker[1])
    if words == {"crdinstall"}:
        return None
    if not words or words - _EVENTS.keys() - _NEVER_RUN:
        raise ValueError(f"the marker {marker[0]} must name {', '.join(_SYNC_PHASES)}, or one of Helm's events")
    key, policy = _first_marker(obj, _POLICIES) or ("", "")
    if (deletions := _words(policy)) - _DELETIONS and key != helm.DELETE_POLICY:
        raise ValueError(f"the marker {key} must name BeforeHookCreation, HookSucceeded or HookFailed")
    runs = frozenset(run for word in words - _NEVER_RUN for run in _EVENTS[word])
    return Hook(runs, "hooksucceeded" in deletions, "hookfailed" in deletions)


def own_hook_of(obj: Json) -> Hook | None:
    """Is like `hook_of`, but only our own marker makes a hook."""
    return hook_of(obj) if _first_marker(obj, _HOOKS[:1]) else None


def hook_in_release(obj: Json, operations: Collection[Operation], *, tests: bool) -> Hook | None:
    """Is like `hook_of`, but only Helm's annotation and our own marker count. Helm's hooks run only in `operations`."""
    if not helm.is_helm_hook(obj):
        return own_hook_of(obj)
    named = (run for event in helm.events_of(obj) for run in _EVENTS_OF_A_RELEASE.get(event, ()))
    runs = frozenset(run for run in named if (tests if run[1] is HookPhase.TEST else run[0] in operations))
    policies = helm.words_of(obj, helm.DELETE_POLICY) or [helm.BEFORE_CREATION]
    return Hook(runs, "hook-succeeded" in policies, "hook-failed" in policies, True, helm.BEFORE_CREATION in policies)
