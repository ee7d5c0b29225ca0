"""The spec of Flux's Receiver. It is no document of ours, since it acts on Flux's resources alone."""

import hashlib
from typing import Annotated, Literal, Self

from pydantic import AfterValidator, model_validator

from gitopsd.core.objects.flux import GROUPS
from gitopsd.core.objects.identity import Key, group_of
from gitopsd.core.spec.common import Model, NamespaceName, ObjectName, SecretReference
from gitopsd.core.syntax.cel import check_expression

ReceiverType = Literal[
    "generic", "generic-hmac", "github", "gitlab", "bitbucket", "harbor",
    "dockerhub", "quay", "nexus", "acr", "cdevents",
]  # fmt: skip
PATH_PREFIX = "/hook/"
_DEFAULT_GROUPS = GROUPS | dict.fromkeys(
    ("ImageRepository", "ImagePolicy", "ImageUpdateAutomation"), "image.toolkit.fluxcd.io"
)
_Filter = Annotated[str, AfterValidator(lambda expression: expression and check_expression(expression))]


def webhook_path(receiver: Key, token: bytes) -> str:
    """For most types, knowing this path is all the proof that a caller gives."""
    return PATH_PREFIX + hashlib.sha256(token + receiver.name.encode() + receiver.namespace.encode()).hexdigest()


class Target(Model):
    api_version: str = ""
    kind: str
    name: ObjectName | Literal["*"]
    namespace: NamespaceName | Literal[""] = ""
    match_labels: dict[str, str] | None = None
    filter: _Filter = ""

    @property
    def group(self) -> str:
        return group_of(self.api_version) if self.api_version else _DEFAULT_GROUPS.get(self.kind, "")

    @model_validator(mode="after")
    def _is_of_flux(self) -> Self:
        # Flux's own rights end there, while ours would let a tenant annotate anything.
        if not self.group.endswith((".fluxcd.io", "fluxcd.controlplane.io")):
            raise ValueError("a Receiver can only name resources of Flux")
        return self


class ReceiverSpec(Model):
    type: ReceiverType
    secret_ref: SecretReference
    resources: tuple[Target, ...]
    events: tuple[str, ...] = ()
    resource_filter: _Filter = ""
    suspend: bool = False
    interval: str = ""
    """It has no effect, as the token's Secret is watched."""
