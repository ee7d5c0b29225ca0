"""Single files from HTTP servers."""

import contextlib
import threading
import time
import urllib.request
from collections.abc import Sequence
from concurrent.futures import Future
from urllib.parse import unquote, urljoin

import urllib3

from gitopsd.core.errors import SourceError
from gitopsd.core.limits import MAX_FILE_BYTES, format_size
from gitopsd.core.reason import Reason
from gitopsd.core.syntax.duration import format_duration
from gitopsd.core.syntax.kustomize_url import check_allowed, displayed

_MOST_REDIRECTS = 10


def download(url: str, timeout: float, allowed: Sequence[str]) -> bytes:
    """`allowed` holds the globs that must cover the address, and each one that it redirects to."""
    result: Future[bytes] = Future()

    def work() -> None:
        try:
            result.set_result(_follow(url, deadline, allowed))
        except BaseException as error:
            result.set_exception(error)

    # A socket's timeout covers neither a name look-up nor headers that trickle in.
    deadline = time.monotonic() + timeout
    threading.Thread(target=work, name="download", daemon=True).start()
    try:
        return result.result(timeout)
    except (TimeoutError, urllib3.exceptions.ReadTimeoutError):
        message = f"cannot download {displayed(url)}: it took longer than {format_duration(timeout)}"
        raise SourceError(message, reason=Reason.TIMEOUT) from None
    except SourceError as error:
        raise SourceError(f"cannot download {displayed(url)}: {error.message}", reason=error.reason) from None
    except (urllib3.exceptions.HTTPError, OSError, ValueError) as error:
        raise SourceError(f"cannot download {displayed(url)}: {_cause(error)}") from None


def _follow(url: str, deadline: float, allowed: Sequence[str]) -> bytes:
    for hop in range(_MOST_REDIRECTS + 1):
        try:
            check_allowed(url, allowed)
        except ValueError as error:
            raise SourceError(f"it redirects to {displayed(url)}, which {error}" if hop else f"it {error}") from None
        with _pool(url) as pool:
            reply = pool.request(
                "GET", url, preload_content=False, redirect=False, retries=False, timeout=_left(deadline)
            )
            with contextlib.closing(reply):
                if not (location := reply.get_redirect_location()):
                    return _body(reply, deadline)
        url = urljoin(url, location)
    raise SourceError(f"it redirects more than {_MOST_REDIRECTS} times")


def _body(reply: urllib3.BaseHTTPResponse, deadline: float) -> bytes:
    if reply.status != 200:
        raise SourceError(f"the server answered with status {reply.status}")
    body = bytearray()
    while chunk := reply.read1(1 << 16):
        _left(deadline)
        body += chunk
        if len(body) > MAX_FILE_BYTES:
            raise SourceError(
                f"it is larger than the limit of {format_size(MAX_FILE_BYTES)}", reason=Reason.LIMIT_EXCEEDED
            )
    return bytes(body)


def _left(deadline: float) -> float:
    if (left := deadline - time.monotonic()) <= 0:
        raise TimeoutError
    return left


def _pool(url: str) -> urllib3.PoolManager:
    address, proxies = urllib3.util.parse_url(url), urllib.request.getproxies_environment()
    proxy = proxies.get(address.scheme or "")
    if not proxy or urllib.request.proxy_bypass(address.netloc or ""):
        return urllib3.PoolManager()
    via = urllib3.util.parse_url(proxy if "://" in proxy else f"http://{proxy}")
    login = urllib3.make_headers(proxy_basic_auth=unquote(via.auth)) if via.auth else None
    return urllib3.ProxyManager(via._replace(auth=None).url, proxy_headers=login)


def _cause(error: BaseException) -> str:
    """urllib3's own text can quote a proxy's password or a redirect's signature."""
    inner: BaseException | None = error
    while inner is not None:
        if isinstance(inner, OSError) and inner.strerror:
            return inner.strerror
        inner = inner.__cause__ or inner.__context__
    return f"the transfer failed ({type(error).__name__})"
