"""The files that a kustomization, or the configuration of a built-in plugin, makes kustomize read.

A value of the wrong shape is passed over here: kustomize refuses it in its own words.
"""

from collections.abc import Iterator
from enum import Enum, auto
from typing import Any, NamedTuple

from gitopsd.build.kustomize.chart_entries import GENERATOR, ChartName, chart_name
from gitopsd.build.manifests import is_list
from gitopsd.core.syntax.yaml.reader import Document, YamlError, read_documents


class Role(Enum):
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
    """Taken byte for byte."""
    INLINE = auto()
    """YAML in place of a path. kustomize tries it as a path if it cannot use it."""
    REFUSED = auto()
    """No file: the text says why the build cannot go on."""


class Reference(NamedTuple):
    field: str
    text: str
    role: Role
    secret: bool = False
    """The file's content goes into a Secret."""
    chart: ChartName | None = None
    in_plugin: bool = False


_PATH_LISTS = {
    "resources": Role.RESOURCE,
    "bases": Role.RESOURCE,
    "components": Role.RESOURCE,
    "crds": Role.SETTINGS,
    "configurations": Role.SETTINGS,
}
# Any other field could rewrite a path in a plugin's configuration after it was checked.
_FIELDS_THAT_KEEP_PATHS = frozenset(
    {"apiversion", "kind", "metadata", "resources", "bases", "namespace", "nameprefix", "namesuffix"}
)


def values(parent: Any, name: str) -> Iterator[Any]:
    """A field's value, or each of its items. Like kustomize, this ignores the case of field names."""
    if isinstance(parent, dict):
        for key, value in parent.items():
            if key.casefold() == name.casefold():
                yield from value if isinstance(value, list) else (value,)


def texts(parent: Any, name: str) -> Iterator[str]:
    return (value for value in values(parent, name) if isinstance(value, str) and value)


def is_inline(text: str) -> bool:
    return "\n" in text or text.startswith("{")


def of_kustomization(documents: list[Document]) -> Iterator[Reference]:
    if len(documents) > 1:
        yield Reference(
            "", "there is more than one document, and kustomize would ignore all but the first", Role.REFUSED
        )
    for kustomization in (document.value for document in documents):
        for field, role in _PATH_LISTS.items():
            yield from (Reference(field, text, role) for text in texts(kustomization, field))
        if any(values(kustomization, "helmChartInflationGenerator")):
            yield Reference("helmChartInflationGenerator", "this field is obsolete; use helmCharts", Role.REFUSED)
        for entry in values(kustomization, "helmCharts"):
            yield from _of_chart("helmCharts", entry, chart_home(kustomization))
        for field in ("patches", "patchesJson6902"):
            for patch in values(kustomization, field):
                yield from _of_patch(field, patch)
        for field in ("patches", "patchesStrategicMerge"):
            yield from _paths_or_inline(field, texts(kustomization, field))
        for field in ("replacements", "openapi"):
            for item in values(kustomization, field):
                yield from (Reference(field, text, Role.SETTINGS) for text in texts(item, "path"))
        for field in ("configMapGenerator", "secretGenerator"):
            for generator in values(kustomization, field):
                yield from _of_generator(field, generator, secret=field == "secretGenerator")
        for field in ("generators", "transformers", "validators"):
            for text in texts(kustomization, field):
                yield from _of_inline_plugins(field, text) if is_inline(text) else [Reference(field, text, Role.PLUGIN)]


def of_plugin_kustomization(documents: list[Document]) -> Iterator[Reference]:
    """For a directory that is listed under `generators`, `transformers` or `validators`."""
    for document in documents:
        for field in document.value if isinstance(document.value, dict) else ():
            if field.casefold() not in _FIELDS_THAT_KEEP_PATHS:
                yield Reference(
                    field, "this field is not supported in a directory of plugin configurations", Role.REFUSED
                )
    yield from of_kustomization(documents)


def of_plugins(documents: list[Document]) -> Iterator[Reference]:
    for document in documents:
        # Parsers disagree on which value counts, so kustomize might read a path other than the one checked.
        for duplicate in document.duplicates:
            yield Reference(duplicate.key, "this key is given twice in a plugin's configuration", Role.REFUSED)
        yield from (reference._replace(in_plugin=True) for reference in _of_plugin(document.value))


def _of_plugin(config: Any) -> Iterator[Reference]:
    if is_list(config):
        for item in values(config, "items"):
            yield from _of_plugin(item)
        return
    if not isinstance(config, dict):
        yield Reference("", "a plugin's configuration must be a map", Role.REFUSED)
        return
    kind = str(config.get("kind", "the plugin"))
    if config.get("apiVersion") != "builtin":
        yield Reference(kind, "only kustomize's own plugins (apiVersion: builtin) can run", Role.REFUSED)
    elif kind == GENERATOR:
        yield from _of_chart(kind, config, None)
    yield from _of_patch(kind, config)
    yield from _paths_or_inline(kind, texts(config, "paths"))
    yield from _of_generator(kind, config, secret=kind == "SecretGenerator")
    yield from (Reference(kind, text, Role.SETTINGS) for text in texts(config, "targetFilePath"))
    for replacement in values(config, "replacements"):
        yield from (Reference(kind, text, Role.SETTINGS) for text in texts(replacement, "path"))


def chart_home(kustomization: Any) -> Any:
    return next((home for item in values(kustomization, "helmGlobals") for home in values(item, "chartHome")), None)


def _of_chart(field: str, entry: Any, home: Any) -> Iterator[Reference]:
    try:
        chart = chart_name(entry, home)
    except ValueError as error:
        yield Reference(field, str(error), Role.REFUSED)
        return
    yield Reference(field, chart.name, Role.CHART, chart=chart)
    for name in ("valuesFile", "additionalValuesFiles"):
        yield from (Reference(field, text, Role.VALUES) for text in texts(entry, name))


def _of_inline_plugins(field: str, text: str) -> Iterator[Reference]:
    yield Reference(field, text, Role.INLINE)
    try:
        yield from of_plugins(read_documents(text.encode()))
    except YamlError as error:
        yield Reference(field, f"line {error.line} of an inline configuration: {error.message}", Role.REFUSED)


def _of_patch(field: str, patch: Any) -> Iterator[Reference]:
    yield from (Reference(field, text, Role.PATCH) for text in texts(patch, "path"))
    for text in texts(patch, "patch"):
        yield from _beyond_limits(field, text)


def _beyond_limits(field: str, text: str) -> Iterator[Reference]:
    """kustomize would expand an inline patch's aliases without end. Other faults are for it to name."""
    try:
        read_documents(text.encode())
    except YamlError as error:
        if "limit" in error.message:
            yield Reference(field, f"line {error.line} of an inline patch: {error.message}", Role.REFUSED)


def _paths_or_inline(field: str, entries: Iterator[str]) -> Iterator[Reference]:
    for text in entries:
        yield Reference(field, text, Role.INLINE if is_inline(text) else Role.PATCH)
        yield from _beyond_limits(field, text)


def _of_generator(field: str, generator: Any, *, secret: bool) -> Iterator[Reference]:
    for text in texts(generator, "files"):
        # Either `path` or `key=path`.
        yield Reference(field, text.split("=", 1)[-1], Role.DATA, secret)
    for name in ("envs", "env"):
        yield from (Reference(field, text, Role.ENV, secret) for text in texts(generator, name))
