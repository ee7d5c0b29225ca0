"""The objects that every contender applies, four to an App, and their files."""

from collections.abc import Callable, Iterable, Mapping
from typing import Any, NamedTuple

import yaml

Json = dict[str, Any]
Files = Mapping[str, str]
Layout = Callable[[str, str], Files]
"""One App's files, from its name and its image's tag."""

NAMESPACE = "bench"
ROOT = "apps"
CHART = "chart"
FIRST_TAG = "1"
_IMAGE = "registry.example.com/web"
_SAMPLES = 9


class Kind(NamedTuple):
    api_version: str
    name: str
    resource: str

    @property
    def path(self) -> str:
        root = "apis" if "/" in self.api_version else "api"
        return f"/{root}/{self.api_version}/namespaces/{NAMESPACE}/{self.resource}"


ACCOUNT = Kind("v1", "ServiceAccount", "serviceaccounts")
SERVICE = Kind("v1", "Service", "services")
INGRESS = Kind("networking.k8s.io/v1", "Ingress", "ingresses")
DEPLOYMENT = Kind("apps/v1", "Deployment", "deployments")
KINDS = (ACCOUNT, SERVICE, INGRESS, DEPLOYMENT)


def app_names(objects: int) -> list[str]:
    return [f"app-{number:04}-web" for number in range(objects // len(KINDS))]


def sampled(apps: list[str]) -> list[str]:
    """Distinct Apps from all over the fleet: a place in the queue matters, and repeated edits look like a fight."""
    count = min(_SAMPLES, len(apps))
    return [apps[(2 * index + 1) * len(apps) // (2 * count)] for index in range(count)]


def image(tag: str) -> str:
    return f"{_IMAGE}:{tag}"


def image_of(deployment: Json) -> str:
    return str(deployment["spec"]["template"]["spec"]["containers"][0]["image"])


def objects_of(app: str, tag: str = FIRST_TAG) -> dict[Kind, Json]:
    backend = {"service": {"name": app, "port": {"name": "http"}}}
    route = {"path": "/", "pathType": "Prefix", "backend": backend}
    container = {
        "name": "web",
        "image": image(tag),
        "ports": [{"name": "http", "containerPort": 8080}],
        "resources": {"requests": {"cpu": "100m", "memory": "64Mi"}},
    }
    pod = {"metadata": {"labels": {"app": app}}, "spec": {"serviceAccountName": app, "containers": [container]}}
    port = {"name": "http", "port": 80, "targetPort": "http"}
    bodies: dict[Kind, Json] = {
        ACCOUNT: {},
        SERVICE: {"spec": {"clusterIP": "None", "selector": {"app": app}, "ports": [port]}},
        INGRESS: {"spec": {"rules": [{"host": f"{app}.example.com", "http": {"paths": [route]}}]}},
        DEPLOYMENT: {"spec": {"replicas": 1, "selector": {"matchLabels": {"app": app}}, "template": pod}},
    }
    return {
        kind: {
            "apiVersion": kind.api_version,
            "kind": kind.name,
            "metadata": {"name": app, "namespace": NAMESPACE, "labels": {"app": app}},
            **body,
        }
        for kind, body in bodies.items()
    }


def to_yaml(documents: Iterable[Json]) -> str:
    return yaml.dump_all(documents, Dumper=yaml.CSafeDumper, sort_keys=False)


def plain(app: str, tag: str) -> Files:
    return {f"{ROOT}/{app}/objects.yaml": to_yaml(objects_of(app, tag).values())}


def shared_base() -> Files:
    return {
        "base/objects.yaml": to_yaml(objects_of("web").values()),
        "base/kustomization.yaml": to_yaml([{"resources": ["objects.yaml"]}]),
    }


def overlay(app: str, tag: str) -> Files:
    """On `shared_base`, it builds the same objects as `plain`."""
    host = [{"op": "replace", "path": "/spec/rules/0/host", "value": f"{app}.example.com"}]
    kustomization = {
        "resources": ["../../base"],
        "namePrefix": app.removesuffix("web"),
        "labels": [{"pairs": {"app": app}, "includeSelectors": True}],
        "images": [{"name": _IMAGE, "newTag": tag}],
        "patches": [{"target": {"kind": INGRESS.name}, "patch": yaml.safe_dump(host)}],
    }
    return {f"{ROOT}/{app}/kustomization.yaml": to_yaml([kustomization])}


def chart() -> Files:
    """Each release of it has the objects of the App of its name."""
    templates = objects_of("{{ .Release.Name }}", "{{ .Values.tag }}")
    return {
        f"{CHART}/Chart.yaml": to_yaml([{"apiVersion": "v2", "name": "web", "version": "1.0.0"}]),
        f"{CHART}/values.yaml": to_yaml([{"tag": FIRST_TAG}]),
        **{f"{CHART}/templates/{kind.resource}.yaml": to_yaml([body]) for kind, body in templates.items()},
    }


def files_of(apps: Iterable[str], layout: Layout = plain) -> Files:
    return {path: text for app in apps for path, text in layout(app, FIRST_TAG).items()}
