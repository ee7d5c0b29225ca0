"""Charts in HTTP repositories, which list them in index.yaml."""

from collections.abc import Callable
from functools import partial
from pathlib import Path

from gitopsd.core.errors import SourceError
from gitopsd.core.limits import MAX_FILE_BYTES, MIB
from gitopsd.core.reason import Reason
from gitopsd.core.render.inputs import ChartRequest
from gitopsd.core.syntax.oci import digest_of, is_digest
from gitopsd.source.helm import registry
from gitopsd.source.helm.listing import Entry, entries_in
from gitopsd.source.helm.store import Store
from gitopsd.source.helm.versions import best, choose, is_exact, version_of
from gitopsd.source.http import Login, RepositoryClient, body_of, origin_of, resolved

MAX_INDEX_BYTES = 64 * MIB
_CHART_TYPES = ("", "application", "library")


def listing_of(repo: str, login: Login, client: RepositoryClient) -> bytes:
    """Downloads index.yaml."""
    headers = {"Accept-Encoding": "gzip"}
    return body_of(client.get(f"{repo}/index.yaml", limit=MAX_INDEX_BYTES, authorization=login.basic, headers=headers))


def fetch(
    request: ChartRequest,
    login: Login,
    client: RepositoryClient,
    store: Store,
    entries: list[Entry] | None,
    *,
    checks_digest: bool,
) -> tuple[str, Path]:
    """Returns the digest of the chart's archive, and its path. With the chart's `entries`, index.yaml is not read."""
    if request.digest and (known := store.find(request.digest)):
        return request.digest, known
    if entries is None:
        listing = listing_of(request.repo, login, client)
        entries = entries_in(listing, client.seconds_left, request.name).get(request.name)
    if not entries:
        raise SourceError("index.yaml lists no such chart")
    download = partial(_download, request, login, client, store)
    if request.digest:
        return request.digest, store.add(_pinned(request, entries, download))
    return _as_listed(choose_entry(entries, request.version), download, store, checks_digest)


def _download(request: ChartRequest, login: Login, client: RepositoryClient, store: Store, entry: Entry) -> bytes:
    """Gets the archive of an entry in the repository's index."""
    address, passes_login = f"{request.repo}/index.yaml", request.settings.pass_credentials
    if entry["urls"].startswith("oci://"):
        repository, _, name = entry["urls"].rpartition("/")
        moved = ChartRequest(repository, name.partition(":")[0], entry["version"])
        return registry.fetch(moved, login if passes_login else Login(), client, store, lambda _: {})[1].read_bytes()
    url = resolved(address, entry["urls"])
    authorization = login.basic if passes_login or origin_of(url) == origin_of(address) else ""
    return body_of(client.get(url, limit=MAX_FILE_BYTES, authorization=authorization))


def _as_listed(entry: Entry, download: Callable[[Entry], bytes], store: Store, checks: bool) -> tuple[str, Path]:
    """Returns the digest and path of the entry's archive. If `checks`, a digest that is listed must fit."""
    listed = entry.get("digest", "")
    # An entry that was copied from another may still have that one's digest.
    if is_digest(listed) and (known := store.find(listed)) and version_of(known) == entry["version"]:
        return listed, known
    archive = download(entry)
    digest = digest_of(archive)
    if checks and listed not in ("", digest):
        cause = f"not {listed} as index.yaml says" if is_digest(listed) else "and the one in index.yaml is not SHA-256"
        message = f"the download of {entry['version']} has the digest {digest}, {cause}"
        raise SourceError(message, reason=Reason.DIGEST_MISMATCH)
    return digest, store.add(archive)


def _pinned(request: ChartRequest, entries: list[Entry], download: Callable[[Entry], bytes]) -> bytes:
    """Returns the archive that has the request's digest. The index's digests only suggest where to look for it."""
    candidates = [entry for entry in entries if entry.get("digest") == request.digest][:1]
    for group in ([entry for entry in entries if "digest" not in entry], entries):
        if _fits(group, request.version) and (entry := choose_entry(group, request.version)) not in candidates:
            candidates.append(entry)
    message = f"found no version with the digest {request.digest}"
    for entry in candidates:
        archive = download(entry)
        if digest_of(archive) == request.digest:
            return archive
        message += f"; a download of {entry['version']} has {digest_of(archive)}"
    if not is_exact(request.version):
        message += "; if index.yaml has a wrong digest for the one that you mean, give its exact `version`"
    raise SourceError(message, reason=Reason.DIGEST_MISMATCH)


def choose_entry(entries: list[Entry], wanted: str) -> Entry:
    usable = _usable(entries)
    chosen = choose([entry["version"] for entry in usable], wanted)
    return next(entry for entry in usable if entry["version"] == chosen)


def _fits(entries: list[Entry], wanted: str) -> bool:
    return best([entry["version"] for entry in _usable(entries)], wanted) is not None


def _usable(entries: list[Entry]) -> list[Entry]:
    """Helm skips an entry with no name, or with a type that it does not know. If all are such, they still serve."""
    return [entry for entry in entries if "name" in entry and entry.get("type", "") in _CHART_TYPES] or entries
