"""Sources that are a chart repository's index or a packaged chart, and the settings that they share with an App."""

import shutil
from types import SimpleNamespace

import pytest
from pydantic import ValidationError

from gitopsd.core.errors import SourceError
from gitopsd.core.reason import Reason
from gitopsd.core.render.chart_revision import FILE
from gitopsd.core.render.inputs import ChartRequest
from gitopsd.core.spec import trust
from gitopsd.core.spec.app import App
from gitopsd.core.spec.common import Provenance
from gitopsd.core.spec.source import Source
from gitopsd.source.helm.chart_driver import ChartDriver
from gitopsd.source.helm.index_driver import IndexDriver
from tests.helm.charts import archive, chart
from tests.helm.servers import BASIC, LOGIN, Index
from tests.source.sigstore import Key
from tests.support import objects
from tests.support.registry import OciRegistry
from tests.support.repo import write_files


def document(model, **spec):
    head = {"apiVersion": "gitopsd.dev/v1", "kind": model.__name__, "metadata": {"name": "shop", "namespace": "team"}}
    return model.model_validate(head | {"spec": spec})


@pytest.fixture
def drivers(tmp_path):
    """Opens a chart's driver, on an index that has just been fetched. `last` is the stored revision."""

    def drivers(repository, last=None, is_polled=True, **fields):
        def read_secret(namespace, name, _timeout):
            return {("team", "login"): LOGIN}.get((namespace, name))

        source = document(Source, helmRepository=repository)
        driver = IndexDriver(source, tmp_path / "cache", read_secret)
        index = SimpleNamespace(
            source=source, driver=driver, artifact=driver.fetch() if is_polled else None, error=None
        )
        packaged = document(Source, chart={"sourceRef": {"name": "index"}, "name": "shop", **fields})
        return ChartDriver(packaged, tmp_path / "cache", read_secret, lambda: [index], lambda: last)

    return drivers


def test_a_version_that_is_published_again_is_taken_only_if_the_first_is_lost(drivers, index, tmp_path):
    index.publish("1.0.0")
    first = drivers({"url": index.url}).fetch()
    original = first.read(FILE)
    index.entries.clear()
    index.publish("1.0.0", files={"values.yaml": "again: true"})
    assert drivers({"url": index.url}, first.revision.id).fetch().read(FILE) == original
    shutil.rmtree(tmp_path / "cache")
    assert drivers({"url": index.url}, first.revision.id).fetch().read(FILE) == index.files["/charts/shop-1.0.0.tgz"]


def test_a_tag_that_is_pushed_again_is_taken_only_if_the_first_is_lost(registry, tmp_path):
    def origin(last=None):
        shutil.rmtree(tmp_path / "cache", ignore_errors=True)
        return ChartDriver(source, tmp_path / "cache", lambda *_: None, list, lambda: last).fetch().revision.id

    source = document(Source, chart={"repository": {"url": registry.url}, "name": "shop", "version": "1.0.0"})
    first = registry.publish("1.0.0")
    stored = origin()
    second = registry.publish("1.0.0", files={"values.yaml": "again: true"})
    assert origin(stored) == f"shop:1.0.0@{first}"
    del registry.files[f"/v2/charts/shop/manifests/{first}"]
    assert origin(stored) == f"shop:1.0.0@{second}"


def test_a_lost_cache_is_mended_and_an_earlier_version_is_packaged_again(drivers, index, tmp_path):
    for version in ("v1.0.0", "v1.1.0"):
        index.publish(version)
    earlier = drivers({"url": index.url}, version="1.0.x", buildMetadata="1").fetch()
    content, driver = earlier.read(FILE), drivers({"url": index.url}, buildMetadata="1")
    newest = driver.fetch()
    assert newest.revision.id.startswith("shop:1.1.0+1@sha256:") and driver.fetch() is newest
    shutil.rmtree(tmp_path / "cache")
    assert driver.fetch().revision == newest.revision and newest.read(FILE)
    standby = drivers({"url": index.url}, is_polled=False, buildMetadata="1")
    assert standby.fetch_revision(earlier.revision.id).read(FILE) == content


def test_a_login_follows_a_link_to_another_server_only_with_pass_credentials(drivers, index):
    with Index() as other:
        other.publish("1.0.0")
        other.private = True
        index.publish("1.0.0", urls=[f"{other.url}/shop-1.0.0.tgz"])
        repository = {"url": index.url, "secretRef": {"name": "login"}}
        with pytest.raises(SourceError) as refusal:
            drivers(repository).fetch()
        assert refusal.value.reason is Reason.AUTHENTICATION_FAILED
        assert drivers(repository | {"passCredentials": True}).fetch().read(FILE)
        assert [authorization for _, authorization in other.requests] == [None, BASIC]


def test_an_app_and_a_source_take_only_a_signed_chart(gitops, cluster, tools, tmp_path):
    (tmp_path / "shop.tgz").write_bytes(archive())
    with OciRegistry(tmp_path / "registry", tools) as registry:
        digest, key = registry.push_chart(tmp_path / "shop.tgz"), Key()
        url, verify = registry.url("charts"), {"secretRef": {"name": "signers"}}
        gitops.sources = {"chart": {"chart": {"repository": {"url": url}, "name": "shop", "verify": verify}}}
        own = {"repo": url, "name": "shop", "digest": digest}

        def sync(place):
            gitops.apps["web"] = {"defaultNamespace": gitops.namespace, "helm": {"chart": place}}
            gitops.save()
            return gitops.sync()

        sync(own).ok()  # The cache now has the chart, which must not stand in for a signature.
        cluster.create(objects.secret("signers", {"trusted.pub": key.pem.decode()}, namespace=gitops.state_namespace))
        signed = (own | {"verify": verify}, {"sourceRef": {"name": "chart"}})
        for place in signed:
            assert "it has no cosign signature" in sync(place)["message"]
        registry.push_layers("charts/shop", f"{digest.replace(':', '-')}.sig", key.layer(digest))
        for place in signed:
            sync(place).ok()


def test_a_plan_packages_the_chart_of_a_working_copy(gitops):
    gitops.repo.commit(chart("shop"))
    gitops.sources["shop"] = {"chart": {"sourceRef": {"name": "fleet"}, "path": "shop", "buildMetadata": "a"}}
    gitops.apps["web"] = {"defaultNamespace": gitops.namespace, "helm": {"chart": {"sourceRef": {"name": "shop"}}}}
    gitops.save()
    gitops.sync().ok()
    write_files(gitops.directory / "copy", chart("shop", version="1.1.0"))
    [change] = gitops.plan(local=gitops.directory / "copy").row("shop")["changes"]
    assert (change["from"], change["to"]) == ("1.0.0+a", "1.1.0+a")


CLOUD = {"url": "oci://registry.test/charts", "provider": "aws"}


@pytest.mark.parametrize(
    ("model", "spec"),
    [
        (App, {"helm": {"chart": {"repo": CLOUD["url"], "name": "shop", "provider": "gcp"}}}),
        (App, {"helm": {"chart": {"repo": CLOUD["url"], "name": "shop"}, "repositories": [CLOUD]}}),
        (Source, {"chart": {"repository": CLOUD, "name": "shop"}}),
        (Source, {"chart": {"sourceRef": {"name": "fleet"}, "path": "shop", "repositories": [CLOUD]}}),
    ],
)
def test_a_tenant_may_not_use_our_cloud_identity_for_charts(model, spec):
    assert trust.problem_with(document(model, **spec), {}) is None
    tenants = document(model, **spec).coming_from(Provenance("uid", is_tenant=True))
    assert "own identity is not for tenants" in trust.problem_with(tenants, {})


def test_a_clouds_login_is_not_made_for_another_host(registry, tmp_path):
    source = document(Source, chart={"repository": {"url": registry.url, "provider": "aws"}, "name": "shop"})
    with pytest.raises(SourceError, match="aws"):
        ChartDriver(source, tmp_path, lambda *_: None, list, lambda: None).fetch()
    assert not registry.requests


@pytest.mark.parametrize(
    ("spec", "message"),
    [
        ({"helmRepository": {"url": "oci://registry.test"}}, "a registry has no index"),
        ({"helmRepository": {"url": "https://a.test"}, "url": "https://a.test"}, "url has no use"),
        ({"helmRepository": {"url": "https://a.test"}, "secretRef": {"name": "login"}}, "secretRef has no use"),
        ({"chart": {"sourceRef": {"name": "a"}, "name": "shop"}, "ignore": "*.md"}, "ignore has no use"),
        ({"chart": {"sourceRef": {"name": "a", "namespace": "other"}, "name": "shop"}}, "same namespace"),
        ({"chart": {"sourceRef": {"name": "a"}, "name": "shop", "verify": {"secretRef": {"name": "a"}}}}, "oci://"),
        ({"chart": {"sourceRef": {"name": "a"}, "name": "shop", "path": "shop"}}, "either name or path"),
    ],
)
def test_a_field_that_would_have_no_effect_is_refused(spec, message):
    with pytest.raises(ValidationError, match=message):
        document(Source, **spec)


def test_a_request_with_no_new_setting_is_stored_as_earlier_releases_stored_it():
    request = ChartRequest("https://a.test", "shop", "1.x")
    assert request.input_key == ("chart", "https://a.test", "shop", "1.x", "", "", "")
