import json

from gitopsd.core.spec.common import Provenance
from gitopsd.oneshot import commands
from tests.drift.support import edit, value_of
from tests.helm.charts import chart, config_map
from tests.support import objects
from tests.support.waiting import eventually


def grant(cluster, gitops, namespace, *resources, account="deployer"):
    """The account is of the App's namespace, and gets every verb on these kinds in `namespace`."""
    rule = {"apiGroups": [""], "resources": list(resources), "verbs": ["*"]}
    subject = {"kind": "ServiceAccount", "name": account, "namespace": gitops.state_namespace}
    role = {"apiGroup": "rbac.authorization.k8s.io", "kind": "Role", "name": account}
    version = "rbac.authorization.k8s.io/v1"
    cluster.apply(objects.manifest(version, "Role", account, namespace=namespace, rules=[rule]))
    cluster.apply(
        objects.manifest(version, "RoleBinding", account, namespace=namespace, subjects=[subject], roleRef=role)
    )
    user = f"--as=system:serviceaccount:{gitops.state_namespace}:{account}"
    eventually(
        lambda: (
            cluster.kubectl("auth", "can-i", "get", resources[0], "-n", namespace, user, check=False).returncode == 0
        )
    )


def test_every_request_for_the_app_is_made_as_its_account(proxied, proxy, cluster, namespace):
    grant(cluster, proxied, namespace, "configmaps")
    proxied.app(serviceAccountName="deployer")
    proxied.repo.commit({"a.yaml": objects.config_map("settings"), "b.yaml": objects.config_map("leaving")})
    daemon = proxied.daemon()
    daemon.ready()
    edit(cluster, namespace)
    eventually(lambda: value_of(cluster, namespace) == "value")
    proxied.repo.commit({"b.yaml": None})
    assert daemon.sync().ok().actions["ConfigMap/leaving"] == "pruned"
    users = {
        request.headers["Impersonate-User"]
        for request in proxy.requests
        if "configmaps" in request.path and proxied.state_namespace not in request.path
    }
    assert users == {f"system:serviceaccount:{proxied.state_namespace}:deployer"}

    proxied.repo.commit({"b.yaml": objects.secret("more")})
    assert 'cannot get resource "secrets"' in daemon.sync()["message"]


def test_neither_a_plan_a_variable_nor_a_lookup_shows_what_the_account_cannot_read(gitops, cluster, namespace, tools):
    tools.need("helm")
    grant(cluster, gitops, namespace, "configmaps")
    gitops.app("operators", path="operators")
    gitops.repo.commit(
        {"operators/a.yaml": objects.service("private", port=4321), "web/a.yaml": objects.config_map("a")}
    )
    gitops.sync("operators").ok()
    cluster.create(objects.secret("private", {"WORD": "marzipanic"}, namespace=namespace))
    cluster.create(objects.config_map("private", {"WORD": "marzipanic"}, namespace=gitops.state_namespace))
    looking = config_map("found", word='(lookup "v1" "Secret" .Release.Namespace "private").data | toJson')
    gitops.repo.commit({"web/a.yaml": objects.service("private"), **chart(files={"templates/main.yaml": looking})})
    daemon = gitops.daemon()
    daemon.ready("operators")
    variables = {"substituteFrom": [{"kind": "ConfigMap", "name": "private"}]}
    for name, spec in {
        "a": {"path": "web"},
        "b": {"path": "web", "postBuild": variables},
        "c": {"path": "app"},
    }.items():
        gitops.app(name, serviceAccountName="deployer", **spec)
        eventually(lambda name=name: daemon.request("GET", daemon.path_of(name))[0] == 200)
        shown = daemon.sync(name), daemon.request("GET", f"{daemon.path_of(name)}/plan")
        assert "forbidden" in shown[0]["message"]
        assert not [text for text in ("4321", "marzipanic", "bWFyemlwYW5pYw", "Current") if text in json.dumps(shown)]


def test_only_an_app_that_could_apply_an_object_delays_its_pruning(gitops, cluster, namespace):
    gitops.app(path="web")
    stays = {"web/stays.yaml": objects.config_map("stays")}
    gitops.repo.commit({**stays, **{f"web/{name}.yaml": objects.config_map(name) for name in ("first", "second")}})
    gitops.sync().ok()
    gitops.app("claimant", path="claimant", serviceAccountName="deployer")
    gitops.app("broken", path="broken", serviceAccountName="nobody")
    gitops.repo.commit(
        {"web/first.yaml": None, "claimant/a.yaml": objects.config_map("first"), "broken/a.yaml": "kind: ["}
    )
    assert gitops.sync("web").ok().actions["ConfigMap/first"] == "pruned"

    grant(cluster, gitops, namespace, "configmaps")
    gitops.repo.commit({"web/second.yaml": None, "claimant/a.yaml": objects.config_map("second")})
    assert "is moving to" in gitops.sync("web").row("second")["message"]


def test_a_removed_app_is_deleted_with_its_own_rights(gitops, cluster, namespace):
    grant(cluster, gitops, namespace, "configmaps")
    gitops.app(serviceAccountName="deployer", deletionPolicy="Delete")
    gitops.deploy(objects.config_map("settings")).ok()
    cluster.delete("RoleBinding", "deployer", namespace)
    daemon = gitops.daemon(removal_grace=0.1)
    eventually(lambda: daemon.sync("web")["reason"] != "Synced")
    gitops.remove("web")
    eventually(lambda: "forbidden" in daemon.removed().get("web", {}).get("message", ""))
    assert value_of(cluster, namespace) == "value"


def test_a_tenant_that_names_no_account_is_its_namespaces_default(gitops):
    gitops.repo.commit({"a.yaml": objects.config_map("settings")})
    configuration = gitops.loader().load()
    tenant = configuration.app_named("web").coming_from(Provenance("uid", 1, is_tenant=True))
    [outcome] = commands.plan(gitops.settings(), configuration, [tenant])
    assert f'"system:serviceaccount:{gitops.state_namespace}:default" cannot get' in outcome.message
