"""The driver for a Source with `archive`: a gzipped tar archive at a URL, which must have the given digest."""

import hashlib
import io
from pathlib import Path

from gitopsd.core.errors import SourceError
from gitopsd.core.limits import MAX_ARCHIVE_BYTES
from gitopsd.core.reason import Reason
from gitopsd.core.render.artifact import Artifact, RevisionInfo
from gitopsd.core.spec.source import Source
from gitopsd.core.spec.trust import confinement_of
from gitopsd.source.archive import read_archive
from gitopsd.source.http import RepositoryClient, Tls, body_of
from gitopsd.source.packs import PackedArtifact, Packs


class PublishedArchive:
    """Once the archive is cached, its server is not asked. Earlier ones stay in the cache, for rollbacks."""

    def __init__(self, source: Source, cache_dir: Path) -> None:
        assert source.spec.archive is not None
        self._spec, archive = source.spec, source.spec.archive
        self._revision = RevisionInfo(archive.digest.removeprefix("sha256:"), archive.revision, ref=archive.revision)
        self._packs = Packs(cache_dir, *source.key, confinement_of(source), "archive")
        self._current: PackedArtifact | None = None

    def fetch(self) -> Artifact:
        if found := self.cached(self._revision.id):
            return found
        url = self._spec.url
        client = RepositoryClient(url, Tls(None, None), self._spec.timeout)
        try:
            content = client.run(lambda: body_of(client.get(url, limit=MAX_ARCHIVE_BYTES)))
            if hashlib.sha256(content).hexdigest() != self._revision.id:
                raise SourceError(f"its digest is not sha256:{self._revision.id}", reason=Reason.VERIFICATION_FAILED)
            self._current = self._packs.add(self._revision.id, self._revision, read_archive(io.BytesIO(content)))
        except SourceError as error:
            raise SourceError(f"cannot fetch the archive {url}: {error.message}", reason=error.reason) from None
        return self._current

    def fetch_revision(self, revision: str) -> Artifact:
        revision = revision.removeprefix("sha256:")
        if revision == self._revision.id:
            return self.fetch()
        if (found := self.cached(revision)) is None:
            raise SourceError(f"the archive of revision {revision[:12]} is no longer in the cache")
        return found

    def cached(self, revision: str, /) -> Artifact | None:
        found = self._packs.find(revision)
        if found is None or revision != self._revision.id:
            return found
        if self._current is None:
            self._current = found.named(self._revision)  # The spec may have named it otherwise since.
        return self._current

    def close(self) -> None:
        pass
