"""`owners`: one live object's fields, judged by the App that manages it."""

import contextlib

from gitopsd.core.errors import ClusterError, NotFoundError
from gitopsd.core.fleet.configuration import Configuration
from gitopsd.core.masking import Mask
from gitopsd.core.objects.identity import Json, id_of, owner_of
from gitopsd.core.objects.resource import Resource
from gitopsd.core.spec.app import App
from gitopsd.core.spec.settings import Settings
from gitopsd.core.status import Action, Ownership
from gitopsd.kube.cluster_client import Target
from gitopsd.kube.errors import ApiError
from gitopsd.reconcile.claims import Standpoint
from gitopsd.reconcile.inspect import context_for, is_scaled
from gitopsd.runtime.render.inputs import Occasion
from gitopsd.runtime.services import STATE_TIMEOUT, Engine, Role, connect
from gitopsd.ssa.diff.context import Subject
from gitopsd.ssa.owners import explain, explain_unjudged


def owners(
    settings: Settings, configuration: Configuration | None, kind: str, name: str, namespace: str | None
) -> Ownership:
    home = connect(settings)
    target = home.lasting(STATE_TIMEOUT)
    resource = _resource_named(target, kind)
    namespace = (namespace or "default") if resource.namespaced else ""
    live = target.reader.get(resource, namespace, name)
    if live is None:
        raise NotFoundError(f"there is no {resource.kind} {name!r}" + (f" in {namespace!r}" if namespace else ""))
    apps = configuration or Configuration({}, {})
    with contextlib.closing(Engine(settings, apps, home, Role(settings.concurrency - 1, writes=False))) as engine:
        try:
            return _judged(engine, live)
        except ValueError as problem:
            raise ClusterError(f"the managedFields of {id_of(live)} cannot be read: {problem}") from None


def _resource_named(target: Target, name: str) -> Resource:
    """Takes what kubectl takes: a kind, a plural or a short name, with or without `.GROUP`."""
    alias, _, group = name.lower().partition(".")
    for versions in target.discovery.groups(target.reader):
        if group and not any(version.startswith(f"{group}/") for version in versions):
            continue
        with contextlib.suppress(ApiError):
            for resource in target.discovery.kinds_of(target.reader, versions):
                if alias in resource.aliases:
                    return resource
    raise NotFoundError(f"the cluster serves no kind named {name!r}")


def _judged(engine: Engine, live: Json) -> Ownership:
    object_id, labelled, apps = id_of(live), owner_of(live), engine.configuration.apps
    holder = apps.get(labelled.app) if labelled else None
    for app in [holder] if holder else apps.values():
        if found := _judged_by(engine, app, live):
            return found
    note, was_sensitive = "", False
    if labelled is not None:
        record = engine.inventories.cached(labelled.app).inventory.records.get(object_id)
        was_sensitive = record is not None and record.sensitive
        note = f"it carries the labels of the App {labelled.app}" + (
            ", whose build no longer has it" if holder else "; pass that App's --config to judge its fields against Git"
        )
    fields = explain_unjudged(live, Mask(live, was_sensitive=was_sensitive), "keep", "no App manages this object")
    return Ownership(object_id, None, fields, (note,) if note else ())


def _judged_by(engine: Engine, app: App, live: Json) -> Ownership | None:
    object_id, permit = id_of(live), engine.home.permit.lasting(app.spec.timeout)
    # The object was read from this cluster, with the user's own rights.
    if app.spec.kube_config is not None:
        return None
    site = engine.sites.of(app.access, permit)
    target = site.target(permit)
    source = engine.configuration.followed[app.source_key]
    snapshot = engine.sources.current(source)
    built = engine.builds.desired(Occasion(app, snapshot, permit), retry=False)
    desired = built.objects.get(object_id)
    if desired is None or (resource := desired.resource) is None:
        return None
    live = target.reader.get(resource, object_id.namespace, object_id.name) or live
    record = engine.inventories.cached(app.key).inventory.records.get(object_id)
    context = context_for(engine, app, Standpoint(source, snapshot), built, permit)
    subject = Subject(desired, resource, record, is_scaled(site, target, built, desired))
    try:
        fields, row = explain(context, subject, live)
    except ApiError as error:
        raise ClusterError(subject.mask(context, live).message(error.message)) from None
    return Ownership(
        object_id, app.key, fields, (row.message,) if row.action in (Action.FAILED, Action.SKIPPED) else ()
    )
