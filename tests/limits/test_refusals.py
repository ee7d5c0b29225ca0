"""Small or sparse input that would take gigabytes. full_size.py has what must be large to reach its limit."""

import gzip
import tarfile

import pytest

from gitopsd.core.limits import MIB
from gitopsd.core.syntax.yaml.reader import YamlError, read_documents
from gitopsd.core.syntax.yaml.tally import Tally
from tests.limits import support
from tests.limits.support import assert_refused, build, custom, generate, gitopsd, listed, matrix, sparse
from tests.support.file_server import FileServer


def test_the_cap_is_real(tmp_path):
    assert "MemoryError" in support.python(tmp_path, "-c", f"bytes({support.MEMORY})").errors


@pytest.mark.parametrize(
    ("arguments", "limit"),
    [
        (["validate", "--config=."], "32 MiB"),
        (["import", "argocd", "."], "32 MiB"),
        (["build", "--url=https://git.example.com/never-fetched.git", "--local=."], "32 MiB"),
    ],
    ids=["configuration", "import", "manifest"],
)
def test_huge_files_are_not_read(tmp_path, arguments, limit):
    for number in range(40):
        sparse(tmp_path / f"{number}.yaml", 2048 * MIB)
    assert_refused(gitopsd(tmp_path, *arguments), limit)


def test_aliases_in_many_files_add_up(tmp_path):
    text = f"{{a: &a {listed('{}', 1000)}, b: {listed('*a', 450)}}}"
    assert_refused(build(tmp_path, {f"{name}.yaml": custom(text, name) for name in "abcdefghij"}), "3,000,000 keys")


def test_nested_variables_add_up(tmp_path):
    level = "${V/${V//a/${W}}/"
    manifest = custom(f"{{a: '{level * 95}{'}' * 95}'}}")
    variables = {"substitute": {"V": "a" * 3000, "W": "\N{ROCKET}" * 3000}}
    assert_refused(build(tmp_path, {"a.yaml": manifest}, postBuild=variables), "16 MiB")


def test_a_matrix_cannot_multiply_a_long_parameter(tmp_path):
    generators = matrix(1, 9000, {"long": "x" * 500_000}, {"copy": "y{{.long}}"})
    assert_refused(generate(tmp_path, generators), "32 MiB")


@pytest.mark.parametrize("kind", [tarfile.REGTYPE, tarfile.GNUTYPE_LONGNAME], ids=["file", "name"])
def test_an_archive_is_not_unpacked_past_the_limit(tmp_path, kind):
    files = {"web.tgz": support.archive_of_zeros(kind, 2048)}
    assert_refused(build(tmp_path, files, helm={"chart": {"sourceRef": {"name": "a"}, "path": "web.tgz"}}), "64 MiB")


def test_a_compressed_index_is_not_unpacked_past_the_limit(tmp_path):
    def index(handler):
        handler.send_response(200)
        handler.send_header("Content-Encoding", "gzip")
        handler.end_headers()
        handler.wfile.write(gzip.compress(b"#" * MIB) * 2048)

    with FileServer() as server:
        server.files["/index.yaml"] = index
        assert_refused(build(tmp_path, {"README": ""}, helm={"chart": {"repo": server.url, "name": "web"}}), "64 MiB")


@pytest.mark.parametrize("text", [b"a: [1, {b: c}]", b'{"a": [1, {"b": "c,:[\\"{"}]}'])
def test_keys_and_values_are_counted_exactly_and_across_files(text):
    read_documents(text, tally=(tally := Tally(14)))
    read_documents(text, tally=tally)
    with pytest.raises(YamlError, match="limit of 13 keys and values"):
        read_documents(text, tally=Tally(13, count=7))
    assert tally.count == 14
