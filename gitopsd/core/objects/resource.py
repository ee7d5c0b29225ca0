"""API resources: where a kind is served, and what it supports."""

from dataclasses import dataclass
from urllib.parse import quote

from gitopsd.core.objects.identity import group_of


@dataclass(frozen=True, slots=True)
class Resource:
    """One kind at one API version, as discovery describes it."""

    api_version: str
    kind: str
    plural: str
    namespaced: bool
    has_status: bool = False
    """Whether it has a status subresource, in which case a manifest's status means nothing."""
    scalable: bool = False
    """Whether it has a scale subresource."""
    verbs: frozenset[str] = frozenset()
    aliases: frozenset[str] = frozenset()
    """The names by which a user may refer to it on the command line."""

    @property
    def group(self) -> str:
        return group_of(self.api_version)

    def path(self, namespace: str = "", name: str = "") -> str:
        """Returns the URL path of the collection, or of one object if `name` is given."""
        scope = f"/namespaces/{quote(namespace, safe='')}" if namespace and self.namespaced else ""
        return f"{api_path(self.api_version)}{scope}/{self.plural}" + (f"/{quote(name, safe='')}" if name else "")


def api_path(api_version: str) -> str:
    return f"/apis/{quote(api_version)}" if "/" in api_version else f"/api/{quote(api_version)}"


NAMESPACES = Resource("v1", "Namespace", "namespaces", namespaced=False, has_status=True)
CONFIG_MAPS = Resource("v1", "ConfigMap", "configmaps", namespaced=True)
SECRETS = Resource("v1", "Secret", "secrets", namespaced=True)
EVENTS = Resource("v1", "Event", "events", namespaced=True)
DEPLOYMENTS = Resource("apps/v1", "Deployment", "deployments", namespaced=True, has_status=True)
AUTOSCALERS = Resource("autoscaling/v2", "HorizontalPodAutoscaler", "horizontalpodautoscalers", True, has_status=True)
CRDS = Resource("apiextensions.k8s.io/v1", "CustomResourceDefinition", "customresourcedefinitions", False, True)
