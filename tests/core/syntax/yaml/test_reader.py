import codecs
import random

import orjson
import pytest

from gitopsd.core.limits import MAX_FILE_BYTES, MAX_NESTING
from gitopsd.core.syntax.yaml.reader import Document, YamlError, read_documents

CLEAN = "name: café 😀\ntext: |\n  one\n  ---\n---\n# comment\nsecond: 2\n"


def error_of(data):
    with pytest.raises(YamlError) as caught:
        read_documents(data if isinstance(data, bytes) else data.encode())
    return caught.value


@pytest.mark.parametrize(
    "data",
    [
        CLEAN.encode(),
        CLEAN.encode("utf-8-sig"),
        CLEAN.encode("utf-16"),
        CLEAN.encode("utf-32"),
        CLEAN.encode("utf-16-le"),
        codecs.BOM_UTF16_BE + CLEAN.encode("utf-16-be"),
        CLEAN.replace("\n", "\r\n").encode(),
        CLEAN.replace("\n", "\r").encode(),
        CLEAN.replace("# comment", "\ufeff# comment").encode(),
        CLEAN.rstrip().encode(),
        (CLEAN + "---\n---\n# nothing\n").encode(),
    ],
    ids=range(11),
)
def test_every_way_of_saving_gives_the_same_documents(data):
    assert read_documents(data) == [Document({"name": "café 😀", "text": "one\n---\n"}, 1), Document({"second": 2}, 7)]


def test_aliases_share_nothing():
    value = read_documents(b"labels: &l {deep: {a: b}}\nselector: *l\nmerged: {<<: *l}\n")[0].value
    value["labels"]["deep"]["added"] = "x"
    assert value["selector"] == value["merged"] == {"deep": {"a": "b"}}


@pytest.mark.parametrize(
    ("text", "duplicates"),
    [
        ("a: 1\nb:\n  c: 1\n  'c': 2\n", (("c", 4),)),
        ("<<: {a: 1}\na: 2\n", ()),
        ("<<: {a: 1}\na: 2\na: 3\n", (("a", 3),)),
        ("a: 2\n<<: {a: 1}\n", (("a", 2),)),
        ('{"a": 1, "a": 2}', (("a", 1),)),
    ],
)
def test_a_value_that_is_silently_replaced_is_reported(text, duplicates):
    assert read_documents(text.encode())[0].duplicates == duplicates


@pytest.mark.parametrize(
    "source",
    [
        b"*hunter2",
        b"'hunter2",
        b"hunter2: x",
        b"@hunter2",
        b'"hunter2\\q"',
        b'"hunter2\\ud800"',
        b"!!int hunter2",
        b"!!binary hunter2",
        b"!hunter2!x y",
        b"hunter2\x01",
        b"hunter2\xe9",
        b"{{ hunter2 }}",
        b"&hunter2 [*hunter2]",
        b"{<<: hunter2}",
        b"{~: hunter2}",
        b".inf",
    ],
)
def test_an_error_gives_the_line_and_quotes_nothing(source):
    error = error_of(b"a: 1\n---\npassword: " + source + b"\n")
    assert error.line == 3
    assert "hunter2" not in str(error)


def test_an_alias_bomb_is_refused():
    lines = ["l0: &l0 [x]", *(f"l{n + 1}: &l{n + 1} [{', '.join([f'*l{n}'] * 9)}]" for n in range(30))]
    assert "aliases, what is read has more than the limit" in error_of("\n".join(lines)).message
    assert "limit of 16 MiB" in error_of(f"- &a {'x' * 100_000}\n" + "- *a\n" * 1000).message


@pytest.mark.parametrize(
    "text",
    [
        "[" * 10_000,
        "- " * 10_000 + "x",
        '{"a":' * 10_000 + "1" + "}" * 10_000,
        '{"a":' * 101 + "1" + "}" * 101,
        "- &a0 []\n" + "".join(f"- &a{n + 1} [*a{n}]\n" for n in range(300)),
    ],
    ids=range(5),
)
def test_deep_nesting_is_refused(text):
    assert f"limit of {MAX_NESTING} levels" in error_of(text).message


def test_the_deepest_allowed_value_can_be_serialised():
    text = b"[" * MAX_NESTING + b"]" * MAX_NESTING
    assert orjson.dumps(read_documents(text)[0].value) == text


def test_a_file_over_the_limit_is_refused():
    assert "limit of 32 MiB" in error_of(b"#" * (MAX_FILE_BYTES + 1)).message


def test_damaged_text_gives_json_values_or_a_yaml_error():
    chance, outcomes = random.Random(2), set()
    samples = [
        b"a: &x {b: [1, 0x2, !!str c]}\nd: *x\n<<: *x\ne: |\n  t\n---\n? f\n: 'g'\n",
        b'{"a": [1e3, "\\ud83d\\ude00"]}',
    ]
    for _ in range(4000):
        data = bytearray(chance.choice(samples))
        for _ in range(chance.randint(1, 3)):
            data[chance.randrange(len(data))] = chance.choice(b"\0\xff \n\t&*!%{}[]:,-?|'\"\\<.09e")
        try:
            values = [document.value for document in read_documents(bytes(data))]
        except YamlError as error:
            assert error.line >= 1
            outcomes.add("refused")
        else:
            assert orjson.loads(orjson.dumps(values)) == values
            outcomes.add("read")
    assert outcomes == {"read", "refused"}


@pytest.mark.parametrize(
    ("text", "hint"),
    [
        ("a:\n\tb: 1\n", "not tabs"),
        ("a:\xa01\nb: 2\n", "no-break space"),
        ("```yaml\na: 1\n```\n", "code fence"),
        ("a: 1\n<<<<<<< HEAD\nb: 2\n", "merge conflict"),
        ('{\n"a": 1\n// note\n"b": 2}', "no comments"),
        ("{{- if .x }}\na: 1\n", "template"),
    ],
)
def test_a_common_slip_is_named(text, hint):
    assert hint in error_of(text).message
