"""Removals from a map that an apply would get wrong, and that a patch has to make instead."""

from collections.abc import Iterable

from gitopsd.core.fields import fieldset
from gitopsd.core.fields.fieldset import FieldSet, Path, prefixes, value_at
from gitopsd.core.fields.managed_fields import Entries, our_paths
from gitopsd.core.objects.identity import Json


def last_keys(live: Json, body: Json, ours: FieldSet) -> list[Path]:
    """Returns the keys of each map that applying `body` would empty. `ours` is what we alone own.

    In a custom resource the apply would leave null, which the schema then refuses.
    """
    maps = {path[:-1] for path in ours if value_at(body, path[:-1]) == {}}
    found = ([(*path, f"f:{key}") for key in value] for path in maps if isinstance(value := value_at(live, path), dict))
    return [key for keys in found if ours.issuperset(keys) for key in keys]


def keys_beside_unowned(body: Json, entries: Entries, taken: FieldSet) -> list[Path]:
    """Returns the taken paths that lie in an undeclared map which must stay, and in which nobody else owns a field.

    An apply would drop that map with its last owned key, and the unowned fields in it too.
    """
    ours = our_paths(entries)
    held_by_others = {part for entry in entries if not entry.is_ours for path in entry.paths for part in prefixes(path)}
    found = []
    for path in fieldset.outermost(taken):
        undeclared = set(fieldset.lacking(body, path[:-1]))
        if undeclared - held_by_others and not undeclared & ours:
            found.append(path)
    return found


def removal_patch(live: Json, body: Json, paths: Iterable[Path]) -> Json:
    """Returns a JSON merge patch that removes these paths from `live`."""
    return _removals(live, fieldset.without(live, paths, body))


def _removals(before: Json, after: Json) -> Json:
    changed = {key: after.get(key) for key in before if key not in after or after[key] != before[key]}
    return {key: _removals(before[key], new) if isinstance(new, dict) else new for key, new in changed.items()}
