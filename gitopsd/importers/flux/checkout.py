"""Builds a directory of a working copy, to find Flux's objects in it. Decrypts nothing and fetches nothing."""

import base64
import json
import re
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import cast

from gitopsd.build import builder
from gitopsd.build.recipe import Budget, Rendering
from gitopsd.build.substitution.objects import substitute
from gitopsd.config.validation import validate
from gitopsd.core.errors import BuildError, GitopsdError
from gitopsd.core.fields.markers import markers_of
from gitopsd.core.objects.identity import Json, Key, dig
from gitopsd.core.render.artifact import Artifact
from gitopsd.core.render.inputs import BuildInputs, Capabilities
from gitopsd.core.render.manifest import Build, Manifest
from gitopsd.core.spec.app import App
from gitopsd.core.syntax.yaml.reader import YamlError, read_documents
from gitopsd.core.syntax.yaml.writer import write_documents
from gitopsd.importers.flux.installation import is_flux_object, is_part_of_flux
from gitopsd.importers.tidying import tidy
from gitopsd.source.filtered import FilteredArtifact
from gitopsd.source.local import LocalArtifact

ENCRYPTED = base64.b64encode(b"encrypted by SOPS.").decode()
"""Stands for each encrypted value. It is valid in a Secret's data too."""
ConfigMaps = Mapping[Key, Mapping[str, str]]

_CIPHERTEXT = re.compile(rb"ENC\[AES256_GCM,[^\]]*\]")
_VARIABLE = re.compile(r"\$\$|\$\{#?([A-Za-z_]\w*)")
_SECONDS = 300


@dataclass
class Seen:
    """The part of a build that matters to an import."""

    manifests: list[Manifest] = field(default_factory=list)
    """Flux's objects, Flux itself, and ConfigMaps."""
    unknown: dict[int, list[str]] = field(default_factory=dict)
    """By position: the variables that were left in place."""
    unread: list[str] = field(default_factory=list)
    """The Secrets and ConfigMaps that those may come from."""
    remotes: list[str] = field(default_factory=list)
    problem: str = ""


class _WithoutCiphertext(LocalArtifact):
    def read(self, path: str) -> bytes:
        data, count = _CIPHERTEXT.subn(ENCRYPTED.encode(), super().read(path))
        if not count:
            return data
        try:
            values = [document.value for document in read_documents(data)]
        except YamlError:
            return data
        if not all(isinstance(value, dict) for value in values):
            return data
        return write_documents({key: item for key, item in value.items() if key != "sops"} for value in values).encode()


@dataclass
class _Nowhere:
    """An Outside with no cluster and no network."""

    remotes: list[str]
    has_cluster: bool = False

    def remote_commit(self, url: str, ref: str) -> Artifact:
        self.remotes.append(url)
        raise BuildError("an import fetches no remote base")

    def remote_file(self, url: str) -> bytes:
        self.remotes.append(url)
        return b""

    def chart(self, request: object) -> None:
        raise BuildError("an import fetches no chart")

    def capabilities(self) -> Capabilities:
        return Capabilities("")

    def schema(self, api_version: str, kind: str) -> None:
        return None


class Checkout:
    def __init__(self, root: Path) -> None:
        self._artifact = _WithoutCiphertext(root)
        self._builds: dict[str, Seen] = {}

    def build(self, fields: Json, namespace: str, ignore: str, config_maps: ConfigMaps) -> Seen:
        """`fields` are an App's."""
        spec = fields | {"sourceRef": {"name": "local"}, "kustomize": {"allowRemote": ["*"]}}
        document = tidy({"apiVersion": "gitopsd.dev/v1", "kind": "App", "metadata": {"name": "import"}, "spec": spec})
        app = validate(document, "default", ".")
        if not isinstance(app, App):
            return Seen(problem="its fields are invalid")
        if (key := json.dumps([spec, ignore])) not in self._builds:
            self._builds[key] = self._unsubstituted(app, ignore)
        seen = self._builds[key]
        try:
            return _substituted(seen, app, namespace, config_maps) if app.spec.post_build else seen
        except GitopsdError as error:
            return Seen(remotes=seen.remotes, problem=error.message)

    def _unsubstituted(self, app: App, ignore: str) -> Seen:
        seen = Seen()
        try:
            built = builder.unsubstituted(FilteredArtifact(self._artifact, ignore), _rendering(app, seen))
        except GitopsdError as error:
            return replace(seen, problem=error.message)
        return replace(seen, manifests=[manifest for manifest in built.manifests if _matters(manifest.body)])


def _matters(body: Json) -> bool:
    return is_flux_object(body) or is_part_of_flux(body) or body["kind"] == "ConfigMap"


def _rendering(app: App, seen: Seen) -> Rendering:
    return Rendering(app, cast(BuildInputs, _Nowhere(seen.remotes)), Budget(_SECONDS), lookups=False)


def _substituted(seen: Seen, app: App, namespace: str, config_maps: ConfigMaps) -> Seen:
    post_build = app.spec.post_build
    assert post_build is not None
    result, known = Seen(remotes=seen.remotes), dict[str, str]()
    for reference in post_build.substitute_from:
        data = config_maps.get(Key(namespace, reference.name)) if reference.kind == "ConfigMap" else None
        known |= data or {}
        result.unread += [f"the {reference.kind} {namespace}/{reference.name}"] if data is None else []
    known |= post_build.substitute
    # A variable that was left in place further up is no value here either.
    handed_down = {name for name, value in known.items() if "${" in value}
    known = {name: value for name, value in known.items() if name not in handed_down}
    for manifest in seen.manifests:
        used = set(_VARIABLE.findall(json.dumps(manifest.body))) if markers_of(manifest.body).substitutes else set()
        unknown = sorted(used - {""} - known.keys() if result.unread else used & handed_down)
        variables = known | {name: f"${{{name}}}" for name in unknown}
        local = post_build.model_copy(update={"substitute": variables, "substitute_from": ()})
        rendering = _rendering(app.model_copy(update={"spec": app.spec.model_copy(update={"post_build": local})}), seen)
        try:
            [manifest] = substitute(Build((manifest,)), rendering).manifests
        except BuildError:
            if is_flux_object(manifest.body):
                raise
        result.unknown[len(result.manifests)] = unknown
        result.manifests.append(manifest)
    return result


def config_maps_in(manifests: list[Manifest]) -> ConfigMaps:
    """Less those with values that are not known here."""
    found = {}
    for body in (manifest.body for manifest in manifests if manifest.body["kind"] == "ConfigMap"):
        data = body.get("data") or {}
        if isinstance(data, dict) and ENCRYPTED not in json.dumps(data):
            key = Key(dig(body, "metadata", "namespace") or "", body["metadata"]["name"])
            found[key] = {name: str(value) for name, value in data.items()}
    return found
