"""Pulls from an OCI registry, as the distribution specification describes it."""

import json
import re
from collections.abc import Mapping
from typing import Any
from urllib.parse import urlencode

from gitopsd.core.errors import SourceError
from gitopsd.core.limits import MAX_FILE_BYTES, MIB
from gitopsd.core.objects.identity import dig
from gitopsd.core.reason import Reason
from gitopsd.http_client import Response
from gitopsd.source.http import Login, NoTlsError, RepositoryClient, body_of, is_loopback, is_token, origin_of, resolved

_MANIFEST_TYPES = ("application/vnd.oci.image.manifest.v1+json", "application/vnd.oci.image.index.v1+json")
_ACCEPT_MANIFEST = {"Accept": ", ".join(_MANIFEST_TYPES)}
_MAX_DOCUMENT_BYTES = 4 * MIB
_MAX_PAGES = 1000


class Registry:
    """One repository of a registry, at `oci://HOST/NAME`. The caller checks the digests of what it gets.

    `login` is sent only when the registry asks for it, either to the registry itself or to the token service that the
    registry names.
    """

    def __init__(self, url: str, login: Login, client: RepositoryClient) -> None:
        host, _, self._name = url.removeprefix("oci://").partition("/")
        self._root = f"https://{'registry-1.docker.io' if host == 'docker.io' else host}"
        self._login, self._client = login, client
        self._authorization = ""

    def manifest(self, reference: str) -> Response:
        """Takes a tag or a digest, of a manifest or an image index. The caller can tell a 404 from the response."""
        return self._get(f"/v2/{self._name}/manifests/{reference}", _MAX_DOCUMENT_BYTES, _ACCEPT_MANIFEST)

    def blob(self, digest: str) -> bytes:
        return body_of(self._get(f"/v2/{self._name}/blobs/{digest}", MAX_FILE_BYTES, {}))

    def tags(self) -> list[str]:
        tags: list[str] = []
        page = f"/v2/{self._name}/tags/list"
        for _ in range(_MAX_PAGES):
            response = self._get(page, _MAX_DOCUMENT_BYTES, {})
            tags += map(str, _list_in(body_of(response), "tags"))
            link = re.search(r'<([^>]*)>[^,]*rel="?next', response.headers.get("Link", ""))
            if link is None:
                return tags
            page = resolved(response.url, link[1])
        raise SourceError(f"its tags fill more than the limit of {_MAX_PAGES:,} pages", reason=Reason.LIMIT_EXCEEDED)

    def _get(self, path: str, limit: int, headers: Mapping[str, str]) -> Response:
        def send() -> Response:
            url = resolved(self._root, path)
            authorization = self._authorization if self._is_home(url) else ""
            return self._client.get(url, limit=limit, authorization=authorization, headers=headers)

        try:
            response = send()
        except NoTlsError:
            # As in Docker, only a registry on this machine may go without TLS.
            if not is_loopback(origin_of(self._root).host) or self._client.tls.home is not None:
                raise
            self._root = self._root.replace("https://", "http://", 1)
            response = send()
        # A host that we were redirected to has no say in where the login goes.
        if response.status == 401 and self._is_home(response.url):
            self._authorization = self._answer_challenge(response.headers.get("WWW-Authenticate", ""))
            if self._authorization:
                return send()
        return response

    def _is_home(self, url: str) -> bool:
        return origin_of(url) == origin_of(self._root)

    def _answer_challenge(self, challenge: str) -> str:
        """Returns the Authorization header that a WWW-Authenticate header asks for, fetching a token if need be."""
        if not challenge.lower().startswith("bearer"):
            return self._login.basic
        if self._login.registry_token:
            return f"Bearer {self._login.registry_token}"
        pairs = re.findall(r'(\w+)=(?:"([^"]*)"|([^,\s]*))', challenge)
        fields = {key.lower(): quoted or bare for key, quoted, bare in pairs}
        realm = fields.get("realm", "")
        scheme, host, _ = origin_of(realm)
        if scheme != "https" and not (self._root.startswith("http://") and is_loopback(host)):
            raise SourceError("the registry's token service does not use HTTPS", reason=Reason.AUTHENTICATION_FAILED)
        query = {"scope": f"repository:{self._name}:pull"}
        if "service" in fields:
            query["service"] = fields["service"]
        granted = _json(self._ask_token_service(realm, query))
        token = dig(granted, "token") or dig(granted, "access_token")
        if not is_token(token):
            raise SourceError("the registry's token service gave no token", reason=Reason.AUTHENTICATION_FAILED)
        return f"Bearer {token}"

    def _ask_token_service(self, realm: str, query: Mapping[str, str]) -> bytes:
        if not self._login.identity_token:
            url = f"{realm}{'&' if '?' in realm else '?'}{urlencode(query)}"
            return body_of(self._client.get(url, limit=_MAX_DOCUMENT_BYTES, authorization=self._login.basic))
        grant = {"grant_type": "refresh_token", "refresh_token": self._login.identity_token, "client_id": "gitopsd"}
        response = self._client.post(realm, {**query, **grant}, limit=_MAX_DOCUMENT_BYTES)
        if response.status == 400:  # This is how OAuth 2 refuses a token that has expired or was revoked.
            message = "the registry's token service refused the identitytoken (400)"
            raise SourceError(message, reason=Reason.AUTHENTICATION_FAILED)
        return body_of(response)


def manifest_digests(index: bytes) -> list[str]:
    """Returns the OCI manifests and indexes that an image index lists. A plain manifest lists none."""
    listed = _list_in(index, "manifests")
    return [str(dig(item, "digest")) for item in listed if dig(item, "mediaType") in _MANIFEST_TYPES]


def layer_digests(manifest: bytes, media_types: tuple[str, ...]) -> list[str]:
    layers = _list_in(manifest, "layers")
    return [str(dig(layer, "digest")) for layer in layers if dig(layer, "mediaType") in media_types]


def _list_in(document: bytes, key: str) -> list[Any]:
    found = dig(_json(document), key)
    return found if isinstance(found, list) else []


def _json(document: bytes) -> Any:
    try:
        return json.loads(document)
    except (ValueError, RecursionError):
        raise SourceError("the server does not answer as an OCI registry does") from None
