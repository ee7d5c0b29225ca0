"""Finds what a workload's Pods read or cannot start without, and the object that an autoscaler scales."""

from collections.abc import Iterator
from typing import Any

from gitopsd.core.objects.identity import Json, ObjectId, dig, group_kind_of, group_of

ROLLING_KINDS = frozenset({("apps", "Deployment"), ("apps", "StatefulSet"), ("apps", "DaemonSet")})
"""The workloads that replace their Pods when the template changes."""
POD_KINDS = ROLLING_KINDS | {("", "Pod"), ("apps", "ReplicaSet"), ("batch", "Job")}
"""The kinds that start Pods as soon as they are written."""
_REFERENCES = {
    "configMap": "ConfigMap",
    "configMapRef": "ConfigMap",
    "configMapKeyRef": "ConfigMap",
    "secret": "Secret",
    "secretRef": "Secret",
    "secretKeyRef": "Secret",
    "nodePublishSecretRef": "Secret",
    "azureFile": "Secret",
    "imagePullSecrets": "Secret",
}
_CLASSES = (
    ("scheduling.k8s.io", "PriorityClass", "priorityClassName"),
    ("node.k8s.io", "RuntimeClass", "runtimeClassName"),
)


def configuration_used_by(obj: Json) -> frozenset[str]:
    """Returns `ConfigMap/name` and `Secret/name` for each one that the Pod template names in its own namespace."""
    if group_kind_of(obj) not in ROLLING_KINDS:
        return frozenset()
    return frozenset(_references(dig(obj, "spec", "template", "spec"), ""))


def needed_by_pods(obj: Json) -> list[ObjectId]:
    """Returns the objects without which the Pods of this workload do not start."""
    if group_kind_of(obj) not in POD_KINDS:
        return []
    pod = dig(obj, "spec") if obj["kind"] == "Pod" else dig(obj, "spec", "template", "spec")
    named = [tuple(reference.split("/", 1)) for reference in _references(pod, "", with_optional=False)]
    named.append(("ServiceAccount", dig(pod, "serviceAccountName") or dig(pod, "serviceAccount")))
    if isinstance(volumes := dig(pod, "volumes"), list):
        named += [("PersistentVolumeClaim", dig(volume, "persistentVolumeClaim", "claimName")) for volume in volumes]
    needed = [ObjectId("", kind, obj["metadata"].get("namespace", ""), str(name)) for kind, name in named if name]
    for group, kind, field in _CLASSES:
        if name := dig(pod, field):
            needed.append(ObjectId(group, kind, "", str(name)))
    return needed


def _references(value: Any, key: str, *, with_optional: bool = True) -> Iterator[str]:
    if isinstance(value, list):
        for item in value:
            yield from _references(item, key, with_optional=with_optional)
    elif isinstance(value, dict) and (with_optional or not value.get("optional")):
        if key in _REFERENCES and (name := value.get("name") or value.get("secretName")):
            yield f"{_REFERENCES[key]}/{name}"
        for inner_key, inner in value.items():
            if isinstance(inner, dict | list):
                yield from _references(inner, inner_key, with_optional=with_optional)


def scaled_by(autoscaler: Json) -> ObjectId:
    """Returns the target of a HorizontalPodAutoscaler."""
    target = dig(autoscaler, "spec", "scaleTargetRef")
    group = group_of(str(dig(target, "apiVersion") or "apps/v1"))
    namespace = autoscaler["metadata"].get("namespace", "")
    return ObjectId(group, str(dig(target, "kind")), namespace, str(dig(target, "name")))
