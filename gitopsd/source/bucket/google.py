"""Google Cloud Storage, by its JSON API. The Secret has a service account's key under `serviceaccount`, as in Flux."""

import hashlib
from collections.abc import Iterator, Mapping
from urllib.parse import quote, urlencode

import orjson

from gitopsd.source import cloud
from gitopsd.source.bucket.store import MAX_PAGE_BYTES, Listed, NamedSecret, get
from gitopsd.source.http import RepositoryClient
from gitopsd.source.logins import unusable

_SCOPES = ("https://www.googleapis.com/auth/devstorage.read_only",)


class Google:
    def __init__(self, client: RepositoryClient, endpoint: str, bucket: str, login: NamedSecret | None) -> None:
        self._client, self._objects = client, f"{endpoint}/storage/v1/b/{bucket}/o"
        timeout = client.seconds_left()
        token = _accounts_token(login, timeout) if login else cloud.storage_token("gcp", endpoint, timeout)
        self._headers = {"Authorization": f"Bearer {token}"}

    def objects(self, prefix: str) -> Iterator[Listed]:
        query = {"prefix": prefix, "fields": "kind,nextPageToken,items(name,etag,size,generation)"}
        while True:
            page = orjson.loads(self._get("", query, MAX_PAGE_BYTES))
            if page["kind"] != "storage#objects":
                raise ValueError("not a listing")
            for item in page.get("items", ()):
                yield Listed(str(item["name"]), str(item["etag"]), int(item["size"]), str(item["generation"]))
            if not page.get("nextPageToken"):
                return
            query["pageToken"] = page["nextPageToken"]

    def read(self, listed: Listed) -> bytes:
        query = {"alt": "media"} | ({"ifGenerationMatch": listed.version} if listed.version else {})
        return self._get("/" + quote(listed.key, safe=""), query, listed.size)

    def _get(self, path: str, query: Mapping[str, str], limit: int) -> bytes:
        return get(self._client, f"{self._objects}{path}?{urlencode(query)}", self._headers, limit)


def _accounts_token(login: NamedSecret, timeout: float) -> str:
    """Takes only a service account's key. Google's other kinds of credentials would read our files or run programs."""
    if not (key := login.data.get("serviceaccount")):
        raise unusable(login.name, "needs the key serviceaccount")

    def ask() -> tuple[str, float]:
        from google.oauth2.service_account import Credentials

        return cloud.google_token_of(Credentials.from_service_account_info(orjson.loads(key), scopes=_SCOPES))

    return cloud.cached("gcp", hashlib.sha256(key).digest(), timeout, ask)
