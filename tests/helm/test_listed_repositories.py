"""`helm.repositories`, and the ways past a wrong digest for each thing that can name a chart."""

import base64
import json

import pytest
from pydantic import ValidationError

from gitopsd.core.spec.helm import Helm
from tests.helm.charts import archive, chart, versions_of
from tests.helm.servers import BASIC, LOGIN, Index, refusal
from tests.support import objects

READER = {key: value.decode() for key, value in LOGIN.items()}
OTHER = {"username": "other", "password": "hunter3-hunter3"}
OTHER_BASIC = "Basic " + base64.b64encode(b"other:hunter3-hunter3").decode()


def needs(url, name="db"):
    return {"name": name, "version": "1.x", "repository": url}


def listing(url, secret=None):
    return {"url": url} | ({"secretRef": {"name": secret}} if secret else {})


@pytest.fixture
def put_secret(gitops, cluster):
    cluster.apply(objects.namespace(gitops.state_namespace))
    return lambda name, data: cluster.apply(objects.secret(name, data, namespace=gitops.state_namespace))


def test_a_private_dependency_is_fetched_with_its_login_which_is_kept_nowhere(
    gitops, cluster, put_secret, repository, capfd
):
    repository.publish("1.0.0", "db")
    repository.private = True
    gitops.repo.commit(chart(dependencies=[needs(repository.url)]))
    gitops.app(path="app", helm={"repositories": [listing(repository.url)]})
    messages = [gitops.sync()["message"]]
    assert f"app/Chart.yaml: the dependency db: the chart db from {repository.url}: " in messages[-1]
    assert "a secretRef in helm.repositories" in messages[-1]

    gitops.app(path="app", helm={"repositories": [listing(repository.url, "login")]})
    assert "/login does not exist" in gitops.sync()["message"]
    put_secret("login", OTHER)
    messages.append(gitops.sync()["message"])
    assert "refused access (401)" in messages[-1]

    put_secret("login", READER)
    assert gitops.sync().ok().actions == {"ConfigMap/db": "created", "ConfigMap/shop": "created"}
    cached = [path.read_bytes() for path in (gitops.directory / "cache").rglob("*") if path.is_file()]
    state = cluster.list("ConfigMap", gitops.state_namespace), cluster.list("Event", gitops.state_namespace)
    everything = repr((messages, cached, state, capfd.readouterr()))
    assert not any(word in everything for word in ("hunter2", "hunter3", BASIC.split()[1], OTHER_BASIC.split()[1]))


def test_each_login_goes_only_to_the_paths_that_it_is_listed_for(gitops, put_secret, index):
    teams = ("team-a", "team-a/inner", "team-ab")
    for team, name in zip(teams, ("a", "inner", "ab"), strict=True):
        index.publish("1.0.0", name)
        index.files |= {path.replace("/charts/", f"/{team}/"): data for path, data in index.files.items()}
    root = f"http://{index.host}"
    for name, login in (("a", READER), ("inner", OTHER)):
        put_secret(name, login)
    with Index() as public:
        public.publish("1.0.0", "db")
        dependencies = [needs(f"{root}/team-a", "a"), needs(f"{root}/team-a/inner/", "inner")]
        gitops.repo.commit(chart(dependencies=[*dependencies, needs(f"{root}/team-ab", "ab"), needs(public.url)]))
        listed = [listing(f"{root}/team-a/", "a"), listing(f"{root}/team-a/inner", "inner")]
        gitops.app(path="app", helm={"repositories": listed}, kustomize={"allowRemote": ["http://127.0.0.1:*/*"]})
        assert len(gitops.sync().ok().actions) == 5
    sent = {(path.rpartition("/")[0], login) for path, login in index.requests + public.requests}
    assert sent == {("/team-a", BASIC), ("/team-a/inner", OTHER_BASIC), ("/team-ab", None), ("/charts", None)}


@pytest.mark.parametrize("named_by", ["helm.chart", "helmCharts", "a local dependency", "a local helmCharts chart"])
def test_the_login_serves_whatever_names_the_repository(gitops, put_secret, repository, named_by):
    repository.publish("1.0.0", "db")
    repository.private = True
    put_secret("login", READER)
    helm, entry = {"repositories": [listing(repository.url, "login")]}, {"name": "db", "repo": f"{repository.url}/"}
    local = chart("app/charts/web", "web", dependencies=[needs(repository.url)])
    files = {
        "helm.chart": {"app/a.yaml": objects.config_map("beside")},
        "helmCharts": {"app/kustomization.yaml": {"helmCharts": [entry]}},
        "a local dependency": chart(dependencies=[needs("file://../web", "web")])
        | chart("web", "web", dependencies=[needs(repository.url)]),
        "a local helmCharts chart": local | {"app/kustomization.yaml": {"helmCharts": [{"name": "web"}]}},
    }
    gitops.repo.commit(files[named_by])
    helm |= {"chart": entry} if named_by == "helm.chart" else {}
    gitops.app(path="app", helm=helm, kustomize={"enableHelm": True})
    assert gitops.sync().ok().actions["ConfigMap/db"] == "created"


def test_a_dependency_gets_the_listed_certificates(gitops, put_secret, tmp_path):
    server = Index()
    certificates = {key: value.decode() for key, value in server.require_client_certificate(tmp_path).items()}
    put_secret("tls", certificates)
    with server:
        server.publish("1.0.0", "db")
        gitops.repo.commit(chart(dependencies=[needs(server.url)]))
        gitops.app(path="app", helm={"repositories": [{"url": server.url, "certSecretRef": {"name": "tls"}}]})
        assert gitops.sync().ok().actions["ConfigMap/db"] == "created"


@pytest.mark.parametrize(
    ("path", "message"),
    [
        ("-2", "list it in the App's helm.repositories"),
        ("/../other", "not a valid URL"),
        ("/..%2fother", "has a dot segment"),
        ("/%252e%252e/other", "has a dot segment"),
        ("/..;/other", "has a dot segment"),
    ],
)
def test_a_dependency_cannot_lead_out_of_the_listed_path(checkout, index, path, message):
    checkout.write(chart(dependencies=[needs(index.url + path)]))
    assert message in checkout.error(helm={"repositories": [listing(index.url, "login")]})
    assert not index.requests


@pytest.mark.parametrize(
    ("listed", "repo", "is_covered"),
    [
        ("https://charts.example", "https://Charts.example:443/stable/", True),
        ("https://charts.example", "http://charts.example", False),
        ("https://charts.example", "oci://charts.example", False),
        ("https://charts.example", "https://charts.example:8443", False),
        ("https://charts.example", "https://charts.example.other.example", False),
        ("https://charts.example", "https://charts.example@other.example", False),
        ("https://charts.example/db", "https://charts.example", False),
        ("oci://charts.example/team/db", "oci://charts.example/team", True),
        ("oci://charts.example/team/d", "oci://charts.example/team", False),
    ],
)
def test_an_entry_covers_its_own_scheme_host_port_and_path(listed, repo, is_covered):
    assert bool(Helm.model_validate({"repositories": [listing(listed)]}).repository_of(repo, "db")) == is_covered


@pytest.mark.parametrize(
    ("urls", "message"),
    [
        (["https://me:hunter2@charts.example"], "use secretRef"),
        (["https://charts.example/*"], "not a glob"),
        (["charts.example"], "starts with https://"),
        (["https://charts.example", "https://charts.example:443/"], "listed twice"),
    ],
)
def test_a_list_that_cannot_be_meant_is_refused_with_the_configuration(urls, message):
    with pytest.raises(ValidationError) as caught:
        Helm.model_validate({"repositories": [listing(url) for url in urls]})
    said = json.dumps([error["msg"] for error in caught.value.errors()])
    assert message in said and "hunter2" not in said


def test_a_wrong_digest_in_the_index_names_the_way_out_for_the_apps_chart(checkout, index):
    digest = index.publish("1.0.0", digest="0" * 64)
    checkout.write({"app/a.yaml": objects.config_map("beside", {"version": ""})})
    named = {"repo": index.url, "name": "shop"}
    message = refusal(checkout.build, helm={"chart": named})
    assert digest in message and "the App's own digest wins over the index" in message
    assert versions_of(checkout.build(helm={"chart": named | {"digest": digest}}))["shop"] == "1.0.0"


def test_a_wrong_digest_in_the_index_names_the_way_out_for_a_kustomization(checkout, index, tools):
    tools.need("kustomize")
    digest = index.publish("1.0.0", digest="0" * 64)
    spec = {"helm": {"repositories": [listing(index.url)]}, "kustomize": {"enableHelm": True}}
    checkout.write({"app/kustomization.yaml": {"helmCharts": [{"repo": index.url, "name": "shop"}]}})
    assert "give its digest and version in the helmCharts entry" in refusal(checkout.build, **spec)
    checkout.write({"app/kustomization.yaml": {"helmCharts": [{"repo": index.url, "name": "shop", "digest": digest}]}})
    assert versions_of(checkout.build(**spec)) == {"shop": "1.0.0"}


def test_a_wrong_digest_in_the_index_names_the_way_out_for_a_dependency(checkout, index):
    index.publish("1.0.0", "db", digest="0" * 64)
    helm = {"repositories": [listing(index.url)]}
    checkout.write(chart(dependencies=[needs(index.url)]))
    assert "commit it to charts/" in refusal(checkout.build, helm=helm)
    checkout.write({"app/charts/db-1.0.0.tgz": archive("db")})
    assert versions_of(checkout.build(helm=helm))["db"] == "1.0.0"
