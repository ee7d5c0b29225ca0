"""The recipe for a chart, wherever it is kept."""

import posixpath
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial

from gitopsd.build.helm import loading
from gitopsd.build.helm.chart import LoadedChart
from gitopsd.build.helm.cluster_view import ClusterView
from gitopsd.build.helm.output import Rendered, build_of, definitions_in
from gitopsd.build.helm.program import Output, Template
from gitopsd.build.helm.survey import ChartSurvey
from gitopsd.build.helm.values import Values
from gitopsd.build.helm.variation import variation_of
from gitopsd.build.recipe import Builder, Recipe, Rendering, Variation, read_input
from gitopsd.build.tree import Found, OutsideError, Tree, join, shown
from gitopsd.core.errors import BuildError
from gitopsd.core.masking import Mask, encodings
from gitopsd.core.render.manifest import Build
from gitopsd.core.spec.app import AppSpec
from gitopsd.core.spec.building import Helm


@dataclass(frozen=True, eq=False)
class _Release:
    load: Callable[[Rendering], LoadedChart]
    settings: Helm
    tree: Tree
    values_files: list[Found] | None
    """None: the App has no repository, so they are the chart's own files."""

    def render(self, rendering: Rendering) -> Build:
        if self not in rendering.memo:
            chart = self.load(rendering)
            rendering.memo[self] = chart, Values(self.settings, self._read_values(chart, rendering), rendering)
        chart, values = rendering.memo[self]
        app, secrets = rendering.app, chart.secrets | values.secrets
        release, include_crds = self.settings.release_name or app.key.name, not self.settings.skip_crds
        template = Template(chart, release, app.spec.namespace, values.json, secrets, include_crds, rendering.budget)
        output, looked_up = _run(template, rendering)
        secrets |= looked_up
        if secrets:
            rendered = b"".join(piece.text for piece in output.pieces)
            secrets |= {form for form in encodings(secrets) if form.encode() in rendered}
        rendering.budget.spend(chart.label, size=sum(len(piece.text) for piece in output.pieces))
        mask = Mask(secrets=secrets)
        try:
            built = build_of(output.pieces, chart.label, rendering.budget, disable_hooks=self.settings.disable_hooks)
        except BuildError as error:
            raise BuildError(mask.text(error.message), reason=error.reason) from None
        notes = [*chart.notes, *values.notes, *output.warnings, *map(mask.text, built.notes)]
        if schema := chart.traits.foreign_schema:
            notes.append(f"{chart.label}/{schema}: the values were not checked, as the schema refers to other files")
        return replace(built, notes=tuple(notes), secrets=frozenset(secrets))

    def _read_values(self, chart: LoadedChart, rendering: Rendering) -> Iterator[tuple[str, bytes]]:
        if self.values_files is not None:
            yield from ((file.path, read_input(self.tree, file, rendering.budget)) for file in self.values_files)
            return
        for name in self.settings.values_files:
            data = next((data for path, data in chart.files() if path == posixpath.normpath(name)), None)
            if data is None and self.settings.ignore_missing_values_files:
                continue
            if data is None:
                raise BuildError(f"helm.valuesFiles: the App has no sourceRef, and {chart.label} has no file {name}")
            yield f"{chart.label}/{name}", data


def _run(template: Template, rendering: Rendering) -> tuple[Output, set[str]]:
    """Also returns the values of the Secrets that the chart looked up."""
    traits, inputs = template.chart.traits, rendering.inputs
    variation = traits.variation | variation_of([template.values])
    rendering.varies_by |= variation
    # Left to itself, helm claims every API that it has ever known.
    asks = traits.asks_capabilities or b"Capabilities" in template.values or Variation.LOOKUP in variation
    if not (asks and inputs.has_cluster):
        return template.run(inputs.capabilities().kube_version if asks or traits.limits_version else ""), set()
    view = ClusterView(rendering)
    if template.include_crds:
        view.expect(definitions_in(Rendered(*file) for file in template.chart.files() if file[0].startswith("crds/")))
    output = template.run(view)
    # Only a render tells which subcharts are enabled.
    if view.expect(definitions_in(piece for piece in output.pieces if piece.path.startswith("charts/"))):
        output = template.run(view)
    return output, view.secrets


def _values_files(tree: Tree, spec: AppSpec) -> list[Found]:
    if spec.helm is None or not spec.helm.values_files or spec.source_ref is None:
        return []
    root, files = tree.find(join("", spec.path)), []
    for name in spec.helm.values_files:
        try:
            found = tree.find(path := join(root.path if root else "", name))
        except OutsideError as error:
            raise BuildError(f"helm.valuesFiles: {error.message}") from None
        if found is None and spec.helm.ignore_missing_values_files:
            continue
        if found is None or found.is_directory:
            raise BuildError(f"helm.valuesFiles: there is no file {shown(path)}")
        files.append(found)
    return files


def claim_values_files(recipes: list[tuple[str, Recipe]], tree: Tree, spec: AppSpec) -> list[tuple[str, Recipe]]:
    """A build's recipes, less those that would take a values file for a manifest."""
    if spec.helm is None:
        return recipes
    # disableHooks also serves a kustomization's helmCharts.
    is_set = spec.helm.model_dump(exclude_defaults=True, exclude={"disable_hooks"})
    if is_set and not any(isinstance(recipe, _Release) for _, recipe in recipes):
        raise BuildError(f"helm is set, but there is no chart at {shown(spec.path)} and no helm.chart")
    claimed = {file.path for file in _values_files(tree, spec)}
    return [(path, recipe) for path, recipe in recipes if path not in claimed]


def _survey(tree: Tree, directory: str, spec: AppSpec) -> Recipe:
    survey = ChartSurvey(tree)
    survey.add_chart(directory)
    load = partial(loading.from_directory, survey, shown(directory))
    if spec.helm is None or spec.chart is not None:  # The settings are then those of the chart from elsewhere.
        return _Release(load, Helm(), tree, [])
    return _Release(load, spec.helm, tree, _values_files(tree, spec))


BUILDER = Builder(markers=("Chart.yaml",), survey=_survey)


def survey_chart_from_elsewhere(tree: Tree, directory: str, spec: AppSpec) -> Recipe:
    assert spec.helm is not None and spec.helm.chart is not None
    chart = spec.helm.chart

    def load(rendering: Rendering) -> LoadedChart:
        source = rendering.app.chart_source_key
        return (
            loading.from_source(source, chart.path, rendering) if source else loading.from_repository(chart, rendering)
        )

    return _Release(load, spec.helm, tree, _values_files(tree, spec) if spec.source_ref else None)
