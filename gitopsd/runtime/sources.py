"""Keeps a driver for each Source, and the artifact that it last fetched."""

import contextlib
import hashlib
import threading
import time
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field
from functools import lru_cache, partial
from pathlib import Path
from typing import NamedTuple

from gitopsd.core.errors import ClusterError, GitopsdError, SourceError
from gitopsd.core.objects.identity import SECRET, Key, ObjectId
from gitopsd.core.objects.resource import Resource
from gitopsd.core.reason import Reason
from gitopsd.core.render.artifact import Artifact, RevisionInfo
from gitopsd.core.render.preview import Preview
from gitopsd.core.spec import trust
from gitopsd.core.spec.source import Source, SourceSpec
from gitopsd.core.syntax.git_url import without_credentials
from gitopsd.kube.cluster_client import ClusterClient
from gitopsd.runtime.clusters.references import data_of, read_data_object
from gitopsd.runtime.fetches import Fetches, FetchPending, Remote, Server
from gitopsd.runtime.holds import Holds
from gitopsd.runtime.listeners import Signal
from gitopsd.source.composed.driver import ComposedDriver
from gitopsd.source.driver import SourceDriver, open_driver
from gitopsd.source.git import cache
from gitopsd.source.git.credentials import Secret

_RECENT_COMMITS = 20
_SERVICE_ACCOUNTS = Resource("v1", "ServiceAccount", "serviceaccounts", namespaced=True)


@lru_cache(maxsize=4096)
def _origin(spec: SourceSpec, inputs: tuple[Key, ...]) -> str:
    followed = [without_credentials(spec.remote), spec.ref.model_dump_json(exclude_none=True), *map(str, inputs)]
    followed += filter(
        None, (spec.endpoint, spec.archive.digest if spec.archive else "", spec.chart.identity if spec.chart else "")
    )
    if spec.is_bucket:
        followed += spec.provider, spec.ignore  # What is ignored is no part of a bucket's revision.
    return hashlib.sha256(ascii(tuple(followed)).encode()).hexdigest()[:16]


def origin_of(source: Source) -> str:
    """Returns a digest that is equal for Sources which follow the same commits."""
    return _origin(source.spec, tuple(source.input_keys))


def view_of(source: Source) -> object:
    """Returns a value that is equal for Sources which follow and accept the same commits, and show the same files."""
    spec, namespace = source.spec, source.key.namespace
    # A tenant or a Flux resource must not be shown what others' credentials fetched.
    confinement = trust.confinement_of(source)
    scope = (namespace, confinement) if confinement else None
    signers = (namespace, spec.verify) if spec.verify else None
    files = spec.ignore, spec.default_ignore, spec.sparse_checkout, spec.recurse_submodules, spec.layer_selector
    return origin_of(source), scope, signers, files, (namespace, spec.compose) if spec.compose else None


class SourceRevision(NamedTuple):
    """A Source at one of its revisions."""

    source: Source
    artifact: Artifact
    is_past: bool = False
    """The App is kept at it on purpose, while the other Apps of the Source have moved on."""

    @property
    def id(self) -> str:
        return self.artifact.revision.id


@dataclass(eq=False)
class SourceState:
    source: Source
    driver: SourceDriver
    artifact: Artifact | None = None
    """The last commit fetched. It stays in force while fetches fail, for as long as its signer is trusted."""
    error: GitopsdError | None = None
    asked_at: float = 0
    """When the latest finished fetch began."""
    is_overdue: bool = False
    """The first fetch has been awaited for so long that the Apps do what they can without it."""
    moved_at: float = 0
    """When the fetch ended that brought `artifact`."""
    recent: tuple[RevisionInfo, ...] = ()
    """The revisions fetched lately, newest first. An App may still stand at one of them."""
    lock: threading.Lock = field(default_factory=threading.Lock)


def _failure_among(inputs: Collection[SourceState]) -> SourceError | None:
    """An input that cannot be fetched stays at its last revision, and the composed Source says so too."""
    for one in inputs:
        if (error := one.error) is not None:
            return SourceError(f"the Source {one.source.key}: {error.message}", reason=error.reason)
    return None


class Sources:
    def __init__(
        self,
        cache_dir: Path,
        home: ClusterClient,
        configured: Callable[[], Mapping[Key, Source]],
        last_commit: Callable[[Source], str | None] = lambda _: None,
        store_commit: Callable[[SourceState], None] = lambda _: None,
        fetches: Fetches | None = None,
    ) -> None:
        """`last_commit` and `store_commit` read and write where each Source stands, so that it outlasts a restart.

        `configured` gives the Sources in force, among which a composed one finds its inputs.
        """
        self._cache_dir, self._home, self._configured = cache_dir, home, configured
        self.fetches = fetches or Fetches(Holds(closes_unheld=False))
        self._last_commit, self._store_commit = last_commit, store_commit
        self.fetched = Signal[[SourceState, bool, float]]()
        """Tells of each attempt to fetch, whether the revision moved, and how many seconds it took."""
        self.preview = Preview()
        self._states: dict[Key, SourceState] = {}
        self._lock = threading.Lock()

    def of(self, source: Source) -> SourceState:
        """Fetches nothing. A Source whose spec has changed gets a new driver."""
        with self._lock:
            known = self._states.get(source.key)
            if known is not None and (known.source is source or known.source == source):
                return known
            source_state = self._states[source.key] = SourceState(source, self._open(source))
        if known is not None:
            known.driver.close()
            if view_of(known.source) == view_of(source):
                source_state.artifact, source_state.recent = known.artifact, known.recent
        return source_state

    def _open(self, source: Source) -> SourceDriver:
        if source.spec.helm_repository is not None:
            # These load httpx, which a process that reads only Git is spared.
            from gitopsd.source.helm.index_driver import IndexDriver

            return IndexDriver(source, self._cache_dir, self._secret)
        if source.spec.chart is not None:
            from gitopsd.source.helm.chart_driver import ChartDriver

            inputs, last = partial(self.inputs_of, source), partial(self._last_commit, source)
            return ChartDriver(source, self._cache_dir, self._secret, inputs, last)
        own = open_driver(source, self._cache_dir, self._secret, self._pull_secrets) if source.spec.url else None
        if own is not None and source.spec.compose is None:
            return own
        return ComposedDriver(source, self._cache_dir, own, partial(self.inputs_of, source))

    def inputs_of(self, source: Source) -> list[SourceState]:
        """Returns the Sources that this one copies from. Raises SourceError if it may not."""
        configured = self._configured()
        if problem := trust.inputs_problem(source, configured):
            raise SourceError(problem)
        return [self.of(configured[key]) for key in source.input_keys]

    def server_of(self, source: Source) -> Server:
        """A chart counts as being on the server of the Source that it comes from."""
        inputs = filter(None, map(self._configured().get, source.input_keys if source.spec.chart else ()))
        return Server.at(source.key.namespace, next(inputs, source).spec.remote)

    def _remote(self, source_state: SourceState, commit: str) -> Remote:
        source = source_state.source
        what = f"commit {commit[:12]} of the Source {source.key}" if commit else f"the Source {source.key}"
        return Remote((source_state, commit), what, self.server_of(source), source.spec.timeout)

    def fetch(
        self, source: Source, *, unless_asked_after: float | None = None, inputs_after: float | None = None
    ) -> SourceState:
        """Waits for the remote, so a reconcile uses `request` or `require`. A failure is kept in `error`.

        The inputs of a composed Source are fetched first, except those that were asked after `inputs_after`.
        """
        if inputs_after is None:
            inputs_after = time.monotonic() if unless_asked_after is None else unless_asked_after
        return self._fetch(self.of(source), unless_asked_after, inputs_after)

    def request(self, source: Source, *, unless_asked_after: float) -> bool:
        """Has the Source fetched, and tells whether an attempt that began after that time has ended.

        In a reconcile of the daemon it never waits: on False, the App is queued again when the attempt has ended.
        """
        return self._request(self.of(source), unless_asked_after) is None

    def require(self, source: Source, *, unless_asked_after: float) -> SourceState:
        """Is like `request`, for a caller that cannot go on without the attempt. Raises FetchPending."""
        source_state = self.of(source)
        if pending := self._request(source_state, unless_asked_after):
            raise pending
        return source_state

    def _request(self, source_state: SourceState, after: float) -> FetchPending | None:
        if source_state.asked_at > after:
            return None
        return self.fetches.request(self._remote(source_state, ""), partial(self._fetch, source_state, after, after))

    def _fetch(self, source_state: SourceState, unless_asked_after: float | None, inputs_after: float) -> SourceState:
        source = source_state.source
        inputs = self._fetched_inputs(source, inputs_after)  # Outside the lock, so that no thread ever holds two.
        with source_state.lock:
            if unless_asked_after is not None and source_state.asked_at > unless_asked_after:
                return source_state
            started, before = time.monotonic(), source_state.artifact
            # A composed Source is only as fresh as its inputs.
            began = max(source_state.asked_at, min([started, *(one.asked_at for one in inputs)]))
            began = started if source.spec.chart else began
            artifact: Artifact | None
            try:
                artifact = self._newest(source_state)
                source_state.error = _failure_among(inputs)
            except GitopsdError as error:
                artifact, source_state.error = self._last_good(source_state), _failure_among(inputs) or error
            except Exception:
                source_state.asked_at = began  # Otherwise whoever waits would ask again at once, for ever.
                raise
            moved = artifact is not None and (before is None or before.revision.id != artifact.revision.id)
            if moved and artifact is not None:
                source_state.moved_at = time.monotonic()
                source_state.recent = (artifact.revision, *source_state.recent)[:_RECENT_COMMITS]
            source_state.artifact, source_state.asked_at = artifact, began
            if self._states.get(source.key) is source_state:  # It may have been changed or removed meanwhile.
                self.fetched(source_state, moved, time.monotonic() - started)
                self._store_commit(source_state)
        return source_state

    def _fetched_inputs(self, source: Source, after: float) -> list[SourceState]:
        """Returns the inputs whose failure is the Source's too."""
        if not source.input_keys or source.spec.suspend:
            return []
        try:
            inputs = self.inputs_of(source)
        except SourceError:
            return []  # The driver meets the same error.
        if source.spec.chart is None:
            return [one if one.asked_at > after else self._fetch(one, after, after) for one in inputs]
        # A chart takes its input as it stands, so that an index is downloaded once however many charts are asked.
        fetched = (one if one.asked_at else self._fetch(one, 0, 0) for one in inputs)
        return [one for one in fetched if one.artifact is None]

    def _newest(self, source_state: SourceState) -> Artifact:
        source, driver = source_state.source, source_state.driver
        stand_in = self.preview.artifact_of(source) if source.spec.url else None
        if stand_in is None and source.spec.suspend:
            return self._resume(source_state)
        if isinstance(driver, ComposedDriver):
            return driver.follow(stand_in or (driver.own.fetch() if driver.own else None))
        return stand_in or driver.fetch()

    def current(self, source: Source) -> Artifact:
        """Fetches once for all callers, and raises if that failed."""
        source_state = self.require(source, unless_asked_after=0)
        if source_state.error is not None:
            raise source_state.error
        assert source_state.artifact is not None
        return source_state.artifact

    def at(self, source: Source, commit: str) -> Artifact:
        """Returns an earlier commit, from the cache if it is there. Raises FetchPending."""
        source_state = self.of(source)
        if artifact := source_state.driver.cached(commit):
            return artifact
        remote = self._remote(source_state, commit)
        if self.fetches.last_value(remote.key) is not None:
            self.fetches.forget(remote.key)  # It was fetched before, and the cache has lost it.
        return self.fetches.answer(remote, partial(source_state.driver.fetch_revision, commit))

    def known(self, source: Key) -> SourceState | None:
        return self._states.get(source)

    def error_of(self, source: Key, *, unless_held: bool = False) -> GitopsdError | None:
        """With `unless_held`, a Source that stands at an earlier revision has none."""
        source_state = self._states.get(source)
        if source_state is None or (unless_held and source_state.artifact is not None):
            return None
        return source_state.error

    def keep_only(self, keys: Collection[Key]) -> None:
        with self._lock:
            dropped = [self._states.pop(key) for key in list(self._states) if key not in keys]
        for source_state in dropped:
            source_state.driver.close()

    def delete_unused_caches(self) -> None:
        cache.delete_unused(self._cache_dir)

    def _secret(self, namespace: str, name: str, timeout: float) -> Secret | None:
        try:
            read = partial(read_data_object, self._home.with_timeout(timeout), "Secret", namespace, name)
            secret = self.preview.read(ObjectId(*SECRET, namespace, name), read)
        except ClusterError:
            raise
        except GitopsdError as error:
            raise ClusterError(f"cannot read the Secret {namespace}/{name}: {error.message}") from None
        return None if secret is None else data_of(secret)

    def _pull_secrets(self, namespace: str, account: str, timeout: float) -> list[str] | None:
        try:
            found = self._home.with_timeout(timeout).reader.get(_SERVICE_ACCOUNTS, namespace, account)
        except GitopsdError as error:
            raise ClusterError(f"cannot read the ServiceAccount {namespace}/{account}: {error.message}") from None
        if found is None:
            return None
        return [reference["name"] for reference in found.get("imagePullSecrets") or () if reference.get("name")]

    def _resume(self, source_state: SourceState) -> Artifact:
        """Returns the revision that a suspended Source stays at."""
        if artifact := self._last_good(source_state):
            return artifact
        if commit := self._last_commit(source_state.source):
            return source_state.driver.fetch_revision(commit)
        raise SourceError(
            f"the Source {source_state.source.key} is suspended, and was never fetched", reason=Reason.SUSPENDED
        )

    def _last_good(self, source_state: SourceState) -> Artifact | None:
        held, source = source_state.artifact, source_state.source
        inputs = filter(None, map(self._configured().get, source.input_keys))
        if held is not None and not any(one.spec.can_withdraw for one in (source, *inputs)):
            return held
        with contextlib.suppress(GitopsdError):
            # The driver verifies it again, since the trusted keys, or who may use an input, may have changed.
            commit = held.revision.id if held else self._last_commit(source)
            if commit and (found := source_state.driver.cached(commit)):
                return held or found
        return None
