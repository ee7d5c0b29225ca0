"""What must happen to one object, and the read on which that rests."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from enum import Enum

from gitopsd.core.fields.fieldset import FieldSet
from gitopsd.core.fields.managed_fields import Entries
from gitopsd.core.fields.ownership.legacy import Legacy
from gitopsd.core.fields.ownership.sharing import SharedMemory
from gitopsd.core.objects.api_status import ApiStatus
from gitopsd.core.objects.identity import Json
from gitopsd.core.objects.kinds import is_built_in
from gitopsd.core.plan.live_object import LiveObject
from gitopsd.core.render.desired import Desired
from gitopsd.core.status import Action, ChangeSetEntry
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
    entry: ChangeSetEntry
    """The outcome, if all goes as planned."""
    write: Write | None = None
    body: Json | None = None
    """What to apply, where that is not the manifest as it stands."""
    live: LiveObject | None = None
    resource_version: str = ""
    takeover: Takeover | None = None
    shared: Mapping[str, SharedMemory] | None = None
    look_again: bool = False
    """The write will not be the last word: ownership is left to tidy once it is done."""
    awaits_turn: bool = False
    """It can be judged only once an earlier stage is written."""
    api_status: ApiStatus | None = field(default=None, repr=False)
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
        return self.entry.action is Action.FAILED

    @property
    def fails_for_good(self) -> bool:
        """Until its manifest or the live object changes. A custom resource's schema can change by itself."""
        return self.api_status is not None and self.api_status.is_invalid and is_built_in(self.desired.id.group)

    def awaiting_turn(self) -> "ObjectPlan":
        return replace(self, entry=replace(self.entry, unverified=True), awaits_turn=True)

    def left_undone(self, message: str, *, drifted: bool = False, contested: bool = False) -> "ObjectPlan":
        """The plan with its write called off. Its changes still show what is pending."""
        entry = replace(
            self.entry,
            action=Action.SKIPPED,
            message=message,
            stripped=(),
            reported=(*self.entry.stripped, *self.entry.reported),
            drifted=drifted,
            contested=contested,
        )
        return ObjectPlan(self.desired, entry, live=self.live, look_again=True, warning=self.warning)


def entry_for(desired: Desired, action: Action, message: str = "") -> ChangeSetEntry:
    return ChangeSetEntry(desired.id, desired.api_version, action, message=message)


def failure(desired: Desired, message: str, *, api_status: ApiStatus | None = None) -> ObjectPlan:
    """`message` must be masked already."""
    if api_status is not None and api_status.lacks_namespace(desired.id.namespace):
        message += "; add the Namespace to Git or, for the App's default namespace, set createNamespace"
    message = f"{desired.origin}: {message}" if desired.origin else message
    entry = replace(entry_for(desired, Action.FAILED, shorten(message)), detail=in_full(message))
    return ObjectPlan(desired, entry, api_status=api_status)
