"""Charts in OCI registries, where a version is a tag and the archive is a layer of the tag's manifest.

The tag may also name an image index, which lists the chart's manifest among others.
"""

from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING

from gitopsd.core.errors import SourceError
from gitopsd.core.reason import Reason
from gitopsd.core.render.inputs import ChartRequest
from gitopsd.core.syntax.oci import digest_of
from gitopsd.source.helm.access import SecretReader
from gitopsd.source.helm.store import Store
from gitopsd.source.helm.versions import choose_tag, is_exact
from gitopsd.source.http import Login, RepositoryClient, body_of
from gitopsd.source.oci.client import Registry, layer_digests, manifest_digests

if TYPE_CHECKING:
    from gitopsd.source.oci.cosign import Verifier

_CHART_LAYERS = ("application/vnd.cncf.helm.chart.content.v1.tar+gzip", "application/tar+gzip")
_MAX_MANIFESTS = 100


def fetch(
    request: ChartRequest, login: Login, client: RepositoryClient, store: Store, read_secret: SecretReader
) -> tuple[str, Path]:
    """Returns the digest of the chart's manifest or image index, and the path of its archive."""
    registry = Registry(f"{request.repo}/{request.name}", login, client, plain_http=request.settings.insecure)
    if request.digest:
        manifest = _manifest_at(request.digest, registry, store)
    else:
        manifest = _best_manifest(registry, request.version)
    if verifier := verifier_for(request, read_secret, store):
        verifier.check(registry, digest_of(manifest), verifier.signers())
    layer = _chart_layer(manifest, lambda digest: _manifest_at(digest, registry, store))
    archive = store.obtain(layer, lambda: registry.blob(layer))
    store.add(manifest)  # With it, the chart is found by its digest while the registry is down.
    return digest_of(manifest), archive


def verifier_for(request: ChartRequest, read_secret: SecretReader, store: Store) -> "Verifier | None":
    """Returns None if the request asks for no signature, and then spares the process the cryptography library."""
    if (verify := request.settings.verify) is None:
        return None
    from gitopsd.source.oci.cosign import Verifier

    return Verifier(verify, read_secret, store.cache_dir, store.namespace, request.repo, request.name)


def cached(digest: str, store: Store) -> Path | None:
    """Returns the archive that a manifest or an image index leads to, if the store has all of them."""

    def stored(one: str) -> bytes:
        if (path := store.find(one)) is None:
            raise FileNotFoundError(one)
        return path.read_bytes()

    try:
        return store.find(_chart_layer(stored(digest), stored))
    except OSError:
        return None


def _manifest_at(digest: str, registry: Registry, store: Store) -> bytes:
    return store.obtain(digest, lambda: body_of(registry.manifest(digest))).read_bytes()


def _chart_layer(root: bytes, manifest_at: Callable[[str], bytes]) -> str:
    """Returns the digest of the one chart archive in a manifest, or anywhere below an image index."""
    layers = set(layer_digests(root, _CHART_LAYERS)[:1])
    ahead = manifest_digests(root)
    seen: set[str] = set()
    while ahead:
        if (digest := ahead.pop()) in seen:
            continue
        seen.add(digest)
        if len(seen) > _MAX_MANIFESTS:
            message = f"its image index lists more than the limit of {_MAX_MANIFESTS} manifests"
            raise SourceError(message, reason=Reason.LIMIT_EXCEEDED)
        manifest = manifest_at(digest)
        layers.update(layer_digests(manifest, _CHART_LAYERS)[:1])
        ahead += manifest_digests(manifest)
    if not layers:
        raise SourceError("the artifact is not a Helm chart")
    if len(layers) > 1:  # Helm downloads them side by side, and keeps whichever comes last.
        raise SourceError("its image index lists several charts; give the `digest` of one's manifest")
    return layers.pop()


def _best_manifest(registry: Registry, wanted: str) -> bytes:
    # A tag cannot hold the + of a version, so Helm writes _ for it.
    if is_exact(wanted) and (response := registry.manifest(wanted.replace("+", "_"))).status != 404:
        return body_of(response)
    tags = {tag.replace("_", "+"): tag for tag in registry.tags()}
    return body_of(registry.manifest(tags[choose_tag(tags, wanted)]))
