"""Decides whether a push, as a forge's webhook announces it, went to the repository at some URL."""

import re
from dataclasses import dataclass
from functools import cached_property

from gitopsd.core.syntax.git_url import is_local, repository_identity

# The public forges' second names; those with a port offer SSH through firewalls.
_ALIASES = {
    "ssh.github.com:443": "github.com",
    "www.github.com": "github.com",
    "altssh.gitlab.com:443": "gitlab.com",
    "altssh.bitbucket.org:443": "bitbucket.org",
}
_PUBLIC_HOSTS = frozenset({*_ALIASES.values(), "codeberg.org", "gitea.com"})
_SCM_PATH = re.compile(r"(?:(.*)/)?scm/([^/]+/[^/]+)")


@dataclass(frozen=True)
class _Remote:
    host: str
    path: str
    over_http: bool
    port: str
    context: str | None
    """What comes before Bitbucket's /scm/, or None without that prefix."""

    @property
    def endpoint(self) -> tuple[str, str]:
        """What tells two servers on one host apart. It can be compared only within one transport, HTTP or SSH."""
        return self.port, self.context or ""


@dataclass(frozen=True, repr=False)
class Push:
    urls: tuple[str, ...]
    """Every spelling of the repository's URL that the forge gave. They may hold credentials."""
    data_center_name: str = ""
    """PROJECT/SLUG, which only Bitbucket Data Center gives. On other forges `scm` can be a group's name."""

    def went_to(self, url: str) -> bool:
        if (is_local(url), repository_identity(url)) in self._identities:
            return True
        if is_local(url):
            return False
        remote = self._remote(url)
        if not self.urls:
            # Data Center's documented payload names no host, so the shape of the URL is all there is to go by.
            plausible = remote.host not in _PUBLIC_HOSTS and (remote.context is not None or not remote.over_http)
            return plausible and bool(remote.path) and remote.path == self.data_center_name.lower()
        namesakes = [other for other in self._remotes if (other.host, other.path) == (remote.host, remote.path)]
        endpoints = {other.endpoint for other in namesakes if other.over_http == remote.over_http}
        return remote.endpoint in endpoints if endpoints else bool(namesakes)

    @cached_property
    def _identities(self) -> frozenset[tuple[bool, str]]:
        return frozenset((is_local(url), repository_identity(url)) for url in self.urls)

    @cached_property
    def _remotes(self) -> list[_Remote]:
        return [self._remote(url) for url in self.urls if not is_local(url)]

    def _remote(self, url: str) -> _Remote:
        address, _, path = repository_identity(url).partition("/")
        address = _ALIASES.get(address, address)
        with_port = re.fullmatch(r"(.*):([0-9]+)", address)
        host, port = with_port.groups() if with_port else (address, "")
        over_http = url.lower().startswith(("http://", "https://"))
        if self.data_center_name and over_http and (scm := _SCM_PATH.fullmatch(path)):
            return _Remote(host, scm[2], over_http, port, scm[1] or "")
        return _Remote(host, path, over_http, port, None)
