"""The inputs of a diff: those that hold for the whole App, and those of one object."""

from collections.abc import Callable
from dataclasses import dataclass

from gitopsd.core.fields.managed_fields import Entries
from gitopsd.core.fields.markers import Markers, markers_set_by_others
from gitopsd.core.inventory.inventory import Record
from gitopsd.core.masking import Mask
from gitopsd.core.objects.api_status import ApiStatus
from gitopsd.core.objects.digest import Digester
from gitopsd.core.objects.identity import Json, ObjectId, Owner
from gitopsd.core.objects.resource import Resource
from gitopsd.core.render.desired import Desired
from gitopsd.core.spec.app import AppSpec
from gitopsd.kube.client import Reader

NO_DRY_RUN = (
    "the role allows no dry-run, so only the manifest as written is compared; "
    "its validity, admission, fields with no owner and what a client-side deployer left are not judged"
)
"""The warning on a plan that was made without a dry-run. See `DiffContext.may_do_without`."""


@dataclass(frozen=True)
class DiffContext:
    """What the diffs of all objects of one App have in common."""

    reader: Reader
    spec: AppSpec
    owner: Owner
    digest: Digester
    secrets: frozenset[str]
    """The secret values of the build, which must be masked wherever they appear."""
    objection_to_adopting: Callable[[ObjectId, Owner], str | None]
    """Says why an object may not be taken from the App that its labels name, or None if it may."""
    scaled_by_another_app: Callable[[ObjectId], bool]
    """Says whether an autoscaler that another App declares targets the object."""
    shares_with: Callable[[Owner], bool] = lambda _: False
    """Says whether an object that this other App has and wants is left to it, instead of failing the revision."""
    describes_creations: bool = False
    """Whether the entry of a new object lists all of its fields as changes, as `plan` shows them."""
    manual: bool = False
    """Whether a person asked for this App by name, which overrules an earlier deployer that has written again."""
    released: Callable[[ObjectId], Json | None] = lambda _: None
    """Gives an object as the deployed revision of the App's Helm release has it."""

    def may_do_without(self, refusal: ApiStatus) -> bool:
        """Whether to go on without the refused request.

        An App in `observe` mode may lack the right to read or dry-run.
        """
        return self.spec.mode == "observe" and refusal.is_by_rbac


@dataclass(frozen=True, slots=True)
class Existing:
    """A live object as it was read for a diff, with what every step derives from it."""

    live: Json
    entries: Entries
    """Its managedFields. They are empty if they cannot be read."""
    markers: Markers
    """The markers in force: those in Git, and those that others set on the live object."""
    mask: Mask


@dataclass(frozen=True, slots=True)
class DiffSubject:
    """The object to be diffed: what Git declares, and what the inventory remembers of it."""

    desired: Desired
    resource: Resource
    record: Record | None
    scaled: bool
    """Whether an autoscaler targets the object, so that `spec.replicas` is ignored."""
    policy_digest: str = ""
    """The current value of what `Record.policy_digest` stores."""

    @property
    def was_sensitive(self) -> bool:
        """Whether a build has put secret values into the live object."""
        return self.record is not None and self.record.sensitive

    @property
    def has_same_manifest(self) -> bool:
        """Whether this very manifest was verified before, so that any difference is drift."""
        return self.record is not None and self.record.manifest == self.desired.digest

    def mask(self, context: DiffContext, live: Json | None = None) -> Mask:
        return Mask(self.desired.body(), live, secrets=context.secrets, was_sensitive=self.was_sensitive)

    def existing(self, context: DiffContext, live: Json, entries: Entries) -> Existing:
        markers = self.desired.markers | markers_set_by_others(live, entries)
        return Existing(live, entries, markers, self.mask(context, live))
