"""Helm charts from HTTP repositories and OCI registries.

`fetch_chart` is the way in, and `runtime` calls it when a build asks for a chart. `index` and `registry` each find the
chart in one kind of repository, `listing` reads an index.yaml, `access` reads logins and certificates from Secrets,
`versions` chooses a version as Helm does, and `store` keeps archives on disk by digest.
"""

import contextlib
from collections.abc import Mapping
from pathlib import Path

from gitopsd.core.errors import SourceError
from gitopsd.core.reason import Reason
from gitopsd.core.render.inputs import Chart, ChartRequest
from gitopsd.source.helm import index, registry
from gitopsd.source.helm.access import logins_for, tls_for
from gitopsd.source.helm.store import Store
from gitopsd.source.helm.versions import best, version_of
from gitopsd.source.http import Login, RepositoryClient


def fetch_chart(
    request: ChartRequest,
    credentials: Mapping[str, bytes],
    certificates: Mapping[str, bytes],
    *,
    cache_dir: Path,
    timeout: float,
) -> Chart:
    """`credentials` and `certificates` are the data of the request's `secret` and `cert_secret`."""
    try:
        logins, tls = logins_for(request, credentials), tls_for(request, credentials, certificates)
        client = RepositoryClient(request.repo, tls, timeout)
        digest, archive = client.run(lambda: _fetch(request, logins, client, Store(cache_dir)))
        version = version_of(archive)
        if request.digest and request.version and best([version], request.version) is None:
            raise SourceError(f"the digest is that of version {version}, which is not {request.version}")
    except SourceError as error:
        message = f"the chart {request.name} from {request.repo}: {error.message}"
        raise SourceError(message, reason=error.reason) from None
    return Chart(digest, version, archive)


def cached_chart(request: ChartRequest, cache_dir: Path) -> Chart | None:
    """Returns the chart with the request's digest, if the cache has it and its version fits. It asks no server."""
    if not request.digest:
        return None
    store, is_oci = Store(cache_dir), request.repo.startswith("oci://")
    with contextlib.suppress(SourceError):  # A fetch reports it.
        if archive := registry.cached(request.digest, store) if is_oci else store.find(request.digest):
            version = version_of(archive)
            if not request.version or best([version], request.version) is not None:
                return Chart(request.digest, version, archive)
    return None


def _fetch(request: ChartRequest, logins: list[Login], client: RepositoryClient, store: Store) -> tuple[str, Path]:
    """Fetches with the first login that is not refused."""
    fetch = registry.fetch if request.repo.startswith("oci://") else index.fetch
    for login in logins[:-1]:
        try:
            return fetch(request, login, client, store)
        except SourceError as error:
            if error.reason != Reason.AUTHENTICATION_FAILED:
                raise
    return fetch(request, logins[-1], client, store)
