"""Flux's objects, and what `gitopsd import flux` makes of them."""

import itertools
import json
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

import yaml

from gitopsd.config.flux.working_copy import LocalSource
from gitopsd.core.spec.settings import Settings
from gitopsd.importers import printing
from gitopsd.importers.flux import convert
from gitopsd.importers.reading import ObjectReader
from tests.support import objects

URL = "https://git.example.com/fleet.git"
_VERSIONS = {
    "Kustomization": "kustomize.toolkit.fluxcd.io/v1",
    "HelmRelease": "helm.toolkit.fluxcd.io/v2",
    "Provider": "notification.toolkit.fluxcd.io/v1beta3",
    "Alert": "notification.toolkit.fluxcd.io/v1beta3",
    "ArtifactGenerator": "source.extensions.fluxcd.io/v1beta1",
}


def flux(kind, name, namespace="flux-system", labels=None, **spec):
    version = _VERSIONS.get(kind, "source.toolkit.fluxcd.io/v1")
    return objects.manifest(version, kind, name, namespace=namespace, labels=labels, spec=spec)


def git(name="flux-system", **spec):
    return flux("GitRepository", name, **{"url": URL, "interval": "1m", "ref": {"branch": "main"}} | spec)


def kustomization(name, **spec):
    source = {"kind": "GitRepository", "name": "flux-system", "namespace": "flux-system"}
    return flux("Kustomization", name, **{"interval": "10m", "prune": True, "sourceRef": source} | spec)


def charts(**spec):
    return flux("HelmRepository", "charts", **{"url": "https://charts.example.com", "interval": "1h"} | spec)


def release(name="web", template=None, **spec):
    source = {"kind": "HelmRepository", "name": "charts", "namespace": "flux-system"}
    chart = {} if "chartRef" in spec else {"chart": {"spec": {"chart": "web", "sourceRef": source} | (template or {})}}
    return flux("HelmRelease", name, **{"interval": "10m"} | chart | spec)


def applied_by(parent):
    return {"kustomize.toolkit.fluxcd.io/name": parent, "kustomize.toolkit.fluxcd.io/namespace": "flux-system"}


def write(root, files):
    for name, content in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(content if isinstance(content, str) else yaml.safe_dump_all(content))
    return root


@dataclass
class Imported:
    report: dict
    text: str
    is_complete: bool

    def spec(self, name, kind="App"):
        [spec] = [d["spec"] for d in self.report["documents"] if (d["kind"], d["metadata"]["name"]) == (kind, name)]
        return spec

    def names(self, kind="App"):
        return [d["metadata"]["name"] for d in self.report["documents"] if d["kind"] == kind]

    def needs(self, name):
        return sorted(need["name"] for need in self.spec(name).get("dependsOn", ()))

    @property
    def lost(self):
        return {(one["name"], loss["field"]) for one in self.report["objects"] for loss in one["lost"]}

    @property
    def unseen(self):
        return {one["name"]: one["unseen"] for one in self.report["objects"] if one["unseen"]}

    @property
    def header(self):
        """Its entries, each on one line."""
        lines = itertools.takewhile(lambda line: line.startswith("#"), self.text.splitlines(keepends=True))
        return [line.removeprefix("# ") for line in "".join(lines).replace("\n#   ", " ").splitlines()]


def imported(path, namespace="", kubeconfig=None, local_sources=()):
    settings = Settings("gitopsd-system", Path("unused"), kubeconfig and str(kubeconfig), None, 4)
    result = convert(ObjectReader(settings, path, namespace, tuple(map(LocalSource.parse, local_sources))))
    result.finish()
    return Imported(json.loads(json.dumps(printing.as_json(result))), printing.as_yaml(result), result.is_complete)


def gitopsd(*arguments, stdin=b""):
    return subprocess.run([sys.executable, "-m", "gitopsd", *map(str, arguments)], input=stdin, capture_output=True)
