"""Flux's resources on a real cluster, with the real `flux` CLI and a daemon that runs them."""

import contextlib
import functools
import secrets
import subprocess

import yaml

from gitopsd.config.resources import NoFiles
from gitopsd.sandbox.client import RefusedError
from tests.support import objects
from tests.support.waiting import eventually

API_VERSIONS = {
    **dict.fromkeys(
        ("GitRepository", "OCIRepository", "Bucket", "HelmRepository", "HelmChart", "ExternalArtifact"),
        "source.toolkit.fluxcd.io/v1",
    ),
    "ArtifactGenerator": "source.extensions.fluxcd.io/v1beta1",
    "Kustomization": "kustomize.toolkit.fluxcd.io/v1",
    "HelmRelease": "helm.toolkit.fluxcd.io/v2",
    "Provider": "notification.toolkit.fluxcd.io/v1beta3",
    "Alert": "notification.toolkit.fluxcd.io/v1beta3",
    "Receiver": "notification.toolkit.fluxcd.io/v1",
}
_WITHOUT_INTERVAL = ("ExternalArtifact", "ArtifactGenerator", "Provider", "Alert", "Receiver")


@functools.cache
def _installation():
    command = ["flux", "install", "--export", "--components-extra=source-watcher,image-reflector-controller"]
    printed = subprocess.run(command, capture_output=True, check=True, timeout=60).stdout
    return [body for body in yaml.load_all(printed, yaml.CSafeLoader) if body]


def components(*kinds):
    """What `flux install` applies, of these kinds or of all."""
    return [body for body in _installation() if not kinds or body["kind"] in kinds]


def install_definitions(cluster):
    for body in components("Namespace", "CustomResourceDefinition"):
        cluster.apply(body, manager="flux")
    cluster.kubectl("wait", "--for=condition=Established", "crd", "-l", "app.kubernetes.io/part-of=flux")


def condition(body, kind="Ready"):
    return next((one for one in body.get("status", {}).get("conditions", ()) if one["type"] == kind), {})


class Flux:
    """`repo` is served at `git.url`. Resources and objects go to `namespace` unless another is named."""

    def __init__(self, cluster, installation, git):
        self.cluster, self.installation, self.git = cluster, installation, git
        self.repo, self.namespace = installation.repo, installation.namespace
        installation.sources.clear()
        installation.remove("web")
        installation.loader = NoFiles

    def resource(self, kind, name, namespace=None, **spec):
        """Returns a resource, with an interval if it needs one."""
        interval = {} if kind in _WITHOUT_INTERVAL else {"interval": "1h"}
        metadata = {"name": name, "namespace": namespace or self.namespace}
        return {"apiVersion": API_VERSIONS[kind], "kind": kind, "metadata": metadata, "spec": interval | spec}

    def repository(self, name="fleet", namespace=None, **spec):
        return self.resource(
            "GitRepository", name, namespace, **{"url": self.git.url, "ref": {"branch": "main"}} | spec
        )

    def kustomization(self, name, path=None, namespace=None, **spec):
        """Builds `path`, or the directory of its own name, from the GitRepository `fleet`, and prunes."""
        usual = {"sourceRef": {"kind": "GitRepository", "name": "fleet"}, "path": f"./{path or name}", "prune": True}
        return self.resource("Kustomization", name, namespace, **usual | spec)

    def config_map(self, name, **data):
        return objects.config_map(name, data, namespace=self.namespace)

    def apply(self, *resources):
        for resource in resources:
            self.cluster.apply(resource, manager="flux")

    def get(self, kind, name, namespace=None):
        return self.cluster.get(kind, name, namespace or self.namespace)

    def daemon(self, **settings):
        """Runs `--flux` in this process. See `Installation.daemon`."""
        return self.installation.daemon(**{"flux": True} | settings)

    def cli(self, *arguments, check=True, input=""):
        """Runs the real `flux`, and returns its CompletedProcess. A later --namespace or --timeout wins."""
        shared = [f"--kubeconfig={self.cluster.kubeconfig}", f"--namespace={self.namespace}", "--timeout=90s"]
        command = ["flux", *shared, *map(str, arguments)]
        finished = subprocess.run(command, input=input, capture_output=True, text=True, timeout=180)
        assert not check or finished.returncode == 0, f"flux {arguments}: {finished.stdout}{finished.stderr}"
        return finished

    def reaches(self, kind, name, status, namespace=None, *, reason=None, revision=None):
        """Waits until Ready has this status for the present generation, and returns the resource."""

        def found():
            body = self.get(kind, name, namespace)
            assert body, f"there is no {kind} {name}"
            ready = condition(body)
            assert (ready.get("status"), ready.get("observedGeneration")) == (status, body["metadata"]["generation"]), (
                ready
            )
            assert reason in (None, ready["reason"]), ready
            at = body["status"].get("lastAppliedRevision") or body["status"].get("artifact", {}).get("revision", "")
            assert revision is None or at.endswith(revision), ready
            return body

        return eventually(found, 90)

    def ready(self, kind, name, namespace=None, revision=None):
        return self.reaches(kind, name, "True", namespace, revision=revision)

    def fails(self, kind, name, namespace=None, reason=None):
        """Returns the Ready condition."""
        return condition(self.reaches(kind, name, "False", namespace, reason=reason))

    def fetch(self, name="fleet", namespace=None):
        """Has a GitRepository fetched, as a Receiver would, without waiting."""
        self.request("GitRepository", name, namespace)

    def request(self, kind, name, namespace=None):
        annotations = {"reconcile.fluxcd.io/requestedAt": secrets.token_hex(4)}
        self.cluster.patch(kind, name, namespace or self.namespace, {"metadata": {"annotations": annotations}})

    def close(self):
        self.installation.running.close()
        for kind in API_VERSIONS:
            for body in self.cluster.list(kind):
                name, namespace = body["metadata"]["name"], body["metadata"]["namespace"]
                with contextlib.suppress(RefusedError):
                    self.cluster.patch(kind, name, namespace, {"metadata": {"finalizers": None}})
                self.cluster.delete(kind, name, namespace)
        for kind, selector in (("Deployment", "app.kubernetes.io/part-of=flux"), ("Lease", None)):
            for body in self.cluster.list(kind, None if selector else "flux-system", selector):
                self.cluster.delete(kind, body["metadata"]["name"], body["metadata"]["namespace"])
