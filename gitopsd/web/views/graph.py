"""The part of the dependency graph that bears on one App."""

from collections.abc import Callable, Iterable, Mapping

from gitopsd.core.objects.identity import Key
from gitopsd.core.spec.app import App


def around(app: Key, apps: Mapping[Key, App]) -> tuple[list[Key], list[tuple[Key, Key]]]:
    """All that it needs and all that need it, however indirectly; and who needs whom among those."""
    needs = {key: found.dependency_keys for key, found in apps.items() if found.spec.depends_on}
    needed_by: dict[Key, list[Key]] = {}
    for key, needed in needs.items():
        for one in needed:
            needed_by.setdefault(one, []).append(key)
    nodes = _reached(app, lambda key: needs.get(key, ())) | _reached(app, lambda key: needed_by.get(key, ()))
    return sorted(nodes), sorted({(key, one) for key in nodes for one in needs.get(key, ()) if one in nodes})


def _reached(start: Key, neighbours: Callable[[Key], Iterable[Key]]) -> set[Key]:
    seen, queue = {start}, [start]
    for key in queue:
        new = set(neighbours(key)) - seen
        seen |= new
        queue.extend(new)
    return seen
