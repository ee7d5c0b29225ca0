"""A test's own view of a sandbox, sharing no code with the client under test."""

import secrets
import subprocess
from urllib.parse import quote

from gitopsd.sandbox.client import RefusedError
from gitopsd.sandbox.credentials import write_kubeconfig
from tests.support import objects
from tests.support.waiting import eventually

_PATCH_TYPES = {
    "merge": "application/merge-patch+json",
    "json": "application/json-patch+json",
    "strategic": "application/strategic-merge-patch+json",
}


class Cluster:
    """`kind` is `Deployment`, or `Widget.example.com` where several groups have it. Refusals raise RefusedError."""

    def __init__(self, sandbox, kubectl):
        self.sandbox = sandbox
        self.url, self.ca_file, self.token = sandbox.url, sandbox.ca_file, sandbox.token
        self.kubeconfig = sandbox.kubeconfig
        self._kubectl = kubectl
        self._resources = []

    def restart_apiserver(self):
        self.sandbox.stop_apiserver()
        self.sandbox.start_apiserver()

    def kubectl(self, *args, input=None, check=True):
        """The real kubectl's CompletedProcess, as text."""
        command = [self._kubectl, f"--kubeconfig={self.kubeconfig}", *map(str, args)]
        finished = subprocess.run(command, input=input or "", capture_output=True, text=True, timeout=180)
        assert not check or finished.returncode == 0, f"kubectl {args}: {finished.stderr}"
        return finished

    def request(self, method, path, body=None, **options):
        """The decoded reply. Options: `query`, `content_type`, `headers`."""
        return self.sandbox.client.request(method, path, body, **options)

    def get(self, kind, name, namespace=None):
        resource = self._find(kind)
        return resource and self._unless_absent("GET", _path(resource, namespace, name))

    def list(self, kind, namespace=None, selector=None):
        """Across all namespaces unless one is named."""
        resource = self._served(kind)
        listed = self.request("GET", _path(resource, namespace), query={"labelSelector": selector or ""})
        return [{"apiVersion": resource["apiVersion"], "kind": resource["kind"], **item} for item in listed["items"]]

    def create(self, obj, manager="test"):
        resource = self._served(obj["kind"], obj["apiVersion"])
        path = _path(resource, obj["metadata"].get("namespace", "default"))
        return self.request("POST", path, obj, query={"fieldManager": manager})

    def apply(self, obj, manager="test", force=True):
        resource = self._served(obj["kind"], obj["apiVersion"])
        path = _path(resource, obj["metadata"].get("namespace"), obj["metadata"]["name"])
        query = {"fieldManager": manager, "force": str(force).lower()}
        return self.request("PATCH", path, obj, query=query, content_type="application/apply-patch+yaml")

    def patch(self, kind, name, namespace, body, manager="test", type="merge", subresource=None):
        path = _path(self._served(kind), namespace, name) + (f"/{subresource}" if subresource else "")
        return self.request("PATCH", path, body, query={"fieldManager": manager}, content_type=_PATCH_TYPES[type])

    def delete(self, kind, name, namespace=None):
        """Does not wait. An absent object gives None."""
        path = _path(self._served(kind), namespace, name)
        return self._unless_absent("DELETE", path, {"propagationPolicy": "Background"})

    def new_namespace(self):
        name = f"test-{secrets.token_hex(5)}"
        self.create(objects.namespace(name))
        if "kube-controller-manager" in self.sandbox.pids:  # Pods are refused until it has made this account.
            eventually(lambda: self.get("ServiceAccount", "default", name), timeout=60)
        return name

    def kubeconfig_for(self, namespace, service_account):
        """A kubeconfig with a token of that ServiceAccount, which is created if missing and is granted nothing."""
        if self.get("ServiceAccount", service_account, namespace) is None:
            self.create(objects.service_account(service_account, namespace=namespace))
        path = f"/api/v1/namespaces/{namespace}/serviceaccounts/{service_account}/token"
        token = self.request("POST", path, {"spec": {"expirationSeconds": 86400}})["status"]["token"]
        file = self.sandbox.directory / f"{secrets.token_hex(5)}.kubeconfig"
        return write_kubeconfig(file, url=self.url, ca_file=self.ca_file, token=token)

    def _unless_absent(self, method, path, body=None):
        try:
            return self.request(method, path, body)
        except RefusedError as error:
            if error.status != 404:
                raise
            return None

    def _served(self, kind, api_version=None):
        def found():
            resource = self._find(kind, api_version)
            assert resource, f"the server does not serve {kind}"
            return resource

        return eventually(found, timeout=15)  # A new CRD takes a moment.

    def _find(self, kind, api_version=None):
        name, _, group = kind.partition(".")

        def matches():
            return [
                resource
                for resource in self._resources
                if name.lower() in (resource["kind"].lower(), resource["plural"])
                and group in ("", resource["group"])
                and api_version in (None, resource["apiVersion"])
            ]

        found = matches()
        # Custom kinds come and go, and two tests may each define one of the same name.
        if not found or not _is_built_in(found[0]["group"]):
            self._resources = self._discover()
            found = matches()
        groups = {resource["group"] for resource in found}
        assert len(groups) < 2 or _is_built_in(found[0]["group"]), f"write {name}.GROUP, with one of {sorted(groups)}"
        return found[0] if found else None

    def _discover(self):
        accept = ",".join(
            f"application/json;g=apidiscovery.k8s.io;v={version};as=APIGroupDiscoveryList"
            for version in ("v2", "v2beta1")
        )
        return [
            {
                "group": (name := group["metadata"].get("name", "")),
                "apiVersion": f"{name}/{version['version']}".lstrip("/"),
                "kind": resource["responseKind"]["kind"],
                "plural": resource["resource"],
                "namespaced": resource["scope"] == "Namespaced",
            }
            for root in ("/api", "/apis")
            for group in self.request("GET", root, headers={"Accept": accept})["items"]
            for version in group["versions"]
            for resource in version.get("resources", [])
            if resource.get("responseKind")
        ]


def _is_built_in(group):
    return "." not in group or group.endswith(".k8s.io")


def _path(resource, namespace, name=None):
    path = f"/{'apis' if resource['group'] else 'api'}/{resource['apiVersion']}"
    if resource["namespaced"] and (namespace or name):
        path += f"/namespaces/{namespace or 'default'}"
    return f"{path}/{resource['plural']}" + (f"/{quote(name, safe='')}" if name else "")
