"""Leaves paths to other writers, without resetting what they hold now."""

import base64
import binascii
import copy
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from gitopsd.core.fields import fieldset
from gitopsd.core.fields.fieldset import MISSING, FieldSet, Path, Shape, holds, within
from gitopsd.core.fields.managed_fields import Entries, our_paths
from gitopsd.core.fields.ownership.spots import Spot, spots, tidy
from gitopsd.core.objects.identity import (
    APP_LABEL,
    APP_NAMESPACE_LABEL,
    CRD,
    INSTALLATION_LABEL,
    Json,
    ObjectId,
    group_kind_of,
)
from gitopsd.core.syntax.pointer import Pick, Pointer, children, locate, parse_pointer

REPLICAS = parse_pointer("/spec/replicas")
_OUR_LABELS = {
    fieldset.fields("metadata", "labels", key) for key in (APP_LABEL, APP_NAMESPACE_LABEL, INSTALLATION_LABEL)
}
_CLUSTER_ROLE = ("rbac.authorization.k8s.io", "ClusterRole")
_WEBHOOK_BUNDLES = parse_pointer("/webhooks/*/clientConfig/caBundle")
_CA_BUNDLES = {
    ("admissionregistration.k8s.io", "MutatingWebhookConfiguration"): _WEBHOOK_BUNDLES,
    ("admissionregistration.k8s.io", "ValidatingWebhookConfiguration"): _WEBHOOK_BUNDLES,
    ("apiregistration.k8s.io", "APIService"): parse_pointer("/spec/caBundle"),
    CRD: parse_pointer("/spec/conversion/webhook/clientConfig/caBundle"),
}


@dataclass(frozen=True)
class Ignored:
    body: Json
    """What to apply once `release` is no longer ours."""
    preview: Json
    """What gives the same result while it still is."""
    release: FieldSet = frozenset()
    shielded: FieldSet = frozenset()


def has_placeholders(object_id: ObjectId) -> bool:
    return object_id.group_kind in _CA_BUNDLES or object_id.group_kind == _CLUSTER_ROLE


def remove_placeholders(body: Json) -> list[Pointer]:
    """Takes out of the manifest what only stands in for a controller's value, and returns pointers to it."""
    kind = group_kind_of(body)
    if kind == _CLUSTER_ROLE and body.get("aggregationRule"):
        body.pop("rules", None)
        return [("rules",)]
    return list(_remove_empty_bundles(body, _CA_BUNDLES[kind])) if kind in _CA_BUNDLES else []


def _remove_empty_bundles(body: Json, pointer: Pointer) -> Iterator[Pointer]:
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
    except (binascii.Error, ValueError):
        return False


def ignore_paths(manifest: Json, live: Json, entries: Entries, pointers: Iterable[Pointer]) -> Ignored:
    # Label by label, so that those which tie the object to its App are still applied.
    pointers = [(*pointer, "*") if pointer == ("metadata", "labels") else pointer for pointer in pointers]
    if not pointers:
        return Ignored(manifest, manifest)
    ours = our_paths(entries)
    theirs = frozenset(path for entry in entries if not entry.is_ours for path in entry.paths)
    shape = fieldset.shape_of(ours, theirs)
    manifest = _without_removed_items(manifest, live, pointers, shape)
    # An emptied map or list would be owned as one piece, and could then not be told from an atomic one.
    emptied = _wholly_ignored(spot for pointer in pointers for spot in spots(manifest, live, pointer, shape))
    body, preview = copy.deepcopy(manifest), copy.deepcopy(manifest)
    release: set[Path] = set()
    shielded: set[Path] = set()
    for pointer in pointers:
        for spot, previewed in zip(
            spots(body, live, pointer, shape), spots(preview, live, pointer, shape), strict=False
        ):
            if fieldset.is_key_field(spot.path) or spot.path in _OUR_LABELS:
                continue
            shielded.add(spot.atomic_root or spot.path)
            held = {path for path in ours if within(path, spot.path)}
            is_last = spot.path in emptied and not any(within(path, spot.path) for path in theirs)
            if is_last or _must_be_sent(spot, manifest, ours, theirs):
                _carry(spot)
                _carry(previewed)
                continue
            if spot.declared is not MISSING:
                spot.put(MISSING)
            if held - theirs:
                release |= held
                _carry(previewed)
            elif previewed.declared is not MISSING:
                previewed.put(MISSING)
        body, preview = tidy(body), tidy(preview)
    return Ignored(body, preview, frozenset(release), frozenset(shielded))


def _without_removed_items(manifest: Json, live: Json, pointers: list[Pointer], shape: Shape) -> Json:
    """An ignored list item that the live object lacks is not put back."""
    manifest = copy.deepcopy(manifest)
    for pointer in pointers:
        if isinstance(pick := pointer[-1], Pick):
            for spot in spots(manifest, live, pointer[:-1], shape):
                if isinstance(spot.declared, list) and spot.declared and not children(spot.live, pick):
                    spot.put([item for item in spot.declared if not pick.matches(item)] or MISSING)
            manifest = tidy(manifest)
    return manifest


def _wholly_ignored(found: Iterable[Spot]) -> set[Path]:
    """The declared spots that have no neighbour left in their map or list."""
    declared = {spot.path: spot for spot in found if spot.declared is not MISSING}
    counts = Counter(path[:-1] for path in declared)
    return {path for path, spot in declared.items() if counts[path[:-1]] == len(spot.holder)}


def _carry(spot: Spot) -> None:
    if spot.live is not MISSING or spot.declared is not MISSING:
        spot.put(copy.deepcopy(spot.live))


def _must_be_sent(spot: Spot, manifest: Json, ours: FieldSet, theirs: FieldSet) -> bool:
    if spot.atomic_root is not None:
        return holds(manifest, spot.atomic_root)
    if spot.live is MISSING or len(spot.trail) == 1 or any(within(path, spot.path) for path in theirs):
        return False
    # When our last field under a map goes, the server drops the map with every unowned field in it.
    dropped = spot.path[: len(spot.path) - len(spot.trail) + 1]
    return any(within(path, dropped) for path in ours)
