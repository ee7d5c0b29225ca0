"""The settings of a release that Flux's HelmRelease has too."""

import json

from tests.helm.releases import chart_of, deploy, hook_job, records_in, uids
from tests.support import objects
from tests.support.objects import config_map, deployment, job


def image_of(cluster, kind, name, namespace):
    return cluster.get(kind, name, namespace)["spec"]["template"]["spec"]["containers"][0]["image"]


def test_post_renderers_run_in_order_and_reach_hooks_as_told(gitops, cluster, namespace, release):
    gitops.repo.commit(chart_of(deployment("web", image="app:1"), hook_job("setup", "pre-install,pre-upgrade")))
    renderers = [
        {"kustomize": {"images": [{"name": "app", "newName": "mirror/app"}]}},
        {"kustomize": {"images": [{"name": "mirror/app", "newTag": "2"}]}, "commonMetadata": {"labels": {"a": "b"}}},
    ]
    deploy(gitops, helm={"postRenderers": renderers, "postRenderStrategy": "nohooks"})
    gitops.sync().ok()
    assert image_of(cluster, "Deployment", "web", namespace) == "mirror/app:2"
    assert image_of(cluster, "Job", "setup", namespace) == "app:1"
    assert "mirror/app:2" in release.get("manifest")

    deploy(gitops, helm={"postRenderers": renderers, "postRenderStrategy": "separate"})
    gitops.sync().ok()
    assert image_of(cluster, "Job", "setup", namespace) == "mirror/app:2"
    assert cluster.get("Job", "setup", namespace)["metadata"]["labels"]["a"] == "b"


def test_each_action_waits_by_its_own_settings_and_runs_the_chosen_tests(gitops, cluster, namespace, release):
    tests = hook_job("chosen", "test"), hook_job("left-out", "test", image="app:crash")
    work = job("work-{{ .Release.Revision }}", image="app:hang")
    gitops.repo.commit(chart_of(deployment("web", image="app:{{ .Values.tag }}"), work, *tests))
    settings = {"test": True, "testFilters": [{"name": "left-out", "exclude": True}], "install": {"disableWait": True}}

    def sync(tag, **upgrade):
        deploy(gitops, wait=True, helm=settings | {"values": {"tag": tag}, "upgrade": upgrade})
        return gitops.sync()

    sync("slow").ok()
    assert uids(cluster, "Job", namespace).keys() == {"work-1", "chosen"}
    sync("1", disableWaitForJobs=True).ok()
    assert "gave up waiting for health after 1s" in sync("2", timeout="1s")["message"]
    assert release.history() == [(1, "superseded"), (2, "deployed"), (3, "failed")]


def test_values_are_preserved_and_checks_turned_off_or_on(gitops, cluster, namespace, release):
    facts = config_map("facts", {"all": "{{ .Values.a }} {{ .Values.b }} {{ .Values.default }} {{ .Values.id }}"})
    schema = json.dumps({"required": ["absent"]})
    gitops.repo.commit(chart_of(facts, files={"values.yaml": "default: old\n", "values.schema.json": schema}))
    cluster.apply(objects.namespace(gitops.state_namespace))
    cluster.apply(objects.config_map("account", {"id": "123456789012"}, namespace=gitops.state_namespace))
    cluster.apply(config_map("facts", namespace=namespace))
    account = {"kind": "ConfigMap", "name": "account", "valuesKey": "id", "targetPath": "id"}
    unchecked = {"disableSchemaValidation": True}

    def sync(values, **action):
        actions = {"install": action, "upgrade": action | {"preserveValues": True}}
        deploy(gitops, helm={"values": values, "valuesFrom": [account], "valuesMerging": "flux", **actions})
        return gitops.sync()

    assert "absent" in sync({"a": 1})["message"]
    assert "disableTakeOwnership" in sync({"a": 1}, disableTakeOwnership=True, **unchecked)["message"]
    sync({"a": 1}, **unchecked).ok()
    gitops.repo.commit({"app/values.yaml": "default: new\n"})
    sync({"b": 2}, disableTakeOwnership=True, **unchecked).ok()
    assert cluster.get("ConfigMap", "facts", namespace)["data"]["all"] == "1 2 old 123456789012"
    gitops.repo.commit({"app/values.yaml": "default: newer\n"})
    gitops.sync().ok()
    assert list(records_in(cluster, namespace)) == [1, 2]


def test_drift_that_is_not_repaired_waits_for_the_next_upgrade(gitops, cluster, namespace, release):
    marked = config_map("marked", {"a": "git"}, labels={"helm.toolkit.fluxcd.io/driftDetection": "disabled"})
    ruled = config_map("ruled", {"a": "git", "b": "{{ .Values.b }}"})
    gitops.repo.commit(chart_of(marked, ruled, *(config_map(name, {"a": "git"}) for name in ("plain", "excluded"))))
    rule = {"target": {"name": "ruled"}, "paths": ["/data/a"]}
    names = ("marked", "excluded", "ruled", "plain")

    def sync(mode, b="1"):
        deploy(
            gitops,
            ignore=[rule],
            helm={"driftDetection": mode, "driftExclusions": [{"name": "ex.+"}], "values": {"b": b}},
        )
        report = gitops.sync()
        report.ok()
        return [cluster.get("ConfigMap", name, namespace)["data"]["a"] for name in names], report

    sync("disabled")
    for name in names:
        cluster.patch("ConfigMap", name, namespace, {"data": {"a": "hand"}})
    assert sync("disabled")[0] == ["hand", "hand", "hand", "hand"]
    values, report = sync("warn")
    assert values == ["hand", "hand", "hand", "hand"] and "only warns" in str(report["objects"])
    assert sync("enabled")[0] == ["hand", "hand", "hand", "git"]
    assert sync("enabled", b="2")[0] == ["git", "git", "git", "git"]


def test_a_takeover_leaves_drift_that_is_not_to_be_repaired(gitops, cluster, namespace, release, tmp_path):
    files = chart_of(deployment("web", image="app:{{ .Values.tag | default 1 }}"))
    for path, text in files.items():
        (tmp_path / path).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / path).write_text(text)
    release.upgrade(tmp_path / "app")
    cluster.kubectl("set", "image", "deployment/web", "*=app:hotfix", "-n", namespace)

    deploy(gitops, files, helm={"driftDetection": "disabled"})
    gitops.sync().ok()
    gitops.sync().ok()
    assert (image_of(cluster, "Deployment", "web", namespace), release.history()) == ("app:hotfix", [(1, "deployed")])
    assert "gitopsd.dev/app" in cluster.get("Deployment", "web", namespace)["metadata"]["labels"]
    deploy(gitops, helm={"driftDetection": "disabled", "values": {"tag": 2}})
    gitops.sync().ok()
    assert image_of(cluster, "Deployment", "web", namespace) == "app:2"
