"""Sends one request to the API server: its turn, its deadline, its retries, and the warnings in the reply."""

import random
import re
import threading
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import lru_cache, partial
from typing import Any, TypeVar
from urllib.parse import urlencode

import orjson
import structlog
import urllib3
from urllib3.exceptions import ConnectTimeoutError, HTTPError, ProxyError, ReadTimeoutError, SSLError

from gitopsd.core.objects.api_status import ApiStatus
from gitopsd.core.objects.identity import Json
from gitopsd.core.reason import Reason
from gitopsd.core.text import shorten
from gitopsd.kube.capped_reply import ReplyTooLargeError, get_capped
from gitopsd.kube.connection import Connection
from gitopsd.kube.connection.exchange import Reply
from gitopsd.kube.context import Context
from gitopsd.kube.errors import ApiError, UnreachableError, is_status, status_from
from gitopsd.kube.limiter import Limiter, Outcome

log = structlog.get_logger()

R = TypeVar("R", Reply, urllib3.BaseHTTPResponse)

_REPLY_TIMEOUT = 65.0  # The server gives up on a request after 60 s, and its own error says more than ours.
_ATTEMPTS = 6
_ATTEMPTS_WHEN_THROTTLED = 12
_LONGEST_PAUSE = 30.0
_LONGEST_URGENT_PAUSE = 0.5
_WARNINGS_REMEMBERED = 2000
_WARNING = re.compile(r'\d{3} \S+ "((?:[^"\\]|\\.)*)"')
# Apply bodies are read as YAML, which refuses these characters or takes them for line breaks.
_UNSAFE_IN_YAML = re.compile(rb"\x7f|\xc2[\x80-\x9f]|\xe2\x80[\xa8\xa9]|\xef\xbb\xbf|\xef\xbf[\xbe\xbf]")


def encode(body: Any) -> bytes:
    """Encodes a body as JSON that is also valid YAML."""
    data = orjson.dumps(body)
    if data.isascii() and b"\x7f" not in data:
        return data
    return _UNSAFE_IN_YAML.sub(lambda found: b"\\u%04x" % ord(found[0].decode()), data)


@dataclass(frozen=True, slots=True)
class ApiRequest:
    verb: str
    """The label under which metrics count the request."""
    method: str
    path: str
    query: Mapping[str, str] = field(default_factory=dict)
    body: Any = None
    headers: Mapping[str, str] = field(default_factory=dict)
    attempts: int = _ATTEMPTS
    max_bytes: int | None = None
    """For a GET. A larger reply is not read to its end, and raises ReplyTooLargeError."""

    @property
    def target(self) -> str:
        return f"{self.path}?{_query_string(*self.query.items())}" if self.query else self.path


@lru_cache(maxsize=32)
def _query_string(*parameters: tuple[str, str]) -> str:
    """Nearly all requests have one of a few queries."""
    return urlencode(parameters)


class Transport:
    """Sends requests over a Connection as one identity. `count` is told the verb and status of every attempt."""

    def __init__(
        self,
        connection: Connection,
        count: Callable[[str, int], None] = lambda *_: None,
        limiter: Limiter | None = None,
    ) -> None:
        self._connection = connection
        self._count = count
        self._limiter = limiter or Limiter()
        self._identity = self._limiter.new_identity()
        self._impersonation: dict[str, str] = {}
        self._warned: set[str] = set()
        self._lock = threading.Lock()

    @property
    def host(self) -> str:
        return self._connection.host

    @property
    def limit(self) -> int:
        """How many requests this identity may have in flight at the moment."""
        return self._identity.limit.value

    def impersonating(self, user: str) -> "Transport":
        other = Transport(self._connection, self._count, self._limiter)
        other._impersonation = {"Impersonate-User": user}
        return other

    def elsewhere(self, kubeconfig: bytes, where: str, *, always_verifies: bool = False) -> "Transport":
        """Returns a Transport to the cluster of a kubeconfig from a Secret."""
        connection = self._connection.elsewhere(kubeconfig, where, always_verifies=always_verifies)
        return Transport(connection, self._count, self._limiter.for_another_cluster())

    def call(self, request: ApiRequest, ctx: Context, redact: Callable[[str, Json], str]) -> Json:
        """Returns the parsed reply and logs its warnings.

        `redact` is given each warning and the reply, since a warning may quote the object.
        """
        response = self.fetch(request, ctx)
        try:
            reply = orjson.loads(response.data)
        except orjson.JSONDecodeError:
            reply = None
        if not isinstance(reply, dict):
            raise ApiError(ApiStatus(502, f"the reply to {request.verb} {request.path} is not a JSON object"))
        for quoted in _WARNING.findall(response.headers.get("warning", "")):
            self._warn_once(redact(re.sub(r"\\(.)", r"\1", quoted), reply))
        return reply

    def fetch(self, request: ApiRequest, ctx: Context) -> Reply:
        """Returns a successful reply unparsed. Writes are retried too: a repeat is either refused or harmless."""
        body = None if request.body is None else encode(request.body)
        headers = {**request.headers, **self._impersonation}
        send = partial(self._connection.send, request.method, request.target, body, headers)
        if request.max_bytes is not None:
            send = partial(get_capped, self._connection, request.target, headers, request.max_bytes)
        reply = self._send_with_retries(request, ctx, partial(self._send_in_turn, send, ctx))
        if request.max_bytes is not None and len(reply.data) > request.max_bytes:
            raise ReplyTooLargeError(request.path, request.max_bytes, reply.data)
        return reply

    def stream(self, request: ApiRequest, ctx: Context, watch_timeout: float) -> urllib3.BaseHTTPResponse:
        """Opens a watch. A read from it fails after `watch_timeout` seconds of silence.

        It does not wait for the Limiter, since an open watch takes no seat on the server.
        """
        send = partial(self._connection.stream, request.target, {**request.headers, **self._impersonation})
        return self._send_with_retries(request, ctx, lambda: send(min(watch_timeout, ctx.remaining())))

    def _send_in_turn(self, send: Callable[[float], Reply], ctx: Context) -> Reply:
        seat, outcome = self._limiter.acquire(self._identity, ctx), Outcome.FAILED
        try:
            # The fence may have closed while the request waited.
            response = send(min(_REPLY_TIMEOUT, ctx.remaining()))
            if response.status == 429 and status_from(429, response.data).is_overload:
                outcome = Outcome.REFUSED
            elif response.status < 500:
                outcome = Outcome.SERVED
            return response
        finally:
            self._limiter.release(seat, outcome)

    def _send_with_retries(self, request: ApiRequest, ctx: Context, send: Callable[[], R]) -> R:
        reloaded, attempt = False, 0
        while True:
            attempt += 1
            try:
                response = send()
                failure = None if 200 <= response.status < 300 else response.data
            except (HTTPError, OSError) as error:
                self._count(request.verb, 0)
                ctx.remaining()  # If our own deadline cut the request short, that is the error to raise.
                # The kubeconfig's certificates are kept in temporary files, which a cleaner may have deleted.
                if not reloaded and _lacks_a_file(error):
                    self._connection.reload()
                    reloaded = True
                    continue
                self._raise_unless_retried(error, request, attempt)
                ctx.pause(_back_off(attempt))
                continue
            self._count(request.verb, response.status)
            if is_audited := "audit-id" in response.headers:
                self._connection.has_sent_audit_id = True
            if failure is None:
                return response
            if response.status == 401:
                if reloaded:
                    raise UnreachableError(f"{self.host} rejected our credentials", reason=Reason.UNAUTHORIZED)
                self._connection.reload()
                reloaded = True
                continue
            api_status = status_from(response.status, self._connection.without_token(failure))
            # A load balancer that has lost its route answers 404 too, and that must not pass for an object's absence.
            if response.status == 404 and self._connection.has_sent_audit_id and not (is_audited or is_status(failure)):
                api_status = ApiStatus(502, f"something in front of {self.host} answered 404")
            allowed = _ATTEMPTS_WHEN_THROTTLED if response.status == 429 else request.attempts
            # A silent webhook is not retried: each attempt would wait out its timeout, with nothing reported meanwhile.
            if not api_status.is_transient or attempt >= allowed or api_status.by_silent_webhook:
                raise ApiError(api_status, was_resent=attempt > 1)
            asked = response.headers.get("retry-after", "")
            pause = min(int(asked) if asked.isdecimal() else 0, _LONGEST_PAUSE) + _back_off(attempt)
            # Retry-After grows with all that a priority level refuses, and can be longer than the Lease lasts.
            ctx.pause(min(pause, _LONGEST_URGENT_PAUSE) if ctx.is_urgent else pause)

    def _raise_unless_retried(self, error: Exception, request: ApiRequest, attempt: int) -> None:
        """Decides about an attempt that got no reply, and returns only if it should be repeated."""
        cause = _describe(error)
        if isinstance(error, ConnectTimeoutError | ProxyError) or "certificate" in cause.lower():
            if attempt >= min(3, request.attempts) or type(error) is ConnectTimeoutError:
                raise UnreachableError(f"cannot reach the cluster at {self.host}: {cause}") from None
        elif attempt >= (2 if isinstance(error, ReadTimeoutError) else request.attempts):
            raise ApiError(ApiStatus(0, f"no reply from {self.host}: {cause}")) from None

    def _warn_once(self, text: str) -> None:
        with self._lock:
            if text in self._warned:
                return
            if len(self._warned) >= _WARNINGS_REMEMBERED:
                self._warned.clear()
            self._warned.add(text)
        log.warning("warning from Kubernetes", warning=shorten(text))


def _back_off(attempt: int) -> float:
    return min(0.05 * 2.0 ** (attempt - 1), 5.0) * random.uniform(0.5, 1.5)


def _lacks_a_file(error: Exception) -> bool:
    return any(isinstance(cause, FileNotFoundError) for cause in (error, *error.args))


def _describe(error: BaseException) -> str:
    if type(error) in (ConnectTimeoutError, ReadTimeoutError):
        return "timed out"
    if isinstance(error, SSLError):
        return str(error)
    inner = error.__cause__ or next((arg for arg in error.args if isinstance(arg, Exception)), error)
    return getattr(inner, "strerror", None) or str(inner) or type(inner).__name__
