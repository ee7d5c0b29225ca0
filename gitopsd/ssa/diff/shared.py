"""Works the other writers' items of a shared list or map into what we apply."""

from dataclasses import dataclass, field
from typing import Any

from gitopsd.core.fields import fieldset
from gitopsd.core.fields.fieldset import MISSING, Path, Shape
from gitopsd.core.fields.managed_fields import Entries, entries_of
from gitopsd.core.fields.ownership.managers import Treatment, policy_for
from gitopsd.core.fields.ownership.sharing import SharedMemory, merge_shared
from gitopsd.core.fields.ownership.spots import Spot, pointers_for, spots
from gitopsd.core.masking import Mask
from gitopsd.core.objects.identity import Json
from gitopsd.core.render.desired import Desired
from gitopsd.core.status import ForeignField
from gitopsd.core.syntax.pointer import Pointer
from gitopsd.core.text import counted
from gitopsd.kube.client import Guard
from gitopsd.kube.errors import ApiError
from gitopsd.ssa.diff.context import DiffContext, DiffSubject


@dataclass
class Sharing:
    memories: dict[str, SharedMemory] = field(default_factory=dict)
    paths: set[Path] = field(default_factory=set)
    stripped: list[ForeignField] = field(default_factory=list)
    reported: list[ForeignField] = field(default_factory=list)
    values: dict[Path, Any] = field(default_factory=dict)
    pointers: list[Pointer] = field(default_factory=list)
    shape: Shape = field(default_factory=dict)

    def work_into(self, body: Json, live: Json) -> None:
        for spot in _atomic_spots(body, live, self.pointers, self.shape):
            if spot.path in self.values:
                spot.put(self.values[spot.path])


def shared_pointers(context: DiffContext, desired: Desired) -> list[Pointer]:
    return pointers_for(context.spec.shared_lists, desired.id, desired.api_version)


def _atomic_spots(body: Json, live: Json, pointers: list[Pointer], shape: Shape) -> list[Spot]:
    """A list that the server merges by key is shared already."""
    found = (spot for pointer in pointers for spot in spots(body, live, pointer, shape))
    return [spot for spot in found if not fieldset.shape_at(shape, spot.path) and _kind_of(spot) is not None]


def _kind_of(spot: Spot) -> type | None:
    value = spot.live if spot.declared is MISSING else spot.declared
    return type(value) if isinstance(value, list | dict) else None


def memories_at_creation(context: DiffContext, created: Json, pointers: list[Pointer]) -> dict[str, SharedMemory]:
    shape = fieldset.shape_of(*(entry.paths for entry in entries_of(created)))
    return {
        context.digest(spot.path): merge_shared(
            spot.live, spot.live, SharedMemory(), context.digest, last_writer_disallowed=False
        ).memory
        for spot in _atomic_spots(created, created, pointers, shape)
    }


def share(
    context: DiffContext,
    subject: DiffSubject,
    live: Json,
    entries: Entries,
    bodies: list[Json],
    mask: Mask,
    *,
    strips: bool,
) -> Sharing:
    """Changes each of `bodies`. The first is the one that can be dry-run."""
    sharing, pointers = Sharing(), shared_pointers(context, subject.desired)
    if not pointers:
        return sharing
    try:
        defaulted = context.reader.dry_run_apply(subject.resource, bodies[0], Guard.of(live))
        shape = fieldset.shape_of(*(entry.paths for entry in (*entries, *entries_of(defaulted))))
    except ApiError as error:
        if not (error.api_status.is_invalid or context.may_guess(error.api_status)):
            raise
        defaulted, shape = bodies[0], fieldset.shape_of(*(entry.paths for entry in entries))
    remembered = subject.record.shared if subject.record else {}
    sharing.pointers, sharing.shape = pointers, shape
    for spot in _atomic_spots(bodies[0], live, pointers, shape):
        empty = (_kind_of(spot) or list)()
        git = MISSING if spot.declared is MISSING else fieldset.value_at(defaulted, spot.path)
        root = spot.atomic_root or spot.path
        writers = [entry for entry in entries if root in entry.paths]
        treatments = {policy_for(entry, context.spec.field_managers).treatment for entry in writers}
        key = context.digest(spot.path)
        merged = merge_shared(
            git if type(git) is type(empty) else empty,
            spot.live if type(spot.live) is type(empty) else empty,
            remembered.get(key, SharedMemory()),
            context.digest,
            last_writer_disallowed=strips and treatments == {Treatment.STRIP} and spot.atomic_root is None,
        )
        sharing.memories[key] = merged.memory
        sharing.paths.add(root)
        if merged.value or spot.declared is not MISSING or spot.live:
            sharing.values[spot.path] = merged.value
        manager = next((entry.manager for entry in writers if not entry.is_ours), "")
        shown = mask.path(spot.path)
        sharing.stripped += [ForeignField(manager, shown, mask.live_value(spot.path, item)) for item in merged.stripped]
        if merged.uncertain:
            note = f"{counted(len(merged.uncertain), 'shared item')} of uncertain origin kept"
            sharing.reported.append(
                ForeignField(manager, shown, mask.live_value(spot.path, list(merged.uncertain)), note)
            )
    for body in bodies:
        sharing.work_into(body, live)
    return sharing
