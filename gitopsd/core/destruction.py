"""The one judgement of what cannot be undone. Plans, holds, the page and pull-request comments all go by it."""

from dataclasses import dataclass, replace
from enum import StrEnum

from gitopsd.core.objects.identity import APP_KINDS, CRD, NAMESPACE, SECRET, VOLUMES, ObjectId
from gitopsd.core.status import Action, ChangeSetEntry, Impact, WaysOut, data_first
from gitopsd.core.text import counted, listed, shorten

_NAMED = 5


class Loss(StrEnum):
    DELETION = "deletion"
    RECREATION = "recreation"
    NARROWING = "narrowing"
    """A CRD gives up a field or a version that its resources use."""
    RENEWAL = "renewal"
    """A generated value of a Secret is replaced."""
    REMOVAL = "removal"
    """An App is deleted, and its objects with it."""


@dataclass(frozen=True, slots=True)
class Destruction:
    """What a change destroys."""

    loss: Loss
    message: str
    """Says what is lost, and names what else goes. It is empty for a deletion that takes nothing else."""
    takes: tuple[ObjectId, ...]
    """The first few of the other objects that go, or that lose data."""
    count: int
    """How many of those there are."""
    gravity: int
    """Higher is graver: 3 reaches other objects, 2 loses data that Git does not have, and 1 is all the rest."""


def destruction_of(entry: ChangeSetEntry) -> Destruction | None:
    """Returns None if all of the change can be undone. A change counts whether it is done, planned or held."""
    impact = entry.impact or Impact()
    if (loss := _loss_of(entry, impact)) is None:
        return None
    if impact.objects or impact.unknown:
        gravity = 3
    elif impact.fields or entry.id.group_kind in (*VOLUMES, SECRET, NAMESPACE, CRD):
        gravity = 2
    else:
        gravity = 1
    takes = data_first(impact.objects)
    return Destruction(loss, _describe(entry.id, loss, impact, takes), takes[:_NAMED], len(takes), gravity)


def held(entry: ChangeSetEntry, why: str, ways_out: WaysOut) -> ChangeSetEntry:
    """Returns the entry as one that awaits approval. Its message says why, what would be lost, and what to do."""
    entry = replace(entry, action=Action.HELD, detail=why)
    if (destruction := destruction_of(entry)) and destruction.message:
        why = f"{why}, and this {destruction.message}"
    go, stay = ("delete it", "keep it unmanaged") if entry.stale else ("apply it", "leave it as it is")
    return replace(entry, message=f"{shorten(why)}; to {stay}: {ways_out.decline}; to {go}, run: {ways_out.approve}")


def _loss_of(entry: ChangeSetEntry, impact: Impact) -> Loss | None:
    if entry.stale and (entry.impact is not None or entry.action in (Action.PRUNED, Action.HELD)):
        return Loss.REMOVAL if entry.id.group_kind in APP_KINDS and impact.objects else Loss.DELETION
    if entry.action in (Action.FAILED, Action.UNCHANGED):
        return None
    if impact.fields:
        return Loss.NARROWING if entry.id.group_kind == CRD else Loss.RENEWAL
    return Loss.RECREATION if entry.action is Action.RECREATED or impact.objects else None


def _describe(object_id: ObjectId, loss: Loss, impact: Impact, takes: tuple[ObjectId, ...]) -> str:
    others, fields = f"{counted(len(takes), 'object')}: {listed(takes)}", listed(impact.fields)
    if loss is Loss.RENEWAL:
        return f"replaces the generated value of {fields}"
    if loss is Loss.RECREATION:
        return "deletes it and creates it again" + (f", which takes along {others}" if takes else "")
    if loss is Loss.NARROWING and impact.unknown:
        return f"drops {fields}, and it is unknown which resources use that: {impact.unknown}"
    if loss is Loss.NARROWING:
        return f"drops {fields}, in use by {others}"
    if impact.unknown:
        return f"takes along all that it holds, which cannot be listed: {impact.unknown}"
    if takes:
        return f"takes along {others}"
    return "may take along the data of its volume" if object_id.group_kind in VOLUMES else ""
