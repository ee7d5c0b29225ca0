"""Leaves paths to other writers, without resetting the values that they have.

Leaving a path out of the apply is not enough, because the server removes a field that only we owned. There are three
cases:
- We do not own the path alone: it is left out.
- Only we own it: it is released first, and then left out.
- It cannot be left out, as inside an atomic list: its live value is applied. The guard on the write makes that safe.

A placeholder, such as an empty `caBundle` or the `rules` of an aggregated ClusterRole, is ignored with no rule.
"""

import base64
import copy
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from gitopsd.core.fields import fieldset
from gitopsd.core.fields.fieldset import MISSING, FieldSet, Path, Shape, holds, within
from gitopsd.core.fields.managed_fields import Entries, our_paths
from gitopsd.core.fields.ownership.path_rules import Match, find_matches, remove_missing
from gitopsd.core.objects.identity import CRD, OWNER_LABELS, Json, ObjectId, group_kind_of
from gitopsd.core.objects.kinds import API_SERVICE, RBAC
from gitopsd.core.syntax.pointer import Pick, Pointer, children, locate, parse_pointer

REPLICAS = parse_pointer("/spec/replicas")
_OUR_LABELS = {fieldset.fields("metadata", "labels", key) for key in OWNER_LABELS}
_CLUSTER_ROLE = (RBAC, "ClusterRole")
_WEBHOOK_BUNDLES = parse_pointer("/webhooks/*/clientConfig/caBundle")
_CA_BUNDLES = {
    ("admissionregistration.k8s.io", "MutatingWebhookConfiguration"): _WEBHOOK_BUNDLES,
    ("admissionregistration.k8s.io", "ValidatingWebhookConfiguration"): _WEBHOOK_BUNDLES,
    API_SERVICE: parse_pointer("/spec/caBundle"),
    CRD: parse_pointer("/spec/conversion/webhook/clientConfig/caBundle"),
}


@dataclass(frozen=True)
class IgnoreResult:
    """A manifest with its ignored paths taken care of."""

    body: Json
    """What to apply once the paths in `release` have been released."""
    dry_run_body: Json
    """What gives the same result while they are still ours: it has their live values."""
    release: FieldSet = frozenset()
    """The paths to remove from our entry in managedFields before the apply."""
    exempt: FieldSet = frozenset()
    """The ignored paths, or the atomic values that they lie in. Nothing is stripped there."""


def has_placeholders(object_id: ObjectId) -> bool:
    """Whether an object of this kind can have placeholders at all."""
    return object_id.group_kind in _CA_BUNDLES or object_id.group_kind == _CLUSTER_ROLE


def remove_placeholders(body: Json) -> list[Pointer]:
    """Removes from the manifest what only stands in for a controller's value, and returns pointers to those places."""
    kind = group_kind_of(body)
    if kind == _CLUSTER_ROLE and body.get("aggregationRule"):
        body.pop("rules", None)
        return [("rules",)]
    return list(_remove_empty_bundles(body, _CA_BUNDLES[kind])) if kind in _CA_BUNDLES else []


def _remove_empty_bundles(body: Json, pointer: Pointer) -> Iterator[Pointer]:
    """Removes each `caBundle` that holds no certificate, and yields a pointer to it that picks webhooks by name."""
    for location in list(locate(body, pointer)):
        parent = body
        by_name: list[str | Pick] = []
        for key in location[:-1]:
            parent = parent[key]  # type: ignore[index]
            by_name.append(key if isinstance(key, str) else Pick((("name", str(parent.get("name"))),)))
        if not _is_certificate(parent["caBundle"]):
            del parent["caBundle"]
            yield (*by_name, "caBundle")


def _is_certificate(bundle: object) -> bool:
    try:
        return b"-----BEGIN" in base64.b64decode(str(bundle))
    except ValueError:
        return False


def ignore_paths(manifest: Json, live: Json, entries: Entries, pointers: Iterable[Pointer]) -> IgnoreResult:
    """Works out how to apply the manifest so that the values at `pointers` stay as they are in `live`."""
    # A rule for all labels is taken label by label, so that those which tie the object to its App are still applied.
    pointers = [(*pointer, "*") if pointer == ("metadata", "labels") else pointer for pointer in pointers]
    if not pointers:
        return IgnoreResult(manifest, manifest)
    ours = our_paths(entries)
    theirs = frozenset(path for entry in entries if not entry.is_ours for path in entry.paths)
    shape = fieldset.shape_of(ours, theirs)
    manifest = _without_removed_items(manifest, live, pointers, shape)
    # An emptied map or list would be owned as one piece, and could then not be told from an atomic one.
    emptied = _wholly_ignored(find_matches(manifest, live, pointers, shape))
    body, dry_run_body = copy.deepcopy(manifest), copy.deepcopy(manifest)
    release: set[Path] = set()
    exempt: set[Path] = set()
    for pointer in pointers:
        in_dry_run_body = find_matches(dry_run_body, live, [pointer], shape)
        for match, dry_run_match in zip(find_matches(body, live, [pointer], shape), in_dry_run_body, strict=False):
            if fieldset.is_key_field(match.path) or match.path in _OUR_LABELS:
                continue
            exempt.add(match.atomic_root or match.path)
            owned = {path for path in ours if within(path, match.path)}
            is_last = match.path in emptied and not any(within(path, match.path) for path in theirs)
            if is_last or _must_be_sent(match, manifest, ours, theirs):
                _send_live_value(match)
                _send_live_value(dry_run_match)
                continue
            if match.declared is not MISSING:
                match.put(MISSING)
            if owned - theirs:
                # Leaving out what only we own would reset it, so it is released first. A dry-run cannot release.
                release |= owned
                _send_live_value(dry_run_match)
            elif dry_run_match.declared is not MISSING:
                dry_run_match.put(MISSING)
        body, dry_run_body = remove_missing(body), remove_missing(dry_run_body)
    return IgnoreResult(body, dry_run_body, frozenset(release), frozenset(exempt))


def _without_removed_items(manifest: Json, live: Json, pointers: list[Pointer], shape: Shape) -> Json:
    """Returns the manifest without the ignored list items that the live object lacks, so that they are not put back."""
    manifest = copy.deepcopy(manifest)
    for pointer in pointers:
        if isinstance(pick := pointer[-1], Pick):
            for match in find_matches(manifest, live, [pointer[:-1]], shape):
                if isinstance(match.declared, list) and match.declared and not children(match.live, pick):
                    match.put([item for item in match.declared if not pick.matches(item)] or MISSING)
            manifest = remove_missing(manifest)
    return manifest


def _wholly_ignored(found: Iterable[Match]) -> set[Path]:
    """Returns the declared paths whose neighbours in their map or list are all ignored too."""
    declared = {match.path: match for match in found if match.declared is not MISSING}
    counts = Counter(path[:-1] for path in declared)
    return {path for path, match in declared.items() if counts[path[:-1]] == len(match.holder)}


def _send_live_value(match: Match) -> None:
    """Replaces the declared value with the live one, or removes it if there is no live one."""
    if match.live is not MISSING or match.declared is not MISSING:
        match.put(copy.deepcopy(match.live))


def _must_be_sent(match: Match, manifest: Json, ours: FieldSet, theirs: FieldSet) -> bool:
    """Whether leaving the path out of the apply would lose its live value, even after a release."""
    if match.atomic_root is not None:
        return holds(manifest, match.atomic_root)
    if match.live is MISSING or len(match.trail) == 1 or any(within(path, match.path) for path in theirs):
        return False
    # When our last field under a map goes, the server drops the map with every unowned field in it.
    dropped = match.path[: len(match.path) - len(match.trail) + 1]
    return any(within(path, dropped) for path in ours)
