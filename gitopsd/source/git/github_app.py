"""Installation tokens of a GitHub App, each replaced shortly before it expires."""

import base64
import http.client
import json
import re
import ssl
import time
import urllib.error
import urllib.request
from collections.abc import Mapping
from datetime import datetime
from typing import Any, NamedTuple

from cryptography.exceptions import UnsupportedAlgorithm
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import padding, rsa

from gitopsd import __version__
from gitopsd.core.errors import SourceError
from gitopsd.source.git.git_program import Deadline

_DEFAULT_API = "https://api.github.com"
_RENEW_SECONDS = 300
_MAX_REPLY = 16 << 20  # It may list every repository of the installation.


class Token(NamedTuple):
    value: str
    expires_at: float

    def is_fresh(self) -> bool:
        return time.time() < self.expires_at - _RENEW_SECONDS

    def __repr__(self) -> str:
        return "Token()"


def new_token(secret: Mapping[str, bytes], deadline: Deadline) -> Token:
    """Raises ValueError for a fault in the Secret."""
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
    client = _Api((api or _DEFAULT_API).rstrip("/"), _jwt(app, secret), secret.get("ca.crt", b""), deadline)
    try:
        installation = installation or str(int(client.ask("GET", f"/users/{owner}/installation")["id"]))
        reply = client.ask("POST", f"/app/installations/{installation}/access_tokens")
        if re.fullmatch(r"[!-~]+", reply["token"]):
            return Token(reply["token"], datetime.fromisoformat(reply["expires_at"]).timestamp())
    except (KeyError, TypeError, ValueError):
        pass
    raise client.failure("its reply is not what GitHub's API sends")


def _jwt(app: str, secret: Mapping[str, bytes]) -> str:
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


class _Api:
    def __init__(self, url: str, jwt: str, authority: bytes, deadline: Deadline) -> None:
        self._url, self._jwt, self._deadline = url, jwt, deadline
        context = ssl.create_default_context()
        if authority:
            try:
                context.load_verify_locations(cadata=authority.decode("ascii", "ignore"))
            except ssl.SSLError:
                raise ValueError("ca.crt holds no valid certificate") from None
        # With no handler for redirects, which would take the JWT elsewhere.
        self._opener = urllib.request.OpenerDirector()
        self._opener.add_handler(urllib.request.ProxyHandler())
        self._opener.add_handler(urllib.request.HTTPHandler())
        self._opener.add_handler(urllib.request.HTTPSHandler(context=context))

    def ask(self, method: str, path: str) -> Any:
        headers = {
            "Authorization": f"Bearer {self._jwt}",
            "Accept": "application/vnd.github+json",
            "User-Agent": f"gitopsd/{__version__}",
        }
        request, body = urllib.request.Request(self._url + path, headers=headers, method=method), bytearray()
        try:
            with self._opener.open(request, timeout=self._deadline.left(self._url)) as reply:
                while len(body) < _MAX_REPLY and self._deadline.left(self._url) and (chunk := reply.read1(1 << 16)):
                    body += chunk
        except urllib.error.URLError as error:
            raise self.failure(str(error.reason)) from None
        except (OSError, http.client.HTTPException) as error:
            raise self.failure(str(error) if isinstance(error, OSError) else "its reply is not HTTP") from None
        if reply.status >= 300:
            said = re.search(r'"message":\s*"([ !#-~]{1,200})', body.decode("latin-1").replace(self._jwt, "***"))
            raise self.failure(f"HTTP {reply.status}" + (f": {said[1]}" if said else ""))
        return json.loads(body)

    def failure(self, cause: str) -> SourceError:
        return SourceError(f"{self._url} gave no token for the GitHub App: {cause}")
