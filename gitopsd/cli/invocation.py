"""The shared flags of one command line, and the settings and configuration that they name."""

import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

import click

from gitopsd.core.errors import ConfigError
from gitopsd.core.objects.identity import Json
from gitopsd.core.spec.settings import Settings

if TYPE_CHECKING:
    from gitopsd.cli.client import Client
    from gitopsd.cli.view.output import Line
    from gitopsd.config.loader import ConfigLoader

POD_NAMESPACE_FILE = Path("/var/run/secrets/kubernetes.io/serviceaccount/namespace")


@dataclass(frozen=True)
class Invocation:
    typed: frozenset[str]
    """The names of the flags that came from the command line rather than from a variable or a default."""
    config: tuple[str, ...]
    kubeconfig: str | None
    context: str | None
    state_namespace: str | None
    cache_dir: str | None
    concurrency: int | None
    build_memory: int | None
    output: str
    url: str | None = None
    path: str | None = None
    namespace: str | None = None
    server: str = ""
    api_token_file: str | None = None

    def __post_init__(self) -> None:
        # An unset shell variable must not fall back to another cluster, or to the whole repository.
        for name in sorted(self.typed):
            value = getattr(self, name, None)
            if value == "" or (isinstance(value, tuple) and "" in value):
                raise click.UsageError(f"--{name.replace('_', '-')} is empty.")

    @property
    def as_json(self) -> bool:
        return self.output == "json"

    @property
    def names_configuration(self) -> bool:
        return bool(self.config or self.url)

    def settings(self) -> Settings:
        import platformdirs

        cache_dir = Path(self.cache_dir).expanduser() if self.cache_dir else platformdirs.user_cache_path("gitopsd")
        where = self._state_namespace(), cache_dir.absolute(), self.kubeconfig, self.context
        return Settings(*where, self.concurrency, self.build_memory)

    def loader(self, *, namespace_is_free: bool = False) -> "ConfigLoader":
        """Returns what loads --config or --url. A command that has its own use for -n sets `namespace_is_free`."""
        if self.url and self.config and ("url" in self.typed) == ("config" in self.typed):
            raise click.UsageError("Give either --config or --url, not both.")
        if self.url and "config" not in self.typed:
            from gitopsd.config.shorthand import UrlConfig

            return UrlConfig(self.url, self.path or ".", self.namespace, self._state_namespace())
        if "path" in self.typed:
            raise click.UsageError("--path goes with --url.")
        if "namespace" in self.typed and not namespace_is_free:
            raise click.UsageError("--namespace goes with --url.")
        if not self.config:
            raise click.UsageError("Say what to deploy, with --config FILE or --url URL.")
        from gitopsd.config.files import ConfigFiles

        return ConfigFiles([Path(path).expanduser() for path in self.config], self._state_namespace())

    def client(self) -> "Client":
        from gitopsd.cli.client import Client, read_token

        return Client(self.server, read_token(self.api_token_file))

    def show(self, document: object, lines: Callable[[], Iterable["Line"]]) -> None:
        """Prints a command's result: the document with -o json, and otherwise the lines."""
        from gitopsd.cli.view import output

        if self.as_json:
            output.write_json(document)
        else:
            output.write_lines(lines())

    def show_objects(self, objects: Sequence[Json]) -> None:
        """Prints Kubernetes objects: as a List with -o json, and otherwise as YAML."""
        from gitopsd.cli.view import output
        from gitopsd.core.syntax.yaml.writer import write_documents

        if self.as_json:
            output.write_json({"apiVersion": "v1", "kind": "List", "items": objects})
        else:
            output.write_data(write_documents(objects))

    def _state_namespace(self) -> str:
        name = self.state_namespace or _pod_namespace() or "gitopsd-system"
        if not re.fullmatch(r"[a-z0-9]([-a-z0-9]{0,61}[a-z0-9])?", name):
            raise ConfigError(f"the state namespace {name!r} must be at most 63 lower-case letters, digits and dashes")
        return name


def _pod_namespace() -> str:
    try:
        return POD_NAMESPACE_FILE.read_text().strip()
    except OSError:
        return ""
