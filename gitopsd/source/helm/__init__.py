"""Helm charts from HTTP repositories and OCI registries.

`fetch_chart` gets one chart: `runtime` calls it when a build asks for one, and so does `chart_driver`, the driver of a
Source with `chart`. `index_driver` is that of a Source with `helmRepository`. `index` and `registry` each find the
chart in one kind of repository, `listing` reads an index.yaml, `access` reads logins and certificates from Secrets,
`versions` chooses a version as Helm does, and `store` keeps archives on disk by digest.
"""

import contextlib
from pathlib import Path

from gitopsd.core.errors import SourceError
from gitopsd.core.render.inputs import Chart, ChartRequest
from gitopsd.source.helm import index, registry
from gitopsd.source.helm.access import SecretReader, with_access
from gitopsd.source.helm.listing import Entry
from gitopsd.source.helm.store import Store
from gitopsd.source.helm.versions import best, version_of
from gitopsd.source.http import Login, RepositoryClient


def fetch_chart(
    request: ChartRequest,
    read_secret: SecretReader,
    store: Store,
    *,
    timeout: float,
    entries: list[Entry] | None = None,
    checks_index: bool = True,
) -> Chart:
    """With the chart's `entries`, index.yaml is not read. Unless `checks_index`, a wrong digest in it is no error."""

    def fetch(login: Login, client: RepositoryClient) -> tuple[str, Path]:
        if request.repo.startswith("oci://"):
            return registry.fetch(request, login, client, store, read_secret)
        return index.fetch(request, login, client, store, entries, checks_digest=checks_index)

    try:
        digest, archive = with_access(request, read_secret, timeout, fetch)
        version = version_of(archive)
        if request.digest and request.version and best([version], request.version) is None:
            raise SourceError(f"the digest is that of version {version}, which is not {request.version}")
    except SourceError as error:
        message = f"the chart {request.name} from {request.repo}: {error.message}"
        raise SourceError(message, reason=error.reason) from None
    return Chart(digest, version, archive)


def cached_chart(request: ChartRequest, store: Store) -> Chart | None:
    """Returns the chart with the request's digest, if the cache has it and its version fits. It asks no server."""
    if not request.digest:
        return None
    is_oci = request.repo.startswith("oci://")
    with contextlib.suppress(SourceError):  # A fetch reports it.
        if archive := registry.cached(request.digest, store) if is_oci else store.find(request.digest):
            version = version_of(archive)
            if not request.version or best([version], request.version) is not None:
                return Chart(request.digest, version, archive)
    return None
