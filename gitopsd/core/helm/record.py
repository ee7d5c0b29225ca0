"""Reads the record that Helm keeps of each revision of a release.

Whoever may write Secrets in its namespace may write a record, so nothing here trusts its shape.
"""

import contextlib
import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import orjson

from gitopsd.core.fields.markers import CONFIG_DIGEST
from gitopsd.core.limits import MAX_BUILD_BYTES
from gitopsd.core.objects import helm
from gitopsd.core.objects.digest import Digester
from gitopsd.core.objects.identity import OWNER_LABELS, Json, ObjectId, dig, id_of
from gitopsd.core.render.helm_release import Position
from gitopsd.core.render.normalize import clean, without_nulls
from gitopsd.core.syntax.yaml.reader import YamlError, read_documents

DEPLOYED, FAILED, SUPERSEDED = "deployed", "failed", "superseded"
UNINSTALLING, UNINSTALLED = "uninstalling", "uninstalled"
INSTALLED = "Install complete"
_NEXT_DOCUMENT = re.compile(r"^(?=---(?:\s|$))", re.MULTILINE)
_MARKS = {"labels": (helm.MANAGED_BY,), "annotations": (helm.RELEASE_NAME, helm.RELEASE_NAMESPACE)}


class Summary(NamedTuple):
    """What the metadata of a record's Secret says."""

    number: int
    status: str
    uid: str
    stamp: str = ""
    """Names the entry of an App's history that it was written for. Helm drops that when it updates the Secret."""


class Recorded(NamedTuple):
    """One object or hook of a record."""

    id: ObjectId
    """It has the release's namespace if the manifest names none, also for a cluster-scoped kind."""
    body: Json
    text: str
    """Its YAML. It is empty for an item of a list."""


@dataclass(frozen=True)
class ReleaseRecord:
    json: Json

    @property
    def values(self) -> Json:
        config = self.json.get("config")
        return config if isinstance(config, dict) else {}

    @property
    def restores(self) -> int:
        """For a rollback, the number of the revision that it went back to."""
        found = re.fullmatch(r"Rollback to ([0-9]{1,9})", str(dig(self.json, "info", "description")))
        return int(found[1]) if found else 0

    @property
    def position(self) -> Position:
        """Where its manifest was rendered. A rollback copies the manifest of the revision that it restores."""
        number, description = self.restores or self.json.get("version"), dig(self.json, "info", "description")
        if not isinstance(number, int) or number <= 1 or description == INSTALLED:
            return Position()
        return Position(number, is_install=False)

    @cached_property
    def objects(self) -> dict[ObjectId, Recorded]:
        texts = _NEXT_DOCUMENT.split(str(self.json.get("manifest") or ""))
        return {found.id: found for text in texts for found in self._parsed(text)}

    @cached_property
    def hooks(self) -> list[tuple[Json, Recorded]]:
        """Each hook's entry in the record, with its manifest."""
        entries = self.json.get("hooks")
        entries = [entry for entry in entries if isinstance(entry, dict)] if isinstance(entries, list) else []
        return [(entry, found) for entry in entries for found in self._parsed(str(entry.get("manifest") or ""))]

    @property
    def delete_hooks(self) -> list[Json]:
        bodies = (found.body for _, found in self.hooks)
        return [body for body in bodies if not {"pre-delete", "post-delete"}.isdisjoint(helm.events_of(body))]

    def key_of(self, object_id: ObjectId) -> ObjectId:
        """Returns the id that a desired object has here. A chart may give a cluster-scoped one any namespace."""
        return self._by_name.get(object_id) or self._in_a_namespace(object_id)

    def find(self, object_id: ObjectId) -> Recorded | None:
        return self.objects.get(self.key_of(object_id))

    def seal(self, digest: Digester) -> str:
        """Digests the parts that gitopsd may later apply: the values for a rollback, and the delete hooks."""
        hooks = ([self._in_a_namespace(id_of(body)).namespace, comparable(body)] for body in self.delete_hooks)
        return digest([self.values, sorted(map(digest, hooks))])

    @cached_property
    def _by_name(self) -> dict[ObjectId, ObjectId]:
        return {key._replace(namespace=""): key for key in (*(found.id for _, found in self.hooks), *self.objects)}

    def _in_a_namespace(self, object_id: ObjectId) -> ObjectId:
        return object_id._replace(namespace=object_id.namespace or str(self.json.get("namespace") or ""))

    def _parsed(self, text: str) -> Iterator[Recorded]:
        try:
            documents = read_documents(text.encode(errors="replace"), max_bytes=MAX_BUILD_BYTES)
        except YamlError:
            return
        for value in (document.value for document in documents):
            items = dig(value, "items") if str(dig(value, "kind")).endswith("List") else None
            for body in filter(_is_object, items if isinstance(items, list) else [value]):
                with contextlib.suppress(ValueError):
                    clean(body, keep_status=False)
                    yield Recorded(self._in_a_namespace(id_of(body)), body, text if body is value else "")


def _is_object(value: object) -> bool:
    """Gives a hook its `generateName` as a name, as a build does."""
    if not (isinstance(value, dict) and isinstance(metadata := value.get("metadata"), dict)):
        return False
    metadata.setdefault("name", metadata.get("generateName"))
    texts = (value.get("apiVersion"), value.get("kind"), metadata["name"], metadata.get("namespace") or "")
    maps = (metadata.get(section) or {} for section in ("labels", "annotations"))
    return all(isinstance(text, str) for text in texts) and all(isinstance(found, dict) for found in maps)


def without_bookkeeping(body: Json) -> Json:
    """Returns a copy of a desired object without what only gitopsd needs, which a later `helm upgrade` leaves alone."""
    copy: Json = orjson.loads(orjson.dumps(body))
    _drop(copy, "labels", OWNER_LABELS)
    _drop(copy, "annotations", (CONFIG_DIGEST,))
    if dig(copy, "spec", "template", "metadata", "annotations", CONFIG_DIGEST):
        _drop(copy["spec"]["template"], "annotations", (CONFIG_DIGEST,))
    return copy


def as_manifest(body: Json, printed: Recorded | None) -> Json:
    """Returns a desired object as a record has it: with no namespace or marks that were only added for the cluster."""
    copy = without_bookkeeping(body)
    own = printed.body["metadata"] if printed else {}
    for section, keys in _MARKS.items():
        _drop(copy, section, tuple(key for key in keys if not dig(own, section, key)))
    if printed and not own.get("namespace") and copy["metadata"].get("namespace") == printed.id.namespace:
        del copy["metadata"]["namespace"]
    return copy


def comparable(body: Json) -> Json:
    """Returns an object without all that Helm, Flux or gitopsd add to a chart's manifest, the namespace included."""
    copy: Json = without_nulls(without_bookkeeping(body), None)
    copy["metadata"].pop("namespace", None)
    copy.pop("status", None)
    _drop(copy, "labels", (helm.ORIGIN_NAME, helm.ORIGIN_NAMESPACE))
    for section, keys in _MARKS.items():
        _drop(copy, section, keys)
    return copy


def _drop(holder: Json, section: str, keys: tuple[str, ...]) -> None:
    metadata = holder["metadata"]
    if kept := {key: value for key, value in (metadata.get(section) or {}).items() if key not in keys}:
        metadata[section] = kept
    else:
        metadata.pop(section, None)
