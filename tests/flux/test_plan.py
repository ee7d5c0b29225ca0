"""`plan --flux`: what a change to a working copy would do, through Flux's resources."""

import contextlib
import json
import subprocess

import pytest

from tests.flux.test_kustomization_builds import controller
from tests.flux.test_nesting import CHART, maps, release
from tests.flux.test_switching import deployed_by_flux, versions
from tests.support.installation import Report
from tests.support.objects import config_map, manifest
from tests.support.repo import write_files


def clone(flux, tmp_path):
    subprocess.run(["git", "clone", "--quiet", flux.git.url, tmp_path / "copy"], check=True)
    return tmp_path / "copy"


def plan(flux, directory, *arguments):
    argv = [word for word in flux.installation.argv("plan", "--flux", *arguments) if not word.startswith("--config")]
    return subprocess.run(argv, cwd=directory, capture_output=True, text=True, timeout=300)


def planned(flux, directory, *arguments, status=1):
    done = plan(flux, directory, "-o", "json", *arguments)
    assert done.returncode == status, done.stderr + done.stdout
    return {app["name"]: Report(app) for app in json.loads(done.stdout)["apps"]}


def changes(report):
    return {name: action for name, action in report.actions.items() if action != "unchanged"}


def fields(report, name):
    return {change["path"]: (change["from"], change["to"]) for change in report.row(name)["changes"]}


def secret(flux, name, **values):
    return manifest("v1", "Secret", name, namespace=flux.namespace, stringData=values)


def fleet(flux, colour="red", size="small", password="first-hush-1234", patched="one"):
    variables = {"substituteFrom": [{"kind": "ConfigMap", "name": "settings"}, {"kind": "Secret", "name": "hush"}]}
    patch = {"patch": json.dumps([{"op": "add", "path": "/spec/postBuild", "value": {"substitute": {"P": patched}}}])}
    patch["target"] = {"kind": "Kustomization", "name": "web"}
    shop = release(
        flux, "shop", valuesFrom=[{"kind": "ConfigMap", "name": "values"}], values={"login": "u:${PASSWORD}"}
    )
    return {
        "root/settings.yaml": [
            flux.config_map("settings", COLOUR=colour),
            secret(flux, "hush", PASSWORD=password, TOKEN=f"{size}-hush-token"),
        ],
        "root/team.yaml": flux.kustomization("team", postBuild=variables, patches=[patch]),
        "team/kustomization.yaml": {
            "namespace": flux.namespace,
            "resources": ["all.yaml"],
            "configMapGenerator": [
                {"name": "values", "literals": [f"values.yaml={{size: {size}, dsn: db/${{TOKEN}}}}"]}
            ],
            "configurations": ["references.yaml"],
        },
        "team/references.yaml": {
            "nameReference": [
                {"kind": "ConfigMap", "fieldSpecs": [{"kind": "HelmRelease", "path": "spec/valuesFrom/name"}]}
            ]
        },
        "team/all.yaml": [flux.config_map("paint", colour="${COLOUR}"), flux.kustomization("web"), shop],
        "web/map.yaml": flux.config_map("web", patched="${P}"),
        "chart/Chart.yaml": CHART,
        "chart/templates/extra.yaml": json.dumps(config_map("extra", {"a": "b", "c": "d"})).replace(
            '"c"', '"{{ .Values.size }}"'
        ),
        "chart/templates/maps.yaml": [
            config_map("shop", {"size": "{{ .Values.size }}"}),
            config_map("login", {"login": "{{ .Values.login }}", "dsn": "{{ .Values.dsn }}"}),
        ],
    }


@pytest.mark.parametrize("runner", ["gitopsd", "flux"])
def test_a_change_is_followed_through_patches_variables_values_and_charts(flux, tmp_path, request, runner):
    running = request.getfixturevalue("real_flux")() if runner == "flux" else contextlib.nullcontext()
    others = [flux.kustomization("old"), flux.kustomization("still"), release(flux, "gone", "small")]
    small = {"small/Chart.yaml": CHART, "small/templates/map.yaml": config_map("gone")}
    flux.repo.commit(
        fleet(flux) | small | {"root/others.yaml": others} | maps(flux, "old", "xw") | maps(flux, "still", "z")
    )
    flux.apply(flux.repository(), flux.kustomization("root"))
    with running:
        if runner == "gitopsd":
            flux.daemon()
        for name in ("root", "team", "web", "old", "still"):
            flux.ready("Kustomization", name)
        for name in ("shop", "gone"):
            flux.ready("HelmRelease", name)
    flux.installation.running.close()
    copy = clone(flux, tmp_path)
    assert planned(flux, copy / "team", status=0).keys() == {"root"}

    # The new child takes an object of the one that goes, and needs what its parent creates.
    space = f"{flux.namespace}-new"
    definition = {
        "group": "plans.example.com",
        "scope": "Namespaced",
        "names": {"kind": "Thing", "plural": "things"},
        "versions": [
            {"name": "v1", "served": True, "storage": True, "schema": {"openAPIV3Schema": {"type": "object"}}}
        ],
    }
    write_files(copy, fleet(flux, "blue", "large", "second-hush-5678", "two"))
    write_files(
        copy,
        {
            "root/others.yaml": [flux.kustomization("new"), flux.kustomization("still")],
            "root/space.yaml": manifest("v1", "Namespace", space),
            "root/kind.yaml": manifest(
                "apiextensions.k8s.io/v1", "CustomResourceDefinition", "things.plans.example.com", spec=definition
            ),
            "new/fresh.yaml": config_map("fresh", namespace=space),
            "new/thing.yaml": manifest("plans.example.com/v1", "Thing", "thing", namespace=space),
            **maps(flux, "new", "w"),
            **dict.fromkeys(["old/x.yaml", "old/w.yaml"]),
        },
    )
    before = versions(flux)
    plans = planned(flux, tmp_path, f"--local={copy}")

    assert plans.keys() == {"root", "team", "web", "shop.hr", "new", "old", "gone.hr"}
    assert fields(plans["team"], "paint") == {".data.colour": ("red", "blue")}
    assert fields(plans["web"], "web") == {".data.patched": ("one", "two")}
    assert fields(plans["shop.hr"], "shop") == {".data.size": ("small", "large")}
    assert fields(plans["shop.hr"], "extra") == {".data.small": ("d", None), ".data.large": (None, "d")}
    assert "while its version is 1.0.0" in plans["shop.hr"]["notes"][-1]
    assert fields(plans["shop.hr"], "login") == dict.fromkeys(
        (".data.login", ".data.dsn"), ("*** (before)", "*** (after)")
    )
    assert changes(plans["new"]) == {
        "ConfigMap/fresh": "created",
        "Thing/thing": "created",
        "ConfigMap/w": "configured",
    }
    assert plans["old"].actions == {"ConfigMap/x": "pruned", "ConfigMap/w": "skipped"}
    assert plans["gone.hr"].actions == {"ConfigMap/gone": "pruned"}
    assert "hush-" not in json.dumps(plans)
    assert versions(flux) == before

    comment = plan(flux, copy, "-o", "markdown", "kustomization/team")
    assert comment.returncode == 1 and "shop.hr" in comment.stdout and "fresh" not in comment.stdout

    write_files(
        copy, {"root/others.yaml": flux.kustomization("still", sourceRef={"kind": "GitRepository", "name": "typo"})}
    )
    assert "typo" in planned(flux, copy, status=2)["still"]["message"]


def test_a_cluster_that_flux_runs_shows_the_change_and_nothing_of_a_takeover(flux, tmp_path):
    variables = {"substituteFrom": [{"kind": "Secret", "name": "hush"}]}
    flux.repo.commit({"web/maps.yaml": [flux.config_map("same"), flux.config_map("changed", size="2")]})
    flux.apply(flux.repository(), secret(flux, "hush", PASSWORD="first-hush-1234"))
    changed = flux.config_map("changed", size="1", login="u:first-hush-1234")
    deployed_by_flux(flux, "web", flux.config_map("same"), changed, flux.config_map("left"), postBuild=variables)
    before = versions(flux)

    [web] = planned(flux, clone(flux, tmp_path)).values()

    assert web.actions == {"ConfigMap/same": "unchanged", "ConfigMap/changed": "configured", "ConfigMap/left": "pruned"}
    assert fields(web, "changed") == {".data.size": ("1", "2"), ".data.login": ("***", None)}
    assert "hush-1234" not in json.dumps(web)
    assert versions(flux) == before and flux.cluster.get("Namespace", flux.installation.state_namespace) is None

    wrong = plan(flux, tmp_path / "copy", "--local-source=GitRepository/other")
    assert wrong.returncode == 2 and "--local-source" in wrong.stderr


def test_a_tenants_deployment_lifts_no_lockdown_in_a_plan(flux, tmp_path):
    flux.repo.commit({"web/a.yaml": flux.config_map("a")})
    locked_down, pretender = controller("--default-service-account=nobody"), controller(namespace=flux.namespace)
    flux.apply(locked_down, pretender, flux.repository(), flux.kustomization("web"))

    done = plan(flux, clone(flux, tmp_path))

    assert done.returncode == 2 and "nobody" in done.stdout + done.stderr


def test_another_ref_for_the_working_copys_source_is_stated_and_must_exist(flux, tmp_path):
    flux.repo.commit({"root/source.yaml": flux.repository()})
    flux.apply(flux.repository(), flux.kustomization("root"))
    copy = clone(flux, tmp_path)
    subprocess.run(["git", "-C", flux.repo.path, "branch", "next", "main"], check=True)

    write_files(copy, {"root/source.yaml": flux.repository(ref={"branch": "next"})})
    assert "would follow another URL or ref" in planned(flux, copy)["root"]["notes"][-1]

    write_files(copy, {"root/source.yaml": flux.repository(ref={"branch": "mian"})})
    message = planned(flux, copy, status=2)["root"]["message"]
    assert "cannot be fetched" in message and "mian" in message


def test_a_plan_says_that_edits_wait_for_what_is_suspended(flux, tmp_path):
    child = flux.kustomization("web", suspend=True)
    flux.repo.commit({"root/web.yaml": child} | maps(flux, "web", "a"))
    flux.apply(flux.repository(suspend=True), flux.kustomization("root"))
    copy = clone(flux, tmp_path)
    assert "is suspended, so edits" in planned(flux, copy)["root"]["notes"][-1]

    labels = {"kustomize.toolkit.fluxcd.io/name": "root", "kustomize.toolkit.fluxcd.io/namespace": flux.namespace}
    flux.apply(child | {"metadata": child["metadata"] | {"labels": labels}})
    write_files(copy, maps(flux, "web", "b"))
    for form in ((), ("-o", "markdown")):
        done = plan(flux, copy, *form, "web")
        assert done.returncode == 0 and "edits to its files are not planned" in done.stdout


def test_a_secrets_value_is_masked_after_an_expression_or_a_chart_has_reshaped_it(flux, tmp_path):
    variables = {"substituteFrom": [{"kind": "Secret", "name": "hush"}]}
    printed = {"pin": "is {{ .Values.pin }}", "loud": "is {{ .Values.word | upper }}", "plain": "shown"}
    shop = release(flux, "shop", values={"pin": "${PIN}", "word": "${WORD}"})
    flux.repo.commit({"web/map.yaml": flux.config_map("old", loud="no")})
    flux.apply(flux.repository(), secret(flux, "hush", WORD="first-Hush-1234", PIN="987654321"))
    deployed_by_flux(flux, "web", flux.config_map("old", loud="FIRST-HUSH-1234"), postBuild=variables)
    copy = clone(flux, tmp_path)
    chart = {"chart/Chart.yaml": CHART, "chart/templates/map.yaml": config_map("shop", printed)}
    write_files(copy, chart | {"web/shop.yaml": shop})
    flux.apply(flux.config_map("shop", pin="0", loud="0", plain="0"))

    plans = planned(flux, copy)

    assert fields(plans["web"], "old") == {".data.loud": ("***", "no")}
    assert fields(plans["shop.hr"], "shop")[".data.plain"][1] == "shown"
    assert "87654321" not in json.dumps(plans) and "hush-1234" not in json.dumps(plans).lower()
