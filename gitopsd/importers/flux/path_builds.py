"""Builds a Kustomization's path from local files, to see what it holds. Nothing is decrypted or fetched."""

import base64
import json
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple, cast

from gitopsd.build import builder
from gitopsd.build.kustomize.scan import KUSTOMIZATION_FILES
from gitopsd.build.memory import BuildMemory, Reservation
from gitopsd.build.recipe import Budget, Rendering
from gitopsd.build.substitution.objects import substitute
from gitopsd.config.flux.installation import is_flux_object, is_part_of_flux
from gitopsd.config.tidying import tidy
from gitopsd.config.validation import validate
from gitopsd.core.errors import BuildError, GitopsdError
from gitopsd.core.fields.markers import markers_of
from gitopsd.core.objects.identity import Json, Key, dig
from gitopsd.core.render.artifact import Artifact, RevisionInfo, TreeEntry
from gitopsd.core.render.inputs import BuildInputs, Capabilities
from gitopsd.core.render.manifest import Build, Manifest
from gitopsd.core.spec.app import App
from gitopsd.core.syntax.yaml.reader import YamlError, read_documents
from gitopsd.core.syntax.yaml.writer import write_documents
from gitopsd.importers import image_markers

ENCRYPTED = base64.b64encode(b"encrypted by SOPS.").decode()
"""This stands in for each encrypted value. It is valid in a Secret's data too."""
ConfigMaps = Mapping[Key, Mapping[str, str]]

_CIPHERTEXT = re.compile(rb"ENC\[AES256_GCM,[^\]]*\]")
_VARIABLE = re.compile(r"\$\$|\$\{#?([A-Za-z_]\w*)")
_SECONDS = 300


class Applied(NamedTuple):
    """A manifest, with the Kustomization that applies it and what is known of its variables."""

    manifest: Manifest
    markers: image_markers.Markers
    parent: Key | None = None
    unknown: tuple[str, ...] = ()
    """The variables that were left in place."""
    unread: tuple[str, ...] = ()
    """The Secrets and ConfigMaps that those variables may come from."""

    @property
    def file(self) -> str:
        return re.sub(r":[0-9]+$", "", self.manifest.origin)

    @property
    def identity(self) -> tuple[object, ...]:
        return _identity(self.manifest.body)


@dataclass
class BuiltPath:
    """The part of one path's build that matters to an import."""

    objects: list[Applied] = field(default_factory=list)
    """Flux's objects, the objects of Flux itself, and ConfigMaps. None has its parent yet."""
    others: int = 0
    """How many more objects it has."""
    remotes: list[str] = field(default_factory=list)
    problem: str = ""
    has_encrypted_kinds: bool = False


class Plaintext:
    """An artifact whose SOPS files read as plain ones, with a stand-in for each encrypted value."""

    def __init__(self, whole: Artifact, *, tags_markers: bool = False) -> None:
        self.revision = whole.revision
        self.has_markers = False
        """Whether a file that was read has an image marker."""
        self._whole, self._tags_markers = whole, tags_markers

    def entry(self, path: str) -> TreeEntry | None:
        return self._whole.entry(path)

    def children(self, directory: str) -> Sequence[str]:
        return self._whole.children(directory)

    def read(self, path: str) -> bytes:
        data = self._whole.read(path)
        with_tags = image_markers.tagged(data)
        self.has_markers |= with_tags != data
        data, count = _CIPHERTEXT.subn(ENCRYPTED.encode(), with_tags if self._tags_markers else data)
        if not count:
            return data
        try:
            values = [document.value for document in read_documents(data)]
        except YamlError:
            return data
        if not all(isinstance(value, dict) for value in values):
            return data
        return write_documents({key: item for key, item in value.items() if key != "sops"} for value in values).encode()


class _EmptyBases:
    """Stands in for a remote repository: each directory that is asked for is there, with an empty kustomization."""

    revision = RevisionInfo("")
    _CONTENT = b"resources: []"

    def entry(self, path: str) -> TreeEntry | None:
        name = path.rpartition("/")[2]
        if name == KUSTOMIZATION_FILES[0]:
            return TreeEntry("file", "an empty base", len(self._CONTENT))
        return None if name in KUSTOMIZATION_FILES else TreeEntry("directory", "", 0)

    def children(self, directory: str) -> Sequence[str]:
        return KUSTOMIZATION_FILES[:1]

    def read(self, path: str) -> bytes:
        return self._CONTENT


@dataclass
class _OfflineInputs:
    """Build inputs with no cluster and no network. Each remote is noted and reads as empty, so the rest is seen."""

    remotes: list[str]
    has_cluster: bool = False

    def remote_commit(self, url: str, ref: str) -> Artifact:
        self.remotes.append(url)
        return _EmptyBases()

    def remote_file(self, url: str) -> bytes:
        self.remotes.append(url)
        return b""

    def chart(self, request: object) -> None:
        raise BuildError("an import fetches no chart")

    def capabilities(self) -> Capabilities:
        return Capabilities("")

    def schema(self, api_version: str, kind: str) -> None:
        return None


class PathBuilds:
    """Builds paths, and runs kustomize only once for the same files and fields."""

    def __init__(self) -> None:
        self._builds: dict[tuple[Artifact, str], BuiltPath] = {}

    def build(self, files: Artifact, fields: Json, namespace: str, config_maps: ConfigMaps) -> BuiltPath:
        """Builds an App with these fields."""
        spec = fields | {"sourceRef": {"name": "local"}, "kustomize": {"allowRemote": ["*"]}}
        document = tidy({"apiVersion": "gitopsd.dev/v1", "kind": "App", "metadata": {"name": "import"}, "spec": spec})
        app = validate(document, "default", ".")
        if not isinstance(app, App):
            return BuiltPath(problem="its fields are invalid")
        if (key := (files, json.dumps(spec | {"postBuild": None}))) not in self._builds:
            self._builds[key] = _unsubstituted(app, files)
        built = self._builds[key]
        try:
            return _substituted(built, app, namespace, config_maps) if app.spec.post_build else built
        except GitopsdError as error:
            return BuiltPath(remotes=built.remotes, problem=error.message)


def _unsubstituted(app: App, files: Artifact) -> BuiltPath:
    remotes: list[str] = []

    def manifests_of(artifact: Artifact) -> Sequence[Manifest]:
        def attempt(memory: Reservation) -> Build:
            return builder.unsubstituted(artifact, _rendering(app, remotes, memory))

        return BuildMemory.of_this_process(None).run(app.key, attempt, lambda: _SECONDS).manifests

    plain = Plaintext(files)
    try:
        manifests = manifests_of(plain)
        kept = [manifest for manifest in manifests if _matters(manifest.body)]
        tagged = manifests_of(Plaintext(files, tags_markers=True)) if kept and plain.has_markers else ()
    except GitopsdError as error:
        return BuiltPath(remotes=remotes, problem=error.message)
    twins = {_identity(manifest.body): manifest.body for manifest in tagged if _matters(manifest.body)}
    objects = [Applied(one, image_markers.markers_in(one.body, twins.get(_identity(one.body), {}))) for one in kept]
    has_encrypted_kinds = any(manifest.body["kind"] == ENCRYPTED for manifest in manifests)
    return BuiltPath(objects, len(manifests) - len(kept), remotes, has_encrypted_kinds=has_encrypted_kinds)


def _identity(body: Json) -> tuple[object, ...]:
    return body["kind"], dig(body, "metadata", "namespace"), body["metadata"]["name"]


def _matters(body: Json) -> bool:
    return is_flux_object(body) or is_part_of_flux(body) or body["kind"] == "ConfigMap"


def _rendering(app: App, remotes: list[str], memory: Reservation | None = None) -> Rendering:
    return Rendering(app, cast(BuildInputs, _OfflineInputs(remotes)), Budget(_SECONDS, memory), lookups=False)


def _substituted(built: BuiltPath, app: App, namespace: str, config_maps: ConfigMaps) -> BuiltPath:
    """Substitutes the variables that are known here, and leaves the others in place."""
    post_build = app.spec.post_build
    assert post_build is not None
    known, unread = dict[str, str](), list[str]()
    for reference in post_build.substitute_from:
        data = config_maps.get(Key(namespace, reference.name)) if reference.kind == "ConfigMap" else None
        known |= data or {}
        if data is None:
            unread.append(f"the {reference.kind} {namespace}/{reference.name}")
    known |= post_build.substitute
    # A variable that was left in place further up is no value here either.
    handed_down = {name for name, value in known.items() if "${" in value}
    known = {name: value for name, value in known.items() if name not in handed_down}
    objects = []
    for one in built.objects:
        manifest = one.manifest
        used = variables_in(manifest.body)
        unknown = sorted(used - known.keys() if unread else used & handed_down)
        variables = known | {name: f"${{{name}}}" for name in unknown}
        local = post_build.model_copy(update={"substitute": variables, "substitute_from": ()})
        spec = app.spec.model_copy(update={"post_build": local})
        try:
            [manifest] = substitute(Build((manifest,)), _rendering(app.model_copy(update={"spec": spec}), [])).manifests
        except BuildError:
            if is_flux_object(manifest.body):
                raise
        objects.append(one._replace(manifest=manifest, unknown=tuple(unknown), unread=tuple(unread)))
    return replace(built, objects=objects)


def variables_in(body: Json) -> set[str]:
    return set(_VARIABLE.findall(json.dumps(body))) - {""} if markers_of(body).substitutes else set()


def config_maps_in(manifests: Sequence[Manifest]) -> ConfigMaps:
    """Returns the data of the ConfigMaps, less those that have an encrypted value."""
    found = {}
    for body in (manifest.body for manifest in manifests if manifest.body["kind"] == "ConfigMap"):
        data = body.get("data") or {}
        if isinstance(data, dict) and ENCRYPTED not in json.dumps(data):
            key = Key(dig(body, "metadata", "namespace") or "", body["metadata"]["name"])
            found[key] = {name: str(value) for name, value in data.items()}
    return found
