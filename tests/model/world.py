"""The repository, the cluster and the daemons of one run, and the quiet period that ends each episode."""

import itertools
import time
from collections import Counter
from dataclasses import replace
from datetime import UTC, datetime
from urllib.parse import urlencode

from gitopsd.sandbox.client import RefusedError
from tests.model import catalogue
from tests.model.catalogue import KINDS, kind_of
from tests.model.oracle import Oracle
from tests.model.oracle.judge import View
from tests.model.oracle.manifests import ALLOWED_MANAGER, ALWAYS_ALLOW, MAX_PERCENT, POLICIES
from tests.model.releases import RELEASED_APPS, VARIABLES, app_sets
from tests.model.replicas import Replicas
from tests.model.store import Store
from tests.model.tree import APPS, Tree
from tests.model.witness import Witness
from tests.support import objects
from tests.support.repo import write_files

_TIME_TO_START = 180
# Repairs of one object pause for ever longer after about six writes, and a strip takes two.
_MEDDLINGS_PER_TERM = 3
SILENCE = 0.6
LONG_SILENCE = 3.0
"""Longer than the Apps' retryInterval."""


class World:
    """With `has_veteran`, the first daemon is never ended. `patience` is the seconds that a recovery may take."""

    def __init__(self, cluster, installation, *, has_veteran=False, mutation="", patience=120, lifecycle="template"):
        self._lifecycle = lifecycle
        self.cluster, self.installation, self.repo = cluster, installation, installation.repo
        self.namespace, self._patience = installation.namespace, patience
        self.release_namespace, self._foreign_namespace = cluster.new_namespace(), cluster.new_namespace()
        self.group = f"{self.namespace}.model.example.com"
        self.store = Store(cluster, installation.state_namespace)
        self.steps, self.ran, self._meddlings = [], Counter(), Counter()
        self.versions, self.is_asking = itertools.count(2), False
        self.branch = [Tree.first()]
        self.oracle, self.revision = Oracle(self.head), self.repo.commit(self.head.files(self.group))
        self.trees = {self.revision: self.head}
        """By commit, also for those that a force-push has dropped."""
        self._witness = Witness(self)
        self.replicas = Replicas(cluster, installation, self._witness, {"MODEL_MUTATION": mutation}, self._configure())
        self.veteran = self.replicas.all[0] if has_veteran else None

    def _configure(self):
        """Returns the flags that the daemons need besides."""
        cluster, installation = self.cluster, self.installation
        cluster.apply(catalogue.WIDGETS)
        cluster.list(catalogue.WIDGETS["spec"]["names"]["kind"] + "." + catalogue.WIDGETS["spec"]["group"])
        cluster.create(objects.namespace(installation.state_namespace))
        cluster.apply(objects.config_map(VARIABLES, {"REGION": "eu"}, namespace=installation.state_namespace))
        # Nothing but the poll of Git runs on a timer, and nothing is ever triggered: a missed event stays missed.
        installation.source(interval="300ms")
        installation.apps.clear()
        timers = {"interval": "24h", "retryInterval": "2s"}
        for app in APPS:
            installation.app(
                app,
                path=f"apps/{app}",
                fieldManagers={"mode": POLICIES[app], "allow": [ALLOWED_MANAGER]},
                pruneGuard={"alwaysAllow": ALWAYS_ALLOW, "maxPercent": MAX_PERCENT},
                **timers,
            )
        chart = {
            "postBuild": {"substituteFrom": [{"kind": "ConfigMap", "name": VARIABLES}]},
            "helm": {"lifecycle": self._lifecycle},
        }
        for app in RELEASED_APPS:
            spec = {"defaultNamespace": self.release_namespace, "autoRollback": True, "timeout": "10m", **timers}
            installation.app(app, path=f"apps/{app}", **spec, **(chart if app == "shop" else {}))
        write_files(installation.directory, {"app-sets.yaml": app_sets(self.release_namespace)})
        return [f"--config={installation.directory / 'app-sets.yaml'}"]

    @property
    def head(self):
        return self.branch[-1]

    def note(self, step):
        self.steps.append(f"{datetime.now(UTC).time().isoformat('milliseconds')} {step}")

    def commit(self, tree):
        self.oracle.committed(tree)
        self.branch.append(tree)
        self.revision = self.repo.commit({"apps": None, "fleet": None} | tree.files(self.group))
        self.trees[self.revision] = tree

    def rewind(self, commits):
        del self.branch[-commits:]
        self.oracle.committed(self.head)
        self.repo.git("reset", "--quiet", "--hard", f"HEAD~{commits}")
        self.revision = self.repo.head

    def may_meddle_with(self, name):
        """Counts one more meddling, unless the daemon would take that for a fight."""
        key = name, self.replicas.terms.total()
        self._meddlings[key] += 1
        return self._meddlings[key] <= _MEDDLINGS_PER_TERM

    def live(self):
        return {
            obj["metadata"]["name"]: {"apiVersion": kind.api_version, "kind": kind.kind, **obj}
            for kind in KINDS.values()
            for obj in self.cluster.request("GET", kind.path(self.namespace))["items"]
            if obj["metadata"]["name"] != "kube-root-ca.crt"
        }

    def send(self, method, name, body=None, manager="test", content_type=None):
        """The reply, or None if the object has gone, or is another one than the body's UID names."""
        query = {"fieldManager": manager} | ({"force": "true"} if content_type == "apply-patch+yaml" else {})
        options = {"content_type": f"application/{content_type}", "query": query} if content_type else {}
        try:
            return self.cluster.request(method, kind_of(name).path(self.namespace, name), body, **options)
        except RefusedError as error:
            if error.status not in (404, 409) and "metadata.uid" not in str(error):
                raise
            return None

    def released(self):
        return {
            f"{kind}/{obj['metadata']['name']}": obj
            for kind in ("Secret", "ConfigMap", "Job", "Deployment")
            for obj in self.cluster.list(kind, self.release_namespace)
        }

    def delete_released(self, name):
        self.cluster.delete(*name.split("/"), self.release_namespace)

    def definition(self):
        return self._unless_gone("GET", f"/apis/apiextensions.k8s.io/v1/customresourcedefinitions/gadgets.{self.group}")

    def apply_gadget(self, name, spec):
        """The reply, or None if the CRD is going or has just changed."""
        gadget = objects.manifest(f"{self.group}/v1", "Gadget", name, spec={"size": "1", **spec})
        path, old = self._gadgets_path, self._unless_gone("GET", f"{self._gadgets_path}/{name}")
        if old is None:
            return self._unless_gone("POST", path, gadget)
        return self._unless_gone("PUT", f"{path}/{name}", old | {"spec": gadget["spec"]})

    @property
    def _gadgets_path(self):
        return f"/apis/{self.group}/v1/namespaces/{self._foreign_namespace}/gadgets"

    def _unless_gone(self, method, path, body=None):
        try:
            return self.cluster.request(method, path, body)
        except RefusedError as error:
            # The server answers 429 while it starts to serve a CRD's new schema.
            if error.status not in (403, 404, 405, 409, 429):
                raise
            return None

    def ask(self, method, app, action, replica=None, **query):
        """Calls one of an App's routes. Parameters that are None are left out."""
        given = urlencode({name: value for name, value in query.items() if value is not None})
        path = f"/api/v1/apps/{self.installation.state_namespace}/{app}/{action}?{given}".rstrip("?")
        replica, self.is_asking = replica or self.leader(), True
        try:
            return replica.request(method, path)
        finally:
            self.is_asking = False

    def reports(self):
        """Both shards' Apps and removed Apps by name, and the complaints about a shard that does not answer."""
        reports, removed, silent = {}, {}, []
        for replica in (self.replicas.leader, self.replicas.other_shard):
            status, body = replica.request("GET", "/api/v1/apps") if replica else (0, None)
            if status == 200:
                reports |= {app["name"]: app for app in body["apps"]}
                removed |= {app["name"]: app for app in body["removed"]}
            else:
                silent.append(f"no leader answers: {status} {body}")
        return reports, removed, silent

    def view(self):
        """Without the daemons' reports."""
        listed = self._unless_gone("GET", self._gadgets_path) or {"items": []}
        gadgets = {obj["metadata"]["name"]: obj for obj in listed["items"]}
        return View(self.live(), self.released(), self.definition(), gadgets, self.revision, {}, {})

    def quiet_period(self, silence=SILENCE):
        """Judges a troubled commit as it stands, and then once more when it is mended."""
        self.note("quiet period")
        view = self._settle(silence)
        if self.head.troubles:
            self.note("the troubles are mended")
            self.oracle.seen["quiet periods with a troubled App"] += 1
            self.commit(replace(self.head, troubles={}))
            view = self._settle(silence)
        self.oracle.seen["quiet periods"] += 1
        self.oracle.conclude(view)
        for replica in self.replicas.all:
            replica.proxy.clear()

    def wait_until(self, condition, complaint, seconds=None):
        deadline = time.monotonic() + (seconds or self._patience)
        while True:
            self.replicas.revive()
            if found := condition():
                return found
            assert time.monotonic() < deadline, complaint
            time.sleep(0.05)

    def leader(self):
        return self.wait_until(lambda: self.replicas.leader, "no daemon leads", _TIME_TO_START)

    def wait_for_steady_leaders(self):
        """Until each shard's leader has read its state, and no crash is still to come."""

        def is_steady():
            leaders = (self.leader(), self.replicas.other_shard)
            return self.replicas.get_crashes_over() and all(replica.gauge("leader") for replica in leaders)

        self.wait_until(is_steady, "a shard has no leader", _TIME_TO_START)

    def _settle(self, silence):
        """Waits until nothing differs and nothing is written, for `silence` seconds on end."""
        deadline, calm_since = time.monotonic() + self._patience, None
        while True:
            asked_at = time.monotonic()
            self.leader()
            self.wait_until(lambda: self.replicas.other_shard.is_listening, "a daemon does not start", _TIME_TO_START)
            deadline += time.monotonic() - asked_at
            view = self.view()
            harm = [*self.oracle.harm(view), *(line for replica in self.replicas.all for line in replica.tracebacks())]
            assert not harm, "\n".join(harm)
            problems = self._differences(view)
            if not problems and not self.replicas.calm_down():
                problems = ["no failover: the other daemon has not taken the Lease"]
            writes = self._witness.writes()
            if problems := problems or [f"still writing: {write}" for write in writes]:
                assert time.monotonic() < deadline, "\n".join([f"after {self._patience} seconds:", *problems])
                calm_since = None
            elif calm_since is None:
                calm_since = time.monotonic()
            elif time.monotonic() > calm_since + silence:
                return view
            time.sleep(0.2 if calm_since is None else silence / 2)

    def _differences(self, view):
        view.reports, view.removed, silent = self.reports()
        if problems := silent or self.oracle.differences(view):
            return problems
        leaders = filter(None, (self.replicas.leader, self.replicas.other_shard))
        return [f"still reconciling: {replica.name}" for replica in leaders if replica.gauge("queue_depth") != 0]

    def account(self, lines=60):
        """For a failure."""
        parts = [f"Steps (all are in {self.installation.directory}/steps.log):", *self.steps[-2 * lines :]]
        (self.installation.directory / "steps.log").write_text("\n".join(self.steps))
        for replica in self.replicas.all:
            parts += [f"\nThe end of {replica.log}:", *replica.log.read_text().splitlines()[-lines:]]
        return "\n".join(parts)
