"""Makes a configuration of one Source and one App from the flags --url, --path and -n."""

import hashlib
import json
import re
from collections.abc import Hashable

from gitopsd.config.schema import API_VERSION
from gitopsd.config.validation import anchored, check_default_namespace, validate
from gitopsd.core.errors import ConfigError
from gitopsd.core.fleet.configuration import Configuration
from gitopsd.core.objects.identity import Json
from gitopsd.core.spec.app import App
from gitopsd.core.spec.source import Source
from gitopsd.core.syntax.git_url import is_local, repository_identity, without_credentials

_FLAGS = {"url": "--url", "path": "--path", "defaultNamespace": "--namespace"}


class UrlConfig:
    """`namespace` is -n, for the deployed objects. `default_namespace` is where the Source and the App live."""

    def __init__(self, url: str, path: str | None, namespace: str | None, default_namespace: str) -> None:
        self._url = anchored(url, ".")
        self._path = path
        self._namespace = namespace
        self._default_namespace = default_namespace

    def load(self) -> Configuration:
        check_default_namespace(self._default_namespace)
        # The name is made of checked and normalised values, so it takes a first round to learn it.
        source, app = self._documents("unnamed")
        source, app = self._documents(_name(source.spec.url, app.spec.path, app.spec.default_namespace))
        return Configuration({source.key: source}, {app.key: app})

    def fingerprint(self) -> Hashable:
        """Flags never change."""
        return ()

    def _documents(self, name: str) -> tuple[Source, App]:
        specs: dict[str, Json] = {
            "Source": {"url": self._url},
            "App": {"sourceRef": {"name": name}, "path": self._path, "defaultNamespace": self._namespace},
        }
        head = {"apiVersion": API_VERSION, "metadata": {"name": name}}
        source, app = (
            validate({**head, "kind": kind, "spec": spec}, self._default_namespace, ".") for kind, spec in specs.items()
        )
        if isinstance(source, Source) and isinstance(app, App):
            return source, app
        problems = [problem for result in (source, app) if isinstance(result, list) for problem in result]
        raise ConfigError("\n".join(f"{_FLAGS.get(str(at[-1]), '--url')}: {message}" for at, message in problems))


def _name(url: str, path: str, namespace: str) -> str:
    """Names both documents. An inventory is found by name, so another formula would orphan what was deployed.

    Spellings of a remote URL are not merged: taking two repositories for one would let the second prune the first.
    """
    url = repository_identity(url) if is_local(url) else without_credentials(url).rstrip("/")
    digest = hashlib.sha256(json.dumps([url, path, namespace]).encode()).hexdigest()[:12]
    repository = re.split(r"[/:]", url)[-1].removesuffix(".git")
    words = re.findall(r"[a-z0-9]+", f"{repository} {path} {namespace}".lower())
    return f"{'-'.join(words)[:50].rstrip('-')}-{digest}"
