"""Turns a kubeconfig into the kubernetes package's Configuration: either our own, or a foreign one from a Secret."""

import base64
import os
from pathlib import Path
from typing import Any, NamedTuple

import yaml
from kubernetes.client import Configuration
from kubernetes.config import ConfigException, load_incluster_config
from kubernetes.config.kube_config import ConfigNode, KubeConfigLoader

from gitopsd.core.errors import ConfigError
from gitopsd.core.objects.identity import Json, dig
from gitopsd.core.syntax.yaml.reader import YamlError, read_documents
from gitopsd.kube.connection.credential_plugin import CredentialPlugin
from gitopsd.kube.connection.pem_file import PemFile

_IMPERSONATION = ("as", "as-uid", "as-groups", "as-user-extra")
_FOREIGN_FIELDS = {
    "cluster": {"server", "certificate-authority-data", "insecure-skip-tls-verify", "tls-server-name"},
    "user": {"token", "client-certificate-data", "client-key-data"},
}
_IGNORED_FIELDS = {"extensions", "disable-compression"}


class Loaded(NamedTuple):
    configuration: Any
    """The kubernetes package's Configuration."""
    context: str | None = None
    proxy_url: str | None = None
    plugin: CredentialPlugin | None = None


def load_own(kubeconfig: str | None, context: str | None) -> Loaded:
    """Loads the kubeconfig or, if there is none, the Pod's ServiceAccount."""
    named = kubeconfig or os.environ.get("KUBECONFIG")
    where = paths = named or "~/.kube/config"
    try:
        if files := _read_files(paths):
            return _load_files(paths, files, context)
        if named or context or not os.environ.get("KUBERNETES_SERVICE_HOST"):
            raise ConfigError(f"no kubeconfig at {paths}; pass --kubeconfig or set KUBECONFIG")
        where, configuration = "the pod account", Configuration()
        load_incluster_config(configuration)
        return Loaded(configuration)
    except (ConfigException, OSError) as error:
        raise ConfigError(f"cannot use {where}: {error}") from None
    except (yaml.YAMLError, ValueError, TypeError, KeyError, AttributeError):
        # The parser's own message would quote the file, tokens included.
        raise ConfigError(f"{paths} is not a valid kubeconfig") from None


def _read_files(paths: str) -> dict[str, Json]:
    """Passes over files that are missing or empty, as kubectl does."""
    files = [Path(path).expanduser() for path in paths.split(os.pathsep)]
    documents = {str(file): yaml.safe_load(file.read_bytes()) for file in files if file.is_file()}
    return {path: document for path, document in documents.items() if document is not None}


def _merged(files: dict[str, Json]) -> Any:
    """The first file that has a name, or a current context, wins. Each entry knows its file, for relative paths."""
    merged: Json = {"current-context": next(filter(None, (one.get("current-context") for one in files.values())), None)}
    for section in ("clusters", "contexts", "users"):
        entries: dict[str, Any] = {}
        for path, document in files.items():
            for entry in document.get(section) or ():
                entries.setdefault(entry["name"], ConfigNode(f"{path}/{section}/{entry['name']}", entry, path))
        merged[section] = list(entries.values())
    return ConfigNode(next(iter(files)), merged)


def _load_files(paths: str, files: dict[str, Json], context: str | None) -> Loaded:
    merged = _merged(files)
    context = context or merged["current-context"]
    names = KubeConfigLoader(merged, active_context=context).current_context["context"]
    cluster = merged["clusters"].get_with_name(names["cluster"])["cluster"]
    entry = merged["users"].get_with_name(names.get("user"), safe=True)
    user = entry["user"].value if entry else {}
    # The package would ignore these fields, and we would act with more rights than were meant.
    if any(user.get(field) for field in _IMPERSONATION):
        raise ConfigError(f"cannot use {paths}: its user impersonates another; use an App's serviceAccountName")
    # These two are taken out, so that the package does not log in with them in its own way.
    command = user.pop("exec", None)
    provider = user.pop("auth-provider") if dig(user, "auth-provider", "name") == "oidc" else None
    configuration, plugin = Configuration(), None
    KubeConfigLoader(merged, active_context=context, config_base_path=None).load_and_set(configuration)
    # As for kubectl, a token or a password outranks both, and a certificate outranks a plugin.
    if "BearerToken" not in configuration.api_key:
        if provider:
            from gitopsd.kube.connection.oidc import OidcLogin  # It loads the HTTP client.

            OidcLogin(entry.path, entry["name"], provider["config"]).log_in(configuration)
        elif command and not configuration.cert_file:
            plugin = CredentialPlugin(ConfigNode(entry.name, {"exec": command}, entry.path), cluster)
            plugin.log_in(configuration)
    # A file may be caught while it is rewritten, and an anonymous request gets no 401 that would have it read again.
    token = configuration.api_key.get("BearerToken", "").removeprefix("Bearer").strip()
    if ("token" in user or "tokenFile" in user) and not (token or configuration.cert_file):
        raise ConfigError(f"cannot use {paths}: its user's token or tokenFile holds no token")
    return Loaded(configuration, context, cluster.safe_get("proxy-url"), plugin)


def load_foreign(data: bytes, where: str, always_verifies: bool) -> Loaded:
    """Takes only `_FOREIGN_FIELDS`, so the kubeconfig can run no program and read no file. Errors quote no value."""
    try:
        document = read_documents(data)[0].value
        contexts = document["contexts"]
        name = document.get("current-context") or (contexts[0]["name"] if len(contexts) == 1 else None)
        context = _named(contexts, name, "context")
        parts = {part: _named(document[f"{part}s"], context[part], part) for part in _FOREIGN_FIELDS}
        for part, allowed in _FOREIGN_FIELDS.items():
            if refused := sorted({field for field, value in parts[part].items() if value} - allowed - _IGNORED_FIELDS):
                choices = ", ".join(sorted(allowed))
                raise ConfigError(f"{where}: its {part} may not have {refused[0][:40]!r}; it may have {choices}")
        if always_verifies:
            parts["cluster"].pop("insecure-skip-tls-verify", None)
        return Loaded(_foreign_configuration(parts["cluster"], parts["user"]))
    except OSError as error:
        raise ConfigError(f"cannot write the certificates of {where} to temporary files: {error.strerror}") from None
    except (YamlError, LookupError, StopIteration, TypeError, AttributeError, ValueError):
        raise ConfigError(f"{where} is not a kubeconfig with a current context, a server and a user") from None


def _named(entries: list[Json], name: str | None, part: str) -> Json:
    return dict(next(entry[part] or {} for entry in entries if entry["name"] == name))


def _foreign_configuration(cluster: Json, user: Json) -> Any:
    server = cluster["server"]
    if not server.startswith("https://") or "@" in server or not server.isprintable():
        raise ValueError
    configuration = Configuration(host=server)
    configuration.verify_ssl = not cluster.get("insecure-skip-tls-verify")
    configuration.tls_server_name = cluster.get("tls-server-name")
    configuration.ssl_ca_cert = _pem_file(cluster.get("certificate-authority-data"))
    configuration.cert_file = _pem_file(user.get("client-certificate-data"))
    configuration.key_file = _pem_file(user.get("client-key-data"))
    if token := user.get("token"):
        configuration.api_key["BearerToken"] = f"Bearer {token}"
    return configuration


def _pem_file(encoded: str | None) -> PemFile | None:
    return PemFile(base64.b64decode(encoded)) if encoded else None
