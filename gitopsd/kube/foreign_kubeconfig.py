"""A kubeconfig from a Secret. Only what is listed here is taken from it, so it can run no program and read no file."""

import base64
from typing import Any

from kubernetes.client import Configuration
from kubernetes.config import ConfigException
from kubernetes.config.kube_config import KubeConfigLoader

from gitopsd.core.errors import ConfigError
from gitopsd.core.objects.identity import Json, dig
from gitopsd.core.syntax.yaml.reader import YamlError, read_documents

_TAKEN = {
    "cluster": {"server", "certificate-authority-data", "insecure-skip-tls-verify", "tls-server-name"},
    "user": {"token", "client-certificate-data", "client-key-data"},
}
_HARMLESS = {"extensions", "disable-compression"}


def load_foreign(data: bytes, where: str) -> Any:
    """Errors never quote it."""
    try:
        document = read_documents(data)[0].value
        contexts = document["contexts"]
        name = document.get("current-context") or (contexts[0]["name"] if len(contexts) == 1 else None)
        context = _named(contexts, name, "context")
        parts = {part: _named(document[f"{part}s"], context[part], part) for part in _TAKEN}
        for part, fields in parts.items():
            if refused := sorted({field for field, value in fields.items() if value} - _TAKEN[part] - _HARMLESS):
                allowed = ", ".join(sorted(_TAKEN[part]))
                raise ConfigError(f"{where}: its {part} may not have {refused[0][:40]!r}; it may have {allowed}")
        return _configuration({part: {k: v for k, v in parts[part].items() if k in _TAKEN[part]} for part in _TAKEN})
    except (YamlError, ConfigException, LookupError, StopIteration, TypeError, AttributeError, ValueError):
        raise ConfigError(f"{where} is not a kubeconfig with a current context, a server and a user") from None


def _named(entries: list[Json], name: str | None, part: str) -> Json:
    return dict(next(entry[part] or {} for entry in entries if entry["name"] == name))


def _configuration(parts: dict[str, Json]) -> Any:
    server = dig(parts, "cluster", "server")
    if not server.startswith("https://") or "@" in server or not server.isprintable():
        raise ValueError
    for fields in parts.values():
        for field in (field for field in fields if field.endswith("-data")):
            base64.b64decode(fields[field])
    document = {
        "current-context": "it",
        "contexts": [{"name": "it", "context": {"cluster": "it", "user": "it"}}],
        **{f"{part}s": [{"name": "it", part: fields}] for part, fields in parts.items()},
    }
    configuration = Configuration()
    KubeConfigLoader(document, config_base_path=None).load_and_set(configuration)
    return configuration
