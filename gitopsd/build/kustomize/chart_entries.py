"""An item of `helmCharts`, or a HelmChartInflationGenerator: which chart it names, and what helm may be told."""

import posixpath
import re
from typing import Any, NamedTuple

from gitopsd.core.objects.identity import Json
from gitopsd.core.render.inputs import Capabilities

GENERATOR = "HelmChartInflationGenerator"
_PLACE = ("name", "version", "repo", "digest", "chartHome")
_PASSED_ON = (
    *(
        "releaseName",
        "nameTemplate",
        "namespace",
        "includeCRDs",
        "skipHooks",
        "skipTests",
        "apiVersions",
        "kubeVersion",
    ),
    *("valuesFile", "additionalValuesFiles", "valuesInline", "valuesMerge", "apiVersion", "kind", "metadata"),
)
# `debug` would print the rendered Secrets, and `configHome` could bring in helm plugins.
_DROPPED = ("debug", "configHome", "devel")
_FIELDS = {name.casefold(): name for name in (*_PLACE, *_PASSED_ON, *_DROPPED)}


class ChartName(NamedTuple):
    home: str
    name: str
    version: str
    repo: str
    digest: str

    @property
    def path(self) -> str:
        """Where kustomize looks before it asks the repository."""
        versioned = f"{self.name}-{self.version}" if self.version and self.repo else ""
        return posixpath.join(self.home, versioned, self.name)


def chart_name(entry: Any, home: Any = None) -> ChartName:
    """`home` is the kustomization's `helmGlobals.chartHome`. Raises ValueError."""
    fields = _spelled_properly(entry)
    place = {name: fields.get(name) or "" for name in (*_PLACE, "releaseName")}
    place["chartHome"] = place["chartHome"] or home or "charts"
    for name, value in place.items():
        if not isinstance(value, str):
            raise ValueError(f"{name} must be text; put it in quotes")
    if not place["name"]:
        raise ValueError("a chart needs a name")
    # It becomes an argument of helm.
    if not re.fullmatch(r"([\w$][^\0]*)?", place["releaseName"]):
        raise ValueError("releaseName must start with a letter or a digit")
    version = place["version"] or (">=0.0.0-0" if fields.get("devel") else "")
    return ChartName(place["chartHome"], place["name"], version, place["repo"], place["digest"])


def pointed_at(entry: Json, name: str, capabilities: Capabilities) -> Json:
    """The entry for a chart that is on disk already. With no `repo`, kustomize cannot pull it."""
    fields = {key: value for key, value in _spelled_properly(entry).items() if key in _PASSED_ON}
    stated = fields.get("apiVersions") or []
    if isinstance(stated, list):
        fields["apiVersions"] = [*stated, *capabilities.api_versions]
    return fields | {"name": name, "kubeVersion": fields.get("kubeVersion") or capabilities.kube_version}


def _spelled_properly(entry: Any) -> Json:
    if not isinstance(entry, dict):
        raise ValueError("a chart's entry must be a map")
    for key in entry:
        if key.casefold() not in _FIELDS:
            raise ValueError(f"a chart has no field {key!r}")
    return {_FIELDS[key.casefold()]: value for key, value in entry.items()}
