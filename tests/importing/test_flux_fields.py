import hashlib

import pytest
import yaml

from gitopsd.core.spec.helm import Helm
from tests.importing.flux_objects import (
    applied_by,
    charts,
    flux,
    git,
    gitopsd,
    imported,
    kustomization,
    release,
    write,
)
from tests.support import objects


@pytest.fixture
def run(tmp_path):
    return lambda *bodies, **options: imported(write(tmp_path, {"all.yaml": bodies}) / "all.yaml", **options)


def controller(name, *arguments):
    spec = {"template": {"spec": {"containers": [{"args": list(arguments)}]}}}
    return objects.manifest("apps/v1", "Deployment", name, labels={"app.kubernetes.io/part-of": "flux"}, spec=spec)


def test_a_source_keeps_its_fields_and_fluxs_default_branch(run):
    verify = {"mode": "head", "secretRef": {"name": "keys"}}
    result = run(git(ref=None, verify=verify, secretRef={"name": "auth"}, timeout="60s", gitImplementation="go-git"))
    assert result.spec("flux-system", "Source") == {
        "url": "https://git.example.com/fleet.git",
        "ref": {"branch": "master"},
        "secretRef": {"name": "auth"},
        "verify": verify,
        "defaultIgnore": True,
    }
    assert not result.lost


def test_a_bucket_that_is_used_becomes_a_source(run):
    used, unused = (flux("Bucket", name, bucketName="fleet", endpoint="s3.example.com") for name in ("used", "unused"))
    result = run(used, unused, kustomization("a", sourceRef={"kind": "Bucket", "name": "used"}))
    assert (result.names("Source"), result.spec("a")["sourceRef"]) == (["used"], {"name": "used"})
    assert result.spec("used", "Source")["url"].startswith("s3://fleet")
    assert not result.lost


def test_unknown_and_mistyped_fields_are_listed_at_any_depth(run):
    result = run(git(), kustomization("a", future=1, images=[{"name": "x", "shade": "red"}], wait="perhaps"))
    assert result.lost == {("a", "spec.future"), ("a", "spec.images[0].shade"), ("a", "spec.wait")}
    assert result.names() == ["a"]


@pytest.mark.parametrize(
    ("spec", "prune", "policy"),
    [
        ({"prune": True}, None, "Delete"),
        ({"prune": False}, False, None),
        ({"prune": True, "deletionPolicy": "Orphan"}, None, None),
        ({"prune": False, "deletionPolicy": "WaitForTermination"}, False, "Delete"),
    ],
)
def test_pruning_and_deletion_stay_as_they_were(run, spec, prune, policy):
    app = run(git(), kustomization("a", **spec)).spec("a")
    assert (app.get("prune"), app.get("deletionPolicy")) == (prune, policy)


def test_only_the_hand_edits_that_each_controller_stripped_are_stripped(run):
    result = run(git(), kustomization("a"), charts(), release())
    assert "k9s" in result.spec("a")["fieldManagers"]["allow"]
    assert not any(name.startswith("kubectl") for name in result.spec("a")["fieldManagers"]["allow"])
    assert result.spec("web")["fieldManagers"] == {"mode": "report"}
    assert result.spec("web")["helm"]["driftDetection"] == "disabled"


def test_what_cannot_be_carried_takes_its_users_along_and_nothing_else(run):
    result = run(
        git(),
        git("bad", ref={"commit": "abc"}),
        kustomization("a", sourceRef={"kind": "GitRepository", "name": "bad"}),
        kustomization("b", dependsOn=[{"name": "a"}]),
        kustomization("oci", sourceRef={"kind": "OCIRepository", "name": "x"}),
        kustomization("far", kubeConfig={"configMapRef": {"name": "cloud"}}),
        git("whole", include=[{"repository": {"name": "bad"}}]),
        kustomization("c", sourceRef={"kind": "GitRepository", "name": "whole"}),
    )
    assert result.names() == ["b"]
    assert result.lost == {(name, "") for name in ("bad", "a", "oci", "far", "whole", "c")} | {
        ("b", "spec.dependsOn[0].name")
    }


def test_release_names_and_namespaces_follow_fluxs_rules(run):
    long = "x" * 70
    result = run(charts(), release("a", targetNamespace="shop", storageNamespace="s"), release("b"), release(long))
    assert result.spec("a")["helm"]["releaseName"] == "shop-a"
    assert (result.spec("a")["defaultNamespace"], result.spec("a").get("targetNamespace")) == ("shop", None)
    assert "releaseName" not in result.spec("b")["helm"]
    shortened = result.spec(result.names()[2])["helm"]["releaseName"]
    assert shortened == f"{long[:40]}-{hashlib.sha256(long.encode()).hexdigest()[:12]}"
    assert not result.lost


def test_a_release_named_like_a_kustomization_is_renamed_with_its_dependents(run):
    result = run(git(), kustomization("web"), charts(), release("web"), release("b", dependsOn=[{"name": "web"}]))
    assert result.spec("web-release")["helm"]["releaseName"] == "web"
    assert result.needs("b") == ["web-release"]


@pytest.mark.parametrize(
    ("spec", "expected"),
    [
        ({}, None),
        ({"targetNamespace": "shop"}, "flux-system"),
        ({"targetNamespace": "shop", "storageNamespace": "shop"}, None),
        ({"storageNamespace": "records"}, "records"),
    ],
)
def test_the_records_are_looked_for_where_flux_keeps_them(run, spec, expected):
    assert run(charts(), release(**spec)).spec("web")["helm"].get("storageNamespace") == expected


def test_a_releases_failure_handling_is_carried_over(run):
    settings = {
        "maxHistory": 0,
        "install": {
            "crds": "CreateReplace",
            "disableHooks": True,
            "strategy": {"name": "RetryOnFailure", "retryInterval": "2m"},
        },
        "upgrade": {
            "crds": "CreateReplace",
            "cleanupOnFail": True,
            "remediation": {"retries": 3, "remediateLastFailure": False, "strategy": "uninstall"},
        },
        "rollback": {"disableHooks": True},
        "uninstall": {"disableHooks": True, "keepHistory": True},
    }
    result = run(charts(), release(test={"enable": True}, timeout="9m", **settings))
    app = result.spec("web")
    del app["helm"]["chart"]
    assert app["helm"] == {"lifecycle": "release", "test": True, "driftDetection": "disabled"} | settings
    assert [app.get(key) for key in ("wait", "timeout", "autoRollback", "retryInterval")] == [True, "9m", None, None]
    assert not result.lost
    assert not any(one["passedOver"] for one in result.report["objects"])


def test_an_actions_own_word_on_failed_tests_wins(run):
    body = release(
        test={"enable": True, "ignoreFailures": True}, upgrade={"remediation": {"ignoreTestFailures": False}}
    )
    helm = run(charts(), body).spec("web")["helm"]
    assert helm["install"]["remediation"] == {"ignoreTestFailures": True}
    assert "remediation" not in helm["upgrade"]


@pytest.mark.parametrize(
    ("spec", "policies"),
    [
        ({}, ("Create", "Create")),
        ({"install": {"skipCRDs": True}, "upgrade": {"crds": "Skip"}}, ("Create", "Skip")),
        ({"install": {"skipCRDs": True, "crds": "CreateReplace"}}, ("CreateReplace", "Create")),
    ],
)
def test_crds_follow_fluxs_policies(run, spec, policies):
    result = run(charts(), release(**spec))
    helm = Helm.model_validate(result.spec("web")["helm"])
    assert (helm.install.crds, helm.upgrade.crds) == policies
    assert not result.lost


def test_each_action_keeps_its_own_waits(run):
    off, tests = {"disableWait": True, "timeout": "1m"}, {"enable": True, "timeout": "1h", "filters": [{"name": "a"}]}
    result = run(charts(), release(install=off, rollback={"disableWaitForJobs": True}, test=tests))
    helm = result.spec("web")["helm"]
    assert (helm["install"], helm["rollback"]) == (off, {"disableWaitForJobs": True})
    assert (helm["testTimeout"], helm["testFilters"]) == ("1h", [{"name": "a"}])
    assert not result.lost


def test_a_forced_upgrade_deletes_nothing(run):
    result = run(charts(), release(upgrade={"force": True}, rollback={"recreate": True, "cleanupOnFail": True}))
    app = result.spec("web")
    assert not (app.get("force") or app["helm"]["upgrade"].get("force") or result.lost)


def test_the_controllers_default_strategy_is_kept(run):
    gates = controller("helm-controller", "--feature-gates=OOMWatch=true,DefaultToRetryOnFailure=true")
    helm = run(gates, charts(), release(upgrade={"strategy": {"name": "RemediateOnFailure"}})).spec("web")["helm"]
    assert (helm["install"]["strategy"], helm["upgrade"].get("strategy")) == ({"name": "RetryOnFailure"}, None)


def test_drift_rules_keep_their_patterns_and_selectors(run):
    rules = [
        {"paths": ["/spec/replicas"], "target": {"kind": "(Deployment|StatefulSet)", "name": "web-.*"}},
        {"paths": ["/data"], "target": {"labelSelector": "a=b"}},
        {"paths": [""]},
    ]
    result = run(charts(), release(driftDetection={"mode": "enabled", "ignore": rules}))
    assert [rule["target"] for rule in result.spec("web")["ignore"]] == [
        rules[0]["target"] | {"regex": True},
        rules[1]["target"],
    ]
    assert "selfHeal" not in result.spec("web")
    assert result.spec("web")["helm"]["driftExclusions"] == [{}] and not result.lost


def test_a_target_path_still_wins_over_inline_values(run):
    references = [
        {"kind": "Secret", "name": "db", "valuesKey": "p", "targetPath": "db.password"},
        {"kind": "ConfigMap", "name": "values-7gm2kt8b4c"},
    ]
    result = run(charts(), release(values={"db": {"password": "none", "user": None}}, valuesFrom=references))
    assert result.spec("web")["helm"]["valuesMerging"] == "flux"
    assert result.spec("web")["helm"]["valuesFrom"] == references
    assert result.lost == {("web", "spec.valuesFrom[1].name")}


def test_no_credential_is_printed(run):
    sources = [{"kind": "Kustomization", "name": "*"}]
    encrypted = release("sealed", values={"password": "ENC[AES256_GCM,data:hunter2,type:str]"})
    result = run(
        git(url="https://me:hunter2@git.example.com/fleet.git"),
        kustomization("a"),
        charts(url="https://hunter2@charts.example.com"),
        release(),
        encrypted,
        objects.manifest("v1", "Secret", "auth", stringData={"password": "hunter2"}),
        flux("Provider", "hook", type="generic", address="https://hooks.example.com/hunter2"),
        flux("Provider", "chat", type="slack", address="https://hooks.example.com/hunter2"),
        *(flux("Alert", f"to-{to}", providerRef={"name": to}, eventSources=sources) for to in ("hook", "chat")),
    )
    assert "hunter2" not in result.text + str(result.report)
    assert result.lost == {
        *(("flux-system", "spec.url"), ("charts", "spec.url"), ("sealed", "")),
        *(("hook", "spec.address"), ("chat", "spec.address")),
    }


def test_pagerdutys_routing_key_is_left_to_a_secret(run):
    provider = flux("Provider", "pager", type="pagerduty", address="https://events.example.com", channel="hunter2")
    alert = flux("Alert", "page", providerRef={"name": "pager"}, eventSources=[{"kind": "Kustomization", "name": "*"}])
    result = run(git(), kustomization("a"), provider, alert)
    assert "hunter2" not in result.text + str(result.report)
    assert result.lost == {("pager", "spec.channel")}
    assert result.spec("page", "Notifier")["secretRef"] == {"name": "pager-channel"}


def test_a_dump_that_may_hold_substituted_secrets_is_not_printed(run):
    parent = kustomization("a", postBuild={"substituteFrom": [{"kind": "Secret", "name": "vars"}]})
    result = run(git(), parent, charts(), release(labels=applied_by("a"), values={"password": "hunter2"}))
    assert "hunter2" not in result.text
    assert result.lost == {("web", "")}


def test_an_alert_covers_the_apps_of_its_event_sources(run):
    provider = flux("Provider", "am", type="alertmanager", address="http://am:9093/api/v2/alerts/")

    def alert(name, *kinds, **spec):
        sources = [{"kind": kind, "name": "*"} for kind in kinds]
        return flux("Alert", name, providerRef={"name": "am"}, eventSources=sources, **spec)

    everything = alert("all", "Kustomization", "HelmRelease", "GitRepository", exclusionList=["^Dep"])
    some = alert("some", "HelmRelease", eventSeverity="error", summary="prod")
    result = run(git(), kustomization("a"), charts(), release(), provider, everything, some)
    assert result.spec("all", "Notifier")["apps"] == ["flux-system/*"]
    assert result.spec("some", "Notifier") == {
        "type": "alertmanager",
        "address": "http://am:9093/api/v2/alerts/",
        "eventSeverity": "error",
        "apps": ["flux-system/web"],
        "eventMetadata": {"summary": "prod"},
    }
    assert result.spec("all", "Notifier")["exclusionList"] == ["^Dep"]
    assert not result.lost


def test_a_namespace_that_impersonates_stays_a_tenant(run):
    bodies = [git(), kustomization("a", namespace="team", serviceAccountName="x"), kustomization("b", namespace="ops")]
    result = run(*bodies)
    assert result.report["trustedNamespaces"] == ["flux-system", "ops"]
    assert result.spec("flux-system", "Source")["allowNamespaces"] == ["team"]
    narrowed = run(*bodies, namespace="team")
    assert (narrowed.names(), narrowed.names("Source")) == (["a"], ["flux-system"])


def test_a_tenant_is_not_trusted_for_the_sake_of_a_cloud_identity(run):
    artifact = flux("OCIRepository", "r", namespace="team", url="oci://example.com/a", provider="aws")
    source = {"kind": "OCIRepository", "name": "r"}
    result = run(artifact, kustomization("a", namespace="team", serviceAccountName="x", sourceRef=source))
    assert (result.report["trustedNamespaces"], result.lost) == ([], {("r", "")})


def test_the_controllers_default_account_is_kept(run):
    limited = controller("kustomize-controller", "--default-service-account=limited")
    assert run(limited, git(), kustomization("a")).spec("a")["serviceAccountName"] == "limited"


def test_a_chart_neither_brings_flux_back_nor_applies_its_objects(run):
    made = release("inner", labels={f"helm.toolkit.fluxcd.io/{key}": "outer" for key in ("name", "namespace")})
    result = run(charts(), release("flux", template={"chart": "flux2"}), release("outer", namespace="outer"), made)
    assert result.lost == {("flux", "")}
    assert "$patch: delete" in result.spec("outer")["patches"][0]["patch"]
    assert {"HelmRelease", "PersistentVolumeClaim"} <= set(result.spec("outer")["pruneGuard"]["protectedKinds"])
    assert "patches" not in result.spec("inner")


def test_a_health_check_on_a_release_becomes_its_dependents_dependency(run):
    checks = [{"apiVersion": "helm.toolkit.fluxcd.io/v2", "kind": "HelmRelease", "name": "web"}]
    later = kustomization("b", dependsOn=[{"name": "a"}])
    result = run(git(), kustomization("a", healthChecks=checks), later, charts(), release(labels=applied_by("a")))
    assert "healthChecks" not in result.spec("a")
    assert result.needs("b") == ["a", "web"]


def test_the_command_reads_stdin_and_tells_its_outcome_by_status():
    status = {"inventory": {"entries": [{"id": "shop_web__Service"}]}}
    text = yaml.safe_dump_all([git(), {"status": status} | kustomization("a")], sort_keys=False)
    clean = gitopsd("import", "flux", "-", "--mode", "observe", stdin=text.replace("\n", "\r\n").encode("utf-16"))
    assert clean.returncode == 0, clean.stderr
    assert b"--trusted-namespaces flux-system" in clean.stdout
    assert [d["spec"].get("mode") for d in yaml.safe_load_all(clean.stdout)] == [None, "observe"]
    lossy = gitopsd("import", "flux", "-", stdin=(text + '  "new\\nkind: Secret": 1\n').encode())
    assert (lossy.returncode, len(list(yaml.safe_load_all(lossy.stdout)))) == (1, 2)
    broken = gitopsd("import", "flux", "-", stdin=b"a: [")
    assert (broken.returncode, broken.stdout) == (2, b"")
    assert b"stdin:1" in broken.stderr
