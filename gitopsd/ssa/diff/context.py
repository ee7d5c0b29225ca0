"""What the examination of one App's objects is given."""

from collections.abc import Callable
from dataclasses import dataclass

from gitopsd.core.fields.ownership.ignoring import REPLICAS
from gitopsd.core.fields.ownership.spots import pointers_for
from gitopsd.core.inventory.inventory import Record
from gitopsd.core.masking import Mask
from gitopsd.core.objects.api_status import ApiStatus
from gitopsd.core.objects.digest import Digester
from gitopsd.core.objects.identity import Json, ObjectId, Owner
from gitopsd.core.objects.resource import Resource
from gitopsd.core.render.desired import Desired
from gitopsd.core.spec.app import AppSpec
from gitopsd.core.syntax.pointer import locate
from gitopsd.kube.client import Reader


@dataclass(frozen=True)
class DiffContext:
    reader: Reader
    spec: AppSpec
    owner: Owner
    digest: Digester
    secrets: frozenset[str]
    objection_to_adopting: Callable[[ObjectId, Owner], str | None]
    """Why an object may not be taken from the App that its labels name."""
    scaled_by_another_app: Callable[[ObjectId], bool]
    describes_creations: bool = False
    retakes: bool = False
    """The user asked for this App by name, which overrules an old deployer that has written again."""

    def may_guess(self, api_status: ApiStatus) -> bool:
        """An App that only observes does without what its role does not grant."""
        return self.spec.mode == "observe" and api_status.is_by_rbac


@dataclass(frozen=True, slots=True)
class DiffSubject:
    desired: Desired
    resource: Resource
    record: Record | None
    scaled: bool
    """An autoscaler targets it."""
    policy_digest: str = ""

    def lets_go(self, context: DiffContext) -> bool:
        """Whether the manifest sets a path that is to be left to others."""
        pointers = pointers_for(context.spec.ignore, self.desired.id, self.desired.api_version)
        return any(any(locate(self.desired.body(), pointer)) for pointer in pointers + [REPLICAS] * self.scaled)

    def mask(self, context: DiffContext, *live: Json) -> Mask:
        was_sensitive = self.record is not None and self.record.sensitive
        return Mask(self.desired.body(), *live, secrets=context.secrets, was_sensitive=was_sensitive)
