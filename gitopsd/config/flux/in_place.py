"""Turns Flux's resources into documents one by one, for `--flux`.

Unlike an import, this keeps the nesting: a Kustomization's App applies the Flux resources in its path, and those then
come through here themselves. A resource that would lose a field gets no document, and so is not reconciled.
"""

import traceback
from collections.abc import Callable, Collection, Mapping
from dataclasses import replace
from typing import NamedTuple

from gitopsd.config.explain import shown
from gitopsd.config.flux import (
    alerts,
    buckets,
    chart_templates,
    charts,
    generators,
    kustomizations,
    oci,
    releases,
    sources,
)
from gitopsd.config.flux.app_fields import readiness, reference_to
from gitopsd.config.flux.installation import CONTROLLERS, Flags, FluxInstallation, key_in
from gitopsd.config.input_object import InputObject, UnmappableError
from gitopsd.config.resources import Declared, Listing, Name, ResourceEntry
from gitopsd.config.schema import API_VERSION
from gitopsd.config.tidying import tidy
from gitopsd.config.validation import validate
from gitopsd.core.objects import flux
from gitopsd.core.objects.identity import SHARD_LABEL, Json, Key, ObjectId
from gitopsd.core.reason import Reason
from gitopsd.core.spec.app import App
from gitopsd.core.spec.common import Provenance
from gitopsd.core.text import shorten

Resources = Mapping[Name, Declared]
"""Flux's resources, by Flux's own kind and key."""


class _Lookups(FluxInstallation):
    """The installation as one resource's mapping sees it. It records what was looked up."""

    def __init__(self, resources: Resources, flags: Flags) -> None:
        super().__init__([], flags, is_in_place=True)
        self._resources = resources
        self.names: set[Name] = set()
        self.kinds: set[str] = set()

    def find(self, kind: str, key: Key) -> InputObject | None:
        self.names.add((kind, key))
        if super().find(kind, key) is None and (declared := self._resources.get((kind, key))) is not None:
            self.add(_input_object(kind, key, declared))
        return super().find(kind, key)

    def of_kind(self, kind: str) -> list[InputObject]:
        self.kinds.add(kind)
        found = (self.find(*name) for name in sorted(name for name in self._resources if name[0] == kind))
        return [one for one in found if one is not None]

    def link(self, kind: str, key: Key, user: InputObject) -> Json:
        self.check_reference(kind, key, user)
        ours, source = flux.document_name(kind, key)
        if ours != "Source":
            raise UnmappableError(f"a {shown(kind)} is no source")
        if self.find(kind, key) is None and not self._resources[user.kind, user.key].is_deleting:
            raise UnmappableError(f"{kind} '{key}' not found", reason=Reason.NO_SOURCE)
        return reference_to(source, user.namespace)


def _input_object(kind: str, key: Key, declared: Declared) -> InputObject:
    metadata = {**key._asdict(), "labels": declared.labels, "annotations": declared.annotations}
    metadata |= {"uid": declared.uid, "generation": declared.generation}
    return InputObject(
        {"apiVersion": f"{flux.GROUPS[kind]}/v1", "kind": kind, "metadata": metadata, "spec": declared.spec}
    )


def _git_repository(one: InputObject, lookups: _Lookups) -> Json:
    return sources.source_spec(one, lookups, lookups.link)


def _kustomization(one: InputObject, lookups: _Lookups) -> Json:
    spec = kustomizations.app_spec(one, lookups, lookups.link)
    metadata = spec["commonMetadata"]
    metadata["labels"] = metadata.get("labels", {}) | flux.owner_labels(_id_of(one.kind, one.key))
    # Its own next apply would have dropped the fields that have left Git since its last one.
    spec["fieldManagers"]["deny"].append("kustomize-controller")
    return spec | {"dependsOn": _depends_on(one, lookups)}


def _release(one: InputObject, lookups: _Lookups) -> Json:
    spec = releases.app_spec(one, lookups, flux.document_name(one.kind, one.key)[1].name)
    charts.add_to(spec, charts.chart_of(one, lookups), one, lookups, lookups.link)
    return spec | {"dependsOn": _depends_on(one, lookups)}


def _depends_on(one: InputObject, lookups: _Lookups) -> list[Json]:
    needs = []
    for dependency in one.spec.children("dependsOn"):
        _, key = flux.document_name(one.kind, key_in(dependency, one.namespace))
        needs.append(reference_to(key, one.namespace) | readiness(dependency, one, lookups))
    return needs


# Each returns the spec of the resource's document, or None if it needs none. It may raise UnmappableError.
_SPECS: dict[str, Callable[[InputObject, _Lookups], Json | None]] = {
    "GitRepository": _git_repository,
    "Bucket": buckets.source_spec,
    "ArtifactGenerator": lambda one, lookups: generators.check_in_place(one, lookups.link),
    "ExternalArtifact": lambda one, lookups: generators.artifact_spec(one, lookups, lookups.link),
    "Kustomization": _kustomization,
    "HelmRelease": _release,
    "HelmRepository": lambda one, _: charts.repository_spec(one),
    "HelmChart": lambda one, lookups: charts.chart_spec(one, lookups, lookups.link),
    "OCIRepository": oci.source_spec,
    "Alert": alerts.in_place_spec,
    "Provider": alerts.check_provider,
    "Receiver": alerts.check_receiver,
}


def _id_of(kind: str, key: Key) -> ObjectId:
    return ObjectId(flux.GROUPS[kind], kind, *key)


def watched_by_flux(resources: Resources, flags: Flags, flux_namespace: str) -> dict[Name, Declared]:
    """A resource outside the one namespace that its controller is kept to has never had that one's rights."""
    confined = {kind for kind in flux.GROUPS if flags.switch(CONTROLLERS[kind], "--watch-all-namespaces") is False}
    return {
        name: one for name, one in resources.items() if name[0] not in confined or name[1].namespace == flux_namespace
    }


class _Mapped(NamedTuple):
    entry: ResourceEntry
    names: Collection[Name]
    kinds: Collection[str]
    """With `names`, what the mapping looked up."""


class InPlace:
    """Maps a resource again only when it, or something that it refers to, has changed."""

    def __init__(self) -> None:
        self._resources: Resources = {}
        self._settings: tuple[Flags, bool] | None = None
        self._mapped: dict[Name, _Mapped] = {}

    def listing(self, resources: Resources, flags: Flags, *, only_observes: bool = False) -> Listing:
        """Returns an entry for each resource. The App of one that is being deleted is in `deleted` instead."""
        resources = chart_templates.with_charts(generators.with_artifacts(resources), flags)
        before, known = self._resources, self._mapped if self._settings == (flags, only_observes) else {}
        touched = {name for name in before.keys() | resources.keys() if before.get(name) != resources.get(name)}
        changed = {
            name for name in touched if _as_referred_to(before.get(name)) != _as_referred_to(resources.get(name))
        }
        changed_kinds = {kind for kind, _ in changed}
        self._resources, self._settings, self._mapped = resources, (flags, only_observes), {}
        entries, deleted = {}, {}
        for name, declared in resources.items():
            mapped = None if name in touched else known.get(name)
            if mapped is None or not (changed.isdisjoint(mapped.names) and changed_kinds.isdisjoint(mapped.kinds)):
                lookups = _Lookups(resources, flags)
                entry = _contained_entry(name, declared, lookups, only_observes)
                mapped = _Mapped(entry, tuple(lookups.names), tuple(lookups.kinds))
            self._mapped[name], entry, ours = mapped, mapped.entry, flux.document_name(*name)
            if declared.is_deleting:
                if isinstance(entry.document, App) and not only_observes:
                    deleted[ours[1]] = entry.document
                entry = replace(entry, document=None)
            entries[ours] = entry
        return Listing(entries, deleted)


def _as_referred_to(declared: Declared | None) -> Declared | None:
    """A request to reconcile a source is no news to the thousand resources that use it."""
    if declared is None:
        return None
    lasting = {key: text for key, text in declared.annotations.items() if not key.startswith("reconcile.fluxcd.io/")}
    return replace(declared, annotations=lasting)


def _contained_entry(name: Name, declared: Declared, lookups: _Lookups, only_observes: bool) -> ResourceEntry:
    """A bug that one resource runs into stalls only that one. The error's own message might quote a secret value."""
    try:
        return _entry(name, declared, lookups, only_observes)
    except Exception as error:
        place = traceback.extract_tb(error.__traceback__)[-1]
        cause = f"gitopsd failed to read it: {type(error).__name__} in {place.name}, line {place.lineno}"
        return ResourceEntry(declared, cause, _id_of(*name), Reason.INTERNAL_ERROR)


def _entry(name: Name, declared: Declared, lookups: _Lookups, only_observes: bool) -> ResourceEntry:
    kind, key = name
    one, entry = lookups.find(kind, key), ResourceEntry(declared, None, _id_of(kind, key))
    assert one is not None
    try:
        spec = _spec_of(one, lookups, is_deleting=declared.is_deleting)
    except UnmappableError as refusal:
        return replace(entry, document=shorten(str(refusal)), reason=refusal.reason)
    if spec is None:
        return entry
    if not declared.is_deleting and (losses := one.fields.losses()):
        return replace(entry, document=shorten("; ".join(map(str, losses))), reason=Reason.UNSUPPORTED)
    ours, our_key = flux.document_name(kind, key)
    if ours == "App" and only_observes:
        # Flux keeps the order. An App that waited for one which differs would report nothing of its own.
        spec |= {"mode": "observe", "dependsOn": None}
    labels = {label: value for label, value in declared.labels.items() if ours == "App" or label != SHARD_LABEL}
    body = {"apiVersion": API_VERSION, "kind": ours, "metadata": {**our_key._asdict(), "labels": labels}, "spec": spec}
    found = validate(tidy(body), key.namespace, "/")
    if isinstance(found, list):
        return replace(entry, document=shorten(f"as our {ours}: " + "; ".join(map(str, found))))
    provenance = Provenance(declared.uid, declared.generation, group=flux.GROUPS[kind], kind=kind, name=key.name)
    return replace(entry, document=found.coming_from(provenance), notes=tuple(one.notes))


def _spec_of(one: InputObject, lookups: _Lookups, *, is_deleting: bool) -> Json | None:
    if is_deleting and one.kind == "HelmRelease":
        # Its chart's source is often deleted along with it, and an uninstall needs no chart.
        app_name = flux.document_name(one.kind, one.key)[1].name
        return releases.app_spec(one, lookups, app_name) | {"sourceRef": {"name": "removed"}}
    return _SPECS[one.kind](one, lookups) if one.kind in _SPECS else None
