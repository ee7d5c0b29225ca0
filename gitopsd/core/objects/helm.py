"""What Helm reads from an object's annotations, and the marks by which it knows the objects of a release."""

import re
from enum import StrEnum

from gitopsd.core.objects.identity import Json, dig

HOOK = "helm.sh/hook"
WEIGHT = "helm.sh/hook-weight"
DELETE_POLICY = "helm.sh/hook-delete-policy"
LOG_POLICY = "helm.sh/hook-output-log-policy"
BEFORE_CREATION = "before-hook-creation"
MANAGED_BY = "app.kubernetes.io/managed-by"
RELEASE_NAME, RELEASE_NAMESPACE = "meta.helm.sh/release-name", "meta.helm.sh/release-namespace"
ORIGIN_NAME, ORIGIN_NAMESPACE = "helm.toolkit.fluxcd.io/name", "helm.toolkit.fluxcd.io/namespace"
"""The labels that name the HelmRelease of an object."""
_DRIFT_DETECTION = "helm.toolkit.fluxcd.io/driftDetection"


class Operation(StrEnum):
    """What a revision does to a chart's objects. The values are part of the names of Helm's hook events."""

    INSTALL = "install"
    UPGRADE = "upgrade"
    ROLLBACK = "rollback"
    UNINSTALL = "delete"
    CLEAN_UP = "cleanup"
    """It deletes what a failed upgrade created, and has no hooks."""


def is_helm_hook(obj: Json) -> bool:
    return dig(obj, "metadata", "annotations", HOOK) is not None


def disables_drift_detection(obj: Json) -> bool:
    values = (dig(obj, "metadata", section, _DRIFT_DETECTION) for section in ("labels", "annotations"))
    return any(str(value).lower() == "disabled" for value in values)


def words_of(obj: Json, annotation: str) -> list[str]:
    """Splits an annotation at commas. A word that Helm does not know is no error to it."""
    text = dig(obj, "metadata", "annotations", annotation)
    return [] if text is None else [word.strip().lower() for word in str(text).split(",")]


def events_of(obj: Json) -> list[str]:
    return ["test" if word == "test-success" else word for word in words_of(obj, HOOK)]


def weight_of(obj: Json) -> int:
    """Whatever is not a whole number counts as 0."""
    text = str(dig(obj, "metadata", "annotations", WEIGHT))
    return int(text) if re.fullmatch(r"[-+]?[0-9]{1,18}", text) else 0


def add_marks(obj: Json, name: str, namespace: str) -> None:
    metadata = obj["metadata"]
    metadata["labels"] = (metadata.get("labels") or {}) | {MANAGED_BY: "Helm"}
    metadata["annotations"] = (metadata.get("annotations") or {}) | _annotations(name, namespace)


def is_marked(obj: Json, name: str, namespace: str) -> bool:
    return _annotations(name, namespace).items() <= (dig(obj, "metadata", "annotations") or {}).items()


def completed(live: Json | None, recorded: Json) -> Json:
    """Returns a live object with what it has lost since a release's record was written: itself, or keys of its data."""
    if live is None or not recorded.get("data"):
        return live or recorded
    data = live.get("data") or {}
    lost = {key: value for key, value in recorded["data"].items() if value and not data.get(key)}
    return live | {"data": data | lost} if lost else live


def _annotations(name: str, namespace: str) -> dict[str, str]:
    return {RELEASE_NAME: name, RELEASE_NAMESPACE: namespace}
