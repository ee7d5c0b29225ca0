import json
import subprocess

import pytest
from pydantic import ValidationError

from gitopsd.core.spec.helm import Helm
from tests.helm.charts import chart, values_of, versions_of
from tests.helm.servers import LOGIN
from tests.support import objects
from tests.support.waiting import eventually


def without_source(gitops, **helm):
    gitops.sources, gitops.apps["web"] = {}, {"defaultNamespace": gitops.namespace, "helm": helm}
    gitops.save()


def test_dependencies_are_fetched_at_their_locked_versions(checkout, repository):
    for version in ("1.0.0", "1.1.0"):
        repository.publish(version, "db")
    dependency = {"name": "db", "version": "1.x", "repository": repository.url}
    allowed = {"allowRemote": [f"{repository.url}/*"]}
    checkout.write(chart(dependencies=[dependency]))
    assert "allowRemote does not cover" in checkout.error() and not repository.requests
    assert versions_of(checkout.build(kustomize=allowed))["db"] == "1.1.0"
    checkout.write({"app/Chart.lock": {"dependencies": [dependency | {"version": "1.0.0"}]}})
    assert versions_of(checkout.build(kustomize=allowed))["db"] == "1.0.0"
    checkout.write(chart(dependencies=[dependency | {"version": "^1.1"}]))
    assert "the lock file has no version of it that fits" in checkout.error(kustomize=allowed)


def test_an_app_with_no_source_syncs_a_private_chart_and_keeps_no_password(gitops, cluster, namespace, repository):
    repository.publish("1.0.0", files={"values-prod.yaml": "size: 3"})
    repository.private = True
    elsewhere = {"repo": repository.url, "name": "shop", "secretRef": {"name": "login"}}
    without_source(gitops, chart=elsewhere, valuesFiles=["values-prod.yaml"])
    assert "/login does not exist" in gitops.sync()["message"]
    login = {key: value.decode() for key, value in LOGIN.items()}
    cluster.create(objects.secret("login", login, namespace=gitops.state_namespace))
    assert gitops.sync().ok().actions == {"ConfigMap/shop": "created"}
    assert cluster.get("ConfigMap", "shop", namespace)["data"] == {"version": "1.0.0", "values": '{"size":3}'}
    cached = [path.read_bytes() for path in (gitops.directory / "cache").rglob("*") if path.is_file()]
    assert cached and not any(LOGIN["password"] in data for data in cached)


def test_a_new_version_is_deployed_by_a_trigger_and_an_outage_deletes_nothing(gitops, cluster, namespace, repository):
    repository.publish("1.0.0")
    gitops.repo.commit({"web/a.yaml": objects.config_map("beside")})
    gitops.app(path="web", helm={"chart": {"repo": repository.url, "name": "shop", "version": "1.x"}})
    api = gitops.daemon()
    assert set(api.sync().ok().actions) == {"ConfigMap/beside", "ConfigMap/shop"}
    for version in ("1.1.0", "2.0.0"):
        repository.publish(version)
    api.sync().ok()
    repository.private = True
    assert api.sync()["reason"] == "AuthenticationFailed"
    assert cluster.get("ConfigMap", "shop", namespace)["data"]["version"] == "1.1.0"


def test_a_new_version_is_deployed_at_the_charts_interval(gitops, cluster, namespace, index):
    index.publish("1.0.0")
    without_source(gitops, chart={"repo": index.url, "name": "shop", "interval": "1s"})
    gitops.daemon().ready()
    index.publish("1.1.0")
    eventually(lambda: cluster.get("ConfigMap", "shop", namespace)["data"]["version"] == "1.1.0", 60)
    assert len(index.downloads()) == 2


def test_an_encrypted_values_file_needs_decryption(checkout, tools, home, monkeypatch):
    programs, key = tools.need("sops", "age"), home / "key.txt"
    subprocess.run([programs["age-keygen"], "-o", key], check=True, capture_output=True)
    recipient = subprocess.check_output([programs["age-keygen"], "-y", key], text=True).strip()
    checkout.write(chart(files={"secret.yaml": "word: hunter2-hunter2\n"}))
    subprocess.run([programs["sops"], "-e", "-i", "--age", recipient, checkout.path / "app/secret.yaml"], check=True)
    helm = {"valuesFiles": ["secret.yaml"]}
    assert checkout.error(helm=helm).startswith("app/secret.yaml")
    monkeypatch.setenv("SOPS_AGE_KEY_FILE", str(key))
    built = checkout.build(helm=helm, decryption={"provider": "sops"})
    assert values_of(built) == {"word": "hunter2-hunter2"} and "hunter2-hunter2" in built.secrets


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"repo": "https://me:hunter2@charts.example"}, "use secretRef"),
        ({"repo": "oci://me:hunter2/x@charts.example"}, "use secretRef"),
        ({"repo": "https://charts.example?token=hunter2"}, "use secretRef"),
        ({"repo": "file:///charts"}, "starts with https://"),
        ({"name": "../shop"}, "a chart's name"),
        ({"version": "latest"}, "not a version range"),
        ({"digest": "md5:1"}, "a digest is sha256"),
        ({"path": "charts/shop"}, "path goes with sourceRef"),
        ({"repo": None, "sourceRef": {"name": "charts"}}, "go with repo"),
    ],
)
def test_a_chart_that_cannot_be_meant_is_refused_with_the_configuration(fields, message):
    with pytest.raises(ValidationError) as caught:
        Helm.model_validate({"chart": {"repo": "https://charts.example", "name": "shop", **fields}})
    said = json.dumps([error["msg"] for error in caught.value.errors()])
    assert message in said and "hunter2" not in said
