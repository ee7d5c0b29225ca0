"""Flux's real controllers, as processes on loopback. No package has them, so they come from GITOPSD_PEERS."""

import os
import socket
import subprocess
from pathlib import Path

_PEERS = os.environ.get("GITOPSD_PEERS", "")  # Read on import, as the tests' environment is cleared later.
USUAL = ("source-controller", "source-watcher", "kustomize-controller", "helm-controller")
# A controller takes its Lease in the namespace that this file names, so it gets a /run of its own.
_AS_IN_A_POD = """
mount -t tmpfs none /run && mkdir -p /run/secrets/kubernetes.io/serviceaccount &&
printf flux-system > /run/secrets/kubernetes.io/serviceaccount/namespace && exec "$@"
"""


def why_missing(names=USUAL):
    """Returns the reason to skip, or ""."""
    missing = [name for name in names if not (_PEERS and (Path(_PEERS) / name).is_file())]
    return f"GITOPSD_PEERS names no directory with {', '.join(missing)}" if missing else ""


def _free_address():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return f"127.0.0.1:{probe.getsockname()[1]}"


class FluxControllers:
    """A context manager, which can be entered again. `arguments` has further flags for each controller, by name."""

    def __init__(self, kubeconfig, directory, names=USUAL, arguments=None):
        self._kubeconfig, self._directory, self._names = kubeconfig, Path(directory), names
        self._arguments = arguments or {}
        self.events_address, self.receiver_address = _free_address(), _free_address()
        # Artifacts keep their URLs when the controllers are started again.
        self._storage_addresses = {name: _free_address() for name in names}
        self.processes = {}

    def __enter__(self):
        for name in self._names:
            home = self._directory / name
            (home / "storage").mkdir(parents=True, exist_ok=True)
            environment = {"PATH": os.environ["PATH"], "HOME": str(home), "TMPDIR": str(home)}
            environment |= {"KUBECONFIG": str(self._kubeconfig), "RUNTIME_NAMESPACE": "flux-system"}
            # Whatever host an artifact's URL names, it is asked for on loopback.
            for server in ("source-controller", "source-watcher"):
                variable = f"{server}_LOCALHOST".upper().replace("-", "_")
                environment[variable] = self._storage_addresses.get(server, "127.0.0.1:1")
            command = ["unshare", "--map-root-user", "--mount", "sh", "-c", _AS_IN_A_POD, "sh", Path(_PEERS) / name]
            with (self._directory / f"{name}.log").open("ab") as log:
                self.processes[name] = subprocess.Popen(
                    [*command, *self._flags(name, home)], env=environment, stdout=log, stderr=log
                )
        return self

    def __exit__(self, *_):
        """Each gives up its Lease as it stops."""
        for process in self.processes.values():
            process.terminate()
        for process in self.processes.values():
            try:
                process.wait(45)
            except subprocess.TimeoutExpired:
                process.kill()
                process.wait()
        self.processes = {}

    def log(self, name):
        return (self._directory / f"{name}.log").read_text()

    def _flags(self, name, home):
        flags = ["--enable-leader-election", "--metrics-addr=127.0.0.1:0", "--health-addr=127.0.0.1:0"]
        if name == "notification-controller":
            flags += [f"--events-addr={self.events_address}", f"--receiverAddr={self.receiver_address}"]
        else:
            flags.append("--requeue-dependency=1s")
            if "notification-controller" in self._names:
                flags.append(f"--events-addr=http://{self.events_address}/")
        if name.startswith("source-"):
            address = self._storage_addresses[name]
            flags += [
                f"--storage-path={home / 'storage'}",
                f"--storage-addr={address}",
                f"--storage-adv-addr={name}@{address}",  # Its users tell the two servers apart by that name.
            ]
        if name in ("kustomize-controller", "helm-controller"):
            flags.append("--feature-gates=ExternalArtifact=true")
        return [*flags, *self._arguments.get(name, ())]
