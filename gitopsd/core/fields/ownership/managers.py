"""Decides, from a field manager's name and operation, what happens to the undeclared fields that it owns."""

from collections.abc import Iterable
from enum import Enum
from fnmatch import fnmatchcase
from typing import NamedTuple

from gitopsd.core.fields.managed_fields import ManagedFieldsEntry
from gitopsd.core.objects.identity import FIELD_MANAGER
from gitopsd.core.spec.app import FieldManagers

HAND_TOOLS = (
    "kubectl",
    "kubectl-*",
    "kubectl.exe",
    "oc",
    "oc.exe",
    "k9s",
    "k9s.exe",
    "aptakube",
    "node-fetch",
    "Mozilla",
    "dashboard",
    "before-first-apply",
)
"""Globs for the tools with which people edit objects. Their fields are stripped by default."""
CONTROL_PLANE = (
    "kube-apiserver",
    "kube-controller-manager",
    "kube-scheduler",
    "kube-proxy",
    "kubelet",
    "kubeadm",
    "cloud-controller-manager",
    "*-cloud-controller-manager",
    "clusterrole-aggregation-controller",
    "service-cidr-controller",
    "kubernetes-service-cidr-controller",
    "api-priority-and-fairness-config-*",
    "hyperkube",
    "k3s",
    "k3s-supervisor@*",
    "rke2",
    "rke2-supervisor@*",
    "kubelite",
    # The server merges the oldest Update entries under this name, whoever wrote them.
    "ancient-changes",
)
"""Globs for the managers that are part of Kubernetes. Their fields are always kept."""
PREVIOUS_DEPLOYERS = (
    "kustomize-controller",
    "helm-controller",
    "argocd-controller",
    "argocd-application-controller",
    "helm",
)
"""The managers of Flux, Argo CD and Helm."""
HELM_MANAGERS = ("helm-controller", "helm")
_KUBECTL_APPLY = ("kubectl", "kubectl-client-side-apply")


class Treatment(Enum):
    """What happens to an undeclared field: it stays silently, stays and is reported, or is removed."""

    KEEP = "keep"
    REPORT = "report"
    STRIP = "strip"


class ManagerPolicy(NamedTuple):
    """How one manager's undeclared fields are treated, and the reason to show for it."""

    treatment: Treatment
    why: str
    yields: bool = False
    """Whether a field that it owns along with us goes when Git drops it. Otherwise its share keeps the field alive."""


def matches(name: str, globs: Iterable[str]) -> bool:
    return any(name == glob or fnmatchcase(name, glob) for glob in globs)


def is_deployer(entry: ManagedFieldsEntry, policy: FieldManagers) -> bool:
    """Whether this is an earlier deployer's entry. One on `allow` or `deny` counts as a controller or hand tool."""
    is_named = matches(entry.manager, (*policy.allow, *policy.deny))
    return entry.manager in PREVIOUS_DEPLOYERS and not entry.subresource and not is_named


def may_have_deployed(entry: ManagedFieldsEntry) -> bool:
    """Whether this manager may have deployed the object before us.

    That includes `kubectl apply`, which is a way to deploy before a takeover, and a hand edit afterwards.
    """
    return entry.manager in (*PREVIOUS_DEPLOYERS, *_KUBECTL_APPLY) and not entry.subresource


def policy_for(entry: ManagedFieldsEntry, policy: FieldManagers) -> ManagerPolicy:
    name = entry.manager
    if entry.subresource:
        return ManagerPolicy(Treatment.KEEP, f"written through the {entry.subresource} subresource")
    if matches(name, policy.allow):
        return ManagerPolicy(Treatment.KEEP, f"{name} is on fieldManagers.allow")
    if name == FIELD_MANAGER or matches(name, CONTROL_PLANE):
        return ManagerPolicy(Treatment.KEEP, f"{name} is part of the control plane")
    if matches(name, HAND_TOOLS) or matches(name, policy.deny):
        why = f"{name} is a hand tool" if matches(name, HAND_TOOLS) else f"{name} is on fieldManagers.deny"
        return ManagerPolicy(Treatment.REPORT if policy.mode == "report" else Treatment.STRIP, why, yields=True)
    deployed_before = name in PREVIOUS_DEPLOYERS
    if entry.operation == "Apply" and deployed_before:
        return ManagerPolicy(Treatment.REPORT, f"{name} deployed it before", yields=True)
    if entry.operation == "Apply":
        return ManagerPolicy(Treatment.KEEP, f"{name} applies server-side, so it counts as a controller")
    why = f"{name} is a client-side manager that is not on fieldManagers.allow"
    if policy.mode == "allowlist":
        return ManagerPolicy(Treatment.STRIP, why, yields=True)
    return ManagerPolicy(Treatment.REPORT, why, deployed_before)
