"""What the tests of releases share: small templates, the real helm, and a view of a release's records."""

import base64
import gzip
import json
import subprocess

import yaml

from tests.helm.charts import chart
from tests.support.objects import job


def template(*objects):
    """Text in these may hold template actions, with backquotes for their strings."""
    return yaml.safe_dump_all(json.loads(json.dumps(objects)), sort_keys=False, width=10**6)


def when(condition, *objects):
    return f"{{{{- if {condition} }}}}\n{template(*objects)}{{{{- end }}}}\n"


def hook(events, weight=None, policy=None):
    """The keywords that make an object a hook."""
    annotations = {"helm.sh/hook": events, "helm.sh/hook-weight": weight, "helm.sh/hook-delete-policy": policy}
    return {"annotations": {key: str(value) for key, value in annotations.items() if value is not None}}


def hook_job(name, events, *more, image="app:1"):
    return job(name, image=image, labels={"app": name}, **hook(events, *more))


def chart_of(*objects, version="1.0.0", files=None, **metadata):
    """The chart `shop` in the directory `app`, with these objects."""
    return chart(version=version, files={"templates/main.yaml": template(*objects), **(files or {})}, **metadata)


def deploy(gitops, files=None, *, name="web", helm=None, **spec):
    """Commits the files, and makes the App a release of the chart in `app`."""
    if files is not None:
        gitops.repo.commit(files)
    gitops.app(name, path="app", helm={"lifecycle": "release", **(helm or {})}, **spec)


class Helm:
    """The real helm, for the release `name` in one namespace."""

    def __init__(self, program, kubeconfig, namespace, home, name="web"):
        self._argv = [program, f"--kubeconfig={kubeconfig}", f"--namespace={namespace}"]
        self._home, self.name = home, name

    def run(self, *arguments, check=True):
        argv = [*self._argv, *map(str, arguments)]
        finished = subprocess.run(argv, env={"HOME": str(self._home)}, capture_output=True, text=True, timeout=600)
        assert not check or finished.returncode == 0, finished.stderr
        return finished

    def upgrade(self, path, *flags, check=True):
        return self.run("upgrade", "--install", self.name, path, *flags, check=check)

    def json(self, *arguments):
        return json.loads(self.run(*arguments, self.name, "--output=json").stdout)

    def get(self, what):
        return self.run("get", what, self.name).stdout

    def listed(self):
        return {row["name"]: row for row in json.loads(self.run("list", "--output=json").stdout)}

    def history(self):
        """Each revision's number and status. It is empty if there is no such release."""
        finished = self.run("history", self.name, "--output=json", check=False)
        assert finished.returncode == 0 or "not found" in finished.stderr, finished.stderr
        return [(row["revision"], row["status"]) for row in json.loads(finished.stdout or "[]")]

    def descriptions(self):
        return [row["description"] for row in self.json("history")]


def records_in(cluster, namespace):
    """The decoded records, by their revision."""
    secrets = cluster.list("Secret", namespace, "owner=helm")
    decoded = (gzip.decompress(base64.b64decode(base64.b64decode(one["data"]["release"]))) for one in secrets)
    return {record["version"]: record for record in map(json.loads, decoded)}


def rewrite_record(cluster, namespace, record):
    encoded = base64.b64encode(base64.b64encode(gzip.compress(json.dumps(record).encode()))).decode()
    patch = {"metadata": {"labels": {"status": record["info"]["status"]}}, "data": {"release": encoded}}
    cluster.patch("Secret", f"sh.helm.release.v1.{record['name']}.v{record['version']}", namespace, patch)


def uids(cluster, kind, namespace):
    return {one["metadata"]["name"]: one["metadata"]["uid"] for one in cluster.list(kind, namespace)}


def value_of(cluster, name, namespace, key="password"):
    return base64.b64decode(cluster.get("Secret", name, namespace)["data"][key]).decode()
