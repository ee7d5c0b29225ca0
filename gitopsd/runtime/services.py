"""What all passes of one process share."""

import contextlib
import time
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass, field

import structlog

from gitopsd.core.errors import GitopsdError
from gitopsd.core.fleet.configuration import Configuration
from gitopsd.core.fleet.shards import shard_of
from gitopsd.core.objects.digest import Digester
from gitopsd.core.objects.identity import APP_LABEL, Key, Owner
from gitopsd.core.spec.access import Access
from gitopsd.core.spec.settings import Settings
from gitopsd.core.spec.source import NO_SOURCE, Source
from gitopsd.kube.cluster_client import ClusterClient
from gitopsd.kube.connection import Connection
from gitopsd.kube.context import Context
from gitopsd.kube.discovery import Discovery
from gitopsd.kube.transport import Transport
from gitopsd.runtime.app_cache import AppCache
from gitopsd.runtime.clusters.registry import ClusterRegistry, Watching
from gitopsd.runtime.listeners import Listeners
from gitopsd.runtime.pool import Pool
from gitopsd.runtime.render.cache import RenderCache
from gitopsd.runtime.render.inputs import InputResolver
from gitopsd.runtime.sources import Sources, SourceState, origin_of
from gitopsd.state.commits import Commits, Fetched
from gitopsd.state.installation import open_installation
from gitopsd.state.inventories import Inventories, Stored
from gitopsd.state.inventory_watch import InventoryWatch

log = structlog.get_logger()

STATE_TIMEOUT = 60.0
_SPARE_CONNECTIONS = 8


@dataclass(frozen=True)
class Role:
    """What kind of process this is."""

    helpers: int
    writes: bool = True
    is_daemon: bool = False
    selector: str = APP_LABEL
    """Which labelled objects are listed."""
    listeners: Listeners = field(default_factory=Listeners)


def connect(
    settings: Settings, count: Callable[[str, int], None] | None = None, *, lazily: bool = False
) -> ClusterClient:
    """Sends nothing. Reads the kubeconfig now, or `lazily` at the first request."""
    connection = Connection(settings.kubeconfig, settings.context, settings.concurrency + _SPARE_CONNECTIONS)
    if not lazily:
        connection.reload()
    return ClusterClient(Transport(connection, count), Discovery(), Context())


class Services:
    """Constructing one reads the stored state, and raises a GitopsdError if that cannot be done.

    The state is read before any commit is fetched, so no inventory is newer than the commit that it is compared with.
    """

    def __init__(self, settings: Settings, configuration: Configuration, home: ClusterClient, role: Role) -> None:
        self.settings, self.configuration, self.home, self.role = settings, configuration, home, role
        namespace, opening = settings.state_namespace, home.with_timeout(STATE_TIMEOUT)
        self.installation = open_installation(opening, namespace, create=role.writes)
        self.digest = Digester(self.installation.key)
        shard = settings.shard if role.is_daemon else None
        self.inventories = Inventories(namespace, self.installation, shard, self._shard_of)
        self.inventories.load_all(opening)
        self._commits = Commits(namespace)
        self._commits.load_all(opening)
        silence = settings.watch_timeout if role.is_daemon else None
        listeners = role.listeners
        self.inventory_watch = InventoryWatch(
            home.transport, namespace, self.inventories, silence, listeners.inventory_changed
        )
        watching = Watching(role.selector, silence, listeners)
        self.clusters = ClusterRegistry(home, self.installation.cluster, self.digest, watching)
        self.sources = Sources(settings.cache_dir, home, self._last_commit, self._fetched)
        self.inputs = InputResolver(settings.cache_dir, self.sources, self.clusters, lambda: self.configuration)
        self.pool = Pool(role.helpers)
        self.renders = RenderCache(self.installation.id, self.digest, self.inputs, self.inventories, self.pool)
        self.app_caches: defaultdict[Key, AppCache] = defaultdict(AppCache)

    def owner(self, app: Key) -> Owner:
        return Owner(app, self.installation.id)

    def stored(self, app: Key) -> Stored:
        """Also of another shard's App, where what is cached goes stale."""
        if app in self.configuration.other_shards:
            return self.inventory_watch.current(self.home.with_timeout(STATE_TIMEOUT), app)
        return self.inventories.cached(app)

    def resume_from_stored_commit(self, source: Source) -> None:
        """For a suspended Source, which another shard may have followed further than this one."""
        self._commits.load_all(self.home.with_timeout(STATE_TIMEOUT))
        source_state, commit = self.sources.of(source), self._last_commit(source)
        if source_state.artifact is None or commit not in (None, source_state.artifact.revision.id):
            source_state.artifact = None
            self.sources.fetch(source)

    def commits_of(self, source: Source) -> list[str]:
        """Those lately fetched, newest first."""
        with contextlib.suppress(GitopsdError):
            return [fetched.commit for fetched in self._commits.of(source.key) if fetched.origin == origin_of(source)]
        return []

    def reconfigure(self, configuration: Configuration) -> None:
        self.configuration = configuration
        self.sources.keep_only(configuration.all_sources)
        self.renders.keep_only(configuration.apps)
        self.inputs.keep_only(configuration.apps)
        for cluster in self.clusters.all().values():
            cluster.health.keep_only(configuration.apps)
        for key in [key for key in list(self.app_caches) if key not in configuration.apps]:
            self.app_caches.pop(key, None)

    def follow_health(self) -> None:
        """For a one-shot command that turns out to have something to wait for."""
        self.clusters.follow_health(self.settings.watch_timeout)

    def close_unused_watches(self) -> None:
        apps, used = self.configuration.apps, defaultdict[Access, set[tuple[str, str]]](set)
        for key in {
            *apps,
            *filter(self.inventories.is_ours, self.inventories.apps()),
        } - self.configuration.other_shards.keys():
            inventory, app_cache = self.inventories.cached(key).inventory, self.app_caches.get(key) or AppCache()
            kinds = used[apps[key].access if key in apps else inventory.access]
            kinds.update((record.api_version, object_id.kind) for object_id, record in inventory.records.items())
            kinds.update(
                (finding.plan.desired.api_version, found.kind) for found, finding in app_cache.findings.items()
            )
        self.clusters.keep_only({*used, *(access.at_home for access in used)})
        for access, cluster in self.clusters.all().items():
            cluster.live.keep_only(used[access])
            cluster.health.keep_only(apps)

    def close(self) -> None:
        self.pool.close()
        self.inventory_watch.close()
        self.inputs.keep_only(())
        self.clusters.keep_only(())
        self.clusters.own.close()
        self.sources.keep_only(())

    def _shard_of(self, key: Key) -> str:
        return shard_of(app) if (app := self.configuration.apps.get(key)) else ""

    def _last_commit(self, source: Source) -> str | None:
        return next(iter(self.commits_of(source)), None)

    def _fetched(self, source_state: SourceState, moved: bool, seconds: float) -> None:
        self.role.listeners.fetched(source_state, moved, seconds)
        if (
            not self.role.writes
            or source_state.artifact is None
            or source_state.source is NO_SOURCE
            or source_state.error is not None
        ):
            return
        fetched = Fetched(source_state.artifact.revision.id, time.time(), origin_of(source_state.source))
        try:
            self._commits.record(self.home.with_timeout(STATE_TIMEOUT), source_state.source.key, fetched)
        except GitopsdError as error:
            log.warning("cannot store the fetched commit", source=str(source_state.source.key), error=error.message)
