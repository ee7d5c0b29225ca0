"""OCI registries, as the distribution specification describes them."""

import json
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any
from urllib.parse import urlencode

from gitopsd.core.errors import SourceError
from gitopsd.core.limits import MAX_FILE_BYTES, MIB
from gitopsd.core.objects.identity import dig
from gitopsd.core.reason import Reason
from gitopsd.core.render.inputs import ChartRequest
from gitopsd.source.helm.client import Answer, Client, NoTlsError, is_loopback, origin_of, resolved
from gitopsd.source.helm.store import Store, digest_of
from gitopsd.source.helm.versions import choose, is_exact

_MANIFEST = {"Accept": "application/vnd.oci.image.manifest.v1+json"}
_CHART_LAYERS = ("application/vnd.cncf.helm.chart.content.v1.tar+gzip", "application/tar+gzip")
_MAX_DOCUMENT_BYTES = 4 * MIB
_MOST_PAGES = 1000


def fetch(request: ChartRequest, login: str, client: Client, store: Store) -> tuple[str, Path]:
    """The digest of the chart's manifest, and its archive."""
    registry = _Registry(request, login, client)
    if request.digest:
        path = store.obtain(request.digest, lambda: registry.manifest(request.digest).content())
        manifest = path.read_bytes()
    else:
        manifest = registry.best_manifest(request.version)
    layers = dig(_json(manifest), "layers")
    digests = [
        str(dig(layer, "digest"))
        for layer in (layers if isinstance(layers, list) else ())
        if dig(layer, "mediaType") in _CHART_LAYERS
    ]
    if not digests:
        raise SourceError("the artifact is not a Helm chart")
    return digest_of(manifest), store.obtain(digests[0], lambda: registry.blob(digests[0]))


class _Registry:
    def __init__(self, request: ChartRequest, login: str, client: Client) -> None:
        host, _, self._name = f"{request.repo.removeprefix('oci://')}/{request.name}".partition("/")
        self._root = f"https://{'registry-1.docker.io' if host == 'docker.io' else host}"
        self._login, self._client, self._authorization = login, client, ""

    def best_manifest(self, wanted: str) -> bytes:
        # A tag cannot hold the + of a version.
        if is_exact(wanted) and (answer := self.manifest(wanted.replace("+", "_"))).status != 404:
            return answer.content()
        tags = {tag.replace("_", "+"): tag for tag in self._tags()}
        return self.manifest(tags[choose(tags, wanted)]).content()

    def manifest(self, reference: str) -> Answer:
        return self._get(f"/v2/{self._name}/manifests/{reference}", _MAX_DOCUMENT_BYTES, _MANIFEST)

    def blob(self, digest: str) -> bytes:
        return self._get(f"/v2/{self._name}/blobs/{digest}", MAX_FILE_BYTES).content()

    def _tags(self) -> list[str]:
        tags: list[str] = []
        page = f"/v2/{self._name}/tags/list"
        for _ in range(_MOST_PAGES):
            answer = self._get(page, _MAX_DOCUMENT_BYTES)
            listed = dig(_json(answer.content()), "tags")
            tags += map(str, listed if isinstance(listed, list) else ())
            link = re.search(r'<([^>]*)>[^,]*rel="?next', answer.headers.get("Link", ""))
            if link is None:
                return tags
            page = resolved(answer.url, link[1])
        raise SourceError(f"its tags fill more than the limit of {_MOST_PAGES:,} pages", reason=Reason.LIMIT_EXCEEDED)

    def _get(self, path: str, limit: int, headers: Mapping[str, str] | None = None) -> Answer:
        def ask() -> Answer:
            url = resolved(self._root, path)
            authorization = self._authorization if self._is_home(url) else ""
            return self._client.get(url, limit=limit, authorization=authorization, headers=headers)

        try:
            answer = ask()
        except NoTlsError:
            # As in Docker, only a registry on this machine may go without TLS.
            if not is_loopback(origin_of(self._root)[1]) or self._client.tls.at_home is not None:
                raise
            self._root = self._root.replace("https://", "http://", 1)
            answer = ask()
        # A host that we were sent on to has no say in where the login goes.
        if answer.status == 401 and self._is_home(answer.url):
            self._authorization = self._meet(answer.headers.get("WWW-Authenticate", ""))
            return ask() if self._authorization else answer
        return answer

    def _is_home(self, url: str) -> bool:
        return origin_of(url) == origin_of(self._root)

    def _meet(self, challenge: str) -> str:
        if not challenge.lower().startswith("bearer"):
            return self._login
        fields = {
            key.lower(): quoted or bare for key, quoted, bare in re.findall(r'(\w+)=(?:"([^"]*)"|([^,\s]*))', challenge)
        }
        realm = fields.get("realm", "")
        scheme, host, _ = origin_of(realm)
        if scheme != "https" and not (self._root.startswith("http://") and is_loopback(host)):
            raise SourceError("the registry's token service does not use HTTPS", reason=Reason.AUTHENTICATION_FAILED)
        query = {"scope": f"repository:{self._name}:pull"} | {key: fields[key] for key in fields.keys() & {"service"}}
        url = f"{realm}{'&' if '?' in realm else '?'}{urlencode(query)}"
        granted = _json(self._client.get(url, limit=_MAX_DOCUMENT_BYTES, authorization=self._login).content())
        token = dig(granted, "token") or dig(granted, "access_token")
        if not isinstance(token, str) or not re.fullmatch(r"[!-~]+", token):
            raise SourceError("the registry's token service gave no token", reason=Reason.AUTHENTICATION_FAILED)
        return f"Bearer {token}"


def _json(data: bytes) -> Any:
    try:
        return json.loads(data)
    except (ValueError, RecursionError):
        raise SourceError("the server does not answer as an OCI registry does") from None
