"""The write that one object needs, and the read on which that decision rests."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from enum import Enum

from gitopsd.core.fields.fieldset import FieldSet
from gitopsd.core.fields.managed_fields import Entries
from gitopsd.core.fields.ownership.legacy import Legacy
from gitopsd.core.fields.ownership.sharing import ItemOrigins
from gitopsd.core.objects.api_status import ApiStatus
from gitopsd.core.objects.identity import Json
from gitopsd.core.objects.kinds import is_built_in
from gitopsd.core.plan.live_object import LiveObject
from gitopsd.core.render.desired import Desired, not_served
from gitopsd.core.status import Action, ChangeSetEntry
from gitopsd.core.text import in_full, shorten


class Write(Enum):
    CREATE = "create"
    UPDATE = "update"
    RECREATE = "recreate"


@dataclass(frozen=True, slots=True)
class OwnershipTransfer:
    """An edit of managedFields that must come before the apply, to take some fields and release others."""

    before: Entries
    """The entries as they were, to which the taken fields go back if the apply is refused."""
    after: Entries
    taken: FieldSet
    """The fields that become ours alone, so that the apply drops them."""


@dataclass(frozen=True, slots=True)
class ObjectPlan:
    """What a diff has decided for one object."""

    desired: Desired
    entry: ChangeSetEntry
    """The entry to report if all goes as planned."""
    write: Write | None = None
    """None if the object is unchanged, skipped or failed."""
    body: Json | None = None
    """What to apply. None stands for the manifest as it is."""
    live: LiveObject | None = None
    """The object as it was read. Its UID and `resource_version` guard the write."""
    resource_version: str = ""
    transfer: OwnershipTransfer | None = None
    shared: Mapping[str, ItemOrigins] | None = None
    """What to remember of the object's shared lists."""
    diff_again: bool = False
    """Whether the object must be diffed again, as the write was called off, or leaves ownership or a difference."""
    awaits_turn: bool = False
    """Whether the object can be diffed only once an earlier stage is written."""
    api_status: ApiStatus | None = field(default=None, repr=False)
    """The server's refusal, if that is why the plan failed."""
    lacks_kind: bool = False
    """Whether the plan failed because the cluster does not serve the kind."""
    legacy: Legacy | None = None
    """What to remember of earlier deployers. None leaves the stored value as it is."""
    only_adopts: bool = False
    """Whether another tool has deployed this very manifest, and we have not applied it yet."""
    warning: str = ""
    """A warning for the App's notes, which name all objects with the same warning together."""
    live_secrets: frozenset[str] = field(default=frozenset(), repr=False)
    """Secret values of the live object, which the server may quote in its reply to the write."""

    @property
    def failed(self) -> bool:
        return self.entry.action is Action.FAILED

    @property
    def fails_for_good(self) -> bool:
        """Whether a retry is pointless until the manifest or the live object changes.

        That never holds for a custom resource, whose schema can change by itself.
        """
        return self.api_status is not None and self.api_status.is_invalid and is_built_in(self.desired.id.group)

    def awaiting_turn(self) -> "ObjectPlan":
        """Returns the plan marked as provisional, to be made again when the object's stage comes."""
        return replace(self, entry=replace(self.entry, unverified=True), awaits_turn=True)

    def left_undone(self, message: str, *, drifted: bool = False, contested: bool = False) -> "ObjectPlan":
        """Returns the plan with its write called off. Its entry still shows the changes that are pending."""
        entry = replace(
            self.entry,
            action=Action.SKIPPED,
            message=message,
            stripped=(),
            reported=(*self.entry.stripped, *self.entry.reported),
            drifted=drifted,
            contested=contested,
        )
        return ObjectPlan(self.desired, entry, live=self.live, diff_again=True, warning=self.warning)


def entry_for(desired: Desired, action: Action, message: str = "") -> ChangeSetEntry:
    return ChangeSetEntry(desired.id, desired.api_version, action, message=message)


def skipped(desired: Desired, message: str = "", live: LiveObject | None = None) -> ObjectPlan:
    """Returns a plan that leaves the object alone."""
    return ObjectPlan(desired, entry_for(desired, Action.SKIPPED, message), live=live)


def unserved(desired: Desired) -> ObjectPlan:
    """Returns the failed plan of an object whose kind the cluster does not serve."""
    message = desired.missing or not_served(desired.api_version, desired.id.kind)
    return replace(failure(desired, message), lacks_kind=True)


def failure(desired: Desired, message: str, *, api_status: ApiStatus | None = None) -> ObjectPlan:
    """Returns a failed plan, whose message names the manifest's file. `message` must be masked already."""
    if api_status is not None and api_status.lacks_namespace(desired.id.namespace):
        message += "; add the Namespace to Git or, for the App's default namespace, set createNamespace"
    message = f"{desired.origin}: {message}" if desired.origin else message
    entry = replace(entry_for(desired, Action.FAILED, shorten(message)), detail=in_full(message))
    return ObjectPlan(desired, entry, api_status=api_status)
