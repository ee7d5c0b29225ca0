"""A value of one of the App's Secrets is masked in its other objects, and ordinary words stay readable."""

import base64
import json
from dataclasses import replace
from urllib.parse import quote_plus

import pytest

from gitopsd.core.inventory.strip_log import Strip, masked_again, strips_in
from gitopsd.core.masking import MASK, Mask
from gitopsd.core.objects import kinds
from gitopsd.core.objects.digest import Digester
from gitopsd.core.objects.identity import Key, ObjectId, Owner
from gitopsd.core.render.desired import Catalogue, prepare
from gitopsd.core.render.manifest import Build, Manifest
from gitopsd.core.render.secret_values import digests_to_store, with_remembered, with_secret_values
from gitopsd.core.status import Action, ChangeSetEntry, ForeignField
from gitopsd.oneshot.owners import owners
from gitopsd.state import inventory_codec
from tests.secrecy import search
from tests.support import objects
from tests.support.admission import needs_policies
from tests.support.waiting import eventually

PASSWORD, NEXT = "s3cr+t/Pa&ss-word", "An0ther-pa55word"
DIGEST = Digester(b"key")
DATA = {
    "password": PASSWORD + "\n",
    "pin-key": "sesame",
    "db-password": "postgres",
    "username": "admin",
    "enabled": "true",
    "port": "5432",
    "host": "shop-database",
    "app.yaml": "logging: verbose\ntoken: t0ken-in-a-file\nurl: db://shop:in-a-url-1@db/main\n",
}


def built(data):
    manifests = [objects.secret("db", data), objects.deployment("shop-database", image="postgres:16")]
    build = Build(tuple(Manifest(manifest, "test") for manifest in manifests))
    catalogue = Catalogue(kinds.guess_resource, lambda _: None)
    return with_secret_values(prepare(build, Owner(Key("state", "web"), ""), "shop", catalogue, DIGEST))


@pytest.mark.parametrize("is_former", [False, True], ids=["current", "former"])
def test_a_value_is_masked_in_its_usual_spellings_and_ordinary_text_is_not(is_former):
    stored = digests_to_store(built(DATA), (), DIGEST)
    mask = Mask(secrets=with_remembered(built({"password": NEXT} if is_former else DATA).secrets, stored, DIGEST))
    spellings = [PASSWORD, quote_plus(PASSWORD), "t0ken-in-a-file", "in-a-url-1"]
    spellings += [base64.b64encode(text.encode()).decode() for text in (PASSWORD, DATA["password"])]
    for spelling in spellings:
        assert mask.text(f"--url=db://u:{spelling}@db/main") == f"--url=db://u:{MASK}@db/main"
    assert mask.text("open sesame") == ("open sesame" if is_former else f"open {MASK}")
    for text in ("admin", "true", "5432", "postgres:16", "shop-database", "logging: verbose", "sesameseed"):
        assert mask.text(text) == text


def test_a_logged_value_is_masked_even_if_it_was_cut_short():
    token = "".join(f"t{number}" for number in range(200))
    found = tuple(ForeignField("kubectl-set", ".a", value) for value in (f"Bearer {token}", "public " * 100))
    log = strips_in([ChangeSetEntry(ObjectId("", "ConfigMap", "", "a"), "v1", Action.CONFIGURED, stripped=found)], 0)
    assert [one.value for one in masked_again(log, built({"token": token}).secrets)] == ['"***"', log[1].value]


def test_a_pasted_password_shows_nowhere_even_after_it_was_replaced(gitops, cluster):
    def deploy(password):
        secret = objects.secret("db", {"password": password, "user": "admin"})
        return gitops.deploy(secret, objects.deployment("web", replicas=0)).ok()

    def paste():
        cluster.kubectl("set", "env", "-n", gitops.namespace, "deployment/web", f"URL=db://u:{PASSWORD}@db", "AS=admin")

    def inventory():
        [stored] = cluster.list("ConfigMap", gitops.state_namespace, "gitopsd.dev/state=inventory")
        [(key, data)] = stored["binaryData"].items()
        return stored["metadata"]["name"], key, base64.b64decode(data)

    def shown(*things):
        text = json.dumps(things, default=repr, ensure_ascii=False)
        assert PASSWORD not in text
        return text

    deploy(PASSWORD)
    # This is the log as a version left it that did not mask such values.
    name, key, data = inventory()
    leaked = Strip(ObjectId("apps", "Deployment", gitops.namespace, "web"), ".old", "kubectl", json.dumps(PASSWORD), 1)
    earlier = inventory_codec.encode(replace(inventory_codec.decode(data), strips=(leaked,), secret_digests=()))
    cluster.patch("ConfigMap", name, gitops.state_namespace, {"binaryData": {key: base64.b64encode(earlier).decode()}})
    gitops.sync().ok()
    assert [strip.value for strip in inventory_codec.decode(inventory()[2]).strips] == ['"***"']

    for password in (PASSWORD, NEXT):
        deploy(password)
        paste()
        for configuration in (None, gitops.loader().load()):
            assert "admin" in shown(owners(gitops.settings(), configuration, "deployment", "web", gitops.namespace))
        assert "admin" in shown(gitops.plan())
        assert "admin" in shown(gitops.sync().ok())
    assert "admin" in shown(cluster.list("Event", gitops.namespace))
    assert "admin" in shown(search.unpacked(inventory()[2]))

    gitops.app(selfHeal=False)
    daemon = gitops.daemon()
    daemon.ready()
    paste()
    eventually(lambda: daemon.app()["reason"] == "OutOfSync")
    view = f"{daemon.path_of()}/objects/Deployment/web?group=apps&namespace={gitops.namespace}"
    assert "admin" in shown(daemon.app())
    assert "admin" in shown(daemon.request("GET", view))


@needs_policies
def test_a_refusal_to_delete_that_quotes_a_pasted_password_is_masked(gitops, cluster):
    name, version = gitops.namespace, "admissionregistration.k8s.io/v1"
    secret = objects.secret("db", {"password": PASSWORD})
    gitops.deploy(secret, objects.config_map("old"), objects.config_map("stays")).ok()
    cluster.patch("ConfigMap", "old", name, {"data": {"pasted": PASSWORD}})
    rule = {"apiGroups": [""], "apiVersions": ["v1"], "operations": ["DELETE"], "resources": ["configmaps"]}
    selector = {"matchLabels": {"kubernetes.io/metadata.name": name}}
    policy = {
        "matchConstraints": {"resourceRules": [rule], "namespaceSelector": selector},
        "validations": [{"expression": "false", "messageExpression": "'it has ' + oldObject.data.pasted"}],
    }
    cluster.create(objects.manifest(version, "ValidatingAdmissionPolicy", name, spec=policy))
    binding = {"policyName": name, "validationActions": ["Deny"]}
    cluster.create(objects.manifest(version, "ValidatingAdmissionPolicyBinding", name, spec=binding))
    probe = ("delete", "configmap/old", "-n", name, "--dry-run=server")
    eventually(lambda: PASSWORD in cluster.kubectl(*probe, check=False).stderr)

    report = gitops.deploy(secret, objects.config_map("stays"))
    assert f"it has {MASK}" in report["message"]
    assert PASSWORD not in json.dumps(report)
