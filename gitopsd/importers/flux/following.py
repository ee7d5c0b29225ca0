"""Reads a cluster's directory as Flux would: builds it, then the path of each Kustomization that turns up."""

import json
import re
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from gitopsd.config.explain import shown
from gitopsd.core.errors import ConfigError
from gitopsd.core.objects.identity import Key, dig
from gitopsd.core.render.manifest import Manifest
from gitopsd.core.syntax.git_url import repository_identity
from gitopsd.importers.flux.checkout import ENCRYPTED, Checkout, ConfigMaps, Seen, config_maps_in
from gitopsd.importers.flux.installation import (
    BOOTSTRAP,
    IS_ENCRYPTED,
    PARENT_NAME,
    PARENT_NAMESPACE,
    Contents,
    FluxInstallation,
    Refused,
    is_flux_object,
    is_part_of_flux,
)
from gitopsd.importers.flux.kustomizations import build_fields
from gitopsd.importers.flux.sources import locate
from gitopsd.importers.input_object import InputObject
from gitopsd.importers.reading import distinct

_MOST_ROUNDS = 30


class _Found(NamedTuple):
    manifest: Manifest
    parent: Key | None = None
    unknown: tuple[str, ...] = ()
    unread: tuple[str, ...] = ()

    @property
    def file(self) -> str:
        return re.sub(r":[0-9]+$", "", self.manifest.origin)

    @property
    def identity(self) -> tuple[object, ...]:
        body = self.manifest.body
        return body["kind"], dig(body, "metadata", "namespace"), body["metadata"]["name"]


def follow(given: Path, default_namespace: str) -> FluxInstallation:
    directory = _one_cluster(given)
    installation = _Following(directory.resolve(), default_namespace).run()
    if directory != given:
        installation.notes.append(f"Only {directory} was read, with what its Kustomizations lead to.")
    return installation


def _one_cluster(directory: Path) -> Path:
    if any((directory / name).exists() for name in ("flux-system", "kustomization.yaml")):
        return directory
    holder = directory if directory.resolve().name == "clusters" else directory / "clusters"
    clusters = sorted({sync.parent.parent for sync in directory.rglob("gotk-sync.yaml")} - {directory.parent})
    for below in sorted(holder.iterdir()) if holder.is_dir() else ():
        if below.is_dir() and not below.name.startswith(".") and not any(c.is_relative_to(below) for c in clusters):
            clusters.append(below)
    if len(clusters) > 1:
        raise ConfigError(f"{directory} holds several clusters; import one of {', '.join(map(str, sorted(clusters)))}")
    return clusters[0] if clusters else directory


class _Following:
    def __init__(self, directory: Path, default_namespace: str) -> None:
        self._directory, self._default_namespace = directory, default_namespace
        self._git_root = next((place for place in (directory, *directory.parents) if (place / ".git").exists()), None)
        self._root = self._git_root or self._guess_root()
        self._checkout = Checkout(self._root)

    def _guess_root(self) -> Path:
        """Without .git, by Flux's layout."""
        places = (self._directory, *self._directory.parents)
        return next((place.parent for place in places if place.name == "clusters"), self._directory)

    def run(self) -> FluxInstallation:
        entry = self._checkout.build({"path": self._directory.relative_to(self._root).as_posix()}, "", "", {})
        if entry.problem:
            raise ConfigError(f"cannot build {self._directory}: {entry.problem}")
        found = seeds = [_Found(manifest) for manifest in entry.manifests]
        # A Kustomization may patch another, or bring the ConfigMap with another's variables.
        for _ in range(_MOST_ROUNDS):
            installation = self._installation(found, strictly=False)
            config_maps = config_maps_in([one.manifest for one in found])
            builds = {
                one.key: seen
                for one in installation.of_kind("Kustomization")
                if (seen := self._build(one, installation, config_maps))
            }
            built = [
                _Found(manifest, parent, tuple(seen.unknown.get(index, ())), tuple(seen.unread))
                for parent, seen in builds.items()
                for index, manifest in enumerate(seen.manifests)
            ]
            files, identities = {one.file for one in built}, {one.identity for one in built}
            before = found
            found = built + [one for one in seeds if one.file not in files and one.identity not in identities]
            if found == before:
                return self._finished(found, builds, entry)
        raise ConfigError(f"the Kustomizations of {self._directory} keep changing each other")

    def _installation(self, found: list[_Found], *, strictly: bool) -> FluxInstallation:
        pairs = [(self._original(one), one) for one in found if is_flux_object(one.manifest.body)]
        originals = [original for original, _ in pairs]
        controllers = [one.manifest.body for one in found if one.manifest.body["kind"] == "Deployment"]
        installation = FluxInstallation(distinct(originals) if strictly else originals, controllers)
        for original, one in pairs:
            if one.unknown:
                installation.leave_unfinished(original, one.unknown, " or ".join(one.unread) or "a Kustomization above")
            if ENCRYPTED in json.dumps(original.body):
                original.refuse(IS_ENCRYPTED)
        return installation

    def _original(self, found: _Found) -> InputObject:
        body = found.manifest.body
        if found.parent:
            marks = {PARENT_NAME: found.parent.name, PARENT_NAMESPACE: found.parent.namespace}
            body = body | {"metadata": body["metadata"] | {"labels": (body["metadata"].get("labels") or {}) | marks}}
        where = found.manifest.origin + (f" (through {found.parent})" if found.parent else "")
        return InputObject(body, where, self._default_namespace)

    def _build(
        self, kustomization: InputObject, installation: FluxInstallation, config_maps: ConfigMaps
    ) -> Seen | None:
        try:
            key, path, _ = locate(kustomization, installation)
        except Refused:
            return None
        if "kubeConfig" in kustomization.spec or (kustomization in installation.unfinished and "${" in path):
            return None
        if not self._is_checked_out(key, installation) or not (self._git_root or (self._root / path).is_dir()):
            return None
        repository = installation.find("GitRepository", key)
        ignore = repository.spec.text("ignore") if repository else ""
        fields = build_fields(kustomization.spec) | {"path": path}
        return self._checkout.build(fields, kustomization.namespace, ignore, config_maps)

    def _is_checked_out(self, key: Key, installation: FluxInstallation) -> bool:
        """Whether the working copy is of that GitRepository."""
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

    def _finished(self, found: list[_Found], builds: dict[Key, Seen], entry: Seen) -> FluxInstallation:
        installation = self._installation(found, strictly=True)
        installation.notes += [
            f"{shown(url)} was not fetched; import any Flux objects in it too." for url in entry.remotes
        ]
        for one in installation.of_kind("Kustomization"):
            if (seen := builds.get(one.key)) is None:
                continue
            bodies, remotes = [manifest.body for manifest in seen.manifests], tuple(sorted(set(seen.remotes)))
            controllers = [body for body in bodies if body["kind"] == "Deployment" and is_part_of_flux(body)]
            has_flux_itself = bool(controllers) or bool(seen.problem and "flux" in one.name)
            has_flux_objects = any(map(is_flux_object, bodies)) or bool(seen.problem or remotes)
            left_out = (is_flux_object(body) or (has_flux_itself and is_part_of_flux(body)) for body in bodies)
            is_hollow = all(left_out) and not (seen.problem or remotes)
            installation.contents[one.key] = Contents(has_flux_objects, has_flux_itself, remotes, is_hollow)
            if seen.problem:
                one.spec.lose("path", f"it could not be built, so no Flux object in it is imported: {seen.problem}")
            elif remotes:
                one.note("its remote files were not fetched; import any Flux objects in them too")
        if installation.find("GitRepository", BOOTSTRAP) is None and self._needs_bootstrap(installation):
            installation.add(self._stand_in())
        return installation

    def _needs_bootstrap(self, installation: FluxInstallation) -> bool:
        for one in installation.of_kind("Kustomization"):
            with suppress(Refused):
                if locate(one, installation)[0] == BOOTSTRAP:
                    return True
        return False

    def _stand_in(self) -> InputObject:
        """For the GitRepository that `flux bootstrap` has not written, or that the Flux Operator makes."""
        body = {"apiVersion": "source.toolkit.fluxcd.io/v1", "kind": "GitRepository", "metadata": BOOTSTRAP._asdict()}
        original = InputObject(body | {"spec": {"url": str(self._root), "ref": {"branch": "main"}}})
        original.spec.lose(
            "url", "the object is not in these files, so its Source names this directory; set url and ref"
        )
        return original
