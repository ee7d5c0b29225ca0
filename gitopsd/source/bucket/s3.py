"""S3's API, through the minio library. It sends with our client, which has the deadline, the limits and the proxies."""

import io
import threading
from collections.abc import Iterator, Mapping
from typing import Any
from urllib.parse import urlsplit

import urllib3
from minio import Minio

from gitopsd.core.errors import SourceError
from gitopsd.source import cloud
from gitopsd.source.bucket.store import MAX_PAGE_BYTES, Listed, NamedSecret, get
from gitopsd.source.http import RepositoryClient
from gitopsd.source.logins import unusable


class S3:
    def __init__(
        self, client: RepositoryClient, endpoint: str, bucket: str, region: str, keys: cloud.AwsKeys | None
    ) -> None:
        """Without `keys` it is anonymous. It never looks for credentials by itself."""
        address, self._bucket = urlsplit(endpoint), bucket
        if address.path:
            raise SourceError("an S3 endpoint has no path")
        self._transport = _Transport(client)
        self._minio = Minio(
            endpoint=address.netloc,
            access_key=keys.access_key if keys else None,
            secret_key=keys.secret_key if keys else None,
            session_token=keys.token if keys else None,
            secure=address.scheme == "https",
            region=region or None,
            http_client=self._transport,
        )
        self._is_google = address.hostname == "storage.googleapis.com"

    def objects(self, prefix: str) -> Iterator[Listed]:
        listing = self._minio.list_objects(
            bucket_name=self._bucket, prefix=prefix, recursive=True, use_api_v1=self._is_google
        )
        return (Listed(str(one.object_name), one.etag or "", int(one.size or 0)) for one in listing)

    def read(self, listed: Listed) -> bytes:
        headers: dict[str, Any] = {"If-Match": f'"{listed.etag}"'} if listed.etag else {}
        self._transport.call.limit = listed.size
        try:
            return bytes(self._minio.get_object(self._bucket, listed.key, request_headers=headers).data)
        finally:
            del self._transport.call.limit


def keys_in(login: NamedSecret) -> cloud.AwsKeys:
    if not (login.text("accesskey") and login.text("secretkey")):
        raise unusable(login.name, "needs the keys accesskey and secretkey")
    return cloud.AwsKeys(login.text("accesskey"), login.text("secretkey"), None)


class _Transport(urllib3.PoolManager):
    def __init__(self, client: RepositoryClient) -> None:
        super().__init__()
        self._client = client
        self.call = threading.local()
        """Its `limit` is the size of the object that this thread is downloading."""

    def urlopen(self, method: str, url: str, redirect: bool = True, **options: Any) -> urllib3.HTTPResponse:  # type: ignore[override]
        headers: Mapping[str, str] = dict(options["headers"])
        if urlsplit(url).query == "location=":
            body = self._location(url, headers)
        else:
            body = get(self._client, url, headers, getattr(self.call, "limit", MAX_PAGE_BYTES))
        return urllib3.HTTPResponse(io.BytesIO(body), status=200)

    def _location(self, url: str, headers: Mapping[str, str]) -> bytes:
        """A login that may read a bucket often may not ask for its region. The refusal may still name it."""
        response = self._client.get(url, limit=MAX_PAGE_BYTES, headers=headers)
        if response.status == 200:
            return response.body
        return f"<LocationConstraint>{response.headers.get('x-amz-bucket-region', '')}</LocationConstraint>".encode()
