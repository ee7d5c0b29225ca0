"""`owners`: one live object's fields, judged by the App that manages it."""

import contextlib

from gitopsd.core.errors import ClusterError, NotFoundError
from gitopsd.core.fleet.configuration import Configuration
from gitopsd.core.masking import Mask
from gitopsd.core.objects.identity import Json, id_of, owner_of
from gitopsd.core.objects.resource import Resource
from gitopsd.core.release.request import Request
from gitopsd.core.spec.app import App
from gitopsd.core.spec.settings import Settings
from gitopsd.core.status import Action, Ownership
from gitopsd.kube.cluster_client import ClusterClient
from gitopsd.kube.errors import ApiError
from gitopsd.reconcile.destination import Destination
from gitopsd.reconcile.inspect import BuiltApp, secrets_of
from gitopsd.runtime.render.inputs import BuildRequest
from gitopsd.runtime.services import STATE_TIMEOUT, CurrentConfiguration, Role, Services, connect
from gitopsd.runtime.sources import SourceRevision
from gitopsd.ssa.owners import explain, explain_unjudged


def owners(
    settings: Settings, configuration: Configuration | None, kind: str, name: str, namespace: str | None
) -> Ownership:
    home = connect(settings)
    client = home.with_timeout(STATE_TIMEOUT)
    resource = _resource_named(client, kind)
    namespace = (namespace or "default") if resource.namespaced else ""
    live = client.reader.get(resource, namespace, name)
    if live is None:
        raise NotFoundError(f"there is no {resource.kind} {name!r}" + (f" in {namespace!r}" if namespace else ""))
    apps = configuration or Configuration({}, {})
    role = Role(settings.most_concurrency - 1, writes=False)
    with contextlib.closing(Services(settings, CurrentConfiguration(apps), home, role)) as services:
        try:
            return _judged(services, live)
        except ValueError as problem:
            raise ClusterError(f"the managedFields of {id_of(live)} cannot be read: {problem}") from None


def _resource_named(client: ClusterClient, name: str) -> Resource:
    """Takes what kubectl takes: a kind, a plural or a short name, with or without `.GROUP`."""
    alias, _, group = name.lower().partition(".")
    for versions in client.discovery.groups(client.reader):
        if group and not any(version.startswith(f"{group}/") for version in versions):
            continue
        with contextlib.suppress(ApiError):
            for resource in client.discovery.kinds_of(client.reader, versions):
                if alias in resource.aliases:
                    return resource
    raise NotFoundError(f"the cluster serves no kind named {name!r}")


def _judged(services: Services, live: Json) -> Ownership:
    object_id, labelled, apps = id_of(live), owner_of(live), services.configuration.apps
    holder = apps.get(labelled.app) if labelled else None
    for app in [holder] if holder else apps.values():
        if found := _judged_by(services, app, live):
            return found
    note, was_sensitive = "", False
    if labelled is not None:
        record = services.inventories.cached(labelled.app).inventory.records.get(object_id)
        was_sensitive = record is not None and record.sensitive
        note = f"it carries the labels of the App {labelled.app}" + (
            ", whose build no longer has it" if holder else "; pass that App's --config to judge its fields against Git"
        )
    mask = Mask(live, secrets=secrets_of(services, labelled.app) if labelled else (), was_sensitive=was_sensitive)
    fields = explain_unjudged(live, mask, "keep", "no App manages this object")
    return Ownership(object_id, None, fields, (note,) if note else ())


def _judged_by(services: Services, app: App, live: Json) -> Ownership | None:
    object_id, ctx = id_of(live), services.home.ctx.with_timeout(app.spec.timeout)
    # The object was read from this cluster, with the user's own rights.
    if app.spec.kube_config is not None:
        return None
    destination = Destination.open(services, app.key, app.access, ctx, Request())
    source = services.configuration.all_sources[app.source_key]
    artifact = services.sources.current(source)
    built = services.renders.desired(BuildRequest(app, artifact, ctx), retry=False)
    desired = built.objects.get(object_id)
    if desired is None or (resource := desired.resource) is None:
        return None
    live = destination.client.reader.get(resource, object_id.namespace, object_id.name) or live
    record = services.inventories.cached(app.key).inventory.records.get(object_id)
    built_app = BuiltApp(app, SourceRevision(source, artifact), built)
    context, subject = built_app.diff_arguments(services, destination, desired, resource, record)
    try:
        fields, entry = explain(context, subject, live)
    except ApiError as error:
        raise ClusterError(subject.mask(context, live).message(error.message)) from None
    notes = (entry.message,) if entry.action in (Action.FAILED, Action.SKIPPED) else ()
    return Ownership(object_id, app.key, fields, notes)
