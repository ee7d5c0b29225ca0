"""What the rollout itself mends is judged when its turn comes, and a plain mistake writes nothing."""

from concurrent.futures import ThreadPoolExecutor

from tests.applying.policies import await_refusal, policy
from tests.drift.support import edit, value_of
from tests.rollouts.steps import hook, in_wave, waiting_for, writes
from tests.support import objects
from tests.support.admission import needs_policies
from tests.support.waiting import eventually

EXPECTS_KIND = {"argocd.argoproj.io/sync-options": "SkipDryRunOnMissingResource=true"}


def settings(value):
    return objects.config_map("settings", {"key": value})


def scaler():
    target = {"apiVersion": "apps/v1", "kind": "Deployment", "name": "web"}
    spec = {"scaleTargetRef": target, "maxReplicas": 2}
    return objects.manifest("autoscaling/v2", "HorizontalPodAutoscaler", "scaler", spec=spec)


@needs_policies
def test_a_policy_may_need_another_write_of_the_commit_and_no_unrelated_one_helps(proxied, proxy, cluster, namespace):
    proxied.deploy(web := objects.deployment("web", replicas=0), settings("first")).ok()
    has_requests = "has(params.spec.template.spec.containers[0].resources.requests)"
    for manifest in policy(namespace, "horizontalpodautoscalers", has_requests, param=web):
        cluster.create(manifest)
    await_refusal(cluster, namespace, scaler())
    proxy.clear()

    unrelated = [settings("second"), in_wave(-1, objects.config_map, "early")]
    assert proxied.deploy(web, scaler(), *unrelated)["reason"] == "ValidationFailed"
    assert writes(proxy, namespace) == []

    web["spec"]["template"]["spec"]["containers"][0]["resources"] = {"requests": {"cpu": "1m"}}
    proxied.repo.commit({"manifests.yaml": [scaler(), web, settings("first")]})
    assert "judged after Deployment/" in proxied.plan().ok().row("scaler")["message"]
    assert proxied.sync().ok().actions["HorizontalPodAutoscaler/scaler"] == "created"


@needs_policies
def test_a_policy_and_a_quota_that_the_commit_relaxes_are_written_first(proxied, proxy, cluster, namespace):
    def rules(forbidden, services):
        quota = objects.manifest("v1", "ResourceQuota", "quota", spec={"hard": {"services": services}})
        return [quota, *policy(namespace, "configmaps", f"object.metadata.name != '{forbidden}'")]

    proxied.deploy(*rules("settings", "0")).ok()
    await_refusal(cluster, namespace, settings("new"))
    await_refusal(cluster, namespace, objects.service("web"), "exceeded quota")
    proxy.clear()
    # Nothing that a Job does can change the verdict of a policy that reads only the object.
    assert proxied.deploy(*rules("settings", "0"), settings("new"), hook())["reason"] == "ValidationFailed"
    assert writes(proxy, namespace) == []

    proxied.deploy(*rules("other", "1"), settings("new"), objects.service("web")).ok()
    order = [name for name in writes(proxy, namespace) if name != "quota"]
    assert order == ["settings", "web"]

    prepare = objects.config_map("other", annotations={"gitopsd.dev/hook": "PreSync"})
    await_refusal(cluster, namespace, prepare)
    assert proxied.deploy(*rules("other", "1"), settings("newer"), prepare)["reason"] == "ValidationFailed"
    proxied.deploy(*rules("third", "1"), settings("newer"), prepare).ok()


@needs_policies
def test_an_object_that_a_hook_fails_to_help_stops_its_wave_before_the_first_write(gitops, cluster, namespace):
    permit = objects.config_map("permit", annotations={"gitopsd.dev/hook": "Sync"})
    for manifest in policy(namespace, "services", "params.data.key == 'value'", param=permit):
        cluster.create(manifest)
    await_refusal(cluster, namespace, objects.service("web"))

    report = gitops.deploy(hook(), objects.service("web"), settings("new"))
    assert (report["reason"], report.row("web")["action"]) == ("ApplyFailed", "failed")
    assert cluster.get("Job", "migrate", namespace) and value_of(cluster, namespace) is None

    gitops.deploy(permit, objects.service("web"), settings("new")).ok()


def test_a_marked_object_waits_for_the_crd_that_an_operator_makes(gitops, cluster, namespace):
    definition = objects.crd("Widget", f"{namespace}.example.com")
    operator = objects.deployment("operator", replicas=0)
    gitops.deploy(settings("old")).ok()
    report = gitops.deploy(operator, objects.custom_resource(definition, "one"))
    assert (report["reason"], "is its CRD installed?" in report["message"]) == ("ValidationFailed", True)

    widget = objects.custom_resource(definition, "one", annotations=EXPECTS_KIND)
    gitops.repo.commit({"manifests.yaml": [operator, widget]})
    with ThreadPoolExecutor() as pool:
        syncing = pool.submit(gitops.sync)
        eventually(lambda: cluster.get("Deployment", "operator", namespace), 60)
        assert value_of(cluster, namespace) == "old"
        cluster.create(definition)
    report = syncing.result().ok()
    assert (report.row("one")["namespace"], report.actions["ConfigMap/settings"]) == (namespace, "pruned")
    assert cluster.get(f"Widget.{namespace}.example.com", "one", namespace) and value_of(cluster, namespace) is None


def test_the_wait_for_a_kind_ends_and_a_misspelt_built_in_kind_gets_none(proxied, proxy, namespace):
    proxied.app(skipDryRunOnMissingResource=True, timeout="4s")
    typo = in_wave(1, objects.deployment, "typo") | {"kind": "Deploymnet"}
    assert proxied.deploy(objects.deployment("web", replicas=0), typo)["reason"] == "ValidationFailed"
    assert writes(proxy, namespace) == []
    report = proxied.deploy(settings("new"), objects.manifest(f"{namespace}.example.com/v1", "Never", "never"))
    assert (report["reason"], report.actions["ConfigMap/settings"]) == ("ApplyFailed", "created")


def test_hooks_may_make_the_namespace_and_the_crd_of_other_objects_and_hooks(gitops, cluster, namespace):
    inner, before = f"{namespace}-inner", {"gitopsd.dev/hook": "PreSync"}
    gitops.app(defaultNamespace=inner)
    definition = objects.crd("Widget", f"{namespace}.example.com", annotations=before)
    hooks = [objects.namespace(inner, annotations=before), objects.custom_resource(definition, "a", annotations=before)]
    assert gitops.deploy(*hooks, definition, objects.service("web", port=-1))["reason"] == "ValidationFailed"
    assert cluster.get("Namespace", inner) is None
    gitops.deploy(*hooks, definition, objects.service("web"), objects.custom_resource(definition, "b")).ok()


def test_what_a_hook_cannot_start_without_is_created_before_it(proxied, proxy, cluster, namespace):
    inner = f"{namespace}-inner"
    proxied.app(defaultNamespace=inner)
    definition = objects.crd("Chore", f"{namespace}.example.com", annotations={"gitopsd.dev/wave": "3"})
    chore = objects.custom_resource(definition, "chore", annotations={"gitopsd.dev/hook": "PreSync"})
    migrate = hook(**{"gitopsd.dev/wave": "1"})
    pod = migrate["spec"]["template"]["spec"]
    pod["serviceAccountName"] = "runner"
    pod["containers"][0]["envFrom"] = [
        {"configMapRef": {"name": "settings"}},
        {"secretRef": {"name": "extra", "optional": True}},
    ]
    rest = [in_wave(-1, objects.namespace, inner), objects.service_account("runner"), objects.secret("extra")]
    proxied.deploy(definition, chore, migrate, settings("first"), *rest).ok()
    order = writes(proxy, inner)
    assert (order[0], set(order[1:3]), order[3:]) == ("chore", {"runner", "settings"}, ["migrate", "extra"])

    proxy.clear()
    proxied.deploy(definition, chore, migrate, settings("second"), *rest).ok()
    assert writes(proxy, inner)[-2:] == ["migrate", "settings"]


def test_a_deleted_crd_is_named_and_the_other_objects_are_still_repaired(gitops, cluster, namespace):
    definition = objects.crd("Widget", f"{namespace}.example.com")
    cluster.create(definition)
    eventually(lambda: cluster.list(f"Widget.{namespace}.example.com") == [])
    gitops.app(retryInterval="1s")
    gitops.repo.commit({"all.yaml": [objects.custom_resource(definition, "one"), settings("value")]})
    daemon = gitops.daemon()
    daemon.ready()
    cluster.delete("CustomResourceDefinition", definition["metadata"]["name"])
    eventually(lambda: "is its CRD installed?" in daemon.app()["message"], 60)
    edit(cluster, namespace)
    eventually(lambda: value_of(cluster, namespace) == "value")

    cluster.create(definition)
    assert {row["namespace"] for row in daemon.ready()["objects"]} == {namespace}


def test_an_object_waits_for_the_webhook_whose_backend_the_commit_starts(gitops, cluster, namespace):
    webhook = {
        "name": "check.example.com",
        "clientConfig": {"service": {"name": "absent", "namespace": namespace}},
        "rules": [{"apiGroups": [""], "apiVersions": ["v1"], "resources": ["secrets"], "operations": ["CREATE"]}],
        "namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": namespace}},
        "sideEffects": "None",
        "admissionReviewVersions": ["v1"],
    }
    kind = "ValidatingWebhookConfiguration"
    cluster.create(objects.manifest("admissionregistration.k8s.io/v1", kind, namespace, webhooks=[webhook]))
    await_refusal(cluster, namespace, objects.secret("login"), "failed calling webhook")
    gitops.repo.commit({"all.yaml": [objects.secret("login"), objects.deployment("backend", replicas=0)]})
    daemon = gitops.daemon()
    waiting_for(daemon, "the webhook of Secret/")
    assert cluster.get("Deployment", "backend", namespace)
    cluster.delete(kind, namespace)
    daemon.ready()
