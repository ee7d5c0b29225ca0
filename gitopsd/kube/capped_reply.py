"""Reads a reply whose size only the server knows, such as a page of a list, and hangs up if it is too large."""

import time
from collections.abc import Mapping

from gitopsd.core.errors import ClusterError
from gitopsd.kube.connection import Connection
from gitopsd.kube.connection.exchange import Reply

_READ_SIZE = 1 << 16


class ReplyTooLargeError(ClusterError):
    def __init__(self, path: str, limit: int, beginning: bytes) -> None:
        super().__init__(f"the reply to GET {path} is larger than the limit of {limit:,} bytes")
        self.objects_begun = beginning.count(b'"resourceVersion":')
        """About how many objects there were within the limit."""


def get_capped(connection: Connection, target: str, headers: Mapping[str, str], limit: int, timeout: float) -> Reply:
    """Sends a GET. A body that is larger than `limit` is cut off a little after it."""
    deadline = time.monotonic() + timeout
    response = connection.stream(target, headers, timeout)
    chunks, size = [], 0
    try:
        while size <= limit and (chunk := response.read1(_READ_SIZE)):
            if time.monotonic() > deadline:
                raise TimeoutError("timed out")
            chunks.append(chunk)
            size += len(chunk)
    finally:
        response.close()  # After a whole body, the connection is back in the pool already and stays open.
        response.release_conn()
    merged = {name.lower(): value for name, value in response.headers.itermerged()}
    return Reply(response.status, merged, b"".join(chunks))
