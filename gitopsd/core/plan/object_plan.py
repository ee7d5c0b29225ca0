"""What must happen to one object, and the read on which that rests."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from enum import Enum

from gitopsd.core.fields.fieldset import FieldSet
from gitopsd.core.fields.managed_fields import Entries
from gitopsd.core.fields.ownership.legacy import Legacy
from gitopsd.core.fields.ownership.sharing import SharedMemory
from gitopsd.core.objects.api_status import Refusal
from gitopsd.core.objects.identity import Json
from gitopsd.core.objects.kinds import is_built_in
from gitopsd.core.plan.live_object import Sighting
from gitopsd.core.render.desired import Desired
from gitopsd.core.status import Action, ObjectOutcome
from gitopsd.core.text import in_full, shorten


class Write(Enum):
    CREATE = "create"
    UPDATE = "update"
    RECREATE = "recreate"


@dataclass(frozen=True, slots=True)
class Takeover:
    """A change of ownership that has to come before the apply."""

    before: Entries
    after: Entries
    taken: FieldSet


@dataclass(frozen=True, slots=True)
class ObjectPlan:
    desired: Desired
    row: ObjectOutcome
    """The outcome, if all goes as planned."""
    write: Write | None = None
    body: Json | None = None
    """What to apply, where that is not the manifest as it stands."""
    seen: Sighting | None = None
    resource_version: str = ""
    takeover: Takeover | None = None
    shared: Mapping[str, SharedMemory] | None = None
    look_again: bool = False
    """The write will not be the last word: ownership is left to tidy once it is done."""
    awaits_turn: bool = False
    """It can be judged only once an earlier stage is written."""
    refusal: Refusal | None = field(default=None, repr=False)
    legacy: Legacy | None = None
    """None leaves the stored one as it is."""
    only_adopts: bool = False
    """Another tool has deployed this very manifest, and we have not."""
    warning: str = ""
    """For the App's notes, which name all objects with the same one together."""
    live_secrets: frozenset[str] = field(default=frozenset(), repr=False)
    """The server may quote them when it is sent the write."""

    @property
    def failed(self) -> bool:
        return self.row.action is Action.FAILED

    @property
    def fails_for_good(self) -> bool:
        """Until its manifest or the live object changes. A custom resource's schema can change by itself."""
        return self.refusal is not None and self.refusal.is_invalid and is_built_in(self.desired.id.group)

    def awaiting_turn(self) -> "ObjectPlan":
        return replace(self, row=replace(self.row, unverified=True), awaits_turn=True)

    def left_undone(self, message: str, *, drifted: bool = False, contested: bool = False) -> "ObjectPlan":
        """The plan with its write called off. Its changes still show what is pending."""
        row = replace(
            self.row,
            action=Action.SKIPPED,
            message=message,
            stripped=(),
            reported=(*self.row.stripped, *self.row.reported),
            drifted=drifted,
            contested=contested,
        )
        return ObjectPlan(self.desired, row, seen=self.seen, look_again=True, warning=self.warning)


def row_for(desired: Desired, action: Action, message: str = "") -> ObjectOutcome:
    return ObjectOutcome(desired.id, desired.api_version, action, message=message)


def failure(desired: Desired, message: str, *, refusal: Refusal | None = None) -> ObjectPlan:
    """`message` must be masked already."""
    if refusal is not None and refusal.lacks_namespace(desired.id.namespace):
        message += "; add the Namespace to Git or, for the App's default namespace, set createNamespace"
    message = f"{desired.origin}: {message}" if desired.origin else message
    row = replace(row_for(desired, Action.FAILED, shorten(message)), detail=in_full(message))
    return ObjectPlan(desired, row, refusal=refusal)
