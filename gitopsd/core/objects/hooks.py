"""Waves and hooks, in gitopsd's, Argo CD's and Helm's spellings."""

import re
from dataclasses import dataclass
from enum import StrEnum

from gitopsd.core.objects.identity import Json

RUN_ANNOTATION = "gitopsd.dev/hook-run"
_OURS, _FLUX, _ARGO, _HELM = "gitopsd.dev/", "kustomize.toolkit.fluxcd.io/", "argocd.argoproj.io/", "helm.sh/"
_WAVES = (f"{_OURS}wave", f"{_FLUX}wave", f"{_ARGO}sync-wave")
_WEIGHT = f"{_HELM}hook-weight"
_HOOKS = (f"{_OURS}hook", f"{_FLUX}hook", f"{_ARGO}hook", f"{_HELM}hook")
_POLICIES = tuple(f"{prefix}hook-delete-policy" for prefix in (_OURS, _ARGO, _HELM))
KEYS = frozenset({*_WAVES, _WEIGHT, *_HOOKS, *_POLICIES})


class Phase(StrEnum):
    PRE_SYNC = "PreSync"
    SYNC = "Sync"
    POST_SYNC = "PostSync"
    SYNC_FAIL = "SyncFail"


# For each word: its phase, and whether it applies to a first install and to an upgrade.
_EVENTS = {phase.lower(): (phase, True, True) for phase in Phase} | {
    "preinstall": (Phase.PRE_SYNC, True, False),
    "preupgrade": (Phase.PRE_SYNC, False, True),
    "postinstall": (Phase.POST_SYNC, True, False),
    "postupgrade": (Phase.POST_SYNC, False, True),
}
_NEVER_RUN = {"skip", "test", "testsuccess", "testfailure", "predelete", "postdelete", "prerollback", "postrollback"}
_DELETIONS = {"beforehookcreation", "hooksucceeded", "hookfailed"}


@dataclass(frozen=True, slots=True)
class Hook:
    on_install: frozenset[Phase]
    on_upgrade: frozenset[Phase]
    delete_on_success: bool = False
    delete_on_failure: bool = False

    def phases(self, *, installs: bool) -> frozenset[Phase]:
        return self.on_install if installs else self.on_upgrade


def _said(obj: Json, keys: tuple[str, ...]) -> tuple[str, str] | None:
    metadata = obj.get("metadata")
    for section in (metadata.get("annotations"), metadata.get("labels")) if isinstance(metadata, dict) else ():
        if isinstance(section, dict) and not section.keys().isdisjoint(keys):
            return next(((key, str(section[key])) for key in keys if section.get(key) is not None), None)
    return None


def _words(text: str) -> set[str]:
    return {re.sub(r"[\s-]", "", word).lower() for word in text.split(",")} - {""}


def is_hook(obj: Json) -> bool:
    return _said(obj, _HOOKS) is not None


def wave_of(obj: Json) -> int | None:
    """Raises ValueError."""
    if (said := _said(obj, (*_WAVES, _WEIGHT) if is_hook(obj) else _WAVES)) is None:
        return None
    if not re.fullmatch(r"[-+]?[0-9]{1,9}", said[1].strip()):
        raise ValueError(f'the marker {said[0]} must be a whole number, like "-1"')
    return int(said[1])


def hook_of(obj: Json) -> Hook | None:
    """Raises ValueError. A hook for tests or deletions has no phase, and is never applied."""
    if (said := _said(obj, _HOOKS)) is None:
        return None
    words = _words(said[1])
    if words == {"crdinstall"}:
        return None
    if not words or words - _EVENTS.keys() - _NEVER_RUN:
        raise ValueError(f"the marker {said[0]} must name {', '.join(Phase)}, or one of Helm's events")
    events = [_EVENTS[word] for word in words - _NEVER_RUN]
    key, policy = _said(obj, _POLICIES) or ("", "")
    if (deletions := _words(policy)) - _DELETIONS:
        raise ValueError(f"the marker {key} must name BeforeHookCreation, HookSucceeded or HookFailed")
    return Hook(
        frozenset(phase for phase, installs, _ in events if installs),
        frozenset(phase for phase, _, upgrades in events if upgrades),
        "hooksucceeded" in deletions,
        "hookfailed" in deletions,
    )
