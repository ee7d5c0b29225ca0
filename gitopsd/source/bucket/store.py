"""What the driver needs of an object store, and the requests that the stores share."""

from collections.abc import Iterator, Mapping
from typing import NamedTuple, Protocol

from gitopsd.source.http import RepositoryClient, body_of

MAX_PAGE_BYTES = 16 << 20
"""The most that one page of a listing may take."""


class Listed(NamedTuple):
    key: str
    etag: str
    size: int
    version: str = ""
    """What a download names to get exactly this content, where the ETag will not do."""


class NamedSecret(NamedTuple):
    """A Secret's data, with its NAMESPACE/NAME for messages."""

    name: str
    data: Mapping[str, bytes]

    def text(self, key: str) -> str:
        return self.data.get(key, b"").decode(errors="replace").strip()

    def __repr__(self) -> str:
        return f"NamedSecret({self.name})"


class GoneError(Exception):
    """There is no such bucket or object, or the object is no longer the one that was listed."""


class Store(Protocol):
    """One bucket, for the length of one fetch. Its methods raise SourceError and GoneError."""

    def objects(self, prefix: str) -> Iterator[Listed]: ...

    def read(self, listed: Listed) -> bytes:
        """Reads at most `size` bytes. With no ETag, any version of the object will do."""


def get(client: RepositoryClient, url: str, headers: Mapping[str, str], limit: int) -> bytes:
    response = client.get(url, limit=limit, headers=headers)
    if response.status in (404, 412):
        raise GoneError
    return body_of(response)
