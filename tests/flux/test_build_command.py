"""`build --flux`: all that a working copy's cluster directory leads to, with no cluster."""

import json
import socket
import subprocess
import sys

import pytest
import yaml

from tests.flux.scene import API_VERSIONS
from tests.support.objects import config_map, manifest
from tests.support.repo import write_files

CIPHERTEXT = "ENC[AES256_GCM,data:AAAA,iv:AAAA,tag:AAAA,type:str]"
FLEET = {"kind": "GitRepository", "name": "flux-system"}


def resource(kind, name, **spec):
    interval = {} if kind == "ArtifactGenerator" else {"interval": "1h"}
    return manifest(API_VERSIONS[kind], kind, name, namespace="flux-system", spec=interval | spec)


def kustomization(name, path, source=FLEET, **spec):
    return resource("Kustomization", name, path=path, sourceRef=source, prune=True, **spec)


def secret(name, **values):
    return manifest("v1", "Secret", name, namespace="flux-system", stringData=values)


def variables_from(*holders):
    return {"substituteFrom": [{"kind": kind, "name": name} for kind, name in holders]}


@pytest.fixture
def copy(tools, tmp_path):
    tools.need("kustomize", "helm")
    patch = [{"op": "add", "path": "/spec/targetNamespace", "value": "shop"}]
    apps = kustomization(
        "apps",
        "./prod",
        {"kind": "ExternalArtifact", "name": "apps"},
        postBuild=variables_from(("ConfigMap", "settings"), ("Secret", "hush")),
        patches=[{"patch": json.dumps(patch), "target": {"name": "web"}}],
    )
    artifacts = [{"name": "apps", "copy": [{"from": "@all/apps/**", "to": "@artifact/prod/"}]}]
    release = resource(
        "HelmRelease",
        "shop",
        chart={"spec": {"chart": "chart", "sourceRef": FLEET}},
        values={"login": "u:${PASSWORD}"},
        valuesFrom=[{"kind": "ConfigMap", "name": "values"}],
    )
    data = {"size": "{{ .Values.size }}", "login": "{{ .Values.login }}", "token": "{{ randAlphaNum 12 }}"}
    files = {
        "clusters/prod/apps.yaml": [
            apps,
            resource("ArtifactGenerator", "all", sources=[FLEET | {"alias": "all"}], artifacts=artifacts),
        ],
        "clusters/prod/settings.yaml": config_map("settings", {"SIZE": "large"}, namespace="flux-system"),
        "clusters/prod/hush.yaml": secret("hush", PASSWORD="very-hush-1234"),
        "apps/all.yaml": [kustomization("web", "./web"), release],
        "apps/values.yaml": config_map("values", {"values.yaml": "size: ${SIZE}"}, namespace="flux-system"),
        "web/map.yaml": config_map("web", {"a": "b"}),
        "chart/Chart.yaml": {"apiVersion": "v2", "name": "shop", "version": "1.0.0"},
        "chart/templates/map.yaml": config_map("shop", data),
    }
    write_files(tmp_path, files)
    return tmp_path


def build(copy, *arguments):
    argv = [sys.executable, "-m", "gitopsd", "build", "--flux", *arguments]
    return subprocess.run(argv, cwd=copy, capture_output=True, text=True, timeout=120)


def objects(done):
    found = yaml.safe_load_all(done.stdout)
    return {f"{body['metadata']['namespace']}/{body['kind']}/{body['metadata']['name']}": body for body in found}


def test_every_object_is_printed_in_order_through_patches_variables_and_charts(copy):
    done = build(copy, "clusters/prod")

    assert done.returncode == 0, done.stderr
    found = objects(done)
    assert list(found) == [
        "flux-system/ArtifactGenerator/all",
        *(f"flux-system/ConfigMap/{name}" for name in ("settings", "shop", "values")),
        "flux-system/HelmRelease/shop",
        *(f"flux-system/Kustomization/{name}" for name in ("apps", "web")),
        "flux-system/Secret/hush",
        "shop/ConfigMap/web",
    ]
    assert found["flux-system/ConfigMap/shop"]["data"] == {"size": "large", "login": "***", "token": "random"}
    assert found["shop/ConfigMap/web"]["metadata"]["labels"] == {
        "kustomize.toolkit.fluxcd.io/name": "web",
        "kustomize.toolkit.fluxcd.io/namespace": "flux-system",
    }
    assert "hush-1234" not in done.stdout + done.stderr

    [shop] = objects(build(copy, "hr/shop", "--show-secrets")).values()
    assert shop["data"]["login"] == "u:very-hush-1234"
    assert build(copy, "clusters/prod", "kustomization/shop").returncode == 2


def test_whatever_could_not_be_seen_is_named_and_the_rest_is_printed(copy):
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        url = f"http://127.0.0.1:{unused.getsockname()[1]}"
        remote = {"spec": {"chart": "db", "sourceRef": {"kind": "HelmRepository", "name": "charts"}}}
        others = [
            resource("GitRepository", "team", url=f"{url}/team.git"),
            kustomization("team", "./web", {"kind": "GitRepository", "name": "team"}),
            resource("HelmRepository", "charts", url=url),
            resource("HelmRelease", "db", chart=remote),
            resource("HelmRelease", "typo", chart=remote) | {"kind": "Helmrelease"},
            kustomization("dns", "./dns", postBuild=variables_from(("ConfigMap", "made-by-hand"))),
        ]
        files = {
            "clusters/prod/hush.yaml": secret("hush", PASSWORD=CIPHERTEXT) | {"sops": {"mac": CIPHERTEXT}},
            "clusters/prod/others.yaml": others,
            "dns/map.yaml": config_map("dns", {"zone": "${ZONE}"}, namespace="shop"),
        }
        write_files(copy, files)
        done = build(copy)

    assert done.returncode == 1
    problems = dict(json.loads(line)["event"].split(": ", 1) for line in done.stderr.splitlines() if '"error"' in line)
    assert "--local-source GitRepository/flux-system/team" in problems.pop("Kustomization/flux-system/team")
    assert url in problems.pop("HelmRelease/flux-system/db")
    assert "Helmrelease/flux-system/typo is not followed" in problems.pop(str(copy / "clusters/prod"))
    assert problems == {
        "Kustomization/flux-system/apps": (
            "HelmRelease/flux-system/shop keeps ${PASSWORD}, as Secret/flux-system/hush is encrypted"
        ),
        "Kustomization/flux-system/dns": (
            "ConfigMap/shop/dns keeps ${ZONE}, as ConfigMap/flux-system/made-by-hand is not in these files"
        ),
    }
    assert objects(done)["flux-system/ConfigMap/shop"]["data"]["login"] == "u:${PASSWORD}"

    assert [build(copy, name).returncode for name in ("ks/web", "hr/shop")] == [0, 1]
    given = build(copy, "ks/dns", "--var=ZONE=example.com")
    assert (given.returncode, objects(given)["shop/ConfigMap/dns"]["data"]) == (0, {"zone": "example.com"})
