"""The driver of a Source with `helmRepository`, whose revision is the digest of the repository's index.yaml.

The index is read once for all charts. What they need of it stays on disk, as one file for each chart.
"""

import hashlib
import json
import threading
from collections.abc import Mapping
from pathlib import Path

from gitopsd.core.errors import SourceError
from gitopsd.core.reason import Reason
from gitopsd.core.render.artifact import Artifact, RevisionInfo
from gitopsd.core.render.inputs import ChartRequest
from gitopsd.core.spec.source import Source
from gitopsd.core.spec.trust import confinement_of
from gitopsd.core.syntax.oci import digest_of
from gitopsd.source.helm.access import SecretReader, with_access
from gitopsd.source.helm.index import listing_of
from gitopsd.source.helm.listing import Entry, entries_in
from gitopsd.source.http import Login, RepositoryClient
from gitopsd.source.logins import ReadSecret
from gitopsd.source.packs import PackedArtifact, Packs


def secrets_of(source: Source, read_secret: ReadSecret) -> SecretReader:
    """Returns a reader of the Secrets in the Source's own namespace."""

    def read(name: str) -> Mapping[str, bytes]:
        if (data := read_secret(source.key.namespace, name, source.spec.timeout)) is None:
            message = f"the Secret {source.key.namespace}/{name} does not exist"
            raise SourceError(message, reason=Reason.AUTHENTICATION_FAILED)
        return data

    return read


def entries_of(index: Artifact, chart: str) -> list[Entry] | None:
    """Returns a chart's releases from an artifact of this driver, or None if the cache has lost them."""
    if index.entry(_file_of(chart)) is None:
        return []
    try:
        entries: list[Entry] = json.loads(index.read(_file_of(chart)))
    except SourceError:
        return None
    return entries


def _file_of(chart: str) -> str:
    """An index may give a chart any name."""
    return hashlib.sha256(chart.encode(errors="replace")).hexdigest()[:32]


class IndexDriver:
    def __init__(self, source: Source, cache_dir: Path, read_secret: ReadSecret) -> None:
        repository = source.spec.helm_repository
        assert repository is not None
        self._request = ChartRequest(repository.url, "").through(repository)
        self._secrets, self._timeout = secrets_of(source, read_secret), source.spec.timeout
        self._packs = Packs(cache_dir, "index", source.key.namespace, confinement_of(source), repository.url)
        self._current: PackedArtifact | None = None
        self._first_download = threading.Lock()

    def fetch(self) -> Artifact:
        self._current = with_access(self._request, self._secrets, self._timeout, self._download)
        return self._current

    def fetch_revision(self, revision: str) -> Artifact:
        """A repository has no earlier index, so its present one stands in for one that the cache has lost."""
        return self.cached(revision) or self.fetch()

    def last_fetched(self) -> Artifact:
        """Downloads the index if this driver never has. A standby, which polls no Source, finds its charts in it."""
        with self._first_download:
            return self._current or self.fetch()

    def cached(self, revision: str, /) -> PackedArtifact | None:
        return self._packs.find(revision)

    def close(self) -> None:
        pass

    def _download(self, login: Login, client: RepositoryClient) -> PackedArtifact:
        listing = listing_of(self._request.repo, login, client)
        digest = digest_of(listing)
        if (known := self.cached(digest)) is not None:
            return known
        charts = entries_in(listing, client.seconds_left)
        files = ((_file_of(name), json.dumps(entries).encode()) for name, entries in charts.items())
        return self._packs.add(digest, RevisionInfo(digest, "index.yaml"), files)
