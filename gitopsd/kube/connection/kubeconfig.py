"""Turns a kubeconfig into the kubernetes package's Configuration: either our own, or a foreign one from a Secret."""

import base64
import os
from pathlib import Path
from typing import Any

import yaml
from kubernetes.client import Configuration
from kubernetes.config import ConfigException, load_incluster_config
from kubernetes.config.kube_config import KubeConfigLoader, KubeConfigMerger

from gitopsd.core.errors import ConfigError
from gitopsd.core.objects.identity import Json, dig
from gitopsd.core.syntax.yaml.reader import YamlError, read_documents
from gitopsd.kube.connection.credential_plugin import CredentialPlugin

_IMPERSONATION = ("as", "as-uid", "as-groups", "as-user-extra")
_FOREIGN_FIELDS = {
    "cluster": {"server", "certificate-authority-data", "insecure-skip-tls-verify", "tls-server-name"},
    "user": {"token", "client-certificate-data", "client-key-data"},
}
_IGNORED_FIELDS = {"extensions", "disable-compression"}


def load_own(kubeconfig: str | None, context: str | None) -> tuple[Any, str | None, str | None]:
    """Loads the kubeconfig or, if there is none, the Pod's ServiceAccount.

    Returns the Configuration, the name of the context, and the cluster's `proxy-url`.
    """
    named = kubeconfig or os.environ.get("KUBECONFIG")
    paths = named or "~/.kube/config"
    found = any(Path(path).expanduser().is_file() for path in paths.split(os.pathsep) if path)
    try:
        if found:
            return _load_files(paths, context)
        if named or context or not os.environ.get("KUBERNETES_SERVICE_HOST"):
            raise ConfigError(f"no kubeconfig at {paths}; pass --kubeconfig or set KUBECONFIG")
        configuration = Configuration()
        load_incluster_config(configuration)
        return configuration, context, None
    except (ConfigException, OSError) as error:
        raise ConfigError(f"cannot use {paths if found else 'the pod account'}: {error}") from None
    except (yaml.YAMLError, ValueError, TypeError, KeyError, AttributeError):
        # The parser's own message would quote the file, tokens included.
        raise ConfigError(f"{paths} is not a valid kubeconfig") from None


def _load_files(paths: str, context: str | None) -> tuple[Any, str | None, str | None]:
    merged = KubeConfigMerger(paths)
    # kubectl takes the first file's current context; the package would take the last one's.
    current = (file.get("current-context") for file in merged.config_files.values())
    context = context or next(filter(None, current), None)
    names = KubeConfigLoader(merged.config, active_context=context).current_context["context"]
    cluster = merged.config["clusters"].get_with_name(names["cluster"])["cluster"]
    entry = None
    if names.get("user") and merged.config.safe_get("users"):
        entry = merged.config["users"].get_with_name(names["user"], safe=True)
    user = entry["user"].value if entry else {}
    # The package would ignore these fields, and we would act with more rights than were meant.
    if any(user.get(field) for field in _IMPERSONATION):
        raise ConfigError(f"cannot use {paths}: its user impersonates another; use an App's serviceAccountName")
    plugin = CredentialPlugin.take_from(entry["user"], cluster) if entry and "exec" in user else None
    configuration = Configuration()
    KubeConfigLoader(merged.config, active_context=context, config_base_path=None).load_and_set(configuration)
    if plugin and "BearerToken" not in configuration.api_key:
        plugin.log_in(configuration)
    # A file may be caught while it is rewritten, and an anonymous request gets no 401 that would have it read again.
    token = configuration.api_key.get("BearerToken", "").removeprefix("Bearer").strip()
    if ("token" in user or "tokenFile" in user) and not (token or configuration.cert_file):
        raise ConfigError(f"cannot use {paths}: its user's token or tokenFile holds no token")
    return configuration, context, cluster.safe_get("proxy-url")


def load_foreign(data: bytes, where: str) -> Any:
    """Takes only `_FOREIGN_FIELDS`, so the kubeconfig can run no program and read no file. Errors quote no value."""
    try:
        document = read_documents(data)[0].value
        contexts = document["contexts"]
        name = document.get("current-context") or (contexts[0]["name"] if len(contexts) == 1 else None)
        context = _named(contexts, name, "context")
        parts = {part: _named(document[f"{part}s"], context[part], part) for part in _FOREIGN_FIELDS}
        taken = {}
        for part, allowed in _FOREIGN_FIELDS.items():
            if refused := sorted({field for field, value in parts[part].items() if value} - allowed - _IGNORED_FIELDS):
                choices = ", ".join(sorted(allowed))
                raise ConfigError(f"{where}: its {part} may not have {refused[0][:40]!r}; it may have {choices}")
            taken[part] = {field: value for field, value in parts[part].items() if field in allowed}
        return _foreign_configuration(taken)
    except (YamlError, ConfigException, LookupError, StopIteration, TypeError, AttributeError, ValueError):
        raise ConfigError(f"{where} is not a kubeconfig with a current context, a server and a user") from None


def _named(entries: list[Json], name: str | None, part: str) -> Json:
    return dict(next(entry[part] or {} for entry in entries if entry["name"] == name))


def _foreign_configuration(parts: dict[str, Json]) -> Any:
    server = dig(parts, "cluster", "server")
    if not server.startswith("https://") or "@" in server or not server.isprintable():
        raise ValueError
    for fields in parts.values():
        for field, value in fields.items():
            if field.endswith("-data"):
                base64.b64decode(value)
    document = {
        "current-context": "it",
        "contexts": [{"name": "it", "context": {"cluster": "it", "user": "it"}}],
        **{f"{part}s": [{"name": "it", part: fields}] for part, fields in parts.items()},
    }
    configuration = Configuration()
    KubeConfigLoader(document, config_base_path=None).load_and_set(configuration)
    return configuration
