"""Finds what a new version of a CRD takes from its resources.

The API server drops from a custom resource, as it is read and at its next write, every field that the schema lacks.
"""

from collections.abc import Iterator
from typing import Any, NamedTuple

from gitopsd.core.objects.identity import FIELD_MANAGER, Json, dig

_ALWAYS_KEPT = ("apiVersion", "kind", "metadata")
_ANYTHING = {"x-kubernetes-preserve-unknown-fields": True}
_ITEM = "[]"

_Path = tuple[str, ...]


class Narrowing(NamedTuple):
    """How the resources fare that are read at one version of the live CRD."""

    version: str
    is_dropped: bool
    """The version is no longer served."""
    before: Json
    after: tuple[Json, ...]
    """The new schemas that such a resource passes through, where they keep less than `before`."""

    def lost_by(self, resource: Json, manifest: Json | None = None) -> set[str]:
        """Names the fields, and the version, that this resource uses and would lose.

        If the same commit applies a `manifest` to it, what we wrote earlier and that manifest drops is no loss.
        """
        entries = resource["metadata"].get("managedFields") or []
        others = [entry for entry in entries if not (manifest and entry.get("manager") == FIELD_MANAGER)]
        paths = self._pruned_from(resource)
        if manifest:
            of_others = {path for path in paths if any(_has_written(entry.get("fieldsV1"), path) for entry in others)}
            paths = of_others | (paths & self._pruned_from(manifest))
        lost = {"".join(step if step == _ITEM else f".{step}" for step in path) for path in paths}
        written_at = {entry.get("apiVersion", "").rpartition("/")[2] for entry in others}
        if self.is_dropped and (self.version in written_at or not entries):
            lost.add(self.title)
        return lost

    def _pruned_from(self, resource: Json) -> set[_Path]:
        return {path for after in self.after for path in _pruned(resource, self.before, after, (), is_root=True)}

    @property
    def title(self) -> str:
        return f"the version {self.version}" if self.is_dropped else f"fields of {self.version}"


def narrowings(live: Json, wanted: Json) -> list[Narrowing]:
    """Compares two versions of a CRD. It is empty, and no resource need be read, unless the new one keeps less."""
    new = _versions(wanted)
    if not new:
        return []
    converts = dig(live, "spec", "conversion", "strategy") == "Webhook"
    converts = dig(wanted, "spec", "conversion", "strategy") == "Webhook" or converts
    served = {name for name, version in _versions(live).items() if version.get("served")}
    # Without a webhook, a resource passes as it is through the storage version, and through any version that a client
    # writes at. Clients may well prefer a new one.
    for_all = [one for name, one in new.items() if one.get("storage") or (one.get("served") and name not in served)]
    found = []
    for name, old in _versions(live).items():
        if not old.get("served"):
            continue
        is_dropped = not new.get(name, {}).get("served")
        passes = [*([] if is_dropped else [new[name]]), *([] if converts else for_all)]
        after = tuple(schema for schema in map(_schema, passes) if _keeps_less(_schema(old), schema))
        if is_dropped or after:
            found.append(Narrowing(name, is_dropped, _schema(old), after))
    return found


def _versions(definition: Json) -> dict[str, Json]:
    versions = dig(definition, "spec", "versions")
    return (
        {str(one.get("name")): one for one in versions if isinstance(one, dict)} if isinstance(versions, list) else {}
    )


def _schema(version: Json) -> Json:
    schema = dig(version, "schema", "openAPIV3Schema")
    return schema if isinstance(schema, dict) else _ANYTHING


def _part(schema: Json, key: str) -> Json | None:
    """Returns the schema of a field or a list's item, or None if the server drops it."""
    if key == _ITEM:
        part = schema.get("items")
    elif (part := dig(schema, "properties", key)) is None:
        part = schema.get("additionalProperties")
    if isinstance(part, dict):
        return part
    if schema.get("x-kubernetes-preserve-unknown-fields"):
        return _ANYTHING
    # A list keeps its items, and so does a map that allows any. Neither keeps the fields inside them.
    return {} if key == _ITEM or part is True else None


def _keeps_less(before: Json, after: Json) -> bool:
    if before == after or after is _ANYTHING:
        return False
    if before.get("x-kubernetes-preserve-unknown-fields") or before.get("additionalProperties") is True:
        return True
    keys = [*(before.get("properties") or ())]
    if "items" in before:
        keys.append(_ITEM)
    if before.get("additionalProperties"):
        keys += ["", *(after.get("properties") or ())]
    for key in keys:
        old, new = _part(before, key), _part(after, key)
        if old is not None and (new is None or _keeps_less(old, new)):
            return True
    return False


def _pruned(value: Any, before: Json, after: Json, path: _Path, *, is_root: bool = False) -> Iterator[_Path]:
    if isinstance(value, list):
        children = [(_ITEM, item) for item in value]
    elif isinstance(value, dict):
        is_resource = is_root or after.get("x-kubernetes-embedded-resource")
        children = [(key, child) for key, child in value.items() if not (is_resource and key in _ALWAYS_KEPT)]
    else:
        return
    for key, child in children:
        old, new = _part(before, key) or {}, _part(after, key)
        if new is not None:
            yield from _pruned(child, old, new, (*path, key))
        elif "default" not in old or child != old["default"]:
            yield (*path, key)


def _has_written(fields: Any, path: _Path) -> bool:
    """Whether a manager's `fieldsV1` covers the path. A leaf there stands for a whole list or map."""
    if not path or not fields:
        return fields is not None
    if path[0] == _ITEM:
        return any(_has_written(item, path[1:]) for key, item in fields.items() if key != ".")
    return _has_written(fields.get(f"f:{path[0]}"), path[1:])
