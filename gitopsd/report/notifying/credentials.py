"""Reads a Notifier's Secrets, and makes of them the Receiver for one delivery."""

import base64
import ssl
from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager
from functools import partial
from typing import NamedTuple
from urllib.parse import quote, urlsplit

import yaml

from gitopsd.core.errors import GitopsdError
from gitopsd.core.objects.identity import Json
from gitopsd.core.objects.resource import SECRETS
from gitopsd.core.spec.common import SecretReference
from gitopsd.core.spec.notifier import FORGES, Notifier, check_address
from gitopsd.core.syntax import cel
from gitopsd.kube.cluster_client import ClusterClient
from gitopsd.report.notifying.posting import DeliveryError, Receiver

_SECRET_TIMEOUT = 5.0
_LONGEST_HEADERS = 16_384
_TELEGRAM = "https://api.telegram.org"

Secret = Mapping[str, bytes]


class Logins(NamedTuple):
    """The ways to log in that Notifiers share with Sources."""

    github_app: Callable[[Secret], Callable[[float], str]]
    """Gives a function that returns the App's current token, within so many seconds."""
    key_file: Callable[[bytes], AbstractContextManager[str]]
    """Lends a private key a path."""


class Credentials:
    """There is one for each Channel, and only its Outbox's thread uses it. Its methods raise DeliveryError."""

    def __init__(self, home: ClusterClient, logins: Logins) -> None:
        self._home, self._logins = home, logins
        self._last_read: dict[str, Secret] = {}
        self._github_app: tuple[Secret, Callable[[float], str]] | None = None

    def read_secrets(self, notifier: Notifier) -> list[Secret]:
        """Returns the Secrets of secretRef, certSecretRef and proxySecretRef. One that is not named is empty."""
        spec = notifier.spec
        references = (spec.secret_ref, spec.cert_secret_ref, spec.proxy_secret_ref)
        named = {reference.name for reference in references if reference}
        self._last_read = {name: secret for name, secret in self._last_read.items() if name in named}
        return [self._secret(notifier.key.namespace, reference) if reference else {} for reference in references]

    def receiver(self, notifier: Notifier) -> Receiver:
        spec = notifier.spec
        secret, certificates, proxy = self.read_secrets(notifier)
        is_forge = spec.type in FORGES or spec.type == "githubdispatch"
        if spec.cert_secret_ref is None and is_forge and "ca.crt" in secret:
            certificates = secret
        if spec.proxy_secret_ref and not _text(proxy, "address"):
            raise DeliveryError("the Secret of proxySecretRef has no key address")
        expression, variables = spec.commit_status_expr, spec.commit_status_variables
        return Receiver(
            _address(notifier, secret),
            _text(secret, "token") or (self._forge_token(notifier, secret) if is_forge else ""),
            spec.event_metadata,
            channel=spec.channel,
            sender_name=_text(secret, "username") if _login(secret) else spec.username,
            login=_login(secret),
            headers=_headers(secret) if spec.type.startswith("generic") else {},
            proxy=_proxy_url(_text(proxy, "address") or _text(secret, "proxy") or spec.proxy, _login(proxy)),
            tls=self._tls(certificates) if certificates or spec.cert_secret_ref else None,
            timeout=spec.timeout,
            status_name=partial(_status_name, expression, variables) if expression else None,
        )

    def _secret(self, namespace: str, reference: SecretReference) -> Secret:
        """Reads the Secret afresh, and falls back on the last reading while the cluster does not answer."""
        name = reference.name
        try:
            secret = self._home.with_timeout(_SECRET_TIMEOUT).reader.get(SECRETS, namespace, name)
        except GitopsdError as error:
            if name in self._last_read:
                return self._last_read[name]
            raise DeliveryError(f"cannot read the Secret {namespace}/{name}: {error.message}") from None
        if secret is None:
            self._last_read.pop(name, None)
            raise DeliveryError(f"there is no Secret {namespace}/{name}")
        self._last_read[name] = {key: base64.b64decode(value) for key, value in (secret.get("data") or {}).items()}
        return self._last_read[name]

    def _forge_token(self, notifier: Notifier, secret: Secret) -> str:
        """A forge can use the Secret of a Git repository, which has a password or a GitHub App."""
        if "password" in secret or "githubAppID" not in secret or not notifier.spec.type.startswith("github"):
            return _text(secret, "password")
        if self._github_app is None or self._github_app[0] != secret:
            self._github_app = secret, self._logins.github_app(secret)
        try:
            return self._github_app[1](notifier.spec.timeout)
        except ValueError as error:
            raise DeliveryError(f"in the Secret, {error}") from None
        except GitopsdError as error:
            raise DeliveryError(error.message) from None

    def _tls(self, secret: Secret) -> ssl.SSLContext:
        authority = secret.get("ca.crt") or secret.get("caFile")
        certificate, key = (
            secret.get("tls.crt") or secret.get("certFile"),
            secret.get("tls.key") or secret.get("keyFile"),
        )
        if not (authority or certificate) or bool(certificate) != bool(key):
            raise DeliveryError(
                "the certificates' Secret needs the key ca.crt, the keys tls.crt and tls.key, or all three"
            )
        context = ssl.create_default_context()
        try:
            if authority:
                context.load_verify_locations(cadata=authority.decode("ascii", errors="ignore"))
            if certificate and key:
                with self._logins.key_file(certificate + b"\n" + key) as pair:
                    context.load_cert_chain(pair, password="")
        except (ssl.SSLError, ValueError):
            raise DeliveryError("the certificates' Secret has a certificate or a key that is not valid PEM") from None
        return context


def _text(secret: Secret, key: str) -> str:
    return secret.get(key, b"").decode(errors="replace").strip()


def _login(secret: Secret) -> tuple[str, str] | None:
    login = _text(secret, "username"), _text(secret, "password")
    return login if all(login) else None


def _address(notifier: Notifier, secret: Secret) -> str:
    spec = notifier.spec
    if spec.type == "telegram":  # Flux ignores its address, so an existing Secret may hold anything there.
        return spec.address or _TELEGRAM
    if not (address := _text(secret, "address") or spec.address):
        raise DeliveryError("the Secret has no key address, and the Notifier has no address")
    try:
        return check_address(spec.type, address)
    except ValueError as error:
        raise DeliveryError(f"in the Secret, {error}") from None


def _headers(secret: Secret) -> dict[str, str]:
    text = _text(secret, "headers")
    try:
        # This loader reads every scalar as text.
        headers = (yaml.load(text, yaml.BaseLoader) or {}) if len(text) <= _LONGEST_HEADERS else None
    except (yaml.YAMLError, RecursionError):
        headers = None
    if not isinstance(headers, dict) or not all(isinstance(value, str) for value in headers.values()):
        raise DeliveryError("in the Secret, headers must be a YAML map of names to values, of at most 16 KiB")
    return headers


def _proxy_url(address: str | None, login: tuple[str, str] | None) -> str | None:
    if not address:
        return None
    try:
        parts = urlsplit(check_address("webhook", address))
    except ValueError:
        raise DeliveryError("the proxy must be an http:// or https:// URL") from None
    if login is not None:
        user = ":".join(quote(part, safe="") for part in login)
        parts = parts._replace(netloc=f"{user}@{parts.netloc.rpartition('@')[2]}")
    return parts.geturl()


def _status_name(expression: str, variables: Json, event: Json) -> str:
    try:
        return cel.evaluate(expression, {**variables, "event": event}, str)
    except ValueError as error:
        raise DeliveryError(f"commitStatusExpr gives no name: {error}", may_pass=False) from None
