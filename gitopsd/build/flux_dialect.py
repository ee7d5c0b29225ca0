"""Builds the path of an App with `dialect: flux`, as Flux's kustomize-controller would.

Flux runs kustomize on every path. It adds the App's fields to the kustomization there, or else to one that it generates
from the YAML files and the kustomizations below. It decrypts the objects that come out.
"""

import posixpath
import re
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any, Literal

import orjson

from gitopsd.build.kustomize import overlay
from gitopsd.build.kustomize.render import BUILDER, Kustomization, build_in_workspace
from gitopsd.build.kustomize.scan import KustomizeScan
from gitopsd.build.kustomize.workspace import Workspace
from gitopsd.build.manifests import manifests_in, resembles_manifest
from gitopsd.build.plain import PlainFile, Skipped, Walk
from gitopsd.build.recipe import Recipes, Rendering, parse, read_input
from gitopsd.build.sops.decrypt import decrypted_object
from gitopsd.build.substitution.fields import FieldPath
from gitopsd.build.tree import Found, Tree, shown
from gitopsd.core.errors import BuildError
from gitopsd.core.objects import kinds
from gitopsd.core.objects.identity import Json, group_of
from gitopsd.core.render.manifest import Build, Manifest
from gitopsd.core.spec.app import AppSpec
from gitopsd.core.syntax.yaml.scalars import as_key
from gitopsd.kube.field_types import field_type

# What kustomize may read otherwise than kubectl: YAML 1.1's booleans, dates, tags, merges, and its own annotations.
_NEEDS_KUSTOMIZE = re.compile(
    rb"[\s\[{,](?:(?i:y|n|yes|no|on|off)[ \t]*(?:[\r\n:,\]}#]|\Z)|[0-9]{4}-[0-9]{1,2}-[0-9]|!)|<<|config\.k|\0"
)
_FIELDS = """
    apiVersion kind metadata openapi namePrefix nameSuffix namespace commonLabels labels commonAnnotations
    patchesStrategicMerge patchesJson6902 patches images imageTags replacements replicas vars sortOptions resources
    components crds bases configMapGenerator secretGenerator helmGlobals helmCharts helmChartInflationGenerator
    generatorOptions configurations generators transformers validators buildMetadata
"""
_KNOWN = {field.casefold(): field for field in _FIELDS.split()}
_QUANTITIES = ("limits", "requests", "hard", "overhead", "capacity", "min", "max", "default", "defaultRequest")
_TEXT_FIELDS = ("namePrefix", "nameSuffix", "namespace", "commonLabels", "commonAnnotations")


def scan(tree: Tree, directory: str, spec: AppSpec) -> Recipes:
    walk = Walk(tree, spec, [BUILDER])
    walk.visit(directory)
    files = [recipe.file for _, recipe in walk.recipes if isinstance(recipe, PlainFile)]
    settings = [file for file in files if _is_settings(tree, file)]
    files = [file for file in files if file not in settings]
    bases = [path for path, recipe in walk.recipes if isinstance(recipe, Kustomization)]
    scanned = KustomizeScan(tree, spec)
    for base in bases:
        scanned.add_kustomization(base)
    for file in files:
        scanned.add_resource(file)
    resources = [path for path, recipe in walk.recipes if path in scanned.files or isinstance(recipe, Kustomization)]
    components = overlay.add_components(scanned, directory, spec)
    is_plain = not bases and not overlay.has_fields(spec)
    return [
        (directory, _Root(scanned, directory, resources, components, files if is_plain else None)),
        *((path, recipe) for path, recipe in walk.recipes if isinstance(recipe, Skipped)),
        *((file.path, Skipped(file.path, "it holds another tool's settings")) for file in settings),
    ]


def finished(build: Build, rendering: Rendering) -> Build:
    """Makes of the substituted objects what they become when Flux applies them."""
    notes = list(build.notes)
    for manifest in build.manifests:
        body = manifest.body
        if b"null" in orjson.dumps(body):
            _fill_nulls(body, body, ())
        if not all(isinstance(value, str) for value in (body["metadata"].get("labels") or {}).values()):
            del body["metadata"]["labels"]
            notes.append(f"{manifest.origin}: a label is not text, so all are left out, as by Flux; put it in quotes")
    # Flux has no default namespace, so there is one only if the App names it. `gitopsd build` does not insist.
    without_namespace: Literal["default", "refuse", "keep"] = "refuse" if rendering.inputs.has_cluster else "keep"
    if rendering.app.spec.target_namespace or "default_namespace" in rendering.app.spec.model_fields_set:
        without_namespace = "default"
    return replace(build, notes=tuple(notes), as_flux=True, without_namespace=without_namespace)


def _fill_nulls(body: Json, value: Any, path: FieldPath) -> None:
    """An empty variable leaves a null. Flux sends it, and in a map of texts or quantities the server keeps its key."""
    if isinstance(value, list):
        for index, item in enumerate(value):
            _fill_nulls(body, item, (*path, index))
    elif isinstance(value, dict):
        for key, item in value.items():
            if item is not None:
                _fill_nulls(body, item, (*path, key))
            elif path and _is_map_of_texts(body, path):
                value[key] = "0" if path[-1] in _QUANTITIES else ""


def _is_map_of_texts(body: Json, path: FieldPath) -> bool:
    if path[0] == "metadata":
        return field_type("v1", "ConfigMap", (*path, "any key")) == "string"
    is_known = kinds.is_built_in(group_of(body["apiVersion"]))
    return is_known and field_type(body["apiVersion"], body["kind"], (*path, "any key")) == "string"


def _is_settings(tree: Tree, file: Found) -> bool:
    """Whether it is a hidden file such as `.sops.yaml`, of the sort that Flux leaves out of its artifacts."""
    if not posixpath.basename(file.path).startswith("."):
        return False
    return not any(resembles_manifest(document.value) for document in parse(file.path, tree.read(file)))


@dataclass(frozen=True)
class _Root:
    """The recipe for the whole path."""

    scan: KustomizeScan
    directory: str
    resources: list[str]
    """What a generated kustomization lists. It is the directory alone if that has a kustomization of its own."""
    components: list[overlay.Component]
    plain_files: list[Found] | None
    """The files, if kustomize would do no more than join them."""

    def render(self, rendering: Rendering) -> Build:
        build = self._without_kustomize(rendering)
        if build is None:
            name = shown(self.scan.kustomizations.get(self.directory, self.directory))
            build = build_in_workspace(name, rendering, partial(self._prepare, rendering.app.spec))
        manifests, secrets = [], set(build.secrets)
        for manifest in build.manifests:
            plain, found = decrypted_object(manifest, rendering)
            manifests.append(plain)
            secrets |= found
        return replace(build, manifests=tuple(manifests), secrets=frozenset(secrets))

    def _without_kustomize(self, rendering: Rendering) -> Build | None:
        """Saves a process where the result is sure to be the same. Returns None otherwise."""
        if self.plain_files is None:
            return None
        manifests: list[Manifest] = []
        with rendering.budget.aside() as budget:
            for file in self.plain_files:
                data = read_input(self.scan.tree, file, budget)
                if _NEEDS_KUSTOMIZE.search(data):
                    return None
                for document in parse(file.path, data, budget, ends_last_line=False):
                    if document.duplicates:
                        return None
                    if document.value != {}:
                        manifests += manifests_in(document.value, f"{shown(file.path)}:{document.line}")
        if not all(map(_has_text_annotations, manifests)):
            return None
        build = Build(tuple(manifests))
        rendering.budget.keep(self.directory, build)
        return build

    def _prepare(self, spec: AppSpec, workspace: Workspace) -> Path:
        workspace.write(self.scan, workspace.repository)
        if self.resources == [self.directory]:
            path = workspace.repository / self.scan.kustomizations[self.directory]
            kustomization = _as_flux_reads(self.scan.kustomizations[self.directory], path.read_bytes())
        else:
            path = workspace.repository / self.directory / "kustomization.yaml"
            listed = [f"./{posixpath.relpath(resource, self.directory or '.')}" for resource in self.resources]
            kustomization = {"resources": listed}
        overlay.put_with_fields(path, kustomization, self.components, workspace, spec)
        return path.parent


def _has_text_annotations(manifest: Manifest) -> bool:
    """kustomize turns the others into text, and removes an empty map of them."""
    annotations = manifest.body["metadata"].get("annotations", {"": ""})
    return bool(annotations) and all(isinstance(value, str) for value in annotations.values())


def _as_flux_reads(path: str, data: bytes) -> Json:
    """Flux rewrites the path's own kustomization. That drops unknown fields, and makes text of a tag such as 1.2."""
    written: Any = next((document.value for document in parse(path, data, ends_last_line=False)), {})
    if not isinstance(written, dict):
        raise BuildError(f"{shown(path)}: a kustomization must be a map")
    kustomization = {_KNOWN[key.casefold()]: value for key, value in written.items() if key.casefold() in _KNOWN}
    for field in (*_TEXT_FIELDS, "images"):
        if field in kustomization:
            kustomization[field] = _as_text(kustomization[field])
    for entry in kustomization["labels"] if isinstance(kustomization.get("labels"), list) else ():
        if isinstance(entry, dict) and "pairs" in entry:
            entry["pairs"] = _as_text(entry["pairs"])
    if not kustomization.get("resources"):
        # Flux does this so that kustomize takes an empty file. Generated objects get the annotation as a result.
        kustomization["buildMetadata"] = ["originAnnotations"]
    return kustomization


def _as_text(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _as_text(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_as_text(item) for item in value]
    return None if value is None else as_key(value)
