"""Turns a build into the desired objects: each identified, normalized, and labelled for its App."""

import itertools
import zlib
from collections.abc import Callable, Container, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial

import orjson

from gitopsd.core.errors import GitopsdError
from gitopsd.core.fields.markers import NO_MARKERS, Markers, marker_problem, markers_as_under_flux, markers_of
from gitopsd.core.fields.ownership.path_rules import pointers_for
from gitopsd.core.masking import Mask
from gitopsd.core.objects import helm, kinds
from gitopsd.core.objects.digest import Digester
from gitopsd.core.objects.helm import Operation
from gitopsd.core.objects.hooks import Hook, hook_in_release, hook_of, own_hook_of, wave_in_release, wave_of
from gitopsd.core.objects.identity import CRD, HPA, Json, ObjectId, Owner, group_kind_of, group_of, id_of
from gitopsd.core.objects.resource import Resource
from gitopsd.core.objects.workloads import configuration_used_by, scaled_by
from gitopsd.core.reason import Reason
from gitopsd.core.render.helm_release import RenderedRelease
from gitopsd.core.render.inputs import InputDigests
from gitopsd.core.render.manifest import Build, Manifest
from gitopsd.core.render.normalize import clean, drop_forbidden_nulls, has_null, schema_in
from gitopsd.core.spec.app import PathRule
from gitopsd.core.status import Action, ChangeSetEntry
from gitopsd.core.syntax.pointer import Pointer
from gitopsd.core.text import shorten

_NOTHING: frozenset[str] = frozenset()
_CREATE_ONLY, _FORCE = (Markers(frozenset({setting})) for setting in (("ssa", "ifnotpresent"), ("force", "enabled")))
RUN_TO_AN_END = ("Job", "Pod")
_encode = partial(orjson.dumps, option=orjson.OPT_SORT_KEYS)
_LARGEST_UNCOMPRESSED = 32 * 1024


def _pack(encoded: bytes) -> bytes:
    if len(encoded) > _LARGEST_UNCOMPRESSED:
        return zlib.compress(encoded, 1)
    return bytes(memoryview(encoded))  # orjson's own buffer keeps its spare room.


@dataclass(frozen=True, slots=True)
class Renewal:
    """Says that applying an object puts new random values in place of ones that were in use."""

    fields: tuple[str, ...] = ()
    """The paths of those values, if the object is a Secret."""
    needs_approval: bool = False
    is_asked: bool = False
    """A person asked for it with `rotate`, so it is applied even where drift is only reported."""
    retires: frozenset[str] = _NOTHING
    """Digests of the live values that it replaces."""


@dataclass(frozen=True, slots=True)
class Desired:
    """One object as it is to be applied."""

    id: ObjectId
    api_version: str
    origin: str
    """The file and line of its manifest, for messages."""
    packed: bytes
    """The object as JSON, compressed if it is large. It is kept until the next build, and seldom parsed again."""
    digest: str
    """The digest of `encoded` and `settled`, which the inventory stores as `Record.manifest`."""
    resource: Resource | None
    """None while the cluster does not serve the kind."""
    markers: Markers = NO_MARKERS
    missing: str = ""
    """Why there is no `resource`. It is empty if an APIService of the build is to serve the kind."""
    uses: frozenset[str] = _NOTHING
    """The ConfigMaps and Secrets that its Pods read."""
    sensitive: bool = False
    """Whether it holds a value that was decrypted or came from a Secret."""
    stage: int = kinds.WORKLOADS
    wave: int | None = None
    hook: Hook | None = None
    generate_name: str = ""
    """The prefix of the name, for a hook whose every run gets a name of its own."""
    alias_of: ObjectId | None = None
    """For a hook whose name another hook or an object has too: that name. Its own `id` is then made up."""
    outlives: bool = False
    """Helm never deletes it, as it is a release's hook or comes from crds/."""
    settled: Mapping[str, str] | None = None
    """For each random field that keeps its live value, a digest of the inputs that the field depends on."""
    renews: bool = False
    """Whether it brings new random values, which other objects must get too."""
    renewal: Renewal | None = None
    is_random: bool = False
    """Whether any of its fields differs between two renders, so that another build may give it another digest."""
    generated: frozenset[str] = _NOTHING
    """Digests of its random values."""
    shape: str = ""
    """For a Job with random values, the digest of its manifest without them."""

    def with_body(self, body: Json, digest: Digester, settled: Mapping[str, str] | None = None) -> "Desired":
        encoded, settled = _encode(body), settled or self.settled
        digested = encoded + _encode(settled) if settled else encoded
        return replace(self, packed=_pack(encoded), digest=digest.of_bytes(digested), settled=settled)

    @property
    def encoded(self) -> bytes:
        """The object as JSON."""
        return self.packed if self.packed.startswith(b"{") else zlib.decompress(self.packed)

    @property
    def is_idle(self) -> bool:
        """Whether it is a hook that no rollout runs."""
        return self.hook is not None and all(operation is Operation.UNINSTALL for operation, _ in self.hook.runs)

    def body(self) -> Json:
        """Returns a new copy of the object, which the caller may change."""
        body: Json = orjson.loads(self.encoded)
        return body

    def pointers(self, rules: tuple[PathRule, ...]) -> list[Pointer]:
        """Returns the pointers of those rules that cover this object."""
        return pointers_for(rules, self.id, self.api_version, self.body)


@dataclass(frozen=True)
class DesiredSet:
    """Everything that one build of an App wants in the cluster."""

    objects: Mapping[ObjectId, Desired]
    rejected: tuple[ChangeSetEntry, ...] = ()
    """The manifests that cannot be applied, whatever the cluster holds."""
    unresolved: tuple[ChangeSetEntry, ...] = ()
    """The manifests of built-in kinds that the cluster does not serve, and those whose schema cannot be read."""
    scaled: frozenset[ObjectId] = frozenset()
    """The targets of this build's autoscalers."""
    notes: tuple[str, ...] = ()
    secrets: frozenset[str] = _NOTHING
    hooks: Mapping[ObjectId, Desired] = field(default_factory=dict)
    input_digests: InputDigests = field(default_factory=dict)
    output: str = ""
    """The digest of the build's manifests, without their random parts."""
    objects_with_random_values: Mapping[ObjectId, object] = field(default_factory=dict)
    """For each, what was known of it when the values were chosen. Only `core.random_values` looks inside."""
    asking_for_restarts: Mapping[ObjectId, bool] = field(default_factory=dict)
    """For each workload that leaves restarts to a marker on the live object, whether it had one when this was made."""
    release: RenderedRelease | None = None

    @property
    def is_empty(self) -> bool:
        return not (self.objects or self.rejected or self.unresolved)

    @property
    def is_resolved(self) -> bool:
        """Whether every object's kind is known, and with it the object's scope and identity."""
        everything = (*self.objects.values(), *self.hooks.values())
        return not self.unresolved and all(item.resource or item.is_idle for item in everything)

    def wants(self, object_id: ObjectId) -> bool:
        """Whether the build has this object, even if its manifest cannot be applied."""
        return object_id in self.objects or any(entry.id == object_id for entry in (*self.rejected, *self.unresolved))


@dataclass(frozen=True)
class Catalogue:
    """Looks up the kinds that the build does not define itself. Either function may raise a GitopsdError."""

    resource: Callable[[str, str], Resource | None]
    schema: Callable[[Resource], Json | None]


def prepare(build: Build, owner: Owner, default_namespace: str, catalogue: Catalogue, digest: Digester) -> DesiredSet:
    """Returns the desired objects and hooks of a build, whose manifests it changes in place.

    A bad manifest does not fail the others: it becomes a rejected or unresolved entry.
    """
    kinds_in_use, release = _Kinds(build, catalogue), build.release
    objects: dict[ObjectId, Desired] = {}
    rejected, unresolved, scaled = [], [], set()
    # A chart's hook may share its name, and then gives way to the ordinary object.
    for manifest in sorted(build.manifests, key=lambda manifest: helm.is_helm_hook(manifest.body)):
        body = manifest.body
        resource, missing = kinds_in_use.resolve(body["apiVersion"], body["kind"])
        _set_namespace(body, resource, default_namespace if build.without_namespace == "default" else "")
        object_id = id_of(body)
        # The rollout may bring a custom kind, say through an operator.
        if missing and kinds.is_built_in(object_id.group) and not (release and helm.is_helm_hook(body)):
            unresolved.append(_refused(manifest, build, missing))
            continue
        try:
            if (first := objects.get(object_id)) and not helm.is_helm_hook(body):
                raise ValueError(f"defined twice in this build, first in {first.origin}")
            if build.without_namespace == "refuse" and resource and resource.namespaced and not object_id.namespace:
                raise ValueError("it names no namespace; give it one, or set targetNamespace")
            item = _desired(manifest, resource, kinds_in_use, owner, build, digest)
            if first is not None:
                item = _under_another_id(item, first, objects)
            objects[item.id] = replace(item, missing=Mask(secrets=build.secrets).text(missing)) if missing else item
        except ValueError as problem:
            rejected.append(_refused(manifest, build, str(problem)))
        except GitopsdError as error:
            unresolved.append(_refused(manifest, build, error.message))
        if object_id.group_kind == HPA:
            scaled.add(scaled_by(body))
    # A release's record lists every hook, whether or not it is to run.
    hooks = {key: item for key, item in objects.items() if item.hook and (item.hook.runs or item.hook.of_release)}
    if release is not None:
        hooks |= _in_helms_order(hooks, release.hook_kinds)
    objects = {key: item for key, item in objects.items() if item.hook is None}
    refused = tuple(rejected), tuple(unresolved)
    return DesiredSet(objects, *refused, frozenset(scaled), build.notes, build.secrets, hooks, release=release)


def _under_another_id(hook: Desired, first: Desired, taken: Container[ObjectId]) -> Desired:
    """No real name has a `%`. A Job cannot be updated into the ordinary Job of its name, so its runs get others."""
    ids = (hook.id._replace(name=f"{hook.id.name}%{number}") for number in itertools.count(2))
    if first.hook is None and hook.id.kind in RUN_TO_AN_END:
        hook = replace(hook, generate_name=f"{hook.id.name}-")
    return replace(hook, id=next(found for found in ids if found not in taken), alias_of=hook.id)


def _in_helms_order(hooks: Mapping[ObjectId, Desired], kind_order: Sequence[str]) -> dict[ObjectId, Desired]:
    """Gives each of a release's hooks a wave of its own, by weight, then name, and then kind."""

    def place(item: Desired) -> tuple[int, str, int]:
        kind = kind_order.index(item.id.kind) if item.id.kind in kind_order else len(kind_order)
        return helm.weight_of(item.body()), (item.alias_of or item.id).name, kind

    ordered = sorted((item for item in hooks.values() if item.hook and item.hook.of_release), key=place)
    return {item.id: replace(item, wave=wave) for wave, item in enumerate(ordered)}


def _set_namespace(body: Json, resource: Resource | None, default: str) -> None:
    """Gives a namespaced object the default namespace if it names none, and removes a cluster-scoped object's."""
    metadata = body["metadata"]
    if resource is not None and resource.namespaced:
        metadata["namespace"] = metadata.get("namespace") or default
    if (resource is not None and not resource.namespaced) or not metadata.get("namespace"):
        metadata.pop("namespace", None)


def _refused(manifest: Manifest, build: Build, problem: str) -> ChangeSetEntry:
    message = shorten(Mask(secrets=build.secrets).text(f"{manifest.origin}: {problem}"))
    return ChangeSetEntry(id_of(manifest.body), manifest.body["apiVersion"], Action.FAILED, message=message)


def _desired(
    manifest: Manifest,
    resource: Resource | None,
    kinds_in_use: "_Kinds",
    owner: Owner,
    build: Build,
    digest: Digester,
) -> Desired:
    body, secrets, release = manifest.body, build.secrets, build.release
    name = body["metadata"]["name"]
    if name in (".", "..") or "/" in name or "%" in name:
        raise ValueError("metadata.name may not be '.' or '..', nor contain '/' or '%'")
    built_in = kinds.is_built_in(group_of(body["apiVersion"]))
    clean(body, keep_status=resource is not None and not built_in and not resource.has_status)
    if problem := marker_problem(body):
        raise ValueError(problem)
    body["metadata"]["labels"] = {**body["metadata"].get("labels", {}), **owner.labels()}
    markers, outlives = markers_of(body), False
    if build.as_flux:
        markers, wave, hook = markers_as_under_flux(body), wave_in_release(body), own_hook_of(body)
    elif release is None:
        wave, hook = wave_of(body), hook_of(body)
    else:
        settings, is_install = release.settings, release.position.is_install
        wave = wave_in_release(body)
        hook = hook_in_release(body, settings.operations_with_hooks, tests=settings.runs_test(name))
        outlives = helm.is_helm_hook(body) or (body["kind"], name) in release.crds
        if hook is None and not outlives:
            helm.add_marks(body, release.name, release.namespace)
            markers |= _FORCE if settings.upgrade.force else NO_MARKERS
        elif hook is None and settings.crd_policy(is_install=is_install) == "Create":
            markers |= _CREATE_ONLY
    encoded = _encode(body)
    if b"null" in encoded and has_null(body):
        body = drop_forbidden_nulls(body, None if built_in or resource is None else kinds_in_use.schema(resource))
        encoded = _encode(body)
    object_id, prefix = id_of(body), body["metadata"].get("generateName")
    return Desired(
        object_id,
        resource.api_version if resource else body["apiVersion"],
        manifest.origin,
        _pack(encoded),
        digest.of_bytes(encoded + b"once" if outlives and markers.create_only else encoded),
        resource,
        markers,
        uses=configuration_used_by(body) or _NOTHING,
        sensitive=any(orjson.dumps(getattr(secret, "field", secret))[1:-1] in encoded for secret in secrets if secret),
        stage=kinds.writing_stage_of(object_id, body) if resource else kinds.AGGREGATED,
        wave=wave,
        hook=hook,
        generate_name=name if hook and prefix and prefix in name else "",
        outlives=outlives,
    )


class _Kinds:
    """Resolves the kinds of a build. Its own CRDs come first, and the catalogue is asked once for each other kind."""

    def __init__(self, build: Build, catalogue: Catalogue) -> None:
        self._catalogue = catalogue
        self._answers: dict[tuple[str, str], tuple[Resource | None, str]] = {}
        self._schemas: dict[Resource, Json | None] = {}
        for definition in _of_kind(build, CRD):
            for resource in kinds.resources_defined_by(definition):
                self._answers[resource.api_version, resource.kind] = resource, ""
                self._schemas[resource] = schema_in(definition, resource.api_version)
        self._aggregated = {body["metadata"]["name"] for body in _of_kind(build, kinds.API_SERVICE)}

    def resolve(self, api_version: str, kind: str) -> tuple[Resource | None, str]:
        """Returns the resource, or why there is none.

        It returns neither if an APIService of this build is to serve it.
        """
        if (api_version, kind) not in self._answers:
            self._answers[api_version, kind] = self._ask(api_version, kind)
        return self._answers[api_version, kind]

    def _ask(self, api_version: str, kind: str) -> tuple[Resource | None, str]:
        try:
            resource = self._catalogue.resource(api_version, kind)
            missing = "" if resource else not_served(api_version, kind)
        except GitopsdError as error:
            if error.reason is not Reason.CLUSTER_ERROR:
                raise
            resource, missing = None, f"the API group {api_version} does not answer: {error.message}"
        group, _, version = api_version.rpartition("/")
        return resource, "" if f"{version}.{group}" in self._aggregated else missing

    def schema(self, resource: Resource) -> Json | None:
        if resource not in self._schemas:
            self._schemas[resource] = self._catalogue.schema(resource)
        return self._schemas[resource]


def not_served(api_version: str, kind: str) -> str:
    built_in = kinds.is_built_in(group_of(api_version))
    hint = "is it misspelt, or is that version not in this Kubernetes?" if built_in else "is its CRD installed?"
    return f"the cluster does not serve the kind {kind} in {api_version}; {hint}"


def _of_kind(build: Build, kind: tuple[str, str]) -> Iterator[Json]:
    return (manifest.body for manifest in build.manifests if group_kind_of(manifest.body) == kind)
