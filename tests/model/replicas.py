"""The daemon processes, each behind a proxy of its own, and what can befall them.

The default shard has a leader and a standby. The other shard has one daemon.
"""

import contextlib
import http.client
import json
import os
import re
import shutil
import subprocess
import threading
from collections import Counter
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from tests.model.releases import SHARDS
from tests.support.installation import Api
from tests.support.proxy import RESET, FaultProxy, Response
from tests.support.waiting import eventually

FAULTS = ("429", "500", "503", "reset", "lost reply", "504 after the write")
TARGETS = ("anything", "objects", "state")
_AFTERWARDS = {"lost reply": RESET, "504 after the write": Response(504)}
_OBJECTS = re.compile("/namespaces/[^/]+/(?!events)|/customresourcedefinitions/")
_ROOT = Path(__file__).resolve().parents[2]


def is_for_the_lease(request):
    return "/leases" in request.path


@dataclass
class Fault:
    kind: str
    target: str
    left: int


class Replica:
    def __init__(self, name, installation, proxy, variables, flags):
        self.name, self.proxy = name, proxy
        self.cache, self.log = installation.directory / f"cache-{name}", installation.directory / f"{name}.log"
        own = [f"--kubeconfig={proxy.kubeconfig}", f"--cache-dir={self.cache}"]
        python, _, _, *arguments = installation.argv("run", "--listen=127.0.0.1:0")
        self._argv = [python, "-m", "tests.model.launcher", *arguments, *own, *flags]
        self._variables, self._state_namespace = variables, installation.state_namespace
        self._log_checked, self._ended = 0, None
        self.start()

    def start(self):
        self._api = None
        with self.log.open("ab") as output:
            self._log_begins = output.tell()
            self.process = subprocess.Popen(self._argv, stderr=output, cwd=_ROOT, env=os.environ | self._variables)

    @property
    def was_ended(self):
        return self._ended is self.process

    def end(self, *, gently=False):
        process = self._ended = self.process
        process.terminate() if gently else process.kill()
        process.wait(60)

    @property
    def is_listening(self):
        if self._api is None:
            lines = self.log.read_bytes()[self._log_begins :].split(b"\n")[:-1]
            if listening := [line for line in lines if b'"listening"' in line]:
                self._api = Api(json.loads(listening[0])["address"], self._state_namespace, self.end)
        return self._api is not None

    def request(self, method, path):
        """The status is 0 while the daemon does not listen."""
        if not self.is_listening:
            return 0, None
        try:
            return self._api.request(method, path)
        except (OSError, http.client.HTTPException):
            return 0, None

    def gauge(self, name):
        """None while the daemon does not answer."""
        status, text = self.request("GET", "/metrics")
        found = re.search(rf"^gitopsd_{name} (\S+)$", text, re.MULTILINE) if status == 200 else None
        return float(found[1]) if found else None

    def tracebacks(self):
        """Those logged since the last call."""
        with self.log.open("rb") as log:
            log.seek(self._log_checked)
            lines = [line for line in log if line.endswith(b"\n")]
        self._log_checked += sum(map(len, lines))
        return [f"traceback: {line.decode()}" for line in lines if b"Traceback" in line]

    def lose_cache(self):
        with contextlib.suppress(FileNotFoundError):
            shutil.rmtree(self.cache.rename(self.cache.with_name(f"lost-{os.urandom(4).hex()}")), ignore_errors=True)


class Replicas:
    """`witness` has the hooks `before` and `after`, which hear of each request that reaches the server."""

    def __init__(self, cluster, installation, witness, variables, flags):
        self._witness, self._lock = witness, threading.Lock()
        self._state = f"/namespaces/{installation.state_namespace}/"
        self.all, self.faults, self.happened, self.terms = [], [], Counter(), Counter()
        self.leader = self.cut_off = self.doomed = self._barred = None
        self._barred_reads = 0
        free = {"spec": {"holderIdentity": ""}}
        self._free_the_lease = partial(cluster.patch, "Lease", "gitopsd", installation.state_namespace, free)
        for name, own in (("first", []), ("second", []), ("other-shard", [f"--shard={SHARDS[1]}"])):
            proxy = installation.running.enter_context(FaultProxy(cluster))
            replica = Replica(name, installation, proxy, variables, [*flags, *own])
            installation.running.callback(replica.end)
            proxy.before = lambda request, replica=replica: self._before(replica, request)
            proxy.after = lambda request, response, replica=replica: self._after(replica, request, response)
            self.all.append(replica)

    @property
    def other_shard(self):
        return self.all[2]

    def revive(self):
        for replica in self.all:
            if (status := replica.process.poll()) is not None:
                assert replica.was_ended, f"crashed: the {replica.name} daemon exited with {status}"
                if self.leader is replica:
                    self.leader = None
                replica.start()

    def calm_down(self):
        """Whether nothing more is to befall them."""
        self.faults = []
        return self.get_crashes_over()

    def get_crashes_over(self):
        """Whether no kill and no failover is still to come. A kill that has found no write to follow comes now."""
        with self._lock:
            doomed, self.doomed = self.doomed, None
            if doomed:
                doomed.end()
        return not (doomed or self.cut_off)

    @contextlib.contextmanager
    def halted(self, veteran):
        """No daemon leads meanwhile. The veteran is not ended, but loses its Lease and so its memory."""
        self._barred, self.doomed, self.cut_off = veteran, None, None
        # The standby goes first, or it would take over.
        for replica in sorted(self.all, key=lambda replica: replica is self.leader):
            if replica is not veteran:
                replica.end(gently=True)
        if veteran:
            self._free_the_lease()
            # One read may be older than that, and the next ends its Manager before it reads again.
            enough = self._barred_reads + 3
            eventually(lambda: self._barred_reads >= enough, 120)
        self.leader = None
        try:
            yield
        finally:
            self._barred = None

    def _before(self, replica, request):
        if is_for_the_lease(request):
            if replica is self.cut_off or (replica is self._barred and request.is_write):
                return Response(503)
            if replica is self._barred and request.path.endswith("/leases/gitopsd"):
                self._barred_reads += 1
        if fault := self._due(request, afterwards=False):
            return RESET if fault == "reset" else Response(int(fault))
        return self._witness.before(request)

    def _after(self, replica, request, response):
        self._witness.after(request, response)
        if request.is_write and is_for_the_lease(request):
            if response.status < 300 and not replica.was_ended and replica.name != "other-shard":
                self._renewed(replica)
        elif request.is_write and "/events" not in request.path:
            with self._lock:
                if replica is self.doomed:
                    replica.end()
                    self.doomed = None
                    self.happened["kill just after a write"] += 1
        return _AFTERWARDS.get(self._due(request, afterwards=True)) if request.is_write else None

    def _renewed(self, replica):
        if self.cut_off is not replica:
            self.cut_off = None
        if self.leader is not replica:
            self.leader = replica
            self.terms[replica.name] += 1

    def _due(self, request, *, afterwards):
        is_target = {
            "anything": not is_for_the_lease(request),
            "objects": self._state not in request.path and _OBJECTS.search(request.path),
            "state": f"{self._state}configmaps" in request.path,
        }
        with self._lock:
            for fault in self.faults:
                if fault.left and is_target[fault.target] and (fault.kind in _AFTERWARDS) == afterwards:
                    fault.left -= 1
                    self.happened[fault.kind] += 1
                    return fault.kind
        return None
