"""Sends one notification over HTTP. No error quotes the address or the reply, as either may hold a credential."""

import contextlib
import json
import ssl
import time
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cache

from gitopsd.core.syntax.rate_limit import RateLimit, rate_limit_in

TIMEOUT = 10.0
_TRANSIENT_STATUSES = (408, 409, 425, 429)
_trust = cache(ssl.create_default_context)


@dataclass(frozen=True)
class Receiver:
    """Where a Notifier delivers to, and with which token."""

    address: str = field(repr=False)
    token: str = field(repr=False)
    metadata: Mapping[str, str]


class DeliveryError(Exception):
    """`may_pass` says that a later attempt may succeed, and `rate_limit` that the receiver asked us to wait."""

    def __init__(self, problem: str, *, may_pass: bool = True, rate_limit: RateLimit | None = None) -> None:
        super().__init__(problem)
        self.may_pass, self.rate_limit = may_pass, rate_limit


def encoded(payload: object) -> bytes:
    """Encodes JSON and replaces lone surrogates. A commit's text can hold them, and strict parsers refuse them."""
    return json.dumps(payload, ensure_ascii=False, separators=(",", ":")).encode(errors="replace")


def post(url: str, body: bytes, headers: Mapping[str, str], *, harmless: bytes = b"") -> None:
    """Raises DeliveryError unless the receiver accepts. A 400 whose text contains `harmless` counts as accepted.

    This uses httpx's own client, so a login in the URL is sent as basic authentication.
    """
    from gitopsd.http_client import USER_AGENT, UnusableProxyError, httpx, proxy_for

    headers = {"Content-Type": "application/json", "User-Agent": USER_AGENT, **headers}
    try:
        proxy = proxy_for(url, or_all_proxy=True)
        with (
            httpx.Client(verify=_trust(), timeout=TIMEOUT, proxy=proxy, trust_env=False) as client,
            client.stream("POST", url, content=body, headers=headers) as reply,
        ):
            if reply.is_success:
                return
            status, said = reply.status_code, b""
            with contextlib.suppress(httpx.HTTPError):  # The status and the headers count even without the text.
                said = next(reply.iter_bytes(1024), b"")
    except httpx.HTTPError as error:
        cause = ": its certificate is not trusted" if "CERTIFICATE_VERIFY_FAILED" in str(error) else ""
        raise DeliveryError(f"no answer from the receiver ({type(error).__name__}){cause}") from None
    except UnusableProxyError as error:
        raise DeliveryError(f"cannot reach the receiver: {error}") from None
    except (httpx.InvalidURL, UnicodeError):
        raise DeliveryError("the address or the token has a character that HTTP does not allow") from None
    if harmless and status == 400 and harmless in said:
        return
    if rate_limit := rate_limit_in(status, reply.headers, said, time.time()):
        raise DeliveryError(f"the receiver answered {status}, and asks us to wait", rate_limit=rate_limit)
    raise DeliveryError(
        f"the receiver answered {status}" + ("; redirects are not followed" if 300 <= status < 400 else ""),
        may_pass=status >= 500 or status in _TRANSIENT_STATUSES,
    )
