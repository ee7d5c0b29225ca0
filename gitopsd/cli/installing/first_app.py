"""The Source and App that an installation starts with, and their Git credentials."""

import os
import tempfile
from collections.abc import Mapping
from contextlib import closing
from dataclasses import dataclass, field
from pathlib import Path

from gitopsd.build.helm import render as helm
from gitopsd.build.kustomize import render as kustomize
from gitopsd.build.recipe import Directory
from gitopsd.build.tree import Tree, join
from gitopsd.config.documents import ConfigText, read_configuration
from gitopsd.config.schema import API_VERSION
from gitopsd.config.shorthand import UrlConfig
from gitopsd.core.errors import ConfigError, SourceError
from gitopsd.core.objects.identity import Json
from gitopsd.core.syntax.git_url import is_local, is_ssh, login_of
from gitopsd.core.syntax.yaml.writer import write_documents
from gitopsd.source.driver import open_driver

_MAX_FILE = 256 * 1024
_FLAGS = {
    "password": "--git-password-file",
    "identity": "--git-identity-file",
    "known_hosts": "--git-known-hosts-file",
    "ca.crt": "--git-ca-file",
}


@dataclass(frozen=True)
class FirstApp:
    name: str
    """It names the Source, the App and the Secret. `sync --url` uses the same name, so this App takes that one over."""
    url: str
    path: str
    default_namespace: str
    credentials: Mapping[str, bytes] = field(repr=False)

    def configuration(self, *, with_secret: bool, as_release: bool) -> str:
        secret: Json = {"secretRef": {"name": self.name}} if with_secret else {}
        specs: dict[str, Json] = {
            "Source": {"url": self.url, **secret},
            "App": {"sourceRef": {"name": self.name}, "path": self.path, "defaultNamespace": self.default_namespace},
        }
        if as_release:
            specs["App"]["helm"] = {"lifecycle": "release"}
        return write_documents(
            {"apiVersion": API_VERSION, "kind": kind, "metadata": {"name": self.name}, "spec": spec}
            for kind, spec in specs.items()
        )

    def is_chart(self, credentials: Mapping[str, bytes]) -> bool:
        """Fetches the repository, and returns whether the path is built as a Helm chart. Raises GitopsdError."""
        text = self.configuration(with_secret=bool(credentials), as_release=False)
        configuration = read_configuration([ConfigText(self.name, text.encode())], "default")
        [source], [app] = configuration.sources.values(), configuration.apps.values()
        with (
            tempfile.TemporaryDirectory(prefix="gitopsd-") as cache,
            closing(open_driver(source, Path(cache), lambda *_: credentials)) as driver,
        ):
            tree, path = Tree(driver.fetch()), join("", self.path)
            directory = Directory(path, lambda name: tree.find(join(path, name)) is not None)
            return helm.BUILDER.matches(directory, app.spec) and not kustomize.BUILDER.matches(directory, app.spec)

    def credentials_over(self, stored: Mapping[str, bytes]) -> dict[str, bytes]:
        """Lays the given credentials over the stored ones. Refuses a set that the daemon could not use."""
        keys = {**stored, **self.credentials}
        if is_ssh(self.url):
            from gitopsd.source.git.ssh import ssh_access

            if not {"identity", "known_hosts"} <= keys.keys():
                raise ConfigError("an SSH URL needs --git-identity-file and --git-known-hosts-file")
            try:
                ssh_access(self.url, keys)
            except (ValueError, SourceError) as error:
                raise ConfigError(f"--git-identity-file: {error}") from None
        elif "password" in keys:
            keys.setdefault("username", b"git")
        elif "username" in keys:
            raise ConfigError("--git-username needs --git-password-file or GITOPSD_GIT_PASSWORD")
        return keys


def first_app(
    url: str, path: str | None, default_namespace: str | None, namespace: str, credentials: Mapping[str, bytes]
) -> FirstApp:
    configuration = UrlConfig(url, path or ".", default_namespace, namespace).load()
    [source], [app] = configuration.sources.values(), configuration.apps.values()
    url = source.spec.url
    if is_local(url):
        raise ConfigError("--url is a local path, which a Pod cannot read; give an https or ssh URL")
    if login_of(url):
        raise ConfigError("--url may not hold credentials; use --git-username and --git-password-file")
    unusable_keys = ("ca.crt",) if is_ssh(url) else ("identity", "known_hosts")
    for key in unusable_keys:
        if key in credentials:
            raise ConfigError(f"{_FLAGS[key]} does not go with an {'SSH' if is_ssh(url) else 'HTTP(S)'} URL")
    return FirstApp(app.key.name, url, app.spec.path, app.spec.default_namespace, credentials)


def read_credentials(username: str | None, files: Mapping[str, str | None]) -> dict[str, bytes]:
    """Returns the credentials by their keys in the Secret. `files` holds the file flags, by click's names for them."""
    keys = {}
    for key, flag in _FLAGS.items():
        if (path := files[flag.removeprefix("--").replace("-", "_")]) is not None:
            keys[key] = _read(flag, path)
    if password := keys.get("password") or os.fsencode(os.environ.get("GITOPSD_GIT_PASSWORD", "")):
        keys["password"] = password.rstrip(b"\r\n")
    if username:
        keys["username"] = os.fsencode(username)
    return keys


def _read(flag: str, path: str) -> bytes:
    # The path is not quoted, in case the secret itself was typed in its place.
    try:
        with Path(path).expanduser().open("rb") as file:
            content = file.read(_MAX_FILE + 1)
    except OSError as error:
        raise ConfigError(f"{flag}: cannot read the file: {error.strerror}") from None
    if not content.strip() or len(content) > _MAX_FILE:
        raise ConfigError(f"{flag}: the file is empty, or larger than {_MAX_FILE // 1024} KiB")
    return content
