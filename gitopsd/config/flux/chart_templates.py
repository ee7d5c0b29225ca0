"""The HelmChart that helm-controller makes of a HelmRelease's `spec.chart`.

In place, the mapping sees each such HelmChart as it is about to be, and the daemon then makes it so. A release's new
values thus never meet its old chart, and a plan of a working copy needs no HelmChart in any cluster.
"""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace

from gitopsd.config.flux.installation import Flags, FluxInstallation
from gitopsd.config.input_object import Fields
from gitopsd.config.resources import Declared, Name
from gitopsd.core.objects import flux
from gitopsd.core.objects.identity import Json, Key, ObjectId, dig
from gitopsd.core.syntax.duration import parse_duration

KIND = "HelmChart"
FIELDS = (
    *("chart", "version", "sourceRef", "interval", "reconcileStrategy", "verify"),
    *("valuesFile", "valuesFiles", "ignoreMissingValuesFiles"),
)
"""The fields of such a HelmChart's spec that the release decides. Others, such as `suspend`, are left alone."""


def chart_key(release: Key, spec: Json) -> Key | None:
    """Returns the key of the HelmChart that a HelmRelease with this spec has, or None if it has a `chartRef`."""
    if not spec.get("chart") or spec.get("chartRef"):
        return None
    namespace = dig(spec, "chart", "spec", "sourceRef", "namespace") or release.namespace
    return Key(str(namespace), f"{release.namespace}-{release.name}")


def chart_spec(release: Fields) -> Json:
    """Returns the HelmChart's spec for a HelmRelease's, with Flux's defaults and in Flux's spelling."""
    template = release.child("chart").child("spec")
    reference = template.child("sourceRef")
    reference.skip("namespace", "apiVersion")
    spec = {"version": "*", "reconcileStrategy": "ChartVersion"}
    spec |= {key: value for key, value in template.pick(*FIELDS).items() if value}
    return spec | {
        "sourceRef": reference.pick("kind", "name"),
        "interval": _as_go_prints(template.text("interval") or str(release.raw.get("interval") or "1m")),
    }


def _as_go_prints(duration: str) -> str:
    """Another spelling would be a new generation after a switch to Flux or from it, and so a new chart version."""
    with suppress(ValueError):
        if (seconds := parse_duration(duration)) < 1:
            return f"{seconds * 1000:g}ms" if seconds else "0s"
        hours, minutes = divmod(int(seconds // 60), 60)
        return (f"{hours}h{minutes}m" if hours else f"{minutes}m" if minutes else "") + f"{seconds % 60:g}s"
    return duration


def chart_metadata(release: Key, spec: Json) -> dict[str, dict[str, str]]:
    """Returns the labels and annotations of the HelmChart."""
    owner = flux.owner_labels(ObjectId(flux.GROUPS["HelmRelease"], "HelmRelease", *release))
    labels, annotations = (dig(spec, "chart", "metadata", part) or {} for part in ("labels", "annotations"))
    return {"labels": labels | owner, "annotations": annotations}


def owner_of(chart: Key, labels: Mapping[str, str]) -> Key | None:
    """Returns the release that a HelmChart was made for. One among a release's own objects has the labels too."""
    release = Key(*(labels.get(f"{flux.GROUPS['HelmRelease']}/{part}", "") for part in ("namespace", "name")))
    return release if chart.name == f"{release.namespace}-{release.name}" else None


def generation_for(spec: Json, live_spec: Json, live_generation: int) -> int:
    """Returns the generation that a HelmChart has once it has this spec. With valuesFiles, it is in the version."""
    return live_generation + any(live_spec.get(field) != spec.get(field) for field in FIELDS)


def with_charts(resources: Mapping[Name, Declared], flags: Flags) -> dict[Name, Declared]:
    """Returns the resources with each release's HelmChart as it should be. One that should go is being deleted."""
    found, wanted = dict(resources), set[Key]()
    is_locked_down = FluxInstallation([], flags).has_switch("helm-controller", "--no-cross-namespace-refs")
    releases = {key: one for (kind, key), one in resources.items() if kind == "HelmRelease" and not one.is_deleting}
    # Two releases can come to one name, and the one that has it keeps it.
    for key in sorted(releases, key=lambda key: (not _has_its_chart(key, resources), key)):
        spec = releases[key].spec or {}
        chart = chart_key(key, spec)
        if chart is None or chart in wanted or (is_locked_down and chart.namespace != key.namespace):
            continue
        wanted.add(chart)
        live = resources.get((KIND, chart))
        if live is None or not (spec.get("suspend") or live.is_deleting):
            found[KIND, chart] = _as_wanted(key, spec, live or Declared("", 0, "", {}, {}, {}))
    for (kind, key), live in resources.items():
        owner = owner_of(key, live.labels) if kind == KIND and key not in wanted else None
        if owner is not None and not (owner in releases and dig(releases[owner].spec, "suspend")):
            found[kind, key] = replace(live, is_deleting=True)
    return found


def _has_its_chart(release: Key, resources: Mapping[Name, Declared]) -> bool:
    chart = chart_key(release, resources["HelmRelease", release].spec or {})
    live = resources.get((KIND, chart)) if chart else None
    return chart is not None and live is not None and owner_of(chart, live.labels) == release


def _as_wanted(release: Key, release_spec: Json, live: Declared) -> Declared:
    spec, metadata = chart_spec(Fields(release_spec)), chart_metadata(release, release_spec)
    wanted = replace(
        live,
        generation=generation_for(spec, live.spec, live.generation),
        labels={**live.labels, **metadata["labels"]},
        annotations={**live.annotations, **metadata["annotations"]},
        spec={field: value for field, value in live.spec.items() if field not in FIELDS} | spec,
    )
    return live if wanted == live else wanted
