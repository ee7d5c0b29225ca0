"""Lists the files and charts that a kustomization, or the configuration of a built-in plugin, makes kustomize read.

A value of the wrong shape is skipped here, because kustomize refuses it with a message of its own.
"""

import posixpath
import re
from collections.abc import Iterator
from enum import Enum, auto
from typing import Any, NamedTuple

from gitopsd.build.manifests import is_list
from gitopsd.core.limits import MAX_OBJECT_VALUES
from gitopsd.core.objects.identity import Json
from gitopsd.core.render.inputs import Capabilities
from gitopsd.core.syntax.yaml.document import YamlLimitError
from gitopsd.core.syntax.yaml.reader import Document, YamlError, read_documents
from gitopsd.core.syntax.yaml.tally import Tally

GENERATOR = "HelmChartInflationGenerator"
_PLACE = ("name", "version", "repo", "digest", "chartHome")
_RELEASE = ("releaseName", "nameTemplate", "namespace", "includeCRDs", "skipHooks", "skipTests")
_VALUES = ("valuesFile", "additionalValuesFiles", "valuesInline", "valuesMerge")
_PASSED_ON = (*_RELEASE, *_VALUES, "apiVersions", "kubeVersion", "apiVersion", "kind", "metadata")
# `debug` would print the rendered Secrets, and `configHome` could bring in helm plugins.
_DROPPED = ("debug", "configHome", "devel")
_FIELDS = {name.casefold(): name for name in (*_PLACE, *_PASSED_ON, *_DROPPED)}

# Any other field could rewrite a path in a plugin's configuration after it was checked.
_FIELDS_THAT_KEEP_PATHS = frozenset(
    {"apiversion", "kind", "metadata", "resources", "bases", "namespace", "nameprefix", "namesuffix"}
)


class ChartName(NamedTuple):
    """Which chart an item of `helmCharts`, or a HelmChartInflationGenerator, names."""

    home: str
    name: str
    version: str
    repo: str
    digest: str

    @property
    def path(self) -> str:
        """The directory in which kustomize looks for the chart before it asks the repository."""
        versioned = f"{self.name}-{self.version}" if self.version and self.repo else ""
        return posixpath.join(self.home, versioned, self.name)


def chart_name(entry: Any, home: Any = None) -> ChartName:
    """Reads a chart's entry, or raises ValueError. `home` is the kustomization's `helmGlobals.chartHome`."""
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
    """Rewrites a chart's entry to name a copy on disk. With no `repo` left, kustomize cannot pull it."""
    fields = {key: value for key, value in _spelled_properly(entry).items() if key in _PASSED_ON}
    stated = fields.get("apiVersions") or []
    if isinstance(stated, list):
        fields["apiVersions"] = [*stated, *capabilities.api_versions]
    return fields | {"name": name, "kubeVersion": fields.get("kubeVersion") or capabilities.kube_version}


def _spelled_properly(entry: Any) -> Json:
    """Returns the entry with its keys in their usual case. Raises ValueError for an unknown key."""
    if not isinstance(entry, dict):
        raise ValueError("a chart's entry must be a map")
    for key in entry:
        if key.casefold() not in _FIELDS:
            raise ValueError(f"a chart has no field {key!r}")
    return {_FIELDS[key.casefold()]: value for key, value in entry.items()}


class Usage(Enum):
    """What kustomize does with the target of a reference."""

    KUSTOMIZATION = auto()
    RESOURCE = auto()
    """Manifests, or a directory with a kustomization."""
    PLUGIN = auto()
    """Plugins' configurations, or a directory whose kustomization yields them."""
    PATCH = auto()
    SETTINGS = auto()
    """Other YAML or JSON: replacements, field configurations, schemas."""
    VALUES = auto()
    CHART = auto()
    ENV = auto()
    DATA = auto()
    """A generator's file, which is taken byte for byte."""
    INLINE = auto()
    """YAML in place of a path. kustomize tries it as a path if it cannot use it."""
    REFUSED = auto()
    """The reference names no file. Its text says why the build cannot go on."""


class Reference(NamedTuple):
    """One path, address or chart that a file names in one of its fields."""

    field: str
    text: str
    usage: Usage
    secret: bool = False
    """The file's content goes into a Secret."""
    chart: ChartName | None = None
    in_plugin: bool = False
    """It stands in a plugin's configuration."""


_PATH_LISTS = {
    "resources": Usage.RESOURCE,
    "bases": Usage.RESOURCE,
    "components": Usage.RESOURCE,
    "crds": Usage.SETTINGS,
    "configurations": Usage.SETTINGS,
}


def values(parent: Any, name: str) -> Iterator[Any]:
    """Yields a field's value, or each of its items. Like kustomize, this ignores the case of field names."""
    if isinstance(parent, dict):
        wanted = name.casefold()
        for key, value in parent.items():
            if key.casefold() == wanted:
                yield from value if isinstance(value, list) else (value,)


def texts(parent: Any, name: str) -> Iterator[str]:
    return (value for value in values(parent, name) if isinstance(value, str) and value)


def is_inline(text: str) -> bool:
    return "\n" in text or text.startswith("{")


def _refused(field: str, why: str) -> Reference:
    return Reference(field, why, Usage.REFUSED)


def _paths(field: str, parent: Any, key: str, usage: Usage) -> list[Reference]:
    """Returns a reference for each path under `key`. Messages about them name `field`."""
    return [Reference(field, text, usage) for text in texts(parent, key)]


def of_kustomization(documents: list[Document]) -> Iterator[Reference]:
    if len(documents) > 1:
        yield _refused("", "there is more than one document, and kustomize would ignore all but the first")
    for kustomization in (document.value for document in documents):
        for field, usage in _PATH_LISTS.items():
            yield from _paths(field, kustomization, field, usage)
        if any(values(kustomization, "helmChartInflationGenerator")):
            yield _refused("helmChartInflationGenerator", "this field is obsolete; use helmCharts")
        for entry in values(kustomization, "helmCharts"):
            yield from _of_chart("helmCharts", entry, chart_home(kustomization))
        for field in ("patches", "patchesJson6902"):
            for patch in values(kustomization, field):
                yield from _of_patch(field, patch)
        for field in ("patches", "patchesStrategicMerge"):
            yield from _paths_or_inline(field, texts(kustomization, field))
        for field in ("replacements", "openapi"):
            for item in values(kustomization, field):
                yield from _paths(field, item, "path", Usage.SETTINGS)
        for field in ("configMapGenerator", "secretGenerator"):
            for generator in values(kustomization, field):
                yield from _of_generator(field, generator, secret=field == "secretGenerator")
        for field in ("generators", "transformers", "validators"):
            for text in texts(kustomization, field):
                yield Reference(field, text, Usage.INLINE if is_inline(text) else Usage.PLUGIN)
                if is_inline(text):
                    yield from _of_inline_plugins(field, text)


def of_plugin_kustomization(documents: list[Document]) -> Iterator[Reference]:
    """Yields the references of a kustomization that is listed under `generators`, `transformers` or `validators`."""
    for kustomization in (document.value for document in documents if isinstance(document.value, dict)):
        for field in kustomization:
            if field.casefold() not in _FIELDS_THAT_KEEP_PATHS:
                yield _refused(field, "this field is not supported in a directory of plugin configurations")
    yield from of_kustomization(documents)


def of_plugins(documents: list[Document]) -> Iterator[Reference]:
    """Yields the references in plugins' configurations, and refuses any plugin that is not built in."""
    for document in documents:
        # Parsers disagree on which value counts, so kustomize might read a path other than the one checked.
        for duplicate in document.duplicates:
            yield _refused(duplicate.key, "this key is given twice in a plugin's configuration")
        yield from (reference._replace(in_plugin=True) for reference in _of_plugin(document.value))


def _of_plugin(config: Any) -> Iterator[Reference]:
    if is_list(config):
        for item in values(config, "items"):
            yield from _of_plugin(item)
        return
    if not isinstance(config, dict):
        yield _refused("", "a plugin's configuration must be a map")
        return
    kind = str(config.get("kind", "the plugin"))
    if config.get("apiVersion") != "builtin":
        yield _refused(kind, "only kustomize's own plugins (apiVersion: builtin) can run")
    elif kind == GENERATOR:
        yield from _of_chart(kind, config, None)
    yield from _of_patch(kind, config)
    yield from _paths_or_inline(kind, texts(config, "paths"))
    yield from _of_generator(kind, config, secret=kind == "SecretGenerator")
    yield from _paths(kind, config, "targetFilePath", Usage.SETTINGS)
    for replacement in values(config, "replacements"):
        yield from _paths(kind, replacement, "path", Usage.SETTINGS)


def chart_home(kustomization: Any) -> Any:
    return next((home for item in values(kustomization, "helmGlobals") for home in values(item, "chartHome")), None)


def _of_chart(field: str, entry: Any, home: Any) -> Iterator[Reference]:
    try:
        chart = chart_name(entry, home)
    except ValueError as error:
        yield _refused(field, str(error))
        return
    yield Reference(field, chart.name, Usage.CHART, chart=chart)
    for name in ("valuesFile", "additionalValuesFiles"):
        yield from _paths(field, entry, name, Usage.VALUES)


def _of_inline_plugins(field: str, text: str) -> Iterator[Reference]:
    try:
        yield from of_plugins(read_documents(text.encode(), tally=Tally(MAX_OBJECT_VALUES)))
    except YamlError as error:
        yield _refused(field, f"line {error.line} of an inline configuration: {error.message}")


def _of_patch(field: str, patch: Any) -> Iterator[Reference]:
    yield from _paths(field, patch, "path", Usage.PATCH)
    for text in texts(patch, "patch"):
        yield from _beyond_limits(field, text)


def _beyond_limits(field: str, text: str) -> Iterator[Reference]:
    """Refuses an inline patch that exceeds a limit, since kustomize would expand its aliases without end.

    Other faults are left for kustomize to name.
    """
    try:
        read_documents(text.encode(), tally=Tally(MAX_OBJECT_VALUES))
    except YamlLimitError as error:
        yield _refused(field, f"line {error.line} of an inline patch: {error.message}")
    except YamlError:
        return


def _paths_or_inline(field: str, entries: Iterator[str]) -> Iterator[Reference]:
    for text in entries:
        yield Reference(field, text, Usage.INLINE if is_inline(text) else Usage.PATCH)
        yield from _beyond_limits(field, text)


def _of_generator(field: str, generator: Any, *, secret: bool) -> Iterator[Reference]:
    for text in texts(generator, "files"):
        # Either `path` or `key=path`.
        yield Reference(field, text.split("=", 1)[-1], Usage.DATA, secret)
    for name in ("envs", "env"):
        yield from (Reference(field, text, Usage.ENV, secret) for text in texts(generator, name))
