"""Finds Flux's objects in a working copy, as Flux would.

It builds a cluster's directory, and then the path of each Kustomization that turns up. Whatever it cannot look into is
recorded as unseen.
"""

import json
import posixpath
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path

from gitopsd.config.explain import shown
from gitopsd.config.flux.flux_operator import Instance
from gitopsd.config.flux.installation import (
    IS_ENCRYPTED,
    PARENT_NAME,
    PARENT_NAMESPACE,
    Flags,
    FluxInstallation,
    PathContents,
    is_flux_object,
    is_part_of_flux,
    key_in,
)
from gitopsd.config.flux.kustomizations import build_fields
from gitopsd.config.flux.working_copy import LocalSource, SourceName, WorkingCopy
from gitopsd.config.input_object import InputObject, UnmappableError
from gitopsd.core.errors import ConfigError
from gitopsd.core.objects.identity import Json, Key
from gitopsd.core.render.artifact import Artifact
from gitopsd.core.render.manifest import Manifest
from gitopsd.core.syntax.yaml.writer import write_documents
from gitopsd.core.text import counted, listed
from gitopsd.importers.flux.local_files import LocalFiles
from gitopsd.importers.flux.path_builds import ENCRYPTED, Applied, BuiltPath, PathBuilds, config_maps_in
from gitopsd.importers.reading import distinct
from gitopsd.source.filtered import FilteredArtifact
from gitopsd.source.git.local_remotes import remotes_of, root_of
from gitopsd.source.local import LocalArtifact

_MOST_ROUNDS = 30
_NOT_IMPORTED = "so no Flux object in it is imported"


def read_checkout(
    given: Path, default_namespace: str, local_sources: Sequence[LocalSource]
) -> tuple[FluxInstallation, list[str]]:
    """Returns the installation, and what was not seen of the cluster's directory itself."""
    directory = one_cluster(given)
    with tempfile.TemporaryDirectory(prefix="gitopsd-") as scratch:
        installation, unseen = CheckoutWalk(directory.resolve(), default_namespace, local_sources, Path(scratch)).run()
    if directory != given:
        installation.notes.append(f"Only {directory} was read, with what its Kustomizations lead to.")
    return installation, unseen


def one_cluster(directory: Path) -> Path:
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
        raise ConfigError(f"{directory} holds several clusters; name one of {', '.join(map(str, sorted(clusters)))}")
    return clusters[0] if clusters else directory


class CheckoutWalk:
    """Builds the Kustomizations' paths in rounds, until the set of objects stops changing.

    `building` takes the same walk, with an `_entry` and a `_round` that build everything.
    """

    def __init__(
        self,
        directory: Path,
        default_namespace: str,
        local_sources: Sequence[LocalSource],
        scratch: Path,
        root: Path | None = None,
    ) -> None:
        self._directory, self._default_namespace = directory, default_namespace
        self._root = root or root_of(directory) or self._guess_root()
        self._path = directory.relative_to(self._root).as_posix()
        self._copy = WorkingCopy(remotes_of(self._root), tuple(local_sources), has_cluster_directory=True)
        self._builds = PathBuilds()
        self._files, self._scratch = LocalFiles(self._root, scratch), scratch
        self._directories: dict[SourceName, str] = {}
        """The sources that the working copy stands for, as of this round."""

    def _guess_root(self) -> Path:
        """Guesses the repository's root from Flux's usual layout, for a copy that has no .git."""
        places = (self._directory, *self._directory.parents)
        return next((place.parent for place in places if place.name == "clusters"), self._directory)

    def run(self) -> tuple[FluxInstallation, list[str]]:
        entry, found, builds = self._settled()
        installation = self._finished(found, builds)
        return installation, list(self._unseen_in_directory(entry, installation))

    def _settled(self) -> tuple[BuiltPath, list[Applied], dict[Key, BuiltPath]]:
        """Returns the directory's own build, the objects that it leads to, and the builds of the last round."""
        entry = self._entry()
        if entry.problem:
            raise ConfigError(f"cannot build {self._directory}: {entry.problem}")
        found = entry.objects
        # A Kustomization may patch another, or bring the ConfigMap with another's variables.
        for _ in range(_MOST_ROUNDS):
            builds = self._round(self._installation(found, strictly=False), found)
            applied = [one._replace(parent=parent) for parent, built in builds.items() for one in built.objects]
            names, identities = {one.file for one in applied}, {one.identity for one in applied}
            before = found
            found = applied + [one for one in entry.objects if one.file not in names and one.identity not in identities]
            found += self._made_by_the_operator(found)
            if found == before:
                return entry, found, builds
        raise ConfigError(f"the Kustomizations of {self._directory} keep changing each other")

    def _entry(self) -> BuiltPath:
        return self._builds.build(FilteredArtifact(LocalArtifact(self._root), ""), {"path": self._path}, "", {})

    def _round(self, installation: FluxInstallation, found: list[Applied]) -> dict[Key, BuiltPath]:
        config_maps = config_maps_in([one.manifest for one in found])
        builds = {}
        for one in installation.of_kind("Kustomization"):
            with suppress(UnmappableError):
                files, path = self._place_of(one, installation)
                fields = build_fields(one.spec, installation) | {"path": path}
                builds[one.key] = self._builds.build(files, fields, one.namespace, config_maps)
        return builds

    def _made_by_the_operator(self, found: list[Applied]) -> list[Applied]:
        """Returns the root source and Kustomization of a FluxInstance that syncs the cluster's directory."""
        instance = Instance.among(one.manifest.body for one in found)
        if instance is None or not (bodies := instance.root_objects()):
            return []
        if not f"/{self._path}".endswith("/" + _path_of(bodies[-1]["spec"]["path"])):
            bodies.pop()
        with tempfile.TemporaryDirectory(dir=self._scratch) as directory:
            Path(directory, "sync.yaml").write_text(write_documents(bodies))
            built = PathBuilds().build(LocalArtifact(Path(directory)), {"patches": instance.root_patches()}, "", {})
        taken = {one.identity for one in found}
        made = (Applied(Manifest(one.manifest.body, "the FluxInstance"), {}) for one in built.objects)
        return [one for one in made if one.identity not in taken]

    def _installation(self, found: list[Applied], *, strictly: bool) -> FluxInstallation:
        pairs = [(self._input_object(one), one) for one in found if is_flux_object(one.manifest.body)]
        objects, bodies = [obj for obj, _ in pairs], [one.manifest.body for one in found]
        instance = Instance.among(bodies)
        flags = instance.flags() if instance else Flags.of(body for body in bodies if body["kind"] == "Deployment")
        installation = FluxInstallation(distinct(objects) if strictly else objects, flags)
        for obj, one in pairs:
            if one.unknown:
                installation.leave_unresolved(obj, one.unknown, " or ".join(one.unread) or "a Kustomization above")
            if ENCRYPTED in json.dumps(obj.body):
                obj.refuse(IS_ENCRYPTED)
        self._directories = self._copy.directories(installation)
        for body in self._copy.stand_ins(installation):
            installation.add(self._stand_in(body))
        return installation

    def _input_object(self, found: Applied) -> InputObject:
        """Labels the object with its parent, as Flux does when it applies one."""
        body = found.manifest.body
        if found.parent:
            marks = {PARENT_NAME: found.parent.name, PARENT_NAMESPACE: found.parent.namespace}
            body = body | {"metadata": body["metadata"] | {"labels": (body["metadata"].get("labels") or {}) | marks}}
        where = found.manifest.origin + (f" (through {found.parent})" if found.parent else "")
        obj = InputObject(body, where, self._default_namespace)
        obj.image_markers = dict(found.markers)
        return obj

    def _place_of(self, one: InputObject, installation: FluxInstallation) -> tuple[Artifact, str]:
        """Returns a Kustomization's files and its path in them. Raises UnmappableError if they cannot be built here."""
        reference, path = one.spec.child("sourceRef"), _path_of(one.spec.text("path"))
        name = reference.text("kind"), key_in(reference, one.namespace)
        if "kubeConfig" in one.spec:
            raise UnmappableError("it is for another cluster")
        if one in installation.unresolved and "${" in path:
            raise UnmappableError("it has a variable whose value is not known")
        return self._files.of(name, installation, self._directories), path

    def _final_installation(self, found: list[Applied]) -> FluxInstallation:
        installation = self._installation(found, strictly=True)
        if unmatched := self._copy.unmatched(installation):
            raise ConfigError(f"--local-source: nothing in {self._directory} leads to {listed(unmatched)}")
        return installation

    def _finished(self, found: list[Applied], builds: dict[Key, BuiltPath]) -> FluxInstallation:
        installation = self._final_installation(found)
        marked = {one.identity for one in found if one.markers}
        for one in installation.of_kind("Kustomization"):
            try:
                self._place_of(one, installation)
            except UnmappableError as error:
                if "kubeConfig" not in one.spec:
                    one.unseen = f"its path was not read, {_NOT_IMPORTED}: {error}"
                continue
            installation.contents[one.key] = _contents(one, builds[one.key])
            _list_marked_variables(one, builds[one.key], marked)
        return installation

    def _unseen_in_directory(self, entry: BuiltPath, installation: FluxInstallation) -> Iterator[str]:
        """Yields what the cluster's directory holds that no App covers, unless a Kustomization applies it."""
        if any(self._applies_directory(one) for one in installation.of_kind("Kustomization")):
            return
        for url in dict.fromkeys(entry.remotes):
            yield f"{shown(url)} was not fetched, {_NOT_IMPORTED}"
        bodies = (one.manifest.body for one in entry.objects)
        if count := entry.others + sum(not (is_flux_object(body) or is_part_of_flux(body)) for body in bodies):
            yield (
                f"{self._directory} has {counted(count, 'object')} besides Flux's, and the Kustomization that applies "
                "it is not in these files; import from the cluster, or write an App for it"
            )

    def _applies_directory(self, one: InputObject) -> bool:
        reference = one.spec.child("sourceRef")
        directory = self._directories.get((reference.text("kind"), key_in(reference, one.namespace)))
        return directory is not None and _path_of(f"{directory}/{one.spec.text('path')}") == self._path

    def _stand_in(self, body: Json) -> InputObject:
        """Returns the source that stands in for one which is not in Git, as before `flux bootstrap` has run."""
        obj, field = InputObject(body), "endpoint" if body["kind"] == "Bucket" else "url"
        if obj.kind == "GitRepository":
            body["spec"]["url"] = str(self._root)
        obj.spec.lose(field, "the object is not in these files, so its Source has a placeholder; set url and ref")
        return obj


def _path_of(text: object) -> str:
    return posixpath.normpath(str(text).lstrip("/"))


def _contents(one: InputObject, built: BuiltPath) -> PathContents:
    """Sums up a Kustomization's build, and records on it what could not be seen."""
    bodies, remotes = [applied.manifest.body for applied in built.objects], tuple(sorted(set(built.remotes)))
    if built.problem:
        one.spec.lose("path", f"it could not be built, {_NOT_IMPORTED}: {built.problem}")
    if remotes:
        one.unseen = "its remote files were not fetched, so no Flux object in them is imported"
    elif built.has_encrypted_kinds:
        one.unseen = f"a file in its path is encrypted whole, {_NOT_IMPORTED}"
    is_whole = not (built.problem or one.unseen)
    has_controllers = any(body["kind"] == "Deployment" and is_part_of_flux(body) for body in bodies)
    has_flux_itself = has_controllers or bool(built.problem and "flux" in one.name)
    left_out = (is_flux_object(body) or (has_flux_itself and is_part_of_flux(body)) for body in bodies)
    has_nothing_else = is_whole and not built.others and all(left_out)
    return PathContents(any(map(is_flux_object, bodies)) or not is_whole, has_flux_itself, remotes, has_nothing_else)


def _list_marked_variables(one: InputObject, built: BuiltPath, marked: set[tuple[object, ...]]) -> None:
    """Lists the ConfigMaps with image markers whose values may have gone into Flux's objects, and so are frozen."""
    if any(is_flux_object(applied.manifest.body) for applied in built.objects):
        for reference in one.spec.child("postBuild").children("substituteFrom"):
            if (reference.text("kind"), one.namespace, reference.text("name")) in marked:
                reference.lose(
                    "name", "it has image markers, whose updates will not reach the Apps made from this path"
                )
