"""The digests that name a revision. They are stored, so changing a formula would make every App look changed.

A revision gets its name when it first begins. A later build is that same revision if it has the same files and inputs,
which can be told without building, or else if it yields the same manifests.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

from gitopsd import __version__
from gitopsd.core.inventory.history import Revision
from gitopsd.core.objects.digest import (
    ContentDigest,
    DeploymentAndPolicyDigest,
    DeploymentDigest,
    Digester,
    PolicyDigest,
    RenderKey,
)
from gitopsd.core.render.inputs import InputDigests, InputKey, InputKind, deciding
from gitopsd.core.spec.app import DEPLOYED_FIELDS, AppSpec

# The fields of a spec that decide what is done with an object, given its manifest.
_POLICY_FIELDS = {"field_managers", "orphan_fields", "ignore", "shared_lists", "force"}
LOST = "?"
"""Stands for a digest that was made with a key which is lost. It matches any."""

_Fetched = Sequence[tuple[InputKey, str]]


@dataclass(frozen=True)
class RevisionDigests:
    digest: Digester
    spec: AppSpec
    cluster_id: str
    render_key: RenderKey
    content: ContentDigest
    inputs: InputDigests
    """What the build read besides its files. Before the build, these are the ones that the inventory stored."""
    known: Sequence[Revision] = ()
    """The App's history, whose entries this revision may be one of."""
    output: str = ""
    """The digest of the build's manifests. It is empty before the build."""

    @cached_property
    def deployment(self) -> DeploymentDigest:
        """Names what is deployed. A change of it begins a new revision in the history."""
        if same := next((entry for entry in self.known if entry.began and self.describes(entry)), None):
            return DeploymentDigest(same.digest)
        return first_name(self.digest, self.content, self.cluster_id, deciding(self.inputs))

    @cached_property
    def deployment_and_policy(self) -> DeploymentAndPolicyDigest:
        """Names what is deployed, and under which rules of ownership."""
        return applied_digest(self.digest, self.deployment, self.spec)

    def describes(self, entry: Revision) -> bool:
        """Whether this build deploys what that revision did."""
        if entry.only_deletes:
            return False
        if self.output and self.output == entry.output:
            return True
        if entry.key != self.content:
            return False
        then, now = dict(entry.fetched), dict(deciding(self.inputs))
        return then.keys() == now.keys() and all(then[input_key] in (LOST, now[input_key]) for input_key in then)

    def restated(self, entry: Revision, commit: str, chart_commit: str) -> Revision:
        """Returns the entry of this revision with the files and inputs of this build.

        Those are what it is built from again, since an earlier commit may need a variable or a key that is gone.
        """
        entry = entry.but(output=self.output)
        fetched = tuple(deciding(self.inputs))
        if (entry.key, entry.fetched) == (self.content, fetched):
            return entry
        fields = DEPLOYED_FIELDS & self.spec.model_fields_set
        return entry.but(
            later_commit="" if commit == entry.commit else commit,
            spec=self.spec.model_dump_json(include=fields, by_alias=True, exclude_unset=True),
            key=self.content,
            fetched=fetched,
            chart_commit=chart_commit,
        )

    def policy(self, *, scaled: bool) -> PolicyDigest:
        """Names all that decides an object's plan, besides its manifest and its live state."""
        return self._policies[scaled]

    @cached_property
    def _policies(self) -> dict[bool, PolicyDigest]:
        policy = _policy_of(self.spec)
        return {scaled: PolicyDigest(self.digest([__version__, policy, scaled])) for scaled in (False, True)}


def first_name(digest: Digester, content: str, cluster_id: str, fetched: _Fetched) -> DeploymentDigest:
    """Names a revision that the history does not have."""
    return DeploymentDigest(digest([content + cluster_id, *fetched]))


def applied_digest(digest: Digester, deployment: str, spec: AppSpec) -> DeploymentAndPolicyDigest:
    return DeploymentAndPolicyDigest(digest([deployment, _policy_of(spec)]))


def without_keyed_inputs(fetched: _Fetched) -> _Fetched:
    """Returns a revision's inputs as they stand after the loss of the key."""
    return tuple((input_key, LOST if input_key[0] == InputKind.DATA else known) for input_key, known in fetched)


def comparable_inputs(entry: Revision) -> InputDigests:
    return {input_key: known for input_key, known in entry.fetched if known != LOST}


def _policy_of(spec: AppSpec) -> str:
    forces_upgrades = spec.release is not None and spec.release.upgrade.force
    return spec.model_dump_json(include=_POLICY_FIELDS, exclude_defaults=True) + (" force" if forces_upgrades else "")
