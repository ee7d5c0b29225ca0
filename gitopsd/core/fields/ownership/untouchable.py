"""Fields that are never taken from their manager, whoever that is."""

from collections.abc import Iterator

from gitopsd.core.fields.fieldset import Path, fields, within
from gitopsd.core.fields.markers import is_marker
from gitopsd.core.objects.identity import Json, dig, group_kind_of

_ALLOCATED = "the server allocated it"
_IMMUTABLE = "it is immutable"
_BINDING = "it binds a volume"
_CONTROL_PLANE = "the control plane keeps it"


def _spec(why: str, *names: str) -> dict[Path, str]:
    return {fields("spec", name): why for name in names}


_EVERYWHERE = {
    fields("metadata", "finalizers"): "a finalizer guards a clean-up",
    fields("metadata", "ownerReferences"): "an owner reference drives garbage collection",
    fields("metadata", "generateName"): _IMMUTABLE,
    fields("status"): "it is status",
}
_SELECTOR = _spec(_IMMUTABLE, "selector")
_BY_KIND: dict[tuple[str, str], dict[Path, str]] = {
    ("", "Service"): _spec(
        _ALLOCATED, "clusterIP", "clusterIPs", "ipFamilies", "ipFamilyPolicy", "healthCheckNodePort"
    ),
    ("", "PersistentVolumeClaim"): {fields("spec"): _BINDING},
    ("", "PersistentVolume"): {fields("spec"): _BINDING},
    ("", "Pod"): {fields("spec"): _IMMUTABLE},
    ("", "Node"): {fields("spec"): _CONTROL_PLANE},
    ("", "Namespace"): {fields("spec"): _CONTROL_PLANE},
    ("", "Secret"): {fields("type"): _IMMUTABLE, fields("immutable"): _IMMUTABLE},
    ("", "ConfigMap"): {fields("immutable"): _IMMUTABLE},
    ("apps", "Deployment"): _SELECTOR,
    ("apps", "DaemonSet"): _SELECTOR,
    ("apps", "ReplicaSet"): _SELECTOR,
    ("apps", "StatefulSet"): _spec(
        _IMMUTABLE, "selector", "serviceName", "volumeClaimTemplates", "podManagementPolicy"
    ),
    ("batch", "Job"): _spec(_IMMUTABLE, "selector", "template", "completions", "completionMode", "manualSelector"),
}
_KEPT_KEYS = {
    "kubectl.kubernetes.io/restartedAt": "removing it would restart the pods again",
    "deployment.kubernetes.io/revision": _CONTROL_PLANE,
    "deprecated.daemonset.template.generation": _CONTROL_PLANE,
    "kubernetes.io/metadata.name": _CONTROL_PLANE,
    "kubernetes.io/service-account.uid": _CONTROL_PLANE,
    "batch.kubernetes.io/job-tracking": _CONTROL_PLANE,
}
_VOLUME_KEYS = ("pv.kubernetes.io/", "volume.kubernetes.io/", "volume.beta.kubernetes.io/")
_JOB_KEYS = ("controller-uid", "job-name", "batch.kubernetes.io/controller-uid", "batch.kubernetes.io/job-name")


class Untouchable:
    def __init__(self, live: Json) -> None:
        self._kind = group_kind_of(live)
        self._subtrees = {**_EVERYWHERE, **_BY_KIND.get(self._kind, {}), **dict(_of_this_object(live, self._kind))}

    def why(self, path: Path) -> str | None:
        if found := next((why for root, why in self._subtrees.items() if within(path, root)), None):
            return found
        if self._kind == ("", "Service") and path[-1] == "f:nodePort":
            return _ALLOCATED
        if path[-3:-1] not in (fields("metadata", "labels"), fields("metadata", "annotations")):
            return None
        key = path[-1][2:]
        if len(path) == 3 and is_marker(key):
            return "it is a marker"
        if self._kind == ("batch", "Job") and key in _JOB_KEYS:
            return _ALLOCATED
        return _BINDING if key.startswith(_VOLUME_KEYS) else _KEPT_KEYS.get(key)


def _of_this_object(live: Json, kind: tuple[str, str]) -> Iterator[tuple[Path, str]]:
    if kind[0] == "apps":
        expressions = dig(live, "spec", "selector", "matchExpressions") or ()
        for key in (*(dig(live, "spec", "selector", "matchLabels") or ()), *(item["key"] for item in expressions)):
            yield fields("spec", "template", "metadata", "labels", key), "the immutable selector needs it"
    if kind == ("", "Secret") and live.get("type") == "kubernetes.io/service-account-token":
        yield fields("data"), _CONTROL_PLANE
    if kind in (("", "Secret"), ("", "ConfigMap")) and live.get("immutable"):
        yield fields("data"), _IMMUTABLE
        yield fields("binaryData"), _IMMUTABLE
