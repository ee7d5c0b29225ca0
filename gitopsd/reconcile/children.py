"""Tells whether the configuration has caught up with a parent: an App that deploys Sources, Apps or AppSets.

A commit reaches those children in two steps. The parent applies their resources, and the daemon then reads them.
"""

import time

from gitopsd.config.definitions import resource_of
from gitopsd.config.resources import documents_of
from gitopsd.core.errors import GitopsdError
from gitopsd.core.fleet.configuration import Configuration, is_document
from gitopsd.core.objects.identity import APP_LABEL, APP_NAMESPACE_LABEL, Key, ObjectId
from gitopsd.core.release.sync_windows import frozen_until
from gitopsd.core.spec.app import App
from gitopsd.kube.errors import ApiError
from gitopsd.runtime.render.inputs import BuildRequest
from gitopsd.runtime.services import STATE_TIMEOUT, Services

Versions = dict[ObjectId, tuple[str, int]]
"""The UID and the generation of each resource."""


def is_about_to_apply(services: Services, build: BuildRequest) -> bool:
    """Whether the build has children that its App has not applied as they are, and will apply without being asked."""
    spec, inventory, now = build.app.spec, services.stored(build.app.key).inventory, time.time()
    is_suspended = spec.suspend or (inventory.suspension is not None and inventory.suspension.holds_at(now))
    if spec.mode != "sync" or is_suspended or frozen_until(spec.windows, now) is not None:
        return False
    if inventory.pin is not None and inventory.pin.avoids is None:
        return False
    try:
        desired = services.renders.desired(build, retry=False)
    except GitopsdError:
        return False
    applied = {object_id: record.manifest for object_id, record in inventory.records.items()}
    return any(is_document(one) and applied.get(one) != wanted.digest for one, wanted in desired.objects.items())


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
    ids = (*configuration.children.get(parent.key, ()), *filter(is_document, stored.inventory.records))
    live = _live_versions(services, parent.key, {(one.kind, one.namespace) for one in ids})
    if cache is not None and is_at_rest and live:
        cache.children = stored.generation, live
    return not _shows(configuration, parent.key, live)


def _shows(configuration: Configuration, parent: Key, live: Versions) -> bool:
    if any(object_id not in live for object_id in configuration.children.get(parent, ())):
        return False
    for object_id, (uid, generation) in live.items():
        kind, key = object_id.kind, Key(object_id.namespace, object_id.name)
        document = (configuration.every_app if kind == "App" else documents_of(configuration, kind)).get(key)
        if document is None:
            if (kind, key) not in configuration.unusable:
                return False
            continue
        read = document.provenance
        is_shadowed = not read.uid or read.app_set is not None
        if not is_shadowed and (read.uid != uid or read.generation < generation):
            return False
    return True


def _live_versions(services: Services, parent: Key, places: set[tuple[str, str]]) -> Versions:
    """`places` are kinds with a namespace. What the daemon may not list, it does not follow either."""
    reader, found = services.home.with_timeout(STATE_TIMEOUT).reader, {}
    selector = f"{APP_LABEL}={parent.name},{APP_NAMESPACE_LABEL}={parent.namespace}"
    for kind, namespace in places:
        resource = resource_of(kind)
        try:
            for item in reader.items(resource, namespace, selector, metadata_only=True):
                metadata = item["metadata"]
                object_id = ObjectId(resource.group, kind, namespace, metadata["name"])
                found[object_id] = metadata["uid"], metadata.get("generation", 0)
        except ApiError as error:
            if error.status not in (403, 404):
                raise
    return found
