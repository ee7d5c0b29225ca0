"""Gets installation tokens for a GitHub App, with which git then logs in."""

import base64
import json
import re
import ssl
import time
from collections.abc import Mapping
from datetime import UTC, datetime
from typing import Any, NamedTuple

from cryptography.exceptions import UnsupportedAlgorithm
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import padding, rsa

from gitopsd import http_client
from gitopsd.core.errors import SourceError
from gitopsd.core.syntax.rate_limit import RateLimit, rate_limit_in
from gitopsd.source.git.git_program import Deadline

_DEFAULT_API = "https://api.github.com"
_RENEW_SECONDS = 300
_MAX_REPLY = 16 << 20  # It may list every repository of the installation.


class Token(NamedTuple):
    """An installation token. Its repr leaves the value out."""

    value: str
    expires_at: float

    def is_fresh(self) -> bool:
        """A token stops being fresh five minutes before it expires."""
        return time.time() < self.expires_at - _RENEW_SECONDS

    def __repr__(self) -> str:
        return "Token()"


class _RateLimitedError(SourceError):
    def __init__(self, message: str, limit: RateLimit) -> None:
        super().__init__(message)
        self.limit = limit


class Tokens:
    """Keeps the token of one Secret, and leaves the API alone while it limits us, or GitHub may ban the App."""

    def __init__(self, secret: Mapping[str, bytes]) -> None:
        self.secret = secret
        self._token: Token | None = None
        self._pause, self._paused_until, self._refusal = 0.0, 0.0, ""

    def current(self, deadline: Deadline, proxy: str = "") -> str:
        """Raises as `new_token` does. During a rate limit, the old token serves until it expires."""
        token = self._token
        if (token is None or not token.is_fresh()) and time.time() >= self._paused_until:
            try:
                token = self._token = new_token(self.secret, deadline, proxy)
            except _RateLimitedError as error:
                self._pause = error.limit.pause(self._pause)
                self._paused_until, self._refusal = time.time() + self._pause, error.message
            else:
                self._pause = 0.0
                return token.value
        if token is None or time.time() >= token.expires_at:
            until = datetime.fromtimestamp(self._paused_until, UTC)
            raise SourceError(f"{self._refusal}; it is not asked again before {until:%H:%M:%S} UTC")
        return token.value

    def forget(self) -> None:
        self._token = None


def new_token(secret: Mapping[str, bytes], deadline: Deadline, proxy: str = "") -> Token:
    """Raises ValueError for a fault in the Secret, and SourceError if the API gives no token."""
    app, installation, owner, api = (
        secret.get(f"githubApp{key}", b"").decode(errors="replace").strip()
        for key in ("ID", "InstallationID", "InstallationOwner", "BaseURL")
    )
    if not app:
        raise ValueError("githubAppID is missing")
    if not (re.fullmatch(r"[0-9]+", installation) if installation else re.fullmatch(r"[\w-]+", owner, re.ASCII)):
        raise ValueError("it needs a number in githubAppInstallationID, or an account in githubAppInstallationOwner")
    if api and not re.fullmatch(r"https?://[\w.:\[\]-]+(/[\w./-]*)?", api, re.ASCII):
        raise ValueError("githubAppBaseURL must be a URL like https://github.example.com/api/v3")
    api = (api or _DEFAULT_API).rstrip("/")
    jwt, tls = _jwt(app, secret), _tls(secret.get("ca.crt", b""))
    client = http_client.Client(deadline.left(api), lambda _: tls, proxy)
    try:
        with client:
            if not installation:
                installation = str(int(_call(client, "GET", api, f"/users/{owner}/installation", jwt)["id"]))
            reply = _call(client, "POST", api, f"/app/installations/{installation}/access_tokens", jwt)
        if re.fullmatch(r"[!-~]+", reply["token"]):
            return Token(reply["token"], datetime.fromisoformat(reply["expires_at"]).timestamp())
    except TimeoutError:
        raise deadline.missed(api) from None
    except (KeyError, TypeError, ValueError, http_client.TooLargeError):
        pass
    raise _failure(api, "its reply is not what GitHub's API sends")


def _jwt(app: str, secret: Mapping[str, bytes]) -> str:
    """Signs the short-lived token with which the App proves who it is."""
    try:
        key = serialization.load_pem_private_key(secret.get("githubAppPrivateKey", b""), None)
    except (ValueError, TypeError, UnsupportedAlgorithm):
        key = None
    if not isinstance(key, rsa.RSAPrivateKey):
        raise ValueError("githubAppPrivateKey must be an RSA private key in PEM form")

    def encode(data: bytes) -> bytes:
        return base64.urlsafe_b64encode(data).rstrip(b"=")

    # GitHub allows ten minutes; a minute is given away at each end for clocks that differ.
    now = int(time.time())
    parts = ({"alg": "RS256", "typ": "JWT"}, {"iat": now - 60, "exp": now + 540, "iss": app})
    signed = b".".join(encode(json.dumps(part).encode()) for part in parts)
    return (signed + b"." + encode(key.sign(signed, padding.PKCS1v15(), hashes.SHA256()))).decode()


def _tls(authority: bytes) -> ssl.SSLContext:
    context = ssl.create_default_context()
    if authority:
        try:
            context.load_verify_locations(cadata=authority.decode("ascii", "ignore"))
        except ssl.SSLError:
            raise ValueError("ca.crt holds no valid certificate") from None
    return context


def _call(client: http_client.Client, method: str, api: str, path: str, jwt: str) -> Any:
    """Follows no redirect, which would take the JWT elsewhere."""
    headers = {"Authorization": f"Bearer {jwt}", "Accept": "application/vnd.github+json"}
    try:
        response = client.request(method, api + path, headers, limit=_MAX_REPLY, decode=False)
    except http_client.TransferError as error:
        raise _failure(api, "its reply is not HTTP" if error.is_garbled else str(error)) from None
    if response.status >= 300:
        said = re.search(r'"message":\s*"([ !#-~]{1,200})', response.body.decode("latin-1").replace(jwt, "***"))
        failure = _failure(api, f"HTTP {response.status}" + (f": {said[1]}" if said else ""))
        limit = rate_limit_in(response.status, response.headers, response.body, time.time())
        raise _RateLimitedError(failure.message, limit) if limit else failure
    return json.loads(response.body)


def _failure(api: str, cause: str) -> SourceError:
    return SourceError(f"{api} gave no token for the GitHub App: {cause}")
