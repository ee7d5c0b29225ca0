"""Reads an object's wave and hook markers, in the spellings of gitopsd, Flux, Argo CD and Helm."""

import re
from dataclasses import dataclass
from enum import StrEnum

from gitopsd.core.objects.identity import Json, dig

RUN_ANNOTATION = "gitopsd.dev/hook-run"
"""The annotation that ties a hook's object to one run of that hook."""
_OURS, _FLUX, _ARGO, _HELM = "gitopsd.dev/", "kustomize.toolkit.fluxcd.io/", "argocd.argoproj.io/", "helm.sh/"
_WAVES = (f"{_OURS}wave", f"{_FLUX}wave", f"{_ARGO}sync-wave")
_WEIGHT = f"{_HELM}hook-weight"
_HOOKS = (f"{_OURS}hook", f"{_FLUX}hook", f"{_ARGO}hook", f"{_HELM}hook")
_POLICIES = tuple(f"{prefix}hook-delete-policy" for prefix in (_OURS, _ARGO, _HELM))
KEYS = frozenset({*_WAVES, _WEIGHT, *_HOOKS, *_POLICIES})
"""Every label or annotation that this module reads."""


class HookPhase(StrEnum):
    PRE_SYNC = "PreSync"
    SYNC = "Sync"
    POST_SYNC = "PostSync"
    SYNC_FAIL = "SyncFail"


# For each value of a hook marker: its phase, and whether it applies to a first install and to an upgrade.
_EVENTS = {phase.lower(): (phase, True, True) for phase in HookPhase} | {
    "preinstall": (HookPhase.PRE_SYNC, True, False),
    "preupgrade": (HookPhase.PRE_SYNC, False, True),
    "postinstall": (HookPhase.POST_SYNC, True, False),
    "postupgrade": (HookPhase.POST_SYNC, False, True),
}
_NEVER_RUN = {"skip", "test", "testsuccess", "testfailure", "predelete", "postdelete", "prerollback", "postrollback"}
_DELETIONS = {"beforehookcreation", "hooksucceeded", "hookfailed"}


@dataclass(frozen=True, slots=True)
class Hook:
    """When a hook runs, and when its object is deleted. Helm's hooks can differ between an install and an upgrade."""

    on_install: frozenset[HookPhase]
    on_upgrade: frozenset[HookPhase]
    delete_on_success: bool = False
    delete_on_failure: bool = False

    def phases(self, *, installs: bool) -> frozenset[HookPhase]:
        return self.on_install if installs else self.on_upgrade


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
    if (marker := _first_marker(obj, (*_WAVES, _WEIGHT) if is_hook(obj) else _WAVES)) is None:
        return None
    if not re.fullmatch(r"[-+]?[0-9]{1,9}", marker[1].strip()):
        raise ValueError(f'the marker {marker[0]} must be a whole number, like "-1"')
    return int(marker[1])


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
        raise ValueError(f"the marker {marker[0]} must name {', '.join(HookPhase)}, or one of Helm's events")
    events = [_EVENTS[word] for word in words - _NEVER_RUN]
    key, policy = _first_marker(obj, _POLICIES) or ("", "")
    if (deletions := _words(policy)) - _DELETIONS:
        raise ValueError(f"the marker {key} must name BeforeHookCreation, HookSucceeded or HookFailed")
    return Hook(
        frozenset(phase for phase, installs, _ in events if installs),
        frozenset(phase for phase, _, upgrades in events if upgrades),
        "hooksucceeded" in deletions,
        "hookfailed" in deletions,
    )
