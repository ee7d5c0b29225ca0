"""What an earlier deployer (Flux, Argo CD, Helm) leaves on an object, and how to tell that it has written again.

Such a tool may have injected labels into a selector or a Pod template. Dropping them would change an immutable selector
or restart the Pods, so we go on applying them.
"""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace

from gitopsd.core.fields.fieldset import Path, fields, holds
from gitopsd.core.fields.managed_fields import Entries, ManagedFieldsEntry, our_paths
from gitopsd.core.fields.ownership.managers import PREVIOUS_DEPLOYERS, is_deployer, may_have_deployed
from gitopsd.core.objects.digest import Digester
from gitopsd.core.objects.identity import Json, dig, group_kind_of
from gitopsd.core.spec.app import FieldManagers

Labels = Mapping[str, str]
_Keys = tuple[str, ...]

_MATCH_LABELS = ("spec", "selector", "matchLabels")
_POD_LABELS = ("spec", "template", "metadata", "labels")
_WORKLOADS = [("apps", kind) for kind in ("Deployment", "StatefulSet", "DaemonSet", "ReplicaSet")] + [("batch", "Job")]
_SELECTORS: dict[tuple[str, str], _Keys] = dict.fromkeys(_WORKLOADS, _MATCH_LABELS) | {
    ("policy", "PodDisruptionBudget"): _MATCH_LABELS,
    ("", "Service"): ("spec", "selector"),
}
_TEMPLATES: dict[tuple[str, str], _Keys] = dict.fromkeys(_WORKLOADS, _POD_LABELS) | {
    ("batch", "CronJob"): ("spec", "jobTemplate", *_POD_LABELS)
}
_TRACKING_LABELS = (
    "kustomize.toolkit.fluxcd.io/name",
    "kustomize.toolkit.fluxcd.io/namespace",
    "helm.toolkit.fluxcd.io/name",
    "helm.toolkit.fluxcd.io/namespace",
    "app.kubernetes.io/instance",
    "app.kubernetes.io/managed-by",
    "argocd.argoproj.io/instance",
)
_TRACKING_ANNOTATIONS = (
    "meta.helm.sh/release-name",
    "meta.helm.sh/release-namespace",
    "argocd.argoproj.io/tracking-id",
    "argocd.argoproj.io/installation-id",
    "kubectl.kubernetes.io/last-applied-configuration",
)
TRACKING_MARKS = frozenset(
    [fields("metadata", "labels", key) for key in _TRACKING_LABELS]
    + [fields("metadata", "annotations", key) for key in _TRACKING_ANNOTATIONS]
)
"""The labels and annotations by which a deployer knows its objects. They stay, so that a user can go back to it."""


@dataclass(frozen=True, slots=True)
class Legacy:
    """What the inventory remembers about an object's earlier deployers."""

    written: Labels = field(default_factory=dict)
    """When each deployer had last written the object, as of our last verification. These are the server's times."""
    announced: Labels = field(default_factory=dict)
    """The later writes that have been reported to the user, in the same form."""
    selector: Labels = field(default_factory=dict)
    """The labels that were injected into the selector. They are applied as if Git had them."""
    pod_labels: Labels = field(default_factory=dict)
    """The labels that were injected into the Pod template, which are applied likewise."""
    selector_digest: str = ""
    """The digest of the selector that Git had when the injected labels were found."""

    def __bool__(self) -> bool:
        return bool(self.written or self.announced or self.selector or self.pod_labels)

    def still_valid_for(self, manifest: Json, digest: Digester) -> "Legacy":
        """Returns this without the injected labels that the manifest has since set itself, or made pointless."""
        if not (self.selector or self.pod_labels):
            return self
        kind = group_kind_of(manifest)
        in_selector, in_template = _labels(manifest, _SELECTORS.get(kind)), _labels(manifest, _TEMPLATES.get(kind))
        # A Service that Git points elsewhere may mean pods that never had these labels.
        is_valid = bool(in_selector) and (kind in _TEMPLATES or digest(in_selector) == self.selector_digest)
        selector = _without_keys(self.selector, in_selector) if is_valid else {}
        pod_labels = _without_keys(self.pod_labels, in_template)
        return replace(
            self, selector=selector, pod_labels=pod_labels, selector_digest=self.selector_digest if selector else ""
        )

    def add_to(self, manifest: Json) -> list[Path]:
        """Adds the injected labels to the manifest, and returns their paths."""
        kind = group_kind_of(manifest)
        added: list[Path] = []
        for places, labels in ((_SELECTORS, self.selector), (_TEMPLATES, {**self.selector, **self.pod_labels})):
            if kind in places and (new := _without_keys(labels, _labels(manifest, places[kind]))):
                holder = manifest
                for key in places[kind]:
                    holder = holder.setdefault(key, {}) if isinstance(holder, dict) else holder
                if isinstance(holder, dict):
                    holder.update(new)
                    added += [fields(*places[kind], key) for key in new]
        return added


NO_LEGACY = Legacy()


def _labels(obj: Json, keys: _Keys | None) -> Labels:
    found = dig(obj, *keys) if keys else None
    return found if isinstance(found, dict) else {}


def _without_keys(labels: Labels, others: Labels) -> Labels:
    return {key: value for key, value in labels.items() if key not in others}


def injected_labels(manifest: Json, live: Json, entries: Entries, digest: Digester) -> Legacy:
    """Finds the selector and Pod labels that whoever deployed the object added to Git's."""
    kind, ours = group_kind_of(live), our_paths(entries)
    theirs = {path for entry in entries if may_have_deployed(entry) for path in entry.paths}
    if ours:  # The record was lost. What we do not apply ourselves came after the takeover.
        theirs &= ours
    template = _TEMPLATES.get(kind, ())
    extra = _without_keys(_labels(live, template), _labels(manifest, template))
    pod_labels = {key: value for key, value in extra.items() if fields(*template, key) in theirs}
    in_git, in_cluster = _labels(manifest, _SELECTORS.get(kind)), _labels(live, _SELECTORS.get(kind))
    narrows = bool(in_git) and all(in_cluster.get(key) == value for key, value in in_git.items())
    selector = _without_keys(in_cluster, in_git) if narrows and fields("spec", "selector") in theirs else {}
    return Legacy(selector=selector, pod_labels=pod_labels, selector_digest=digest(in_git) if selector else "")


def last_writes(entries: Iterable[ManagedFieldsEntry]) -> Labels:
    """Returns the time of each earlier deployer's latest write."""
    found = (entry for entry in entries if entry.manager in PREVIOUS_DEPLOYERS and not entry.subresource)
    return {entry.manager: entry.time for entry in sorted(found, key=lambda entry: entry.time)}


def writes_since_takeover(
    legacy: Legacy, manifest: Json, entries: Entries, policy: FieldManagers, overwrote: Iterable[str]
) -> Labels:
    """Returns the deployers that have written since our last verification, with the time of each write.

    The server's times have whole seconds, so they can hide a write. `overwrote` names the managers that are known to
    have overwritten a value of ours.
    """
    # Argo CD keeps an Application's status under the name with which it deploys.
    is_application = group_kind_of(manifest) == ("argoproj.io", "Application")
    deploying = {
        entry.manager
        for entry in entries
        if is_deployer(entry, policy) and not (is_application and entry.manager.startswith("argocd"))
        if any(path in TRACKING_MARKS or (path[0] != "f:metadata" and holds(manifest, path)) for path in entry.paths)
    }
    certain = {*overwrote, *legacy.announced}
    return {
        name: time
        for name, time in last_writes(entries).items()
        if name in deploying and (name in certain or name not in legacy.written or time > legacy.written[name])
    }
