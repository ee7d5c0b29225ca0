"""Charts from HTTP and OCI repositories, cached by digest."""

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
from gitopsd.source.helm.client import Client
from gitopsd.source.helm.store import Store
from gitopsd.source.helm.versions import best, version_in

_SEARCHED_FOR_METADATA = 256 * MIB


def fetch_chart(
    request: ChartRequest,
    credentials: Mapping[str, bytes],
    certificates: Mapping[str, bytes],
    *,
    cache_dir: Path,
    timeout: float,
) -> Chart:
    """Takes the data of the two Secrets that the request names."""
    store, kind = Store(cache_dir), registry if request.repo.startswith("oci://") else index
    try:
        login, tls = login_for(request, credentials), tls_for(request, credentials, certificates)
        client = Client(request.repo, tls, timeout)
        digest, archive = client.run(lambda: kind.fetch(request, login, client, store))
        version = _version_of(archive)
        if request.digest and request.version and best([version], request.version) is None:
            raise SourceError(f"the digest is that of version {version}, which is not {request.version}")
    except SourceError as error:
        raise SourceError(
            f"the chart {request.name} from {request.repo}: {error.message}", reason=error.reason
        ) from None
    return Chart(digest, version, archive)


def _version_of(archive: Path) -> str:
    with contextlib.suppress(tarfile.TarError, zlib.error, EOFError, OSError), tarfile.open(archive, "r:gz") as opened:
        for member in opened:
            if member.offset_data + member.size > _SEARCHED_FOR_METADATA:
                break
            if member.isfile() and member.name.partition("/")[2] == "Chart.yaml":
                file = opened.extractfile(member)
                return version_in(file.read(MIB) if file else b"")
    raise SourceError("what the repository sent is not a packaged chart")
