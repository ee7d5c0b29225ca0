"""The disk cache of charts. A file is named by its digest, which is checked when it is stored and on every use."""

import os
import tempfile
from collections.abc import Callable
from pathlib import Path

from gitopsd.core.errors import SourceError
from gitopsd.core.limits import MIB
from gitopsd.core.reason import Reason
from gitopsd.core.syntax.oci import digest_of, is_digest
from gitopsd.source.eviction import DRAFT_SUFFIX, evict

MAX_CACHE_BYTES = 512 * MIB


class Store:
    def __init__(self, cache_dir: Path, namespace: str) -> None:
        """Each namespace has its own, since a chart that is found by its digest asks for no login."""
        self.cache_dir, self.namespace = cache_dir, namespace
        self._directory = cache_dir / "charts" / namespace

    def find(self, digest: str) -> Path | None:
        """Returns the file if it is there and intact, and marks it as recently used."""
        path = self._path(digest)
        try:
            if digest_of(path.read_bytes()) != digest:
                return None
            os.utime(path)
        except OSError:
            return None
        return path

    def obtain(self, digest: str, download: Callable[[], bytes]) -> Path:
        """Returns the cached file, and calls `download` only if there is none."""
        return self.find(digest) or self.add(download(), digest)

    def add(self, data: bytes, expected: str = "") -> Path:
        digest = digest_of(data)
        if expected not in ("", digest):
            raise SourceError(f"the download has the digest {digest}, not {expected}", reason=Reason.DIGEST_MISMATCH)
        if known := self.find(digest):
            return known
        path = self._path(digest)
        try:
            self._directory.mkdir(mode=0o700, parents=True, exist_ok=True)
            evict(self._directory, MAX_CACHE_BYTES - len(data))
            with tempfile.NamedTemporaryFile(dir=self._directory, suffix=DRAFT_SUFFIX, delete=False) as file:
                file.write(data)
            os.replace(file.name, path)
        except OSError as error:
            raise SourceError(f"cannot write to the cache {self._directory}: {error.strerror}") from None
        return path

    def _path(self, digest: str) -> Path:
        if not is_digest(digest):
            raise SourceError("the repository gave a digest that is not SHA-256")
        return self._directory / digest.replace(":", "-")
