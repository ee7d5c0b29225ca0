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
from gitopsd.core.render.artifact import Commit, Snapshot
from gitopsd.core.spec.source import NO_SOURCE, Source, SourceSpec
from gitopsd.core.syntax.git_url import without_credentials
from gitopsd.kube.cluster_client import Target
from gitopsd.runtime.clusters.references import data_of, read_holder
from gitopsd.source.empty import NoRepository
from gitopsd.source.git import cache
from gitopsd.source.git.credentials import Secret
from gitopsd.source.git.repository import Repository

_RECENT_COMMITS = 20


@lru_cache(maxsize=4096)
def _origin(spec: SourceSpec) -> str:
    followed = (without_credentials(spec.url), spec.ref.model_dump_json(exclude_none=True))
    return hashlib.sha256(ascii(followed).encode()).hexdigest()[:16]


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
class Followed:
    source: Source
    repository: Repository | NoRepository
    snapshot: Snapshot | None = None
    """The last commit fetched. It stays in force while fetches fail, for as long as its signer is trusted."""
    error: GitopsdError | None = None
    asked_at: float = 0
    """When the latest finished fetch began."""
    moved_at: float = 0
    """When the fetch ended that brought `snapshot`."""
    recent: tuple[Commit, ...] = ()
    """Newest first. An App may still stand at one of them."""
    lock: threading.Lock = field(default_factory=threading.Lock)


class Sources:
    def __init__(
        self,
        cache_dir: Path,
        home: Target,
        last_commit: Callable[[Source], str | None],
        fetched: Callable[[Followed, bool, float], None],
    ) -> None:
        """`fetched` is told of each attempt, whether the commit moved, and how long it took."""
        self._cache_dir, self._last_commit, self._fetched = cache_dir, last_commit, fetched
        self._home = home
        self._followed: dict[Key, Followed] = {}
        self._lock = threading.Lock()

    def of(self, source: Source) -> Followed:
        with self._lock:
            known = self._followed.get(source.key)
            if known is not None and (known.source is source or known.source == source):
                return known
            repository = NoRepository() if source is NO_SOURCE else Repository(source, self._cache_dir, self._secret)
            followed = self._followed[source.key] = Followed(source, repository)
        if known is not None:
            known.repository.close()
            if view_of(known.source) == view_of(source):
                followed.snapshot, followed.recent = known.snapshot, known.recent
        return followed

    def fetch(self, source: Source, *, unless_asked_after: float | None = None) -> Followed:
        """A failure is kept in the result."""
        followed = self.of(source)
        with followed.lock:
            if unless_asked_after is not None and followed.asked_at > unless_asked_after:
                return followed
            began, before = time.monotonic(), followed.snapshot
            snapshot: Snapshot | None
            try:
                snapshot = self._resume(followed) if source.spec.suspend else followed.repository.fetch()
                followed.error = None
            except GitopsdError as error:
                snapshot, followed.error = self._last_good(followed), error
            moved = snapshot is not None and (before is None or before.commit.hash != snapshot.commit.hash)
            if moved and snapshot is not None:
                followed.moved_at = time.monotonic()
                followed.recent = (snapshot.commit, *followed.recent)[:_RECENT_COMMITS]
            followed.snapshot, followed.asked_at = snapshot, began
            self._fetched(followed, moved, time.monotonic() - began)
        return followed

    def current(self, source: Source) -> Snapshot:
        """Fetches once for all callers, and raises if that failed."""
        followed = self.fetch(source, unless_asked_after=0)
        if followed.error is not None:
            raise followed.error
        assert followed.snapshot is not None
        return followed.snapshot

    def at(self, source: Source, commit: str) -> Snapshot:
        """An earlier commit, from the cache if it is there."""
        repository = self.of(source).repository
        return repository.snapshot(commit) or repository.fetch_revision(commit)

    def known(self, source: Key) -> Followed | None:
        """Does no I/O."""
        return self._followed.get(source)

    def error_of(self, source: Key) -> GitopsdError | None:
        followed = self._followed.get(source)
        return None if followed is None else followed.error

    def keep_only(self, keys: Collection[Key]) -> None:
        with self._lock:
            dropped = [self._followed.pop(key) for key in list(self._followed) if key not in keys]
        for followed in dropped:
            followed.repository.close()

    def delete_unused_caches(self) -> None:
        cache.delete_unused(self._cache_dir)

    def _secret(self, namespace: str, name: str, timeout: float) -> Secret | None:
        try:
            secret = read_holder(self._home.lasting(timeout), "Secret", namespace, name)
        except ClusterError:
            raise
        except GitopsdError as error:
            raise ClusterError(f"cannot read the Secret {namespace}/{name}: {error.message}") from None
        return None if secret is None else data_of(secret)

    def _resume(self, followed: Followed) -> Snapshot:
        if snapshot := self._last_good(followed):
            return snapshot
        if commit := self._last_commit(followed.source):
            return followed.repository.fetch_revision(commit)
        raise SourceError(f"the Source {followed.source.key} is suspended, and was never fetched", reason="Suspended")

    def _last_good(self, followed: Followed) -> Snapshot | None:
        held = followed.snapshot
        if held is not None and followed.source.spec.verify is None:
            return held
        with contextlib.suppress(GitopsdError):
            # The repository verifies it again, since the trusted keys may have changed.
            commit = held.commit.hash if held else self._last_commit(followed.source)
            if commit and (found := followed.repository.snapshot(commit)):
                return held or found
        return None
