"""A kubeconfig's `exec`. The kubernetes package would wait for it without end, and go on anonymously if it failed."""

import json
import os
from pathlib import Path
from typing import Any

from kubernetes.config import ConfigException
from kubernetes.config.dateutil import parse_rfc3339
from kubernetes.config.exec_provider import ExecProvider
from kubernetes.config.kube_config import FileOrData, KubeConfigLoader

from gitopsd import process
from gitopsd.core.errors import ProgramError
from gitopsd.core.objects.identity import Json, dig
from gitopsd.core.reason import Reason
from gitopsd.core.text import shorten
from gitopsd.kube.errors import UnreachableError

_TIMEOUT = 60.0
_MAX_OUTPUT = 1 << 20


class PluginLoader(KubeConfigLoader):  # type: ignore[misc]
    def _load_from_exec_plugin(self) -> bool:
        if "exec" not in self._user:
            return False
        cluster = self._cluster if self._user["exec"].safe_get("provideClusterInfo") else None
        provider = ExecProvider(self._user["exec"], self._get_base_path(self._user.path), cluster)
        failure = f"the kubeconfig's credential plugin {Path(provider.args[0]).name} failed"
        try:
            # At a terminal it may ask for a login, which takes as long as it takes.
            self._take(provider.run() if os.isatty(0) else _run_unattended(provider))
        except (ProgramError, ConfigException, OSError) as error:
            raise UnreachableError(f"{failure}: {shorten(str(error))}", reason=Reason.UNAUTHORIZED) from None
        except (ValueError, TypeError, AttributeError):
            message = f"{failure}: it printed no ExecCredential with a token or a certificate"
            raise UnreachableError(message, reason=Reason.UNAUTHORIZED) from None
        return True

    def _take(self, status: Json) -> None:
        has_certificate = status.get("clientCertificateData") and status.get("clientKeyData")
        if not (status.get("token") or has_certificate):
            raise ValueError
        if status.get("token"):
            self.token = f"Bearer {status['token']}"
        if has_certificate:
            self.cert_file, self.key_file = (
                FileOrData(status, None, data_key_name=name, base64_file_content=False).as_file()
                for name in ("clientCertificateData", "clientKeyData")
            )
        if status.get("expirationTimestamp"):
            self.expiry = parse_rfc3339(status["expirationTimestamp"])


def _run_unattended(provider: Any) -> Any:
    spec: Json = {"interactive": False}
    if provider.cluster:
        extensions = {row["name"]: row.get("extension") for row in provider.cluster.value.get("extensions") or ()}
        spec["cluster"] = provider.cluster.value | {"config": extensions.get("client.authentication.k8s.io/exec")}
    asked = {"apiVersion": provider.api_version, "kind": "ExecCredential", "spec": spec}
    finished = process.run(
        list(provider.args),
        env=provider.env | {"KUBERNETES_EXEC_INFO": json.dumps(asked, default=str)},
        cwd=provider.cwd,
        timeout=_TIMEOUT,
        max_output=_MAX_OUTPUT,
    )
    if finished.status != 0:
        raise ProgramError(finished.stderr.strip() or f"it ended with status {finished.status}")
    return dig(json.loads(finished.stdout), "status")
