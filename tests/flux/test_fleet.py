"""A whole fleet in place: alone, and beside, after and before Flux's real controllers."""

import json

import pytest

from tests.flux.fleet import PASSWORD, Fleet
from tests.flux.test_switching import run_handback
from tests.helm.servers import Index
from tests.support.registry import OciRegistry
from tests.support.sops import AgeKey
from tests.support.waiting import eventually

_KINDS = ("Deployment", "ConfigMap", "Secret", "ServiceAccount", "RoleBinding", "Kustomization", "HelmRelease")


@pytest.fixture
def fleet(flux, tools, tmp_path):
    with OciRegistry(tmp_path / "registry", tools) as registry, Index() as index:
        yield Fleet(flux, registry, index, AgeKey(tools, tmp_path), tmp_path)


def contents(fleet):
    """What is deployed, less what the server and gitopsd add."""
    found = {}
    for kind in (*_KINDS, fleet.issuer_kind):
        for body in (one for namespace in fleet.namespaces for one in fleet.flux.cluster.list(kind, namespace)):
            metadata = body.pop("metadata")
            body.pop("status", None)
            if body.get("type") == "helm.sh/release.v1":
                body = {}
                metadata["labels"] = {"status": metadata["labels"]["status"]}
            marks = metadata.get("labels", {}) | metadata.get("annotations", {})
            body["marks"] = {
                key: value for key, value in marks.items() if not key.startswith(("gitopsd.dev/", "reconcile."))
            }
            found[kind, metadata["namespace"], metadata["name"]] = body
    return found


def pods(fleet):
    listed = (pod for namespace in fleet.namespaces for pod in fleet.flux.cluster.list("Pod", namespace))
    return {pod["metadata"]["name"]: pod["metadata"]["uid"] for pod in listed}


def shop_values(fleet):
    return json.loads(fleet.flux.get("ConfigMap", "shop", fleet.shop)["data"]["values"])


def all_synced(api, fleet, *, observing):
    def check():
        apps = api.request("GET", "/api/v1/apps")[1]["apps"]
        assert len(apps) == len(fleet.resources())
        for app in apps:
            assert app["reason"] == "Synced", app
            assert any("writes nothing" in note for note in app.get("notes", ())) == observing, app
        return apps

    return eventually(check, 90)


def change_arguments(fleet, arguments):
    commit = fleet.flux.repo.commit({"apps/staging/values.yaml": {"arguments": arguments}})
    fleet.flux.fetch("flux-system")
    eventually(lambda: shop_values(fleet)["arguments"] == arguments, 90)
    fleet.wait_until_ready(commit)
    return commit


def test_a_nested_fleet_runs_from_its_bootstrap_and_follows_a_commit(fleet):
    flux, commit = fleet.flux, fleet.publish()
    fleet.bootstrap()

    api = flux.daemon()

    fleet.wait_until_ready(commit)
    apps = all_synced(api, fleet, observing=False)
    assert PASSWORD not in json.dumps(apps)
    servers = [{"host": "db", "password": PASSWORD}]
    assert shop_values(fleet) == {"arguments": ["--verbose"], "host": "shop.staging.example.com", "servers": servers}
    assert flux.get(fleet.issuer_kind, "main", fleet.infra)["spec"] == {"server": "test"}
    assert flux.get("HelmRelease", "worker", fleet.shop)["spec"]["maxHistory"] == 3
    assert commit in flux.get("Kustomization", "apps")["status"]["lastAppliedOriginRevision"]
    table = flux.cli("get", "all", "--all-namespaces", "--no-header").stdout
    assert (
        "Unknown" not in table
        and not flux.cli("get", "all", "-A", "--status-selector=ready=false", "--no-header").stdout.strip()
    )
    assert f"Deployment/{fleet.shop}/worker" in flux.cli("tree", "kustomization", "flux-system").stdout
    assert "HelmRelease:" in flux.cli("trace", "deployment/shop", "-n", fleet.shop).stdout
    assert "OCIRepository:" in flux.cli("trace", "deployment/web", "-n", fleet.tenant).stdout
    assert "ReconciliationSucceeded" in eventually(lambda: flux.cli("events", "--for=Kustomization/tenants").stdout)
    diff = ("diff", "kustomization", "tenants", f"--path={flux.repo.path / 'tenants'}", "--progress-bar=false")
    assert flux.cli(*diff).stdout == ""

    change_arguments(fleet, ["--quiet"])

    generated = [one for one in flux.cluster.list("ConfigMap", fleet.shop) if "values" in one["metadata"]["name"]]
    assert len(generated) == 1
    sync = flux.repo.path / "tenants/sync.yaml"
    sync.write_text(
        sync.read_text().replace("v1\n", "v2\n").replace("io/v2\n", "io/v1\n").replace('"tag": "v1"', '"tag": "v2"')
    )
    assert "OCIRepository" in flux.cli(*diff, check=False).stdout


def test_switching_from_the_real_flux_and_back_restarts_no_pod(fleet, real_flux):
    flux, commit = fleet.flux, fleet.publish()
    fleet.bootstrap()
    with real_flux():
        fleet.wait_until_ready(commit)
        under_flux, running = contents(fleet), pods(fleet)
        api = flux.daemon()
        all_synced(api, fleet, observing=True)

    all_synced(api, fleet, observing=False)
    eventually(lambda: "gitopsd.dev/app" in flux.get("Deployment", "worker", fleet.shop)["metadata"]["labels"], 60)
    assert (contents(fleet), pods(fleet)) == (under_flux, running)

    commit = change_arguments(fleet, ["--quiet"])
    eventually(lambda: len(pods(fleet)) == len(running))
    under_us, running = contents(fleet), pods(fleet)
    api.stop()
    assert (done := run_handback(flux, "--all")).returncode == 0, done.stdout + done.stderr
    with real_flux():
        for kind, name, namespace in fleet.resources():
            flux.cli("reconcile", kind.lower(), name, "-n", namespace)
        assert (contents(fleet), pods(fleet)) == (under_us, running)

        change_arguments(fleet, [])
        assert "args" not in flux.get("Deployment", "shop", fleet.shop)["spec"]["template"]["spec"]["containers"][0]


def test_the_real_flux_finds_nothing_to_change_in_a_fleet_that_we_deployed(fleet, real_flux):
    flux, commit = fleet.flux, fleet.publish()
    fleet.bootstrap()
    api = flux.daemon()
    fleet.wait_until_ready(commit)
    under_us, running = contents(fleet), pods(fleet)
    assert run_handback(flux, "--all").returncode == 0

    with real_flux():
        for kind, name, namespace in fleet.resources():
            flux.cli("reconcile", kind.lower(), name, "-n", namespace)
        assert (contents(fleet), pods(fleet)) == (under_us, running)
        all_synced(api, fleet, observing=True)
