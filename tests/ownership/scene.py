"""An App, its cluster, and the people and controllers who also write there."""

import json
from unittest import mock

from gitopsd.core.release.request import Request, Scope
from gitopsd.oneshot import commands
from tests.support import objects
from tests.support.waiting import eventually


class Scene:
    """Methods that take `obj` take a manifest, and mean the live object of that name."""

    def __init__(self, gitops, proxy, cluster, namespace):
        self.gitops, self.proxy, self.cluster, self.namespace = gitops, proxy, cluster, namespace
        self.app = gitops.app

    def commit(self, *manifests):
        self.gitops.repo.commit({"manifests.yaml": list(manifests)})

    def deploy(self, *manifests):
        return self.gitops.deploy(*manifests).ok()

    def converge(self, *manifests):
        """Syncs, and checks that the plan foretold it and that nothing is left to do."""
        if manifests:
            self.commit(*manifests)
        self.proxy.clear()
        planned = self.gitops.plan()
        assert self.proxy.writes() == []
        synced = self.gitops.sync().ok()
        assert planned.actions == synced.actions
        for foretold, row in zip(planned["objects"], synced["objects"], strict=True):
            assert foretold.get("unverified") or foretold["stripped"] == row["stripped"]
        self.assert_settled()
        return synced

    def assert_settled(self):
        self.proxy.clear()
        for report in (self.gitops.sync(), self.sync_trusting_no_cache()):
            assert set(report.ok().actions.values()) <= {"unchanged", "skipped"}, report["objects"]
            assert self.object_writes() == []
        self.proxy.clear()

    def sync_trusting_no_cache(self):
        """The reconcile that the daemon runs at each interval."""
        with mock.patch.object(commands, "Request", lambda **options: Request(Scope.EVERYTHING, **options)):
            return self.gitops.sync()

    def is_object_write(self, request):
        return request.is_write and self.gitops.state_namespace not in request.path and "/events" not in request.path

    def object_writes(self):
        return [request for request in self.proxy.requests if self.is_object_write(request)]

    def meanwhile(self, act, *, before=lambda request: True, times=1):
        """Runs `act` ahead of the next writes to a managed object. Returns the list of the writes that it beat."""
        beaten = []

        def hook(request):
            if len(beaten) < times and self.is_object_write(request) and before(request):
                beaten.append(request)
                act()

        self.proxy.before = hook
        return beaten

    def kubectl(self, *arguments, input=None):
        return self.cluster.kubectl("-n", self.namespace, *arguments, input=input and json.dumps(input))

    def by_hand(self, obj, patch, type="strategic"):
        self.kubectl("patch", obj["kind"], obj["metadata"]["name"], f"--type={type}", "-p", json.dumps(patch))

    def update(self, obj, patch, manager, type="merge"):
        return self.cluster.patch(_kind(obj), obj["metadata"]["name"], self.namespace, patch, manager, type)

    def placed(self, obj):
        return obj | {"metadata": obj["metadata"] | {"namespace": self.namespace}}

    def live(self, obj):
        return self.cluster.get(_kind(obj), obj["metadata"]["name"], self.namespace)

    def managers(self, obj):
        return {entry["manager"] for entry in self.live(obj)["metadata"].get("managedFields", ())}

    def disown(self, obj, manager):
        """Leaves that manager's fields with no owner."""
        kept = [entry for entry in self.live(obj)["metadata"]["managedFields"] if entry["manager"] != manager]
        self.update(obj, {"metadata": {"managedFields": kept or [{}]}}, "test")

    def define(self, spec_schema=None, **options):
        """Installs a kind named Widget, and returns its definition."""
        schema = spec_schema and {"type": "object", "properties": {"spec": spec_schema}}
        definition = objects.crd("Widget", f"{self.namespace}.example.com", schema=schema, **options)
        self.cluster.apply(definition)
        eventually(lambda: self.cluster.list(f"Widget.{self.namespace}.example.com") == [])
        return definition

    def rolled_out(self, deployment):
        """Waits for the controller, and returns how many rollouts it has seen."""

        def revision():
            live = self.live(deployment)
            assert live["status"].get("observedGeneration") == live["metadata"]["generation"]
            return int(live["metadata"].get("annotations", {}).get("deployment.kubernetes.io/revision", 0))

        return eventually(revision, 60)


def _kind(obj):
    group = obj["apiVersion"].rpartition("/")[0]
    return f"{obj['kind']}.{group}" if group else obj["kind"]


def is_apply(request):
    return "apply-patch" in request.headers["Content-Type"]


def fields(row, which="stripped"):
    return {(found["manager"], found["path"]) for found in row[which]}


def pod_spec(workload):
    return workload["spec"]["template"]["spec"]


def container(workload):
    return pod_spec(workload)["containers"][0]


def in_pod(**spec):
    return {"spec": {"template": {"spec": spec}}}


def in_container(**settings):
    return in_pod(containers=[{"name": "app", **settings}])


def web(*, replicas=0, pod=None, annotations=None, **settings):
    """A Deployment with these settings in its container. It has no Pods unless asked, as they cost time."""
    deployment = objects.deployment("web", replicas=replicas, annotations=annotations)
    container(deployment).update(settings)
    pod_spec(deployment).update(pod or {})
    return deployment


def rule(*paths, **target):
    return [{"target": target, "paths": list(paths)}]
