"""Finds Flux's objects in a working copy, as Flux would.

It builds a cluster's directory, and then the path of each Kustomization that turns up. Nothing is decrypted or fetched.
"""

import base64
import json
import re
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import NamedTuple, cast

from gitopsd.build import builder
from gitopsd.build.helm.scan import ChartScan
from gitopsd.build.memory import BuildMemory, Reservation
from gitopsd.build.recipe import Budget, Rendering
from gitopsd.build.substitution.objects import substitute
from gitopsd.build.tree import Tree, join
from gitopsd.config.explain import shown
from gitopsd.config.flux.charts import chart_of
from gitopsd.config.flux.installation import (
    BOOTSTRAP,
    IS_ENCRYPTED,
    PARENT_NAME,
    PARENT_NAMESPACE,
    Flags,
    FluxInstallation,
    PathContents,
    is_flux_object,
    is_part_of_flux,
)
from gitopsd.config.flux.kustomizations import build_fields
from gitopsd.config.flux.sources import locate
from gitopsd.config.input_object import InputObject, UnmappableError
from gitopsd.config.tidying import tidy
from gitopsd.config.validation import validate
from gitopsd.core.errors import BuildError, ConfigError, GitopsdError
from gitopsd.core.fields.markers import markers_of
from gitopsd.core.objects.identity import Json, Key, dig
from gitopsd.core.render.artifact import Artifact
from gitopsd.core.render.inputs import BuildInputs, Capabilities
from gitopsd.core.render.manifest import Build, Manifest
from gitopsd.core.spec.app import App
from gitopsd.core.syntax.git_url import repository_identity
from gitopsd.core.syntax.yaml.reader import YamlError, read_documents
from gitopsd.core.syntax.yaml.writer import write_documents
from gitopsd.importers.reading import distinct
from gitopsd.source.filtered import FilteredArtifact
from gitopsd.source.local import LocalArtifact

_ENCRYPTED = base64.b64encode(b"encrypted by SOPS.").decode()
"""This stands in for each encrypted value. It is valid in a Secret's data too."""
ConfigMaps = Mapping[Key, Mapping[str, str]]

_CIPHERTEXT = re.compile(rb"ENC\[AES256_GCM,[^\]]*\]")
_VARIABLE = re.compile(r"\$\$|\$\{#?([A-Za-z_]\w*)")
_SECONDS = 300

_MOST_ROUNDS = 30


class _Applied(NamedTuple):
    """A manifest, with the Kustomization that applies it and what is known of its variables."""

    manifest: Manifest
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
        body = self.manifest.body
        return body["kind"], dig(body, "metadata", "namespace"), body["metadata"]["name"]


@dataclass
class _BuiltPath:
    """The part of one path's build that matters to an import."""

    objects: list[_Applied] = field(default_factory=list)
    """Flux's objects, the objects of Flux itself, and ConfigMaps. None has its parent yet."""
    remotes: list[str] = field(default_factory=list)
    problem: str = ""


class _WithoutCiphertext(LocalArtifact):
    """A working copy whose SOPS files read as plain ones, with a stand-in for each encrypted value."""

    def read(self, path: str) -> bytes:
        data, count = _CIPHERTEXT.subn(_ENCRYPTED.encode(), super().read(path))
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
class _OfflineInputs:
    """Build inputs with no cluster and no network. They note the remotes that a build asked for."""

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


class _Checkout:
    """Builds paths of a working copy, each only once."""

    def __init__(self, root: Path) -> None:
        self._artifact = _WithoutCiphertext(root)
        self._builds: dict[str, _BuiltPath] = {}

    def build(self, fields: Json, namespace: str, ignore: str, config_maps: ConfigMaps) -> _BuiltPath:
        """Builds an App with these fields. `ignore` holds the rules of its GitRepository."""
        spec = fields | {"sourceRef": {"name": "local"}, "kustomize": {"allowRemote": ["*"]}}
        document = tidy({"apiVersion": "gitopsd.dev/v1", "kind": "App", "metadata": {"name": "import"}, "spec": spec})
        app = validate(document, "default", ".")
        if not isinstance(app, App):
            return _BuiltPath(problem="its fields are invalid")
        if (key := json.dumps([spec, ignore])) not in self._builds:
            self._builds[key] = self._unsubstituted(app, ignore)
        built = self._builds[key]
        try:
            return _substituted(built, app, namespace, config_maps) if app.spec.post_build else built
        except GitopsdError as error:
            return _BuiltPath(remotes=built.remotes, problem=error.message)

    def dependencies_of(self, path: str) -> list[str]:
        """Returns the repositories that a chart's dependencies would be fetched from. Raises BuildError."""
        tree = Tree(self._artifact)
        found, scan = tree.find(join("", path.lstrip("/"))), ChartScan(tree)
        if found is None:
            raise BuildError(f"there is no chart at {shown(path)}")
        # A packaged chart holds its dependencies.
        if found.is_directory:
            scan.add_chart(found.path)
        return [dependency.repository for _, dependency in scan.remote]

    def _unsubstituted(self, app: App, ignore: str) -> _BuiltPath:
        built = _BuiltPath()

        def attempt(memory: Reservation) -> Build:
            return builder.unsubstituted(FilteredArtifact(self._artifact, ignore), _rendering(app, built, memory))

        try:
            build = BuildMemory.of_this_process(None).run(app.key, attempt, lambda: _SECONDS)
        except GitopsdError as error:
            return replace(built, problem=error.message)
        return replace(built, objects=[_Applied(manifest) for manifest in build.manifests if _matters(manifest.body)])


def _matters(body: Json) -> bool:
    return is_flux_object(body) or is_part_of_flux(body) or body["kind"] == "ConfigMap"


def _rendering(app: App, built: _BuiltPath, memory: Reservation | None = None) -> Rendering:
    return Rendering(app, cast(BuildInputs, _OfflineInputs(built.remotes)), Budget(_SECONDS, memory), lookups=False)


def _substituted(built: _BuiltPath, app: App, namespace: str, config_maps: ConfigMaps) -> _BuiltPath:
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
    for manifest in (one.manifest for one in built.objects):
        used = set(_VARIABLE.findall(json.dumps(manifest.body))) if markers_of(manifest.body).substitutes else set()
        unknown = sorted(used - {""} - known.keys() if unread else used & handed_down)
        variables = known | {name: f"${{{name}}}" for name in unknown}
        local = post_build.model_copy(update={"substitute": variables, "substitute_from": ()})
        spec = app.spec.model_copy(update={"post_build": local})
        rendering = _rendering(app.model_copy(update={"spec": spec}), built)
        try:
            [manifest] = substitute(Build((manifest,)), rendering).manifests
        except BuildError:
            if is_flux_object(manifest.body):
                raise
        objects.append(_Applied(manifest, None, tuple(unknown), tuple(unread)))
    return _BuiltPath(objects, built.remotes)


def _config_maps_in(manifests: list[Manifest]) -> ConfigMaps:
    """Returns the data of the ConfigMaps, less those that have an encrypted value."""
    found = {}
    for body in (manifest.body for manifest in manifests if manifest.body["kind"] == "ConfigMap"):
        data = body.get("data") or {}
        if isinstance(data, dict) and _ENCRYPTED not in json.dumps(data):
            key = Key(dig(body, "metadata", "namespace") or "", body["metadata"]["name"])
            found[key] = {name: str(value) for name, value in data.items()}
    return found


def read_checkout(given: Path, default_namespace: str) -> FluxInstallation:
    directory = _one_cluster(given)
    installation = _CheckoutReader(directory.resolve(), default_namespace).run()
    if directory != given:
        installation.notes.append(f"Only {directory} was read, with what its Kustomizations lead to.")
    return installation


def _one_cluster(directory: Path) -> Path:
    """Returns the directory of the only cluster at or below this one. Raises ConfigError if there are several."""
    if any((directory / name).exists() for name in ("flux-system", "kustomization.yaml")):
        return directory
    holder = directory if directory.resolve().name == "clusters" else directory / "clusters"
    clusters = sorted({sync.parent.parent for sync in directory.rglob("gotk-sync.yaml")} - {directory.parent})
    candidates = sorted(holder.iterdir()) if holder.is_dir() else []
    for below in candidates:
        if below.is_dir() and not below.name.startswith(".") and not any(c.is_relative_to(below) for c in clusters):
            clusters.append(below)
    if len(clusters) > 1:
        raise ConfigError(f"{directory} holds several clusters; import one of {', '.join(map(str, sorted(clusters)))}")
    return clusters[0] if clusters else directory


class _CheckoutReader:
    """Builds the Kustomizations' paths in rounds, until the set of objects stops changing."""

    def __init__(self, directory: Path, default_namespace: str) -> None:
        self._directory, self._default_namespace = directory, default_namespace
        self._git_root = next((place for place in (directory, *directory.parents) if (place / ".git").exists()), None)
        self._root = self._git_root or self._guess_root()
        self._checkout = _Checkout(self._root)

    def _guess_root(self) -> Path:
        """Guesses the repository's root from Flux's usual layout, for a copy that has no .git."""
        places = (self._directory, *self._directory.parents)
        return next((place.parent for place in places if place.name == "clusters"), self._directory)

    def run(self) -> FluxInstallation:
        entry = self._checkout.build({"path": self._directory.relative_to(self._root).as_posix()}, "", "", {})
        if entry.problem:
            raise ConfigError(f"cannot build {self._directory}: {entry.problem}")
        found = entry.objects
        # A Kustomization may patch another, or bring the ConfigMap with another's variables.
        for _ in range(_MOST_ROUNDS):
            installation = self._installation(found, strictly=False)
            config_maps = _config_maps_in([one.manifest for one in found])
            builds = {
                one.key: built
                for one in installation.of_kind("Kustomization")
                if (built := self._build(one, installation, config_maps))
            }
            applied = [one._replace(parent=parent) for parent, built in builds.items() for one in built.objects]
            files, identities = {one.file for one in applied}, {one.identity for one in applied}
            before = found
            found = applied + [one for one in entry.objects if one.file not in files and one.identity not in identities]
            if found == before:
                return self._finished(found, builds, entry)
        raise ConfigError(f"the Kustomizations of {self._directory} keep changing each other")

    def _installation(self, found: list[_Applied], *, strictly: bool) -> FluxInstallation:
        pairs = [(self._input_object(one), one) for one in found if is_flux_object(one.manifest.body)]
        objects = [obj for obj, _ in pairs]
        controllers = [one.manifest.body for one in found if one.manifest.body["kind"] == "Deployment"]
        installation = FluxInstallation(distinct(objects) if strictly else objects, Flags.of(controllers))
        for obj, one in pairs:
            if one.unknown:
                installation.leave_unresolved(obj, one.unknown, " or ".join(one.unread) or "a Kustomization above")
            if _ENCRYPTED in json.dumps(obj.body):
                obj.refuse(IS_ENCRYPTED)
        return installation

    def _input_object(self, found: _Applied) -> InputObject:
        """Labels the object with its parent, as Flux does when it applies one."""
        body = found.manifest.body
        if found.parent:
            marks = {PARENT_NAME: found.parent.name, PARENT_NAMESPACE: found.parent.namespace}
            body = body | {"metadata": body["metadata"] | {"labels": (body["metadata"].get("labels") or {}) | marks}}
        where = found.manifest.origin + (f" (through {found.parent})" if found.parent else "")
        return InputObject(body, where, self._default_namespace)

    def _build(self, obj: InputObject, installation: FluxInstallation, config_maps: ConfigMaps) -> _BuiltPath | None:
        """Builds a Kustomization's path, or returns None if that is not in this working copy or this cluster."""
        try:
            key, path, _ = locate(obj, installation)
        except UnmappableError:
            return None
        if "kubeConfig" in obj.spec or (obj in installation.unresolved and "${" in path):
            return None
        if not self._is_checked_out(key, installation) or not (self._git_root or (self._root / path).is_dir()):
            return None
        repository = installation.find("GitRepository", key)
        ignore = repository.spec.text("ignore") if repository else ""
        fields = build_fields(obj.spec) | {"path": path}
        return self._checkout.build(fields, obj.namespace, ignore, config_maps)

    def _is_checked_out(self, key: Key, installation: FluxInstallation) -> bool:
        """Returns whether the working copy is of that GitRepository."""
        if key == BOOTSTRAP or (repository := installation.find("GitRepository", key)) is None:
            return key == BOOTSTRAP
        identity = repository_identity(repository.spec.text("url"))
        if bootstrap := installation.find("GitRepository", BOOTSTRAP):
            same_ref = bootstrap.spec.raw.get("ref") == repository.spec.raw.get("ref")
            return same_ref and identity == repository_identity(bootstrap.spec.text("url"))
        if remotes := self._remotes():
            return identity in remotes
        return len(installation.of_kind("GitRepository")) == 1

    def _remotes(self) -> set[str]:
        with suppress(OSError):
            settings = (self._root / ".git" / "config").read_text(errors="replace")
            return set(map(repository_identity, re.findall(r"^\s*url\s*=\s*(\S+)", settings, re.MULTILINE)))
        return set()

    def _finished(self, found: list[_Applied], builds: dict[Key, _BuiltPath], entry: _BuiltPath) -> FluxInstallation:
        installation = self._installation(found, strictly=True)
        for url in entry.remotes:
            installation.notes.append(f"{shown(url)} was not fetched; import any Flux objects in it too.")
        for one in installation.of_kind("Kustomization"):
            if (built := builds.get(one.key)) is None:
                continue
            bodies, remotes = [applied.manifest.body for applied in built.objects], tuple(sorted(set(built.remotes)))
            controllers = [body for body in bodies if body["kind"] == "Deployment" and is_part_of_flux(body)]
            has_flux_itself = bool(controllers) or bool(built.problem and "flux" in one.name)
            has_flux_objects = any(map(is_flux_object, bodies)) or bool(built.problem or remotes)
            left_out = (is_flux_object(body) or (has_flux_itself and is_part_of_flux(body)) for body in bodies)
            has_nothing_else = all(left_out) and not (built.problem or remotes)
            installation.contents[one.key] = PathContents(has_flux_objects, has_flux_itself, remotes, has_nothing_else)
            if built.problem:
                one.spec.lose("path", f"it could not be built, so no Flux object in it is imported: {built.problem}")
            elif remotes:
                one.note("its remote files were not fetched; import any Flux objects in them too")
        self._read_dependencies(installation)
        if installation.find("GitRepository", BOOTSTRAP) is None and self._needs_bootstrap(installation):
            installation.add(self._stand_in())
        return installation

    def _read_dependencies(self, installation: FluxInstallation) -> None:
        """Reads the charts that are in this working copy. The mapping has a note for each of the others."""
        for one in installation.of_kind("HelmRelease"):
            with suppress(UnmappableError, GitopsdError):
                chart = chart_of(one, installation)
                if chart.repository and self._is_checked_out(chart.repository, installation):
                    installation.dependencies[one] = self._checkout.dependencies_of(chart.spec["path"])

    def _needs_bootstrap(self, installation: FluxInstallation) -> bool:
        for one in installation.of_kind("Kustomization"):
            with suppress(UnmappableError):
                if locate(one, installation)[0] == BOOTSTRAP:
                    return True
        return False

    def _stand_in(self) -> InputObject:
        """Makes up the GitRepository that `flux bootstrap` has not written yet, or that the Flux Operator makes."""
        body = {"apiVersion": "source.toolkit.fluxcd.io/v1", "kind": "GitRepository", "metadata": BOOTSTRAP._asdict()}
        obj = InputObject(body | {"spec": {"url": str(self._root), "ref": {"branch": "main"}}})
        obj.spec.lose("url", "the object is not in these files, so its Source names this directory; set url and ref")
        return obj
