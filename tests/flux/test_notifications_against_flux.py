"""Runs the same Alerts and Receivers under Flux's real controllers and under gitopsd. It needs GITOPSD_PEERS."""

import json
import re
from functools import partial
from urllib.parse import parse_qs

import pytest

from gitopsd.core.spec.notifier import FORGES
from tests.flux.notifying import TOKEN, add_alert, check_each_type_of_receiver, event, events, sources
from tests.helm.releases import chart_of
from tests.support import flux_controllers, objects
from tests.support.mock_receiver import Mock
from tests.support.waiting import eventually

NAMES = ("source-controller", "kustomize-controller", "helm-controller", "notification-controller")
pytestmark = pytest.mark.skipif(bool(why := flux_controllers.why_missing(NAMES)), reason=why)

# Flux sends telegram only to the public host, so that type is not here.
EXACT = (
    *("generic", "generic-hmac", "alertmanager", "github", "gitlab", "gitea", "githubdispatch"),
    *("grafana", "opsgenie", "pagerduty", "slack", "discord", "rocket", "msteams", "googlechat"),
)
IN_OUR_OWN_LAYOUT = ("matrix", "webex", "lark", "zulip")
HEADERS = ("Authorization", "Content-Type", "Gotk-Component", "Private-Token", "X-Team")
VARYING = {"timestamp", "startsAt", "when", "resourceVersion", "uid", "dedup_key", "reportingInstance"}


class Service(Mock):
    """Also answers the questions that Flux asks a forge before it writes."""

    def reply_to(self, request):
        if request.path.endswith("/version"):
            return 200, {}, b'{"version": "1.25.0"}'
        return 200, {"Content-Type": "application/json"}, b"[]" if request.method == "GET" else b"{}"


def comparable(value, keeps_text):
    """Leaves out times, ids, empty values and the order of lists, and masks the words of a build's error."""
    if isinstance(value, dict):
        items = ((key, item) for key, item in value.items() if item or item is False)
        kept = {key: "" if key in VARYING else comparable(item, keeps_text) for key, item in items}
        return {key: item for key, item in kept.items() if key not in ("contentMultiline", "links")}
    if isinstance(value, list):
        return sorted(
            (comparable(item, keeps_text) for item in value), key=lambda item: json.dumps(item, sort_keys=True)
        )
    if isinstance(value, str):
        return re.sub(r"[0-9.]+m?s, next run in .*|[^>]*\bgone\b[^<]*", "", value) if keeps_text else ""
    return value


def summary(kind, mock):
    found = set()
    for request in (one for one in mock.accepted if one.method != "GET"):
        body = parse_qs(request.body.decode()) if kind == "zulip" else request.json
        path = re.sub(r"(m.room.message/).*", r"\1", request.path)
        headers = [request.headers[name] for name in HEADERS], "X-Signature" in request.headers
        found.add(json.dumps([request.method, path, headers, comparable(body, kind in EXACT)], sort_keys=True))
    return sorted(found)


def without_failures(requests):
    """Flux 2.8 sends no failure to a forge, while 2.9 does."""
    return [request for request in requests if '"state": "fail' not in request]


def test_receivers_get_what_flux_sends_and_callers_what_it_answers(flux, tmp_path, request):
    flux.repo.commit(
        {"web/a.yaml": [flux.config_map("a")], "bad/kustomization.yaml": "resources: [gone.yaml]"}, "Open the shop"
    )
    mocks = {kind: Service().__enter__() for kind in (*EXACT, *IN_OUR_OWN_LAYOUT)}
    for kind, mock in mocks.items():
        request.addfinalizer(mock.__exit__)
        secret = {"token": TOKEN, "headers": "X-Team: shop"} | (
            {"username": "u", "password": "p"} if kind == "zulip" else {}
        )
        provider = {
            "type": kind,
            "address": f"{mock.url}/team/fleet",
            "channel": "ops/deploys" if kind == "zulip" else "ops",
        }
        add_alert(flux, kind, provider, secret, summary="prod", eventMetadata={"region": "eu"})
    flux.apply(flux.repository())

    def play():
        """One Kustomization succeeds, and one fails."""
        earlier = len(events(flux, "Kustomization"))
        flux.ready("GitRepository", "fleet")
        for name in ("web", "bad"):
            resource = flux.kustomization(name, deletionPolicy="Orphan")
            resource["metadata"]["annotations"] = {"event.toolkit.fluxcd.io/team": "shop"}
            flux.apply(resource)

        def distinct():
            found = events(flux, "Kustomization")[earlier:]
            return {str((one["type"], one["reason"], one["source"], one["metadata"]["annotations"])) for one in found}

        eventually(lambda: len(distinct()) == 3, 60)
        return distinct()

    with flux_controllers.FluxControllers(flux.cluster.kubeconfig, tmp_path, NAMES) as controllers:
        check_each_type_of_receiver(flux, f"http://{controllers.receiver_address}")
        their_events = play()
        counts = dict.fromkeys(mocks, 2) | dict.fromkeys((*FORGES, *IN_OUR_OWN_LAYOUT, "pagerduty"), 1)
        counts |= {"generic": 3, "generic-hmac": 3}
        eventually(lambda: all(len(summary(kind, mocks[kind])) >= count for kind, count in counts.items()), 60)
        for name in ("web", "bad"):
            flux.cluster.delete("Kustomization", name, flux.namespace)
        eventually(lambda: not flux.cluster.list("Kustomization"))
    theirs = {kind: summary(kind, mock) for kind, mock in mocks.items()}
    for mock in mocks.values():
        mock.accepted.clear()
    flux.cluster.delete("ConfigMap", "a", flux.namespace)

    check_each_type_of_receiver(flux, flux.daemon().url)
    assert play() == their_events

    def is_the_same(kind):
        ours = summary(kind, mocks[kind])
        assert without_failures(ours) == without_failures(theirs[kind]), kind
        return True

    for kind in mocks:
        eventually(partial(is_the_same, kind))


def test_a_switch_from_flux_tells_nothing(flux, tmp_path):
    flux.repo.commit(chart_of(objects.config_map("facts")) | {"web/a.yaml": [flux.config_map("a")]})
    chart = {"spec": {"chart": "./app", "sourceRef": {"kind": "GitRepository", "name": "fleet"}}}
    flux.apply(
        flux.repository(), flux.kustomization("web", wait=True), flux.resource("HelmRelease", "shop", chart=chart)
    )
    with flux_controllers.FluxControllers(flux.cluster.kubeconfig, tmp_path, NAMES):
        event(flux, "Kustomization", "web", "ReconciliationSucceeded")
        event(flux, "HelmRelease", "shop", "InstallSucceeded")
        # An Event comes before the status that goes with it.
        flux.ready("Kustomization", "web")
        flux.ready("HelmRelease", "shop")
    earlier = len(events(flux))
    with Mock() as mock:
        everything = sources("GitRepository", "HelmChart", "Kustomization", "HelmRelease")
        add_alert(flux, "hook", {"type": "generic", "address": mock.url}, eventSources=everything)
        daemon = flux.daemon()
        eventually(
            lambda: [app["ready"] for app in daemon.request("GET", "/api/v1/apps")[1]["apps"]] == [True, True], 60
        )
        flux.cli("reconcile", "helmrelease", "shop")
        flux.cli("reconcile", "kustomization", "web")
        eventually(lambda: mock.accepted and events(flux)[earlier:])
        assert [body["reason"] for body in mock.bodies] == ["ReconciliationSucceeded"]
        assert [one["reason"] for one in events(flux)[earlier:]] == ["ReconciliationSucceeded"]
