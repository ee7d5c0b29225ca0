import base64
import json

import pytest

from gitopsd.build import builder
from gitopsd.core.errors import ConfigError
from tests.support import objects
from tests.support.waiting import eventually

HOLDERS = {"ConfigMap": objects.config_map, "Secret": objects.secret}


def hold(cluster, gitops, kind, name, data):
    cluster.apply(objects.namespace(gitops.state_namespace))
    cluster.apply(HOLDERS[kind](name, data, namespace=gitops.state_namespace))


def optional(kind):
    return {"substituteFrom": [{"kind": kind, "name": "vars", "optional": True}]}


@pytest.fixture
def builds(monkeypatch):
    """The names of the Apps that were really built."""
    names, build = [], builder.build
    monkeypatch.setattr(builder, "build", lambda app, *a, **k: names.append(app.key.name) or build(app, *a, **k))
    return names


def test_later_references_win_and_inline_values_over_all(cluster, gitops, namespace):
    hold(cluster, gitops, "Secret", "one", {"A": "first", "B": "first", "C": "first", "key.jks": b"\xff"})
    hold(cluster, gitops, "ConfigMap", "two", {"B": "two\nlines\n", "C": "second"})
    references = [{"kind": "Secret", "name": "one"}, {"kind": "ConfigMap", "name": "two"}]
    gitops.app(postBuild={"substitute": {"C": "004"}, "substituteFrom": references})
    gitops.deploy(objects.config_map("web", {"a": "${A}", "b": "${B}", "c": "${C}"})).ok()
    assert cluster.get("ConfigMap", "web", namespace)["data"] == {"a": "first", "b": "two\nlines\n", "c": "004"}


def test_a_missing_reference_fails_the_build_and_touches_nothing(cluster, gitops, namespace):
    hold(cluster, gitops, "ConfigMap", "vars", {"NAME": "one"})
    gitops.app(postBuild={"substituteFrom": [{"kind": "ConfigMap", "name": "vars"}]})
    gitops.deploy(objects.config_map("${NAME:=other}")).ok()
    cluster.delete("ConfigMap", "vars", gitops.state_namespace)
    report = gitops.sync()
    assert (report["ready"], report["reason"]) == (False, "BuildFailed")
    assert f"the ConfigMap {gitops.state_namespace}/vars does not exist" in report["message"]
    assert cluster.get("ConfigMap", "one", namespace)
    assert not cluster.get("ConfigMap", "other", namespace)


@pytest.mark.parametrize("kind", HOLDERS)
def test_the_next_sync_sees_each_change_and_otherwise_builds_and_writes_nothing(
    cluster, proxied, proxy, namespace, builds, kind
):
    def sync_gives(expected):
        proxied.sync().ok()
        assert cluster.get("ConfigMap", "web", namespace)["data"] == {"a": expected}
        assert builds == ["web"]
        builds.clear()
        proxy.clear()
        proxied.sync().ok()
        assert (builds, proxy.writes()) == ([], [])

    proxied.app(postBuild=optional(kind))
    proxied.repo.commit({"web.yaml": objects.config_map("web", {"a": "${A:=absent}"})})
    sync_gives("absent")
    for value in ("created", "changed"):
        hold(cluster, proxied, kind, "vars", {"A": value})
        sync_gives(value)
    cluster.delete(kind, "vars", proxied.state_namespace)
    sync_gives("absent")


@pytest.mark.parametrize("kind", HOLDERS)
def test_the_daemon_follows_each_change_at_once_and_only_for_its_readers(
    cluster, proxied, proxy, namespace, builds, kind
):
    def all_read(expected):
        return all(cluster.get("ConfigMap", name, namespace)["data"] == {"a": expected} for name in ("web", "api"))

    for name in ("web", "api", "other"):
        proxied.repo.commit({f"{name}/a.yaml": objects.config_map(name, {"a": "${A:=absent}"})})
        proxied.app(name, path=name, interval="1h", postBuild={} if name == "other" else optional(kind))
    daemon = proxied.daemon()
    for name in proxied.apps:
        daemon.ready(name)
    assert all_read("absent")
    builds.clear()
    for value in ("created", "changed"):
        hold(cluster, proxied, kind, "vars", {"A": value})
        eventually(lambda value=value: all_read(value))
    cluster.delete(kind, "vars", proxied.state_namespace)
    eventually(lambda: all_read("absent"))
    daemon.sync()
    assert sorted(builds) == ["api"] * 3 + ["web"] * 3
    builds.clear()
    proxy.clear()
    hold(cluster, proxied, kind, "unrelated", {"A": "other"})
    daemon.sync()
    assert (builds, [write.path for write in proxy.writes() if "/events" not in write.path]) == ([], [])


def test_the_daemon_recovers_when_a_required_reference_appears(cluster, gitops, namespace):
    gitops.app(retryInterval="1h", postBuild={"substituteFrom": [{"kind": "Secret", "name": "vars"}]})
    gitops.repo.commit({"web.yaml": objects.config_map("web", {"a": "${A}"})})
    daemon = gitops.daemon()
    eventually(lambda: daemon.app()["reason"] == "BuildFailed")
    hold(cluster, gitops, "Secret", "vars", {"A": "here"})
    daemon.ready()
    assert cluster.get("ConfigMap", "web", namespace)["data"] == {"a": "here"}


def test_the_clusters_definition_decides_for_a_custom_kind(cluster, gitops, namespace):
    fields = {"name": {"type": "string"}, "size": {"type": "integer"}}
    schema = {"type": "object", "properties": {"spec": {"type": "object", "properties": fields}}}
    definition = objects.crd("Gadget", f"{namespace}.example.com", schema=schema)
    cluster.create(definition)
    cluster.list(f"Gadget.{namespace}.example.com")
    gitops.app(postBuild={"substitute": {"SIZE": "3"}})
    gitops.deploy(objects.custom_resource(definition, "a", {"name": "${SIZE}", "size": "00${SIZE}"})).ok()
    assert cluster.get(f"Gadget.{namespace}.example.com", "a", namespace)["spec"] == {"name": "3", "size": 3}


def test_var_wins_over_the_app_and_needs_no_cluster(make_installation, repo, tmp_path):
    gitops = make_installation(tmp_path / "no-kubeconfig", repo)
    repo.commit({"web.yaml": objects.deployment("web", replicas="${SIZE}", image="${IMAGE:=none}")})
    for spec, image in (({}, "none"), ({"postBuild": {"substitute": {"SIZE": "1", "IMAGE": "app:2"}}}, "app:2")):
        gitops.app(**spec)
        ran = gitops.command(
            "build", "--var", "SIZE=2", "--var=SIZE=3", "--var=B=a=b", "--kube-version=v1.31.2", "-ojson"
        )
        assert ran.returncode == 0, ran.stderr
        assert json.loads(ran.stdout)["items"][0]["spec"] == objects.deployment("web", replicas=3, image=image)["spec"]


def workload():
    deployment = objects.deployment("web", replicas=0, annotations={"a": "x-${PIN}", "b": "${WORD:2:7}"})
    deployment["spec"]["revisionHistoryLimit"] = "${NUMBER}"
    deployment["spec"]["template"]["spec"]["containers"][0] |= {
        "args": ["--word=${WORD^^}", "${NO:=${WORD/a/_}}"],
        "env": [{"name": "WORD", "value": "${WORD}"}],
        "resources": {"limits": {"memory": "${MEMORY}"}},
    }
    return deployment


def test_a_secrets_values_are_shown_nowhere_in_any_form(cluster, gitops, namespace):
    first = {"WORD": "marzipanic", "PIN": "qzj", "NUMBER": "0x1E240", "MEMORY": "79872Mi"}
    second = {"WORD": "catamaranish", "PIN": "jzq", "NUMBER": "987654", "MEMORY": "80896Mi"}
    forms = [
        "rzipan",
        "tamaran",
        "x-qzj",
        "x-jzq",
        "0x1e240",
        "123456",
        "987654",
        "79872mi",
        "80896mi",
        '"78gi',
        '"79gi',
    ]
    shown = []

    def run(status, *arguments):
        ran = gitops.command(*arguments, "--log-level=debug")
        assert ran.returncode == status, ran.stdout + ran.stderr
        shown.append(ran.stdout + ran.stderr)
        return ran.stdout

    hold(cluster, gitops, "Secret", "vars", first)
    gitops.app(postBuild=optional("Secret"))
    gitops.deploy(objects.deployment("web", replicas=0)).ok()
    gitops.repo.commit({"manifests.yaml": workload()})
    assert "revisionHistoryLimit" in run(1, "plan", "-ojson")
    run(0, "sync", "-ojson")
    assert cluster.get("Deployment", "web", namespace)["spec"]["revisionHistoryLimit"] == 123456
    assert "revisionHistoryLimit" in run(0, "build", "-ojson")
    assert "--word=MARZIPANIC" in gitops.command("build", "--show-secrets").stdout
    hold(cluster, gitops, "Secret", "vars", second)
    shown += [json.dumps(gitops.plan()), json.dumps(gitops.sync().ok())]
    gitops.repo.commit({"manifests.yaml": objects.deployment("web", replicas=0, labels={"a": "${WORD^^}!"})})
    assert "Invalid value" in run(1, "sync", "-ojson")
    shown.append(json.dumps(gitops.deploy(objects.deployment("web", replicas="${WORD}"))))
    shown.append(json.dumps(gitops.deploy(objects.deployment("web", replicas=0)).ok()))
    shown.append(json.dumps([cluster.list("Event", where) for where in (namespace, gitops.state_namespace)]))
    forms += [base64.b64encode(values["WORD"].encode()).decode().lower() for values in (first, second)]
    leaks = [(form, text) for text in shown for form in forms if form in text.lower()]
    assert not leaks


def test_a_commonplace_value_from_a_secret_is_masked_in_its_own_field_only(cluster, gitops):
    hold(cluster, gitops, "Secret", "vars", {"COUNT": "2", "PAUSED": "yes"})
    gitops.app(postBuild=optional("Secret"))
    deployment = objects.deployment("web", replicas="${COUNT}", annotations={"a": "true", "b": "x${COUNT}"})
    deployment["spec"] |= {"paused": "${PAUSED}", "minReadySeconds": 2}
    gitops.repo.commit({"web.yaml": deployment})
    [shown] = json.loads(gitops.command("build", "-ojson").stdout)["items"]
    assert [shown["spec"][field] for field in ("replicas", "paused", "minReadySeconds")] == ["***", "***", 2]
    assert shown["metadata"]["annotations"] == {"a": "true", "b": "***"}


@pytest.mark.parametrize(("name", "complaint"), [("N", "put it in quotes"), ("a-b", "only letters, digits and '_'")])
def test_a_name_that_no_manifest_could_use_is_bad_configuration(make_installation, repo, tmp_path, name, complaint):
    gitops = make_installation(tmp_path / "no-kubeconfig", repo)
    gitops.app(postBuild={"substitute": {name: "1"}})
    with pytest.raises(ConfigError, match=complaint):
        gitops.loader().load()


@pytest.mark.parametrize(
    "manifest",
    [
        objects.config_map("x-${WORD}"),
        objects.config_map("web", namespace="${WORD,,}"),
        objects.config_map("web", {"${WORD}": "a"}),
        objects.secret("web", type="example.com/${WORD}"),
    ],
)
def test_a_secrets_value_is_refused_where_it_would_be_shown(cluster, gitops, manifest):
    hold(cluster, gitops, "Secret", "vars", {"WORD": "marzipanic"})
    gitops.app(postBuild=optional("Secret"))
    report = gitops.deploy(manifest)
    assert "a value from a Secret cannot go here" in report["message"]
    assert "marzipanic" not in json.dumps(report)


def test_kube_version_reaches_a_chart_and_variables_its_output(make_installation, repo, tmp_path, tools):
    tools.need("helm")
    gitops = make_installation(tmp_path / "no-kubeconfig", repo)
    template = objects.config_map("web", {"a": "${WHERE} {{ .Capabilities.KubeVersion.Minor }}"})
    repo.commit({"Chart.yaml": "apiVersion: v2\nname: web\nversion: 1.0.0\n", "templates/web.yaml": template})
    ran = gitops.command("build", "--kube-version=1.29", "--var=WHERE=eu", "-ojson")
    assert ran.returncode == 0, ran.stderr
    assert json.loads(ran.stdout)["items"][0]["data"] == {"a": "eu 29"}


def test_a_list_item_that_a_secret_named_is_not_named_when_it_goes(cluster, gitops):
    deployment = objects.deployment("web", replicas=0)
    deployment["spec"]["template"]["spec"]["containers"][0] |= {
        "env": [{"name": "${WORD}", "value": "a"}],
        "ports": [{"containerPort": "${PORT}"}],
    }
    hold(cluster, gitops, "Secret", "vars", {"WORD": "marzipanic", "PORT": "54329"})
    gitops.app(postBuild=optional("Secret"))
    gitops.deploy(deployment).ok()
    hold(cluster, gitops, "Secret", "vars", {"WORD": "catamaranish", "PORT": "54328"})
    changes = json.dumps(gitops.plan().row("web")["changes"])
    assert "containers[name=app].env[" in changes
    assert not [value for value in ("marzipanic", "catamaranish", "5432") if value in changes]
