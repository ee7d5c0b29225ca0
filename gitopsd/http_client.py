"""The HTTP client for everything that is not Kubernetes, built on httpx.

`Client` holds the rules that downloads, chart repositories, registries, GitHub's API and the command line share:
proxies, TLS, the deadline, the size limit, and redirects that never carry credentials to another origin. Each caller
words its own errors. Notifiers and forwarding need httpx's own clients, and take `httpx` from here.

Import this module only where a request is about to be made, so that a process which makes none never loads httpx.
"""

import gzip
import io
import logging
import math
import os
import ssl
import sys
import threading
import time
import zlib
from collections.abc import Callable, Mapping
from concurrent.futures import Future
from typing import NamedTuple, Self, TypeVar
from urllib.parse import urlsplit

from gitopsd import __version__
from gitopsd.core.syntax import proxy_variables

# httpx would load its own command line, and with it rich and pygments: 60 ms and 5 MiB. It does without when that
# import fails. If a release renames the module, this line has no effect and only the saving is lost.
sys.modules.setdefault("httpx._main", None)  # type: ignore[arg-type]

import httpx as httpx  # noqa: E402

# Below the level of a warning they log each URL, and a URL may hold a credential.
for _library in ("httpx", "httpcore"):
    logging.getLogger(_library).setLevel(logging.WARNING)

USER_AGENT = f"gitopsd/{__version__}"
MAX_REDIRECTS = 10
_MAX_ENCODINGS = 5
_DEFAULT_PORTS = {"http": 80, "https": 443}
T = TypeVar("T")


class Origin(NamedTuple):
    scheme: str
    host: str
    """An IPv6 address keeps its brackets."""
    port: int


class Response(NamedTuple):
    url: str
    """The URL that answered, which after redirects is not the one that was asked for."""
    status: int
    headers: Mapping[str, str]
    body: bytes


class TransferError(Exception):
    """A request got no complete reply. Only `strerror` and `kind` are sure to quote neither the server nor a URL."""

    def __init__(self, url: str, error: Exception) -> None:
        # httpx's error is caused by httpcore's, whose argument is the error of the socket or the parser, or a text.
        cause = next(iter((error.__cause__ or error).args), None)
        is_protocol_error = isinstance(error, httpx.ProtocolError)
        self.url = url
        self.kind = "ProtocolError" if is_protocol_error else type(error).__name__
        self.os_error = cause if isinstance(cause, OSError) else None
        self.strerror = cause.strerror if isinstance(cause, OSError) else None
        if isinstance(error, UnusableProxyError):
            self.strerror = str(error)
        self.is_garbled = is_protocol_error and isinstance(cause, Exception)
        """The server sent something, but it is not valid HTTP."""
        if is_protocol_error and not self.is_garbled:
            super().__init__("Remote end closed connection without response")
        elif isinstance(error, httpx.ProxyError):
            super().__init__(f"Tunnel connection failed: {error}")
        else:
            super().__init__(str(error))


class UnusableProxyError(ValueError):
    """The message does not quote the proxy's URL, which may hold a password."""


class DecodeError(Exception):
    """A body is not in the Content-Encoding that the server declared."""


class TooLargeError(Exception):
    """A body is over the caller's limit. The argument is its URL."""


class TooManyRedirectsError(Exception):
    """The argument is the URL that was not asked for any more."""


def origin_of(url: str) -> Origin:
    """Raises ValueError unless the URL is http:// or https://. It is parsed just as it is for a request."""
    try:
        parsed = httpx.URL(url)
    except httpx.InvalidURL:
        raise ValueError("not a URL") from None
    # Unlike httpx, urlsplit raises ValueError for a port that is out of range.
    port = urlsplit(url).port
    if parsed.scheme not in _DEFAULT_PORTS or not parsed.raw_host or b"%20" in parsed.raw_host:
        raise ValueError("not an HTTP URL")
    host = parsed.raw_host.decode()
    return Origin(parsed.scheme, f"[{host}]" if ":" in host else host, port or _DEFAULT_PORTS[parsed.scheme])


def shown_url(url: str) -> str:
    """A valid URL without its login and its query, which is where a signed link has its secret."""
    path = httpx.URL(url).raw_path.decode().partition("?")[0]
    return f"{urlsplit(url).scheme}://{_authority(url)}{path}"


def proxy_for(url: str, *, or_all_proxy: bool = False) -> str | None:
    """The proxy that the environment names for a URL. Raises UnusableProxyError."""
    proxy = proxy_variables.proxy_for(url, os.environ, or_all_proxy=or_all_proxy)
    try:
        if proxy:
            origin_of(proxy)
    except ValueError:
        raise UnusableProxyError("its proxy must be an http:// or https:// URL") from None
    return proxy


def choose_proxies_for_requests() -> None:
    """Makes the requests package follow our rule for proxies. Apprise sends with it, and has no setting for them."""
    import requests.sessions

    def proxies(url: str, no_proxy: str | None = None) -> dict[str, str]:
        proxy = proxy_variables.proxy_for(url, os.environ, or_all_proxy=True)
        return {"all": proxy} if proxy else {}

    vars(requests.sessions)["get_environ_proxies"] = proxies


class Client:
    """Sends requests over one pool of connections for each origin. It never retries, and it keeps no cookies.

    All of its requests together get `seconds`, after which they raise TimeoutError. A client without that deadline must
    give each request a `timeout`. `tls_for` is given the first URL of each origin. Where it gives None, the connection
    trusts the system's certificate authorities. A `proxy` serves every request, whatever the environment says.
    """

    def __init__(
        self,
        seconds: float = math.inf,
        tls_for: Callable[[str], ssl.SSLContext | None] = lambda _: None,
        proxy: str = "",
    ) -> None:
        self._proxy = proxy
        self._deadline = time.monotonic() + seconds
        self._tls_for = tls_for
        self._pools: dict[Origin, httpx.HTTPTransport] = {}

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        for pool in self._pools.values():
            pool.close()

    def seconds_left(self) -> float:
        """Raises TimeoutError if there are none."""
        if (left := self._deadline - time.monotonic()) <= 0:
            raise TimeoutError
        return left

    def run(self, thread_name: str, work: Callable[[], T]) -> T:
        """Runs `work` in a thread, closes the client after it, and raises TimeoutError at the deadline.

        A socket's timeout alone covers neither a name look-up nor headers that trickle in.
        """
        result: Future[T] = Future()

        def attempt() -> None:
            with self:
                try:
                    result.set_result(work())
                except BaseException as error:
                    result.set_exception(error)

        threading.Thread(target=attempt, name=thread_name, daemon=True).start()
        return result.result(self.seconds_left())

    def request(
        self,
        method: str,
        url: str,
        headers: Mapping[str, str],
        *,
        content: bytes | None = None,
        limit: int = sys.maxsize - 1,
        decode: bool = True,
        skip_error_body: bool = False,
        timeout: httpx.Timeout | None = None,
    ) -> Response:
        """Sends one request and follows no redirect. `limit` applies to the body both before and after decoding."""
        headers = {"User-Agent": USER_AGENT, "Accept-Encoding": "identity", **headers}
        extensions = {"timeout": (timeout or httpx.Timeout(self.seconds_left())).as_dict()}
        try:
            request = httpx.Request(method, url, headers=headers, content=content, extensions=extensions)
            reply = self._pool(url).handle_request(request)
            try:
                body = b"" if skip_error_body and reply.status_code != 200 else self._read(url, reply, limit, decode)
            finally:
                reply.close()
        except (httpx.HTTPError, httpx.InvalidURL, DecodeError, ValueError) as error:
            raise TransferError(url, error) from None
        return Response(url, reply.status_code, reply.headers, body)

    def get(
        self, url: str, headers: Mapping[str, str], redirect: Callable[[str, str], str], *, limit: int, decode: bool
    ) -> Response:
        """Follows redirects, and drops Authorization for good at the first one that leaves the origin.

        `redirect` is given a URL and its Location header. It returns the next URL, or raises to refuse it.
        """
        headers = dict(headers)
        for _ in range(MAX_REDIRECTS + 1):
            try:
                response = self.request("GET", url, headers, limit=limit, decode=decode, skip_error_body=True)
            except TransferError:
                self.seconds_left()  # A socket that timed out at the deadline is reported as TimeoutError.
                raise
            if response.status not in (301, 302, 303, 307, 308) or not response.headers.get("Location"):
                return response
            url = redirect(url, response.headers["Location"])
            if "Authorization" in headers and origin_of(url) != origin_of(response.url):
                del headers["Authorization"]
        raise TooManyRedirectsError(url)

    def _read(self, url: str, reply: httpx.Response, limit: int, decode: bool) -> bytes:
        received = io.BytesIO()
        for chunk in reply.iter_raw():
            self.seconds_left()
            received.write(chunk)
            if received.tell() > limit:
                raise TooLargeError(url)
        body = received.getvalue()
        encodings = reply.headers.get_list("Content-Encoding", split_commas=True) if decode else []
        if len(encodings) > _MAX_ENCODINGS:
            raise DecodeError("the reply has too many encodings")
        for encoding in reversed(encodings):
            body = _decoded(body, encoding.lower(), limit + 1)
            if len(body) > limit:
                raise TooLargeError(url)
        return body

    def _pool(self, url: str) -> httpx.HTTPTransport:
        # These are transports, because an httpx.Client would keep cookies and send the login of a redirect's URL.
        origin = origin_of(url)
        if origin not in self._pools:
            proxy = None
            if address := self._proxy or proxy_for(url):
                proxy = httpx.Proxy(address, ssl_context=_system_trust() if origin_of(address)[0] == "https" else None)
            # Loading the authorities takes milliseconds, which plain HTTP is spared.
            verify = (self._tls_for(url) or _system_trust()) if origin.scheme == "https" else False
            self._pools[origin] = httpx.HTTPTransport(verify=verify, proxy=proxy)
        return self._pools[origin]


def _authority(url: str) -> str:
    return urlsplit(url).netloc.rpartition("@")[2].lower()


def _system_trust() -> ssl.SSLContext:
    """httpx by itself would trust certifi's list, and not the machine's."""
    context = ssl.create_default_context()
    context.hostname_checks_common_name = False
    return context


def _decoded(body: bytes, encoding: str, most: int) -> bytes:
    """Gives at most `most` bytes. httpx's decoders have no bound, so a small reply could fill our memory."""
    try:
        if encoding in ("gzip", "x-gzip"):
            decoded = io.BytesIO()
            with gzip.GzipFile(fileobj=io.BytesIO(body)) as file:
                while chunk := file.read(min(1 << 16, most - decoded.tell())):
                    decoded.write(chunk)
            return decoded.getvalue()
        if encoding == "deflate" and body:
            has_zlib_header = body[0] & 0x0F == zlib.DEFLATED  # Some servers leave it out.
            return zlib.decompressobj(zlib.MAX_WBITS if has_zlib_header else -zlib.MAX_WBITS).decompress(body, most)
    except (OSError, EOFError, zlib.error) as error:
        raise DecodeError(str(error)) from None
    return body
