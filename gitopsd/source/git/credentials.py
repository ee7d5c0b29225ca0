"""Turns a Source's Secret, or the login in its URL, into the settings with which git reaches the remote."""

import base64
import re
import ssl
import threading
from collections.abc import Callable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING
from urllib.parse import quote, unquote, urlsplit

from gitopsd.core.errors import ClusterError, SourceError
from gitopsd.core.spec.source import Source
from gitopsd.core.spec.trust import confinement_of
from gitopsd.core.syntax.git_url import Login, is_ssh, login_of, origin_of_url
from gitopsd.source.git.git_program import NO_ACCESS, Deadline, RemoteAccess

if TYPE_CHECKING:
    from gitopsd.source.git.github_app import Tokens

Secret = Mapping[str, bytes]
ReadSecret = Callable[[str, str, float], Secret | None]
"""Takes a namespace, a name and a timeout. Gives None for a Secret that does not exist, or raises ClusterError."""

_AUTHORITIES = "GIT_SSL_CAINFO"
_PROXY = "http.proxy"
_NO_HELPERS = ("credential.helper", "")
# printf is built into the shell, so the values appear in no process's arguments.
_HELPER = (
    '!f() { if [ "$1" = get ]; then '
    'printf "username=%s\\npassword=%s\\n" "$GITOPSD_GIT_USERNAME" "$GITOPSD_GIT_PASSWORD"; fi; }; f'
)


def no_secrets(namespace: str, name: str, _timeout: float) -> Secret | None:
    raise ClusterError(f"cannot read the Secret {namespace}/{name} without a cluster")


class Credentials:
    """One Source's credentials. Only a GitHub App's token is kept between fetches."""

    def __init__(self, source: Source, read_secret: ReadSecret) -> None:
        self._url, self._namespace = source.spec.url, source.metadata.namespace
        self._read_secret = read_secret
        self._name = source.spec.secret_ref.name if source.spec.secret_ref else None
        self._proxy_secret = source.spec.proxy_secret_ref.name if source.spec.proxy_secret_ref else None
        self._provider, self._is_flux = source.spec.provider, source.provenance.is_flux
        self._is_confined = bool(confinement_of(source))
        self._title = "a Flux resource" if self._is_flux else "a tenant's Source"
        self._tokens: Tokens | None = None
        self._renewing = threading.Lock()

    def access(self, deadline: Deadline) -> RemoteAccess:
        """Reads the Secrets on every call, so that a new value takes effect at once."""
        proxy = self._proxy(deadline)
        return _through(proxy, self._isolated(self._url, self._for_source(proxy, deadline)))

    def for_submodule(self, url: str, ours: RemoteAccess) -> RemoteAccess:
        """`.gitmodules` may name any server, so our credentials go only to the Source's own."""
        if origin_of_url(url) == origin_of_url(self._url):
            return ours
        return _through(dict(ours.settings).get(_PROXY), self._isolated(url, self._for_other_server(url, ours)))

    def _isolated(self, url: str, access: RemoteAccess) -> RemoteAccess:
        """Keeps tenants and Flux's resources from using the daemon's own Git configuration, helpers and keys."""
        if not self._is_confined:
            return access
        if is_ssh(url) and self._name is None:
            raise SourceError(f"over SSH, {self._title} needs a secretRef with identity and known_hosts")
        refused = access.when_refused or f"it needs a login, which {self._title} takes from its secretRef"
        redirected = self._isolated(url, access.when_redirected) if access.when_redirected else None
        return replace(access, is_isolated=True, when_refused=refused, when_redirected=redirected)

    def _secret(self, name: str, deadline: Deadline) -> Secret:
        secret = self._read_secret(self._namespace, name, deadline.left("the API server"))
        if secret is None:
            raise SourceError(f"the Secret {self._namespace}/{name} does not exist")
        return secret

    def _proxy(self, deadline: Deadline) -> str | None:
        if self._proxy_secret is None:
            return None
        from gitopsd.source.logins import proxy_from

        return proxy_from(f"{self._namespace}/{self._proxy_secret}", self._secret(self._proxy_secret, deadline))

    def _for_source(self, proxy: str | None, deadline: Deadline) -> RemoteAccess:
        if self._name is None and self._provider == "generic":
            return _from_url(self._url)
        secret = self._secret(self._name, deadline) if self._name else {}
        if self._is_flux:
            secret = _as_flux_reads(secret, self._url)
        where = f"the Secret {self._namespace}/{self._name}"
        try:
            if is_ssh(self._url):
                from gitopsd.source.git.ssh import ssh_access

                return ssh_access(self._url, secret)
            secret = {key: value for key, value in secret.items() if value.strip()}
            if self._provider != "generic":
                refused = f"the remote does not accept the identity that provider {self._provider} gave"
                return _adding(self._from_cloud(deadline), _tls_files(secret), refused)
            access = self._over_http(secret, proxy, deadline)
        except ValueError as error:
            raise SourceError(f"{where}: {error}") from None
        return _adding(access, {}, f"the remote does not accept the credentials in {where}")

    def _from_cloud(self, deadline: Deadline) -> RemoteAccess:
        from gitopsd.source import cloud

        origin, path = str(origin_of_url(self._url)), urlsplit(self._url).path
        host = origin.removeprefix("https://")  # With any other scheme, this is no cloud's host.
        if self._provider == "aws":
            return _basic(Login(origin, *cloud.code_commit_login(host, path, deadline.left("AWS"))))
        token = cloud.azure_devops_token(host, deadline.left("Azure"))
        return _with_header(origin, f"Bearer {token}", [token])

    def _for_other_server(self, url: str, ours: RemoteAccess) -> RemoteAccess:
        """Returns the access for a submodule on another server, which shares only our CA certificates."""
        if self._name is None:
            return _from_url(url)
        if is_ssh(url):
            raise SourceError("the Source's credentials are not for its server; use a relative URL, or a public one")
        theirs = _from_url(url)
        return replace(
            theirs,
            settings=[_NO_HELPERS, *theirs.settings],
            files={name: content for name, content in ours.files.items() if name == _AUTHORITIES},
            when_refused="it needs a login, and the Source's credentials are sent to no other server",
        )

    def forget_token(self) -> None:
        """Drops a GitHub App's token after a refusal, since it can be revoked before it expires."""
        if self._tokens is not None:
            self._tokens.forget()

    def _over_http(self, secret: Secret, proxy: str | None, deadline: Deadline) -> RemoteAccess:
        origin, files = str(origin_of_url(self._url)), _tls_files(secret)
        has_login = "username" in secret or "password" in secret
        has_app = any(key.startswith("githubApp") for key in secret)
        if [has_login, has_app, "bearerToken" in secret].count(True) > 1:
            raise ValueError("it may hold only one of username and password, bearerToken, and the githubApp keys")
        if has_app:
            access = _basic(Login(origin, "x-access-token", self._app_token(secret, proxy, deadline)))
        elif "bearerToken" in secret:
            token = _text(secret, "bearerToken").strip()
            access = _with_header(origin, f"Bearer {token}", [token])
        elif "password" in secret:
            if "username" not in secret:
                raise ValueError("password needs a username beside it; with an access token, most forges take any")
            access = _basic(Login(origin, _text(secret, "username"), _text(secret, "password")))
        elif has_login and self._is_flux:
            access = _basic(Login(origin, _text(secret, "username"), ""))
        elif has_login:
            raise ValueError("username needs a password beside it")
        elif files or self._is_flux:
            in_url = _from_url(self._url)
            access = replace(in_url, settings=[_NO_HELPERS, *in_url.settings])
        else:
            raise ValueError("an HTTP(S) URL needs username and password, bearerToken, the githubApp keys or ca.crt")
        return _adding(access, files, "")

    def _app_token(self, secret: Secret, proxy: str | None, deadline: Deadline) -> str:
        from gitopsd.source.git.github_app import Tokens

        with self._renewing:
            if self._tokens is None or self._tokens.secret != secret:
                self._tokens = Tokens(secret)
            return self._tokens.current(deadline, proxy or "")


def _as_flux_reads(secret: Secret, url: str) -> Secret:
    """Leaves out what Flux passes over where we would refuse the Secret, and adds what Flux takes from the URL."""
    if any(key.startswith("githubApp") for key in secret) and not is_ssh(url):
        unused: tuple[str, ...] = ("username", "password", "bearerToken")
    else:
        unused = ("username",) if is_ssh(url) else ("username", "password") if "bearerToken" in secret else ()
    login = login_of(url)
    in_url = {"username": login.username.encode(), "password": (login.password or "").encode()} if login else {}
    given = in_url | {key: value for key, value in secret.items() if value}
    return {key: value for key, value in given.items() if key not in unused}


def _through(proxy: str | None, access: RemoteAccess) -> RemoteAccess:
    """Sends everything through the Source's own proxy, if it has one, whatever NO_PROXY says."""
    if proxy is None:
        return access
    password = urlsplit(proxy).password or ""
    return replace(
        access,
        settings=[*access.settings, (_PROXY, proxy)],
        environment={**access.environment, "no_proxy": "", "NO_PROXY": ""},
        secrets=[*access.secrets, password, unquote(password)],
        when_redirected=_through(proxy, access.when_redirected) if access.when_redirected else None,
    )


def _adding(access: RemoteAccess, files: Mapping[str, bytes], when_refused: str) -> RemoteAccess:
    """Adds files and sets `when_refused`, both in the access and in the one that takes over after a redirect."""
    redirected = _adding(access.when_redirected, files, when_refused) if access.when_redirected else None
    return replace(access, files={**access.files, **files}, when_refused=when_refused, when_redirected=redirected)


def _text(secret: Secret, key: str) -> str:
    # `echo` and editors leave a newline at the end.
    text = secret[key].rstrip(b"\r\n")
    if re.search(rb"[\x00-\x1f\x7f]", text) or text.decode(errors="ignore").encode() != text:
        raise ValueError(f"{key} must be one line of text")
    return text.decode()


def _tls_files(secret: Secret) -> dict[str, bytes]:
    files = {}
    if authority := secret.get("ca.crt") or secret.get("caFile"):
        if b"-----BEGIN CERTIFICATE-----" not in authority:
            raise ValueError("ca.crt holds no certificate in PEM form")
        # git would trust this file in place of the system's.
        system = ssl.get_default_verify_paths().cafile
        files[_AUTHORITIES] = authority + b"\n" + (Path(system).read_bytes() if system else b"")
    if ("tls.crt" in secret) != ("tls.key" in secret):
        raise ValueError("a client certificate needs both tls.crt and tls.key")
    if "tls.crt" in secret:
        files |= {"GIT_SSL_CERT": secret["tls.crt"], "GIT_SSL_KEY": secret["tls.key"]}
    return files


def _basic(login: Login) -> RemoteAccess:
    """Sends the login as a header, which spares each poll a 401. If the remote redirects, a helper takes over."""
    helped = _through_helper(login)
    helped = replace(helped, settings=[_NO_HELPERS, *helped.settings])
    header = "Basic " + base64.b64encode(f"{login.username}:{login.password}".encode()).decode()
    return replace(_with_header(login.origin, header, list(helped.secrets)), when_redirected=helped)


def _with_header(origin: str, authorization: str, secrets: list[str]) -> RemoteAccess:
    # After a redirect, git would send the header to the new host.
    header = [(f"http.{origin}.extraHeader", value) for value in ("", f"Authorization: {authorization}")]
    return RemoteAccess([_NO_HELPERS, (f"http.{origin}.followRedirects", "false"), *header], secrets=secrets)


def _from_url(url: str) -> RemoteAccess:
    login = login_of(url)
    return NO_ACCESS if login is None else _through_helper(login)


def _through_helper(login: Login) -> RemoteAccess:
    """Hands a login to git through a helper that is bound to its host."""
    scope = f"credential.{login.origin}"
    # A lone name is a token, or one whose password the user's own helpers know, so they are asked first. With a
    # password, an empty value drops those helpers, which would save it.
    settings = [(f"{scope}.username", login.username) if login.password is None else (f"{scope}.helper", "")]
    settings += [(f"{scope}.helper", _HELPER), (f"http.{login.origin}.proactiveAuth", "basic")]
    password = login.password or ""
    secret = password if password not in ("", "x-oauth-basic") else login.username
    return RemoteAccess(
        settings,
        {"GITOPSD_GIT_USERNAME": login.username, "GITOPSD_GIT_PASSWORD": password},
        (secret, quote(secret, safe=""), base64.b64encode(f"{login.username}:{password}".encode()).decode()),
    )
