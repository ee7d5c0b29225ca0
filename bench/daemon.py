"""`gitopsd run` as a child process, seen through its log, its HTTP API and /proc."""

import contextlib
import json
import os
import re
import signal
import threading
import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import TypeVar

import urllib3

from bench import product
from bench.errors import BenchError, require
from bench.workload import Json
from bench.workplace import Workplace
from gitopsd import process

T = TypeVar("T")

_POLL_SECONDS = 0.05
_STOP_SECONDS = 60


class Daemon:
    """Starts the daemon, and returns once it listens. It is stopped with the workplace."""

    def __init__(self, place: Workplace, *flags: str) -> None:
        self._patience, self._log = place.patience, place.home / "gitopsd.log"
        argv = product.command_line(place, "run", "run", "--listen=127.0.0.1:0", *flags)
        self._child = process.start(argv, env=place.environment, log=self._log)
        place.cleanup.callback(self._stop)
        self.url = f"http://{self._wait_for('the daemon to listen', self._address)}"

    def wait_until_started(self) -> None:
        url = f"{self.url}/readyz"
        self._wait_for("the daemon to start", lambda: urllib3.request("GET", url, retries=False).status == 200)

    def report(self) -> Json:
        return self._ask("GET", "/api/v1/apps")

    def metrics(self) -> str:
        return urllib3.request("GET", f"{self.url}/metrics", retries=False, timeout=self._patience).data.decode()

    def trigger(self) -> None:
        """Names no App, as a push hook would not: finding the changed one is part of the work."""
        self._ask("POST", "/api/v1/sync")

    def sync(self) -> Json:
        return self._ask("POST", f"/api/v1/sync?wait=true&timeout={self._patience:.0f}")

    def wait_until_ready(self, apps: list[str]) -> Json:
        """Polls one straggler at a time, since the whole report takes enough CPU to slow what is being timed."""
        waiting = apps
        while waiting:
            self._wait_for_app(waiting[-1])
            report = self.report()
            ready = {app["name"] for app in report["apps"] if app["ready"]}
            waiting = [name for name in apps if name not in ready]
        return report

    def pid(self) -> int:
        if (pid := self._pid()) is None:
            raise BenchError("cannot find the daemon's process; that needs Linux's /proc")
        return pid

    def peak_memory(self) -> float:
        """In MiB, of the daemon itself: neither its wrapper nor git and kustomize."""
        pid = self._pid()
        peak = re.search(r"^VmHWM:\s*(\d+) kB", Path(f"/proc/{pid}/status").read_text(), re.MULTILINE) if pid else None
        if peak is None:
            raise BenchError("cannot read the daemon's VmHWM; that needs Linux's /proc")
        return int(peak[1]) / 1024

    @contextlib.contextmanager
    def sampling_memory(self) -> Iterator[list[float]]:
        """Yields a list that gains, every 50 ms, the resident MiB of the daemon and all its descendants together."""
        samples: list[float] = []
        ended, pid = threading.Event(), self.pid()

        def sample() -> None:
            while not ended.wait(_POLL_SECONDS):
                samples.append(_resident_with_descendants(pid) / 2**20)

        thread = threading.Thread(target=sample)
        thread.start()
        try:
            yield samples
        finally:
            ended.set()
            thread.join()

    def _wait_for_app(self, name: str) -> None:
        path = f"/api/v1/apps/{product.STATE_NAMESPACE}/{name}"
        self._wait_for(f"App {name} to be ready", lambda: self._ask("GET", path, may_be_unknown=True).get("ready"))

    def _ask(self, method: str, path: str, *, may_be_unknown: bool = False) -> Json:
        """A generated App is unknown until its Source has been fetched."""
        try:
            response = urllib3.request(method, self.url + path, retries=False, timeout=self._patience + 10)
        except urllib3.exceptions.HTTPError as error:
            raise BenchError(f"the daemon did not answer {method} {path}: {error}\n{self._last_words()}") from None
        if may_be_unknown and response.status == 404:
            return {}
        reply: Json = response.json()
        require(response.status < 300, f"{method} {path} gave {response.status}: {reply.get('message')}")
        return reply

    def _wait_for(self, what: str, look: Callable[[], T | None]) -> T:
        deadline = time.monotonic() + self._patience
        while not (seen := look()):
            if self._child.poll() is not None:
                raise BenchError(f"the daemon exited with status {self._child.returncode}:\n{self._last_words()}")
            if time.monotonic() > deadline:
                raise BenchError(f"waited {self._patience:.0f}s in vain for {what}:\n{self._last_words()}")
            time.sleep(_POLL_SECONDS)
        return seen

    def _address(self) -> str | None:
        for line in self._log.read_text(errors="replace").splitlines():
            with contextlib.suppress(ValueError):
                if '"listening"' in line:
                    return str(json.loads(line)["address"])
        return None

    def _last_words(self) -> str:
        return self._log.read_text(errors="replace")[-2000:].strip()

    def _pid(self) -> int | None:
        """Our child, or under a wrapper its nearest descendant that is gitopsd."""
        program = b"\0".join(map(os.fsencode, product.PROGRAM))
        for pid in _family(self._child.pid) if self._child.poll() is None else ():
            with contextlib.suppress(OSError):
                if Path(f"/proc/{pid}/cmdline").read_bytes().startswith(program):
                    return pid
        return None

    def _stop(self) -> None:
        # The signal goes past any wrapper: a profiler writes its file once its subject has ended.
        if pid := self._pid():
            os.kill(pid, signal.SIGTERM)
            deadline = time.monotonic() + _STOP_SECONDS
            while self._child.poll() is None and time.monotonic() < deadline:
                time.sleep(_POLL_SECONDS)
        process.stop(self._child)


def _family(root: int) -> list[int]:
    """Returns a process and its descendants, the nearest first."""
    children = defaultdict(list)
    for name in filter(str.isdigit, os.listdir("/proc")):
        with contextlib.suppress(OSError), open(f"/proc/{name}/stat", "rb") as stat:
            children[int(stat.read().rpartition(b")")[2].split()[1])].append(int(name))
    family = [root]
    for pid in family:
        family.extend(children[pid])
    return family


def _resident_with_descendants(root: int) -> int:
    """In bytes. Until a new child has started its program, it shows its parent's memory, and is left out."""
    pages = 0
    for pid in _family(root):
        with contextlib.suppress(OSError):
            if pid == root or os.readlink(f"/proc/{pid}/exe") != os.readlink(f"/proc/{root}/exe"):
                pages += int(Path(f"/proc/{pid}/statm").read_text().split()[1])
    return pages * os.sysconf("SC_PAGE_SIZE")


def proportional_with_descendants(root: int) -> int:
    """In bytes. A page that several processes share, such as one of the helm program, is divided among them."""
    kib = 0
    for pid in _family(root):
        with contextlib.suppress(OSError):
            if pid == root or os.readlink(f"/proc/{pid}/exe") != os.readlink(f"/proc/{root}/exe"):
                found = re.search(r"^Pss:\s*(\d+) kB", Path(f"/proc/{pid}/smaps_rollup").read_text(), re.MULTILINE)
                kib += int(found[1]) if found else 0
    return kib * 1024
