"""Renders a chart as one revision of a release, with a dry run of the real `helm upgrade --install`.

Only that command tells templates the true `.Release.Revision`, and prints the notes and the chart as a release's record
holds them. It gets a made-up history through helm's memory driver, with which helm also leaves the objects unchecked.
"""

import hashlib
import re
import zlib
from dataclasses import replace
from pathlib import Path

import orjson

from gitopsd.build.helm.cluster_view import ClusterView, serving
from gitopsd.build.helm.template import (
    Output,
    RenderedFile,
    TemplateCommand,
    build_of,
    definitions_in,
    split_by_source,
    view_flags,
)
from gitopsd.build.recipe import build_directory
from gitopsd.core.errors import BuildError
from gitopsd.core.objects.identity import Json, dig
from gitopsd.core.render.helm_release import Position, RenderedRelease
from gitopsd.core.spec.helm import Helm

# The second form is the whole of `.Release`, as in `toYaml .Release`.
_READS_REVISION = re.compile(rb"\bRevision\b|\.Release(?![.\w])")
_TEMPLATE = re.compile(r"(?:charts/[^/]+/)*templates/")


def render_release(command: TemplateCommand, settings: Helm, view: ClusterView) -> tuple[Output, RenderedRelease]:
    rendering, chart, position = command.rendering, command.chart, command.rendering.inputs.position
    crds = rendering.once((render_release, "crds"), lambda: _crds(command, view, position))
    view.expect(definitions_in(crds, rendering.budget))
    with build_directory(chart.label) as home, serving(view.answer) as server:
        flags = [*view_flags(home, server), "--install", "--reset-values", "--output=json"]
        history = _history(home, command, position)
        env = {"HELM_DRIVER": "memory", "HELM_MEMORY_DRIVER_DATA": history.name}
        finished = command.start("upgrade", home, flags, env)
    warnings = command.check(finished, home, view, server)
    try:
        printed: Json = orjson.loads(finished.stdout)
    except orjson.JSONDecodeError:
        raise BuildError(f"{chart.label}: helm did not print the release as JSON") from None
    hooks = printed.get("hooks") or []
    text = printed.get("manifest", "") + "".join(f"---\n# Source: {one['path']}\n{one['manifest']}\n" for one in hooks)
    output = Output([*crds, *split_by_source(text.encode())], warnings)
    if rendering.release is not None:
        return output, rendering.release  # A rerender is only compared with the first, and needs no record of its own.
    templates = sorted((path, data) for path, data in chart.files() if _TEMPLATE.match(path))
    source = hashlib.sha256(repr(templates).encode())
    decisive = [printed["chart"].get("metadata"), printed["chart"].get("values"), printed.get("config")]
    decisive += [rendering.inputs.force_at] if rendering.inputs.force_at else []
    source.update(orjson.dumps(decisive, option=orjson.OPT_SORT_KEYS))
    with rendering.budget.aside() as budget:
        in_crds = build_of(crds, chart.label, budget, rendering.app.spec.namespace).manifests
    release = RenderedRelease(
        command.release,
        rendering.app.spec.namespace,
        settings,
        position,
        zlib.compress(finished.stdout, 1),
        source.hexdigest(),
        any(_READS_REVISION.search(data) for _, data in (*chart.files(), ("", command.values))),
        frozenset((manifest.body["kind"], manifest.body["metadata"]["name"]) for manifest in in_crds),
        tuple(dict.fromkeys(one.get("kind", "") for one in hooks)),
        chart="@".join(str(dig(printed, "chart", "metadata", key)) for key in ("name", "version")),
        force_at=rendering.inputs.force_at,
    )
    return output, release


def _crds(command: TemplateCommand, view: ClusterView, position: Position) -> list[RenderedFile]:
    """A release lists no crds/. Which subcharts are enabled, and so bring theirs, only `helm template` tells."""
    if not command.include_crds:
        return []
    files = [piece for piece in map(RenderedFile._make, command.chart.files()) if piece.is_in_crds]
    own = sorted(piece for piece in files if re.fullmatch(r"crds/.*\.(?:yaml|yml|json)", piece.path, re.IGNORECASE))
    if all(piece.path.startswith("crds/") for piece in files):
        return own
    view.expect(definitions_in(files, command.rendering.budget))
    output = replace(command, is_upgrade=not position.is_install).run(view)
    view.expect_none()
    return [piece for piece in output.pieces if piece.is_in_crds]


def _history(home: Path, command: TemplateCommand, position: Position) -> Path:
    """Writes the records that make helm take this position: none for an install, and else the revision before."""
    before = {
        "name": command.release,
        "namespace": command.rendering.app.spec.namespace,
        "version": position.revision - 1,
        "info": {"status": "deployed"},
        "chart": {"metadata": {}},
    }
    path = home / "history.json"
    path.write_bytes(orjson.dumps([] if position.is_install else [before]))
    return path
