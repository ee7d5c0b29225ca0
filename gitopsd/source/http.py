"""HTTP for sources: `download` gets one remote file, and `RepositoryClient` talks to a chart repository or a registry.

Both run under one deadline and raise SourceError. No message quotes a server's reply, a login or a URL's query.
"""

import contextlib
import re
import ssl
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple, TypeVar
from urllib.parse import urlencode, urljoin

from gitopsd import http_client
from gitopsd.core.errors import SourceError
from gitopsd.core.limits import MAX_FILE_BYTES, format_size
from gitopsd.core.reason import Reason
from gitopsd.core.syntax.duration import format_duration
from gitopsd.core.syntax.kustomize_url import check_allowed, displayed
from gitopsd.http_client import MAX_REDIRECTS, Response, TooLargeError, TooManyRedirectsError, TransferError, shown_url

T = TypeVar("T")


def download(url: str, timeout: float, allowed: Sequence[str]) -> bytes:
    """`allowed` holds the globs that must cover the URL, and every URL that it redirects to."""

    def failure(cause: str, reason: Reason = SourceError.reason) -> SourceError:
        return SourceError(f"cannot download {displayed(url)}: {cause}", reason=reason)

    def checked(address: str, subject: str) -> str:
        try:
            check_allowed(address, allowed)
        except ValueError as error:
            raise failure(f"{subject} {error}") from None
        return address

    def redirect(origin: str, location: str) -> str:
        address = urljoin(origin, location)
        return checked(address, f"it redirects to {displayed(address)}, which")

    client = http_client.Client(timeout)
    checked(url, "it")
    try:
        response = client.run("download", lambda: client.get(url, {}, redirect, limit=MAX_FILE_BYTES, decode=True))
    except TransferError as error:
        raise failure(error.strerror or f"the transfer failed ({error.kind})") from None
    except TimeoutError:
        raise failure(f"it took longer than {format_duration(timeout)}", Reason.TIMEOUT) from None
    except TooLargeError:
        raise failure(f"it is larger than the limit of {format_size(MAX_FILE_BYTES)}", Reason.LIMIT_EXCEEDED) from None
    except TooManyRedirectsError:
        raise failure(f"it redirects more than {MAX_REDIRECTS} times") from None
    except ValueError as error:
        raise failure(f"the transfer failed ({type(error).__name__})") from None
    if response.status != 200:
        raise failure(f"the server answered with status {response.status}")
    return response.body


@dataclass(frozen=True, repr=False)
class Login:
    """What a repository may be shown. Each part may be empty, and only a registry takes the tokens."""

    basic: str = ""
    """A user name and password, as the value of an Authorization header."""
    identity_token: str = ""
    """An OAuth 2 refresh token, which the registry's token service exchanges for a bearer token."""
    registry_token: str = ""
    """A bearer token for the registry itself."""


def is_token(value: object) -> bool:
    """Whether the value is text that can be sent in a header."""
    return isinstance(value, str) and re.fullmatch(r"[!-~]+", value) is not None


class Tls(NamedTuple):
    """A repository's own TLS settings. None stands for the system's."""

    home: ssl.SSLContext | None
    """For the repository's origin, which alone is shown the client certificate."""
    elsewhere: ssl.SSLContext | None


class NoTlsError(SourceError):
    """The server answered, but not with TLS."""


class NoAnswerError(SourceError):
    """The connection was refused, or broke off."""


class RepositoryClient:
    """Makes the requests of one fetch from a chart repository or a registry. Make them inside `run`."""

    def __init__(self, repository: str, tls: Tls, timeout: float, proxy: str = "") -> None:
        home = origin_of(repository.replace("oci://", "https://", 1))
        self.tls = tls
        self._timeout = timeout
        self._client = http_client.Client(
            timeout, lambda url: tls.home if origin_of(url) == home else tls.elsewhere, proxy
        )

    def run(self, work: Callable[[], T]) -> T:
        """Runs `work` until the deadline at most, and then closes the connections."""
        try:
            return self._client.run("chart-fetch", work)
        except TimeoutError:
            message = f"it was not fetched within {format_duration(round(self._timeout, 1))}"
            raise SourceError(message, reason=Reason.TIMEOUT) from None

    def get(self, url: str, *, limit: int, authorization: str = "", headers: Mapping[str, str] = {}) -> Response:
        """`authorization` is sent to the origin of `url` only. The response has a body only if its status is 200."""
        origin_of(url)  # Raises for a link that is not HTTP.
        if authorization:
            headers = {**headers, "Authorization": authorization}
        with _as_source_errors(limit):
            # An archive may be labelled as gzip-encoded, and must still arrive as it is.
            return self._client.get(url, headers, _redirect, limit=limit, decode="Accept-Encoding" in headers)

    def head(self, url: str, *, authorization: str, headers: Mapping[str, str]) -> Response:
        """Follows no redirect."""
        return self._send("HEAD", url, {**headers, "Authorization": authorization} if authorization else headers)

    def post(self, url: str, form: Mapping[str, str], *, limit: int) -> Response:
        """Follows no redirect, since the form may hold a credential."""
        headers = {"Content-Type": "application/x-www-form-urlencoded"}
        return self._send("POST", url, headers, urlencode(form).encode(), limit)

    def seconds_left(self) -> float:
        """Raises TimeoutError if there are none, which lets long work inside `run` stop."""
        return self._client.seconds_left()

    def _send(
        self, method: str, url: str, headers: Mapping[str, str], content: bytes | None = None, limit: int = 0
    ) -> Response:
        with _as_source_errors(limit):
            try:
                decode = method != "HEAD"
                return self._client.request(
                    method, url, headers, content=content, limit=limit, decode=decode, skip_error_body=True
                )
            except TransferError:
                self.seconds_left()  # A socket that timed out at the deadline is reported as a timeout.
                raise


def body_of(response: Response) -> bytes:
    """Raises SourceError unless the status is 200."""
    if response.status in (401, 403):
        message = f"{shown_url(response.url)} refused access ({response.status}); check the name and secretRef"
        raise SourceError(message, reason=Reason.AUTHENTICATION_FAILED)
    if response.status != 200:
        raise SourceError(f"{shown_url(response.url)} answered {response.status}")
    return response.body


def origin_of(url: str) -> http_client.Origin:
    try:
        return http_client.origin_of(url)
    except ValueError:
        raise SourceError("a link is not an http:// or https:// URL") from None


def resolved(base: str, link: str) -> str:
    try:
        return urljoin(base, link)
    except ValueError:
        raise SourceError("the repository gave a link that is not a URL") from None


def is_loopback(host: str) -> bool:
    return host in ("localhost", "[::1]") or (host.startswith("127.") and host.replace(".", "").isdecimal())


def _redirect(url: str, location: str) -> str:
    target = resolved(url, location)
    if (origin_of(url).scheme, origin_of(target).scheme) == ("https", "http"):
        raise SourceError(f"{shown_url(url)} redirects to plain HTTP")
    return target


@contextlib.contextmanager
def _as_source_errors(limit: int) -> Iterator[None]:
    try:
        yield
    except TooLargeError as error:
        message = f"{shown_url(error.args[0])} is larger than the limit of {format_size(limit)}"
        raise SourceError(message, reason=Reason.LIMIT_EXCEEDED) from None
    except TooManyRedirectsError as error:
        raise SourceError(f"{shown_url(error.args[0])} redirects more than {MAX_REDIRECTS} times") from None
    except TransferError as error:
        raise _explained(error) from None


def _explained(error: TransferError) -> SourceError:
    url, cause = shown_url(error.url), error.os_error
    if isinstance(cause, ssl.SSLCertVerificationError):
        return SourceError(f"{url}: {cause.verify_message}; give the CA as ca.crt in certSecretRef")
    if isinstance(cause, ssl.SSLError):
        kind = NoTlsError if cause.reason in ("WRONG_VERSION_NUMBER", "RECORD_LAYER_FAILURE") else SourceError
        return kind(f"{url}: TLS failed: {str(cause.reason).replace('_', ' ').lower()}")
    return NoAnswerError(f"cannot fetch {url}: {error.strerror or 'the connection broke off'}")
