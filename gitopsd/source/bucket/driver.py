"""Takes a bucket's objects to an artifact. As in Flux, an object's whole key is its path, with the prefix."""

import hashlib
import threading
from collections.abc import Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple
from urllib.parse import urlsplit
from xml.etree import ElementTree

from gitopsd.core.errors import SourceError
from gitopsd.core.limits import MAX_FILE_BYTES, MAX_UNPACKED_BYTES, MAX_UNPACKED_FILES, MIB, format_size
from gitopsd.core.reason import Reason
from gitopsd.core.render.artifact import Artifact, RevisionInfo
from gitopsd.core.spec.common import SecretReference
from gitopsd.core.spec.source import Source
from gitopsd.core.spec.trust import confinement_of
from gitopsd.core.syntax import ignore_rules
from gitopsd.core.syntax.bucket_url import bucket_and_prefix
from gitopsd.source import cloud
from gitopsd.source.archive import over_limit, relative_path
from gitopsd.source.bucket.azure import Azure
from gitopsd.source.bucket.google import Google
from gitopsd.source.bucket.s3 import S3, keys_in
from gitopsd.source.bucket.store import GoneError, Listed, NamedSecret, Store
from gitopsd.source.git.credentials import ReadSecret
from gitopsd.source.http import RepositoryClient, Tls, is_loopback, origin_of
from gitopsd.source.logins import proxy_from, tls_from, unusable
from gitopsd.source.packs import PackedArtifact, Packs

_ENDPOINTS = {"gcp": "storage.googleapis.com"}
_IGNORE_FILE = ".sourceignore"
_MOST_LISTED = 10 * MAX_UNPACKED_FILES
"""With the objects that are ignored."""
_ATTEMPTS = 3
_DOWNLOADS = 8


class _Current(NamedTuple):
    artifact: PackedArtifact
    objects: Mapping[str, Listed]


class Bucket:
    """One Source's bucket. Threads may share it, and constructing it does no I/O."""

    def __init__(self, source: Source, cache_dir: Path, read_secret: ReadSecret) -> None:
        spec = self._spec = source.spec
        self._namespace, self._is_tenant = source.key.namespace, source.provenance.is_tenant
        self._read_secret = read_secret
        self._bucket, self._prefix = bucket_and_prefix(spec.url)
        endpoint = spec.endpoint or _ENDPOINTS.get(spec.provider, "s3.amazonaws.com")
        self._endpoint = endpoint if "://" in endpoint else f"{'http' if spec.insecure else 'https'}://{endpoint}"
        # No Source is shown what another's login fetched.
        self._packs = Packs(cache_dir, *source.key, confinement_of(source), self._endpoint, self._bucket)
        self._fetching = threading.Lock()
        self._is_flux = source.provenance.is_flux
        self._current: _Current | None = None

    def fetch(self) -> Artifact:
        try:
            with self._fetching:
                client, login = self._client(), self._secret(self._spec.secret_ref)
                self._current = client.run(lambda: self._fetch(client, login))
                return self._current.artifact
        except SourceError as error:
            where = f"{self._spec.url} at {urlsplit(self._endpoint).netloc}"
            raise SourceError(f"cannot fetch {where}: {error.message}", reason=error.reason) from None

    def fetch_revision(self, revision: str) -> Artifact:
        """A bucket has only its present objects, so an earlier revision can come only from the cache."""
        revision = revision.removeprefix("sha256:")
        if (artifact := self.cached(revision) or self.fetch()).revision.id != revision:
            raise SourceError(f"{self._spec.url} has moved on from revision {revision[:12]}, and the cache lacks it")
        return artifact

    def cached(self, revision: str, /) -> Artifact | None:
        return self._packs.find(revision)

    def close(self) -> None:
        pass

    def _secret(self, reference: SecretReference | None) -> NamedSecret | None:
        if reference is None:
            return None
        name = reference.name
        if (data := self._read_secret(self._namespace, name, self._spec.timeout)) is None:
            raise unusable(f"{self._namespace}/{name}", "does not exist")
        return NamedSecret(f"{self._namespace}/{name}", data)

    def _client(self) -> RepositoryClient:
        spec, origin = self._spec, origin_of(self._endpoint)
        if origin.scheme == "http" and not (spec.insecure or is_loopback(origin.host)):
            raise SourceError("plain HTTP beyond loopback needs `insecure: true`")
        certificates = self._secret(spec.cert_secret_ref)
        proxy = self._secret(spec.proxy_secret_ref)
        tls = tls_from(*certificates) if certificates else Tls(None, None)
        return RepositoryClient(self._endpoint, tls, spec.timeout, proxy_from(*proxy) if proxy else "")

    def _store(self, client: RepositoryClient, login: NamedSecret | None) -> Store:
        provider, place = self._spec.provider, (client, self._endpoint, self._bucket)
        if login is None and provider != "generic" and self._is_tenant:
            raise SourceError("a tenant may not use gitopsd's own identity", reason=Reason.AUTHENTICATION_FAILED)
        if provider == "azure":
            proxied = "a Bucket with a proxySecretRef" if self._is_flux and self._spec.proxy_secret_ref else ""
            return Azure(*place, login, denied_to="tenants" if self._is_tenant else proxied)
        if provider == "gcp":
            return Google(*place, login)
        keys = keys_in(login) if login else cloud.aws_keys(client.seconds_left()) if provider == "aws" else None
        return S3(*place, self._spec.region, keys)

    def _fetch(self, client: RepositoryClient, login: NamedSecret | None) -> _Current:
        try:
            store = self._store(client, login)
            for _ in range(_ATTEMPTS):
                objects = self._listing(store)
                try:
                    return _Current(self._artifact_of(objects, store), objects)
                except GoneError:
                    continue
        except GoneError:
            raise SourceError("there is no such bucket") from None
        except (ValueError, KeyError, TypeError, AttributeError, ElementTree.ParseError) as error:
            # The message may quote the reply.
            raise SourceError(
                f"the bucket's name or the server's reply is not valid ({type(error).__name__})"
            ) from None
        raise SourceError("its objects keep changing while they are downloaded")

    def _listing(self, store: Store) -> dict[str, Listed]:
        """Returns the objects that are not ignored, in order. Only the .sourceignore at the bucket's root counts."""
        try:
            text = store.read(Listed(_IGNORE_FILE, "", MIB)).decode("utf-8-sig", "surrogateescape")
        except GoneError:
            text = ""
        try:
            rules = ignore_rules.parse(text) + ignore_rules.parse(self._spec.ignore)
        except ValueError as error:
            raise SourceError(f"{_IGNORE_FILE}: {error}") from None
        objects, size = {}, 0
        for count, listed in enumerate(store.objects(self._prefix)):
            if count >= _MOST_LISTED:
                raise over_limit(f"it lists more than the limit of {_MOST_LISTED:,} objects; give it a prefix")
            if listed.key.endswith("/") or listed.key == _IGNORE_FILE or ignore_rules.excludes(rules, listed.key):
                continue
            relative_path(listed.key)
            if not listed.etag:
                raise SourceError(f"the server lists {listed.key[:200]!r} without an ETag")
            if not 0 <= listed.size <= MAX_FILE_BYTES:
                raise over_limit(f"{listed.key[:200]!r} is over the limit of {format_size(MAX_FILE_BYTES)}")
            objects[listed.key], size = listed, size + listed.size
            if size > MAX_UNPACKED_BYTES or len(objects) > MAX_UNPACKED_FILES:
                limits = f"{MAX_UNPACKED_FILES:,} files or {format_size(MAX_UNPACKED_BYTES)}"
                raise over_limit(f"its objects come to more than the limit of {limits}")
        return dict(sorted(objects.items()))

    def _artifact_of(self, objects: Mapping[str, Listed], store: Store) -> PackedArtifact:
        """The revision is Flux's: a digest of each key and its ETag."""
        revision = hashlib.sha256("".join(f"{key} {one.etag}\n" for key, one in objects.items()).encode()).hexdigest()
        if found := self._packs.find(revision):
            return found
        return self._packs.add(revision, RevisionInfo(revision), self._contents(objects, store))

    def _contents(self, objects: Mapping[str, Listed], store: Store) -> Iterator[tuple[str, bytes]]:
        """Downloads only what the last revision lacks, a few objects at a time."""
        before = self._current if self._current and self._current.artifact.is_intact() else None

        def content_of(listed: Listed) -> bytes:
            if before and before.objects.get(listed.key) == listed:
                return before.artifact.read(relative_path(listed.key))
            return store.read(listed)

        with ThreadPoolExecutor(_DOWNLOADS, "bucket") as workers:
            batch: list[Listed] = []
            for number, listed in enumerate(objects.values(), 1):
                batch.append(listed)
                if number == len(objects) or len(batch) == 8 * _DOWNLOADS or sum(one.size for one in batch) > 8 * MIB:
                    yield from zip((one.key for one in batch), workers.map(content_of, batch), strict=True)
                    batch = []
