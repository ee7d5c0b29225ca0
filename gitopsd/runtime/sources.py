"""The commit that each Source stands at."""

import contextlib
import hashlib
import threading
import time
from collections.abc import Callable, Collection
from dataclasses import dataclass, field
from functools import lru_cache
from pathlib import Path

from gitopsd.core.errors import ClusterError, GitopsdError, SourceError
from gitopsd.core.objects.identity import Key
from gitopsd.core.reason import Reason
from gitopsd.core.render.artifact import Artifact, RevisionInfo
from gitopsd.core.spec.source import Source, SourceSpec
from gitopsd.core.syntax.git_url import without_credentials
from gitopsd.kube.cluster_client import ClusterClient
from gitopsd.runtime.clusters.references import data_of, read_holder
from gitopsd.source.driver import SourceDriver, open_driver
from gitopsd.source.git import cache
from gitopsd.source.git.credentials import Secret

_RECENT_COMMITS = 20


@lru_cache(maxsize=4096)
def _origin(spec: SourceSpec) -> str:
    source_state = (without_credentials(spec.url), spec.ref.model_dump_json(exclude_none=True))
    return hashlib.sha256(ascii(source_state).encode()).hexdigest()[:16]


def origin_of(source: Source) -> str:
    """Equal for Sources that follow the same commits."""
    return _origin(source.spec)


def view_of(source: Source) -> object:
    """Equal for Sources that also accept the same commits, and show the same files of them."""
    spec, namespace = source.spec, source.key.namespace
    # A tenant must not be shown what others' credentials fetched.
    tenant = source.provenance.is_tenant and namespace
    return origin_of(source), tenant, spec.ignore, spec.recurse_submodules, spec.verify and (namespace, spec.verify)


@dataclass
class SourceState:
    source: Source
    driver: SourceDriver
    artifact: Artifact | None = None
    """The last commit fetched. It stays in force while fetches fail, for as long as its signer is trusted."""
    error: GitopsdError | None = None
    asked_at: float = 0
    """When the latest finished fetch began."""
    moved_at: float = 0
    """When the fetch ended that brought `artifact`."""
    recent: tuple[RevisionInfo, ...] = ()
    """Newest first. An App may still stand at one of them."""
    lock: threading.Lock = field(default_factory=threading.Lock)


class Sources:
    def __init__(
        self,
        cache_dir: Path,
        home: ClusterClient,
        last_commit: Callable[[Source], str | None],
        fetched: Callable[[SourceState, bool, float], None],
    ) -> None:
        """`fetched` is told of each attempt, whether the commit moved, and how long it took."""
        self._cache_dir, self._last_commit, self._fetched = cache_dir, last_commit, fetched
        self._home = home
        self._followed: dict[Key, SourceState] = {}
        self._lock = threading.Lock()

    def of(self, source: Source) -> SourceState:
        with self._lock:
            known = self._followed.get(source.key)
            if known is not None and (known.source is source or known.source == source):
                return known
            driver = open_driver(source, self._cache_dir, self._secret)
            source_state = self._followed[source.key] = SourceState(source, driver)
        if known is not None:
            known.driver.close()
            if view_of(known.source) == view_of(source):
                source_state.artifact, source_state.recent = known.artifact, known.recent
        return source_state

    def fetch(self, source: Source, *, unless_asked_after: float | None = None) -> SourceState:
        """A failure is kept in the result."""
        source_state = self.of(source)
        with source_state.lock:
            if unless_asked_after is not None and source_state.asked_at > unless_asked_after:
                return source_state
            began, before = time.monotonic(), source_state.artifact
            artifact: Artifact | None
            try:
                artifact = self._resume(source_state) if source.spec.suspend else source_state.driver.fetch()
                source_state.error = None
            except GitopsdError as error:
                artifact, source_state.error = self._last_good(source_state), error
            moved = artifact is not None and (before is None or before.revision.id != artifact.revision.id)
            if moved and artifact is not None:
                source_state.moved_at = time.monotonic()
                source_state.recent = (artifact.revision, *source_state.recent)[:_RECENT_COMMITS]
            source_state.artifact, source_state.asked_at = artifact, began
            self._fetched(source_state, moved, time.monotonic() - began)
        return source_state

    def current(self, source: Source) -> Artifact:
        """Fetches once for all callers, and raises if that failed."""
        source_state = self.fetch(source, unless_asked_after=0)
        if source_state.error is not None:
            raise source_state.error
        assert source_state.artifact is not None
        return source_state.artifact

    def at(self, source: Source, commit: str) -> Artifact:
        """An earlier commit, from the cache if it is there."""
        driver = self.of(source).driver
        return driver.cached(commit) or driver.fetch_revision(commit)

    def known(self, source: Key) -> SourceState | None:
        """Does no I/O."""
        return self._followed.get(source)

    def error_of(self, source: Key) -> GitopsdError | None:
        source_state = self._followed.get(source)
        return None if source_state is None else source_state.error

    def keep_only(self, keys: Collection[Key]) -> None:
        with self._lock:
            dropped = [self._followed.pop(key) for key in list(self._followed) if key not in keys]
        for source_state in dropped:
            source_state.driver.close()

    def delete_unused_caches(self) -> None:
        cache.delete_unused(self._cache_dir)

    def _secret(self, namespace: str, name: str, timeout: float) -> Secret | None:
        try:
            secret = read_holder(self._home.with_timeout(timeout), "Secret", namespace, name)
        except ClusterError:
            raise
        except GitopsdError as error:
            raise ClusterError(f"cannot read the Secret {namespace}/{name}: {error.message}") from None
        return None if secret is None else data_of(secret)

    def _resume(self, source_state: SourceState) -> Artifact:
        if artifact := self._last_good(source_state):
            return artifact
        if commit := self._last_commit(source_state.source):
            return source_state.driver.fetch_revision(commit)
        raise SourceError(
            f"the Source {source_state.source.key} is suspended, and was never fetched", reason=Reason.SUSPENDED
        )

    def _last_good(self, source_state: SourceState) -> Artifact | None:
        held = source_state.artifact
        if held is not None and source_state.source.spec.verify is None:
            return held
        with contextlib.suppress(GitopsdError):
            # The repository verifies it again, since the trusted keys may have changed.
            commit = held.revision.id if held else self._last_commit(source_state.source)
            if commit and (found := source_state.driver.cached(commit)):
                return held or found
        return None
