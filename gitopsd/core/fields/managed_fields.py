"""Reads an object's managedFields, and moves paths between their entries."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

from gitopsd.core.fields import fieldset
from gitopsd.core.fields.fieldset import FieldSet, Path, Shape
from gitopsd.core.objects.identity import FIELD_MANAGER, Json

UNREADABLE = ".metadata.managedFields"
"""The path under which an object is reported whose managedFields cannot be read."""


@dataclass(frozen=True, slots=True)
class ManagedFieldsEntry:
    manager: str
    operation: str
    api_version: str
    paths: FieldSet
    time: str = ""
    subresource: str = ""

    @property
    def is_ours(self) -> bool:
        return self.manager == FIELD_MANAGER and self.operation == "Apply" and not self.subresource

    @property
    def identity(self) -> tuple[str, str, str, str]:
        """What tells entries apart.

        The server keeps one Apply entry for a manager, but an Update entry for each version.
        """
        return self.manager, self.operation, self.subresource, self.api_version if self.operation == "Update" else ""

    def to_json(self) -> Json:
        optional = {"time": self.time, "subresource": self.subresource}
        return {
            "manager": self.manager,
            "operation": self.operation,
            "apiVersion": self.api_version,
            "fieldsType": "FieldsV1",
            "fieldsV1": fieldset.serialise(self.paths),
        } | {name: value for name, value in optional.items() if value}


Entries = tuple[ManagedFieldsEntry, ...]


def entries_of(obj: Json) -> Entries:
    """Returns the object's managedFields. Raises ValueError if an entry is in a form that we do not know."""
    entries = []
    for raw in obj["metadata"].get("managedFields") or ():
        if raw.get("fieldsType") != "FieldsV1" or raw.get("operation") not in ("Apply", "Update"):
            raise ValueError(f"the entry of {raw.get('manager')!r} has an unknown type or operation")
        paths = fieldset.parse(raw.get("fieldsV1") or {})
        manager, version = raw.get("manager", ""), raw.get("apiVersion", "")
        time, subresource = raw.get("time", ""), raw.get("subresource", "")
        entries.append(ManagedFieldsEntry(manager, raw["operation"], version, paths, time, subresource))
    return tuple(entries)


def our_paths(entries: Iterable[ManagedFieldsEntry]) -> FieldSet:
    return next((entry.paths for entry in entries if entry.is_ours), frozenset())


def ours_alone(entries: Entries) -> FieldSet:
    """Returns the paths that we own and nobody else does. An apply that leaves one of them out removes it."""
    return our_paths(entries).difference(*(entry.paths for entry in entries if not entry.is_ours))


def shape_from(entries: Iterable[ManagedFieldsEntry]) -> Shape:
    return fieldset.shape_of(*(entry.paths for entry in entries))


def owners_by_path(entries: Iterable[ManagedFieldsEntry]) -> dict[Path, list[ManagedFieldsEntry]]:
    owners: dict[Path, list[ManagedFieldsEntry]] = {}
    for entry in entries:
        for path in entry.paths:
            owners.setdefault(path, []).append(entry)
    return owners


def reassign(entries: Sequence[ManagedFieldsEntry], api_version: str, *, take: FieldSet, release: FieldSet) -> Entries:
    """Takes `take`, so that the next apply drops it, and releases `release`, so that it stays."""
    empty = ManagedFieldsEntry(FIELD_MANAGER, "Apply", api_version, frozenset())
    ours = next((entry for entry in entries if entry.is_ours), empty)
    others = [replace(entry, paths=entry.paths - take) for entry in entries if not entry.is_ours]
    return tuple(entry for entry in (replace(ours, paths=(ours.paths | take) - release), *others) if entry.paths)


def at_version(entries: Iterable[ManagedFieldsEntry], api_version: str) -> Entries:
    """Relabels every entry with this API version. The paths are not converted."""
    return _joined(replace(entry, api_version=api_version) for entry in entries)


def give_back(
    current: Sequence[ManagedFieldsEntry], original: Sequence[ManagedFieldsEntry], taken: FieldSet
) -> Entries:
    """Returns the `taken` paths to their `original` managers. One that someone has written since stays theirs."""
    returning = taken & our_paths(current)
    kept = (replace(entry, paths=entry.paths - returning) if entry.is_ours else entry for entry in current)
    return _joined([*kept, *(replace(entry, paths=entry.paths & returning) for entry in original)])


def _joined(entries: Iterable[ManagedFieldsEntry]) -> Entries:
    """Merges the entries of the same identity, and drops the empty ones."""
    joined: dict[tuple[str, str, str, str], ManagedFieldsEntry] = {}
    for entry in entries:
        known = joined.get(entry.identity)
        joined[entry.identity] = entry if known is None else replace(known, paths=known.paths | entry.paths)
    return tuple(entry for entry in joined.values() if entry.paths)
