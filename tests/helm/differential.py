"""Takes one chart through the same steps with the real helm and with gitopsd, and looks at what each did.

Each side has a namespace and a proxy of its own. A `Snapshot` leaves out the namespace's name, so two can be compared.
"""

import json
import re
from typing import NamedTuple
from urllib.parse import unquote

import yaml

from tests.helm.releases import Helm, records_in
from tests.support.waiting import eventually

# The server, its controllers and gitopsd put these on an object.
_NOISE = {
    *(
        "uid",
        "resourceVersion",
        "generation",
        "creationTimestamp",
        "managedFields",
        "status",
        "clusterIP",
        "clusterIPs",
    ),
    *("controller-uid", "batch.kubernetes.io/controller-uid", "deployment.kubernetes.io/revision"),
}
# Each side words the cause of a failure in its own way.
_CAUSE = re.compile(r'failed: (?:[^"\\]|\\.)*')


class Snapshot(NamedTuple):
    objects: dict
    hooks: list
    """The creations and deletions of hooks in this step, and where the other writes came between them."""
    records: dict
    printed: dict
    """What helm's commands say of the release."""


class _Side:
    def __init__(self, cluster, proxy, namespace, program, home):
        self.cluster, self.proxy, self.namespace = cluster, proxy, namespace
        self.helm = Helm(program, proxy.kubeconfig, namespace, home)
        self._objects, self._hooks = set(), set()

    def snapshot(self):
        writes, records = self.proxy.writes(), records_in(self.cluster, self.namespace)
        for record in records.values():
            self._objects |= set(_names_in(record.get("manifest", "")))
            self._hooks |= {(hook["kind"], hook["name"]) for hook in record.get("hooks") or ()}
        printed = self._printed() if records else {}
        found = Snapshot(self._live(), self._order_of(writes), {n: _timeless(r) for n, r in records.items()}, printed)
        self.proxy.clear()
        return Snapshot(*json.loads(_CAUSE.sub("failed", json.dumps(found)).replace(self.namespace, "NAMESPACE")))

    def _printed(self):
        row, status = self.helm.listed().get(self.helm.name, {}), self.helm.json("status")
        history = [{**one, "updated": None, "rollback_revision": None} for one in self.helm.json("history")]
        return {
            "list": {**row, "updated": None},
            "history": history,
            "status": (status["version"], status["info"]["status"], status["info"]["description"]),
            **{what: self.helm.get(what) for what in ("values", "manifest", "hooks", "notes")},
        }

    def _live(self):
        live = {
            f"{kind}/{name}": self.cluster.get(kind, name, self.namespace) for kind, name in self._objects | self._hooks
        }
        return {name: _without_noise(found) for name, found in live.items() if found and not _is_going(found)}

    def _order_of(self, writes):
        order = []
        for request in writes:
            if request.method == "POST" and "protobuf" in request.headers["Content-Type"]:
                continue  # That is how helm sends its records.
            path = unquote(request.path).split("/")
            plural, name = path[-2:]
            if request.method == "POST":
                plural, name = path[-1], request.json()["metadata"].get("name")
            is_apply = request.method == "POST" or "apply" in request.headers.get("Content-Type", "")
            if request.status >= 300 or not (is_apply or request.method == "DELETE"):
                continue
            if any(name == known and plural.startswith(kind.lower()[:-1]) for kind, known in self._hooks):
                order.append(f"{'create' if is_apply else 'delete'} {plural}/{name}")
            elif any(name == known for _, known in self._objects) and order[-1:] != ["objects"]:
                order.append("objects")
        return order


class WithHelm(_Side):
    def deploy(self, path, values, *flags, succeeds=True):
        (path.parent / "values.json").write_text(json.dumps(values))
        finished = self.helm.upgrade(
            path, "--reset-values", f"--values={path.parent / 'values.json'}", *flags, check=False
        )
        assert (finished.returncode == 0) == succeeds, finished.stderr

    def roll_back(self):
        self.helm.run("rollback", self.helm.name)

    def remove(self):
        self.helm.run("uninstall", self.helm.name, "--wait")


class WithGitopsd(_Side):
    def __init__(self, gitops, *arguments):
        super().__init__(*arguments)
        self._gitops, self._daemon = gitops, None

    def deploy(self, helm, **spec):
        """The chart must be committed to `app`, unless `helm` names another."""
        place = {} if "chart" in helm else {"path": "app"}
        self._gitops.app("web", helm={"lifecycle": "release", **helm}, deletionPolicy="Delete", **place, **spec)
        return self._gitops.sync()

    def roll_back(self):
        self._daemon = self._gitops.daemon(removal_grace=0)
        self._daemon.ready()
        status, body = self._daemon.request("POST", f"{self._daemon.path_of()}/rollback")
        assert status == 200, body
        eventually(lambda: self._daemon.app().ok()["reason"] == "Pinned", 120)

    def remove(self):
        self._gitops.remove("web")
        eventually(lambda: not records_in(self.cluster, self.namespace), 120)


def differences(expected, found, path=""):
    """Lists where two snapshots, or parts of them, differ."""
    if isinstance(expected, Snapshot):
        expected, found = expected._asdict(), found._asdict()
    if isinstance(expected, list) and isinstance(found, list) and len(expected) == len(found) and path != ".hooks":
        expected, found = dict(enumerate(expected)), dict(enumerate(found))
    if not (isinstance(expected, dict) and isinstance(found, dict)):
        return [] if expected == found else [f"{path}: helm has {expected!r}, and gitopsd {found!r}"]
    return [one for key in expected | found for one in differences(expected.get(key), found.get(key), f"{path}.{key}")]


def _names_in(manifest):
    documents = filter(None, yaml.load_all(manifest, Loader=yaml.CBaseLoader))
    return ((document["kind"], document["metadata"]["name"]) for document in documents)


def _is_going(found):
    return "deletionTimestamp" in found["metadata"]


def _without_noise(value):
    if isinstance(value, list):
        return [_without_noise(item) for item in value]
    if not isinstance(value, dict):
        return value
    kept = {key: _without_noise(item) for key, item in value.items() if key not in _NOISE and "gitopsd.dev/" not in key}
    if value.get("kind") == "Pod":
        kept["spec"] = {"images": [container["image"] for container in value["spec"]["containers"]]}
    return {key: item for key, item in kept.items() if item != {} or key not in ("labels", "annotations")}


def _timeless(record):
    """The method is left out too: helm's is its default, and ours makes a later `helm upgrade` go client-side."""
    info = {key: record["info"].get(key) for key in ("status", "description", "notes")}
    hooks = [{**hook, "last_run": hook["last_run"]["phase"]} for hook in record.get("hooks") or ()]
    chart = {
        key: sorted((one["name"], one["data"]) for one in value or ()) if key in ("files", "templates") else value
        for key, value in record["chart"].items()
        if "modtime" not in key
    }
    return {**record, "info": info, "hooks": hooks, "chart": chart, "apply_method": None}
