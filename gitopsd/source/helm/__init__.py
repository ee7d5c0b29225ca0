"""Helm charts from HTTP repositories and OCI registries.

`fetch_chart` is the way in, and `runtime` calls it when a build asks for a chart. `index` and `registry` each find the
chart in one kind of repository, `access` reads the login and certificates from Secrets, `versions` chooses a version as
Helm does, and `store` keeps archives on disk by digest.
"""

import contextlib
import tarfile
import zlib
from collections.abc import Mapping
from pathlib import Path

from gitopsd.core.errors import SourceError
from gitopsd.core.limits import MIB
from gitopsd.core.render.inputs import Chart, ChartRequest
from gitopsd.source.helm import index, registry
from gitopsd.source.helm.access import login_for, tls_for
from gitopsd.source.helm.store import Store
from gitopsd.source.helm.versions import best, version_in
from gitopsd.source.http import RepositoryClient

_SEARCHED_FOR_METADATA = 256 * MIB


def fetch_chart(
    request: ChartRequest,
    credentials: Mapping[str, bytes],
    certificates: Mapping[str, bytes],
    *,
    cache_dir: Path,
    timeout: float,
) -> Chart:
    """`credentials` and `certificates` are the data of the request's `secret` and `cert_secret`."""
    fetch = registry.fetch if request.repo.startswith("oci://") else index.fetch
    try:
        login, tls = login_for(request, credentials), tls_for(request, credentials, certificates)
        client = RepositoryClient(request.repo, tls, timeout)
        digest, archive = client.run(lambda: fetch(request, login, client, Store(cache_dir)))
        version = _version_of(archive)
        if request.digest and request.version and best([version], request.version) is None:
            raise SourceError(f"the digest is that of version {version}, which is not {request.version}")
    except SourceError as error:
        message = f"the chart {request.name} from {request.repo}: {error.message}"
        raise SourceError(message, reason=error.reason) from None
    return Chart(digest, version, archive)


def _version_of(archive: Path) -> str:
    """Reads the version from the Chart.yaml in a packaged chart."""
    with contextlib.suppress(tarfile.TarError, zlib.error, EOFError, OSError), tarfile.open(archive, "r:gz") as opened:
        for member in opened:
            if member.offset_data + member.size > _SEARCHED_FOR_METADATA:
                break
            if member.isfile() and member.name.partition("/")[2] == "Chart.yaml":
                file = opened.extractfile(member)
                return version_in(file.read(MIB) if file else b"")
    raise SourceError("what the repository sent is not a packaged chart")
