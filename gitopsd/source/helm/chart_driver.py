"""The driver of a Source with `chart`, whose one file is a packaged chart.

The Source moves only when the chart's name or version does. A revision's id has both, and what the package was made
from: the digest of the download, or the revision of the Source that has the chart's files. So the stored id is enough
to stay at the same chart after a restart, and to package it again for a rollback.
"""

import contextlib
import json
from collections.abc import Callable, Collection, Iterator, Sequence
from pathlib import Path
from typing import Protocol

from gitopsd.build.helm import packaging
from gitopsd.build.helm.packaging import Changes, Package
from gitopsd.build.helm.scan import Dependency
from gitopsd.core.errors import BuildError, GitopsdError, SourceError
from gitopsd.core.reason import Reason
from gitopsd.core.render.artifact import Artifact, RevisionInfo
from gitopsd.core.render.chart_revision import FILE, ChartRevision, Identity
from gitopsd.core.render.inputs import ChartRequest
from gitopsd.core.spec.chart import ChartOptions, check_chart_name, check_chart_repository, place_of
from gitopsd.core.spec.source import Source
from gitopsd.core.spec.trust import confinement_of
from gitopsd.core.syntax.kustomize_url import check_allowed
from gitopsd.core.syntax.oci import digest_of
from gitopsd.source.helm import fetch_chart
from gitopsd.source.helm.index import choose_entry
from gitopsd.source.helm.index_driver import IndexDriver, entries_of, secrets_of
from gitopsd.source.helm.listing import Entry
from gitopsd.source.helm.registry import verifier_for
from gitopsd.source.helm.store import Store
from gitopsd.source.helm.versions import is_exact
from gitopsd.source.logins import ReadSecret
from gitopsd.source.packs import PackedArtifact, Packs


class _Revisions(Protocol):
    def cached(self, revision: str, /) -> Artifact | None: ...

    def fetch_revision(self, revision: str) -> Artifact: ...


class Input(Protocol):
    """The Source that a chart comes from, as its last fetch left it."""

    @property
    def source(self) -> Source: ...

    @property
    def driver(self) -> _Revisions: ...

    @property
    def artifact(self) -> Artifact | None: ...

    @property
    def error(self) -> GitopsdError | None: ...


class ChartDriver:
    def __init__(
        self,
        source: Source,
        cache_dir: Path,
        read_secret: ReadSecret,
        inputs: Callable[[], Sequence[Input]],
        last_revision: Callable[[], str | None],
    ) -> None:
        """`inputs` gives the Source in `chart.sourceRef`, and `last_revision` the stored id that we last stood at."""
        assert source.spec.chart is not None
        self._source, self._spec = source, source.spec.chart
        self._inputs, self._last_revision = inputs, last_revision
        self._secrets = secrets_of(source, read_secret)
        self._downloads = Store(cache_dir, source.key.namespace)
        self._packs = Packs(cache_dir, "chart", source.key.namespace, confinement_of(source), self._spec.identity)
        self._verifier = verifier_for(self._request()[0], self._secrets, self._downloads) if self._spec.verify else None
        self._current: PackedArtifact | None = None
        self._dependencies: dict[ChartRequest, str] = {}
        """The digest of each dependency with an exact version, by which it is found again without its repository."""

    def fetch(self) -> Artifact:
        """The Source that the chart comes from is read where it stands, and is not fetched."""
        with _as_source_errors():
            self._current = self._from_repository() if self._spec.path is None else self.chart_in(self._files())
        return self._current

    def chart_in(self, files: Artifact) -> PackedArtifact:
        """Returns what the Source would stand at if its input had these files. A working copy is always packaged."""
        with _as_not_found(f"in the Source {self._input().source.key}: "):
            chart = self._changes(files).of(packaging.identity_at(files, self._spec.path or ""))
        gone = (Reason.NOT_FOUND, Reason.VERIFICATION_FAILED)
        return (self._held(chart, gone) if files.revision.id else None) or self._packaged(files)

    def fetch_revision(self, revision: str) -> PackedArtifact:
        if (known := self.cached(revision)) is not None:
            return known
        wanted = ChartRevision.parse(revision)
        if not (wanted.chart.name and wanted.origin):
            raise SourceError(f"a revision of the Source {self._source.key} is written as NAME:VERSION@ORIGIN")
        with _as_source_errors():
            if self._spec.path is not None:
                return self._packaged(self._files_at(wanted.origin))
            request, entries = self._request()
            version = wanted.chart.version.partition("+")[0] if self._spec.build_metadata else wanted.chart.version
            return self._downloaded(request._replace(version=version, digest=wanted.origin), entries)

    def cached(self, revision: str, /) -> PackedArtifact | None:
        """A package counts only while what it was made from is signed by one who is still trusted."""
        found = self._packs.find(revision)
        return found if found and self._is_trusted(ChartRevision.parse(revision).origin) else None

    def close(self) -> None:
        pass

    def _is_trusted(self, origin: str) -> bool:
        if verifier := self._verifier:
            return verifier.is_verified(origin, verifier.signers(or_last_read=True))
        if self._spec.path is None or not (parent := self._input()).source.spec.can_withdraw:
            return True
        return parent.driver.cached(origin) is not None

    def _from_repository(self) -> PackedArtifact:
        request, entries = self._request()
        # Where the version is known beforehand, one that we have needs no request.
        with _as_not_found(f"the chart {request.name} from {request.repo}: "):
            version = choose_entry(entries, request.version)["version"] if entries else request.version
        if is_exact(version):
            standing = self._standing_at(self._changes().of(Identity(request.name, version)))
            if standing and (known := self.cached(standing)):
                return known
        newest = self._downloaded(request, entries)
        # The repository has just answered, so one that fails now has lost the archive.
        gone = (Reason.FETCH_FAILED, Reason.DIGEST_MISMATCH, Reason.VERIFICATION_FAILED)
        return self._held(ChartRevision.parse(newest.revision.id).chart, gone) or newest

    def _standing_at(self, chart: Identity) -> str | None:
        """Returns the revision that we stand at, if it is of that chart."""
        revision = self._current.revision.id if self._current else self._last_revision()
        return revision if revision and ChartRevision.parse(revision).chart == chart else None

    def _held(self, chart: Identity, gone: Collection[Reason]) -> PackedArtifact | None:
        """Returns that revision's artifact, unless it has to be made again and that fails for a reason in `gone`."""
        try:
            return self.fetch_revision(revision) if (revision := self._standing_at(chart)) else None
        except SourceError as error:
            if error.reason in gone:
                return None
            raise

    def _request(self) -> tuple[ChartRequest, list[Entry] | None]:
        """Returns the request for the chart, and its entries if another Source has the repository's index."""
        spec, entries = self._spec, None
        if (repository := spec.repository) is None:
            parent = self._input()
            if (repository := parent.source.spec.helm_repository) is None or not isinstance(parent.driver, IndexDriver):
                raise SourceError(f"the Source {parent.source.key} has no helmRepository; give chart.path")
            is_polled = parent.artifact or parent.error
            index = self._files() if is_polled or parent.source.spec.suspend else parent.driver.last_fetched()
            if (entries := entries_of(index, spec.name or "")) == []:
                raise SourceError(f"the index of {repository.url} has no chart {spec.name}", reason=Reason.NOT_FOUND)
        request = ChartRequest(repository.url, spec.name or "", spec.version).through(repository)
        return request._replace(options=ChartOptions.text_of(repository, spec.verify)), entries

    def _downloaded(self, request: ChartRequest, entries: list[Entry] | None) -> PackedArtifact:
        digest, _, archive = self._download(request, entries)
        return self._stored(packaging.from_archive(archive, request.name, self._changes()), digest)

    def _packaged(self, files: Artifact) -> PackedArtifact:
        changes, timeout = self._changes(files), self._source.spec.timeout
        package = packaging.from_artifact(files, self._spec.path or "", changes, self._dependency, timeout)
        return self._stored(package, files.revision.id)

    def _changes(self, files: Artifact | None = None) -> Changes:
        spec = self._spec
        commit = packaging.short(files.revision.id) if files and spec.reconcile_strategy == "Revision" else ""
        metadata = ".".join(filter(None, (commit, spec.build_metadata)))
        return Changes(metadata, spec.values_files, spec.ignore_missing_values_files)

    def _stored(self, package: Package, origin: str) -> PackedArtifact:
        revision = str(ChartRevision(package.chart, origin))
        if origin and (known := self.cached(revision)) is not None:
            return known
        subject = f"{'pulled' if package.is_original else 'packaged'} '{package.chart.name}' chart"
        subject += f" with version '{package.chart.version}'"
        if package.values_files:
            subject += f" and merged values files [{' '.join(package.values_files)}]"
        annotations = (("valuesFiles", json.dumps(package.values_files)),)
        info = RevisionInfo(revision, subject, annotations=annotations)
        return self._packs.add(revision if origin else digest_of(package.archive), info, [(FILE, package.archive)])

    def _dependency(self, dependency: Dependency) -> tuple[str, bytes]:
        try:
            url, name = check_chart_repository(dependency.repository), check_chart_name(dependency.name)
        except ValueError as error:
            raise dependency.error(str(error)) from None
        request = ChartRequest(url, name, dependency.version)
        if listed := next((one for one in self._spec.repositories if place_of(one.url) == place_of(url)), None):
            request = request.through(listed)
        else:
            try:
                check_allowed(url, self._spec.allow_remote, inner=name)
            except ValueError:
                raise dependency.error(f"it is not in charts/; list {url} in chart.repositories") from None
        try:
            digest, version, archive = self._download(request._replace(digest=self._dependencies.get(request, "")))
        except SourceError as error:
            self._dependencies.pop(request, None)
            raise SourceError(dependency.error(error.message).message, reason=error.reason) from None
        if is_exact(request.version):
            self._dependencies[request] = digest
        return f"{name}-{version}", archive

    def _download(self, request: ChartRequest, entries: list[Entry] | None = None) -> tuple[str, str, bytes]:
        """Returns the digest, the version and the archive. As in Helm, the digests in an index are not enforced."""
        cache, timeout = self._downloads, self._source.spec.timeout
        chart = fetch_chart(request, self._secrets, cache, timeout=timeout, entries=entries, checks_index=False)
        try:
            return chart.digest, chart.version, chart.archive.read_bytes()
        except OSError as error:
            raise SourceError(f"cannot read the chart {request.name} from the cache: {error.strerror}") from None

    def _input(self) -> Input:
        return self._inputs()[0]

    def _files_at(self, revision: str) -> Artifact:
        driver = self._input().driver
        try:
            return driver.cached(revision) or driver.fetch_revision(revision)
        except SourceError as error:
            # A remote that has just answered lacks the revision, as a bucket or a rewritten branch may.
            is_gone = error.reason is Reason.FETCH_FAILED and self._input().error is None
            raise SourceError(error.message, reason=Reason.NOT_FOUND if is_gone else error.reason) from None

    def _files(self) -> Artifact:
        if (artifact := self._input().artifact) is None:
            raise SourceError(f"the Source {self._input().source.key} has no revision yet", reason=Reason.NO_SOURCE)
        return artifact


@contextlib.contextmanager
def _as_source_errors() -> Iterator[None]:
    try:
        yield
    except BuildError as error:
        raise SourceError(error.message, reason=error.reason) from None


@contextlib.contextmanager
def _as_not_found(context: str) -> Iterator[None]:
    try:
        yield
    except (BuildError, SourceError) as error:
        raise SourceError(context + error.message, reason=Reason.NOT_FOUND) from None
