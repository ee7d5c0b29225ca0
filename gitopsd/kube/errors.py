"""The errors of requests to a cluster, and the reading of the API server's Status replies."""

from typing import Any

import orjson

from gitopsd.core.errors import ClusterError
from gitopsd.core.objects.api_status import ApiStatus, StatusCause
from gitopsd.core.objects.identity import dig
from gitopsd.core.reason import Reason


class UnreachableError(ClusterError):
    """No request to the cluster can succeed at the moment, so the whole reconcile ends."""

    reason = Reason.CLUSTER_UNREACHABLE


class ApiError(ClusterError):
    """One request was refused. Its text may quote the object, so mask it before showing it."""

    def __init__(self, api_status: ApiStatus, *, was_resent: bool = False) -> None:
        super().__init__(api_status.message)
        self.api_status = api_status
        self.status = api_status.status
        self.was_resent = was_resent
        """The request was sent more than once, so an earlier attempt may have been carried out."""


def status_from(status: int, body: Any) -> ApiStatus:
    """Reads a Status, parsed or raw. It also takes plain text, with which proxies and aggregated servers answer."""
    if isinstance(body, bytes):
        try:
            body = orjson.loads(body)
        except orjson.JSONDecodeError:
            body = {"message": body[:500].decode(errors="replace").strip()}
    listed = dig(body, "details", "causes")
    if not isinstance(listed, list):
        listed = []
    causes = tuple(StatusCause(_text(cause, "field"), _text(cause, "message")) for cause in listed)
    message = _text(body, "message") or f"the API server answered {status}"
    subject = _text(body, "details", "kind"), _text(body, "details", "name")
    return ApiStatus(status, message, causes, *subject, continue_token=_text(body, "metadata", "continue"))


def is_status(body: bytes) -> bool:
    try:
        return _text(orjson.loads(body), "kind") == "Status"
    except orjson.JSONDecodeError:
        return False


def _text(value: Any, *path: str) -> str:
    return str(dig(value, *path) or "")
