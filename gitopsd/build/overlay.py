"""An App's overlay fields, applied over any kind of build in the way that Flux applies them."""

import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from gitopsd.build.kustomize.render import Kustomization, build_in_workspace
from gitopsd.build.kustomize.survey import Survey
from gitopsd.build.kustomize.workspace import Workspace
from gitopsd.build.recipe import Recipe, Rendering, parse
from gitopsd.build.tree import Tree, shown
from gitopsd.core.errors import BuildError
from gitopsd.core.objects.identity import Json
from gitopsd.core.render.manifest import Build
from gitopsd.core.spec.app import AppSpec
from gitopsd.core.syntax.kustomize_url import RemoteBase

_KUSTOMIZE_FIELDS = {"target_namespace", "name_prefix", "name_suffix", "patches", "images", "components"}

Recipes = list[tuple[str, Recipe]]
_Component = str | RemoteBase
"""A directory of the repository, or an address."""


def survey(tree: Tree, directory: str, spec: AppSpec, recipes: Recipes) -> Recipes:
    """Puts one run of kustomize in place of the recipes, if the App has a field that needs it."""
    edits = (spec.kustomize.labels, spec.kustomize.common_annotations, spec.kustomize.replicas)
    if not any(edits) and not any(getattr(spec, field) for field in _KUSTOMIZE_FIELDS):
        return recipes
    inputs = Survey(tree, spec.kustomize)
    try:
        components = [inputs.add_component(text, directory) for text in spec.components]
    except BuildError as error:
        raise BuildError(f"components: {error.message}", reason=error.reason) from None
    bases = [path for path, recipe in recipes if isinstance(recipe, Kustomization) and path not in components]
    others = [(path, recipe) for path, recipe in recipes if not isinstance(recipe, Kustomization)]
    for base in bases:
        inputs.add_kustomization(base)
    return [(directory, _Overlay(inputs, directory, bases, others, components))]


def with_common_metadata(build: Build, spec: AppSpec) -> Build:
    """Unlike kustomize's labels, these reach no selector and no pod template."""
    for section, added in (spec.common_metadata.model_dump() if spec.common_metadata else {}).items():
        for manifest in build.manifests if added else ():
            metadata = manifest.body["metadata"]
            metadata[section] = (metadata.get(section) or {}) | added
    return build


@dataclass(frozen=True)
class _Overlay:
    inputs: Survey
    directory: str
    bases: list[str]
    """kustomize builds these in the same run, as generated names get their hashes only at its end."""
    others: Recipes
    components: list[_Component]

    def render(self, rendering: Rendering) -> Build:
        merges = self.bases == [self.directory] and not self.others
        name = self.inputs.kustomizations[self.directory] if merges else self.directory
        prepare = self._merge if merges else self._wrap
        return build_in_workspace(shown(name), rendering, lambda workspace: prepare(workspace, rendering))

    def _merge(self, workspace: Workspace, rendering: Rendering) -> Path:
        workspace.write(self.inputs, workspace.repository)
        path = workspace.repository / self.inputs.kustomizations[self.directory]
        kustomization: Any = next((document.value for document in parse(self.directory, path.read_bytes())), {})
        if isinstance(kustomization, dict):  # kustomize refuses anything else in its own words.
            self._put(path, kustomization, workspace, rendering.app.spec)
        return path.parent

    def _wrap(self, workspace: Workspace, rendering: Rendering) -> Path:
        root, export = workspace.home / "overlay", workspace.export
        bodies = []
        for path, recipe in self.others:
            part = recipe.render(rendering)
            rendering.budget.seconds_left(path)
            export.notes += part.notes
            export.add_secrets(part.secrets)
            for manifest in part.manifests:
                bodies.append(manifest.body)
                export.origins.add_object(manifest.body, manifest.origin)
                export.redactor.add_document(manifest.body)
        workspace.put(root / "objects.yaml", bodies)
        workspace.write(self.inputs, workspace.repository)
        bases = [os.path.relpath(workspace.repository / base, root) for base in self.bases]
        self._put(root / "kustomization.yaml", {"resources": ["objects.yaml", *bases]}, workspace, rendering.app.spec)
        return root

    def _put(self, path: Path, kustomization: Json, workspace: Workspace, spec: AppSpec) -> None:
        places = [
            workspace.repository / component if isinstance(component, str) else workspace.base(component)
            for component in self.components
        ]
        merged = _merged(kustomization, spec, [os.path.relpath(place, path.parent) for place in places])
        workspace.export.origins.add_outermost_affixes(spec.name_prefix, spec.name_suffix)
        workspace.export.redactor.add_document(merged)
        workspace.put(path, [merged])


def _merged(kustomization: Json, spec: AppSpec, components: list[str]) -> Json:
    merged = dict(kustomization)

    def take(field: str) -> list[Any]:
        """kustomize ignores the case of field names."""
        found = [merged.pop(key) for key in list(merged) if key.casefold() == field.casefold()]
        return [item for value in found for item in (value if isinstance(value, list) else [value]) if item is not None]

    replacing = {"namespace": spec.target_namespace, "namePrefix": spec.name_prefix, "nameSuffix": spec.name_suffix}
    for field, value in replacing.items():
        if value:
            take(field)
            merged[field] = value
    patches = [patch.model_dump(by_alias=True, exclude_none=True) for patch in spec.patches]
    images = take("images")
    for image in (image.model_dump(by_alias=True, exclude_none=True) for image in spec.images):
        same = [index for index, old in enumerate(images) if isinstance(old, dict) and old.get("name") == image["name"]]
        if same:
            images[same[0]] = image
        else:
            images.append(image)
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
    return merged | {
        "patches": take("patches") + patches,
        "components": take("components") + components,
        "images": images,
    }
