"""Puts a kustomization's charts on disk, so that kustomize's helm has nothing to fetch."""

from dataclasses import replace
from pathlib import Path

import orjson

from gitopsd.build.helm.chart import LoadedChart
from gitopsd.build.helm.loading import from_directory
from gitopsd.build.helm.output import Rendered, build_of
from gitopsd.build.helm.survey import ChartSurvey
from gitopsd.build.recipe import Rendering, Variation
from gitopsd.build.tree import OutsideError, join
from gitopsd.core.errors import BuildError
from gitopsd.core.objects.identity import dig
from gitopsd.core.render.inputs import ChartRequest
from gitopsd.core.render.manifest import Build, Manifest


def write_chart(place: ChartSurvey | ChartRequest, label: str, root: Path, rendering: Rendering) -> LoadedChart:
    if isinstance(place, ChartRequest):
        chart = LoadedChart(label, rendering.inputs.chart(place).archive.read_bytes())
        rendering.budget.spend(label, size=len(chart.content))
    else:
        chart = from_directory(place, label, rendering)
    note_variation(rendering, chart.traits.variation)
    if schema := chart.traits.foreign_schema:
        note = f"{label}/{schema}: the values were not checked, as the schema refers to other files"
        chart = replace(chart, notes=(*chart.notes, note))
    root.mkdir(parents=True)
    (root / "values.yaml").touch()  # kustomize insists on it.
    for path, data in chart.files():
        try:
            # helm takes whatever ends in .tgz for an archive, and these are unpacked.
            file = root / join("", path).replace(".tgz/", ".unpacked/")
        except OutsideError:
            raise BuildError(f"{label}: the chart has a file outside its own directory") from None
        if not (schema and file.name == "values.schema.json"):
            file.parent.mkdir(parents=True, exist_ok=True)
            file.write_bytes(data)
    return chart


def note_variation(rendering: Rendering, variation: Variation) -> None:
    # kustomize gives helm no cluster, so `lookup` never finds anything.
    rendering.varies_by |= variation & ~Variation.LOOKUP


def with_hooks_settled(build: Build, rendering: Rendering) -> Build:
    """Keeps and drops the same hooks as a chart's own build."""
    helm, manifests, notes = rendering.app.spec.helm, list[Manifest](), list(build.notes)
    for manifest in build.manifests:
        body = manifest.body
        if dig(body, "metadata", "annotations", "helm.sh/hook") is None:
            manifests.append(manifest)
        elif body["kind"] == "CustomResourceDefinition":
            del body["metadata"]["annotations"]["helm.sh/hook"]  # As in crds/, where it means nothing to helm.
            manifests.append(manifest)
        else:
            piece = Rendered(manifest.origin, orjson.dumps(body))
            kept = build_of([piece], ".", rendering.budget, disable_hooks=helm is not None and helm.disable_hooks)
            manifests += kept.manifests
            notes += kept.notes
    return replace(build, manifests=tuple(manifests), notes=tuple(notes))
