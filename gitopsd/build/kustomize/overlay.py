"""Applies an App's own `patches`, `images`, `targetNamespace` and the like to any kind of build, as Flux does."""

import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

from gitopsd.build.kustomize.render import Kustomization, build_in_workspace
from gitopsd.build.kustomize.scan import KustomizeScan
from gitopsd.build.kustomize.workspace import Workspace
from gitopsd.build.recipe import Recipes, Rendering, parse
from gitopsd.build.tree import Tree, shown
from gitopsd.core.errors import BuildError
from gitopsd.core.objects.helm import is_helm_hook
from gitopsd.core.objects.identity import Json, ObjectId, id_of
from gitopsd.core.render.manifest import Build, Manifest
from gitopsd.core.spec.app import AppSpec
from gitopsd.core.spec.building import CommonMetadata, Image
from gitopsd.core.syntax.kustomize_url import RemoteBase

_KUSTOMIZE_FIELDS = (
    "target_namespace",
    "name_prefix",
    "name_suffix",
    "patches",
    "images",
    "components",
    "build_metadata",
)

Component = str | RemoteBase
"""A component is a directory of the repository, or an address."""


def scan(tree: Tree, directory: str, spec: AppSpec, recipes: Recipes) -> Recipes:
    """Replaces the recipes with one run of kustomize over them, if the App has a field that needs it."""
    if not has_fields(spec):
        return recipes
    scan = KustomizeScan(tree, spec)
    components = add_components(scan, directory, spec)
    bases = [path for path, recipe in recipes if isinstance(recipe, Kustomization) and path not in components]
    others = [(path, recipe) for path, recipe in recipes if not isinstance(recipe, Kustomization)]
    for base in bases:
        scan.add_kustomization(base)
    return [(directory, _Overlay(scan, directory, bases, others, components))]


def has_fields(spec: AppSpec) -> bool:
    """Whether the App has a field that only kustomize can apply."""
    edits = (spec.kustomize.labels, spec.kustomize.common_annotations, spec.kustomize.replicas)
    return any(edits) or any(getattr(spec, field) for field in _KUSTOMIZE_FIELDS)


def add_components(scan: KustomizeScan, directory: str, spec: AppSpec) -> list[Component]:
    """Adds the App's components to the scan, and returns them."""
    try:
        found = [scan.add_component(text, directory) for text in spec.components]
    except BuildError as error:
        raise BuildError(f"components: {error.message}", reason=error.reason) from None
    return [component for component in found if component is not None]


def put_with_fields(
    path: Path, kustomization: Json, components: list[Component], workspace: Workspace, spec: AppSpec
) -> None:
    """Writes the kustomization that is to be built, with the App's fields merged into it."""
    places = [
        workspace.repository / component if isinstance(component, str) else workspace.base(component)
        for component in components
    ]
    merged = _merged(kustomization, spec, [os.path.relpath(place, path.parent) for place in places])
    workspace.origins.affixes.insert(0, (spec.name_prefix, spec.name_suffix))
    workspace.redactor.add_document(merged)
    workspace.put(path, [merged])


def add_common_metadata(manifests: Sequence[Manifest], common: CommonMetadata | None) -> None:
    """Adds `commonMetadata` to each object. Unlike kustomize's labels, it reaches no selector or Pod template."""
    if common is None:
        return
    for section, added in common.model_dump().items():
        if added:
            for metadata in (manifest.body["metadata"] for manifest in manifests):
                metadata[section] = (metadata.get(section) or {}) | added


@dataclass(frozen=True)
class _Overlay:
    """The recipe for a build with the App's overlay fields on top."""

    scan: KustomizeScan
    directory: str
    bases: list[str]
    """The kustomizations. They are built in the same run, as generated names get their hashes only at its end."""
    others: Recipes
    """The other recipes. They are rendered first, and their objects are handed to kustomize as a file."""
    components: list[Component]

    def render(self, rendering: Rendering) -> Build:
        if self.bases == [self.directory] and not self.others:
            name = shown(self.scan.kustomizations[self.directory])
            return build_in_workspace(name, rendering, lambda workspace: self._merge(workspace, rendering))
        parts = []
        for path, recipe in self.others:
            parts.append(recipe.render(rendering))
            rendering.budget.seconds_left(path)
        first, *further = (
            build_in_workspace(shown(self.directory), rendering, partial(self._wrap, rendering, parts, manifests))
            for manifests in _without_namesakes([one for part in parts for one in part.manifests], rendering.app.spec)
        )
        manifests = list(first.manifests)
        for build in further:
            manifests += [one for one in build.manifests if all(one.body != known.body for known in manifests)]
        return replace(first, manifests=tuple(manifests))

    def _merge(self, workspace: Workspace, rendering: Rendering) -> Path:
        """Adds the fields to the App's own kustomization, where that is the whole build."""
        workspace.write(self.scan, workspace.repository)
        path = workspace.repository / self.scan.kustomizations[self.directory]
        kustomization: Any = next((document.value for document in parse(self.directory, path.read_bytes())), {})
        if isinstance(kustomization, dict):  # kustomize refuses anything else in its own words.
            put_with_fields(path, kustomization, self.components, workspace, rendering.app.spec)
        return path.parent

    def _wrap(self, rendering: Rendering, parts: list[Build], manifests: list[Manifest], workspace: Workspace) -> Path:
        """Writes a new kustomization that has the fields, and everything else as its resources."""
        root = workspace.home / "overlay"
        for part in parts:
            workspace.notes += part.notes
            workspace.add_secrets(part.secrets)
        for manifest in manifests:
            workspace.origins.add_object(manifest.body, manifest.origin)
            workspace.redactor.add_document(manifest.body)
        workspace.put(root / "objects.yaml", [manifest.body for manifest in manifests])
        workspace.write(self.scan, workspace.repository)
        bases = [os.path.relpath(workspace.repository / base, root) for base in self.bases]
        kustomization = {"resources": ["objects.yaml", *bases]}
        put_with_fields(root / "kustomization.yaml", kustomization, self.components, workspace, rendering.app.spec)
        return root


def _without_namesakes(manifests: list[Manifest], spec: AppSpec) -> Iterator[list[Manifest]]:
    """Yields the input of each run of kustomize, which refuses two objects of one name.

    A chart's hook may have the name of another object, and stands in for that in a further run.
    """
    namesakes: dict[ObjectId, list[Manifest]] = {}
    others = []
    for manifest in sorted(manifests, key=lambda manifest: is_helm_hook(manifest.body)):
        found = id_of(manifest.body)
        found = found._replace(namespace=spec.target_namespace or found.namespace or spec.namespace)
        if found in namesakes and not is_helm_hook(manifest.body):
            others.append(manifest)  # Whether that is a mistake is for kustomize to say.
        else:
            namesakes.setdefault(found, []).append(manifest)
    for run in range(max(map(len, namesakes.values()), default=1)):
        yield [*(group[min(run, len(group) - 1)] for group in namesakes.values()), *others]


def _merged(kustomization: Json, spec: AppSpec, components: list[str]) -> Json:
    """Returns the kustomization with the App's fields merged into it."""
    merged = dict(kustomization)

    def take(field: str) -> list[Any]:
        """Removes a field in any spelling, as kustomize ignores case, and returns its items."""
        found = [merged.pop(key) for key in list(merged) if key.casefold() == field.casefold()]
        return [item for value in found for item in (value if isinstance(value, list) else [value]) if item is not None]

    replacing = {
        "namespace": spec.target_namespace,
        "namePrefix": spec.name_prefix,
        "nameSuffix": spec.name_suffix,
        "buildMetadata": spec.build_metadata,
    }
    for field, value in replacing.items():
        if value:
            take(field)
            merged[field] = value
    patches = [patch.model_dump(by_alias=True, exclude_none=True) for patch in spec.patches]
    images = take("images")
    for image in spec.images:
        same = [index for index, old in enumerate(images) if isinstance(old, dict) and old.get("name") == image.name]
        if same:
            images[same[0]] = _image_entry(image, images[same[0]])
        else:
            images.append(_image_entry(image, {}))
    edits = spec.kustomize.model_dump(by_alias=True, mode="json")
    if edits["replicas"]:
        names = [replicas["name"] for replicas in edits["replicas"]]
        kept = [old for old in take("replicas") if not isinstance(old, dict) or old.get("name") not in names]
        merged["replicas"] = kept + edits["replicas"]
    if edits["commonAnnotations"]:
        own: Any = next(iter(take("commonAnnotations")), {})
        merged["commonAnnotations"] = own | edits["commonAnnotations"] if isinstance(own, dict) else own
    if edits["labels"]:
        merged["labels"] = take("labels") + edits["labels"]
        # kustomize applies commonLabels last, so the kustomization's would win.
        replaced = {key for entry in spec.kustomize.labels if entry.include_selectors for key in entry.pairs}
        for own in take("commonLabels"):
            merged["commonLabels"] = {key: own[key] for key in own.keys() - replaced} if isinstance(own, dict) else own
    added = {"patches": take("patches") + patches, "components": take("components") + components, "images": images}
    return merged | added


def _image_entry(image: Image, old: Json) -> Json:
    """Returns the entry that takes the place of `old`. A tag and a digest are replaced together."""
    entry = image.model_dump(by_alias=True, exclude_none=True, exclude={"merge"})
    if not image.merge:
        return entry
    replaced = ("newTag", "digest") if image.new_tag or image.digest else ()
    return {key: value for key, value in old.items() if key not in replaced} | entry
