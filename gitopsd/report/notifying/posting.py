"""Sends one notification over HTTP. No error quotes the address or the reply, as either may hold a credential."""

import base64
import contextlib
import json
import ssl
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import cache

from gitopsd.core.objects.identity import Json
from gitopsd.core.syntax.rate_limit import RateLimit, rate_limit_in

_TRANSIENT_STATUSES = (408, 409, 425, 429)
_trust = cache(ssl.create_default_context)


@dataclass(frozen=True)
class Receiver:
    """Where a Notifier delivers to, and with which credentials."""

    address: str = field(repr=False)
    token: str = field(repr=False)
    metadata: Mapping[str, str]
    channel: str = field(default="", repr=False)
    sender_name: str = ""
    login: tuple[str, str] | None = field(default=None, repr=False)
    """A user name and a password."""
    headers: Mapping[str, str] = field(default_factory=dict, repr=False)
    proxy: str | None = field(default=None, repr=False)
    tls: ssl.SSLContext | None = None
    timeout: float = 10.0
    status_name: Callable[[Json], str] | None = None
    """Names a commit status, given the event's document. None stands for the default name."""

    def needed_token(self) -> str:
        if not self.token:
            raise DeliveryError("the Secret has no key token")
        return self.token

    def bearer(self) -> dict[str, str]:
        """Returns the header for the token, if there is one."""
        return {"Authorization": f"Bearer {self.token}"} if self.token else {}

    def basic(self) -> dict[str, str]:
        """Returns the header for the login, if there is one."""
        if self.login is None:
            return {}
        return {"Authorization": "Basic " + base64.b64encode(":".join(self.login).encode()).decode()}


class DeliveryError(Exception):
    """`may_pass` says that a later attempt may succeed, and `rate_limit` that the receiver asked us to wait."""

    def __init__(self, problem: str, *, may_pass: bool = True, rate_limit: RateLimit | None = None) -> None:
        super().__init__(problem)
        self.may_pass, self.rate_limit = may_pass, rate_limit


def encoded(payload: object) -> bytes:
    """Encodes JSON and replaces lone surrogates. A commit's text can hold them, and strict parsers refuse them."""
    return json.dumps(payload, ensure_ascii=False, separators=(",", ":")).encode(errors="replace")


def post(
    receiver: Receiver,
    url: str,
    body: bytes,
    headers: Mapping[str, str],
    *,
    method: str = "POST",
    harmless: bytes = b"",
    reads_reply: bool = False,
) -> bytes:
    """Raises DeliveryError unless the receiver accepts. A 400 whose text contains `harmless` counts as accepted.

    With `reads_reply`, it returns the reply's first bytes.
    This uses httpx's own client, so a login in the URL is sent as basic authentication.
    """
    from gitopsd.http_client import USER_AGENT, UnusableProxyError, httpx, proxy_for

    try:
        sent = httpx.Headers({"Content-Type": "application/json", "User-Agent": USER_AGENT})
        for name, value in headers.items():
            sent[name] = value
        proxy = receiver.proxy or proxy_for(url, or_all_proxy=True)
        trust = receiver.tls or _trust()
        with (
            httpx.Client(verify=trust, timeout=receiver.timeout, proxy=proxy, trust_env=False) as client,
            client.stream(method, url, content=body, headers=sent) as reply,
        ):
            status, said = reply.status_code, b""
            if reads_reply or not reply.is_success:
                with contextlib.suppress(httpx.HTTPError):  # The status and the headers count even without the text.
                    said = next(reply.iter_bytes(1024), b"")
            if reply.is_success:
                return said
    except httpx.HTTPError as error:
        cause = ": its certificate is not trusted" if "CERTIFICATE_VERIFY_FAILED" in str(error) else ""
        raise DeliveryError(f"no answer from the receiver ({type(error).__name__}){cause}") from None
    except UnusableProxyError as error:
        raise DeliveryError(f"cannot reach the receiver: {error}") from None
    except (httpx.InvalidURL, UnicodeError):
        raise DeliveryError("the address or the token has a character that HTTP does not allow") from None
    if harmless and status == 400 and harmless in said:
        return said
    if rate_limit := rate_limit_in(status, reply.headers, said, time.time()):
        raise DeliveryError(f"the receiver answered {status}, and asks us to wait", rate_limit=rate_limit)
    raise DeliveryError(
        f"the receiver answered {status}" + ("; redirects are not followed" if 300 <= status < 400 else ""),
        may_pass=status >= 500 or status in _TRANSIENT_STATUSES,
    )
