"""Reads another tool's objects from a file, a directory, stdin or the cluster."""

import sys
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from http import HTTPStatus
from pathlib import Path
from typing import Any

from gitopsd.config.flux.working_copy import LocalSource
from gitopsd.config.input_object import InputObject
from gitopsd.config.listing import list_files
from gitopsd.core.errors import ConfigError
from gitopsd.core.limits import MAX_FILE_BYTES
from gitopsd.core.objects.identity import Json
from gitopsd.core.spec.settings import Settings
from gitopsd.core.syntax.yaml.reader import YamlError, read_documents
from gitopsd.importers import image_markers

STDIN = Path("-")
Kinds = Mapping[str, Sequence[str]]
"""For each API group, the kinds to ask a cluster for."""

_CLUSTER_SECONDS = 300


@dataclass(frozen=True)
class ObjectReader:
    """Reads objects from the place that the user named."""

    settings: Settings
    path: Path | None = None
    """A file, a directory or STDIN. None stands for the cluster."""
    namespace: str = ""
    """If set, only objects of this namespace are read. Those that name none are taken to be in it."""
    local_sources: Sequence[LocalSource] = ()

    def read(self, kinds: Kinds, default_namespace: str, labels: Mapping[str, str] | None = None) -> list[InputObject]:
        """Returns the objects of these kinds. Files yield every object of these API groups, whatever its kind.

        `labels` maps core kinds to a label. Their objects that have it are added, as far as we may read them.
        """
        labels = labels or {}

        def is_wanted(one: InputObject) -> bool:
            return one.group in kinds or (not one.group and labels.get(one.kind) in one.metadata("labels"))

        namespace = self.namespace or default_namespace
        if self.path is None:
            objects = (InputObject(body, "", namespace) for body in self._cluster(kinds, labels))
        else:
            objects = (one for data, name in _files(self.path) for one in _objects_in(data, name, namespace))
        return distinct(one for one in objects if is_wanted(one) and self.namespace in ("", one.namespace))

    def _cluster(self, kinds: Kinds, labels: Mapping[str, str]) -> Iterator[Json]:
        from gitopsd.kube.errors import ApiError
        from gitopsd.runtime.services import connect

        client = connect(self.settings).with_timeout(_CLUSTER_SECONDS)
        for group, names in kinds.items():
            for kind in names:
                if resource := client.discovery.in_group(client.reader, group, kind):
                    yield from client.reader.items(resource, self.namespace)
        for kind, label in labels.items():
            try:
                if resource := client.discovery.in_group(client.reader, "", kind):
                    yield from client.reader.items(resource, self.namespace, label)
            except ApiError as error:
                if error.status != HTTPStatus.FORBIDDEN:
                    raise


def distinct(objects: Iterable[InputObject]) -> list[InputObject]:
    """Drops duplicates and sorts.

    Raises ConfigError if two objects of one name differ. Those belong to two clusters or overlays, which must not be
    mixed.
    """
    by_identity: dict[tuple[str, ...], InputObject] = {}
    for one in objects:
        first = by_identity.setdefault((one.namespace, one.name, one.kind, one.group), one)
        if first.body.get("spec") != one.body.get("spec"):
            raise ConfigError(
                f"{one.title} is defined differently in {first.where} and {one.where}; import one cluster at a time"
            )
    return [one for _, one in sorted(by_identity.items())]


def _files(path: Path) -> Iterator[tuple[bytes, str]]:
    if path == STDIN:
        yield sys.stdin.buffer.read(MAX_FILE_BYTES + 1), "stdin"
        return
    for entry in list_files([path]):
        if entry.problem:
            raise ConfigError(f"{entry.name}: {entry.problem}")
        if _is_chart_template(Path(entry.name), path):
            continue
        try:
            with open(entry.location, "rb") as file:
                data = file.read(MAX_FILE_BYTES + 1)
        except OSError as error:
            raise ConfigError(f"{entry.name}: {error.strerror}") from None
        yield data, entry.name


def _is_chart_template(file: Path, root: Path) -> bool:
    inside = (parent for parent in file.parents if parent.is_relative_to(root))
    return any(parent.name == "templates" and (parent.parent / "Chart.yaml").is_file() for parent in inside)


def _objects_in(data: bytes, name: str, namespace: str) -> list[InputObject]:
    objects = [InputObject(body, where, namespace) for body, where in _bodies_in(data, name)]
    if (with_tags := image_markers.tagged(data)) != data:
        for one, (twin, _) in zip(objects, _bodies_in(with_tags, name), strict=False):
            one.image_markers = image_markers.markers_in(one.body, twin)
    return objects


def _bodies_in(data: bytes, where: str) -> Iterator[tuple[Json, str]]:
    try:
        documents = read_documents(data)
    except YamlError as error:
        raise ConfigError(f"{where}:{error.line}: {error.message}") from None
    for document in documents:
        yield from ((body, f"{where}:{document.line}") for body in _unwrapped(document.value))


def _unwrapped(value: Any) -> Iterator[Json]:
    """Yields the object, or the items of a List. Anything else is skipped."""
    if not isinstance(value, dict) or not isinstance(value.get("kind"), str):
        return
    if value["kind"].endswith("List") and isinstance(value.get("items"), list):
        for item in value["items"]:
            yield from _unwrapped(item)
    else:
        yield value
