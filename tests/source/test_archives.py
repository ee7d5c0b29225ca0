import gzip
import hashlib
import io
import os
import shutil
import tarfile

import pytest

from gitopsd.build.helm.chart import files_in
from gitopsd.core.errors import BuildError, SourceError
from gitopsd.core.limits import MAX_FILE_BYTES, MIB
from gitopsd.core.reason import Reason
from gitopsd.core.render.artifact import RevisionInfo
from gitopsd.source import archive, packs
from gitopsd.source.archive import read_archive
from gitopsd.source.packs import Packs
from tests.source.oci import Drivers, member, zipped
from tests.support.file_server import FileServer

REVISION = RevisionInfo("a" * 64, "subject", ref="v1", annotations=(("made", "today"),))


@pytest.fixture
def unpack(tmp_path):
    return lambda data, key="key": Packs(tmp_path, "team").add(key, REVISION, read_archive(io.BytesIO(data)))


def test_an_archive_becomes_a_tree_whose_digests_follow_its_content(unpack):
    long = "é" * 200
    shared = [member(".", type=tarfile.DIRTYPE), member("./a/b/one.yaml", b"1"), member(f"a-b/{long}", b"long")]
    link, empty = member("a/link", type=tarfile.SYMTYPE, linkname="../two"), member("empty/", type=tarfile.DIRTYPE)
    first = unpack(zipped(*shared, link, empty, member("two", b"old"), member("two", b"2")))
    second = unpack(zipped(member("two", b"3"), empty, *shared), "other")

    assert [first.children(name) for name in ("", "a", "empty")] == [["a", "a-b", "empty", "two"], ["b"], []]
    assert [first.read(path) for path in ("a/b/one.yaml", f"a-b/{long}", "two")] == [b"1", b"long", b"2"]
    assert first.entry("two") == ("file", hashlib.sha256(b"2").hexdigest(), 1)
    assert first.entry("a") == second.entry("a")
    assert first.entry("") != second.entry("")
    assert first.entry("a/link") is None


@pytest.mark.parametrize(
    ("members", "cause"),
    [
        ([member("../outside", b"x")], "may lead out"),
        ([member("a/../../outside", b"x")], "may lead out"),
        ([member("/outside", b"x")], "may lead out"),
        ([member("..\\outside", b"x")], "may lead out"),
        ([member("a/link", type=tarfile.SYMTYPE, linkname="../../outside")], "the link 'a/link' leads out"),
        ([member("link", type=tarfile.SYMTYPE, linkname="/outside")], "the link 'link' leads out"),
        ([member("a", b"x"), member("b", type=tarfile.LNKTYPE, linkname="a")], "'b' is a hard link"),
        ([member("pipe", type=tarfile.FIFOTYPE)], "neither a plain file nor a directory"),
        ([member("a", b"x"), member("a/b", b"x")], "'a' is both a file and a directory"),
        ([member("a/b", b"x"), member("a", b"x")], "'a' is both a file and a directory"),
        ([member("a", b"x"), b"?" * 512, member("b", b"x")], "not a whole, gzipped tar archive"),
        ([member("a", size=4096)], "not a whole, gzipped tar archive"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_an_archive_that_escapes_or_is_malformed_is_refused_and_leaves_nothing(unpack, tmp_path, members, cause):
    with pytest.raises(SourceError, match=cause):
        unpack(zipped(*members))
    assert [*tmp_path.rglob("outside"), *tmp_path.glob("packs/*")] == []


def test_an_archive_that_is_cut_short_or_altered_is_refused(unpack):
    whole = zipped(member("a", os.urandom(4096)))
    for data in (b"kind: Secret", whole[:-4], whole[:2000], whole[:2000] + bytes([whole[2000] ^ 1]) + whole[2001:]):
        with pytest.raises(SourceError, match="not a whole, gzipped tar archive"):
            unpack(data)


FIRST, SECOND = member("web/a", b"1"), member("web/b", b"2")


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (gzip.compress(FIRST), "cut short"),
        (gzip.compress(FIRST + SECOND[:100]), "cut short"),
        (zipped(FIRST, b"?" + SECOND[1:]), "a header is damaged"),
        (zipped(FIRST) + zipped(SECOND), "two archives are joined"),
        (zipped(FIRST, bytes(MIB), SECOND), "two archives are joined"),
    ],
    ids=["between files", "in a header", "damaged", "joined", "padded and joined"],
)
def test_an_artifact_or_a_chart_that_would_lose_files_is_refused(unpack, data, cause):
    with pytest.raises(SourceError, match=cause):
        unpack(data)
    with pytest.raises(BuildError, match=cause):
        list(files_in(data, "web"))


def test_one_archive_in_several_gzip_members_is_whole(unpack):
    data = gzip.compress(FIRST) + gzip.compress(SECOND + bytes(512))
    assert unpack(data).children("web") == list(dict(files_in(data, "web"))) == ["a", "b"]


def test_an_archive_past_a_limit_is_refused_before_the_rest_is_read(unpack, monkeypatch):
    for module in (archive, packs):
        monkeypatch.setattr(module, "MAX_UNPACKED_FILES", 100)
        monkeypatch.setattr(module, "MAX_UNPACKED_BYTES", 2 * MIB)
    monkeypatch.setattr(archive, "_MAX_STREAM_BYTES", 4 * MIB)
    cases = {
        "'big' is over the limit of 32 MiB": [member("big", size=MAX_FILE_BYTES + 1)],
        "unpacks to more than the limit of 2 MiB": [member("a", bytes(MIB)), member("b", size=MIB + 1)],
        "unpacks to more than the limit": [member("a"), bytes(8 * MIB)],
        "more than the limit of 100 files$": [member("same")] * 101,
        "more than the limit of 100 files and directories": [member(f"{n}/a/b/c") for n in range(26)],
        "header that is over the limit of 64 KiB": [member("x", type=tarfile.XHDTYPE, size=1 << 32)],
        "limit of 1024 characters or 100 directories": [member("a/" * 101 + "b")],
    }
    for cause, members in cases.items():
        with pytest.raises(SourceError, match=cause) as refused:
            unpack(zipped(*members))
        assert refused.value.reason == Reason.LIMIT_EXCEEDED


def test_a_pack_is_found_again_only_in_its_scope_and_is_mended_by_adding_it_again(tmp_path):
    cache, files = Packs(tmp_path, "team"), [("a/one", b"content")]
    artifact = cache.add("key", REVISION, files)
    found = Packs(tmp_path, "team").find("key")
    assert (found.revision, found.entry(""), found.read("a/one")) == (REVISION, artifact.entry(""), b"content")
    assert Packs(tmp_path, "other team").find("key") is None

    [pack] = (tmp_path / "packs").iterdir()
    whole = pack.read_bytes()
    for damaged in (b"", whole[:-1], whole.replace(b"a/one", b"a/two")):
        pack.write_bytes(damaged)
        assert Packs(tmp_path, "team").find("key") is None
    for damage in (lambda: pack.write_bytes(whole.replace(b"content", b"altered")), lambda: shutil.rmtree(pack.parent)):
        damage()
        with pytest.raises(SourceError, match="the next fetch repairs that"):
            artifact.read("a/one")
        assert not artifact.is_intact()
        assert cache.add("key", REVISION, files) is artifact
        assert artifact.read("a/one") == b"content"


def test_a_full_cache_drops_the_packs_that_nothing_reads_from(tmp_path, monkeypatch):
    monkeypatch.setattr(packs, "MAX_CACHE_BYTES", 10)
    cache = Packs(tmp_path)
    held = cache.add("held", REVISION, [("a", b"1")])
    cache.add("dropped", REVISION, [("a", b"2")])
    cache.add("new", REVISION, [("a", b"3")])

    assert cache.find("dropped") is None
    assert (held.read("a"), cache.find("new").read("a")) == (b"1", b"3")


def test_a_published_archive_is_downloaded_once_and_named_by_the_present_spec(tmp_path):
    content, driver = zipped(member("a", b"1")), Drivers(tmp_path)
    digest = f"sha256:{hashlib.sha256(content).hexdigest()}"
    with FileServer() as server:
        url = f"{server.url}/fleet.tgz"
        server.files["/fleet.tgz"] = content
        first = driver(url, archive={"digest": digest, "revision": "v1"})
        artifact = first.fetch()
    assert first.fetch() is artifact
    renamed = driver(url, archive={"digest": digest, "revision": "v2"}).fetch()
    assert (renamed.revision.ref, renamed.read("a")) == ("v2", b"1")
