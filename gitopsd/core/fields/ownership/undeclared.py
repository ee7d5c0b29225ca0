"""Sorts the live fields that Git does not declare: which are stripped, which are reported, and which nobody owns.

A field is stripped only if it is not exempt and each of its managers loses it: either the policy strips that manager,
or the field has left Git and the manager yields. This module goes by managedFields alone. `ssa.diff.foreign` then
checks the result with the server.
"""

import re
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field

from gitopsd.core.fields import fieldset
from gitopsd.core.fields.diff import content
from gitopsd.core.fields.fieldset import FieldSet, Path, fields, holds, is_item, lacking, prefixes, value_at, within
from gitopsd.core.fields.managed_fields import Entries, ManagedFieldsEntry, our_paths, owners_by_path
from gitopsd.core.fields.markers import is_marker
from gitopsd.core.fields.ownership.legacy import TRACKING_MARKS
from gitopsd.core.fields.ownership.managers import (
    HELM_MANAGERS,
    ManagerPolicy,
    Treatment,
    is_deployer,
    may_have_deployed,
    policy_for,
)
from gitopsd.core.objects.api_status import StatusCause
from gitopsd.core.objects.identity import CONFIG_MAP, JOB, NAMESPACE, SECRET, Json, dig, group_kind_of
from gitopsd.core.spec.app import FieldManagers

# Unrelated writers keep their own keys in these maps, so one key leaving Git says nothing about its neighbours.
_OPEN_MAPS = frozenset(fields("metadata", "labels", "annotations", "data", "binaryData"))
# The server defaults it from the image's tag once, and does not revisit it when the tag changes.
_DEFAULTED_ONCE = frozenset(fields("imagePullPolicy"))

_ALLOCATED = "the server allocated it"
_IMMUTABLE = "it is immutable"
_BINDING = "it binds a volume"
_CONTROL_PLANE = "the control plane keeps it"


def _spec(why: str, *names: str) -> dict[Path, str]:
    return {fields("spec", name): why for name in names}


# The fields that are never stripped, whoever wrote them, with the reason that `gitopsd owners` shows.
_EVERYWHERE = {
    fields("metadata", "finalizers"): "a finalizer guards a clean-up",
    fields("metadata", "ownerReferences"): "an owner reference drives garbage collection",
    fields("metadata", "generateName"): _IMMUTABLE,
    fields("status"): "it is status",
}
_SERVICE = ("", "Service")
_SELECTOR = _spec(_IMMUTABLE, "selector")
_BY_KIND: dict[tuple[str, str], dict[Path, str]] = {
    _SERVICE: _spec(_ALLOCATED, "clusterIP", "clusterIPs", "ipFamilies", "ipFamilyPolicy", "healthCheckNodePort"),
    ("", "PersistentVolumeClaim"): {fields("spec"): _BINDING},
    ("", "PersistentVolume"): {fields("spec"): _BINDING},
    ("", "Pod"): {fields("spec"): _IMMUTABLE},
    ("", "Node"): {fields("spec"): _CONTROL_PLANE},
    NAMESPACE: {fields("spec"): _CONTROL_PLANE},
    SECRET: {fields("type"): _IMMUTABLE, fields("immutable"): _IMMUTABLE},
    CONFIG_MAP: {fields("immutable"): _IMMUTABLE},
    ("apps", "Deployment"): _SELECTOR,
    ("apps", "DaemonSet"): _SELECTOR,
    ("apps", "ReplicaSet"): _SELECTOR,
    ("apps", "StatefulSet"): _spec(
        _IMMUTABLE, "selector", "serviceName", "volumeClaimTemplates", "podManagementPolicy"
    ),
    JOB: _spec(_IMMUTABLE, "selector", "template", "completions", "completionMode", "manualSelector"),
}
_KEPT_KEYS = {
    "kubectl.kubernetes.io/restartedAt": "removing it would restart the pods again",
    "deployment.kubernetes.io/revision": _CONTROL_PLANE,
    "deprecated.daemonset.template.generation": _CONTROL_PLANE,
    "kubernetes.io/metadata.name": _CONTROL_PLANE,
    "kubernetes.io/service-account.uid": _CONTROL_PLANE,
    "batch.kubernetes.io/job-tracking": _CONTROL_PLANE,
}
_VOLUME_KEYS = ("pv.kubernetes.io/", "volume.kubernetes.io/", "volume.beta.kubernetes.io/")
_JOB_KEYS = ("controller-uid", "job-name", "batch.kubernetes.io/controller-uid", "batch.kubernetes.io/job-name")


def _exempt_subtrees(live: Json) -> dict[Path, str]:
    """Returns the subtrees of this object that are never stripped, each with the reason."""
    kind = group_kind_of(live)
    exempt = _EVERYWHERE | _BY_KIND.get(kind, {})
    if kind[0] == "apps":
        expressions = dig(live, "spec", "selector", "matchExpressions") or ()
        for key in (*(dig(live, "spec", "selector", "matchLabels") or ()), *(item["key"] for item in expressions)):
            exempt[fields("spec", "template", "metadata", "labels", key)] = "the immutable selector needs it"
    if kind == SECRET and live.get("type") == "kubernetes.io/service-account-token":
        exempt[fields("data")] = _CONTROL_PLANE
    if kind in (SECRET, CONFIG_MAP) and live.get("immutable"):
        exempt |= {fields("data"): _IMMUTABLE, fields("binaryData"): _IMMUTABLE}
    return exempt


def _why_key_is_exempt(kind: tuple[str, str], path: Path) -> str | None:
    """Says why a node port, label or annotation is never stripped, or returns None."""
    if kind == _SERVICE and path[-1] == "f:nodePort":
        return _ALLOCATED
    if path[-3:-1] not in (fields("metadata", "labels"), fields("metadata", "annotations")):
        return None
    key = path[-1][2:]
    if len(path) == 3 and is_marker(key):
        return "it is a marker"
    if kind == JOB and key in _JOB_KEYS:
        return _ALLOCATED
    return _BINDING if key.startswith(_VOLUME_KEYS) else _KEPT_KEYS.get(key)


@dataclass(frozen=True)
class UndeclaredFields:
    """The undeclared fields of one object, less those that stay without a report."""

    strip: Mapping[Path, str] = field(default_factory=dict)
    """The outermost path of each thing to remove, with its manager. That is "" for a default that must go along."""
    report: Mapping[Path, str] = field(default_factory=dict)
    """The fields that stay and are reported, with their manager."""
    unowned: FieldSet = frozenset()
    """The fields that no manager owns. Most are defaults, and only the server can tell which are not."""


class FieldClassifier:
    """Answers questions about who owns the fields of one live object, given the `body` that we would apply to it.

    `exempt` holds the ignored and shared paths. `released` is the object in the record of its Helm release.
    """

    def __init__(
        self,
        live: Json,
        entries: Entries,
        body: Json,
        policy: FieldManagers,
        exempt: FieldSet,
        released: Json | None = None,
    ) -> None:
        self._live, self._body, self._exempt, self._released = live, body, exempt, released
        self._kind = group_kind_of(live)
        self._ours = our_paths(entries)
        self._owners = owners_by_path(entry for entry in entries if not entry.is_ours)
        self._policies = {entry.identity: policy_for(entry, policy) for entry in entries}
        self._exempt_subtrees = _exempt_subtrees(live)
        deployers = (entry for entry in entries if is_deployer(entry, policy))
        self._tracking = {path for entry in deployers for path in entry.paths & TRACKING_MARKS} - self._ours
        self.shape = fieldset.shape_of(self._ours, self._owners)

    def policy(self, entry: ManagedFieldsEntry) -> ManagerPolicy:
        return self._policies[entry.identity]

    def other_owners(self, path: Path) -> list[ManagedFieldsEntry]:
        """Returns the entries, other than ours, that own exactly this path."""
        return self._owners.get(path, [])

    def why_exempt(self, path: Path) -> str | None:
        """Says why the field is never stripped, whoever wrote it, or returns None."""
        if any(within(path, exempt) or within(exempt, path) for exempt in self._exempt):
            return "it is ignored or shared"
        if path in self._tracking:
            return "the earlier deployer knows its objects by it"
        by_subtree = next((why for root, why in self._exempt_subtrees.items() if within(path, root)), None)
        return by_subtree or _why_key_is_exempt(self._kind, path)

    def classify(self) -> UndeclaredFields:
        co_owners = self._co_owners_of_dropped()
        strip: dict[Path, str] = {}
        report: dict[Path, str] = {}
        unowned, staying = set(), set()
        for path in self._undeclared_leaves():
            owners, item = self.other_owners(path), next(self._undeclared_items(path), None)
            # An allocated node port does not keep alive a port that Git lacks.
            if self.why_exempt(path) and not (item and path[-1] == "f:nodePort"):
                staying.add(path)
            elif not owners:
                # An unowned field inside an undeclared list item stays or goes with that item.
                if path not in self._ours and path[-1] not in _DEFAULTED_ONCE and item in (None, path):
                    unowned.add(path)
            elif all(self._loses(owner, path, co_owners) for owner in owners):
                strip[path] = owners[0].manager
            else:
                staying.add(path)
                is_kept = any(self.policy(owner).treatment is Treatment.KEEP for owner in owners)
                if path not in self._ours and not is_kept:
                    report[path] = owners[0].manager
        # Half of a list item is of no use to anyone: one that somebody else still has a part in stays whole.
        staying_items = {part for path in staying for part in prefixes(path) if is_item(part)} - self._ours
        for path in [path for path, manager in strip.items() if self._item_added_by(manager, path) in staying_items]:
            report[path] = strip.pop(path)
        strip = self._with_aliases(strip)
        return UndeclaredFields(self._whole_items(strip), self._whole_items(report), frozenset(unowned))

    def _undeclared_leaves(self) -> list[Path]:
        found = fieldset.leaves(content(self._live), self.shape)
        return [path for path, _ in found if not holds(self._body, path)]

    def _undeclared_items(self, path: Path) -> Iterator[Path]:
        """Yields the list items on this path that Git lacks, outermost first."""
        return (part for part in prefixes(path) if is_item(part) and not holds(self._body, part))

    def _item_added_by(self, manager: str, path: Path) -> Path | None:
        """Returns the outermost undeclared list item on this path that the manager added, and did not merely edit."""
        items = self._undeclared_items(path)
        return next((item for item in items if any(one.manager == manager for one in self.other_owners(item))), None)

    def _removed_by_apply(self) -> list[Path]:
        """Returns the fields that have left Git and are ours alone, which the apply removes with no help."""
        return [path for path in self._ours if not self.other_owners(path) and not holds(self._body, path)]

    def _co_owners_of_dropped(self) -> dict[Path, set[str]]:
        """Returns each subtree that has left Git, with the managers that own a field of it along with us."""
        co_owners: dict[Path, set[str]] = {}
        for path in self._ours:
            if self.other_owners(path) and not holds(self._body, path):
                root = next((part for part in lacking(self._body, path) if part[-1] not in _OPEN_MAPS), None)
                if root is not None:
                    co_owners.setdefault(root, set()).update(owner.manager for owner in self.other_owners(path))
        return co_owners

    def _loses(self, owner: ManagedFieldsEntry, path: Path, co_owners: Mapping[Path, set[str]]) -> bool:
        """Whether the owner loses this field: the policy strips it, or it yields and the subtree has left Git."""
        policy = self.policy(owner)
        if policy.treatment is Treatment.STRIP:
            return True
        if policy.yields and self._released is not None and owner.manager in HELM_MANAGERS:
            # Helm's next upgrade would have removed what its last one set and the chart no longer has.
            root = next((part for part in lacking(self._body, path) if part[-1] not in _OPEN_MAPS), None)
            if root is not None and holds(self._released, root):
                return True
        return policy.yields and any(owner.manager in co_owners.get(part, ()) for part in prefixes(path))

    def _with_aliases(self, strip: dict[Path, str]) -> dict[Path, str]:
        """Adds a Pod's `serviceAccount` where `serviceAccountName` goes, since the alias would bring it back."""
        pods = (path[:-1] for path in (*strip, *self._removed_by_apply()) if path[-1] == "f:serviceAccountName")
        aliases = ((*pod, name) for pod in pods for name in fields("serviceAccount", "serviceAccountName"))
        return {path: "" for path in aliases if holds(self._live, path) and not holds(self._body, path)} | strip

    def _whole_items(self, found: Mapping[Path, str]) -> dict[Path, str]:
        """Replaces the fields of an added list item with the item, so that it is named once."""
        grouped: dict[Path, str] = {}
        for path, manager in found.items():
            grouped.setdefault(self._item_added_by(manager, path) or path, manager)
        return grouped

    def without_possible_defaults(self, found: Mapping[Path, str]) -> dict[Path, str]:
        """Leaves out what may be a default, for when no dry-run can tell.

        Whoever creates an object client-side owns its defaults too.
        """
        return {path: manager for path, manager in found.items() if manager and not self._may_be_default(path)}

    def _may_be_default(self, path: Path) -> bool:
        updaters = (owner for owner in self.other_owners(path) if owner.operation == "Update")
        by_creator = any(may_have_deployed(owner) or owner.manager == "kubectl-create" for owner in updaters)
        return by_creator and path[0] not in ("f:data", "f:metadata") and not is_item(path)

    def blamed_by(self, causes: Iterable[StatusCause]) -> dict[Path, str]:
        """Returns the undeclared fields that the server names as causes of an invalid apply, with their manager.

        These are removed in every mode, unless they are exempt or an owner does not yield.
        """
        named = tuple(cause.dotted for cause in causes)
        found = []
        for path in self._undeclared_leaves():
            root = next(lacking(self._body, path))
            spelt, outer = fieldset.dotted(self._live, path), fieldset.dotted(self._live, root)
            blamed = any(spelt.startswith(field) and field.startswith(outer) for field in named)
            if blamed and not self.why_exempt(path):
                found.append(path)
            elif is_item(root) and self._is_declared_item_rekeyed(root, named) and not self.why_exempt(root):
                found.append(root)
        removable = (path for path in found if self._all_owners_yield(path))
        return {path: next((owner.manager for owner in self.other_owners(path)), "") for path in removable}

    def _all_owners_yield(self, path: Path) -> bool:
        return all(self.policy(owner).yields for owner in self.other_owners(path))

    def _is_declared_item_rekeyed(self, item: Path, named: Iterable[str]) -> bool:
        """Whether this undeclared item is one of Git's whose key was edited, such as a port with another number.

        It then clashes with Git's item when that comes back, in one of the fields that the server has `named`.
        """
        declared, live = value_at(self._body, item[:-1]), value_at(self._live, item)
        if not isinstance(declared, list) or not isinstance(live, dict):
            return False
        keyed_by = fieldset.shape_at(self.shape, item[:-1])
        steps = ((fieldset.item_step(each, keyed_by), each) for each in declared)
        missing = [each for step, each in steps if step and not holds(self._live, (*item[:-1], step))]
        in_list = re.escape(fieldset.dotted(self._live, item[:-1])) + r"\d+\.(\w+)\."
        clashing = [match[1] for field in named if (match := re.fullmatch(in_list, field))]
        return any(each.get(name) == live.get(name) for each in missing for name in clashing)

    def writers_of(self, path: Path) -> list[ManagedFieldsEntry]:
        """Returns the other owners of a value, or of the atomic value that it lies in, or else of its parts."""
        for part in reversed(list(prefixes(path))):
            if self.other_owners(part) and (part == path or not fieldset.shape_at(self.shape, part)):
                return self.other_owners(part)
        return list(dict.fromkeys(owner for part in self._owners if within(part, path) for owner in self._owners[part]))

    def paths_to_take(self, roots: Iterable[Path]) -> FieldSet:
        """Returns the paths to take so that the next apply removes `roots`, and the maps that this leaves empty."""
        roots = frozenset(roots)
        if not roots:
            return frozenset()
        remainder = fieldset.without(self._live, [*roots, *self._removed_by_apply()], self._body)
        above = {part for root in roots for part in prefixes(root[:-1])}
        emptied = {part for part in above if not holds(remainder, part) and self._all_owners_yield(part)}
        below = {path for path in self._owners if any(part in roots for part in prefixes(path))}
        return roots | below | emptied
