"""GET requests to one chart repository, under one deadline. Credentials go only to the origin that they are for."""

import ssl
import threading
import time
import urllib.request
from collections.abc import Callable, Mapping
from concurrent.futures import Future
from typing import NamedTuple, TypeVar
from urllib.parse import unquote, urljoin

import urllib3
from urllib3.exceptions import HTTPError
from urllib3.util import Url, make_headers, parse_url

from gitopsd import __version__
from gitopsd.core.errors import SourceError
from gitopsd.core.limits import format_size
from gitopsd.core.reason import Reason
from gitopsd.core.syntax.duration import format_duration
from gitopsd.source.helm.access import Tls

_MOST_REDIRECTS = 10
_PORTS = {"http": 80, "https": 443}
Origin = tuple[str, str, int]
T = TypeVar("T")


class NoTlsError(SourceError):
    """The server answered, but not with TLS."""


class Answer(NamedTuple):
    url: str
    """After redirects."""
    status: int
    headers: Mapping[str, str]
    body: bytes

    def content(self) -> bytes:
        """Never quotes the server, which may echo the credentials."""
        if self.status == 200:
            return self.body
        if self.status in (401, 403):
            message = f"{shown_url(self.url)} refused access ({self.status}); check the name and secretRef"
            raise SourceError(message, reason=Reason.AUTHENTICATION_FAILED)
        raise SourceError(f"{shown_url(self.url)} answered {self.status}")


def origin_of(url: str) -> Origin:
    parts = _parsed(url)
    return parts.scheme or "", parts.host or "", parts.port or _PORTS[parts.scheme or ""]


def shown_url(url: str) -> str:
    """A signed link has its secret in the query."""
    return _parsed(url)._replace(auth=None, query=None, fragment=None).url


def resolved(base: str, reference: str) -> str:
    try:
        return urljoin(base, reference)
    except ValueError:
        raise SourceError("the repository gave a link that is not a URL") from None


class Client:
    def __init__(self, repository: str, tls: Tls, timeout: float) -> None:
        self.tls = tls
        self._home = origin_of(repository.replace("oci://", "https://", 1))
        self._timeout, self._deadline = timeout, time.monotonic() + timeout
        self._pools: dict[Origin, urllib3.PoolManager] = {}

    def get(self, url: str, *, limit: int, authorization: str = "", headers: Mapping[str, str] | None = None) -> Answer:
        """`authorization` is for the origin of `url`, and is dropped for good at the first redirect that leaves it."""
        for _ in range(_MOST_REDIRECTS + 1):
            sent = {"User-Agent": f"gitopsd/{__version__}", **(headers or {})}
            answer = self._once(url, sent | ({"Authorization": authorization} if authorization else {}), limit)
            if answer.status not in (301, 302, 303, 307, 308) or "Location" not in answer.headers:
                return answer
            here, url = origin_of(url), resolved(url, answer.headers["Location"])
            if (here[0], origin_of(url)[0]) == ("https", "http"):
                raise SourceError(f"{shown_url(answer.url)} redirects to plain HTTP")
            if origin_of(url) != here:
                authorization = ""
        raise SourceError(f"{shown_url(url)} redirects more than {_MOST_REDIRECTS} times")

    def run(self, work: Callable[[], T]) -> T:
        """In a thread, since a socket's timeout covers neither a name look-up nor headers that trickle in."""
        result: Future[T] = Future()

        def attempt() -> None:
            try:
                result.set_result(work())
            except BaseException as error:
                result.set_exception(error)
            finally:
                for pool in self._pools.values():
                    pool.clear()

        threading.Thread(target=attempt, name="chart-fetch", daemon=True).start()
        try:
            return result.result(self.seconds_left())
        except TimeoutError:
            raise self._too_late() from None

    def seconds_left(self) -> float:
        if (left := self._deadline - time.monotonic()) <= 0:
            raise self._too_late()
        return left

    def _too_late(self) -> SourceError:
        return SourceError(
            f"it was not fetched within {format_duration(round(self._timeout, 1))}", reason=Reason.TIMEOUT
        )

    def _once(self, url: str, headers: Mapping[str, str], limit: int) -> Answer:
        timeout, body = urllib3.Timeout(total=self.seconds_left()), bytearray()
        # An archive may be labelled as gzip-encoded, and must still arrive as it is.
        decode = "Accept-Encoding" in headers
        try:
            with self._pool(url).request(
                "GET", url, headers=headers, timeout=timeout, retries=False, redirect=False, preload_content=False
            ) as response:
                while response.status == 200 and (chunk := response.read1(1 << 16, decode_content=decode)):
                    self.seconds_left()
                    body += chunk
                    if len(body) > limit:
                        message = f"{shown_url(url)} is larger than the limit of {format_size(limit)}"
                        raise SourceError(message, reason=Reason.LIMIT_EXCEEDED)
                return Answer(url, response.status, response.headers, bytes(body))
        except (HTTPError, OSError) as error:
            self.seconds_left()
            raise _failure(url, error) from None

    def _pool(self, url: str) -> urllib3.PoolManager:
        scheme, host, _ = origin = origin_of(url)
        if origin not in self._pools:
            context = self.tls.at_home if origin == self._home else self.tls.elsewhere
            proxy = urllib.request.getproxies().get(scheme)
            if not proxy or is_loopback(host) or urllib.request.proxy_bypass(host):
                self._pools[origin] = urllib3.PoolManager(ssl_context=context)
            else:
                address = _parsed(proxy if "://" in proxy else f"http://{proxy}")
                login = make_headers(proxy_basic_auth=unquote(address.auth)) if address.auth else None
                self._pools[origin] = urllib3.ProxyManager(
                    address._replace(auth=None).url, proxy_headers=login, ssl_context=context
                )
        return self._pools[origin]


def is_loopback(host: str) -> bool:
    return host in ("localhost", "[::1]") or (host.startswith("127.") and host.replace(".", "").isdecimal())


def _parsed(url: str) -> Url:
    try:
        parts = parse_url(url)
    except HTTPError:
        parts = Url()
    if parts.scheme not in _PORTS or not parts.host:
        raise SourceError("a link is not an http:// or https:// URL")
    return parts


def _failure(url: str, error: Exception) -> SourceError:
    """urllib3's own messages quote the whole URL."""
    causes = (error, *error.args, error.__cause__, error.__context__)
    cause = next((found for found in causes if isinstance(found, OSError)), None)
    if isinstance(cause, ssl.SSLCertVerificationError):
        return SourceError(f"{shown_url(url)}: {cause.verify_message}; give the CA as ca.crt in certSecretRef")
    if isinstance(cause, ssl.SSLError):
        kind = NoTlsError if cause.reason in ("WRONG_VERSION_NUMBER", "RECORD_LAYER_FAILURE") else SourceError
        return kind(f"{shown_url(url)}: TLS failed: {str(cause.reason).replace('_', ' ').lower()}")
    return SourceError(f"cannot fetch {shown_url(url)}: {(cause and cause.strerror) or 'the connection broke off'}")
