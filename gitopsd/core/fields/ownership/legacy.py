"""What an earlier deployer leaves on an object, and how to tell that it has written again."""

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
_SELECTORS: dict[tuple[str, str], _Keys] = dict.fromkeys(
    [*_WORKLOADS, ("policy", "PodDisruptionBudget")], _MATCH_LABELS
) | {("", "Service"): ("spec", "selector")}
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
"""By these a deployer knows its objects, so going back to it needs them."""


@dataclass(frozen=True, slots=True)
class Legacy:
    written: Labels = field(default_factory=dict)
    """When each deployer had last written the object, as of our last verification. These are the server's times."""
    announced: Labels = field(default_factory=dict)
    """The later writes that have been reported."""
    selector: Labels = field(default_factory=dict)
    """Injected labels, which are applied as if Git had them."""
    pod_labels: Labels = field(default_factory=dict)
    beside: str = ""
    """The digest of the selector that Git had when they were found."""

    def __bool__(self) -> bool:
        return bool(self.written or self.announced or self.selector or self.pod_labels)

    def given(self, manifest: Json, digest: Digester) -> "Legacy":
        """Less the labels that Git has spoken about since."""
        if not (self.selector or self.pod_labels):
            return self
        kind = group_kind_of(manifest)
        in_selector, in_template = _labels(manifest, _SELECTORS.get(kind)), _labels(manifest, _TEMPLATES.get(kind))
        # A Service that Git points elsewhere may now mean pods that never had these labels.
        stands = in_selector and (kind in _TEMPLATES or digest(in_selector) == self.beside)
        selector = _less(self.selector, in_selector) if stands else {}
        pod_labels = _less(self.pod_labels, in_template)
        return replace(self, selector=selector, pod_labels=pod_labels, beside=self.beside if selector else "")

    def work_into(self, manifest: Json) -> list[Path]:
        """Adds the injected labels, and returns where."""
        kind, added = group_kind_of(manifest), list[Path]()
        for places, labels in ((_SELECTORS, self.selector), (_TEMPLATES, {**self.selector, **self.pod_labels})):
            if kind in places and (new := _less(labels, _labels(manifest, places[kind]))):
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


def _less(labels: Labels, others: Labels) -> Labels:
    return {key: value for key, value in labels.items() if key not in others}


def injected(manifest: Json, live: Json, entries: Entries, digest: Digester) -> Legacy:
    """The selector and pod labels that whoever deployed the object added to Git's."""
    kind, ours = group_kind_of(live), our_paths(entries)
    theirs = {path for entry in entries if may_have_deployed(entry) for path in entry.paths}
    if ours:  # The record was lost. What we do not apply ourselves came after the takeover.
        theirs &= ours
    template = _TEMPLATES.get(kind, ())
    extra = _less(_labels(live, template), _labels(manifest, template))
    pod_labels = {key: value for key, value in extra.items() if fields(*template, key) in theirs}
    in_git, in_cluster = _labels(manifest, _SELECTORS.get(kind)), _labels(live, _SELECTORS.get(kind))
    narrows = in_git and all(in_cluster.get(key) == value for key, value in in_git.items())
    selector = _less(in_cluster, in_git) if narrows and fields("spec", "selector") in theirs else {}
    return Legacy(selector=selector, pod_labels=pod_labels, beside=digest(in_git) if selector else "")


def last_writes(entries: Iterable[ManagedFieldsEntry]) -> Labels:
    found = (entry for entry in entries if entry.manager in PREVIOUS_DEPLOYERS and not entry.subresource)
    return {entry.manager: entry.time for entry in sorted(found, key=lambda entry: entry.time)}


def returned(legacy: Legacy, manifest: Json, entries: Entries, policy: FieldManagers, took: Iterable[str]) -> Labels:
    """The deployers that have written since our last verification, and when.

    Times have whole seconds, so `took` names those known to have overwritten a value of ours.
    """
    # Argo CD keeps an Application's status under the name with which it deploys.
    is_application = group_kind_of(manifest) == ("argoproj.io", "Application")
    deploying = {
        entry.manager
        for entry in entries
        if is_deployer(entry, policy) and not (is_application and entry.manager.startswith("argocd"))
        if any(path in TRACKING_MARKS or (path[0] != "f:metadata" and holds(manifest, path)) for path in entry.paths)
    }
    certain = {*took, *legacy.announced}
    return {
        name: time
        for name, time in last_writes(entries).items()
        if name in deploying and (name in certain or name not in legacy.written or time > legacy.written[name])
    }
