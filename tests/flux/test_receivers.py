import contextlib
import json

import pytest

from gitopsd.config.flux.in_place import InPlace
from gitopsd.config.flux.installation import Flags
from gitopsd.config.resources import Declared
from gitopsd.core.errors import GitopsdError
from gitopsd.core.objects.identity import Key
from gitopsd.core.spec.receiver import webhook_path
from gitopsd.core.spec.settings import Settings
from gitopsd.daemon.flux.receivers import Receivers
from gitopsd.daemon.queue import debounce
from gitopsd.runtime.services import connect
from gitopsd.web.hooks.receivers import LARGEST_BODY
from tests.flux.notifying import TOKEN, add_receiver, call, check_each_type_of_receiver, event, events, path_of
from tests.flux.scene import condition
from tests.support import objects
from tests.support.proxy import FaultProxy, Response
from tests.support.waiting import eventually


def requested(flux, kind, name, namespace=None):
    return flux.get(kind, name, namespace)["metadata"].get("annotations", {}).get("reconcile.fluxcd.io/requestedAt")


def add_image(flux, name, namespace=None, **labels):
    metadata = {"namespace": namespace or flux.namespace, "labels": labels}
    spec = {"image": f"registry.invalid/{name}", "interval": "1h"}
    flux.apply(objects.manifest("image.toolkit.fluxcd.io/v1", "ImageRepository", name, spec=spec, **metadata))


def test_a_receiver_keeps_its_path_and_follows_the_cli_and_its_token(flux):
    flux.repo.commit({"a.yaml": [flux.config_map("a")]})
    # The CLI's Receiver has a source of its own, so that its call does not wait for the end of the others' burst.
    flux.apply(flux.repository(), flux.repository("own"))
    daemon = flux.installation.daemon_process("--flux", "--no-leader-election", "--log-level=debug")
    check_each_type_of_receiver(flux, daemon.url)

    created = flux.cli(
        "create", "receiver", "ci", "--type=generic", "--secret-ref=hook", "--resource=GitRepository/own"
    )
    path = path_of(flux, "ci")
    assert path in created.stderr
    assert path in flux.cli("get", "receivers").stdout
    flux.repo.commit({"a.yaml": [flux.config_map("b")]})
    assert call(daemon.url + path, None, method="GET") == 200
    flux.ready("GitRepository", "own", revision=flux.repo.git("rev-parse", "HEAD").strip())
    flux.cli("reconcile", "receiver", "ci")
    flux.cli("suspend", "receiver", "ci")
    eventually(lambda: call(daemon.url + path) == 503)
    flux.cli("resume", "receiver", "ci")
    assert call(daemon.url + path) == 200
    assert call(daemon.url + path, None, {"Content-Length": str(LARGEST_BODY + 1)}) == 413

    flux.apply(objects.secret("hook", {"token": "rotated"}, namespace=flux.namespace))
    rotated = path_of(flux, "ci", "rotated")
    eventually(lambda: flux.get("Receiver", "ci")["status"]["webhookPath"] == rotated)
    assert (call(daemon.url + path), call(daemon.url + rotated)) == (404, 200)
    flux.cli("delete", "receiver", "ci", "--silent")
    eventually(lambda: call(daemon.url + rotated) == 404)
    flux.cluster.delete("Secret", "hook", flux.namespace)
    assert "hook" in flux.fails("Receiver", "generic", reason="TokenNotFound")["message"]
    assert "webhookPath" not in flux.get("Receiver", "generic")["status"]
    event(flux, "Receiver", "generic", "TokenNotFound")

    shown = json.dumps([daemon.log(), events(flux)]) + str(daemon.request("GET", "/metrics"))
    assert "webhook received" in shown
    assert not any(secret in shown for secret in (TOKEN, path[6:], rotated[6:], path_of(flux, "github")[6:]))


def test_a_standby_annotates_what_a_receiver_selects_and_nothing_else(flux, monkeypatch):
    monkeypatch.setattr(debounce, "QUIET", 0.5)
    elsewhere = flux.cluster.new_namespace()
    for name, team in (("shop", "a"), ("cart", "a"), ("shop-b", "b")):
        add_image(flux, name, team=team)
    add_image(flux, "far", elsewhere)
    flux.apply(objects.secret("hook", {"token": TOKEN}, namespace=flux.namespace))
    labelled = {"kind": "ImageRepository", "name": "*", "matchLabels": {"team": "a"}}
    filter_ = "res.metadata.name.startsWith(req.tag.split('/').last().value().split(':').first().value())"
    add_receiver(flux, "images", "generic", [labelled], resourceFilter=filter_)
    far, near = (
        {"kind": "ImageRepository", **it} for it in ({"name": "far", "namespace": elsewhere}, {"name": "shop-b"})
    )
    add_receiver(flux, "wide", "generic", [far, near])
    add_receiver(flux, "google", "gcr")
    add_receiver(flux, "odd", "generic", [{"apiVersion": "v1", "kind": "Bucket", "name": "a"}])
    add_receiver(flux, "typo", "generic", resourceFilter="req.tag ==")
    settings = {"leader_election": True, "flux_flags": ("--no-cross-namespace-refs",)}
    flux.daemon(**settings)
    flux.ready("Receiver", "images")
    standby = flux.daemon(**settings)
    url, push = standby.url + path_of(flux, "images"), b'{"tag": "registry.invalid/shop:1"}'
    eventually(lambda: call(url, push) == 200)
    first = requested(flux, "ImageRepository", "shop")
    assert first
    assert not any(requested(flux, "ImageRepository", name) for name in ("cart", "shop-b"))
    assert call(url, push) == 200
    eventually(lambda: requested(flux, "ImageRepository", "shop") != first)
    assert call(url, b"{}") == 500

    assert call(standby.url + path_of(flux, "wide")) == 500
    assert requested(flux, "ImageRepository", "shop-b")
    assert not requested(flux, "ImageRepository", "far", elsewhere)
    for name, said in (("google", "type gcr"), ("odd", "spec.resources[0]"), ("typo", "spec.resourceFilter")):
        assert said in flux.fails("Receiver", name)["message"].replace("'", "")
        assert condition(flux.get("Receiver", name), "Stalled")["status"] == "True"
        assert call(standby.url + path_of(flux, name)) == 404


def test_a_token_that_cannot_be_read_holds_up_no_other_receiver(flux_cluster, tmp_path):
    namespace, resources = flux_cluster.new_namespace(), {}
    for name in ("closed", "open"):
        flux_cluster.apply(objects.secret(name, {"token": TOKEN}, namespace=namespace))
        spec = {"type": "generic", "secretRef": {"name": name}, "resources": []}
        resources["Receiver", Key(namespace, name)] = Declared(name, 1, "", {}, {}, spec)
    with FaultProxy(flux_cluster) as proxy:
        proxy.before = lambda request: Response(403) if request.path.endswith("/secrets/closed") else None
        home = connect(Settings(namespace, tmp_path, str(proxy.kubeconfig)))
        with contextlib.closing(Receivers(home, 60)) as receivers:
            receivers.reconfigure(InPlace().listing(resources, Flags()), Flags())
            assert receivers.at(webhook_path(Key(namespace, "open"), TOKEN.encode()))[0].name == "open"
            with pytest.raises(GitopsdError, match="injected"):
                receivers.at(webhook_path(Key(namespace, "closed"), TOKEN.encode()))
