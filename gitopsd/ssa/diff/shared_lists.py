"""Merges the other writers' items of each list or map under `sharedLists` into what we apply.

This module finds the values, their last writers and Git's defaulted items. `core.fields.ownership.sharing` decides
which items stay.
"""

from dataclasses import dataclass, field
from typing import Any

from gitopsd.core.fields import fieldset
from gitopsd.core.fields.fieldset import MISSING, Path, Shape
from gitopsd.core.fields.managed_fields import entries_of, shape_from
from gitopsd.core.fields.ownership.managers import Treatment, policy_for
from gitopsd.core.fields.ownership.path_rules import Match, find_matches
from gitopsd.core.fields.ownership.sharing import ItemOrigins, merge_shared
from gitopsd.core.objects.identity import Json
from gitopsd.core.status import ForeignField
from gitopsd.core.syntax.pointer import Pointer
from gitopsd.core.text import counted
from gitopsd.kube.client import Guard
from gitopsd.kube.errors import ApiError
from gitopsd.ssa.diff.context import DiffContext, DiffSubject, Existing


@dataclass
class SharedLists:
    """The merged values of one object's shared lists and maps."""

    pointers: list[Pointer]
    shape: Shape
    values: dict[Path, Any] = field(default_factory=dict)
    """What to apply at each path: Git's items and those of the other writers."""
    memories: dict[str, ItemOrigins] = field(default_factory=dict)
    """What to store in the inventory for each value, under the digest of its path."""
    paths: set[Path] = field(default_factory=set)
    """The atomic values that are shared or hold a shared one. The ordinary rules for stripping leave them alone."""
    stripped: list[ForeignField] = field(default_factory=list)
    reported: list[ForeignField] = field(default_factory=list)

    def add_to(self, body: Json, live: Json) -> None:
        """Puts the merged values into `body`."""
        for match in _atomic_matches(body, live, self.pointers, self.shape):
            if match.path in self.values:
                match.put(self.values[match.path])


def _atomic_matches(body: Json, live: Json, pointers: list[Pointer], shape: Shape) -> list[Match]:
    """Returns the atomic lists and maps that the pointers select. One that the server merges by key needs no help."""
    found = find_matches(body, live, pointers, shape)
    return [match for match in found if not fieldset.shape_at(shape, match.path) and _container_type(match) is not None]


def _container_type(match: Match) -> type | None:
    value = match.live if match.declared is MISSING else match.declared
    return type(value) if isinstance(value, list | dict) else None


def memories_at_creation(context: DiffContext, created: Json, pointers: list[Pointer]) -> dict[str, ItemOrigins]:
    """Returns what to store for a new object, all of whose items came from Git."""
    memories = {}
    for match in _atomic_matches(created, created, pointers, shape_from(entries_of(created))):
        merged = merge_shared(match.live, match.live, ItemOrigins(), context.digest, last_writer_disallowed=False)
        memories[context.digest(match.path)] = merged.memory
    return memories


def merge_shared_lists(
    context: DiffContext, subject: DiffSubject, existing: Existing, body: Json, *, strips: bool
) -> SharedLists:
    """Merges each shared value of `body` with the live one. `strips` is False if nothing may be stripped."""
    pointers, mask = subject.desired.pointers(context.spec.shared_lists), existing.mask
    if not pointers:
        return SharedLists([], {})
    # Git's items are compared as the server stores them: a User subject, for example, gains an apiGroup.
    try:
        defaulted = context.reader.dry_run_apply(subject.resource, body, Guard.of(existing.live))
        shape = shape_from((*existing.entries, *entries_of(defaulted)))
    except ApiError as error:
        if not (error.api_status.is_invalid or context.may_do_without(error.api_status)):
            raise
        defaulted, shape = body, shape_from(existing.entries)
    remembered = subject.record.shared if subject.record else {}
    shared = SharedLists(pointers, shape)
    for match in _atomic_matches(body, existing.live, pointers, shape):
        empty = (_container_type(match) or list)()
        git = MISSING if match.declared is MISSING else fieldset.value_at(defaulted, match.path)
        root = match.atomic_root or match.path
        writers = [entry for entry in existing.entries if root in entry.paths]
        treatments = {policy_for(entry, context.spec.field_managers).treatment for entry in writers}
        key = context.digest(match.path)
        merged = merge_shared(
            git if type(git) is type(empty) else empty,
            match.live if type(match.live) is type(empty) else empty,
            remembered.get(key, ItemOrigins()),
            context.digest,
            last_writer_disallowed=strips and treatments == {Treatment.STRIP} and match.atomic_root is None,
        )
        shared.memories[key] = merged.memory
        shared.paths.add(root)
        if merged.value or match.declared is not MISSING or match.live:
            shared.values[match.path] = merged.value
        manager = next((entry.manager for entry in writers if not entry.is_ours), "")
        shared.stripped += [mask.foreign_field(manager, match.path, item) for item in merged.stripped]
        if merged.uncertain:
            note = f"{counted(len(merged.uncertain), 'shared item')} of uncertain origin kept"
            shared.reported.append(mask.foreign_field(manager, match.path, list(merged.uncertain), note))
    return shared
