"""Charts in OCI registries, where a version is a tag and the archive is a layer of the tag's manifest."""

from pathlib import Path

from gitopsd.core.errors import SourceError
from gitopsd.core.render.inputs import ChartRequest
from gitopsd.source.helm.store import Store, digest_of
from gitopsd.source.helm.versions import choose_tag, is_exact
from gitopsd.source.http import RepositoryClient, body_of
from gitopsd.source.oci.client import Registry, layer_digests

_CHART_LAYERS = ("application/vnd.cncf.helm.chart.content.v1.tar+gzip", "application/tar+gzip")


def fetch(request: ChartRequest, login: str, client: RepositoryClient, store: Store) -> tuple[str, Path]:
    """Returns the digest of the chart's manifest, and the path of its archive."""
    registry = Registry(f"{request.repo}/{request.name}", login, client)
    if request.digest:
        manifest = store.obtain(request.digest, lambda: body_of(registry.manifest(request.digest))).read_bytes()
    else:
        manifest = _best_manifest(registry, request.version)
    digests = layer_digests(manifest, _CHART_LAYERS)
    if not digests:
        raise SourceError("the artifact is not a Helm chart")
    return digest_of(manifest), store.obtain(digests[0], lambda: registry.blob(digests[0]))


def _best_manifest(registry: Registry, wanted: str) -> bytes:
    # A tag cannot hold the + of a version, so Helm writes _ for it.
    if is_exact(wanted) and (response := registry.manifest(wanted.replace("+", "_"))).status != 404:
        return body_of(response)
    tags = {tag.replace("_", "+"): tag for tag in registry.tags()}
    return body_of(registry.manifest(tags[choose_tag(tags, wanted)]))
