"""A release's revisions and records: what counts as an upgrade, and what the real helm can do with them."""

import base64
import json
import random

import pytest
import yaml

from tests.helm.releases import chart_of, deploy, hook_job, records_in, rewrite_record, template, uids, value_of, when
from tests.support import objects
from tests.support.objects import config_map, deployment
from tests.support.proxy import RESET, Response
from tests.support.waiting import eventually

FACTS = config_map(
    "facts", {"at": "{{ .Release.Revision }} {{ .Release.IsUpgrade }}", "colour": "{{ .Values.colour }}"}
)
LOGIN = objects.manifest("v1", "Secret", "login", stringData={"password": "{{ randAlphaNum 20 }}"})
LOOKED_UP = """{{- $old := lookup "v1" "Secret" .Release.Namespace "login" }}
{{- if and .Release.IsUpgrade (not $old) }}{{ fail "the password is needed for an upgrade" }}{{ end }}
apiVersion: v1
kind: Secret
metadata: {name: login}
data: {password: {{ dig "data" "password" (randAlphaNum 20 | b64enc) $old }}}
"""


def facts(cluster, namespace):
    return cluster.get("ConfigMap", "facts", namespace)["data"]


def test_a_repair_a_restart_and_an_unrelated_commit_are_no_upgrade(gitops, cluster, namespace, release):
    deploy(gitops, chart_of(FACTS, hook_job("migrate", "pre-upgrade")), helm={"values": {"colour": "red"}})
    gitops.sync().ok()
    deploy(gitops, helm={"values": {"colour": "blue"}})
    gitops.sync().ok()
    ran, expected = uids(cluster, "Job", namespace), {"at": "2 true", "colour": "blue"}
    assert facts(cluster, namespace) == expected

    cluster.delete("ConfigMap", "facts", namespace)
    gitops.sync().ok()
    gitops.repo.commit({"README.md": "elsewhere", "app/README.md": "in the chart"})
    gitops.sync("web").ok()
    deploy(gitops, helm={"values": {"colour": "blue"}, "maxHistory": 3}, timeout="9m")
    gitops.daemon().ready()
    cluster.patch("ConfigMap", "facts", namespace, {"data": {"at": "edited"}})
    eventually(lambda: facts(cluster, namespace) == expected)
    assert (release.history(), uids(cluster, "Job", namespace)) == ([(1, "superseded"), (2, "deployed")], ran)


def test_a_change_of_values_that_renders_the_same_is_an_upgrade(gitops, release):
    deploy(gitops, chart_of(config_map("fixed")))
    gitops.sync().ok()
    deploy(gitops, helm={"values": {"unused": 1}})
    gitops.sync().ok()
    assert (release.history()[-1], release.json("get", "values")) == ((2, "deployed"), {"unused": 1})


def test_a_plan_shows_the_next_revision_and_writes_no_record(gitops, release):
    deploy(gitops, chart_of(FACTS))
    assert gitops.plan().actions == {"ConfigMap/facts": "created"}
    assert release.history() == []
    gitops.sync().ok()
    deploy(gitops, helm={"values": {"colour": "blue"}})
    assert "2 true" in json.dumps(gitops.plan().row("facts"))
    assert release.history() == [(1, "deployed")]


def test_the_manifest_on_record_has_the_patches_and_none_of_our_labels(gitops, release):
    deploy(gitops, chart_of(deployment("shop"), FACTS), images=[{"name": "app", "newTag": "patched"}])
    gitops.sync().ok()
    manifest = release.get("manifest")
    assert "app:patched" in manifest and "# Source: shop/templates/main.yaml" in manifest
    assert "gitopsd.dev" not in manifest


def test_helm_carries_on_after_we_leave(gitops, cluster, namespace, release):
    deploy(gitops, chart_of(FACTS, deployment("shop"), config_map("dropped")), helm={"values": {"colour": "red"}})
    gitops.sync().ok()
    gitops.repo.commit(chart_of(FACTS, deployment("shop")))
    release.upgrade(gitops.repo.path / "app", "--set=colour=green")
    assert facts(cluster, namespace) == {"at": "2 true", "colour": "green"}
    assert cluster.get("ConfigMap", "dropped", namespace) is None
    assert cluster.get("Deployment", "shop", namespace)["metadata"]["generation"] == 1
    release.run("rollback", "web", "1")
    assert facts(cluster, namespace)["colour"] == "red"


def test_history_is_trimmed_and_follows_the_storage_namespace(gitops, cluster, namespace):
    gitops.repo.commit(chart_of(FACTS))
    for colour in ("red", "green", "blue"):
        deploy(gitops, helm={"values": {"colour": colour}, "maxHistory": 2})
        gitops.sync().ok()
    assert records_in(cluster, namespace).keys() == {2, 3}
    storage = cluster.new_namespace()
    deploy(gitops, helm={"values": {"colour": "blue"}, "storageNamespace": storage})
    gitops.sync().ok()
    assert (records_in(cluster, namespace), records_in(cluster, storage).keys()) == ({}, {2, 3})
    assert facts(cluster, namespace)["at"] == "3 true"


def test_a_renamed_release_replaces_the_old_one(gitops, release):
    deploy(gitops, chart_of(config_map("{{ .Release.Name }}")))
    gitops.sync().ok()
    deploy(gitops, helm={"releaseName": "other"})
    assert gitops.sync().ok().actions == {"ConfigMap/other": "created", "ConfigMap/web": "pruned"}
    assert {name: row["revision"] for name, row in release.listed().items()} == {"other": "1"}


def test_a_second_app_cannot_take_a_release_that_is_in_use(gitops, release):
    deploy(gitops, chart_of(config_map("{{ .Values.name }}")), helm={"values": {"name": "first"}})
    gitops.sync().ok()
    deploy(gitops, name="second", helm={"releaseName": "web", "values": {"name": "second"}})
    report = gitops.sync("second")
    assert report["failed"] and "belongs to the App" in report["message"]
    assert release.history() == [(1, "deployed")]


def test_a_deleted_record_comes_back_and_one_of_helms_is_followed_by_ours(gitops, cluster, namespace, release):
    deploy(
        gitops, chart_of(config_map("facts", {"colour": "{{ .Values.colour }}"})), helm={"values": {"colour": "red"}}
    )
    gitops.sync().ok()
    cluster.delete("Secret", "sh.helm.release.v1.web.v1", namespace)
    gitops.sync("web").ok()
    assert release.history() == [(1, "deployed")]

    release.upgrade(gitops.repo.path / "app", "--set=colour=green")
    assert gitops.sync()["reason"] == "Contested"
    assert release.history()[-1] == (2, "deployed")
    gitops.sync("web").ok()
    assert (release.history()[-1], release.json("get", "values")) == ((3, "deployed"), {"colour": "red"})


def test_with_self_healing_off_a_revision_made_by_hand_stays_whole(gitops, cluster, namespace, release):
    colour = config_map("facts", {"colour": "{{ .Values.colour }}"})
    extra = {"templates/extra.yaml": when('eq .Values.colour "green"', config_map("extra"))}
    deploy(gitops, chart_of(colour, files=extra), helm={"values": {"colour": "red"}}, selfHeal=False)
    gitops.sync().ok()
    release.upgrade(gitops.repo.path / "app", "--set=colour=green")
    report = gitops.sync()
    assert not report["ready"] and "revision 2 of the Helm release" in report["notes"][0]
    assert release.history()[-1] == (2, "deployed") and cluster.get("ConfigMap", "extra", namespace)

    gitops.sync("web")
    assert gitops.sync("web").ok()["notes"] == []
    assert release.history()[-1] == (3, "deployed") and not cluster.get("ConfigMap", "extra", namespace)


def test_a_record_that_cannot_be_stored_stops_the_revision_before_any_write(gitops, cluster, namespace):
    deploy(gitops, chart_of(FACTS), helm={"storageNamespace": "no-such-namespace"})
    report = gitops.sync()
    assert report["failed"] and "records of the Helm release web" in report["message"]
    assert cluster.get("ConfigMap", "facts", namespace) is None


def test_a_chart_too_large_for_a_record_is_refused(gitops, cluster, namespace):
    noise = random.Random(1).randbytes(900_000)
    deploy(gitops, chart_of(FACTS, files={"noise.bin": noise}))
    assert "larger than the 1 MiB" in gitops.sync()["message"]
    assert cluster.get("ConfigMap", "facts", namespace) is None


def test_an_upgrade_cut_off_at_any_write_ends_as_one_revision(proxied, proxy, cluster, namespace, release):
    proxied.repo.commit(chart_of(FACTS, config_map("in-{{ .Values.colour }}")))
    deploy(proxied, helm={"values": {"colour": "c0"}, "maxHistory": 0})
    proxied.sync().ok()
    for allowed in range(1, 30):
        deploy(proxied, helm={"values": {"colour": f"c{allowed}"}, "maxHistory": 0})
        proxy.clear()
        proxy.before = lambda request, n=allowed: (
            Response(403) if request.is_write and len(proxy.writes()) > n else None
        )
        was_whole = proxied.sync()["ready"]
        assert not any(status.startswith("pending") for _, status in release.history())
        proxy.before = None
        proxied.sync().ok()
        assert release.history() == [*((n, "superseded") for n in range(1, allowed + 1)), (allowed + 1, "deployed")]
        assert facts(cluster, namespace) == {"at": f"{allowed + 1} true", "colour": f"c{allowed}"}
        if was_whole:
            break
    assert was_whole and allowed > 3


def test_a_record_whose_reply_is_lost_is_no_failure(proxied, proxy, release):
    def lose_the_reply(request, response):
        return RESET if request.is_write and "/secrets" in request.path and response.status < 300 else None

    deploy(proxied, chart_of(FACTS))
    proxied.sync().ok()
    deploy(proxied, helm={"values": {"colour": "blue"}})
    proxy.after = lose_the_reply
    proxied.sync().ok()
    assert release.history() == [(1, "superseded"), (2, "deployed")]


def test_a_release_that_helm_left_pending_is_upgraded(gitops, cluster, namespace, release):
    gitops.repo.commit(chart_of(FACTS))
    for colour in ("red", "green"):
        release.upgrade(gitops.repo.path / "app", f"--set=colour={colour}")
    first, second = records_in(cluster, namespace).values()
    for record, status in ((first, "deployed"), (second, "pending-upgrade")):
        rewrite_record(cluster, namespace, record | {"info": record["info"] | {"status": status}})
    deploy(gitops, helm={"values": {"colour": "green"}})
    gitops.sync().ok()
    assert release.history() == [(1, "superseded"), (2, "failed"), (3, "deployed")]


@pytest.mark.parametrize(
    "files", [chart_of(LOGIN), chart_of(files={"templates/main.yaml": LOOKED_UP})], ids=["random", "lookup"]
)
def test_a_deleted_generated_secret_comes_back_from_the_record(gitops, cluster, namespace, release, files):
    deploy(gitops, files)
    gitops.sync().ok()
    password = value_of(cluster, "login", namespace)
    for values in ({}, {"upgraded": True}):
        deploy(gitops, helm={"values": values})
        gitops.sync().ok()
        cluster.delete("Secret", "login", namespace)
        gitops.sync().ok()
        assert value_of(cluster, "login", namespace) == password
    assert len(release.history()) == 2


def test_a_rotated_password_is_the_one_on_record_and_in_the_notes(gitops, cluster, namespace, release):
    shared = '{{ $_ := set .Values "made" (.Values.made | default (randAlphaNum 20)) }}{{ .Values.made }}'
    login = objects.manifest("v1", "Secret", "login", stringData={"password": shared})
    deploy(gitops, chart_of(login, files={"templates/NOTES.txt": f"Log in with {shared}"}))
    daemon = gitops.daemon()
    daemon.ready()
    old = value_of(cluster, "login", namespace)
    assert daemon.request("POST", f"{daemon.path_of()}/rotate?object=Secret/login")[0] == 200
    new = eventually(lambda: (now := value_of(cluster, "login", namespace)) != old and now)
    eventually(lambda: new in release.get("notes"))
    cluster.delete("Secret", "login", namespace)
    assert eventually(lambda: value_of(cluster, "login", namespace)) == new
    assert release.history() == [(1, "deployed")]


def test_the_record_has_a_held_secret_as_it_is_until_that_is_approved(gitops, cluster, namespace):
    def on_record():
        manifest = yaml.safe_load(records_in(cluster, namespace)[2]["manifest"])
        return manifest.get("stringData") or {
            key: base64.b64decode(text).decode() for key, text in manifest["data"].items()
        }

    deploy(gitops, chart_of(LOGIN))
    gitops.sync().ok()
    old = value_of(cluster, "login", namespace)
    gitops.repo.commit(chart_of(LOGIN | {"stringData": {"token": "{{ randAlphaNum 30 }}"}}))
    assert gitops.sync().actions == {"Secret/login": "held"}
    assert on_record() == {"password": old}
    gitops.sync(approve_prune=True).ok()
    assert on_record() == {"token": value_of(cluster, "login", namespace, "token")}


def test_values_from_a_secret_are_stored_only_in_the_record_and_serve_a_rollback(gitops, cluster, namespace):
    def set_password(password):
        cluster.apply(
            objects.secret("input", {"values.yaml": f"password: {password}"}, namespace=gitops.state_namespace)
        )

    cluster.create(objects.namespace(gitops.state_namespace))
    set_password("first-password")
    login = objects.manifest("v1", "Secret", "login", stringData={"password": "{{ .Values.password }}"})
    deploy(gitops, chart_of(login), helm={"valuesFrom": [{"kind": "Secret", "name": "input"}]})
    daemon = gitops.daemon()
    daemon.ready()
    set_password("second-password")
    eventually(lambda: records_in(cluster, namespace)[2]["config"] == {"password": "second-password"})
    daemon.ready()

    status, reply = daemon.request("POST", f"{daemon.path_of()}/rollback")
    assert status == 200, reply
    eventually(lambda: records_in(cluster, namespace)[3]["config"] == {"password": "first-password"})
    assert value_of(cluster, "login", namespace) == "first-password"
    shown = [reply, daemon.app(), daemon.request("GET", f"{daemon.path_of()}/history"), cluster.list("Event")]
    assert "-password" not in json.dumps([shown, cluster.list("ConfigMap", gitops.state_namespace)])


def test_what_has_random_parts_is_recorded_in_helms_order_and_with_nothing_added(gitops, cluster, namespace):
    files = {
        "templates/a.yaml": template(hook_job("check-{{ randAlpha 6 | lower }}", "test")),
        "templates/b.yaml": template(hook_job("migrate", "pre-upgrade")),
    }
    deploy(gitops, chart_of(LOGIN, files=files))
    gitops.sync().ok()
    record = records_in(cluster, namespace)[1]
    assert [one["path"] for one in record["hooks"]] == ["shop/templates/a.yaml", "shop/templates/b.yaml"]
    assert record["hooks"][0].keys() == record["hooks"][1].keys()
    assert yaml.safe_load(record["manifest"])["metadata"] == {"name": "login"}
