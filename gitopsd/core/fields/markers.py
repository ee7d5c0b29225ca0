"""The annotations and labels with which users steer single objects, under every spelling."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Literal

from gitopsd.core.fields.fieldset import fields
from gitopsd.core.fields.managed_fields import Entries, ours_alone
from gitopsd.core.objects import hooks
from gitopsd.core.objects.identity import APP_LABEL, APP_NAMESPACE_LABEL, INSTALLATION_LABEL, SHARD_LABEL, Json

CONFIG_DIGEST = "gitopsd.dev/config-digest"
_OURS = "gitopsd.dev/"
_FLUX = "kustomize.toolkit.fluxcd.io/"
_ARGO_OPTIONS = "argocd.argoproj.io/sync-options"
_SWITCH = ("enabled", "disabled")
_VALUES = {
    "prune": _SWITCH,
    "reconcile": _SWITCH,
    "force": _SWITCH,
    "substitute": _SWITCH,
    "restart-on-config-change": _SWITCH,
    "ssa": ("override", "merge", "ifnotpresent", "ignore"),
}
_NOT_MARKERS = (APP_LABEL, APP_NAMESPACE_LABEL, INSTALLATION_LABEL, CONFIG_DIGEST, hooks.RUN_ANNOTATION, *hooks.KEYS)

PruneMarker = Literal["", "enabled", "confirm", "disabled"]


@dataclass(frozen=True, slots=True)
class Markers:
    said: frozenset[tuple[str, str]] = frozenset()

    def __or__(self, other: "Markers") -> "Markers":
        return Markers(self.said | other.said)

    @property
    def hands_off(self) -> bool:
        return ("reconcile", "disabled") in self.said or ("ssa", "ignore") in self.said

    @property
    def merge(self) -> bool:
        return ("ssa", "merge") in self.said

    @property
    def create_only(self) -> bool:
        return ("ssa", "ifnotpresent") in self.said

    @property
    def force(self) -> bool:
        return ("force", "enabled") in self.said

    @property
    def substitutes(self) -> bool:
        return ("substitute", "disabled") not in self.said

    @property
    def restart(self) -> bool | None:
        """None leaves it to the App."""
        values = {value for name, value in self.said if name == "restart-on-config-change"}
        return values == {"enabled"} if values else None

    @property
    def prune(self) -> PruneMarker:
        """The most cautious of what was said. Whoever mistyped a value meant to keep the object."""
        values = {value for name, value in self.said if name == "prune"}
        if self.hands_off or values - {"enabled", "confirm"}:
            return "disabled"
        return "confirm" if "confirm" in values else "enabled" if values else ""


NO_MARKERS = Markers()


def is_marker(key: str) -> bool:
    if key in hooks.KEYS:
        return True
    if key.startswith(_FLUX):
        return key[len(_FLUX) :] in _VALUES
    return key in (_ARGO_OPTIONS, "helm.sh/resource-policy") or key.startswith(_OURS)


def _pairs(obj: Json) -> Iterator[tuple[str, str, str]]:
    for section in ("labels", "annotations"):
        for key, value in (obj["metadata"].get(section) or {}).items():
            if is_marker(key) and key not in _NOT_MARKERS:
                yield section, key, str(value).strip().lower()


def markers_of(obj: Json, counts: Callable[[str, str], bool] = lambda section, key: True) -> Markers:
    said = {item for section, key, value in _pairs(obj) if counts(section, key) for item in _meaning(key, value)}
    return Markers(frozenset(said)) if said else NO_MARKERS


def markers_set_by_others(live: Json, entries: Entries) -> Markers:
    """A live marker that only we own came from an earlier commit, so Git has the last word on it."""
    from_git = ours_alone(entries)
    return markers_of(live, lambda section, key: fields("metadata", section, key) not in from_git)


def _meaning(key: str, value: str) -> Iterator[tuple[str, str]]:
    if key == _ARGO_OPTIONS:
        options = {option.replace(" ", "") for option in value.split(",")}
        if options & {"prune=false", "delete=false"}:
            yield "prune", "disabled"
        if options & {"prune=confirm", "delete=confirm"}:
            yield "prune", "confirm"
        if {"force=true", "replace=true"} <= options:
            yield "force", "enabled"
    elif key == "helm.sh/resource-policy":
        if value == "keep":
            yield "prune", "disabled"
    elif (key, value) != (f"{_FLUX}prune", "enabled"):
        yield key.partition("/")[2], value


def marker_problem(obj: Json) -> str | None:
    """A marker in Git that we would otherwise ignore."""
    for section, key, value in _pairs(obj):
        if key == SHARD_LABEL:
            if section != "labels" or obj.get("kind") != "App" or not str(obj.get("apiVersion")).startswith(_OURS):
                return f"{key} counts only as a label of an App"
        elif key.startswith(_OURS):
            allowed = _VALUES.get(key[len(_OURS) :])
            if allowed is None:
                return f"{key} is not a marker; known ones are {', '.join(_OURS + name for name in _VALUES)}"
            if value not in allowed:
                return f"the marker {key} must be one of {', '.join(allowed)}"
    return None
