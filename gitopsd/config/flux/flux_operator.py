"""Works out what the Flux Operator makes of a FluxInstance. None of that is in Git, so a working copy lacks it."""

import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass

from gitopsd.config.flux.installation import BOOTSTRAP, Flags
from gitopsd.core.objects.flux import CONTROLLERS, GROUPS, NAMESPACE_FLAG, VERSION_FLAG
from gitopsd.core.objects.identity import Json, dig
from gitopsd.core.syntax.yaml.reader import YamlError, read_documents

_FLAG = re.compile(r"""(?:value:|^\s*-)\s+["']?(--[a-z][^\s"']*)""", re.MULTILINE)
_NAMES = re.compile(r"[a-z-]+")
_VERSION = re.compile(r"v?[0-9]+\.[0-9]+")
_APPLIERS = ("kustomize-controller", "helm-controller")


@dataclass(frozen=True)
class Instance:
    """A FluxInstance, or the values from which the chart `flux-instance` makes one."""

    spec: Json
    namespace: str

    @classmethod
    def among(cls, bodies: Iterable[Json]) -> "Instance | None":
        for body in bodies:
            for spec in _specs_in(body):
                if isinstance(dig(spec, "sync", "url"), str) or (body["kind"] == "FluxInstance" and spec):
                    return cls(spec, dig(body, "metadata", "namespace") or BOOTSTRAP.namespace)
        return None

    def root_objects(self) -> list[Json]:
        """Returns the source and the Kustomization that `sync` stands for, before `root_patches`."""
        sync = self.spec.get("sync")
        if not isinstance(sync, dict) or (kind := sync.get("kind", "GitRepository")) not in (
            "GitRepository",
            "OCIRepository",
            "Bucket",
        ):
            return []
        url, ref = sync.get("url"), sync.get("ref", "refs/heads/main")
        metadata = {"namespace": self.namespace, "name": str(sync.get("name") or self.namespace)}
        if kind == "Bucket":
            source = {"endpoint": url, "bucketName": ref}
        else:
            source = {"url": url, "ref": {"name" if kind == "GitRepository" else "tag": ref}}
        source["interval"] = sync.get("interval", "1m")
        if sync.get("provider"):
            source["provider"] = sync["provider"]
        if sync.get("pullSecret"):
            source["secretRef"] = {"name": sync["pullSecret"]}
        root = {"interval": "10m", "prune": True, "path": sync.get("path") or "."}
        root["sourceRef"] = {"kind": kind, "name": metadata["name"]}
        if self._is_multitenant:
            root["serviceAccountName"] = "kustomize-controller"
        return [
            {"apiVersion": f"{GROUPS[one]}/v1", "kind": one, "metadata": dict(metadata), "spec": spec}
            for one, spec in ((kind, source), ("Kustomization", root))
        ]

    def root_patches(self) -> list[Json]:
        return [patch for patch in self._patches() if str(dig(patch, "target", "kind")) in GROUPS]

    def flags(self) -> Flags:
        """Returns the arguments that the instance gives to controllers which it picks by name, or to all of them."""
        # A range such as 2.x tells no version.
        version = _VERSION.match(str(dig(self.spec, "distribution", "version")))
        usual = [f"{VERSION_FLAG}={version[0] if version else ''}", f"{NAMESPACE_FLAG}={self.namespace}"]
        given = {controller: list(usual) for controller in CONTROLLERS}
        if self._is_multitenant:
            account = dig(self.spec, "cluster", "tenantDefaultServiceAccount") or "default"
            for controller in (*_APPLIERS, "notification-controller", "source-watcher"):
                given[controller].append("--no-cross-namespace-refs=true")
            for controller in _APPLIERS:
                given[controller].append(f"--default-service-account={account}")
            given["kustomize-controller"].append("--no-remote-bases=true")
        for patch in self._patches():
            if dig(patch, "target", "kind") == "Deployment":
                names = _NAMES.findall(str(dig(patch, "target", "name") or "")) or CONTROLLERS
                for controller in given.keys() & set(names):
                    given[controller] += _FLAG.findall(str(patch.get("patch")))
        return Flags({controller: tuple(words) for controller, words in given.items()})

    @property
    def _is_multitenant(self) -> bool:
        return dig(self.spec, "cluster", "multitenant") is True

    def _patches(self) -> list[Json]:
        patches = dig(self.spec, "kustomize", "patches")
        return [patch for patch in patches if isinstance(patch, dict)] if isinstance(patches, list) else []


def _specs_in(body: Json) -> Iterator[Json]:
    """Yields what may be an instance's spec: the chart's values are inline, or in a ConfigMap."""
    found = []
    if body["kind"] == "FluxInstance":
        found.append(body.get("spec"))
    elif body["kind"] == "HelmRelease" and not dig(body, "spec", "kubeConfig"):
        found.append(dig(body, "spec", "values", "instance"))
    elif body["kind"] == "ConfigMap" and "instance:" in (text := str(dig(body, "data", "values.yaml"))):
        with suppress(YamlError):
            found += [dig(document.value, "instance") for document in read_documents(text.encode())]
    yield from (spec for spec in found if isinstance(spec, dict))
