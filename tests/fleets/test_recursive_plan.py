import json

import pytest

from gitopsd.sandbox.cluster import Sandbox
from tests.fleets.test_resources import define
from tests.support.cluster import Cluster
from tests.support.installation import Report
from tests.support.objects import config_map, manifest


@pytest.fixture(scope="module")
def cluster(tools):
    """The shared one has no CRDs of ours."""
    with Sandbox(controller_manager=False, kubelet=False) as sandbox:
        cluster = Cluster(sandbox, tools.directory / "kubectl")
        define(cluster)
        yield cluster


def document(kind, name, namespace, **spec):
    return manifest("gitopsd.dev/v1", kind, name, namespace=namespace, spec=spec)


@pytest.fixture
def parent(gitops, cluster):
    """The App `web`, which deploys `children/`."""
    cluster.create(manifest("v1", "Namespace", gitops.state_namespace))
    gitops.app("web", path="children")
    gitops.child = lambda name, namespace=gitops.state_namespace, **spec: document(
        "App", name, namespace, **{"sourceRef": {"name": "fleet"}, "defaultNamespace": gitops.namespace, **spec}
    )
    return gitops


def test_a_changed_child_shows_the_objects_that_would_change(parent, cluster, namespace, tools):
    tools.need("helm")
    chart = {
        f"{version}/{name}": content
        for version in ("v1", "v2")
        for name, content in {
            "Chart.yaml": {"apiVersion": "v2", "name": "shop", "version": "1.0.0"},
            "templates/map.yaml": config_map("shop", {"version": version}),
        }.items()
    }
    others = {"children/still.yaml": parent.child("still", path="still"), "still/map.yaml": config_map("still")}
    parent.repo.commit(chart | others | {"children/shop.yaml": parent.child("shop", path="v1")})
    parent.app("shop", path="v1")
    parent.app("still", path="still")
    assert all(report.ok() for report in parent.sync().values())
    parent.remove("shop", "still")
    assert parent.plan(recursive=True)["name"] == "web"

    parent.repo.git("switch", "--quiet", "--create", "bump")
    parent.repo.commit({"children/shop.yaml": parent.child("shop", path="v2")})
    parent.repo.git("switch", "--quiet", "main")
    planned = parent.command("plan", "--recursive", "--revision", "bump", "-o", "json")
    assert planned.returncode == 1, planned.stderr + planned.stdout
    web, shop = json.loads(planned.stdout)["apps"]
    assert (web["name"], shop["name"]) == ("web", "shop")
    assert shop["objects"][0]["changes"] == [{"path": ".data.version", "from": "v1", "to": "v2"}]
    assert cluster.get("ConfigMap", "shop", namespace)["data"] == {"version": "v1"}


def test_app_sets_and_grandchildren_are_followed_and_a_cycle_ends(parent):
    git = {"sourceRef": {"name": "fleet"}, "directories": [{"path": "apps/*"}]}
    template = {"metadata": {"name": "{{.path.basename}}"}, "spec": parent.child("", path="{{.path.path}}")["spec"]}
    app_set = document("AppSet", "all", parent.state_namespace, generators=[{"git": git}], template=template)
    files = {
        "children/set.yaml": app_set,
        "apps/a/apps.yaml": [parent.child("leaf", path="leaf"), parent.child("loop", path="apps/a")],
        "leaf/map.yaml": config_map("leaf"),
    }
    parent.repo.commit(files)
    plans = parent.plan(recursive=True)
    assert list(plans) == ["web", "a", "leaf", "loop"]
    assert plans["leaf"].actions == {"ConfigMap/leaf": "created"}


def test_a_child_has_the_trust_of_its_namespace(parent, namespace):
    source = {"name": "fleet", "namespace": parent.state_namespace}
    name = "team"
    child = parent.child(name, namespace, path="team", sourceRef=source)
    parent.repo.commit({"children/team.yaml": child, "team/map.yaml": config_map("team")})
    assert "allowNamespaces" in parent.plan(recursive=True)[name]["message"]

    parent.source(allowNamespaces=[namespace])
    assert f"system:serviceaccount:{namespace}:default" in json.dumps(parent.plan(recursive=True)[name])
    trusted = parent.command("plan", "--recursive", f"--trusted-namespaces={namespace}", "-o", "json")
    assert Report(json.loads(trusted.stdout)["apps"][-1]).actions == {"ConfigMap/team": "created"}


def test_a_tenants_failing_app_set_holds_up_nobody_elses_pruning(parent, cluster, namespace):
    parent.source(allowNamespaces=[namespace])
    parent.repo.commit({f"children/{name}.yaml": config_map(name) for name in "ab"})
    source = {"sourceRef": {"name": "fleet", "namespace": parent.state_namespace}}
    generators = [{"git": source | {"directories": [{"path": "*"}]}}]
    template = {"metadata": {"name": "{{.unknown}}"}, "spec": source}
    cluster.create(document("AppSet", "broken", namespace, generators=generators, template=template))
    api = parent.daemon(crds=True)
    api.ready()
    parent.repo.commit({"children/b.yaml": None})
    api.sync("web").ok()
    assert cluster.get("ConfigMap", "b", namespace) is None
    [app_set] = api.request("GET", "/api/v1/apps")[1]["appSets"]
    assert "no parameter .unknown" in app_set["message"]
    parent.running.close()
    cluster.delete("AppSet", "broken", namespace)
