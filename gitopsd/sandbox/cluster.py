"""Runs a real etcd, kube-apiserver and kube-controller-manager on loopback."""

import contextlib
import json
import platform
import secrets
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Self

import urllib3

from gitopsd import process
from gitopsd.sandbox import credentials, scratch, tools
from gitopsd.sandbox.client import Client
from gitopsd.sandbox.errors import SandboxError
from gitopsd.sandbox.kubelet import Kubelet

_START_TIMEOUT = 180
_START_ATTEMPTS = 3
_PROBE_TIMEOUT = 2
_AUDIT_POLICY = {
    "apiVersion": "audit.k8s.io/v1",
    "kind": "Policy",
    "omitStages": ["RequestReceived"],
    "rules": [
        {"level": "None", "users": ["system:apiserver", "system:kube-controller-manager", "sandbox-kubelet"]},
        {"level": "Metadata"},
    ],
}


class _PortTakenError(SandboxError):
    """Another process took a port between our choosing it and the server's start."""


class Sandbox:
    """Runs a control plane inside a `with` block. `token` and `kubeconfig` are for `admin`, who may do anything."""

    directory: Path
    url: str
    etcd_url: str
    token: str
    kubeconfig: Path
    ca_file: Path
    certificate_file: Path
    key_file: Path
    audit_log: Path
    client: Client

    def __init__(
        self,
        controller_manager: bool = True,
        kubelet: bool = True,
        audit: bool = False,
        apiserver_flags: Sequence[str] = (),
    ) -> None:
        self._with_controller_manager = controller_manager
        self._with_kubelet = kubelet
        self._with_audit = audit
        self._apiserver_flags = apiserver_flags
        self._children: dict[str, process.Child] = {}
        self._cleanup = contextlib.ExitStack()

    def __enter__(self) -> Self:
        optional = ["kube-controller-manager"] if self._with_controller_manager else []
        self._programs = tools.ensure(["etcd", "kube-apiserver", *optional])
        for _ in range(_START_ATTEMPTS - 1):
            with contextlib.suppress(_PortTakenError):
                return self._start()
        return self._start()

    def __exit__(self, *_: object) -> None:
        self._cleanup.close()

    @property
    def pids(self) -> dict[str, int]:
        return {name: child.pid for name, child in self._children.items()}

    def stop_apiserver(self) -> None:
        process.stop(self._children.pop("kube-apiserver"))

    def start_apiserver(self) -> None:
        """Starts the API server, always with the same port, data and credentials, and waits until it is ready."""
        if "kube-apiserver" in self._children:
            raise SandboxError("the sandbox's kube-apiserver is already running")
        self._launch("kube-apiserver", self._apiserver_arguments())
        self._wait_for("kube-apiserver", lambda: self._serves("/readyz") and self._serves("/api/v1/namespaces/default"))

    def _start(self) -> Self:
        with contextlib.ExitStack() as cleanup:
            self.directory = cleanup.enter_context(scratch.private_directory())
            self._port, etcd_port, peer_port = scratch.free_ports(3)
            self.url, self.etcd_url = f"https://127.0.0.1:{self._port}", f"http://127.0.0.1:{etcd_port}"
            controller_token, kubelet_token = self._write_files()
            self.client = Client(self.url, self.ca_file, self.token)
            kubelet = Kubelet(Client(self.url, self.ca_file, kubelet_token, user_agent="kubelet"))
            cleanup.callback(self.client.close)
            cleanup.callback(kubelet.stop)
            cleanup.callback(self._stop_children)
            self._start_etcd(f"http://127.0.0.1:{peer_port}")
            self.start_apiserver()
            if self._with_kubelet:
                kubelet.start()
            if self._with_controller_manager:
                self._start_controller_manager(controller_token)
            self._cleanup = cleanup.pop_all()
        return self

    def _stop_children(self) -> None:
        while self._children:
            process.stop(self._children.popitem()[1])

    def _write_files(self) -> tuple[str, str]:
        """Writes the keys, tokens and kubeconfig. Returns the tokens of the controller manager and the kubelet."""
        self.audit_log = self.directory / "audit.log"
        self.ca_file = self.directory / "ca.crt"
        self.certificate_file, self.key_file = self.directory / "server.crt", self.directory / "server.key"
        credentials.write_certificates(self.ca_file, self.certificate_file, self.key_file)
        credentials.write_key(self.directory / "service-accounts.key")
        tokens = {
            user: secrets.token_hex(24) for user in ("admin", "system:kube-controller-manager", "sandbox-kubelet")
        }
        (self.directory / "tokens.csv").write_text(
            "".join(f"{token},{user},{user},system:masters\n" for user, token in tokens.items())
        )
        (self.directory / "audit-policy.json").write_text(json.dumps(_AUDIT_POLICY))
        self.token, controller_token, kubelet_token = tokens.values()
        self.kubeconfig = self._write_kubeconfig("kubeconfig", self.token)
        return controller_token, kubelet_token

    def _write_kubeconfig(self, name: str, token: str) -> Path:
        return credentials.write_kubeconfig(self.directory / name, url=self.url, ca_file=self.ca_file, token=token)

    def _start_etcd(self, peer_url: str) -> None:
        arguments = [
            "--data-dir=etcd",
            f"--listen-client-urls={self.etcd_url}",
            f"--advertise-client-urls={self.etcd_url}",
            f"--listen-peer-urls={peer_url}",
            f"--initial-advertise-peer-urls={peer_url}",
            f"--initial-cluster=default={peer_url}",
            "--unsafe-no-fsync",
            "--heartbeat-interval=20",
            "--election-timeout=100",
            "--logger=zap",
            "--log-level=warn",
        ]
        self._launch("etcd", arguments)
        with urllib3.connection_from_url(self.etcd_url, retries=False, timeout=_PROBE_TIMEOUT) as etcd:
            self._wait_for("etcd", lambda: etcd.request("GET", "/health").status == 200)

    def _apiserver_arguments(self) -> list[str]:
        arguments = [
            f"--etcd-servers={self.etcd_url}",
            f"--secure-port={self._port}",
            "--bind-address=127.0.0.1",
            "--advertise-address=127.0.0.1",
            "--endpoint-reconciler-type=none",
            # These two keep the server's calls to webhooks and APIServices on loopback.
            "--service-cluster-ip-range=127.96.0.0/16",
            "--enable-aggregator-routing=true",
            f"--tls-cert-file={self.certificate_file}",
            f"--tls-private-key-file={self.key_file}",
            "--authorization-mode=RBAC",
            "--token-auth-file=tokens.csv",
            "--service-account-issuer=https://kubernetes.default.svc",
            "--service-account-key-file=service-accounts.key",
            "--service-account-signing-key-file=service-accounts.key",
            "--allow-privileged=true",
            "--profiling=false",
        ]
        if not self._with_controller_manager:  # Nothing would create the default ServiceAccount that Pods need.
            arguments.append("--disable-admission-plugins=ServiceAccount")
        if self._with_audit:
            arguments += ["--audit-policy-file=audit-policy.json", f"--audit-log-path={self.audit_log}"]
        return [*arguments, *self._apiserver_flags]

    def _start_controller_manager(self, token: str) -> None:
        arguments = [
            f"--kubeconfig={self._write_kubeconfig('controller-manager.kubeconfig', token)}",
            "--secure-port=0",
            "--leader-elect=false",
            # The stand-in kubelet sends no heartbeats, for which this controller would evict its Pods.
            "--controllers=*,-nodelifecycle",
            "--kube-api-qps=500",
            "--kube-api-burst=1000",
            f"--root-ca-file={self.ca_file}",
            "--service-account-private-key-file=service-accounts.key",
            # By default it creates this directory under /usr.
            f"--flex-volume-plugin-dir={self.directory / 'volume-plugins'}",
        ]
        self._launch("kube-controller-manager", arguments)
        self._wait_for(
            "kube-controller-manager",
            lambda: (
                self._serves("/api/v1/namespaces/default/serviceaccounts/default")
                and self.client.request("GET", "/apis/rbac.authorization.k8s.io/v1/clusterroles/admin").get("rules")
            ),
        )

    def _launch(self, name: str, arguments: list[str]) -> None:
        # GOGC makes Go collect garbage less often, which leaves more CPU for whatever is being tested.
        env = {"HOME": str(self.directory), "GOGC": "200"}
        if name == "etcd" and platform.machine() in ("arm64", "aarch64"):
            env["ETCD_UNSUPPORTED_ARCH"] = "arm64"  # etcd 3.4 refuses to start otherwise.
        self._children[name] = process.start(
            [str(self._programs[name]), *arguments], env=env, log=self.directory / f"{name}.log", cwd=self.directory
        )

    def _serves(self, path: str) -> bool:
        return self.client.send("GET", path, timeout=_PROBE_TIMEOUT).status == 200

    def _wait_for(self, name: str, is_ready: Callable[[], object]) -> None:
        deadline = time.monotonic() + _START_TIMEOUT
        while time.monotonic() < deadline:
            for other, child in self._children.items():
                if child.poll() is not None:
                    said = self._log_tail(other)
                    error = _PortTakenError if "address already in use" in said else SandboxError
                    raise error(f"the sandbox's {other} exited with status {child.returncode}: {said}")
            with contextlib.suppress(urllib3.exceptions.HTTPError):
                if is_ready():
                    return
            time.sleep(0.1)
        raise SandboxError(f"the sandbox's {name} was not ready within {_START_TIMEOUT}s: {self._log_tail(name)}")

    def _log_tail(self, name: str) -> str:
        lines = (self.directory / f"{name}.log").read_text(errors="replace").strip().splitlines()
        return " | ".join(lines[-3:])[-1000:]
