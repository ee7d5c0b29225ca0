"""For `make fuzz`: input just past each limit is refused, and the costliest input just under it fits in memory."""

import http.client
import json
import re
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from gitopsd.core import limits
from gitopsd.core.limits import MIB
from gitopsd.source.helm.index import MAX_INDEX_BYTES
from gitopsd.web.hooks.delivery import LARGEST_BODY, MOST_VALUES
from tests.importing import argocd_support
from tests.limits.support import (
    SOURCE,
    assert_refused,
    build,
    cap,
    custom,
    document,
    generate,
    gitopsd,
    listed,
    matrix,
    python,
    sparse,
)
from tests.support import forges
from tests.support.file_server import FileServer
from tests.support.repo import write_files
from tests.support.waiting import eventually

FILE = limits.MAX_FILE_BYTES - 1000
OBJECT = limits.MAX_OBJECT_BYTES - 1000
WIDE = "\N{ROCKET}"
"""With one of these, each character of a Python string takes four bytes."""


def small_maps(values):
    """Maps of one key each, which take the most memory for their number. It is both YAML and JSON."""
    chains = (
        "".join(f'{{"{row:x}{depth:02}":' for depth in range(50)) + "1" + "}" * 50 for row in range(values // 101)
    )
    return f"[{','.join(chains)}]"


def as_json(data):
    return f'{{"apiVersion": "v1", "kind": "ConfigMap", "metadata": {{"name": "a"}}, "data": {data}}}'


def objects(count):
    return {"a.yaml": "---\n".join(custom("{a: b}", f"a{number}") for number in range(count))}


def copies(count, data):
    return {f"{number}.yaml": custom(data, f"a{number}") for number in range(count)}


BUILDS_PAST = {
    "object bytes": (lambda: copies(1, f"{{a: {'x' * FILE}}}"), "3 MiB"),
    "object values": (lambda: copies(1, listed("{}", limits.MAX_OBJECT_VALUES)), "500,000 keys"),
    "largest json": (lambda: {"a.json": as_json(small_maps(limits.MAX_VALUES - 1000))}, "3 MiB"),
    "yaml values": (lambda: {"a.yaml": custom(listed("{}", FILE // 3))}, "3,000,000 keys"),
    "json values": (lambda: {"a.json": as_json(listed("[]", FILE // 3))}, "3,000,000 keys"),
    "anchors": (lambda: {"a.yaml": custom(f"[{''.join(f'&{n:x} [],*{n:x},' for n in range(10**6))}]")}, "3,000,000"),
    "aliases": (lambda: {"a.yaml": custom(f"[&a {'x' * MIB}, {listed('*a', 10**5)}]")}, "16 MiB"),
    "yaml nesting": (lambda: {"a.yaml": "[" * FILE}, "100 levels"),
    "json nesting": (lambda: {"a.json": '{"a":' * 10**6}, "100 levels"),
    "directories": (lambda: {"a/" * 102 + "a.yaml": custom("{}")}, "100"),
    "bytes": (lambda: copies(22, f"{{a: {'x' * OBJECT}}}"), "64 MiB"),
    "wide text": (lambda: {"a.yaml": custom(f"{{a: {WIDE}{'x' * FILE}}}")}, "3,000,000 keys"),
    "objects": (lambda: objects(limits.MAX_BUILD_OBJECTS + 1), "50,000 objects"),
    "variables": (lambda: {"a.yaml": custom(f"{{a: '{'${V}' * (OBJECT // 4)}'}}")}, "100,000 variables"),
    "pattern": (lambda: {"a.yaml": custom(f"{{a: '${{V#{'?' * OBJECT}}}'}}")}, "1,000 characters"),
}


@pytest.mark.parametrize("name", BUILDS_PAST)
def test_a_build_past_a_limit_is_refused(tmp_path, name):
    files, limit = BUILDS_PAST[name]
    assert_refused(build(tmp_path, files(), postBuild={"substitute": {"V": "v"}}), limit)


def test_a_build_of_the_most_objects_fits(tmp_path):
    assert build(tmp_path, objects(limits.MAX_BUILD_OBJECTS)).status == 0


def test_a_mistake_at_the_end_of_millions_of_lines_is_found(tmp_path):
    ended = build(tmp_path, {"a.yaml": f"a: {WIDE}\n" + "##\n" * (FILE // 3) + "]"})
    assert f"a.yaml:{FILE // 3 + 2}: invalid YAML" in ended.errors


def test_what_helm_prints_counts(tmp_path, tools):
    tools.need("helm")
    template = custom('[{{ repeat 400000 "{}," }}]')
    files = {"Chart.yaml": "{apiVersion: v2, name: a, version: 1.0.0}"}
    assert_refused(
        build(tmp_path, files | {f"templates/{name}.yaml": template for name in "abcdefgh"}), "3,000,000 keys"
    )


def capped_daemon(gitops, *arguments):
    daemon = gitops.daemon_process(*arguments)
    cap(daemon.process.pid)
    return daemon


def assert_unharmed(daemon):
    assert daemon.request("GET", "/healthz")[0] == 200
    assert not [line for line in daemon.log() if re.search("MemoryError|Traceback", json.dumps(line))]
    peak = re.search(r"VmHWM:\s*(\d+)", Path(f"/proc/{daemon.process.pid}/status").read_text())
    print(f"{int(peak[1]) // 1024} MiB" if peak else "")


MOST = limits.MAX_VALUES - 1000
BUILDS_UNDER = {
    "values": lambda: copies(6, f"['${{V}}', {small_maps(MOST // 6)}]"),
    "bytes": lambda: copies(21, f"{{a: '${{V}}{'x' * OBJECT}'}}"),
    "wide text": lambda: copies(7, f"{{a: {WIDE}{'x' * OBJECT}}}"),
}


@pytest.mark.parametrize("name", BUILDS_UNDER)
def test_the_daemon_takes_a_build_just_under_a_limit(gitops, name):
    gitops.repo.commit(BUILDS_UNDER[name]())
    gitops.app(postBuild={"substitute": {"V": "v"}})
    daemon = capped_daemon(gitops)
    rows = eventually(lambda: daemon.process.poll() or daemon.app()["objects"], 200)
    assert_unharmed(daemon)
    assert rows[0]["kind"] == "ConfigMap"


def apps(count, values):
    """With this text as their Helm values."""
    text = json.dumps(document("App", "NAME", sourceRef={"name": "a"}, helm={"values": {"a": "VALUES"}}))
    return "\n".join(text.replace("NAME", f"a{number}").replace('"VALUES"', values) for number in range(count))


DOCUMENT = limits.MAX_DOCUMENT_VALUES - 1000
CONFIGURATIONS = {
    "most values": (lambda: apps(8, small_maps(DOCUMENT)), None),
    "most bytes": (lambda: apps(1, f'"{"x" * FILE}"'), None),
    "too many values": (lambda: apps(9, small_maps(DOCUMENT)), "2,000,000 keys"),
    "too large a document": (lambda: apps(1, small_maps(7 * DOCUMENT)), "250,000 keys"),
    "bad documents": (lambda: "--- a\n" * 1_900_000, "1,000 mistakes"),
    "bad fields": (lambda: json.dumps(document("App", images=[{}] * DOCUMENT)), "1,000 mistakes"),
}


@pytest.mark.parametrize("name", CONFIGURATIONS)
def test_a_configuration_at_a_limit(tmp_path, name):
    text, limit = CONFIGURATIONS[name]
    write_files(tmp_path, {"a.json": SOURCE, "b.yaml": text()})
    ended = gitopsd(tmp_path, "validate", "--config=.")
    if limit:
        assert_refused(ended, limit)
    else:
        assert ended.status == 0, ended.errors


def test_an_app_set_of_the_most_apps_and_values_fits(tmp_path):
    ended = generate(tmp_path, matrix(100, 100), directory={"exclude": [f"{n}{'x' * 10}" for n in range(170)]})
    assert ended.status == 0, ended.errors


APP_SETS_PAST = {
    "Apps": ({"generators": matrix(10_000, 10_000)}, "10,000 sets"),
    "parameters": ({"generators": matrix(1, 9000, {str(n): {} for n in range(20_000)})}, "2,000,000 keys"),
    "template": ({"generators": matrix(100, 100), "helm": {"values": {"a": [{}] * 200_000}}}, "2,000,000 keys"),
    "strings": ({"generators": matrix(1, 1, {"c": "x" * 10**6}), "components": ["a{{.c}}"] * 5000}, "1,048,576"),
}


@pytest.mark.parametrize("name", APP_SETS_PAST)
def test_an_app_set_past_a_limit_is_refused(tmp_path, name):
    arguments, limit = APP_SETS_PAST[name]
    assert_refused(generate(tmp_path, **arguments), limit)


@pytest.mark.parametrize("name", ["versions", "text"])
def test_the_largest_index_of_charts_fits(tmp_path, name):
    size = MAX_INDEX_BYTES - 100
    releases = listed("{version: 1}", size // 13) if name == "versions" else f"[{{notes: {WIDE}{'x' * size}}}]"
    with FileServer() as server:
        server.files["/index.yaml"] = f"entries:\n  web: {releases}".encode()
        ended = build(tmp_path, {"README": ""}, helm={"chart": {"repo": server.url, "name": "web"}})
    assert ("limit of 100,000 versions" if name == "versions" else "no such chart") in ended.errors


def test_an_import_of_the_most_values_is_explained(tmp_path):
    application = json.dumps(argocd_support.application(source={"helm": {"valuesObject": {"a": "VALUES"}}}))
    write_files(tmp_path, {"a.json": application.replace('"VALUES"', small_maps(MOST))})
    assert_refused(gitopsd(tmp_path, "import", "argocd", "a.json"), "250,000 keys")


@pytest.mark.parametrize("flag", ["--api-token-file", "--webhook-secret-file"])
def test_a_huge_token_is_not_read(gitops, tmp_path, flag):
    sparse(tmp_path / "token", 2048 * MIB)
    assert_refused(python(tmp_path, *gitops.argv("run", "--listen=127.0.0.1:0", f"{flag}=token")[1:]), "8192 bytes")


def post(daemon, hook):
    connection = http.client.HTTPConnection(daemon.url.removeprefix("http://"), timeout=200)
    try:
        connection.request("POST", hook.path, hook.body, hook.headers)
        reply = connection.getresponse()
        return reply.status, json.load(reply)["message"]
    finally:
        connection.close()


def test_the_daemon_takes_bodies_at_their_limits(gitops, tmp_path):
    def push(commits):
        return forges.github(payload=f'{{"repository": {{"url": "{forges.HTTPS}"}}, "commits": {commits}}}'.encode())

    gitops.repo.commit()
    (tmp_path / "secret").write_text(forges.SECRET)
    daemon = capped_daemon(gitops, f"--webhook-secret-file={tmp_path / 'secret'}")
    assert post(daemon, push(" " * LARGEST_BODY)) == (413, "the body is larger than the limit of 25 MiB")
    status, message = post(daemon, push(listed("{}", LARGEST_BODY // 3 - 100)))
    assert status == 413 and "limit of 1,000,000 keys" in message
    assert post(daemon, forges.Hook("/api/v1/sync", {}, bytes(200 * MIB)))[0] == 400
    for hook in (push(f'"{WIDE}{"x" * (LARGEST_BODY - 200)}"'), push(f'["{WIDE}", {small_maps(MOST_VALUES - 100)}]')):
        assert post(daemon, hook)[0] == 200
        with ThreadPoolExecutor(16) as senders:
            assert {status for status, _ in senders.map(post, [daemon] * 16, [hook] * 16)} <= {200, 408, 503}
    assert_unharmed(daemon)
