"""The kinds that are known without a cluster are those of current Kubernetes."""

import re
from importlib.metadata import distribution

from gitopsd.core.objects.kinds import guess_resource

LIST_OR_CREATE = re.compile(r"    def (?:list|create)_.*?(?=\n    def (?!_|\w+_with)|\Z)", re.DOTALL)


def scopes_in_the_kubernetes_package():
    """Reads its generated clients, which cover alpha and beta APIs too. Importing them would take seconds."""
    scopes = {}
    for file in distribution("kubernetes").locate_file("kubernetes/client/api").glob("*_v[0-9]*_api.py"):
        for method in LIST_OR_CREATE.findall(file.read_text()):
            kind = re.search(r"\) -> V\d+(?:(?:alpha|beta)\d+)?(\w+?)(?:List)?:", method)
            path = re.search(r"resource_path='/(?:api|apis/([^/]+))/(v\w+)/(namespaces/\{namespace\}/)?\w+'", method)
            if kind and path:
                key = "/".join(filter(None, path.group(1, 2))), kind[1]
                scopes[key] = scopes.get(key, False) or bool(path[3])
    return scopes


def wrongly_guessed(scopes):
    return {kind for kind, scope in scopes.items() if getattr(guess_resource(*kind), "namespaced", None) is not scope}


def test_every_kind_of_the_kubernetes_package_has_its_scope():
    scopes = scopes_in_the_kubernetes_package()
    assert len(scopes) > 80
    assert (scopes["v1", "Namespace"], scopes["apps/v1", "Deployment"]) == (False, True)
    assert wrongly_guessed(scopes) == set()


def test_every_kind_of_a_server_with_all_apis_on_has_its_scope(make_cluster):
    flags = ["--runtime-config=api/all=true", "--feature-gates=AllAlpha=true,AllBeta=true"]
    client = make_cluster(controller_manager=False, kubelet=False, apiserver_flags=flags).sandbox.client
    versions = [
        version["groupVersion"] for group in client.request("GET", "/apis")["groups"] for version in group["versions"]
    ]
    scopes = {
        (version, resource["kind"]): resource["namespaced"]
        for version in ["v1", *versions]
        for resource in client.request("GET", f"/apis/{version}" if "/" in version else "/api/v1")["resources"]
        if "/" not in resource["name"]
    }
    assert any("alpha" in version for version, _ in scopes)
    assert wrongly_guessed(scopes) == set()
