"""SOPS and variables from Secrets, as kustomize-controller has them."""

import base64
import json

import pytest
import yaml

from tests.flux.test_kustomization_builds import controller
from tests.support import objects
from tests.support.file_server import FileServer
from tests.support.sops import ONLY_DATA, AgeKey, encrypt
from tests.support.waiting import eventually


@pytest.fixture
def key(tools, tmp_path):
    tools.need("kustomize")
    return AgeKey(tools, tmp_path)


def secret_text(name, namespace=None, **data):
    return yaml.safe_dump(objects.manifest("v1", "Secret", name, namespace=namespace, stringData=data))


def data_of(secret):
    return {name: base64.b64decode(value).decode() for name, value in secret["data"].items()}


def decrypting(secret=None):
    return {"decryption": {"provider": "sops"} | ({"secretRef": {"name": secret}} if secret else {})}


def encrypted_files(key):
    """A path `web` with each kind of file that Flux decrypts, and some that it leaves."""
    edited = key.encrypt("a.yaml", secret_text("old-name", password="in-a-manifest"), *ONLY_DATA)
    pasted = key.encrypt("a.yaml", "token: in-a-value\n")
    exempt = objects.secret(
        "exempt", {"a.yaml": pasted}, annotations={"kustomize.toolkit.fluxcd.io/decrypt": "disabled"}
    )
    return {
        "web/.sops.yaml": "creation_rules: [{age: nobody}]\n",
        "web/edited.yaml": edited.replace("old-name", "edited"),
        "web/pasted.yaml": [objects.secret("pasted", {"a.yaml": pasted}), exempt],
        "web/generated/kustomization.yaml": {
            "resources": ["plain.yaml"],
            "components": ["../../part"],
            "secretGenerator": [{"name": "generated", "envs": ["a.env"], "files": ["a.json", "a.bin", "a.yaml"]}],
            "configMapGenerator": [
                {"name": "ciphertext", "files": ["a.ini"], "options": {"disableNameSuffixHash": True}}
            ],
            "patches": [{"path": "patch.yaml"}],
        },
        "web/generated/a.env": key.encrypt("a.env", "USER=in-an-env-file\n"),
        "web/generated/a.json": key.encrypt("a.json", '{"z": "in-json", "a": [1]}'),
        "web/generated/a.bin": key.encrypt("a.bin", "in-a-binary-file"),
        "web/generated/a.yaml": key.encrypt("a.yaml", "# note\nlist:\n- in-yaml\n"),
        "web/generated/a.ini": key.encrypt("a.ini", "[a]\nb = for-the-pod-to-decrypt\n"),
        "web/generated/plain.yaml": secret_text("patched", user="plain"),
        "web/generated/patch.yaml": key.encrypt("a.yaml", secret_text("patched", added="in-a-patch"), *ONLY_DATA),
        "part/kustomization.yaml": {
            "apiVersion": "kustomize.config.k8s.io/v1alpha1",
            "kind": "Component",
            "resources": ["a.yaml"],
        },
        "part/a.yaml": key.encrypt("a.yaml", secret_text("part", host="in-a-component.${DOMAIN}"), *ONLY_DATA),
        "web/named.yaml": objects.config_map("${DOMAIN/./-}-tls", {"url": "https://${DOMAIN}", "pin": "${PIN}"}),
    }


def apply_encrypted(flux, key):
    variables = {"DOMAIN": "private.example\n", "PIN": "'in-quotes' # a note"}
    references = [{"kind": "Secret", "name": "variables"}, {"kind": "ConfigMap", "name": "none", "optional": True}]
    flux.repo.commit(encrypted_files(key))
    flux.apply(
        objects.secret("keys", {"any-name.agekey": key.private, "README": "other"}, namespace=flux.namespace),
        objects.secret("variables", variables, namespace=flux.namespace),
        flux.repository(),
        flux.kustomization(
            "web", targetNamespace=flux.namespace, postBuild={"substituteFrom": references}, **decrypting("keys")
        ),
    )


def test_what_flux_decrypts_is_decrypted_and_no_value_is_shown(flux, key):
    apply_encrypted(flux, key)
    api = flux.daemon()
    flux.ready("Kustomization", "web")

    secrets = {one["metadata"]["name"]: data_of(one) for one in flux.cluster.list("Secret", flux.namespace)}
    [generated] = [data for name, data in secrets.items() if name.startswith("generated-")]
    assert secrets["edited"] == {"password": "in-a-manifest"}
    assert secrets["pasted"] == {"a.yaml": "token: in-a-value\n"}
    assert secrets["patched"] == {"user": "plain", "added": "in-a-patch"}
    assert secrets["part"] == {"host": "in-a-component.private.example"}
    assert (generated["USER"], generated["a.bin"]) == ("in-an-env-file", "in-a-binary-file")
    assert json.loads(generated["a.json"]) == {"z": "in-json", "a": [1]} and "in-yaml" in generated["a.yaml"]
    assert "ENC[" in secrets["exempt"]["a.yaml"] and "ENC[" in flux.get("ConfigMap", "ciphertext")["data"]["a.ini"]
    assert flux.get("ConfigMap", "private-example-tls")["data"] == {
        "url": "https://private.example",
        "pin": "in-quotes",
    }

    flux.cli("suspend", "kustomization", "web")
    eventually(lambda: flux.get("Kustomization", "web")["status"]["observedGeneration"] == 2)
    flux.cluster.patch("ConfigMap", "private-example-tls", flux.namespace, {"data": {"url": "a", "pin": "b"}})
    status, plan = api.request("GET", f"/api/v1/apps/{flux.namespace}/web/plan")
    assert status == 200 and ".data.pin" in json.dumps(plan)
    assert "private.example" not in json.dumps(plan) and "in-quotes" not in json.dumps(plan)


def test_without_a_secret_of_its_own_it_gets_the_controller_s_and_a_tenant_never_the_daemon_s(flux, key, monkeypatch):
    monkeypatch.setenv("SOPS_AGE_KEY", key.private)
    definition = objects.crd("Sealed", f"{flux.namespace}.example.com")
    sealed = objects.custom_resource(definition, "a", namespace=flux.namespace)
    secret = key.encrypt("a.yaml", secret_text("a", flux.namespace, password="decrypted"), *ONLY_DATA)
    for_an_operator = key.encrypt("a.yaml", yaml.safe_dump(sealed), "--encrypted-regex", "^spec$")
    own = key.encrypt("a.yaml", secret_text("own", flux.namespace, password="decrypted"), *ONLY_DATA)
    flux.repo.commit(
        {"own/a.yaml": own, "web/a.yaml": secret, "operator/a.yaml": for_an_operator, "operator/crd.yaml": definition}
    )
    flux.apply(
        objects.secret(flux.namespace, {"age.agekey": key.private}, namespace="flux-system"),
        flux.repository(),
        flux.kustomization("tenant", "web", serviceAccountName="default", **decrypting()),
        flux.kustomization("own", **decrypting()),
        flux.kustomization("elsewhere", "web", **decrypting(flux.namespace)),
        flux.kustomization("undecrypted", "web"),
        flux.kustomization("operator"),
    )
    flux.daemon()

    assert "needs a secretRef" in flux.fails("Kustomization", "tenant", reason="BuildFailed")["message"]
    flux.ready("Kustomization", "own")
    assert f"{flux.namespace}/{flux.namespace} does not exist" in flux.fails("Kustomization", "elsewhere")["message"]
    assert "has no `decryption`" in flux.fails("Kustomization", "undecrypted")["message"]
    flux.ready("Kustomization", "operator")
    assert flux.get("Sealed", "a")["spec"]["size"].startswith("ENC[")
    assert flux.get("Secret", "a") is None

    account = f"--serviceaccount={flux.namespace}:default"
    flux.cluster.kubectl(
        "create", "rolebinding", "tenant", "--clusterrole=cluster-admin", account, "-n", flux.namespace
    )
    flux.apply(controller(f"--sops-age-secret={flux.namespace}"))
    assert data_of(eventually(lambda: flux.get("Secret", "a"))) == {"password": "decrypted"}


def _transit(handler):
    """Answers as Vault's transit engine, for the token `right`, with a cipher that changes nothing."""
    given = json.loads(handler.rfile.read(int(handler.headers["Content-Length"])))
    data = {"ciphertext": given["plaintext"]} if "plaintext" in given else {"plaintext": given["ciphertext"]}
    handler.send_response(200 if handler.headers["X-Vault-Token"] == "right" else 403)
    handler.end_headers()
    handler.wfile.write(json.dumps({"data": data}).encode())


@pytest.fixture
def vault():
    with FileServer() as server:
        server.files |= {f"/v1/sops/{verb}/a": _transit for verb in ("encrypt", "decrypt")}
        yield server


def test_vault_is_asked_only_with_the_token_in_the_secret(flux, key, vault, monkeypatch):
    monkeypatch.setenv("VAULT_TOKEN", "right")
    options = ("--hc-vault-transit", f"{vault.url}/v1/sops/keys/a", *ONLY_DATA)
    flux.repo.commit(
        {"web/a.yaml": encrypt(key.directory, "a.yaml", secret_text("a", flux.namespace, a="b"), *options)}
    )
    vault.requests.clear()
    keys = objects.secret("keys", {"a.agekey": key.private}, namespace=flux.namespace)
    flux.apply(keys, flux.repository(), flux.kustomization("web", **decrypting("keys")))
    flux.daemon()
    assert "cannot be decrypted" in flux.fails("Kustomization", "web")["message"]
    assert not vault.requests

    flux.apply(objects.secret("keys", {"sops.azure-kv": "clientId: the-pod"}, namespace=flux.namespace))
    eventually(lambda: "must hold a service principal" in flux.fails("Kustomization", "web")["message"])

    flux.apply(objects.secret("keys", {"sops.vault-token": "right\n"}, namespace=flux.namespace))
    assert data_of(eventually(lambda: flux.get("Secret", "a"))) == {"a": "b"}
