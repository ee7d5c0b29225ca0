"""Says whether something that a rollout does may change the server's mind about an object that it refuses now.

A dry-run judges an object against the cluster as it is. The kind of refusal tells what that judgement has read: a
schema, a policy's parameters, a quota. Writing one of those things may lift the refusal. So may a program that the
rollout starts and waits for, unless the judgement read nothing but the object. Any other refusal is a plain mistake.
"""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from gitopsd.core.objects import kinds
from gitopsd.core.objects.api_status import ApiStatus
from gitopsd.core.objects.identity import CRD, NAMESPACE, Json, ObjectId, dig, group_of
from gitopsd.core.objects.workloads import POD_KINDS
from gitopsd.core.render.desired import Desired

_QUOTA, _LIMIT_RANGE = ("", "ResourceQuota"), ("", "LimitRange")


@dataclass(frozen=True)
class PolicyInputs:
    """What a ValidatingAdmissionPolicy reads besides the object."""

    parameters: ObjectId | None = None
    """An empty name or namespace stands for any."""
    reads_namespace: bool = False
    reads_rights: bool = False

    @classmethod
    def of(cls, policy: Json, binding: Json, namespace: str) -> "PolicyInputs":
        """`namespace` is that of the refused object."""
        kind, reference, parameters = dig(policy, "spec", "paramKind"), dig(binding, "spec", "paramRef") or {}, None
        if kind:
            where = reference.get("namespace") or namespace
            parameters = ObjectId(group_of(kind["apiVersion"]), kind["kind"], where, reference.get("name", ""))
        text = " ".join(_texts(policy.get("spec")))
        return cls(parameters, "namespaceObject" in text, "authorizer" in text)

    def has_parameter(self, other: ObjectId) -> bool:
        wanted = self.parameters
        if wanted is None or wanted.group_kind != other.group_kind or wanted.name not in ("", other.name):
            return False
        return not (wanted.namespace and other.namespace) or wanted.namespace == other.namespace


@dataclass(frozen=True)
class Subject:
    """An object or a hook, with what is worked out from its manifest only if a refusal calls for it."""

    desired: Desired
    exists: bool = False

    @cached_property
    def mentions(self) -> frozenset[str]:
        """The values in its manifest that could be the name of another object."""
        body = self.desired.body()
        annotations = body.pop("metadata").get("annotations")
        return frozenset(text for text in _texts([body, annotations]) if len(text) <= 253)

    @cached_property
    def defines(self) -> frozenset[tuple[str, str]]:
        """For a CRD, the API versions and the kind that it serves."""
        served = kinds.resources_defined_by(self.desired.body()) if self.desired.id.group_kind == CRD else []
        return frozenset((resource.api_version, resource.kind) for resource in served)

    @property
    def starts_a_program(self) -> bool:
        """A workload can do anything, and so can the operator behind a custom resource."""
        return self.desired.id.group_kind in POD_KINDS or not kinds.is_built_in(self.desired.id.group)

    def names(self, other: ObjectId) -> bool:
        return other.namespace in ("", self.desired.id.namespace) and other.name in self.mentions


@dataclass(frozen=True)
class Refusal:
    subject: Subject
    api_status: ApiStatus | None
    """None if the cluster does not serve the kind."""
    policy: PolicyInputs | None = None
    """For a refusal by a policy that we may read. One that we may not is as opaque as a webhook."""
    expects_its_kind: bool = False
    """The user has said, by SkipDryRunOnMissingResource, that something else brings this custom resource's CRD."""

    @property
    def _id(self) -> ObjectId:
        return self.subject.desired.id

    @property
    def is_by_schema(self) -> bool:
        """Whether a CRD decides: the kind is not served, or the object does not fit it."""
        return self.api_status is None or self.api_status.is_invalid

    @property
    def may_outlast_its_cause(self) -> bool:
        """Whether it can linger after the step that lifts it, while caches fill or a program gets to work."""
        if self.api_status is not None and self.api_status.is_invalid:
            return self.expects_its_kind
        return True

    def comes_from(self, other: Subject) -> bool:
        """Whether the other object is the very rule that refuses: a policy, a webhook, a quota or a LimitRange."""
        status, rule = self.api_status, other.desired.id
        if status is None:
            return False
        if status.by_admission:
            return rule.group == kinds.ADMISSION and (rule.name in status.policy or status.webhook in other.mentions)
        if rule.namespace != self._id.namespace:
            return False
        if status.by_quota:
            return rule.group_kind == _QUOTA
        return rule.group_kind == _LIMIT_RANGE and status.by_limit_range

    def rests_on(self, other: Subject) -> bool:
        """Whether the judgement is known, or for a webhook likely, to have read the other object."""
        status, own, found = self.api_status, self._id, other.desired.id
        if status is None or status.is_invalid:
            return False
        is_its_namespace = found.group_kind == NAMESPACE and found.name == own.namespace
        if status.lacks_namespace(own.namespace):
            # Some platforms make a namespace for a custom resource of the same name.
            return is_its_namespace or (found.name == own.namespace and not kinds.is_built_in(found.group))
        if own.group == found.group == kinds.RBAC and not status.by_admission and self.subject.names(found):
            return True  # Whether a binding may be made depends on what its role grants.
        if status.is_by_rbac:
            return found.group == kinds.RBAC and status.account in other.mentions
        if is_its_namespace:
            return status.by_admission or status.status == 403
        if self.policy is not None:
            return self.policy.has_parameter(found) or (self.policy.reads_rights and found.group == kinds.RBAC)
        if status.by_unreachable_webhook:
            is_backend = other.starts_a_program or found.group_kind in (("", "Service"), ("", "Secret"))
            return is_backend and f".{found.namespace}.svc" in status.message
        if status.by_admission:
            # A webhook can read anything, so go by what the two manifests and its message say of each other.
            is_kind_named = found.kind != own.kind and found.kind.lower() in self._words
            return is_kind_named or found.name in self._words or self.subject.names(found) or other.names(own)
        if status.by_quota:
            is_alike = (found.group_kind, found.namespace) == (own.group_kind, own.namespace)
            return is_alike and other.exists  # A change to it may give up its share.
        return found.name in self._words or (found.kind.endswith("Class") and self.subject.names(found))

    def may_pass_after(self, other: Subject, *, is_hook: bool) -> bool:
        """Whether it may help that the rollout waits for the other object, as a hook or in an earlier wave."""
        status = self.api_status
        if status is None:
            is_earlier_wave = not is_hook and (other.desired.wave or 0) < (self.subject.desired.wave or 0)
            return other.starts_a_program and is_earlier_wave
        if status.is_invalid:
            return other.starts_a_program and self.expects_its_kind
        if status.is_by_rbac:
            return other.desired.id.group == kinds.RBAC or (other.starts_a_program and not is_hook)
        if self.policy is not None:
            return other.starts_a_program and self.policy != PolicyInputs()
        return other.starts_a_program or status.by_admission

    @cached_property
    def _words(self) -> set[str]:
        message = self.api_status.message.lower() if self.api_status else ""
        return {word.strip(".") for word in re.findall(r"[\w.-]+", message)} - {self._id.name, self._id.namespace}


def _texts(value: Any) -> Iterator[str]:
    if isinstance(value, str):
        if value:
            yield value
    elif isinstance(value, dict | list):
        for inner in value.values() if isinstance(value, dict) else value:
            yield from _texts(inner)
