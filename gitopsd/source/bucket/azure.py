"""Azure's Blob Storage, where the bucket is a container. The Secret has the keys that Flux uses."""

import base64
import binascii
import hashlib
import hmac
from collections.abc import Iterator, Mapping
from email.utils import formatdate
from urllib.parse import parse_qsl, quote, urlencode, urlsplit
from xml.etree import ElementTree

from gitopsd.source import cloud
from gitopsd.source.bucket.store import MAX_PAGE_BYTES, Listed, NamedSecret, get
from gitopsd.source.http import RepositoryClient
from gitopsd.source.logins import unusable

_API_VERSION = "2021-12-02"


class Azure:
    def __init__(
        self, client: RepositoryClient, endpoint: str, bucket: str, login: NamedSecret | None, *, denied_to: str
    ) -> None:
        """`denied_to` says what kind of Source this is, if it may not use the managed identities of our machine."""
        self._client, self._container = client, f"{endpoint}/{bucket}"
        address, timeout = urlsplit(endpoint), client.seconds_left()
        # An emulator has the account in its path.
        self._account = address.path.strip("/") or str(address.hostname).partition(".")[0]
        self._token, self._key, self._signature = "", b"", dict[str, str]()
        if login is None:
            self._token = cloud.storage_token("azure", endpoint, timeout)
        elif login.text("tenantId") and (login.text("clientSecret") or login.text("clientCertificate")):
            self._token = _principals_token(login, timeout)
        elif login.text("clientId"):
            if denied_to:
                raise unusable(login.name, f"names a managed identity, which is not for {denied_to}")
            self._token = cloud.storage_token("azure", endpoint, timeout, login.text("clientId"))
        elif login.text("accountKey"):
            try:
                self._key = base64.b64decode(login.data["accountKey"].strip(), validate=True)
            except binascii.Error:
                raise unusable(login.name, "has an accountKey that is not base64") from None
        elif login.text("sasKey"):
            self._signature = dict(parse_qsl(login.text("sasKey").removeprefix("?")))
        else:
            raise unusable(login.name, "needs accountKey, sasKey or clientId")

    def objects(self, prefix: str) -> Iterator[Listed]:
        query = {"restype": "container", "comp": "list"} | ({"prefix": prefix} if prefix else {})
        while True:
            page = ElementTree.fromstring(self._get(self._container, query, "", MAX_PAGE_BYTES))
            if page.find("Blobs") is None:
                raise ValueError("not a listing")
            for blob in page.iterfind("Blobs/Blob"):
                if blob.findtext("Properties/ResourceType") != "directory":
                    etag, size = (blob.findtext(f"Properties/{name}", "") for name in ("Etag", "Content-Length"))
                    yield Listed(blob.findtext("Name", ""), '"' + etag.strip('"') + '"', int(size))
            if not (marker := page.findtext("NextMarker")):
                return
            query["marker"] = marker

    def read(self, listed: Listed) -> bytes:
        return self._get(f"{self._container}/{quote(listed.key)}", {}, listed.etag, listed.size)

    def _get(self, url: str, query: Mapping[str, str], etag: str, limit: int) -> bytes:
        headers = {"x-ms-date": formatdate(usegmt=True), "x-ms-version": _API_VERSION}
        if self._key:
            # Of the eleven standard headers that are signed, we send only the eighth.
            lines = ["GET", *[""] * 7, etag, *[""] * 3, *(f"{name}:{value}" for name, value in headers.items())]
            lines += [f"/{self._account}{urlsplit(url).path}", *(f"{name}:{query[name]}" for name in sorted(query))]
            signature = base64.b64encode(hmac.digest(self._key, "\n".join(lines).encode(), "sha256")).decode()
            headers["Authorization"] = f"SharedKey {self._account}:{signature}"
        elif self._token:
            headers["Authorization"] = f"Bearer {self._token}"
        if etag:
            headers["If-Match"] = etag
        text = urlencode({**self._signature, **query}, quote_via=quote)
        return get(self._client, f"{url}?{text}" if text else url, headers, limit)


def _principals_token(login: NamedSecret, timeout: float) -> str:
    def ask() -> tuple[str, float]:
        from azure.identity import CertificateCredential, ClientSecretCredential

        names = login.text("tenantId"), login.text("clientId")
        options = {"authority": login.text("authorityHost")} if login.text("authorityHost") else {}
        if secret := login.text("clientSecret"):
            return cloud.azure_token_of(ClientSecretCredential(*names, secret, **options))
        credential = CertificateCredential(
            *names,
            certificate_data=login.data["clientCertificate"],
            password=login.data.get("clientCertificatePassword") or None,
            send_certificate_chain=login.text("clientCertificateSendChain").lower() in ("1", "true"),
            **options,
        )
        return cloud.azure_token_of(credential)

    return cloud.cached("azure", hashlib.sha256(ascii(sorted(login.data.items())).encode()).digest(), timeout, ask)
