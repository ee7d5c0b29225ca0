"""The names that Flux uses, and those that its resources have as our documents."""

import hashlib
import re

from gitopsd.core.objects.identity import Json, Key, ObjectId, dig

SOURCE_KINDS = ("GitRepository", "HelmRepository", "OCIRepository", "HelmChart", "Bucket", "ExternalArtifact")
GROUPS = {
    **dict.fromkeys(SOURCE_KINDS, "source.toolkit.fluxcd.io"),
    "ArtifactGenerator": "source.extensions.fluxcd.io",
    "Kustomization": "kustomize.toolkit.fluxcd.io",
    "HelmRelease": "helm.toolkit.fluxcd.io",
    **dict.fromkeys(("Provider", "Alert", "Receiver"), "notification.toolkit.fluxcd.io"),
}
"""The API group of each kind that `--flux` follows."""
CONTROLLERS = (
    "source-controller",
    "source-watcher",
    "kustomize-controller",
    "helm-controller",
    "notification-controller",
)
"""The controllers that `--flux` replaces. The image controllers are not among them."""
LOCKDOWN_FLAGS = ("--default-service-account", "--no-cross-namespace-refs", "--no-remote-bases")
MANAGERS = {
    "helm.toolkit.fluxcd.io/name": "helm-controller",
    "kustomize.toolkit.fluxcd.io/name": "kustomize-controller",
}
"""The field manager of the objects that have each label."""
VERSION_FLAG, NAMESPACE_FLAG = "--flux-version", "--flux-namespace"
FINALIZER = "finalizers.fluxcd.io"
GENERATOR_FINALIZER = "source.extensions.fluxcd.io/finalizer"
REQUESTED_AT = "reconcile.fluxcd.io/requestedAt"
PART_OF = "app.kubernetes.io/part-of"

_DOCUMENTS = {
    "Kustomization": ("App", ""),
    "HelmRelease": ("App", ".hr"),
    "GitRepository": ("Source", ""),
    "OCIRepository": ("Source", ".oci"),
    "Bucket": ("Source", ".bucket"),
    "ExternalArtifact": ("Source", ".artifact"),
    "HelmChart": ("Source", ".chart"),
    "HelmRepository": ("Source", ".helm"),
    "Alert": ("Notifier", ""),
}
_SUFFIXES = tuple(suffix for _, suffix in _DOCUMENTS.values() if suffix)
_LONGEST_NAME = 63
_HASHED = re.compile(r".*-[0-9a-f]{16}")


def document_name(kind: str, key: Key) -> tuple[str, Key]:
    """Returns the kind and key of the document that a resource becomes. A kind that becomes none keeps its own.

    Inventories are stored under these names, so the rule can never change. It rests on no other resource, and gives
    no two resources one name.
    """
    if kind not in _DOCUMENTS:
        return kind, key
    ours, suffix = _DOCUMENTS[kind]
    name = key.name
    if len(name + suffix) > _LONGEST_NAME or name.endswith(_SUFFIXES) or _HASHED.fullmatch(name):
        digest = hashlib.sha256(name.encode()).hexdigest()[:16]
        name = f"{name[: _LONGEST_NAME - len(suffix) - len(digest) - 1].rstrip('-.')}-{digest}"
    return ours, Key(key.namespace, name + suffix)


def owner_labels(resource: ObjectId) -> dict[str, str]:
    """Returns the labels that Flux puts on the objects of a Kustomization or a HelmRelease."""
    return {f"{resource.group}/name": resource.name, f"{resource.group}/namespace": resource.namespace}


def inventory_id(object_id: ObjectId) -> str:
    """Spells an object as `status.inventory` does."""
    name = object_id.name.replace(":", "__") if object_id.group == "rbac.authorization.k8s.io" else object_id.name
    return "_".join((object_id.namespace, name, object_id.group, object_id.kind))


def parse_inventory_id(text: str) -> ObjectId | None:
    """Returns None for a text that is no such id."""
    namespace, _, rest = text.partition("_")
    parts = rest.rsplit("_", 2)
    if len(parts) != 3 or not (parts[0] and parts[2]):
        return None
    return ObjectId(parts[1], parts[2], namespace, parts[0].replace("__", ":"))


def inventory_of(status: Json) -> dict[ObjectId, str]:
    """Returns the objects that a resource's status lists, with their API versions."""
    entries = ((parse_inventory_id(entry["id"]), entry["v"]) for entry in dig(status, "inventory", "entries") or ())
    return {found: f"{found.group}/{version}".lstrip("/") for found, version in entries if found is not None}


def arguments_of(deployment: Json) -> tuple[str, ...]:
    """Returns a controller's arguments, after two made-up ones that give its version and its namespace."""
    version = dig(deployment, "metadata", "labels", "app.kubernetes.io/version") or ""
    namespace = dig(deployment, "metadata", "namespace") or ""
    containers = dig(deployment, "spec", "template", "spec", "containers") or ()
    given = (str(word) for container in containers for word in dig(container, "args") or ())
    return f"{VERSION_FLAG}={version}", f"{NAMESPACE_FLAG}={namespace}", *given
