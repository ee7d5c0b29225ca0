"""Sets the tour up: the sandbox, the sample repository, and the daemon as a child process."""

import contextlib
import json
import os
import shlex
import site
import sys
import time
from collections.abc import Callable, Iterator
from typing import TypeVar

from gitopsd import http_client, process
from gitopsd.core.errors import GitopsdError
from gitopsd.core.objects.identity import Json
from gitopsd.core.reason import Reason
from gitopsd.demo import sample
from gitopsd.sandbox import tools
from gitopsd.sandbox.cluster import Sandbox

T = TypeVar("T")

_TIMEOUT_SECONDS = 90
_STOP_SECONDS = 15
_COMMON_LOG_KEYS = ("timestamp", "level", "event")
_INHERITED = ("PYTHONPATH", "LD_LIBRARY_PATH", "TMPDIR", "LANG", "LC_ALL")


class DemoError(GitopsdError):
    reason = Reason.DEMO_FAILED


def install_programs() -> None:
    """Call this before `opened`. It is separate because a first installation shows its own progress."""
    process.find_program("git", "install it to run the demo")
    tools.ensure(["etcd", "kube-apiserver", "kube-controller-manager", "kustomize", "kubectl"])


@contextlib.contextmanager
def opened() -> Iterator["Stage"]:
    with Sandbox() as sandbox, contextlib.closing(Stage(sandbox)) as stage:
        yield stage


class Stage:
    """What the tour's steps act on. `profile` is a shell script that points a user's terminal at the demo."""

    def __init__(self, sandbox: Sandbox) -> None:
        self.sandbox = sandbox
        home = sandbox.directory / "demo"
        self.repository, self.log, self.profile = home / "shop", home / "gitopsd.log", home / "env.sh"
        self.configuration = home / "gitopsd.yaml"
        self.server = ""
        self._programs = home / "bin"
        self._daemon: process.Child | None = None
        self._demo_env = {
            "KUBECONFIG": str(sandbox.kubeconfig),
            "GITOPSD_KUBECONFIG": str(sandbox.kubeconfig),
            "GITOPSD_CONFIG": str(self.configuration),
            "GITOPSD_CACHE_DIR": str(home / "cache"),
            "GITOPSD_STATE_NAMESPACE": "gitopsd-system",
        }
        # Children see none of the user's clusters, Git settings or GITOPSD_ variables.
        self._base_env = {name: os.environ[name] for name in _INHERITED if name in os.environ} | {
            "PATH": os.pathsep.join([str(self._programs), *os.get_exec_path()]),
            "HOME": str(home),
            "PYTHONUSERBASE": site.getuserbase(),
            "GIT_CONFIG_NOSYSTEM": "1",
        }
        self._link_programs()
        self._create_repository()
        self.configuration.write_text(sample.CONFIGURATION.format(url=json.dumps(str(self.repository))))

    def _link_programs(self) -> None:
        self._programs.mkdir(parents=True)
        for name, path in tools.ensure(["kustomize", "kubectl"]).items():
            (self._programs / name).symlink_to(path)
        launcher = self._programs / "gitopsd"
        launcher.write_text(f'#!/bin/sh\nexec {shlex.quote(sys.executable)} -P -m gitopsd "$@"\n')
        launcher.chmod(0o755)

    def _create_repository(self) -> None:
        self.repository.mkdir()
        for name, text in sample.FILES.items():
            (self.repository / name).write_text(text)
        self.run("git", "-c", "init.defaultBranch=main", "init")
        self.run("git", "config", "user.name", "gitopsd demo")
        self.run("git", "config", "user.email", "demo@example.com")
        self.commit("Open the shop")

    def start_daemon(self) -> None:
        argv = [str(self._programs / "gitopsd"), "run", "--listen", "127.0.0.1:0"]
        self._daemon = process.start(argv, env=self._base_env | self._demo_env, log=self.log)
        listening = self.wait_for(
            "the daemon to listen", lambda: next((e for e in self._events() if e.get("event") == "listening"), None)
        )
        self.server = f"http://{listening['address']}"
        self._demo_env["GITOPSD_SERVER"] = self.server
        exports = [f"export {name}={shlex.quote(value)}" for name, value in self._demo_env.items()]
        exports += [f'export PATH={shlex.quote(str(self._programs))}:"$PATH"', "unset GITOPSD_CONTEXT GITOPSD_URL"]
        self.profile.write_text("\n".join([*exports, f"cd {shlex.quote(str(self.repository))}", ""]))

    def close(self) -> None:
        """Stops the daemon."""
        if self._daemon is not None:
            process.stop(self._daemon, _STOP_SECONDS)

    def check_daemon(self) -> None:
        """Raises DemoError if the daemon has exited."""
        if self._daemon is not None and self._daemon.poll() is not None:
            raise DemoError(f"the daemon exited with status {self._daemon.returncode}{self._last_warning()}")

    def run(self, *argv: str, expect: int = 0) -> str:
        """Runs a program in the repository, and returns what it printed."""
        env = self._base_env | self._demo_env
        finished = process.run(argv, env=env, cwd=self.repository, timeout=_TIMEOUT_SECONDS, max_output=1 << 22)
        if finished.status != expect:
            said = " ".join((finished.stderr or finished.stdout.decode(errors="replace")).split())[-600:]
            raise DemoError(f"`{shlex.join(argv)}` exited with status {finished.status}, not {expect}: {said}")
        return finished.stdout.decode()

    def edit(self, name: str, old: str, new: str) -> None:
        file = self.repository / name
        file.write_text(file.read_text().replace(old, new))

    def commit(self, message: str) -> str:
        self.run("git", "add", "--all")
        self.run("git", "commit", "--message", message)
        return self.run("git", "rev-parse", "HEAD").strip()

    def live(self, resource: str, name: str) -> Json | None:
        """Reads an object from the API server, not from the daemon. Gives None if it does not exist."""
        group = "apis/apps/v1" if resource == "deployments" else "api/v1"
        response = self.sandbox.client.send("GET", f"/{group}/namespaces/{sample.NAMESPACE}/{resource}/{name}")
        if response.status not in (200, 404):
            raise DemoError(f"the API server answered {response.status} for {resource}/{name}")
        return response.json() if response.status == 200 else None

    def ask_daemon(self, method: str, path: str) -> str:
        try:
            with http_client.Client(_TIMEOUT_SECONDS) as client:
                response = client.request(method, self.server + path, {})
        except (http_client.TransferError, TimeoutError) as error:
            self.check_daemon()
            raise DemoError(f"the daemon did not answer {method} {path}: {error}") from None
        if response.status != 200:
            raise DemoError(f"the daemon answered {method} {path} with {response.status}{self._last_warning()}")
        return response.body.decode()

    def wait_for(self, what: str, look: Callable[[], T | None]) -> T:
        """Polls `look` until it gives a true value, and returns that. `what` is for the error at the timeout."""
        deadline = time.monotonic() + _TIMEOUT_SECONDS
        while not (seen := look()):
            self.check_daemon()
            if time.monotonic() > deadline:
                raise DemoError(f"waited {_TIMEOUT_SECONDS}s in vain for {what}{self._last_warning()}")
            time.sleep(0.05)
        return seen

    def _events(self) -> Iterator[Json]:
        # What follows the last line break is still being written.
        for line in self.log.read_text(errors="replace").split("\n")[:-1]:
            try:
                yield json.loads(line)
            except ValueError:
                yield {"level": "error", "event": line}

    def _last_warning(self) -> str:
        """Returns the daemon's last warning or error as the ending of a message, or ""."""
        warnings = [event for event in self._events() if event.get("level") in ("warning", "error")]
        if not warnings:
            return ""
        last = warnings[-1]
        last["exception"] = last.get("exception", "").rpartition("\n")[2]
        details = [f"{name}={value}" for name, value in last.items() if value and name not in _COMMON_LOG_KEYS]
        return "; its last complaint: " + " ".join([str(last.get("event")), *details])[:1000]
