"""Targets for what arrives as a file or a body."""

import codecs
import contextlib
import gzip
import io
import json
import tarfile
from pathlib import Path
from urllib.parse import urlencode

import orjson
from starlette.datastructures import Headers

from gitopsd.build.helm.chart import files_in
from gitopsd.core.errors import BuildError
from gitopsd.core.fields import fieldset
from gitopsd.core.syntax.yaml.reader import YamlError, decode_text, read_documents
from gitopsd.core.syntax.yaml.scalars import as_key, as_value, resolve_plain, resolve_tagged
from gitopsd.core.syntax.yaml.tally import Tally, json_has_more_than, size_of
from gitopsd.core.syntax.yaml.writer import write_documents
from gitopsd.state import inventory_codec
from gitopsd.web.hooks.delivery import Delivery
from gitopsd.web.hooks.forges import FORGES
from gitopsd.web.replies import HttpError
from tests.fuzz.target import json_in, same, target
from tests.support import forges


def _values(data):
    return [document.value for document in read_documents(data)]


@target("yes", "~", "0x1F", "0o17", "-0b101", "1_000", "1e3", ".5", "3.4e38", "18446744073709551615", "a: b\n")
def yaml_scalars(data):
    text = data.decode(errors="replace")
    assert _values(write_documents([{text: text}]).encode()) == [{text: text}], "text stays text"
    for name in ("null", "bool", "int", "float", "binary", "str"):
        with contextlib.suppress(ValueError):
            resolve_tagged(text, f"tag:yaml.org,2002:{name}")
    scalar = resolve_plain(text)
    assert scalar == text or not isinstance(scalar, str)
    assert scalar is None or isinstance(as_key(scalar), str)
    try:
        value = as_value(scalar)
    except ValueError:
        return False
    assert same(_values(write_documents([[value]]).encode()), [[value]])
    return True


@target(
    "a: &a {b: [1, 2.5, null]}\nc:\n  <<: [*a]\n  b: !!str 1\n? d\n: *a\n---\n- |+\n  text\n\n- >-\n  x\n  y\n",
    "%YAML 1.1\n---\n\"\\u00e9\\N\": 'it''s' # note\n1.5: !!binary aGk=\n&k key: *k\n...\n",
    '{"a": [1e3, "\\ud83d\\ude00", true], "a": {}}\n{"b": 12345678901234567890123}',
    "a: b\r\n".encode("utf-16"),
)
def yaml_files(data):
    try:
        documents = read_documents(data, tally=(tally := Tally()))
    except YamlError as error:
        assert 1 <= error.line <= len(data) + 1
        return False
    values = [document.value for document in documents]
    assert sum(size_of(value).values for value in values) <= tally.count, "nothing escapes the limit"
    assert same(_values(write_documents(values).encode()), values)
    assert same(_values(orjson.dumps({"all": values})), [{"all": values}])
    if "\ufeff" not in (text := decode_text(data)):
        resaved = codecs.BOM_UTF32_LE + text.replace("\n", "\r\n").encode("utf-32-le")
        assert same(_values(resaved), values), "the encoding and the line ends make no difference"
    return True


_FIELDS = {
    "f:spec": {
        "f:ports": {".": {}, 'k:{"port":80,"protocol":"TCP"}': {".": {}, "f:port": {}, "f:name": {}}},
        "f:finalizers": {'v:"a"': {}},
        "f:args": {"i:0": {}},
    }
}
_OBJECT = {"spec": {"ports": [{"port": 80, "name": "http"}, {"port": 81}], "finalizers": ["a", "b"], "args": ["x"]}}


@target([{"fields": _FIELDS, "object": _OBJECT}], takes_documents=True)
def field_sets(data):
    given = json_in(data)
    if not isinstance(given, dict) or not isinstance(live := given.get("object"), dict):
        return False
    try:
        paths = fieldset.parse(given.get("fields"))
    except ValueError:
        return False
    assert fieldset.parse(orjson.loads(orjson.dumps(fieldset.serialise(paths)))) == paths
    outermost, before = fieldset.outermost(paths), repr(live)
    for path in paths:
        assert fieldset.render(path).encode()
        assert sum(fieldset.within(path, outer) for outer in outermost) == 1
        assert fieldset.holds(live, path) == (fieldset.location_of(live, path) is not None)
    list(fieldset.leaves(live, fieldset.shape_of(paths)))
    stripped = fieldset.without(live, paths, {})
    assert repr(live) == before, "stripping works on a copy"
    assert json.dumps(stripped) and size_of(stripped).values <= size_of(live).values
    assert not any(fieldset.holds(stripped, path) for path in paths if all(step[0] == "f" for step in path))
    return True


@target((Path(__file__).parents[1] / "state/format-1-inventory.json").read_bytes(), takes_documents=True)
def inventories(data):
    with contextlib.suppress(ValueError):
        inventory_codec.decode(data)
    try:
        inventory = inventory_codec.decode(gzip.compress(data, 0))
    except ValueError:
        return False
    stored = inventory_codec.decode(inventory_codec.encode(inventory))
    assert stored.records.keys() == inventory.records.keys()
    assert inventory_codec.decode(inventory_codec.encode(stored)) == stored
    return True


def _tar(form):
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w", format=form) as archive:
        for name in ("web/Chart.yaml", f"web/templates/{'é' * 60}.yaml"):
            member = tarfile.TarInfo(name)
            member.size = 4
            archive.addfile(member, io.BytesIO(b"a: b"))
    return buffer.getvalue()[:3584]


def _with_checksums(tar):
    """Otherwise hardly any changed header would be looked at."""
    mended = bytearray(tar)
    for start in range(0, len(tar) - 511, 512):
        if tar[start + 257 : start + 262] == b"ustar":
            mended[start + 148 : start + 156] = b" " * 8
            mended[start + 148 : start + 155] = b"%06o\0" % sum(mended[start : start + 512])
    return bytes(mended)


@target(_tar(tarfile.PAX_FORMAT), _tar(tarfile.GNU_FORMAT))
def chart_archives(data):
    try:
        files = list(files_in(gzip.compress(_with_checksums(data), 0), "web"))
    except BuildError as error:
        assert error.message.startswith("web: ")
        return False
    assert all(isinstance(path, str) and isinstance(content, bytes) for path, content in files)
    return bool(files)


_PUSH_EVENTS = {
    "github": ["push"],
    "gitea": ["push"],
    "gitlab": ["Push Hook", "System Hook"],
    "bitbucket": ["repo:push", "repo:refs_changed"],
}
_AS_FORM = Headers({"content-type": "application/x-www-form-urlencoded"})
_BITBUCKET = {"full_name": "a/b", "slug": "b", "project": {"key": "A"}, "links": {"clone": [{"href": forges.SSH}]}}


def _pushes(delivery):
    for forge in FORGES:
        for event in _PUSH_EVENTS[forge.name]:
            try:
                yield forge.push_in(event, delivery)
            except HttpError as refusal:
                assert refusal.status == 400
                yield None


@target(forges.github().body, forges.gitlab().body, [{"repository": _BITBUCKET}], takes_documents=True)
def webhooks(data):
    sent = data[:60].decode("latin-1")
    proofs = {name.lower(): sent for forge in FORGES for name in (*forge.proof_headers, "webhook-timestamp")}
    forged = Delivery(Headers({**_AS_FORM, **proofs}), data)
    assert not any(forge.is_authentic(forged, forges.SIGNING_TOKEN.encode()) for forge in FORGES)
    pushes = list(_pushes(Delivery(Headers(), data)))
    assert pushes == list(_pushes(Delivery(_AS_FORM, urlencode({"payload": data}).encode())))
    for push in filter(None, pushes):
        assert all(map(push.went_to, push.urls))
        assert isinstance(push.went_to(forges.HTTPS), bool)
    if (payload := json_in(data)) is not None:
        assert json_has_more_than(data.decode(), size_of(payload).values - 1)
        assert not json_has_more_than(orjson.dumps(payload).decode(), size_of(payload).values)
    return any(pushes)
