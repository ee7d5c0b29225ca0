"""The names of objects, Sources and Apps, and the labels that tie an object to its App."""

from collections.abc import Collection
from typing import Any, NamedTuple

from gitopsd.core.errors import GitopsdError, NotFoundError
from gitopsd.core.reason import Reason
from gitopsd.core.text import listed

Json = dict[str, Any]

FIELD_MANAGER = "gitopsd"
SHARD_LABEL = "gitopsd.dev/shard"
APP_LABEL = "gitopsd.dev/app"
APP_NAMESPACE_LABEL = "gitopsd.dev/app-namespace"
INSTALLATION_LABEL = "gitopsd.dev/installation"
OWNER_LABELS = (APP_LABEL, APP_NAMESPACE_LABEL, INSTALLATION_LABEL)


class Key(NamedTuple):
    """Names a Source or an App."""

    namespace: str
    name: str

    def __str__(self) -> str:
        return f"{self.namespace}/{self.name}"


class ObjectId(NamedTuple):
    """An object's identity. It has no version, since every version of a kind shows the same objects."""

    group: str
    kind: str
    namespace: str
    name: str

    @property
    def group_kind(self) -> tuple[str, str]:
        return self.group, self.kind

    def __str__(self) -> str:
        return "/".join(part for part in (self.kind, self.namespace, self.name) if part)


class Owner(NamedTuple):
    """The App that an object's labels name, and the installation of gitopsd that it belongs to."""

    app: Key
    installation: str

    def owns(self, labelled: "Owner | None") -> bool:
        """Whether an object with these labels belongs to this App. One that names no installation matches any."""
        return labelled is not None and labelled.app == self.app and labelled.installation in ("", self.installation)

    def labels(self) -> dict[str, str]:
        """Returns the labels that every object of this App gets."""
        labels = {APP_LABEL: self.app.name, APP_NAMESPACE_LABEL: self.app.namespace}
        return {**labels, INSTALLATION_LABEL: self.installation} if self.installation else labels


NAMESPACE = ("", "Namespace")
SECRET = ("", "Secret")
CONFIG_MAP = ("", "ConfigMap")
CRD = ("apiextensions.k8s.io", "CustomResourceDefinition")
HPA = ("autoscaling", "HorizontalPodAutoscaler")
JOB = ("batch", "Job")
POD = ("", "Pod")
VOLUMES = (("", "PersistentVolumeClaim"), ("", "PersistentVolume"))
APP_KINDS = (
    ("gitopsd.dev", "App"),
    ("gitopsd.dev", "AppSet"),
    ("kustomize.toolkit.fluxcd.io", "Kustomization"),
    ("helm.toolkit.fluxcd.io", "HelmRelease"),
)
"""The custom resources whose deletion removes Apps."""


def group_of(api_version: str) -> str:
    return api_version.rpartition("/")[0]


def group_kind_of(obj: Json) -> tuple[str, str]:
    return group_of(obj["apiVersion"]), obj["kind"]


def id_of(obj: Json) -> ObjectId:
    metadata = obj["metadata"]
    return ObjectId(group_of(obj["apiVersion"]), obj["kind"], metadata.get("namespace") or "", metadata["name"])


def owner_of(obj: Json) -> Owner | None:
    labels = obj["metadata"].get("labels") or {}
    if APP_LABEL not in labels:
        return None
    return Owner(Key(labels.get(APP_NAMESPACE_LABEL, ""), labels[APP_LABEL]), labels.get(INSTALLATION_LABEL, ""))


def select_named(name: str, among: Collection[ObjectId], what: str) -> ObjectId:
    """Finds the one object that a person means by KIND[.GROUP]/[NAMESPACE/]NAME. `what` says what `among` are."""
    kind, *place = name.split("/")
    if len(place) not in (1, 2) or not all((kind, *place)):
        raise GitopsdError(f"{name!r} is neither KIND/NAME nor KIND/NAMESPACE/NAME", reason=Reason.BAD_REQUEST)
    found = sorted(
        one
        for one in among
        if kind.lower() in (one.kind.lower(), f"{one.kind}.{one.group}".lower())
        and place in ([one.name], [one.namespace, one.name])
    )
    if not found:
        raise NotFoundError(f"{name!r} is not among {what}")
    if len(found) > 1:
        message = f"{name!r} fits {listed(found)}; name it as KIND[.GROUP]/NAMESPACE/NAME"
        raise GitopsdError(message, reason=Reason.BAD_REQUEST)
    return found[0]


def dig(value: Any, *names: str) -> Any:
    """Returns the value under nested keys, or None where the object has another shape."""
    for name in names:
        if not isinstance(value, dict):
            return None
        value = value.get(name)
    return value


def shard_title(shard: str) -> str:
    """Names a shard in a message."""
    return f"the shard {shard}" if shard else "the default shard"
