"""Puts together the services that all reconciles of one process share, and decides what each App keeps open."""

import contextlib
import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass

import structlog

from gitopsd.build.memory import BuildMemory
from gitopsd.core.errors import GitopsdError
from gitopsd.core.fleet.configuration import Configuration
from gitopsd.core.fleet.shards import shard_of
from gitopsd.core.inventory.inventory import Inventory
from gitopsd.core.objects import flux
from gitopsd.core.objects.digest import Digester
from gitopsd.core.objects.identity import APP_LABEL, Json, Key, ObjectId, Owner, dig
from gitopsd.core.render.inputs import InputDigests, InputKind
from gitopsd.core.spec.app import App
from gitopsd.core.spec.settings import Settings
from gitopsd.core.spec.source import NO_SOURCE, Source
from gitopsd.kube.cluster_client import ClusterClient
from gitopsd.kube.connection import Connection
from gitopsd.kube.context import Context
from gitopsd.kube.discovery import Discovery
from gitopsd.kube.limiter import Limiter
from gitopsd.kube.transport import Transport
from gitopsd.runtime.app_cache import AppCache
from gitopsd.runtime.claim_index import ClaimIndex
from gitopsd.runtime.clusters.registry import ClusterRegistry, WatchOptions
from gitopsd.runtime.fetches import Fetches
from gitopsd.runtime.holds import Holds, Purpose
from gitopsd.runtime.listeners import Listeners
from gitopsd.runtime.pool import Pool
from gitopsd.runtime.render.cache import RenderCache, Renders
from gitopsd.runtime.render.inputs import InputResolver
from gitopsd.runtime.render.key_index import KeyIndex
from gitopsd.runtime.sources import Sources, SourceState, origin_of
from gitopsd.state.commits import Commits, Fetched
from gitopsd.state.installation import open_installation
from gitopsd.state.inventories import Inventories, Keeping, Stored
from gitopsd.state.watch import StateWatch

log = structlog.get_logger()

STATE_TIMEOUT = 60.0
_SPARE_CONNECTIONS = 8


@dataclass(frozen=True)
class Role:
    """What kind of process this is."""

    helpers: int
    """The number of threads in the Pool."""
    writes: bool = True
    is_daemon: bool = False
    selector: str = APP_LABEL
    """Selects the labelled objects that are listed."""


@dataclass(eq=False)
class CurrentConfiguration:
    """The one place in a process that has the Configuration in force. The daemon's ConfigStore extends it."""

    configuration: Configuration


def connect(
    settings: Settings, count: Callable[[str, int], None] = lambda *_: None, *, lazily: bool = False
) -> ClusterClient:
    """Sends nothing. Reads the kubeconfig now, or `lazily` at the first request."""
    connection = Connection(settings.kubeconfig, settings.context, settings.most_concurrency + _SPARE_CONNECTIONS)
    if not lazily:
        connection.reload()
    limiter = Limiter(settings.usual_concurrency, settings.most_concurrency)
    return ClusterClient(Transport(connection, count, limiter), Discovery(), Context())


class Services:
    """Constructing one reads the stored state, and raises a GitopsdError if that cannot be done.

    The state is read before any commit is fetched, so no inventory is newer than the commit that it is compared with.
    """

    def __init__(self, settings: Settings, current: CurrentConfiguration, home: ClusterClient, role: Role) -> None:
        self.settings, self._current, self.home, self.role = settings, current, home, role
        namespace, opening = settings.state_namespace, home.with_timeout(STATE_TIMEOUT)
        self.installation = open_installation(opening, namespace, create=role.writes)
        self.digest = Digester(self.installation.key)
        shard = settings.shard if role.is_daemon else None
        self.listeners = Listeners()
        is_leader = role.is_daemon and role.writes
        keeping = Keeping(self._is_configured, self.listeners.state_restored) if is_leader else None
        self.inventories = Inventories(namespace, self.installation, shard, self._shard_of, keeping)
        self.inventories.load_all(opening)
        self.commits = Commits(namespace, self.listeners.state_restored)
        self.commits.load_all(opening)
        self._holds = Holds(closes_unheld=role.is_daemon)
        watch_timeout = settings.watch_timeout if role.is_daemon else None
        self.state_watch = StateWatch(home.transport, namespace, self.inventories, watch_timeout, self._state_changed)
        options = WatchOptions(role.selector, watch_timeout, self.listeners, self._holds.take)
        self.clusters = ClusterRegistry(home, self.installation.cluster, self.digest, options)
        self.fetches = Fetches(self._holds, has_workers=role.is_daemon)
        self.sources = Sources(
            settings.cache_dir,
            home,
            lambda: self.configuration.sources,
            self._last_commit,
            self._store_commit,
            self.fetches,
        )
        self.inputs = InputResolver(
            settings.cache_dir,
            self.sources,
            self.clusters,
            lambda: self.configuration,
            self._holds,
            self._stored_inputs,
        )
        self.flux_status: Callable[[ObjectId], Json] = self._read_status
        """Returns the status of one of Flux's resources. A daemon puts its watch in place of the request."""
        self.pool = Pool(role.helpers, settings.usual_concurrency)
        self.app_caches: defaultdict[Key, AppCache] = defaultdict(AppCache)
        self.build_memory = BuildMemory.of_this_process(settings.build_memory)
        self.key_index = KeyIndex(lambda key: self.configuration.every_app.get(key))
        self.claims = ClaimIndex(self.key_index)
        self.listeners.reference_changed.connect(self.doubt_claims_of_readers)
        self.renders = RenderCache(
            self.installation.id,
            self.digest,
            self._renders_of,
            self.inputs,
            self.inventories,
            self.pool,
            self._holds,
            self.build_memory,
            self.key_index,
        )
        try:
            if role.is_daemon:
                self.state_watch.open(opening)
        except GitopsdError:
            self.close()
            raise

    @property
    def configuration(self) -> Configuration:
        return self._current.configuration

    def owner(self, app: Key) -> Owner:
        return Owner(app, self.installation.id)

    def stored(self, app: Key) -> Stored:
        """Returns an App's inventory. Another shard writes its own Apps', so those are checked against a watch."""
        if app in self.configuration.other_shards:
            return self.state_watch.current(self.home.with_timeout(STATE_TIMEOUT), app)
        return self.inventories.cached(app)

    def latest(self, app: Key) -> Inventory:
        """Is like `stored`, also for an App that is no longer configured and may have been another shard's."""
        if self.role.is_daemon and app not in self.configuration.apps:
            return self.state_watch.current(self.home.with_timeout(STATE_TIMEOUT), app).inventory
        return self.inventories.cached(app).inventory

    def flux_inventory(self, app: App) -> dict[ObjectId, str]:
        """Returns the objects that the App's Flux resource lists in its status, if it came from one."""
        # A release is taken up from Helm's records. Its status also lists crds/, which must never be pruned.
        is_listed = app.provenance.is_flux and app.spec.release is None
        return flux.inventory_of(self.flux_status(app.resource_id)) if is_listed else {}

    def resume_from_stored_commit(self, source: Source, unless_asked_after: float) -> None:
        """Moves a suspended Source to its stored commit, since another shard may have followed it further."""
        self.commits.load_all(self.home.with_timeout(STATE_TIMEOUT))
        source_state, commit = self.sources.of(source), self._last_commit(source)
        if source_state.artifact is not None and commit not in (None, source_state.artifact.revision.id):
            source_state.artifact, source_state.asked_at = None, 0
        if source_state.artifact is None:
            self.sources.require(source, unless_asked_after=unless_asked_after)

    def commits_of(self, source: Source) -> list[str]:
        """Returns the commits that were fetched lately, newest first."""
        with contextlib.suppress(GitopsdError):
            return [fetched.commit for fetched in self.commits.of(source.key) if fetched.origin == origin_of(source)]
        return []

    def reconfigure(self, configuration: Configuration) -> None:
        """Replaces the configuration of a one-shot command. The daemon's is replaced by its ConfigStore."""
        before = self.configuration
        self._current.configuration, self.claims = configuration, ClaimIndex(self.key_index)
        self.drop_unconfigured(before)

    def drop_unconfigured(self, before: Configuration) -> None:
        """Drops what belongs to the Sources and Apps that have left the configuration, or this shard."""
        configuration = self.configuration
        self.sources.keep_only(configuration.all_sources)
        for key in {*before.apps, *self.app_caches.copy()} - configuration.apps.keys():
            self._forget(key, before.apps.get(key))

    @contextlib.contextmanager
    def reconciling(self, key: Key, app: App | None) -> Iterator[None]:
        """Wraps each reconcile of the daemon. `app` is None for an App that is not configured.

        The reconcile holds whatever it uses. At its end the App keeps only what it needs until the next one.
        """
        with self._holds.taking(key):
            try:
                yield
            finally:
                self._renew_holds(key, app)
        if key not in self.configuration.apps:
            self._forget(key, app)

    def hold_inventory(self, key: Key) -> None:
        """Makes an App hold only the watches of its inventory, which show what is left of a removed App."""
        if key not in self.configuration.other_shards and self.inventories.is_ours(key):
            self._renew_holds(key, None)
        else:
            self._holds.release((key, Purpose.RECONCILE))

    def doubt_claims_of_readers(self, changed: ObjectId) -> None:
        self.claims.doubt(self.inputs.readers_of(changed))

    def follow_health(self) -> None:
        """Starts watches in a one-shot command that turns out to have something to wait for."""
        for cluster in self.clusters.all():
            cluster.health_informers.follow(self.settings.watch_timeout)

    def close(self) -> None:
        self._holds.close()
        self.pool.close()
        self.state_watch.close()
        self.inputs.close()
        self.clusters.close()
        self.sources.keep_only(())

    def _renew_holds(self, key: Key, app: App | None) -> None:
        with self._holds.taking() as block:
            self._hold_objects(key, app)
            self._holds.extend(block, (key, Purpose.RUNNING))
            self._holds.replace((key, Purpose.RECONCILE), block)
        self._holds.release((key, Purpose.RUNNING))

    def _hold_objects(self, key: Key, app: App | None) -> None:
        """Takes holds on the App's cluster, and on the watches of the objects that it has or failed to apply."""
        inventory = self.inventories.cached(key).inventory
        access = app.access if app else inventory.access
        versions = {object_id: record.api_version for object_id, record in inventory.records.items()}
        if app_cache := self.app_caches.get(key):
            versions |= {found: finding.plan.desired.api_version for found, finding in app_cache.findings.items()}
        if app is None and not versions:
            return
        self.clusters.hold(access)
        if access.secret:
            self.inputs.note(key, (InputKind.DATA, "Secret", access.namespace, access.secret))
        if (cluster := self.clusters.known(access)) is None:
            return
        for api_version, kind, namespace in {(at, found.kind, found.namespace) for found, at in versions.items()}:
            cluster.live.hold(api_version, kind, namespace)
            if app is not None:
                cluster.autoscalers.hold(kind, namespace)
        if app is not None:
            cluster.health.drop_unneeded(app, lambda check: versions.get(check.id) == check.api_version)

    def _forget(self, key: Key, app: App | None) -> None:
        """Drops all that is kept for an App which is not configured here. `app` is its last spec, if that is known."""
        self.app_caches.pop(key, None)
        self.key_index.forget(key)
        self.inventories.forget(key)
        if app is not None and (cluster := self.clusters.known(app.access)) is not None:
            cluster.health.forget(key)
        self._holds.release((key, Purpose.BUILD))
        self.hold_inventory(key)

    def _read_status(self, object_id: ObjectId) -> Json:
        home = self.home.with_timeout(STATE_TIMEOUT)
        resource = home.discovery.in_group(home.reader, object_id.group, object_id.kind)
        found = resource and home.reader.get(resource, object_id.namespace, object_id.name)
        return (found or {}).get("status") or {}

    def _renders_of(self, key: Key) -> Renders:
        return self.app_caches[key].renders

    def _stored_inputs(self, key: Key) -> InputDigests:
        return self.inventories.cached(key).inventory.input_digests

    def _is_configured(self, key: Key) -> bool:
        """Also for an App whose document is invalid for now."""
        return key in self.configuration.apps or ("App", key) in self.configuration.unusable

    def _state_changed(self, role: str, key: Key) -> None:
        self.listeners.state_changed(role, key)
        if role == "inventory":
            if key in self.configuration.other_shards:
                self.claims.doubt([key])
            self.listeners.inventory_changed(key)

    def _shard_of(self, key: Key) -> str:
        app = self.configuration.apps.get(key)
        return shard_of(app) if app else ""

    def _last_commit(self, source: Source) -> str | None:
        return next(iter(self.commits_of(source)), None) or self._last_of_flux(source)

    def _last_of_flux(self, source: Source) -> str | None:
        """A source that was suspended before the switch stays at the revision which Flux had fetched."""
        origin = source.provenance
        if not (source.spec.suspend and origin.kind in ("GitRepository", "OCIRepository")):
            return None
        status = self.flux_status(ObjectId(origin.group, origin.kind, source.key.namespace, origin.name))
        return str(dig(status, "artifact", "revision") or "").rpartition(":")[2] or None

    def _store_commit(self, source_state: SourceState) -> None:
        if source_state.artifact is None or source_state.error is not None:
            return
        if not self.role.writes or source_state.source is NO_SOURCE:
            return
        fetched = Fetched(source_state.artifact.revision.id, time.time(), origin_of(source_state.source))
        try:
            self.commits.record(self.home.with_timeout(STATE_TIMEOUT), source_state.source.key, fetched)
        except GitopsdError as error:
            log.warning("cannot store the fetched commit", source=str(source_state.source.key), error=error.message)
