"""An App and a snapshot to desired objects, and to a key that says when those cannot have changed."""

import hashlib
import time
from dataclasses import dataclass, replace

from gitopsd.build import overlay
from gitopsd.build.helm import render as helm
from gitopsd.build.kustomize import render as kustomize
from gitopsd.build.plain import Walk
from gitopsd.build.recipe import Budget, Recipe, Rendering, Variation
from gitopsd.build.substitution.objects import substitute
from gitopsd.build.tree import Tree, join, shown
from gitopsd.core.errors import BuildError
from gitopsd.core.render.artifact import Artifact
from gitopsd.core.render.inputs import BuildInputs
from gitopsd.core.render.manifest import Build, Manifest
from gitopsd.core.spec.app import DEPLOYED_FIELDS, App

# The first whose marker is present takes the directory.
_BUILDERS = (kustomize.BUILDER, helm.BUILDER)
# The snapshot stands for the Source, and namespaces are filled in after the build.
_BUILD_FIELDS = DEPLOYED_FIELDS - {"source_ref", "default_namespace", "create_namespace"}


def build_key(app: App, artifact: Artifact) -> str:
    """Covers the commit and the spec. Runs no program, and gives a key for inputs that cannot be built, too."""
    tree = Tree(artifact)
    outcome: list[str]
    try:
        outcome = [path for path, _ in _survey(app, tree).recipes]
    except BuildError as error:
        outcome = [error.message]
    # A directory's digest would bring in the files that the build does not read.
    inputs = [
        (path, entry and (entry.kind, "" if entry.kind == "directory" else entry.digest))
        for path, entry in tree.seen.items()
    ]
    decisive = (app.spec.model_dump_json(include=_BUILD_FIELDS, exclude_defaults=True), outcome, inputs)
    return hashlib.sha256(ascii(decisive).encode()).hexdigest()


def build(app: App, artifact: Artifact, inputs: BuildInputs, *, timeout: float, with_rerenders: bool = False) -> Build:
    """Everything or a BuildError, never a part. A snapshot that cannot be read raises its own SourceError."""
    surveyed, first = _survey(app, Tree(artifact)), Rendering(app, inputs, Budget(timeout))
    built = surveyed.render(first)
    if not (with_rerenders and first.varies_by & (Variation.CHANCE | Variation.CLOCK)):
        return built

    def again(*, lookups: bool) -> Build:
        if Variation.CLOCK in first.varies_by:
            time.sleep(1 - time.time() % 1)  # Within one second, a timestamp would pass for fixed text.
        return surveyed.render(replace(first, budget=first.budget.refilled(), lookups=lookups))

    rerenders = [again(lookups=True)]
    if Variation.LOOKUP in first.varies_by:
        try:
            rerenders += [again(lookups=False), again(lookups=False)]
        except BuildError as error:
            # A chart may insist on finding something.
            if error.reason != BuildError.reason:
                raise
    return replace(built, rerenders=tuple(rerenders))


def unsubstituted(artifact: Artifact, rendering: Rendering) -> Build:
    """A build that stops before its variables are replaced."""
    return _survey(rendering.app, Tree(artifact)).unsubstituted(rendering)


@dataclass(frozen=True)
class _Surveyed:
    recipes: list[tuple[str, Recipe]]

    def render(self, rendering: Rendering) -> Build:
        return substitute(self.unsubstituted(rendering), rendering)

    def unsubstituted(self, rendering: Rendering) -> Build:
        manifests: list[Manifest] = []
        notes: list[str] = []
        secrets: set[str] = set()
        for path, recipe in self.recipes:
            part = recipe.render(rendering)
            rendering.budget.spend(path, objects=len(part.manifests))
            manifests += part.manifests
            notes += part.notes
            secrets |= part.secrets
        whole = Build(tuple(manifests), tuple(dict.fromkeys(notes)), frozenset(secrets))
        return overlay.with_common_metadata(whole, rendering.app.spec)


def _survey(app: App, tree: Tree) -> _Surveyed:
    spec, path = app.spec, join("", app.spec.path.lstrip("/"))
    found = tree.find(path)
    if found is None:
        raise BuildError(f"the path {shown(path)} does not exist in the repository")
    if not found.is_directory:
        raise BuildError(f"the path {shown(path)} is a file; it must be a directory")
    walk = Walk(tree, spec, _BUILDERS)
    if spec.chart is None or spec.has_path:
        walk.directory(found.path)
    if spec.chart is not None:
        walk.recipes.append(("helm.chart", helm.survey_chart_from_elsewhere(tree, found.path, spec)))
    return _Surveyed(overlay.survey(tree, found.path, spec, helm.claim_values_files(walk.recipes, tree, spec)))
