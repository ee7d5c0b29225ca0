"""The driver for OCI artifacts. It takes a Source's ref to a digest, verifies that, and unpacks one layer.

A revision's id is the manifest's digest without its `sha256:`, so it can be abbreviated and awaited as a commit is.
"""

import contextlib
import functools
import io
import re
import threading
from collections.abc import Iterator, Mapping
from dataclasses import replace
from datetime import datetime
from pathlib import Path
from typing import NamedTuple

from gitopsd.core.errors import SourceError
from gitopsd.core.limits import MAX_ARCHIVE_BYTES, format_size
from gitopsd.core.objects.identity import dig
from gitopsd.core.reason import Reason
from gitopsd.core.render.artifact import Artifact, RevisionInfo
from gitopsd.core.spec.oci import LayerSelector
from gitopsd.core.spec.source import Source
from gitopsd.core.spec.trust import confinement_of
from gitopsd.core.syntax.oci import ORIGIN_REVISION, is_tag, newest_tag
from gitopsd.source.archive import read_archive
from gitopsd.source.http import body_of
from gitopsd.source.oci.access import ClusterReader, RegistryAccess
from gitopsd.source.oci.client import Registry, list_in, parse_json
from gitopsd.source.oci.cosign import Signer, Verifier
from gitopsd.source.packs import PackedArtifact, Packs
from gitopsd.source.selection import without_ignored

_BY_DIGEST = re.compile(r"(?:(?P<tag>\w[\w.-]{0,127})@)?(?:sha256:)?(?P<id>[0-9a-f]{64})", re.ASCII)
_ARTIFACTS_KEPT = 4
_MAX_NESTED_INDEXES = 4
_MAX_ANNOTATION_BYTES = 64 * 1024


class _Loaded(NamedTuple):
    files: PackedArtifact
    shown: Artifact
    """The files that the ignore rules leave."""


class OciRepository:
    """One Source's repository in a registry. Threads may share it, and constructing it does no I/O.

    Every artifact that it gives out was signed by one whom the Source's `verify` trusts at the time.
    """

    def __init__(self, source: Source, cache_dir: Path, cluster: ClusterReader) -> None:
        spec = self._spec = source.spec
        self._selector = source.spec.layer_selector or LayerSelector()
        self._access = RegistryAccess(source, cluster)
        # No Source is shown what another's login fetched.
        owner = (*source.key, confinement_of(source), spec.url)
        self._packs = Packs(cache_dir, *owner, self._selector.media_type)

        def read_secret(name: str) -> Mapping[str, bytes] | None:
            return cluster.secret(source.key.namespace, name, spec.timeout)

        self._verifier = Verifier(spec.verify, read_secret, cache_dir, *owner) if spec.verify else None
        self._earlier = functools.lru_cache(_ARTIFACTS_KEPT)(self._load)
        self._fetching = threading.Lock()
        self._current: _Loaded | None = None

    def fetch(self) -> Artifact:
        """Returns what the Source's ref points to. The same tag and digest give the same object again."""
        with self._explained("fetch"), self._fetching:
            signers = self._signers()
            files = self._access.run(lambda registry: self._obtain(registry, *self._followed(registry), signers))
            if self._current is None or self._current.files.revision != files.revision:
                self._current = self._filtered(files)
            return self._current.shown

    def fetch_revision(self, revision: str) -> Artifact:
        """Fetches a tag, a digest, or both as in `v1@sha256:…`. `fetch` is not affected."""

        def obtain(registry: Registry) -> PackedArtifact:
            if match := _BY_DIGEST.fullmatch(revision):
                return self._obtain(registry, match["tag"] or "", match["id"], signers)
            if not is_tag(revision):
                raise SourceError(f"{revision[:200]!r} is neither a tag nor a whole digest")
            return self._obtain(registry, revision, _id_of(registry, revision), signers)

        with self._explained("fetch"):
            signers = self._signers()
            return self._filtered(self._access.run(obtain)).shown

    def cached(self, revision: str) -> Artifact | None:
        """Returns a revision from the cache, or None, as it does if no trusted signer is known to have signed it."""
        with self._explained("read"):
            verifier = self._verifier
            if verifier and not verifier.is_verified(f"sha256:{revision}", verifier.signers(or_last_read=True)):
                return None
            loaded = self._find(revision)
            return loaded.shown if loaded else None

    def close(self) -> None:
        self._earlier.cache_clear()

    def _followed(self, registry: Registry) -> tuple[str, str]:
        """Returns the tag, if there is one, and the revision's id."""
        ref = self._spec.ref
        if ref.digest:
            return "", ref.digest.removeprefix("sha256:")
        tag: str | None = ref.tag or "latest"
        if ref.semver:
            tag = newest_tag(registry.tags(), ref.semver, ref.semver_filter or "", self._selector.media_type)
        if tag is None:
            raise SourceError(f"no tag matches {ref.semver}" + (" and the semverFilter" if ref.semver_filter else ""))
        return tag, _id_of(registry, tag)

    def _obtain(self, registry: Registry, tag: str, revision: str, signers: list[Signer]) -> PackedArtifact:
        """Asks the registry only for what the cache lacks. Nothing is downloaded before it is verified."""
        digest = f"sha256:{revision}"
        if self._verifier:
            self._verifier.check(registry, digest, signers)
        if loaded := self._find(revision):
            return loaded.files.named(_described(revision, tag, dict(loaded.files.revision.annotations)))
        manifest = _image_manifest(registry, digest)
        layer = io.BytesIO(registry.blob(self._layer_in(manifest), MAX_ARCHIVE_BYTES))
        try:
            return self._packs.add(revision, _described(revision, tag, _annotations(manifest)), read_archive(layer))
        except SourceError as error:
            raise SourceError(f"the layer of {digest}: {error.message}", reason=error.reason) from None

    def _layer_in(self, manifest: bytes) -> str:
        wanted = self._selector.media_type
        for layer in list_in(manifest, "layers"):
            if wanted in ("", dig(layer, "mediaType")):
                if isinstance(size := dig(layer, "size"), int) and size > MAX_ARCHIVE_BYTES:
                    message = f"its layer is over the limit of {format_size(MAX_ARCHIVE_BYTES)}"
                    raise SourceError(message, reason=Reason.LIMIT_EXCEEDED)
                return str(dig(layer, "digest"))
        raise SourceError(f"the artifact has no layer of the type {wanted}" if wanted else "the artifact has no layer")

    def _find(self, revision: str) -> _Loaded | None:
        loaded = self._current
        if loaded is None or loaded.files.revision.id != revision:
            try:
                loaded = self._earlier(revision)
            except KeyError:
                return None
        return loaded if loaded.files.is_intact() else None

    def _load(self, revision: str) -> _Loaded:
        """Raises KeyError for what the cache lacks, so that lru_cache does not remember that."""
        if (files := self._packs.find(revision)) is None:
            raise KeyError(revision)
        return self._filtered(files)

    def _filtered(self, files: PackedArtifact) -> _Loaded:
        is_copied = self._selector.operation == "copy"
        return _Loaded(files, files if is_copied else without_ignored(files, self._spec))

    def _signers(self) -> list[Signer]:
        return self._verifier.signers() if self._verifier else []

    @contextlib.contextmanager
    def _explained(self, verb: str) -> Iterator[None]:
        try:
            yield
        except SourceError as error:
            verb = "verify" if error.reason == Reason.VERIFICATION_FAILED else verb
            raise SourceError(f"cannot {verb} {self._spec.url}: {error.message}", reason=error.reason) from None


def _id_of(registry: Registry, tag: str) -> str:
    if (digest := registry.digest_of_tag(tag)) is None:
        raise SourceError(f"the registry has no such repository, or no tag {tag}")
    return digest.removeprefix("sha256:")


def _image_manifest(registry: Registry, digest: str) -> bytes:
    """From an image index it takes what Flux does: the first manifest that is for linux/amd64, or for no platform."""
    for _ in range(_MAX_NESTED_INDEXES + 1):
        manifest = body_of(registry.manifest(digest))
        if not (listed := list_in(manifest, "manifests")):
            return manifest
        for item in listed:
            platform = dig(item, "platform")
            if platform is None or (dig(platform, "os"), dig(platform, "architecture")) == ("linux", "amd64"):
                digest = str(dig(item, "digest"))
                break
        else:
            raise SourceError("its image index lists no manifest for linux/amd64")
        if not digest.startswith("sha256:"):  # It would be taken for a tag, which no signature covers.
            raise SourceError("the repository gave a digest that is not SHA-256")
    message = f"its image indexes are nested deeper than the limit of {_MAX_NESTED_INDEXES}"
    raise SourceError(message, reason=Reason.LIMIT_EXCEEDED)


def _annotations(manifest: bytes) -> dict[str, str]:
    """They go into statuses, so those that do not fit a limit are left out, the longest first."""
    found = dig(parse_json(manifest), "annotations")
    pairs = [pair for pair in found.items() if isinstance(pair[1], str)] if isinstance(found, dict) else []
    kept, size = {}, 0
    for key, value in sorted(pairs, key=lambda pair: len(pair[0]) + len(pair[1])):
        size += len(key) + len(value)
        if size <= _MAX_ANNOTATION_BYTES:
            kept[key.encode(errors="replace").decode()] = value.encode(errors="replace").decode()
    return kept


def _described(revision: str, tag: str, annotations: dict[str, str]) -> RevisionInfo:
    """An artifact has no message, so its subject is its tag and what it was made from."""
    origin = " ".join(annotations.get(ORIGIN_REVISION, "").split())[:200]
    subject = f"{tag}, from {origin}" if tag and origin else tag or origin
    info = RevisionInfo(revision, subject, ref=tag, annotations=tuple(sorted(annotations.items())))
    with contextlib.suppress(ValueError, OverflowError):
        created = datetime.fromisoformat(annotations.get("org.opencontainers.image.created", ""))
        return replace(info, time=max(int(created.timestamp()), 0))
    return info
