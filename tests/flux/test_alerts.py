import hmac
import subprocess
import time

import pytest

from gitopsd.daemon.controllers import reporting
from gitopsd.daemon.controllers import status as statuses
from gitopsd.daemon.flux.events import teller
from tests.flux.notifying import TOKEN, add_alert, add_receiver, call, event, events, path_of, sources
from tests.flux.test_switching import deployed_by_flux
from tests.helm.releases import chart_of, hook_job
from tests.support import objects
from tests.support.mock_receiver import Mock
from tests.support.waiting import eventually

REVISION = "kustomize.toolkit.fluxcd.io/revision"


@pytest.fixture
def mock():
    with Mock() as mock:
        yield mock


def commit(flux, files, message="Change the manifests"):
    flux.repo.commit(files, message)
    return flux.repo.git("rev-parse", "HEAD").strip()


def report(flux, daemon):
    return daemon.request("GET", f"/api/v1/apps/{flux.namespace}/web")[1]


def told(mock, path, count=1, **fields):
    """Waits for so many documents with these fields, and returns all that have them."""

    def found():
        bodies = [one.json for one in mock.at(path) if fields.items() <= one.json.items()]
        return bodies if len(bodies) >= count else None

    return eventually(found, 60)


def test_events_and_alerts_follow_a_kustomization_through_a_failure(flux, mock, monkeypatch):
    # Statuses are looked at all the time, and so also between the end of a reconcile and its report.
    monkeypatch.setattr(statuses, "_SWEEP_EVERY", 0)
    monkeypatch.setattr(statuses, "_IDLE", 0.02)
    monkeypatch.setattr(reporting, "log_transition", lambda *_: time.sleep(0.1))
    first = commit(flux, {"web/a.yaml": [flux.config_map("a"), flux.config_map("b")]}, "Open the shop, @everyone")
    everything = sources("Kustomization", "GitRepository")
    hook = {"type": "generic-hmac", "address": f"{mock.url}/hook"}
    add_alert(flux, "hook", hook, {"token": TOKEN, "headers": "X-Team: 7"}, eventSources=everything, summary="prod")
    hub = add_alert(flux, "hub", {"type": "github", "address": f"{mock.url}/team/fleet"}, {"token": "t"})
    expression = "event.metadata.env + '/' + event.involvedObject.name + '/' + provider.metadata.name"
    tea = {"type": "gitea", "address": f"{mock.url}/team/fleet", "commitStatusExpr": expression}
    add_alert(flux, "tea", tea, {"username": "git", "password": "p"})
    chat = {"type": "slack", "channel": "ops"}
    add_alert(flux, "chat", chat, {"address": f"{mock.url}/chat"}, eventSources=everything, exclusionList=["created$"])
    add_alert(flux, "errors", {"type": "alertmanager", "address": f"{mock.url}/am"}, eventSeverity="error")
    labelled = [{"kind": "Kustomization", "name": "*", "matchLabels": {"tier": "front"}}]
    add_alert(
        flux, "some", {"type": "generic", "address": f"{mock.url}/some"}, eventSources=labelled, inclusionList=["/b "]
    )
    unlabelled = [{"kind": "Kustomization", "name": "*", "matchLabels": {"tier": "back"}}]
    add_alert(flux, "none", {"type": "generic", "address": f"{mock.url}/none"}, eventSources=unlabelled)
    web = flux.kustomization("web")
    web["metadata"] |= {"labels": {"tier": "front"}, "annotations": {"event.toolkit.fluxcd.io/env": "eu"}}
    flux.apply(flux.repository(), web)
    daemon = flux.daemon()

    succeeded = event(flux, "Kustomization", "web", "ReconciliationSucceeded")
    assert (succeeded["type"], succeeded["source"]["component"]) == ("Normal", "kustomize-controller")
    assert succeeded["metadata"]["annotations"][REVISION] == f"main@sha1:{first}"
    assert succeeded["involvedObject"]["uid"] == flux.get("Kustomization", "web")["metadata"]["uid"]
    created = f"ConfigMap/{flux.namespace}/a created\nConfigMap/{flux.namespace}/b created"
    assert event(flux, "Kustomization", "web", "Progressing")["message"] == created
    assert event(flux, "GitRepository", "fleet", "NewArtifact")["source"]["component"] == "source-controller"
    shown = flux.cli("events", "--for=Kustomization/web").stdout
    assert all(words in shown for words in ("ReconciliationSucceeded", "commit 'Open the shop", "/b created"))
    [document] = told(mock, "/hook", reason="Progressing")
    assert document["metadata"] == {"env": "eu", "summary": "prod", "revision": f"main@sha1:{first}"}
    request = mock.at("/hook")[0]
    assert request.headers["X-Signature"] == "sha256=" + hmac.digest(TOKEN.encode(), request.body, "sha256").hex()
    assert (request.headers["X-Team"], request.headers["Gotk-Component"]) == ("7", request.json["reportingController"])

    def push(files):
        pushed = commit(flux, files)
        flux.fetch()
        return pushed

    unrelated = push({"README.md": "Words"})
    told(mock, f"/api/v3/repos/team/fleet/statuses/{unrelated}")
    broken = push({"web/a.yaml": "kind: ["})
    assert event(flux, "Kustomization", "web", "BuildFailed")["type"] == "Warning"
    flux.request("Kustomization", "web")
    eventually(lambda: "lastHandledReconcileAt" in flux.get("Kustomization", "web")["status"])
    mended = push({"web/a.yaml": [flux.config_map("a")]})
    verdicts = [(first, "success"), (unrelated, "success"), (broken, "failure"), (mended, "success")]
    default_name = f"kustomization/web/{hub['metadata']['uid'][:8]}"
    for api, name in (("/api/v3/", default_name), ("/api/v1/", "eu/web/tea")):
        told(mock, api, 4, context=name)
        assert [(one.path.rpartition("/")[2], one.json["state"]) for one in mock.at(api)] == verdicts
    assert [one["message"] for one in told(mock, "/some", 2)] == [created, f"ConfigMap/{flux.namespace}/b deleted"]
    [[alert]] = [one.json for one in mock.at("/am")]
    assert (alert["labels"]["alertname"], alert["labels"]["env"]) == ("FluxKustomizationBuildfailed", "eu")
    texts = [one["attachments"][0]["text"] for one in told(mock, "/chat", 6, channel="ops")]
    assert not any("created" in text or "@everyone" in text or "Reconciliation finished" in text for text in texts)
    eventually(lambda: len(events(flux, "Kustomization")) == 5)
    reasons = [one["reason"] for one in events(flux, "Kustomization")]
    assert reasons == [
        "Progressing",
        "ReconciliationSucceeded",
        "BuildFailed",
        "Progressing",
        "ReconciliationSucceeded",
    ]
    assert not mock.at("/none")

    # A new daemon tells nothing of what is ready already.
    told(mock, "/hook", 3, reason="ReconciliationSucceeded")
    daemon.stop()
    earlier, sent = events(flux), len(mock.at("/hook"))
    daemon = flux.daemon()
    eventually(lambda: report(flux, daemon).get("ready"))
    flux.cli("delete", "kustomization", "web", "--silent")
    eventually(lambda: len(events(flux)) > len(earlier) and len(mock.at("/hook")) > sent)
    deleted = [f"ConfigMap/{flux.namespace}/a deleted"]
    assert [one["message"] for one in events(flux)[len(earlier) :]] == deleted
    assert [one.json["message"] for one in mock.at("/hook")[sent:]] == deleted
    assert not events(flux, "App")


def test_nothing_is_sent_in_the_shadow_and_the_cli_manages_alerts_afterwards(flux, mock):
    commit(flux, {"web/a.yaml": "kind: ["})
    flux.apply(
        flux.repository(), flux.kustomization("web"), objects.secret("hook", {"token": TOKEN}, namespace=flux.namespace)
    )
    add_receiver(flux, "ci", "generic")
    flux.cli("create", "alert-provider", "hook", "--type=generic", f"--address={mock.url}/hook")
    flux.cli("create", "alert", "hook", "--provider-ref=hook", "--event-source=Kustomization/web")
    add_alert(flux, "nats", {"type": "nats", "address": f"{mock.url}/nats"})
    add_alert(flux, "lost", {"type": "generic", "secretRef": {"name": "absent"}})
    far = [{"kind": "Kustomization", "name": "*", "namespace": "default"}]
    add_alert(flux, "far", {"type": "generic", "address": f"{mock.url}/far"}, eventSources=far)
    shadow = flux.daemon(shadow=True)
    eventually(lambda: report(flux, shadow).get("reason") in ("InvalidYaml", "BuildFailed"))
    assert call(shadow.url + path_of(flux, "ci")) == 503
    shadow.stop()
    assert (events(flux), mock.attempts) == ([], [])

    daemon = flux.daemon(flux_flags=("--no-cross-namespace-refs",))
    told(mock, "/hook", reason="BuildFailed", severity="error")
    assert "no Secret" in event(flux, "Alert", "lost", "NotificationDispatchFailed")["message"]
    assert "cross-namespace" in event(flux, "Alert", "far", "InvalidConfig")["message"]
    for kind in ("Alert", "Provider"):
        refusal = event(flux, kind, "nats", "InvalidConfig")
        assert (refusal["type"], "spec.type" in refusal["message"]) == ("Warning", True)
    status = [*flux.installation.program, "status", f"--server={daemon.url}"]
    assert "cannot send to type" in " ".join(subprocess.run(status, capture_output=True, text=True).stdout.split())
    assert all("hook" in flux.cli("get", kind).stdout for kind in ("alerts", "alert-providers"))

    def deploy(value):
        commit(flux, {"web/a.yaml": [flux.config_map(value)]})
        flux.fetch()
        eventually(lambda: any(f"/{value} created" in one["message"] for one in events(flux, "Kustomization")))

    for kind in ("alert", "alert-provider"):
        flux.cli("suspend", kind, "hook")
        deploy(f"unseen-{kind}")
        flux.cli("resume", kind, "hook")
    deploy("seen")
    told(mock, "/hook", message=f"ConfigMap/{flux.namespace}/seen created")
    assert not any("unseen" in one.json["message"] and "created" in one.json["message"] for one in mock.at("/hook"))
    for kind in ("alert", "alert-provider"):
        flux.cli("delete", kind, "hook", "--silent")
    assert (flux.get("Alert", "hook"), flux.get("Provider", "hook")) == (None, None)


def test_a_release_tells_each_action_and_a_takeover_no_change(flux, mock):
    check = hook_job("check", "post-upgrade", image="app:{{ .Values.check }}")
    kept = flux.config_map("kept")
    commit(flux, chart_of(objects.config_map("facts", {"colour": "red"}), check) | {"old/kept.yaml": kept})
    add_alert(flux, "hook", {"type": "generic", "address": f"{mock.url}/hook"}, eventSources=sources("HelmRelease"))
    chart = {"spec": {"chart": "./app", "sourceRef": {"kind": "GitRepository", "name": "fleet"}}}
    spec = {"upgrade": {"remediation": {"remediateLastFailure": True}}, "driftDetection": {"mode": "enabled"}}
    flux.apply(flux.repository(), flux.resource("HelmRelease", "web", chart=chart, values={"check": "1"}, **spec))
    deployed_by_flux(flux, "old", kept)
    flux.daemon()

    installed = event(flux, "HelmRelease", "web", "InstallSucceeded")
    assert installed["source"]["component"] == "helm-controller"
    assert installed["metadata"]["annotations"]["helm.toolkit.fluxcd.io/revision"] == "1.0.0"
    flux.cluster.patch("ConfigMap", "facts", flux.namespace, {"data": {"colour": "blue"}})
    assert "/facts configured" in event(flux, "HelmRelease", "web", "DriftCorrected")["message"]
    for value, last in (("crash", "RollbackSucceeded"), ("2", "UpgradeSucceeded")):
        flux.cluster.patch("HelmRelease", "web", flux.namespace, {"spec": {"values": {"check": value}}})
        event(flux, "HelmRelease", "web", last)
    flux.cluster.delete("HelmRelease", "web", flux.namespace)
    told(mock, "/hook", reason="UninstallSucceeded")
    assert [(one["reason"], one["severity"]) for one in mock.bodies] == [
        *(("InstallSucceeded", "info"), ("DriftDetected", "error"), ("DriftCorrected", "info")),
        *(("UpgradeFailed", "error"), ("RollbackSucceeded", "info"), ("UpgradeSucceeded", "info")),
        ("UninstallSucceeded", "info"),
    ]
    assert "token" not in mock.bodies[0]["metadata"]
    assert "gitopsd.dev/app" in flux.get("ConfigMap", "kept")["metadata"]["labels"]
    assert [one["reason"] for one in events(flux, "Kustomization")] == ["ReconciliationSucceeded"]


def test_only_the_source_tells_of_an_outage_and_repeats_it(flux, mock, monkeypatch):
    monkeypatch.setattr(teller, "SOONEST_REPEAT", 0)
    commit(flux, {"web/a.yaml": [flux.config_map("a")]})
    add_alert(
        flux, "hook", {"type": "generic", "address": mock.url}, eventSources=sources("Kustomization", "GitRepository")
    )
    flux.apply(flux.repository(interval="1s"), flux.kustomization("web"))
    flux.daemon()
    told(mock, "/", reason="ReconciliationSucceeded")

    def failures():
        flux.fetch()
        return [body["involvedObject"]["kind"] for body in mock.bodies if body["severity"] == "error"]

    flux.git.login = ("someone", "else")
    eventually(lambda: len(failures()) >= 2)
    flux.git.login = None
    told(mock, "/", reason="Succeeded")
    assert set(failures()) == {"GitRepository"}
