import json
import os
import socket

import pytest

from gitopsd.source.helm import index as index_module
from gitopsd.source.helm import store
from tests.helm.charts import archive
from tests.helm.servers import BASIC, IMAGE_INDEX, LOGIN, MANIFEST, Index, Server, digest_of, refusal


def test_a_range_picks_the_version_that_helm_pulls(repository, fetch, helm_pull):
    for version in ("1.2.0", "1.10.0", "1.9.0+build.1", "2.0.0", "3.0.0-rc.1"):
        repository.publish(version)
    expected = {"": "2.0.0", "1.x": "1.10.0", "~1.9": "1.9.0+build.1", "1.2.0": "1.2.0", ">=2.0.0-0": "3.0.0-rc.1"}
    assert {wanted: fetch(repository.url, wanted).version for wanted in expected} == expected
    assert helm_pull(repository.url, "1.x") == fetch(repository.url, "1.x").archive.read_bytes()
    message = f"the chart shop from {repository.url}: no version matches 4.0.0; the newest is 3.0.0-rc.1"
    assert refusal(fetch, repository.url, "4.0.0") == message


def test_an_archive_is_downloaded_once_and_again_only_if_the_cache_is_damaged(repository, fetch):
    digest = repository.publish("1.0.0")
    chart = fetch(repository.url)
    assert (fetch(repository.url), chart.digest, len(repository.downloads())) == (chart, digest, 1)
    chart.archive.write_bytes(b"damaged")
    assert fetch(repository.url).archive.read_bytes() == archive()


def test_a_digest_pins_a_chart_which_then_needs_no_server(repository, fetch):
    digest = repository.publish("1.0.0")
    repository.publish("1.1.0")
    assert fetch(repository.url, "1.x", digest).version == "1.0.0"
    assert "sha256:000" in refusal(fetch, repository.url, "", "sha256:" + "0" * 64)
    repository.requests.clear()
    assert (fetch(repository.url, "", digest).version, repository.requests) == ("1.0.0", [])
    assert "the digest is that of version 1.0.0, which is not 1.1.0" in refusal(fetch, repository.url, "1.1.0", digest)


def test_an_archive_that_does_not_match_its_digest_is_refused_and_not_kept(repository, fetch, tmp_path):
    repository.publish("1.0.0")
    repository.files |= {path: archive(version="6.6.6") for path, data in repository.files.items() if data == archive()}
    assert f"not {digest_of(archive())}" in refusal(fetch, repository.url)
    assert not list(tmp_path.glob("cache/*"))


@pytest.mark.parametrize("listed", ["0" * 64, "d41d8cd98f00b204e9800998ecf8427e", digest_of(archive())])
def test_a_digest_of_ones_own_wins_over_a_wrong_one_in_the_index(index, fetch, helm_pull, listed):
    index.publish("1.0.0")
    actual = index.publish("1.1.0", digest=listed)
    index.publish("1.2.0")
    assert fetch(index.url, "1.0.0").version == "1.0.0"
    assert f"the download of 1.1.0 has the digest {actual}, " in refusal(fetch, index.url, "1.1.0")
    assert "give its exact `version`" in refusal(fetch, index.url, "1.x", actual)
    assert f"a download of 1.1.0 has {actual}" in refusal(fetch, index.url, "1.1.0", "sha256:" + "1" * 64)
    assert fetch(index.url, "1.1.0", actual).archive.read_bytes() == helm_pull(index.url, "1.1.0")


def test_a_digest_is_found_though_the_index_lists_it_for_another_version(index, fetch):
    actual = index.publish("1.0.0", digest="0" * 64)
    index.publish("1.1.0", digest=actual)
    assert fetch(index.url, "1.0.0", actual).version == "1.0.0"


@pytest.mark.parametrize(
    "written",
    [
        json.dumps,
        lambda index: json.dumps(index, ensure_ascii=False, indent="\t"),
        lambda index: json.dumps(index, separators=(",", ":")).replace("/", "\\/"),
        lambda index: json.dumps(index).replace("\\ude80", ""),
        lambda index: json.dumps(index).replace('": ', '"\n: '),
        lambda index: "# YAML in flow style\n" + json.dumps(index).replace("\\ud83d\\ude80\\u007f", ""),
    ],
    ids=["surrogate pair", "tabs", "escaped slashes", "lone surrogate", "colon on the next line", "yaml"],
)
def test_an_index_in_json_is_read_as_helm_reads_it(index, fetch, helm_pull, written):
    notes = {"description": 'Fast \U0001f680\x7f, "safe" {[\\', "annotations": {"k" * 2000: "v"}, "deprecated": False}
    if written({}).startswith("#"):
        del notes["annotations"]  # YAML has no room for so long a key.
    index.publish("1.0.0", urls=[f"{index.url}/shop-1.0.0.tgz"], digest=None, **notes)
    index.files["/charts/index.yaml"] = written({"apiVersion": "v1", "entries": index.entries}).encode()
    assert fetch(index.url).archive.read_bytes() == helm_pull(index.url, "1.0.0")


def image_index(*manifests):
    return {"mediaType": IMAGE_INDEX, "manifests": manifests}


def image(registry):
    """Stores a container image that has no layers."""
    registry.files[f"/v2/charts/shop/blobs/{digest_of(b'{}')}"] = b"{}"
    config = {"mediaType": "application/vnd.oci.image.config.v1+json", "digest": digest_of(b"{}"), "size": 2}
    return registry.put({"mediaType": MANIFEST, "config": config, "layers": []})


@pytest.mark.parametrize("shape", ["alone", "beside an image", "nested"])
def test_a_chart_is_found_behind_an_image_index(registry, fetch, helm_pull, shape):
    registry.publish("1.0.0")
    listed = [registry.descriptor("1.0.0")]
    if shape != "alone":
        listed.insert(0, image(registry))
    if shape == "nested":
        listed = [registry.put(image_index(*listed))]
    digest = registry.put(image_index(*listed), "1.0.0")["digest"]
    chart = fetch(registry.url, "1.x")
    assert (chart.digest, chart.archive.read_bytes()) == (digest, helm_pull(registry.url, "1.0.0"))
    assert fetch(registry.url, digest=digest) == chart
    registry.requests.clear()
    assert (fetch(registry.url, digest=digest), registry.requests) == (chart, [])


def test_an_image_index_must_lead_to_exactly_one_intact_chart(registry, fetch):
    first, second = registry.publish("1.0.0"), registry.publish("2.0.0")
    registry.put(image_index(image(registry)), "3.0.0")
    registry.put(image_index(registry.descriptor(first), registry.descriptor(second)), "4.0.0")
    registry.put(image_index(*(registry.put(image_index() | {"n": n}) for n in range(101))), "5.0.0")
    registry.put(image_index(registry.descriptor(first) | {"digest": "../../tags/list"}), "6.0.0")
    stored = f"/v2/charts/shop/manifests/{first}"
    intact, registry.files[stored] = registry.files[stored], registry.files[stored] + b" "
    assert f"not {first}" in refusal(fetch, registry.url, "4.0.0")
    registry.files[stored] = intact
    assert "not a Helm chart" in refusal(fetch, registry.url, "3.0.0")
    assert "lists several charts" in refusal(fetch, registry.url, "4.0.0")
    assert "more than the limit of 100 manifests" in refusal(fetch, registry.url, "5.0.0")
    assert "not SHA-256" in refusal(fetch, registry.url, "6.0.0")


def test_credentials_open_a_private_repository(repository, fetch):
    repository.publish("1.0.0")
    repository.private = True
    assert "refused access (401)" in refusal(fetch, repository.url)
    assert "refused access (401)" in refusal(fetch, repository.url, login=LOGIN | {"password": b"hunter3"})
    assert "needs the keys username and password" in refusal(fetch, repository.url, login={"token": b"hunter2"})
    docker = {"auths": {"other.example": {"auth": "eDp5"}, repository.host: {"auth": BASIC.split()[1]}}}
    for login in (LOGIN, {".dockerconfigjson": json.dumps(docker).encode()}):
        assert fetch(repository.url, login=login).version == "1.0.0"


def test_credentials_do_not_follow_a_redirect_to_another_server(repository, fetch):
    repository.publish("1.0.0")
    repository.private = True
    with Server() as storage:
        link = f"http://{storage.host}/stored?signature=hunter2"
        repository.redirects = {path: link for path, data in repository.files.items() if data == archive()}
        assert "/stored answered 404" in refusal(fetch, repository.url, login=LOGIN)
        storage.private = True
        assert "refused access" in refusal(fetch, repository.url, login=LOGIN)
        storage.private, storage.files["/stored"] = False, archive()
        assert fetch(repository.url, login=LOGIN).version == "1.0.0"
    assert storage.requests == [("/stored", None)] * 3


def test_an_index_may_point_at_other_servers_which_get_no_credentials(index, registry, fetch):
    registry.publish("2.0.0")
    with Server() as storage:
        storage.files["/a.tgz"], index.private = archive(), True
        index.publish("1.0.0", urls=[f"http://{storage.host}/a.tgz"], digest="")
        index.publish("2.0.0", urls=[f"{registry.url}/shop:2.0.0"])
        assert [fetch(index.url, wanted, login=LOGIN).version for wanted in ("1", "2")] == ["1.0.0", "2.0.0"]
    assert {authorization for _, authorization in storage.requests + registry.requests} == {None}


def test_a_private_ca_and_a_client_certificate_come_from_a_secret(fetch, tmp_path):
    server = Index()
    certificates = server.require_client_certificate(tmp_path)
    with server:
        server.publish("1.0.0")
        assert "give the CA as ca.crt in certSecretRef" in refusal(fetch, server.url)
        assert "index.yaml" in refusal(fetch, server.url, certificates={"ca.crt": certificates["ca.crt"]})
        assert "no matching" in refusal(fetch, server.url, certificates=certificates | {"tls.key": b"hunter2"})
        assert fetch(server.url, certificates=certificates).version == "1.0.0"
        server.redirects["/charts/index.yaml"] = f"http://{server.host}/index.yaml"
        assert "redirects to plain HTTP" in refusal(fetch, server.url, certificates=certificates)


def test_what_is_not_a_chart_repository_or_a_chart_is_named(index, fetch, monkeypatch):
    assert "index.yaml answered 404" in refusal(fetch, index.url)
    for page in (b"<html>Sign in</html>", b"\xff\x00", b"entries: " + b"[" * 1000, b'{"entries": {', b"}", b"[]"):
        index.files["/charts/index.yaml"] = page
        assert "not a chart repository's index" in refusal(fetch, index.url)
    index.publish("1.0.0", digest="", urls=["index.yaml"])
    index.publish("2.0.0", digest="../../escape")
    assert "lists no such chart" in refusal(fetch, index.url, name="other")
    assert "not a packaged chart" in refusal(fetch, index.url, "1")
    assert "not SHA-256" in refusal(fetch, index.url, "2")
    monkeypatch.setattr(index_module, "MAX_INDEX_BYTES", 10)
    assert "larger than the limit" in refusal(fetch, index.url)


def test_a_silent_server_meets_the_deadline(fetch):
    with socket.create_server(("127.0.0.1", 0)) as silent:
        assert "not fetched within" in refusal(fetch, f"http://127.0.0.1:{silent.getsockname()[1]}", timeout=0.2)


def test_a_full_cache_drops_what_was_used_longest_ago(index, fetch, monkeypatch):
    for version in ("1.0.0", "2.0.0", "3.0.0"):
        index.publish(version)
    monkeypatch.setattr(store, "MAX_CACHE_BYTES", len(archive()) * 2.5)
    first, second = (fetch(index.url, version).archive for version in "12")
    for path in (first, second):
        os.utime(path, (path.stat().st_mtime - 60,) * 2)
    fetch(index.url, "1")
    third = fetch(index.url, "3").archive
    assert set(first.parent.iterdir()) == {first, third}
