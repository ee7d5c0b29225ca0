"""Runs a kubeconfig's credential plugin.

The kubernetes package would wait for a plugin without end, and would go on anonymously if it failed.
"""

import json
import math
import os
import time
from pathlib import Path
from typing import Any

from kubernetes.config import ConfigException
from kubernetes.config.dateutil import parse_rfc3339
from kubernetes.config.exec_provider import ExecProvider

from gitopsd import process
from gitopsd.core.errors import ProgramError
from gitopsd.core.objects.identity import Json, dig
from gitopsd.core.reason import Reason
from gitopsd.core.text import shorten
from gitopsd.kube.connection.pem_file import PemFile
from gitopsd.kube.errors import UnreachableError

_TIMEOUT = 60.0
_RENEWED_EARLY_BY = 300.0
"""Or by a fifth of their life, if that is less."""
_MAX_OUTPUT = 1 << 20


class CredentialPlugin:
    """A user's `exec`. `user` and `cluster` are the kubernetes package's ConfigNodes."""

    def __init__(self, user: Any, cluster: Any) -> None:
        self._user, self._cluster = user, cluster
        self._renew_at = math.inf
        self.certificate_expiry = math.inf
        """The time from which the certificate that it last gave must not be used."""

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
        if time.time() >= self._renew_at:
            self.log_in(configuration)

    def _store(self, status: Json, configuration: Any) -> None:
        """Changes nothing unless the whole status is valid."""
        token, certificate, key = (status.get(name) for name in ("token", "clientCertificateData", "clientKeyData"))
        if not (token or certificate) or bool(certificate) != bool(key):
            raise ValueError
        stamp = status.get("expirationTimestamp")
        # A plugin need not say when its certificate ends, and a server that refuses the handshake sends no 401.
        expiry = min(parse_rfc3339(stamp).timestamp() if stamp else math.inf, _end_of(certificate))
        if not (certificate and key):
            configuration.cert_file = configuration.key_file = None
        elif configuration.cert_file is None or configuration.cert_file.content != certificate.encode():
            configuration.cert_file, configuration.key_file = PemFile(certificate.encode()), PemFile(key.encode())
        configuration.api_key = {"BearerToken": f"Bearer {token}"} if token else {}
        configuration.refresh_api_key_hook = self._renew
        self.certificate_expiry = expiry if certificate else math.inf
        self._renew_at = expiry - min(_RENEWED_EARLY_BY, max(expiry - time.time(), 0) / 5)


def _end_of(certificate: str | None) -> float:
    if not certificate:
        return math.inf
    from cryptography import x509  # It is large, and few plugins give a certificate.

    return x509.load_pem_x509_certificate(certificate.encode()).not_valid_after_utc.timestamp()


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
