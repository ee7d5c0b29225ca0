"""Charts in HTTP repositories, which list them in index.yaml."""

from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

import yaml

from gitopsd.core.errors import SourceError
from gitopsd.core.limits import MAX_FILE_BYTES, MAX_NESTING, MIB
from gitopsd.core.reason import Reason
from gitopsd.core.render.inputs import ChartRequest
from gitopsd.source.helm import registry
from gitopsd.source.helm.store import Store, digest_of
from gitopsd.source.helm.versions import choose
from gitopsd.source.http import RepositoryClient, body_of, origin_of, resolved

MAX_INDEX_BYTES = 64 * MIB
_MAX_VERSIONS = 100_000
_CHART_TYPES = ("", "application", "library")
_READ = (["name"], ["type"], ["version"], ["digest"], ["urls", 0])


def fetch(request: ChartRequest, login: str, client: RepositoryClient, store: Store) -> tuple[str, Path]:
    """Returns the digest of the chart's archive, and its path."""
    if request.digest and (known := store.find(request.digest)):
        return request.digest, known
    address, headers = f"{request.repo}/index.yaml", {"Accept-Encoding": "gzip"}
    listing = body_of(client.get(address, limit=MAX_INDEX_BYTES, authorization=login, headers=headers))
    entry = _choose(request, _entries(listing, request.name, client))
    digest = request.digest or entry.get("digest", "")

    def download() -> bytes:
        if entry["urls"].startswith("oci://"):  # That is another origin, so it gets no credentials.
            repository, _, name = entry["urls"].rpartition("/")
            moved = ChartRequest(repository, name.partition(":")[0], entry["version"])
            return registry.fetch(moved, "", client, store)[1].read_bytes()
        url = resolved(address, entry["urls"])
        authorization = login if origin_of(url) == origin_of(address) else ""
        return body_of(client.get(url, limit=MAX_FILE_BYTES, authorization=authorization))

    if digest:
        return digest, store.obtain(digest, download)
    archive = download()
    return digest_of(archive), store.add(archive)


def _choose(request: ChartRequest, entries: list[dict[str, str]]) -> dict[str, str]:
    """A pinned digest wins over the version. Entries that list no digest stay candidates, to be checked on download."""
    if not entries:
        raise SourceError("index.yaml lists no such chart")
    if request.digest:
        entries = [entry for entry in entries if entry.get("digest", request.digest) == request.digest]
        if not entries:
            raise SourceError(f"no version has the digest {request.digest}", reason=Reason.DIGEST_MISMATCH)
        if pinned := next((entry for entry in entries if "digest" in entry), None):
            return pinned
    # Helm skips an entry that has no name, or a type that it does not know. An index of only such entries still serves.
    entries = [entry for entry in entries if "name" in entry and entry.get("type", "") in _CHART_TYPES] or entries
    chosen = choose([entry["version"] for entry in entries], request.version)
    return next(entry for entry in entries if entry["version"] == chosen)


def _entries(listing: bytes, name: str, client: RepositoryClient) -> list[dict[str, str]]:
    """Returns the name, type, version, digest and first URL (under `urls`) of each release of one chart."""
    entries: defaultdict[object, dict[str, str]] = defaultdict(dict)
    is_index = False
    try:
        for count, (path, text) in enumerate(_scalars(listing)):
            if not count % 10_000:
                client.check_deadline()
            is_index = is_index or path[:1] in (["entries"], ["apiVersion"])
            if text and path[:2] == ["entries", name] and path[3:] in _READ:
                is_digest = path[3] == "digest"
                entries[path[2]][str(path[3])] = f"sha256:{text.lower().removeprefix('sha256:')}" if is_digest else text
                if len(entries) > _MAX_VERSIONS:
                    message = f"index.yaml lists more than the limit of {_MAX_VERSIONS:,} versions of the chart"
                    raise SourceError(message, reason=Reason.LIMIT_EXCEEDED)
    except yaml.YAMLError:
        is_index = False
    if not is_index:
        raise SourceError("its index.yaml is not a chart repository's index")
    return [entry for entry in entries.values() if "version" in entry and "urls" in entry]


def _scalars(listing: bytes) -> Iterator[tuple[list[str | int | None], str]]:
    """Yields each value as text, with its path. A big index would take hundreds of megabytes if loaded whole."""
    path: list[str | int | None] = []  # None stands for a map whose next key has not been read yet.
    for event in yaml.parse(listing, yaml.CBaseLoader):
        if isinstance(event, yaml.CollectionStartEvent):
            path.append(None if isinstance(event, yaml.MappingStartEvent) else 0)
            if len(path) > MAX_NESTING:
                raise yaml.YAMLError
            continue
        if isinstance(event, yaml.CollectionEndEvent):
            path.pop()
        elif isinstance(event, yaml.ScalarEvent) and path:
            if path[-1] is None:
                path[-1] = event.value
                continue
            yield path, event.value
        if path:
            path[-1] = path[-1] + 1 if isinstance(path[-1], int) else None
