"""Markers: the annotations and labels with which users change how a single object is treated.

Flux's, Argo CD's and Helm's spellings are read too. Waves and hooks are in `core.objects.hooks`.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Literal

from gitopsd.core.fields.fieldset import fields
from gitopsd.core.fields.managed_fields import Entries, ours_alone
from gitopsd.core.objects import hooks
from gitopsd.core.objects.identity import OWNER_LABELS, SHARD_LABEL, Json

CONFIG_DIGEST = "gitopsd.dev/config-digest"
"""The annotation in which `core.render.restarts` keeps the digest of what a workload reads."""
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
"""Each marker's name, with the values that it may have."""
_NOT_MARKERS = (*OWNER_LABELS, CONFIG_DIGEST, hooks.RUN_ANNOTATION, *hooks.KEYS)
"""The keys that look like markers, but that we write ourselves or read elsewhere."""

PruneMarker = Literal["", "enabled", "confirm", "disabled"]


@dataclass(frozen=True, slots=True)
class Markers:
    """The markers of one object. `|` joins those of two versions of it, such as Git's and the live one."""

    settings: frozenset[tuple[str, str]] = frozenset()
    """Pairs of a name and a value, in our spelling and in lower case. A name can have several values."""

    def __or__(self, other: "Markers") -> "Markers":
        return Markers(self.settings | other.settings)

    @property
    def hands_off(self) -> bool:
        """Whether the object is neither applied nor deleted."""
        return ("reconcile", "disabled") in self.settings or ("ssa", "ignore") in self.settings

    @property
    def merge(self) -> bool:
        """Whether the object is applied with nothing stripped."""
        return ("ssa", "merge") in self.settings

    @property
    def create_only(self) -> bool:
        """Whether the object is created if it is missing, and otherwise left alone."""
        return ("ssa", "ifnotpresent") in self.settings

    @property
    def update_only(self) -> bool:
        """Whether the object is applied only if it exists."""
        return UPDATE_ONLY.settings <= self.settings

    @property
    def force(self) -> bool:
        """Whether the object is recreated when an immutable field changes."""
        return ("force", "enabled") in self.settings

    @property
    def expects_its_kind(self) -> bool:
        """Whether something other than a manifest, such as an operator, brings the object's CRD."""
        return ("missing-kind", "expected") in self.settings

    @property
    def substitutes(self) -> bool:
        """Whether variables are replaced in the object."""
        return ("substitute", "disabled") not in self.settings

    @property
    def restart(self) -> bool | None:
        """Whether the workload is restarted when its configuration changes. None leaves that to the App."""
        values = {value for name, value in self.settings if name == "restart-on-config-change"}
        return values == {"enabled"} if values else None

    @property
    def prune(self) -> PruneMarker:
        """The most cautious of the prune markers.

        A mistyped value counts as `disabled`, since it was meant to protect.
        """
        values = {value for name, value in self.settings if name == "prune"}
        if self.hands_off or values - {"enabled", "confirm"}:
            return "disabled"
        if "confirm" in values:
            return "confirm"
        return "enabled" if values else ""


NO_MARKERS = Markers()
UPDATE_ONLY = Markers(frozenset({("missing-object", "left")}))
"""No label or annotation stands for it."""


def is_marker(key: str) -> bool:
    if key in hooks.KEYS:
        return True
    if key.startswith(_FLUX):
        return key[len(_FLUX) :] in _VALUES
    return key in (_ARGO_OPTIONS, "helm.sh/resource-policy") or key.startswith(_OURS)


def _raw_markers(obj: Json) -> Iterator[tuple[str, str, str]]:
    """Yields the section of `metadata`, the key and the lower-case value of each marker."""
    for section in ("labels", "annotations"):
        for key, value in (obj["metadata"].get(section) or {}).items():
            if is_marker(key) and key not in _NOT_MARKERS:
                yield section, key, str(value).strip().lower()


def markers_of(obj: Json, accept: Callable[[str, str], bool] = lambda section, key: True) -> Markers:
    """Returns the object's markers. `accept` is given the section and key of each, and can leave it out."""
    found = _raw_markers(obj)
    settings = {item for section, key, value in found if accept(section, key) for item in _meaning(key, value)}
    return Markers(frozenset(settings)) if settings else NO_MARKERS


def markers_as_under_flux(obj: Json) -> Markers:
    """Leaves out Argo CD's options, except those that keep an object from being deleted."""
    protection = Markers(frozenset(setting for setting in markers_of(obj).settings if setting[0] == "prune"))
    return protection | markers_of(obj, lambda _, key: key != _ARGO_OPTIONS)


def markers_set_by_others(live: Json, entries: Entries) -> Markers:
    """Returns the live markers that did not come from Git.

    One that only we own came from an earlier commit, so the current manifest has the last word on it.
    """
    from_git = ours_alone(entries)
    return markers_of(live, lambda section, key: fields("metadata", section, key) not in from_git)


def _meaning(key: str, value: str) -> Iterator[tuple[str, str]]:
    """Translates one label or annotation into our names and values."""
    if key == _ARGO_OPTIONS:
        options = {option.replace(" ", "") for option in value.split(",")}
        if options & {"prune=false", "delete=false"}:
            yield "prune", "disabled"
        if options & {"prune=confirm", "delete=confirm"}:
            yield "prune", "confirm"
        if {"force=true", "replace=true"} <= options:
            yield "force", "enabled"
        if "skipdryrunonmissingresource=true" in options:
            yield "missing-kind", "expected"
    elif key == "helm.sh/resource-policy":
        if value == "keep":
            yield "prune", "disabled"
    elif (key, value) != (f"{_FLUX}prune", "enabled"):
        yield key.partition("/")[2], value


def marker_problem(obj: Json) -> str | None:
    """Describes a marker of ours that is unknown, misplaced or has a bad value, and would otherwise be ignored."""
    for section, key, value in _raw_markers(obj):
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
