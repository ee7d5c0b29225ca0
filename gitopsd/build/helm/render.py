"""The Helm builder, and the recipe for a chart wherever it is kept."""

import posixpath
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial

from gitopsd.build.helm import clock, loading
from gitopsd.build.helm.chart import LoadedChart, unpacked, variation_of
from gitopsd.build.helm.cluster_view import ClusterView
from gitopsd.build.helm.differences import notes_on_history, notes_on_hooks
from gitopsd.build.helm.heartbeats import Lookups, run_recording_lookups
from gitopsd.build.helm.release import render_release
from gitopsd.build.helm.scan import ChartScan
from gitopsd.build.helm.template import (
    Output,
    RenderedFile,
    TemplateCommand,
    build_of,
    definitions_in,
    runs_in_rollouts,
)
from gitopsd.build.helm.values import Values
from gitopsd.build.recipe import Builder, Recipe, Recipes, Rendering, Variation, read_input
from gitopsd.build.tree import Found, OutsideError, Tree, join, shown
from gitopsd.core.errors import BuildError
from gitopsd.core.masking import Mask, encodings
from gitopsd.core.objects.helm import events_of
from gitopsd.core.objects.identity import Json
from gitopsd.core.render.inputs import Capabilities
from gitopsd.core.render.manifest import Build
from gitopsd.core.spec.app import AppSpec
from gitopsd.core.spec.helm import Helm
from gitopsd.core.syntax.yaml.writer import write_documents

_UNREAD = Capabilities("v1.0.0", ("v1", "v1/Pod"))
"""What helm is told of the cluster for a chart that never asks, so that no change there builds it again."""


@dataclass(frozen=True, eq=False)
class ChartRecipe:
    """The recipe for one chart with its settings."""

    load: Callable[[Rendering], LoadedChart]
    settings: Helm
    tree: Tree
    values_files: list[Found] | None
    """None if the App has no Source. `helm.valuesFiles` then names files of the chart itself."""

    def render(self, rendering: Rendering) -> Build:
        return self.render_with_crds(rendering)[0]

    def render_with_crds(self, rendering: Rendering) -> tuple[Build, set[str]]:
        """Also returns the origins of the manifests that come from crds/."""
        chart, values = rendering.once(self, lambda: self._load_with_values(rendering))
        settings, spec = self.settings, rendering.app.spec
        is_release = settings.lifecycle == "release" and rendering.inputs.has_cluster
        is_install = not is_release or rendering.inputs.position.is_install
        secrets = chart.secrets | values.secrets
        name = settings.release_name_for(rendering.app.key.name)
        has_crds = settings.crd_policy(is_install=is_install) != "Skip"
        skips_schema = settings.install_or_upgrade(is_install=is_install).disable_schema_validation
        flags = (*values.flags, *(["--skip-schema-validation"] if skips_schema else []))
        command = TemplateCommand(chart, name, values.json, secrets, has_crds, rendering, flags)
        run = partial(_run, command, settings if is_release else None, rendering)
        output, looked_up = run_recording_lookups(run, self, partial(_texts, command), rendering)
        secrets |= looked_up
        if secrets:
            rendered = b"".join(piece.text for piece in output.pieces)
            secrets |= {form for form in encodings(secrets) if form.encode() in rendered}
        rendering.budget.spend(chart.label, size=sum(len(piece.text) for piece in output.pieces))
        mask = Mask(secrets=secrets)
        hooks: list[tuple[str, list[str]]] = []

        def keeps_hook(hook: Json) -> bool:
            hooks.append((f"{hook.get('kind')}/{hook['metadata'].get('name')}", events_of(hook)))
            return is_release or (runs_in_rollouts(hook) and not settings.disable_hooks)

        try:
            built = build_of(output.pieces, chart.label, rendering.budget, spec.namespace, keeps_hook)
        except BuildError as error:
            raise BuildError(mask.text(error.message), reason=error.reason) from None
        notes = (*chart.notes, *values.notes, *output.warnings, *map(mask.text, built.notes), *chart.schema_notes)
        if spec.release is None:
            on_hooks = () if settings.disable_hooks else map(mask.text, notes_on_hooks(chart.label, hooks))
            notes = (*notes, *notes_on_history(chart), *on_hooks)
        crds = {piece.origin(chart.label) for piece in output.pieces if piece.is_in_crds}
        return replace(built, notes=notes, secrets=frozenset(secrets)), crds

    def _load_with_values(self, rendering: Rendering) -> tuple[LoadedChart, Values]:
        chart = self.load(rendering)
        preserves = self.settings.upgrade.preserve_values and not rendering.inputs.position.is_install
        earlier = rendering.inputs.deployed_values() if preserves else None
        values = Values(self.settings, self._read_values(chart, rendering), rendering, earlier.given if earlier else {})
        if earlier is not None:
            files = {unpacked(path): data for path, data in chart.files()}
            chart = replace(chart, content=files | {"values.yaml": write_documents([earlier.defaults]).encode()})
        return chart, values

    def _read_values(self, chart: LoadedChart, rendering: Rendering) -> Iterator[tuple[str, bytes]]:
        if self.values_files is not None:
            yield from ((file.path, read_input(self.tree, file, rendering.budget)) for file in self.values_files)
            return
        for name in self.settings.values_files:
            data = next((data for path, data in chart.files() if path == posixpath.normpath(name)), None)
            if data is not None:
                yield f"{chart.label}/{name}", data
            elif not self.settings.ignore_missing_values_files:
                raise BuildError(f"helm.valuesFiles: the App has no sourceRef, and {chart.label} has no file {name}")


def _texts(command: TemplateCommand) -> Iterator[bytes]:
    """Yields the values, and the chart's files except those in crds/, which are no templates."""
    yield command.values
    yield from (file.text for file in map(RenderedFile._make, command.chart.files()) if not file.is_in_crds)


def _run(
    command: TemplateCommand, release: Helm | None, rendering: Rendering, lookups: Lookups
) -> tuple[Output, set[str]]:
    """Runs helm, with a view of the cluster if the chart is a release or may ask about it.

    Returns helm's output, and the values of the Secrets that the chart looked up.
    """
    traits, inputs = command.chart.traits, rendering.inputs
    variation = traits.variation | variation_of(command.values)
    rendering.varies_by |= variation
    if moment := rendering.moment:
        command = replace(
            command, chart=command.chart.at_moment(moment), values=clock.at_moment(command.values, moment)
        )
    # Left to itself, helm claims every API that it has ever known.
    asks = traits.asks_capabilities or b"Capabilities" in command.values or Variation.LOOKUP in variation
    if release is not None:
        capabilities = inputs.capabilities() if asks or traits.limits_version else _UNREAD
        view = ClusterView(rendering, lookups, capabilities, command.release)
        output, rendering.release = render_release(command, release, view)
        return output, view.secrets
    if not (asks and inputs.has_cluster):
        kube_version = inputs.capabilities().kube_version if asks or traits.limits_version else ""
        return command.run(None, kube_version), set()
    view = ClusterView(rendering, lookups, inputs.capabilities())
    if command.include_crds:
        own_crds = (RenderedFile(path, text) for path, text in command.chart.files() if path.startswith("crds/"))
        view.expect(definitions_in(own_crds, rendering.budget))
    output = command.run(view)
    # Only a render tells which subcharts are enabled.
    of_subcharts = (piece for piece in output.pieces if piece.path.startswith("charts/"))
    if view.expect(definitions_in(of_subcharts, rendering.budget)):
        output = command.run(view)
    return output, view.secrets


def _values_files(tree: Tree, spec: AppSpec) -> list[Found]:
    if spec.helm is None or not spec.helm.values_files or spec.source_ref is None:
        return []
    root = tree.find(join("", spec.path))
    files = []
    for name in spec.helm.values_files:
        try:
            path = join(root.path if root else "", name)
            found = tree.find(path)
        except OutsideError as error:
            raise BuildError(f"helm.valuesFiles: {error.message}") from None
        if found is None and spec.helm.ignore_missing_values_files:
            continue
        if found is None or found.is_directory:
            raise BuildError(f"helm.valuesFiles: there is no file {shown(path)}")
        files.append(found)
    return files


def without_values_files(recipes: Recipes, tree: Tree, spec: AppSpec) -> Recipes:
    """Drops the recipes that would read a values file as a manifest.

    Raises BuildError if the App has Helm settings but no chart.
    """
    if spec.helm is None:
        return recipes
    # disableHooks and repositories also serve a kustomization's helmCharts.
    is_set = spec.helm.model_dump(exclude_defaults=True, exclude={"disable_hooks", "repositories"})
    if is_set and not any(isinstance(recipe, ChartRecipe) for _, recipe in recipes):
        raise BuildError(f"helm is set, but there is no chart at {shown(spec.path)} and no helm.chart")
    if spec.release and spec.chart is None and sum(isinstance(recipe, ChartRecipe) for _, recipe in recipes) > 1:
        raise BuildError(f"a release has one chart, but {shown(spec.path)} has several; give each an App of its own")
    claimed = {file.path for file in _values_files(tree, spec)}
    return [(path, recipe) for path, recipe in recipes if path not in claimed]


def _scan(tree: Tree, directory: str, spec: AppSpec) -> Recipe:
    scan = ChartScan(tree)
    scan.add_chart(directory)
    load = partial(loading.from_directory, scan, shown(directory))
    # With `helm.chart`, the App's settings belong to that chart, and not to this one.
    if spec.helm is None or spec.chart is not None:
        return ChartRecipe(load, Helm(), tree, [])
    return ChartRecipe(load, spec.helm, tree, _values_files(tree, spec))


BUILDER = Builder(matches=lambda directory, spec: directory.has_file("Chart.yaml"), scan=_scan)


def scan_chart_from_elsewhere(tree: Tree, spec: AppSpec) -> Recipe:
    """Returns the recipe for the chart that `helm.chart` names, which is not in the App's own path."""
    assert spec.helm is not None and spec.helm.chart is not None
    load = partial(loading.from_spec, spec.helm.chart)
    return ChartRecipe(load, spec.helm, tree, _values_files(tree, spec) if spec.source_ref else None)
