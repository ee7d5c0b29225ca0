"""Logs in with a kubeconfig's `auth-provider: oidc`, and refreshes its token as kubectl does.

The kubernetes package would drop the new refresh token, and would trust any issuer for which no CA is named.
"""

import base64
import contextlib
import json
import re
import ssl
import time
from pathlib import Path
from typing import Any
from urllib.parse import quote_plus, urlencode, urljoin

from gitopsd import http_client
from gitopsd.core.errors import ConfigError
from gitopsd.core.objects.identity import Json
from gitopsd.core.reason import Reason
from gitopsd.kube.connection.route import verify_as_go_does
from gitopsd.kube.connection.token_store import TokenStore
from gitopsd.kube.errors import UnreachableError

_EXPIRY_MARGIN = 10.0
_TIMEOUT = 30.0
_MAX_REPLY = 1 << 20


class _IssuerError(Exception):
    """The issuer gave no token. The message quotes no credential."""


class OidcLogin:
    """`path` is the file that defines the user, and `config` is what the provider had when that was read."""

    def __init__(self, path: str, user: str, config: Json) -> None:
        self._store, self._config = TokenStore(path, user), config

    def log_in(self, configuration: Any) -> None:
        """Puts a valid token into the Configuration. Raises UnreachableError."""
        try:
            if not _is_fresh(self._config):
                with self._store.taking_turns():
                    self._config = self._refreshed()
        except (_IssuerError, ConfigError, OSError, ValueError) as error:
            said = (error.strerror or "it timed out") if isinstance(error, OSError) else str(error)
            cause = "it holds a value that is not valid" if isinstance(error, ValueError) else said
            message = f"cannot refresh the OIDC token in {self._store.path}: {cause}"
            raise UnreachableError(message, reason=Reason.UNAUTHORIZED) from None
        configuration.api_key["BearerToken"] = f"Bearer {self._config['id-token']}"
        configuration.refresh_api_key_hook = self.log_in

    def _refreshed(self) -> Json:
        """Starts from the file, since kubectl may have spent the refresh token that we know."""
        config = self._store.read()
        if _is_fresh(config):
            return config
        if missing := [name for name in ("refresh-token", "idp-issuer-url", "client-id") if not config.get(name)]:
            raise ConfigError(f"its user has no {missing[0]}; log in again")
        self._store.check_can_save()
        try:
            tokens = _new_tokens(config)
        except _IssuerError:
            if _is_fresh(config := self._store.read()):  # A kubectl was faster.
                return config
            raise
        if tokens:
            self._store.save(tokens)
        if "id-token" not in tokens:
            raise _IssuerError("the issuer sent no id_token")
        return config | tokens


def _is_fresh(config: Json) -> bool:
    with contextlib.suppress(LookupError, TypeError, ValueError, AttributeError):
        _, claims, _ = config["id-token"].split(".")
        return time.time() + _EXPIRY_MARGIN < float(json.loads(base64.urlsafe_b64decode(claims + "=="))["exp"])
    return False


def _new_tokens(config: Json) -> dict[str, str]:
    """Spends the refresh token. Returns the tokens that the issuer sent, under the kubeconfig's names."""
    tls, issuer = _trust(config), str(config["idp-issuer-url"]).removesuffix("/")
    try:
        with http_client.Client(_TIMEOUT, lambda _: tls) as client:
            url = f"{issuer}/.well-known/openid-configuration"
            discovered = client.get(url, {}, urljoin, limit=_MAX_REPLY, decode=True)
            if not isinstance(endpoint := _document(discovered).get("token_endpoint"), str):
                raise _IssuerError(f"the issuer answered {discovered.status}, and named no token_endpoint")
            reply = _exchange(client, endpoint, config)
    except http_client.TransferError as error:
        raise _IssuerError(f"no answer from the issuer: {error.strerror or error.kind}") from None
    except (http_client.TooLargeError, http_client.TooManyRedirectsError):
        raise _IssuerError("the issuer's reply is not OpenID Connect") from None
    sent = {"id-token": reply.get("id_token"), "refresh-token": reply.get("refresh_token")}
    return {name: token for name, token in sent.items() if token and isinstance(token, str)}


def _exchange(client: http_client.Client, endpoint: str, config: Json) -> Json:
    """Issuers want the client's login either in a header or in the form, so both are tried in turn."""
    identity, secret = str(config["client-id"]), str(config.get("client-secret") or "")
    basic = base64.b64encode(f"{quote_plus(identity)}:{quote_plus(secret)}".encode()).decode()
    in_form = {"client_id": identity} | ({"client_secret": secret} if secret else {})
    logins: list[tuple[Json, Json]] = [
        ({"Authorization": f"Basic {basic}"}, {}),
        ({}, in_form),
    ]
    for headers, fields in logins:
        form = urlencode({"grant_type": "refresh_token", "refresh_token": config["refresh-token"], **fields}).encode()
        headers = {"Content-Type": "application/x-www-form-urlencoded", "Accept": "application/json", **headers}
        response = client.request("POST", endpoint, headers, content=form, limit=_MAX_REPLY)
        reply = _document(response)
        if 200 <= response.status < 300 and not reply.get("error"):
            return reply
    # Only OAuth's own codes are shown, as any other text could quote a token.
    code = re.fullmatch(r"(invalid|unauthorized|unsupported)_[a-z_]{1,20}", str(reply.get("error")))
    raise _IssuerError(f"the issuer answered {response.status}" + (f" ({code[0]}); log in again" if code else ""))


def _document(response: http_client.Response) -> Json:
    with contextlib.suppress(ValueError, RecursionError):
        if isinstance(document := json.loads(response.body), dict):
            return document
    return {}


def _trust(config: Json) -> ssl.SSLContext | None:
    data, file = config.get("idp-certificate-authority-data"), config.get("idp-certificate-authority")
    if not (data or file):
        return None
    try:
        text = (base64.b64decode(data) if data else Path(str(file)).read_bytes()).decode("ascii", "ignore")
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        context.load_verify_locations(cadata=text)
    except (OSError, ValueError, TypeError):
        raise ConfigError("its idp-certificate-authority cannot be read, or holds no certificate") from None
    verify_as_go_does(context)
    return context
