"""Pulls from an OCI registry, as the distribution specification describes it."""

import json
import re
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple
from urllib.parse import urlencode

from gitopsd.core.errors import SourceError
from gitopsd.core.limits import MAX_FILE_BYTES, MIB
from gitopsd.core.objects.identity import dig
from gitopsd.core.reason import Reason
from gitopsd.core.syntax.oci import digest_of, is_digest, is_tag
from gitopsd.http_client import Response
from gitopsd.source.http import (
    Login,
    NoAnswerError,
    NoTlsError,
    RepositoryClient,
    body_of,
    is_loopback,
    is_token,
    origin_of,
    resolved,
)

_MANIFEST_TYPES = ("application/vnd.oci.image.manifest.v1+json", "application/vnd.oci.image.index.v1+json")
_DOCKER_TYPES = (
    "application/vnd.docker.distribution.manifest.v2+json",
    "application/vnd.docker.distribution.manifest.list.v2+json",
)
_ACCEPT_MANIFEST = {"Accept": ", ".join(_MANIFEST_TYPES + _DOCKER_TYPES)}
_DOCKER_HUB = ("docker.io", "index.docker.io")
_MAX_DOCUMENT_BYTES = 4 * MIB
_MAX_PAGES = 1000


class Session(NamedTuple):
    """What one fetch has learnt of a registry. It spares the next one the requests that would be turned away."""

    root: str
    authorization: str

    def __repr__(self) -> str:
        return f"Session({self.root!r})"


class Registry:
    """One repository of a registry, at `oci://HOST/NAME`. Whatever is asked for by its digest is checked against it.

    `login` is sent only when the registry asks for it, either to the registry itself or to the token service that the
    registry names. With `plain_http`, a registry that does not answer over TLS is asked without, wherever it is.
    """

    def __init__(
        self,
        url: str,
        login: Login,
        client: RepositoryClient,
        *,
        plain_http: bool = False,
        session: Session | None = None,
    ) -> None:
        host, _, self._name = url.removeprefix("oci://").partition("/")
        if host in _DOCKER_HUB:
            host, self._name = "registry-1.docker.io", self._name if "/" in self._name else f"library/{self._name}"
        self._root, self._authorization = session or (f"https://{host}", "")
        self._login, self.client = login, client
        self._plain_http = plain_http
        self._has_answered = False

    @property
    def session(self) -> Session:
        return Session(self._root, self._authorization)

    def manifest(self, reference: str) -> Response:
        """Takes a tag or a digest, of a manifest or an image index. The caller can tell a 404 from the response."""
        by_digest = not is_tag(reference)
        path = f"/v2/{self._name}/manifests/{_well_formed(reference) if by_digest else reference}"
        response = self._get(path, _MAX_DOCUMENT_BYTES, _ACCEPT_MANIFEST)
        if by_digest and response.status == 200:
            _check(response.body, reference)
        return response

    def digest_of_tag(self, tag: str) -> str | None:
        """Returns None if there is no such tag. It asks with HEAD, which Docker Hub does not count as a pull."""
        response = self._send(
            f"/v2/{self._name}/manifests/{tag}",
            lambda url, authorization: self.client.head(url, authorization=authorization, headers=_ACCEPT_MANIFEST),
        )
        if response.status == 200 and is_digest(digest := response.headers.get("Docker-Content-Digest", "")):
            return digest
        if response.status not in (401, 429):
            response = self.manifest(tag)
        return None if response.status == 404 else digest_of(body_of(response))

    def blob(self, digest: str, limit: int = MAX_FILE_BYTES) -> bytes:
        return _check(body_of(self._get(f"/v2/{self._name}/blobs/{_well_formed(digest)}", limit, {})), digest)

    def referrers(self, digest: str) -> list[str]:
        """Returns the manifests that name this one as their subject. Older registries list them under a tag."""
        response = self._get(
            f"/v2/{self._name}/referrers/{_well_formed(digest)}", _MAX_DOCUMENT_BYTES, _ACCEPT_MANIFEST
        )
        if response.status != 200 or "image.index" not in response.headers.get("Content-Type", ""):
            response = self.manifest(digest.replace(":", "-"))
        return [] if response.status in (400, 403, 404) else manifest_digests(body_of(response))

    def tags(self) -> list[str]:
        tags: list[str] = []
        page = f"/v2/{self._name}/tags/list"
        for _ in range(_MAX_PAGES):
            response = self._get(page, _MAX_DOCUMENT_BYTES, {})
            tags += map(str, list_in(body_of(response), "tags"))
            link = re.search(r'<([^>]*)>[^,]*rel="?next', response.headers.get("Link", ""))
            if link is None:
                return tags
            page = resolved(response.url, link[1])
        raise SourceError(f"its tags fill more than the limit of {_MAX_PAGES:,} pages", reason=Reason.LIMIT_EXCEEDED)

    def _get(self, path: str, limit: int, headers: Mapping[str, str]) -> Response:
        return self._send(
            path, lambda url, shown: self.client.get(url, limit=limit, authorization=shown, headers=headers)
        )

    def _send(self, path: str, request: Callable[[str, str], Response]) -> Response:
        """`request` takes a URL and the Authorization header."""

        def send() -> Response:
            url = resolved(self._root, path)
            return request(url, self._authorization if self._is_home(url) else "")

        try:
            response = send()
        except (NoTlsError, NoAnswerError) as error:
            if not self._may_go_without_tls(error):
                raise
            self._root = self._root.replace("https://", "http://", 1)
            response = send()
        self._has_answered = True
        # A host that we were redirected to has no say in where the login goes.
        if response.status == 401 and self._is_home(response.url):
            self._authorization = self._answer_challenge(response.headers.get("WWW-Authenticate", ""))
            if self._authorization:
                return send()
        return response

    def _may_go_without_tls(self, error: SourceError) -> bool:
        if self._has_answered or self._authorization or self._root.startswith("http://"):
            return False
        # As in Docker, a registry on this machine needs no permission for it.
        is_local = is_loopback(origin_of(self._root).host) and self.client.tls.home is None
        return self._plain_http or (is_local and isinstance(error, NoTlsError))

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
        if scheme != "https" and not (self._root.startswith("http://") and (self._plain_http or is_loopback(host))):
            raise SourceError("the registry's token service does not use HTTPS", reason=Reason.AUTHENTICATION_FAILED)
        query = {"scope": f"repository:{self._name}:pull"}
        if "service" in fields:
            query["service"] = fields["service"]
        granted = parse_json(self._ask_token_service(realm, query))
        token = dig(granted, "token") or dig(granted, "access_token")
        if not is_token(token):
            raise SourceError("the registry's token service gave no token", reason=Reason.AUTHENTICATION_FAILED)
        return f"Bearer {token}"

    def _ask_token_service(self, realm: str, query: Mapping[str, str]) -> bytes:
        if not self._login.identity_token:
            url = f"{realm}{'&' if '?' in realm else '?'}{urlencode(query)}"
            return body_of(self.client.get(url, limit=_MAX_DOCUMENT_BYTES, authorization=self._login.basic))
        grant = {"grant_type": "refresh_token", "refresh_token": self._login.identity_token, "client_id": "gitopsd"}
        response = self.client.post(realm, {**query, **grant}, limit=_MAX_DOCUMENT_BYTES)
        if response.status == 400:  # This is how OAuth 2 refuses a token that has expired or was revoked.
            message = "the registry's token service refused the identitytoken (400)"
            raise SourceError(message, reason=Reason.AUTHENTICATION_FAILED)
        return body_of(response)


def manifest_digests(index: bytes) -> list[str]:
    """Returns the OCI manifests and indexes that an image index lists. A plain manifest lists none."""
    listed = list_in(index, "manifests")
    return [str(dig(item, "digest")) for item in listed if dig(item, "mediaType") in _MANIFEST_TYPES]


def layer_digests(manifest: bytes, media_types: tuple[str, ...]) -> list[str]:
    layers = list_in(manifest, "layers")
    return [str(dig(layer, "digest")) for layer in layers if dig(layer, "mediaType") in media_types]


def list_in(document: bytes, key: str) -> list[Any]:
    """Returns the list under one key of a JSON document, or an empty one."""
    found = dig(parse_json(document), key)
    return found if isinstance(found, list) else []


def parse_json(document: bytes) -> Any:
    try:
        return json.loads(document)
    except (ValueError, RecursionError):
        raise SourceError("the server does not answer as an OCI registry does") from None


def _well_formed(digest: str) -> str:
    if not is_digest(digest):
        raise SourceError("the repository gave a digest that is not SHA-256")
    return digest


def _check(content: bytes, expected: str) -> bytes:
    if (digest := digest_of(content)) != expected:
        raise SourceError(f"the download has the digest {digest}, not {expected}", reason=Reason.DIGEST_MISMATCH)
    return content
