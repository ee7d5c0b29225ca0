"""Argo CD's objects, and their import."""

from pathlib import Path

import yaml

from gitopsd.config.documents import ConfigText, read_configuration
from gitopsd.core.spec.settings import Settings
from gitopsd.importers import argocd, printing
from gitopsd.importers.reading import ObjectReader
from tests.support.repo import write_files

URL = "https://git.example.com/team/fleet.git"
HOME = "https://kubernetes.default.svc"


def argo(kind, name, spec, status=None, **metadata):
    metadata = {"name": name, "namespace": "argocd", **metadata}
    return {"apiVersion": "argoproj.io/v1alpha1", "kind": kind, "metadata": metadata, "spec": spec, "status": status}


def spec_of(source=None, **spec):
    sources = {} if "sources" in spec else {"source": {"repoURL": URL, "path": "app", **(source or {})}}
    return {"project": "default", "destination": {"server": HOME, "namespace": "shop"}, **sources, **spec}


def application(name="web", source=None, metadata=None, status=None, **spec):
    return argo("Application", name, spec_of(source, **spec), status, **(metadata or {}))


def application_set(generators, name, source=None, template=None, **spec):
    template = {"metadata": {"name": name}, "spec": spec_of(source, **(template or {}))}
    return argo("ApplicationSet", "many", {"generators": generators, "template": template, **spec})


def secret(name, secret_type, /, **data):
    metadata = {"name": name, "namespace": "argocd", "labels": {"argocd.argoproj.io/secret-type": secret_type}}
    return {"apiVersion": "v1", "kind": "Secret", "metadata": metadata, "stringData": data}


class Imported:
    def __init__(self, directory, *objects):
        write_files(directory, {"argo.yaml": list(objects)})
        self.result = argocd.convert(ObjectReader(Settings("state", Path("unused")), directory / "argo.yaml"))
        self.result.finish()
        self.text = printing.as_yaml(self.result)
        self.losses = printing.loss_lines(self.result)
        self.configuration = read_configuration([ConfigText("imported", self.text.encode())], "state")

    def specs(self, kind):
        documents = filter(None, yaml.safe_load_all(self.text))
        return {one["metadata"]["name"]: one["spec"] for one in documents if one["kind"] == kind}

    @property
    def spec(self):
        [spec] = self.specs("App").values()
        return spec

    @property
    def lost_fields(self):
        return sorted(line.split(": ")[1] for line in self.losses)
