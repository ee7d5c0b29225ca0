"""What an App's plan means for other Apps: the resources, ConfigMaps and Secrets that it writes or drops."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field

from gitopsd.config.resources import Declared
from gitopsd.core.errors import GitopsdError
from gitopsd.core.fields.fieldset import fields, render
from gitopsd.core.fleet.configuration import FLUX_KINDS
from gitopsd.core.objects.identity import CONFIG_MAP, CRD, NAMESPACE, SECRET, Json, ObjectId
from gitopsd.core.reason import Reason
from gitopsd.core.render.desired import DesiredSet
from gitopsd.core.spec.app import App
from gitopsd.core.status import Action, AppStatus, ChangeSetEntry
from gitopsd.oneshot.handed_down import secrets_in_child, secrets_in_config_map
from gitopsd.oneshot.selection import SourceOverride
from gitopsd.reconcile.removal import pruned_in
from gitopsd.reconcile.resources import Resources, declared, followed_kinds
from gitopsd.runtime.render.inputs import BuildRequest
from gitopsd.runtime.services import Services

_WRITTEN = (Action.CREATED, Action.CONFIGURED, Action.RECREATED)
_DATA_KINDS = (CONFIG_MAP, SECRET)


@dataclass(frozen=True)
class DataWrite:
    """The planned write of a ConfigMap or a Secret. Calling it with the live object gives what that becomes."""

    body: Json | None = field(repr=False)
    """None for a deletion."""
    removed: frozenset[str] = frozenset()

    def __call__(self, live: Json | None) -> Json | None:
        if self.body is None or live is None:
            return self.body
        return self.body | {
            name: _applied(name, live.get(name), self.body, self.removed) for name in ("data", "binaryData")
        }


@dataclass
class Effects:
    children: dict[ObjectId, Declared] = field(default_factory=dict)
    """The resources that the App deploys, as they would be."""
    changed: set[ObjectId] = field(default_factory=set)
    """Those of them that are new or changed."""
    dropped: set[ObjectId] = field(default_factory=set)
    """The resources that it deletes, now or after an approval."""
    data: dict[ObjectId, DataWrite] = field(default_factory=dict)
    definitions: set[ObjectId] = field(default_factory=set)
    """The Namespaces and CRDs that it creates."""
    secrets: dict[ObjectId, frozenset[str]] = field(default_factory=dict, repr=False)
    """The secret values that each child and ConfigMap has, and those that a child had."""
    notes: list[str] = field(default_factory=list)


def effects_of(services: Services, app: App, plan: AppStatus, live: Resources, override: SourceOverride) -> Effects:
    kinds, effects = followed_kinds(services), Effects()
    entries = [entry for entry in plan.objects if not entry.hook]
    children = [one for one in entries if one.id.group_kind in kinds and one.action in (*_WRITTEN, Action.UNCHANGED)]
    data = [one for one in entries if one.id.group_kind in _DATA_KINDS and one.action in _WRITTEN]
    if app.spec.kube_config is not None:
        return Effects(notes=["its children are on another cluster, and were not planned"] if children else [])
    pruned = pruned_in(plan)
    effects.data = {one: DataWrite(None) for one in pruned if one.group_kind in _DATA_KINDS}
    effects.dropped = {one for one in (*pruned, *_yet_to_be_pruned(app, plan)) if one.group_kind in kinds}
    effects.definitions = {
        one.id for one in entries if one.id.group_kind in (NAMESPACE, CRD) and one.action is Action.CREATED
    }
    if not (children or data):
        return effects
    try:
        desired = _desired(services, app, plan, override)
    except GitopsdError as error:
        effects.notes += [f"its children were not planned: {error.message}"] if children else []
        return effects
    for entry in data:
        if entry.id in desired.objects:
            effects.data[entry.id] = DataWrite(desired.objects[entry.id].body(), _removed_by(entry))
    for object_id, item in desired.objects.items():
        if item.sensitive and object_id.group_kind == CONFIG_MAP:
            effects.secrets[object_id] = secrets_in_config_map(desired.secrets, item.body())
    for entry in children:
        if (child := desired.objects.get(entry.id)) is None:
            continue
        if child.sensitive and entry.id.group_kind not in FLUX_KINDS:
            effects.notes.append(f"{entry.id} holds secret values, which its plan could show, so it was not planned")
        elif entry.unverified and app.access.account and entry.id.namespace != app.key.namespace:
            effects.notes.append(f"{entry.id} was not planned, as it is unknown whether this App may create it")
        else:
            body, before = child.body(), live.get(entry.id)
            effects.children[entry.id] = _child(body, before, entry)
            if entry.action in _WRITTEN:
                effects.changed.add(entry.id)
            if secrets := secrets_in_child(desired.secrets, body, before, is_sensitive=child.sensitive):
                effects.secrets[entry.id] = secrets
    return effects


def _desired(services: Services, app: App, plan: AppStatus, override: SourceOverride) -> DesiredSet:
    artifact = override.artifact_of(services.configuration.all_sources[app.source_key])
    if artifact.revision.id != plan.revision:
        raise GitopsdError("it is kept at an earlier revision")
    build_request = BuildRequest(app, artifact, services.home.ctx.with_timeout(app.spec.timeout))
    return services.renders.desired(build_request, retry=False)


def _yet_to_be_pruned(app: App, plan: AppStatus) -> list[ObjectId]:
    """What is held, or waits for an App that cannot be built. That App may well be going itself."""
    waits = app.spec.prune and plan.reason is Reason.PRUNE_WAITING
    return [entry.id for entry in plan.objects if entry.stale and (waits or entry.action is Action.HELD)]


def _child(body: Json, live: Declared | None, entry: ChangeSetEntry) -> Declared:
    """The live resource has the server's defaults, and what others have set, such as `suspend`."""
    if live is None:
        return declared(body)
    spec = live.spec if entry.action is Action.UNCHANGED else _applied("spec", live.spec, body, _removed_by(entry))
    metadata = body["metadata"] | {"generation": live.generation + (spec != live.spec)}
    return declared(body | {"metadata": metadata, "spec": spec})


def _removed_by(entry: ChangeSetEntry) -> frozenset[str]:
    if entry.action is Action.RECREATED or entry.unverified:
        return frozenset(render(fields(name)) for name in ("spec", "data", "binaryData"))
    return frozenset(change.path for change in entry.changes if change.after is None)


def _applied(name: str, live: Mapping[str, object] | None, body: Json, removed: Collection[str]) -> Json:
    """Returns one map of an object after the apply: Git's keys, and the live ones that the plan does not remove."""
    staying = {} if live is None or render(fields(name)) in removed else live
    return {key: value for key, value in staying.items() if render(fields(name, key)) not in removed} | (
        body.get(name) or {}
    )
