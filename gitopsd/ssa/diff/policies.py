"""Reads the ValidatingAdmissionPolicy behind a refusal, to learn what its judgement rests on."""

from functools import cache

from gitopsd.core.objects.api_status import ApiStatus
from gitopsd.core.objects.kinds import ADMISSION
from gitopsd.core.objects.resource import Resource
from gitopsd.core.release.refusals import PolicyInputs
from gitopsd.kube.client import Reader

_POLICIES = Resource(f"{ADMISSION}/v1", "ValidatingAdmissionPolicy", "validatingadmissionpolicies", False)
_BINDINGS = Resource(f"{ADMISSION}/v1", "ValidatingAdmissionPolicyBinding", "validatingadmissionpolicybindings", False)


class PolicyReader:
    """Reads each policy and binding once."""

    def __init__(self, reader: Reader) -> None:
        self._read = cache(lambda resource, name: reader.get_if_allowed(resource, "", name))

    def inputs(self, refusal: ApiStatus | None, namespace: str) -> PolicyInputs | None:
        """Returns None if the refusal is not a policy's, or if we may not read that policy."""
        if refusal is None or not refusal.policy:
            return None
        policy = self._read(_POLICIES, refusal.policy[0])
        binding = self._read(_BINDINGS, refusal.policy[1]) if len(refusal.policy) > 1 else {}
        return None if policy is None or binding is None else PolicyInputs.of(policy, binding, namespace)
