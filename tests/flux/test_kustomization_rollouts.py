"""The order in which Kustomizations, and the objects in one, are applied and waited for."""

from tests.flux.scene import condition
from tests.support import objects
from tests.support.waiting import eventually


def message_of(flux, name, kind="Ready"):
    return condition(flux.get("Kustomization", name), kind).get("message", "")


def test_dependencies_are_judged_as_flux_judges_them(flux):
    names = ("base", "same", "other", "by-label", "missing")
    flux.repo.commit({f"{name}/a.yaml": flux.config_map(name, at="1") for name in names})
    base = flux.kustomization("base")
    expression = "dep.metadata.labels['version'] == self.spec.path && dep.status.lastAppliedRevision != ''"
    flux.apply(
        flux.repository(),
        flux.repository("second"),
        flux.kustomization("same", dependsOn=[{"name": "base"}]),
        flux.kustomization(
            "other", dependsOn=[{"name": "base"}], sourceRef={"kind": "GitRepository", "name": "second"}
        ),
        flux.kustomization("by-label", dependsOn=[{"name": "base", "readyExpr": expression}]),
        flux.kustomization("missing", dependsOn=[{"name": "base", "namespace": "default"}]),
    )
    flux.daemon()
    flux.fails("Kustomization", "same", reason="DependencyNotReady")

    flux.apply(base)
    for name in ("same", "other"):
        flux.ready("Kustomization", name)
    eventually(lambda: "readyExpr: it reads a field that is missing" in message_of(flux, "by-label"))
    base["metadata"]["labels"] = {"version": "by-label"}
    flux.apply(base)
    eventually(lambda: "readyExpr: it is false" in message_of(flux, "by-label"))
    assert flux.get("ConfigMap", "by-label") is None
    dependency = {"name": "base", "readyExpr": expression.replace("spec.path", "metadata.name")}
    flux.apply(flux.kustomization("by-label", dependsOn=[dependency]))
    flux.ready("Kustomization", "by-label")

    # A suspended dependency stays ready, at the revision that it had. An expression does not ask for that.
    flux.cli("suspend", "kustomization", "base")
    commit = flux.repo.commit({f"{name}/a.yaml": flux.config_map(name, at="2") for name in names})
    flux.fetch()
    flux.fetch("second")
    for name in ("other", "by-label"):
        flux.ready("Kustomization", name, revision=commit)
    assert "another commit" in flux.fails("Kustomization", "same", reason="DependencyNotReady")["message"]
    assert flux.get("ConfigMap", "same")["data"] == {"at": "1"}

    flux.cli("resume", "kustomization", "base")
    flux.ready("Kustomization", "same", revision=commit)
    flux.fails("Kustomization", "missing", reason="DependencyNotReady")


def test_a_parent_waits_for_its_children_but_not_for_itself_and_prunes_meanwhile(flux):
    root, child = flux.kustomization("root", wait=True), flux.kustomization("child")
    check = {"apiVersion": child["apiVersion"], "kind": "Kustomization", "name": "child", "namespace": flux.namespace}
    rule = {"apiVersion": child["apiVersion"], "kind": "Kustomization", "current": "true"}
    rule["failed"] = "size(status.inventory.entries) < 2"
    files = {"root/all.yaml": [root, child, flux.repository()], "root/old.yaml": flux.config_map("old")}
    flux.repo.commit(files | {"child/a.yaml": "not: a manifest\n", "checks/a.yaml": flux.config_map("checks")})
    flux.apply(flux.repository(), root, flux.kustomization("checks", healthChecks=[check], healthCheckExprs=[rule]))
    flux.daemon()

    eventually(lambda: flux.get("Kustomization", "child"))
    flux.fails("Kustomization", "child", reason="BuildFailed")
    flux.repo.commit({"root/old.yaml": None})
    flux.fetch()
    eventually(lambda: flux.get("ConfigMap", "old") is None)
    eventually(lambda: "child" in message_of(flux, "root", "Healthy"))
    assert condition(flux.get("Kustomization", "root"))["status"] == "Unknown"

    commit = flux.repo.commit({"child/a.yaml": flux.config_map("a")})
    flux.fetch()
    flux.ready("Kustomization", "root", revision=commit)
    assert "the failed expression" in flux.fails("Kustomization", "checks", reason="HealthCheckFailed")["message"]

    flux.repo.commit({"child/b.yaml": flux.config_map("b")})
    flux.fetch()
    flux.ready("Kustomization", "checks")

    suspended = [flux.kustomization("child", suspend=True), flux.repository("spare", suspend=True)]
    commit = flux.repo.commit({"root/all.yaml": [root, flux.repository(), *suspended]})
    flux.fetch()
    flux.ready("Kustomization", "root", revision=commit)


def test_definitions_go_ahead_of_a_refusal_and_other_tools_hooks_and_waves_mean_nothing(flux):
    own, foreign = (objects.crd(kind, f"{flux.namespace}.example.com") for kind in ("Own", "Foreign"))
    made = f"{flux.namespace}-made"
    hook = {"helm.sh/hook": "test", "argocd.argoproj.io/hook": "Skip", "argocd.argoproj.io/sync-wave": "late"}
    never_ready = objects.deployment("a", image="app:slow", namespace=made)
    never_ready["metadata"]["annotations"] = {"argocd.argoproj.io/sync-wave": "-1"}
    flux.repo.commit(
        {
            "apps/all.yaml": [
                *(own, objects.namespace(made), never_ready),
                *(objects.custom_resource(definition, "a", namespace=made) for definition in (own, foreign)),
                objects.config_map("hook", namespace=made, annotations=hook),
            ],
            # It can bring the kind that `apps` lacks only once `apps` has made the namespace.
            "operator/all.yaml": [objects.config_map("operator", namespace=made)],
            "nowhere/a.yaml": objects.config_map(flux.namespace),
        }
    )
    flux.apply(flux.repository(), *map(flux.kustomization, ("apps", "operator", "nowhere")))
    flux.daemon()

    assert "Foreign" in flux.fails("Kustomization", "apps")["message"]
    flux.ready("Kustomization", "operator")
    flux.request("Kustomization", "apps")
    eventually(lambda: flux.get("Kustomization", "apps")["status"].get("lastHandledReconcileAt"))
    assert flux.get("CustomResourceDefinition", own["metadata"]["name"]) and flux.get("ConfigMap", "hook", made) is None

    flux.repo.commit({"operator/crd.yaml": foreign})
    flux.fetch()
    assert len(flux.ready("Kustomization", "apps")["status"]["inventory"]["entries"]) == 6
    assert flux.get("ConfigMap", "hook", made)
    assert "names no namespace" in flux.fails("Kustomization", "nowhere")["message"]


def test_an_empty_path_is_ready_and_an_emptied_one_deletes_only_with_approval(flux):
    flux.repo.commit({"web/kustomization.yaml": "resources: []\n", "web/a.yaml": flux.config_map("a")})
    flux.apply(flux.repository(), flux.kustomization("web"))
    api = flux.daemon()
    flux.ready("Kustomization", "web")
    commit = flux.repo.commit({"web/kustomization.yaml": "resources: [a.yaml]\n"})
    flux.fetch()
    flux.ready("Kustomization", "web", revision=commit)

    commit = flux.repo.commit({"web/kustomization.yaml": "resources: []\n"})
    flux.fetch()
    flux.fails("Kustomization", "web", reason="PruneHeld")
    assert flux.get("ConfigMap", "a")
    assert api.request("POST", f"/api/v1/apps/{flux.namespace}/web/approve")[0] == 200
    flux.ready("Kustomization", "web", revision=commit)
    assert flux.get("ConfigMap", "a") is None


def test_only_kubectl_s_additions_are_undone_and_flux_s_annotations_count(flux):
    def manifests(value):
        def marked(name, annotation, setting, **rest):
            annotations = {f"kustomize.toolkit.fluxcd.io/{annotation}": setting}
            return objects.config_map(name, {"a": value}, namespace=flux.namespace, annotations=annotations) | rest

        return [
            flux.config_map("plain", a=value),
            marked("merged", "ssa", "Merge"),
            marked("once", "ssa", "IfNotPresent"),
            marked("ignored", "ssa", "Ignore"),
            objects.deployment("slow", image="app:slow", replicas=int(value))
            | {"metadata": marked("slow", "ssa", "IfNotPresent")["metadata"]},
            marked("recreated", "force", "Enabled", immutable=True),
        ]

    flux.repo.commit({"web/all.yaml": manifests("1")})
    flux.apply(flux.repository(), flux.kustomization("web"))
    flux.daemon()
    flux.ready("Kustomization", "web")
    for name in ("plain", "merged"):
        for manager in ("k9s", "kubectl-edit"):
            flux.cluster.patch("ConfigMap", name, flux.namespace, {"data": {manager: "added"}}, manager=manager)

    commit = flux.repo.commit({"web/all.yaml": manifests("2")})
    flux.apply(flux.kustomization("web", wait=True))  # Not for the Deployment, which is left alone.
    flux.fetch()
    flux.ready("Kustomization", "web", revision=commit)

    found = {one["metadata"]["name"]: one["data"] for one in flux.cluster.list("ConfigMap", flux.namespace)}
    del found["kube-root-ca.crt"]
    assert found == {
        "plain": {"a": "2", "k9s": "added"},
        "merged": {"a": "2", "k9s": "added", "kubectl-edit": "added"},
        "once": {"a": "1"},
        "recreated": {"a": "2"},
    }
