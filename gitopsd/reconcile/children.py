"""Tells if the configuration has caught up with a parent: an App that deploys custom resources, ours or Flux's.

A commit reaches those children in two steps. The parent applies their resources, and the daemon then reads them.
It also tells what else a child has from its parent: whether it is on its way out, and the secret values in its spec.
"""

import time
from collections.abc import Callable, Collection, Iterable, Iterator

from gitopsd.core.errors import GitopsdError
from gitopsd.core.fleet.configuration import FLUX_KINDS, Configuration
from gitopsd.core.objects.identity import APP_LABEL, APP_NAMESPACE_LABEL, CONFIG_MAP, Key, ObjectId, dig
from gitopsd.core.release.sync_windows import frozen_until
from gitopsd.core.render.desired import DesiredSet
from gitopsd.core.render.secret_values import secrets_within, with_remembered
from gitopsd.core.spec.app import App
from gitopsd.kube.errors import ApiError
from gitopsd.reconcile.resources import followed_kinds
from gitopsd.runtime.render.inputs import BuildRequest
from gitopsd.runtime.services import STATE_TIMEOUT, Services

LONGEST_WAIT = 300.0

Versions = dict[ObjectId, tuple[str, int]]
"""The UID and the generation of each resource."""


def longest_wait_for(parent: App) -> float:
    return min(parent.spec.timeout, LONGEST_WAIT)


def ancestry(configuration: Configuration, app: App) -> Iterator[tuple[App, App]]:
    """Yields the App with its parent, then that with its own, and so on. An App may be its own parent."""
    seen = {app.key}
    while (child := configuration.deployed.get(app.resource_id)) and child.parent not in seen:
        if (parent := configuration.every_app.get(child.parent)) is None or parent.access.secret:
            return
        yield app, parent
        seen.add(parent.key)
        app = parent


def about_to_apply(services: Services, build: BuildRequest, matters: Callable[[ObjectId], bool]) -> dict[ObjectId, str]:
    """The digests of the objects that the App has not applied as they are, and will apply without being asked."""
    spec, inventory, now = build.app.spec, services.stored(build.app.key).inventory, time.time()
    is_suspended = spec.suspend or (inventory.suspension is not None and inventory.suspension.holds_at(now))
    if spec.mode != "sync" or is_suspended or frozen_until(spec.windows, now) is not None:
        return {}
    if inventory.pin is not None and inventory.pin.avoids is None:
        return {}
    try:
        desired = services.renders.desired(build, retry=False)
    except GitopsdError:
        return {}
    wanted, records = {one: desired.objects[one].digest for one in filter(matters, desired.objects)}, inventory.records
    return {one: digest for one, digest in wanted.items() if one not in records or records[one].manifest != digest}


def is_about_to_apply(services: Services, build: BuildRequest) -> bool:
    """Whether the App is about to create or change any child."""
    kinds = followed_kinds(services)
    return bool(about_to_apply(services, build, lambda one: one.group_kind in kinds))


def unread_generation(services: Services, app: App) -> int:
    """The generation of the App's resource, if that is newer than the App, and otherwise 0."""
    home, object_id = services.home.with_timeout(STATE_TIMEOUT), app.resource_id
    resource = home.discovery.in_group(home.reader, *object_id.group_kind)
    live = home.reader.get(resource, object_id.namespace, object_id.name) if resource else None
    generation, read = dig(live, "metadata", "generation") or 0, services.configuration.deployed.get(object_id)
    is_in_force = services.configuration.every_app.get(app.key) == app
    return generation if read is not None and (read.generation < generation or not is_in_force) else 0


def has_unread_children(services: Services, configuration: Configuration, parent: App) -> bool:
    """Whether the App has created, changed or deleted a resource, and this configuration does not show that yet."""
    if parent.access.secret:
        return False
    stored, cache = services.stored(parent.key), services.app_caches.get(parent.key)
    # While a build is being applied, the resources change and the inventory does not.
    is_at_rest = bool(stored.inventory.render_key) and not stored.is_unsaved
    listed = cache.children if cache is not None and is_at_rest else None
    if listed is not None and listed[0] == stored.generation and _shows(configuration, parent.key, listed[1]):
        return False
    kinds = followed_kinds(services)
    recorded = (one for one in stored.inventory.records if one.group_kind in kinds)
    live = _live_versions(services, parent.key, (*configuration.children.get(parent.key, ()), *recorded))
    if cache is not None and is_at_rest and live:
        cache.children = stored.generation, live
    return not _shows(configuration, parent.key, live)


def is_dropped(
    services: Services, configuration: Configuration, resource: ObjectId, leaving: Collection[ObjectId] = ()
) -> bool:
    """Whether a child has left the Git of a parent that prunes, or goes with an ancestor that has.

    `leaving` are objects that are about to be deleted, which no inventory need show yet.
    """
    seen = set()
    while resource not in leaving:
        if (child := configuration.deployed.get(resource)) is None or resource in seen:
            return False
        seen.add(resource)
        parent, inventory = configuration.every_app.get(child.parent), services.stored(child.parent).inventory
        record = inventory.records.get(resource)
        if record is not None and record.stale and not (record.keep or record.declined):
            return parent.spec.prune if parent else bool(inventory.removal)
        if parent is None or parent.spec.deletion_policy != "Delete":
            return False
        resource = parent.resource_id
    return True


def data_named_by(app: App) -> list[ObjectId]:
    """The ConfigMaps and Secrets from which the App takes variables or values."""
    post_build, helm = app.spec.post_build, app.spec.helm
    variables = [(one.kind, one.name) for one in post_build.substitute_from] if post_build else []
    values = [(one.kind, one.name) for one in helm.values_from] if helm else []
    return [ObjectId("", kind, app.key.namespace, name) for kind, name in (*variables, *values)]


def secrets_handed_down(services: Services, app: App) -> frozenset[str]:
    """The secret values that ancestors have put into the App's Flux resource, or into a ConfigMap that it reads.

    An ancestor stores its digests only after it has applied those, so its build is asked too.
    """
    configuration, seen, found = services.configuration, {app.key}, set[str]()
    below: App | None = app if app.provenance.is_flux else None
    while below and (child := configuration.deployed.get(below.resource_id)) and child.parent not in seen:
        seen.add(child.parent)
        carriers = [below.resource_id, *(one for one in data_named_by(below) if one.group_kind == CONFIG_MAP)]
        inventory, cache = services.stored(child.parent).inventory, services.app_caches.get(child.parent)
        built = cache.renders.latest.built if cache is not None else None
        if built is not None and isinstance(desired := built.result, DesiredSet):
            objects = filter(None, map(desired.objects.get, carriers))
            found.update(*(secrets_within(desired.secrets, one.body()) for one in objects if one.sensitive))
        if any(record.sensitive for record in filter(None, map(inventory.records.get, carriers))):
            found |= with_remembered(frozenset(), inventory.secret_digests, services.digest)
        below = configuration.every_app.get(child.parent)
    return frozenset(found)


def _shows(configuration: Configuration, parent: Key, live: Versions) -> bool:
    if any(object_id not in live for object_id in configuration.children.get(parent, ())):
        return False
    for object_id, (uid, generation) in live.items():
        read = configuration.deployed.get(object_id)
        if read is None or read.uid != uid or read.generation < generation:
            return False
    return True


def _live_versions(services: Services, parent: Key, ids: Iterable[ObjectId]) -> Versions:
    """Lists the App's children where it has any. What the daemon may not list, it does not follow either."""
    home, found = services.home.with_timeout(STATE_TIMEOUT), {}
    selector = f"{APP_LABEL}={parent.name},{APP_NAMESPACE_LABEL}={parent.namespace}"
    # Flux's resources are always followed in the whole cluster, and one parent's are often in many namespaces.
    places = {(one.group_kind, "" if one.group_kind in FLUX_KINDS else one.namespace) for one in ids}
    for group_kind, namespace in places:
        try:
            resource = home.discovery.in_group(home.reader, *group_kind)
            for item in home.reader.items(resource, namespace, selector, metadata_only=True) if resource else ():
                metadata = item["metadata"]
                object_id = ObjectId(*group_kind, metadata["namespace"], metadata["name"])
                found[object_id] = metadata["uid"], metadata.get("generation", 0)
        except ApiError as error:
            if error.status not in (403, 404):
                raise
    return found
