"""Sends one notification over HTTP. No error quotes the address or the reply, as either may hold a credential."""

import json
import ssl
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cache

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
    """`may_pass` says that a later attempt may succeed. `retry_after` is the wait in seconds that the receiver asked
    for.
    """

    def __init__(self, problem: str, *, may_pass: bool = True, retry_after: float = 0) -> None:
        super().__init__(problem)
        self.may_pass, self.retry_after = may_pass, retry_after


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
            status = reply.status_code
            if reply.is_success or (harmless and status == 400 and harmless in next(reply.iter_bytes(1024), b"")):
                return
    except httpx.HTTPError as error:
        cause = ": its certificate is not trusted" if "CERTIFICATE_VERIFY_FAILED" in str(error) else ""
        raise DeliveryError(f"no answer from the receiver ({type(error).__name__}){cause}") from None
    except UnusableProxyError as error:
        raise DeliveryError(f"cannot reach the receiver: {error}") from None
    except (httpx.InvalidURL, UnicodeError):
        raise DeliveryError("the address or the token has a character that HTTP does not allow") from None
    retry_after = reply.headers.get("Retry-After", "")
    is_rate_limited = status == 403 and bool(retry_after or reply.headers.get("X-RateLimit-Remaining") == "0")
    raise DeliveryError(
        f"the receiver answered {status}" + ("; redirects are not followed" if 300 <= status < 400 else ""),
        may_pass=status >= 500 or status in _TRANSIENT_STATUSES or is_rate_limited,
        retry_after=float(retry_after) if retry_after.isdecimal() else 0,
    )
