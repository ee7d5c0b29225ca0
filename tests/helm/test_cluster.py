import json
import urllib.error
import urllib.request

import pytest

from gitopsd.build.helm.cluster_view import Reply, serving
from tests.helm.charts import chart, config_map
from tests.support import objects
from tests.support.waiting import eventually


def deployed(cluster, namespace, name="shop"):
    return cluster.get("ConfigMap", name, namespace)["data"]


def template(**data):
    return {"templates/main.yaml": config_map("shop", **data)}


def test_a_chart_sees_the_clusters_real_version_and_apis(gitops, cluster, namespace):
    apis = {"kind": "apps/v1/Deployment", "core": "v1/Pod", "group": "policy/v1", "removed": "policy/v1beta1"}
    guards = {key: f'.Capabilities.APIVersions.Has "{api}"' for key, api in apis.items()}
    versions = {"version": ".Capabilities.KubeVersion.Version", "minor": ".Capabilities.KubeVersion.Minor"}
    gitops.repo.commit(chart(".", files=template(**guards, **versions)))
    gitops.sync().ok()
    real = json.loads(cluster.kubectl("version", "-o", "json").stdout)["serverVersion"]["gitVersion"]
    expected = {"kind": "true", "core": "true", "group": "true", "removed": "false"}
    assert deployed(cluster, namespace) == expected | {"version": real, "minor": real.split(".")[1]}


def test_a_chart_that_uses_and_looks_up_its_own_kinds_is_deployed_in_one_pass(gitops, cluster, namespace):
    group = f"{namespace}.example.com"
    own, sub, templated = (objects.crd(kind, group) for kind in ("Widget", "Gadget", "Gizmo"))
    files = template(
        own=f'.Capabilities.APIVersions.Has "{group}/v1/Widget"',
        sub=f'.Capabilities.APIVersions.Has "{group}/v1/Gadget"',
        found=f'lookup "{group}/v1" "Widget" .Release.Namespace "absent" | len',
    )
    files |= {
        "crds/own.yaml": own,
        "charts/sub/crds/sub.yaml": sub,
        "charts/sub/Chart.yaml": "name: sub\nversion: 1.0.0",
    }
    files["templates/more.yaml"] = [templated, *(objects.custom_resource(crd, "one") for crd in (own, templated))]
    gitops.repo.commit(chart(".", files=files))
    report = gitops.sync().ok()
    assert (report.actions["Widget/one"], report.actions["Gizmo/one"]) == ("created", "created")
    assert deployed(cluster, namespace) == {"own": "true", "sub": "true", "found": "0"}


def test_a_change_to_what_lookup_found_is_deployed_at_once(gitops, cluster, namespace):
    one = 'lookup "v1" "ConfigMap" .Release.Namespace "input" | dig "data" "key" "none"'
    listed = '(lookup "v1" "Service" .Release.Namespace "").items | len'
    cluster_wide = '(lookup "v1" "Namespace" "" .Release.Namespace).metadata.name'
    gitops.repo.commit(chart(".", files=template(one=one, listed=listed, wide=cluster_wide)))
    gitops.daemon().ready()
    assert deployed(cluster, namespace) == {"one": "none", "listed": "0", "wide": namespace}
    cluster.create(objects.config_map("input", {"key": "found"}, namespace=namespace))
    eventually(lambda: deployed(cluster, namespace)["one"] == "found", 60)
    cluster.create(objects.service("input", namespace=namespace))
    eventually(lambda: deployed(cluster, namespace)["listed"] == "1", 60)


def test_a_secret_that_was_looked_up_is_masked(gitops, cluster, namespace):
    cluster.create(objects.secret("input", {"key": "hunter2-hunter2"}, namespace=namespace))
    value = '(lookup "v1" "Secret" .Release.Namespace "input").data.key | b64dec'
    gitops.repo.commit(chart(".", files=template(key=f"fail ({value})")))
    assert gitops.sync()["message"].endswith(": ***")


def test_values_come_from_secrets_and_config_maps_in_order_and_at_once(gitops, cluster, namespace):
    gitops.repo.commit(chart(".", files={"prod.yaml": "{a: file, b: file, c: file, d: file}"}))
    gitops.sync().ok()
    home = gitops.state_namespace
    cluster.create(objects.config_map("low", {"values.yaml": "{b: low, c: low, d: low}", "count": "3"}, namespace=home))
    cluster.create(objects.secret("high", {"v": "{c: high, d: high}", "word": "a,b\\c", "pin": "'12'"}, namespace=home))
    references = [
        {"kind": "ConfigMap", "name": "low"},
        {"kind": "Secret", "name": "high", "valuesKey": "v"},
        {"kind": "Secret", "name": "high", "valuesKey": "word", "targetPath": r"db.users[1].pass\.word"},
        {"kind": "Secret", "name": "high", "valuesKey": "pin", "targetPath": "db.pin"},
        {"kind": "ConfigMap", "name": "low", "valuesKey": "count", "targetPath": "db.count"},
        {"kind": "ConfigMap", "name": "low", "valuesKey": "absent", "optional": True},
        {"kind": "Secret", "name": "later", "optional": True},
    ]
    gitops.app(helm={"valuesFiles": ["prod.yaml"], "valuesFrom": references, "values": {"d": "inline"}})
    gitops.daemon().ready()

    def values():
        return json.loads(deployed(cluster, namespace)["values"])

    database = {"users": [None, {"pass.word": "a,b\\c"}], "pin": "12", "count": 3}
    eventually(lambda: values() == {"a": "file", "b": "low", "c": "high", "d": "inline", "db": database}, 60)
    cluster.patch("ConfigMap", "low", home, {"data": {"count": "4"}})
    eventually(lambda: values()["db"]["count"] == 4, 60)
    cluster.create(objects.secret("later", {"values.yaml": "a: later"}, namespace=home))
    eventually(lambda: values()["a"] == "later", 60)


def test_values_from_a_secret_are_masked_but_switches_are_not(gitops, cluster):
    gitops.repo.commit(chart(".", files=template(word=".Values.word", shown=".Values.shown", pin=".Values.pin")))
    gitops.app(helm={"valuesFrom": [{"kind": "Secret", "name": "values"}]})
    assert f"the Secret {gitops.state_namespace}/values does not exist" in gitops.sync()["message"]
    values = {"values.yaml": "{word: hunter2-hunter2, shown: true, pin: 12345670}"}
    cluster.create(objects.secret("values", values, namespace=gitops.state_namespace))
    [built] = json.loads(gitops.command("build", "web", "-o", "json").stdout)["items"]
    assert built["data"] == {"word": "***", "shown": "true", "pin": "***"}
    gitops.repo.commit({"templates/bad.yaml": '{{ fail (print "bad " .Values.word " " (b64enc .Values.word)) }}'})
    assert gitops.sync()["message"].endswith("bad *** ***")


def test_an_object_with_helms_keep_policy_is_not_pruned(gitops, cluster, namespace):
    kept = objects.config_map("kept", annotations={"helm.sh/resource-policy": "keep"})
    gitops.repo.commit(chart(".", files={"templates/more.yaml": [kept, objects.config_map("gone")]}))
    gitops.sync().ok()
    gitops.repo.commit({"templates/more.yaml": None})
    assert gitops.sync().actions["ConfigMap/gone"] == "pruned"
    assert cluster.get("ConfigMap", "kept", namespace)


def test_an_install_hook_is_left_out_when_hooks_are_disabled(gitops, cluster, namespace):
    migration = objects.job("migrate", annotations={"helm.sh/hook": "pre-install"})
    gitops.repo.commit(chart(".", files={"templates/hook.yaml": migration}))
    gitops.repo.commit(chart(".", files=template(a=".Capabilities.KubeVersion.Major")))
    assert gitops.plan().ok().row("migrate")["hook"] == "PreSync"
    gitops.app(helm={"disableHooks": True})
    assert gitops.sync().ok().actions == {"ConfigMap/shop": "created"}
    assert cluster.get("Job", "migrate", namespace) is None


def test_a_template_that_mixes_hooks_with_objects_loses_none_of_them(gitops):
    test, install = (objects.config_map(name, annotations={"helm.sh/hook": name}) for name in ("test", "pre-install"))
    mixed = [objects.config_map("first"), test, install, objects.config_map("last")]
    files = {"templates/mixed.yaml": mixed, **template(a=".Capabilities.KubeVersion.Major")}
    gitops.repo.commit(chart(".", files=files))
    gitops.app(helm={"disableHooks": True})
    assert set(gitops.sync().ok().actions) == {"ConfigMap/first", "ConfigMap/last", "ConfigMap/shop"}


def test_lookup_has_no_more_rights_than_the_app(gitops, cluster, namespace, make_installation):
    other, rules = cluster.new_namespace(), {"apiGroups": ["*"], "resources": ["*"], "verbs": ["*"]}
    cluster.create(objects.service_account("deployer", namespace=namespace))
    cluster.create(objects.config_map("input", {"key": "found"}, namespace=other))
    role = objects.manifest("rbac.authorization.k8s.io/v1", "Role", "all", namespace=namespace, rules=[rules])
    cluster.create(role)
    cluster.kubectl(
        "create", "rolebinding", "all", "--role=all", f"--serviceaccount={namespace}:deployer", "-n", namespace
    )
    limited = make_installation(cluster.kubeconfig_for(namespace, "deployer"), gitops.repo, namespace)
    limited.state_namespace = namespace
    gitops.repo.commit(chart(".", files=template(key=f'(lookup "v1" "ConfigMap" "{other}" "input").data.key')))
    eventually(
        lambda: (
            f'cannot get resource "configmaps" in API group "" in the namespace "{other}"' in limited.sync()["message"]
        )
    )


def test_a_chart_in_another_source_follows_it_and_its_local_dependencies(gitops, cluster, namespace, make_repo):
    charts = make_repo()
    dependency = {"name": "db", "version": "*", "repository": "file://../db"}
    charts.commit(chart("charts/shop", dependencies=[dependency]))
    gitops.repo.commit({"web/a.yaml": objects.config_map("beside"), "web/prod.yaml": "size: 3"})
    gitops.source("charts", url=charts.url)
    elsewhere = {"sourceRef": {"name": "charts"}, "path": "charts/shop"}
    gitops.app(path="web", helm={"chart": elsewhere, "valuesFiles": ["prod.yaml"]})
    api = gitops.daemon()
    assert "in the Source charts: charts/shop/Chart.yaml: the dependency db" in api.sync()["message"]
    charts.commit(chart("charts/db", "db"))
    assert set(api.sync().ok().actions) >= {"ConfigMap/beside", "ConfigMap/shop", "ConfigMap/db"}
    assert json.loads(deployed(cluster, namespace)["values"])["size"] == 3
    charts.commit(chart("charts/db", "db", "2.0.0"))
    api.sync().ok()
    assert deployed(cluster, namespace, "db")["version"] == "2.0.0"


def test_helms_way_to_the_cluster_needs_its_password_and_takes_only_reads():
    opener, asked = urllib.request.build_opener(urllib.request.ProxyHandler({})), []
    with serving(lambda path: asked.append(path) or Reply(200, b"{}")) as url:
        opener.open(f"{url}/api?timeout=1s").close()
        for request in (f"{url.rpartition('/')[0]}/api", urllib.request.Request(f"{url}/api", method="DELETE")):
            with pytest.raises(urllib.error.HTTPError) as refusal:
                opener.open(request)
            refusal.value.close()
    assert asked == ["/api"]
