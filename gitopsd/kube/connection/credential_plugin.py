"""Runs a kubeconfig's credential plugin.

The kubernetes package would wait for a plugin without end, and would go on anonymously if it failed.
"""

import json
import os
from datetime import UTC, datetime
from pathlib import Path
from typing import Any, Self

from kubernetes.config import ConfigException
from kubernetes.config.dateutil import parse_rfc3339
from kubernetes.config.exec_provider import ExecProvider
from kubernetes.config.kube_config import EXPIRY_SKEW_PREVENTION_DELAY, ConfigNode, FileOrData

from gitopsd import process
from gitopsd.core.errors import ProgramError
from gitopsd.core.objects.identity import Json, dig
from gitopsd.core.reason import Reason
from gitopsd.core.text import shorten
from gitopsd.kube.errors import UnreachableError

_TIMEOUT = 60.0
_MAX_OUTPUT = 1 << 20


class CredentialPlugin:
    """A user's `exec`. `user` and `cluster` are the kubernetes package's ConfigNodes."""

    def __init__(self, user: Any, cluster: Any) -> None:
        self._user, self._cluster = user, cluster
        self._expiry: datetime | None = None

    @classmethod
    def take_from(cls, user: Any, cluster: Any) -> Self:
        """Removes `exec` from the user so that the package does not run it, and the password, which `exec` outranks."""
        plugin = cls(ConfigNode(user.name, dict(user.value), user.path), cluster)
        for field in ("exec", "username", "password"):
            user.value.pop(field, None)
        return plugin

    def log_in(self, configuration: Any) -> None:
        """Runs the plugin and puts its credentials into the Configuration. Raises UnreachableError."""
        directory = os.path.abspath(os.path.dirname(self._user.path))
        provider = ExecProvider(self._user["exec"], directory, self._cluster)
        failure = f"the kubeconfig's credential plugin {Path(provider.args[0]).name} failed"
        try:
            # At a terminal it may ask for a login, which takes as long as it takes.
            status = provider.run() if os.isatty(0) else _run_unattended(provider)
            self._store(status, configuration)
        except (ProgramError, ConfigException, OSError) as error:
            raise UnreachableError(f"{failure}: {shorten(str(error))}", reason=Reason.UNAUTHORIZED) from None
        except (ValueError, TypeError, AttributeError):
            message = f"{failure}: it printed no ExecCredential with a token or a certificate"
            raise UnreachableError(message, reason=Reason.UNAUTHORIZED) from None

    def _renew(self, configuration: Any) -> None:
        if self._expiry is not None and self._expiry - EXPIRY_SKEW_PREVENTION_DELAY <= datetime.now(UTC):
            self.log_in(configuration)

    def _store(self, status: Json, configuration: Any) -> None:
        has_certificate = status.get("clientCertificateData") and status.get("clientKeyData")
        if not (status.get("token") or has_certificate):
            raise ValueError
        if status.get("token"):
            configuration.api_key["BearerToken"] = f"Bearer {status['token']}"
            configuration.refresh_api_key_hook = self._renew
        if has_certificate:
            configuration.cert_file, configuration.key_file = (
                FileOrData(status, None, data_key_name=name, base64_file_content=False).as_file()
                for name in ("clientCertificateData", "clientKeyData")
            )
        if status.get("expirationTimestamp"):
            self._expiry = parse_rfc3339(status["expirationTimestamp"])


def _run_unattended(provider: Any) -> Any:
    """Runs the plugin with a deadline and no terminal, and returns the `status` of its ExecCredential."""
    spec: Json = {"interactive": False}
    if provider.cluster:
        extensions = {item["name"]: item.get("extension") for item in provider.cluster.value.get("extensions") or ()}
        spec["cluster"] = provider.cluster.value | {"config": extensions.get("client.authentication.k8s.io/exec")}
    exec_info = {"apiVersion": provider.api_version, "kind": "ExecCredential", "spec": spec}
    finished = process.run(
        list(provider.args),
        env=provider.env | {"KUBERNETES_EXEC_INFO": json.dumps(exec_info, default=str)},
        cwd=provider.cwd,
        timeout=_TIMEOUT,
        max_output=_MAX_OUTPUT,
    )
    if finished.status != 0:
        raise ProgramError(finished.stderr.strip() or f"it ended with status {finished.status}")
    return dig(json.loads(finished.stdout), "status")
