"""The entry points of a build, and the table of builders.

To add a builder, write a module that defines a `Builder` (see `recipe`), and list it in `_BUILDERS`.
"""

import contextlib
import hashlib
from collections.abc import Callable, Iterator
from dataclasses import replace

from gitopsd.build import flux_dialect, post_render
from gitopsd.build.helm import clock
from gitopsd.build.helm import render as helm
from gitopsd.build.kustomize import overlay
from gitopsd.build.kustomize import render as kustomize
from gitopsd.build.memory import Reservation
from gitopsd.build.plain import Walk
from gitopsd.build.recipe import Budget, Recipes, Rendering, Variation
from gitopsd.build.substitution.objects import substitute
from gitopsd.build.tree import Tree, join, shown
from gitopsd.core.errors import BuildError
from gitopsd.core.random_values.renders import leaves_doubt
from gitopsd.core.render.artifact import Artifact, TreeEntry
from gitopsd.core.render.inputs import BuildInputs
from gitopsd.core.render.manifest import Build, Manifest, Rerenders
from gitopsd.core.spec.app import DEPLOYED_FIELDS, App

# The first builder that matches a directory takes it. A directory that none matches is read as plain manifests.
_BUILDERS = (kustomize.BUILDER, helm.BUILDER)
# The artifact stands for the Source, and namespaces are filled in after the build.
_BUILD_FIELDS = DEPLOYED_FIELDS - {"source_ref", "default_namespace", "create_namespace"}


def build_key(app: App, artifact: Artifact) -> str:
    """Returns a digest that changes whenever the spec or a file that the build depends on does. It runs no program, and
    works for an App that cannot be built, too.

    The key covers the recipes' paths, or the scan's error message, and each path that the Tree recorded, in order. A
    new key counts as a new revision and runs hooks again, so the same input must give the same key in every release.
    """
    tree = Tree(artifact)
    try:
        outcome = [path for path, _ in _scan(app, tree)]
    except BuildError as error:
        outcome = [error.message]
    inputs = [(path, _in_key(entry)) for path, entry in tree.recorded.items()]
    decisive = (app.spec.model_dump_json(include=_BUILD_FIELDS, exclude_defaults=True), outcome, inputs)
    return hashlib.sha256(ascii(decisive).encode()).hexdigest()


def _in_key(entry: TreeEntry | None) -> tuple[str, str] | None:
    if entry is None:
        return None
    # A directory's digest would bring in the files that the build does not read.
    return entry.kind, "" if entry.kind == "directory" else entry.digest


def build(
    app: App,
    artifact: Artifact,
    inputs: BuildInputs,
    memory: Reservation,
    *,
    timeout: float,
    with_rerenders: bool = False,
) -> Build:
    """Returns all of the App's manifests or raises BuildError. An unreadable artifact raises its own SourceError.

    `memory` comes from `BuildMemory.run`. With `with_rerenders`, a build that may hold random values or timestamps is
    rendered again, so that the caller can find those fields by comparing the renders.
    """
    recipes = _scan(app, Tree(artifact))
    first = Rendering(app, inputs, Budget(timeout, memory))
    built = replace(_complete(recipes, first), release=first.release)
    if not (with_rerenders and first.varies_by & (Variation.CHANCE | Variation.CLOCK)):
        return built
    done: dict[tuple[bool, str], Build] = {}

    def again(lookups: bool, moment: str) -> Build:
        if Variation.CHANCE in first.varies_by or (lookups, moment) not in done:
            with first.budget.aside() as budget:
                rendering = replace(first, budget=budget, lookups=lookups, moment=moment)
                rendered = _complete(recipes, rendering)
            first.budget.keep(app.spec.path, rendered)
            done[lookups, moment] = replace(rendered, release=first.release)
            if moment:
                clock.restore_calls(done[lookups, moment], moment)
        return done[lookups, moment]

    if Variation.CLOCK in first.varies_by:
        with _unless_the_chart_fails():
            return replace(built, rerenders=_rerenders(built, again, first.varies_by, clock.MOMENTS))
        note = "a chart fails when it is rendered for another time, so what it takes from the clock is not kept"
        built = replace(built, notes=(*built.notes, note))
    return replace(built, rerenders=_rerenders(built, again, first.varies_by, ("", "")))


def _rerenders(
    built: Build, again: Callable[[bool, str], Build], varies_by: Variation, moments: tuple[str, str]
) -> Rerenders[Build]:
    """`again` renders with or without lookups, and at a fixed moment or else the present."""
    usual, other = moments

    def pair(present: Build, *, lookups: bool) -> tuple[Build, ...]:
        return again(lookups, usual) if usual else present, again(lookups, other)

    def settled(series: tuple[Build, ...], *, lookups: bool) -> tuple[Build, ...]:
        # Only a second render at the same moment tells chance from the clock.
        while (usual and len(series) == 2) or leaves_doubt(series):
            series += (again(lookups, usual),)
        return series

    ordinary = pair(built, lookups=True)
    if Variation.LOOKUP in varies_by:
        with _unless_the_chart_fails():
            present = again(False, "")
            return Rerenders(ordinary, settled(pair(present, lookups=False), lookups=False), present)
    return Rerenders(settled(ordinary, lookups=True))


@contextlib.contextmanager
def _unless_the_chart_fails() -> Iterator[None]:
    """A chart may refuse what a rerender pretends. Other failures, such as a timeout, still count."""
    try:
        yield
    except BuildError as error:
        if error.reason != BuildError.reason:
            raise


def unsubstituted(artifact: Artifact, rendering: Rendering) -> Build:
    """Builds the App, but leaves its variables in place."""
    return _with_common_metadata(_render(_scan(rendering.app, Tree(artifact)), rendering), rendering)


def _complete(recipes: Recipes, rendering: Rendering) -> Build:
    """Renders the recipes, and takes the steps that follow. Flux replaces no variable in `commonMetadata`."""
    built = _render(recipes, rendering)
    if rendering.app.spec.dialect != "flux":
        return substitute(_with_common_metadata(built, rendering), rendering)
    return _with_common_metadata(flux_dialect.finished(substitute(built, rendering), rendering), rendering)


def _with_common_metadata(built: Build, rendering: Rendering) -> Build:
    overlay.add_common_metadata(built.manifests, rendering.app.spec.common_metadata)
    return built


def _render(recipes: Recipes, rendering: Rendering) -> Build:
    manifests: list[Manifest] = []
    notes: list[str] = []
    secrets: set[str] = set()
    for path, recipe in recipes:
        part = recipe.render(rendering)
        rendering.budget.spend(path, objects=len(part.manifests))
        manifests += part.manifests
        notes += part.notes
        secrets |= part.secrets
    return Build(tuple(manifests), tuple(dict.fromkeys(notes)), frozenset(secrets))


def _scan(app: App, tree: Tree) -> Recipes:
    """Returns the App's recipes. Raises BuildError."""
    spec, path = app.spec, join("", app.spec.path.lstrip("/"))
    found = tree.find(path)
    if found is None:
        raise BuildError(f"the path {shown(path)} does not exist in the repository")
    if not found.is_directory:
        raise BuildError(f"the path {shown(path)} is a file; it must be a directory")
    if spec.dialect == "flux":
        return flux_dialect.scan(tree, found.path, spec)
    walk = Walk(tree, spec, _BUILDERS)
    if spec.chart is None or spec.has_path:
        walk.visit(found.path)
    if spec.chart is not None:
        walk.recipes.append(("helm.chart", helm.scan_chart_from_elsewhere(tree, spec)))
    recipes = helm.without_values_files(walk.recipes, tree, spec)
    return overlay.scan(tree, found.path, spec, post_render.scan(tree, app, recipes))
