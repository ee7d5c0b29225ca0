"""The digests that name a revision. They are stored, so changing a formula would make every App look changed."""

from dataclasses import dataclass
from functools import cached_property

from gitopsd import __version__
from gitopsd.core.objects.digest import (
    ContentDigest,
    DeploymentAndPolicyDigest,
    DeploymentDigest,
    Digester,
    PolicyDigest,
    RenderKey,
)
from gitopsd.core.render.inputs import InputDigests, deciding
from gitopsd.core.spec.app import AppSpec

# The fields of a spec that decide what is done with an object, given its manifest.
_POLICY_FIELDS = {"field_managers", "orphan_fields", "ignore", "shared_lists", "force"}


@dataclass(frozen=True)
class RevisionDigests:
    digest: Digester
    spec: AppSpec
    cluster_id: str
    render_key: RenderKey
    content: ContentDigest
    inputs: InputDigests
    """What the build read besides its files. Before the build, these are the ones that the inventory stored."""

    @cached_property
    def deployment(self) -> DeploymentDigest:
        """Names what is deployed, and where. A change of it begins a new revision in the history."""
        return DeploymentDigest(self.digest([self.content + self.cluster_id, *deciding(self.inputs)]))

    @cached_property
    def deployment_and_policy(self) -> DeploymentAndPolicyDigest:
        """Names what is deployed, and under which rules of ownership."""
        return DeploymentAndPolicyDigest(self.digest([self.deployment, self._policy]))

    def policy(self, *, scaled: bool) -> PolicyDigest:
        """Names all that decides an object's plan, besides its manifest and its live state."""
        return self._policies[scaled]

    @cached_property
    def _policies(self) -> dict[bool, PolicyDigest]:
        return {scaled: PolicyDigest(self.digest([__version__, self._policy, scaled])) for scaled in (False, True)}

    @cached_property
    def _policy(self) -> str:
        return self.spec.model_dump_json(include=_POLICY_FIELDS, exclude_defaults=True)
