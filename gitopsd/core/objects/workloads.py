"""Finds the ConfigMaps and Secrets that a workload's Pods read, and the object that an autoscaler scales."""

from collections.abc import Iterator
from typing import Any

from gitopsd.core.objects.identity import Json, ObjectId, dig, group_kind_of, group_of

ROLLING_KINDS = frozenset({("apps", "Deployment"), ("apps", "StatefulSet"), ("apps", "DaemonSet")})
"""The workloads that replace their Pods when the template changes."""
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


def configuration_used_by(obj: Json) -> frozenset[str]:
    """Returns `ConfigMap/name` and `Secret/name` for each one that the Pod template names in its own namespace."""
    if group_kind_of(obj) not in ROLLING_KINDS:
        return frozenset()
    return frozenset(_references(dig(obj, "spec", "template", "spec"), ""))


def _references(value: Any, key: str) -> Iterator[str]:
    if isinstance(value, list):
        for item in value:
            yield from _references(item, key)
    elif isinstance(value, dict):
        if key in _REFERENCES and (name := value.get("name") or value.get("secretName")):
            yield f"{_REFERENCES[key]}/{name}"
        for inner_key, inner in value.items():
            if isinstance(inner, dict | list):
                yield from _references(inner, inner_key)


def scaled_by(autoscaler: Json) -> ObjectId:
    """Returns the target of a HorizontalPodAutoscaler."""
    target = dig(autoscaler, "spec", "scaleTargetRef")
    group = group_of(str(dig(target, "apiVersion") or "apps/v1"))
    namespace = autoscaler["metadata"].get("namespace", "")
    return ObjectId(group, str(dig(target, "kind")), namespace, str(dig(target, "name")))
