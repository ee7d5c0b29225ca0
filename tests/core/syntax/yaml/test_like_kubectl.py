import random

import orjson
import pytest

from gitopsd.core.syntax.yaml.reader import read_documents
from gitopsd.core.syntax.yaml.writer import write_documents

HEAD = "apiVersion: example.com/v1\nkind: Thing\nmetadata: {name: a}\n"
SCALARS = (
    "0644 0o644 0O17 08 1e3 on y N Off yEs 22:22 2024-01-02 2024-01-02T03:04:05Z = << ~ Null nULL 1.0 1.10 1_000 "
    "0x1F -0x1F 0b11 0b-1 +1 +.5 .5 1. ._5 .5_0 1__ _1 0_8 1e400 -0 -0.0 1e-7 1e21 12345e6 1.2.3 ١٢٣ "
    "9223372036854775807 9223372036854775808 -9223372036854775809 18446744073709551616 1234567890123456789.0 "
    "0xFFFFFFFFFFFFFFFF 0x10000000000000000 07777777777777777777777777"
)
STRUCTURES = [
    "!!str 1",
    "!!int '1'",
    "!!float 1",
    "!!binary aGk=",
    "!!binary /w==",
    "! 1",
    "!custom 1",
    "!!set {a, b}",
    "9" * 5000,
    "{9000: a, on: b, 1.5: c, 1e3: d, 0x10: e, 1e7: f, 123456789.0: g, .inf: h, 0.00001: i, 1.10: j}",
    "{a: 1, a: 2}",
    "{a: 1, <<: {a: 2, b: 3}, b: 4}",
    "{<<: [{a: 1}, {a: 2, b: 2}]}",
    "{'<<': {a: 1}}",
    "[&n 010, *n, {*n : x}, &m {k: [1]}, *m, {<<: *m}, &n again, *n]",
    "|\n  one\n  ---\n  two",
    ">-\n  folded\n  text",
]


def ours(text):
    return [document.value["value"] for document in read_documents(text.encode())]


def comparable(value):
    """Tells true from 1, and takes a number that only a float can hold as that float."""
    if isinstance(value, dict):
        return {key: comparable(item) for key, item in value.items()}
    if isinstance(value, list):
        return [comparable(item) for item in value]
    if type(value) is int and not -(2**63) <= value < 2**63:
        value = float(value)
    return type(value).__name__, value


def assert_same_as_kubectl(kubectl_reads, sources):
    text = "\n---\n".join(f"{HEAD}value: {source}" for source in sources)
    values = ours(text)
    for source, mine, theirs in zip(sources, values, kubectl_reads(text), strict=True):
        assert comparable(mine) == comparable(theirs), source
    assert orjson.loads(orjson.dumps(values)) == values


def test_scalars_that_yaml_libraries_misread():
    text = "value: [0644, 0o644, 08, 1e3, on, y, 22:22, 2024-01-02, =, {9000: a, on: b}]"
    expected = [420, 420, 8, 1000, True, True, "22:22", "2024-01-02", "=", {"9000": "a", "true": "b"}]
    assert comparable(ours(text)) == comparable([expected])


def test_scalars_tags_keys_and_merges_match_kubectl(kubectl_reads):
    assert_same_as_kubectl(kubectl_reads, [*SCALARS.split(), *STRUCTURES])


def test_random_number_like_text_matches_kubectl(kubectl_reads):
    chance = random.Random(1)
    words = {"".join(chance.choices("000112789__..+-eExXoObBf", k=chance.randint(2, 6))) for _ in range(3000)}
    words = sorted(word for word in words if word != "---")
    assert_same_as_kubectl(kubectl_reads, ["".join(f"\n- {word}" for word in words)])
    assert_same_as_kubectl(kubectl_reads, ["".join(f"\n- {word}: 1" for word in words)])


def test_a_final_block_scalar_needs_no_final_newline(kubectl_reads):
    text = f"{HEAD}value: |\n  last"
    assert ours(text) == kubectl_reads(text) == ["last\n"]


def test_json_matches_kubectl(kubectl_reads):
    head = '{\n\t"apiVersion": "example.com/v1", "kind": "Thing", "metadata": {"name": "a"}, "value": '
    sources = [r'"\ud83d\ude00 \/"', r'"lone \ud800"', "1" + "0" * 30, "1.0", "1e3", '"\x7f\x85"', '{"a":1,"a":2}']
    text = "\n".join(f"{head}{source}}}" for source in sources)
    assert comparable(ours(text)) == comparable(kubectl_reads(text))
    assert orjson.dumps(ours(text))


@pytest.mark.parametrize("seed", range(2))
def test_written_values_are_read_back_unchanged(kubectl_reads, seed):
    chance = random.Random(seed)
    pieces = [*SCALARS.split(), *"\n\n\n  \t\r\0\x7f\x85\xa0\u2028\ufeff\uffff😀é#:-'\"\\|>&*!%{[,?", "---", "...", "a"]

    def text():
        return "".join(chance.choices(pieces, k=chance.randint(0, 4)))

    def value(depth):
        choice = chance.randrange(6 if depth else 4)
        if choice == 5:
            return {text(): value(depth - 1) for _ in range(chance.randrange(5))}
        if choice == 4:
            return [value(depth - 1) for _ in range(chance.randrange(5))]
        return text() if choice else chance.choice([None, True, False, 0, -7, 2**63 - 1, 0.1, 1e-9, 1e30])

    values = [pieces, dict.fromkeys(pieces, "x" * 200 + " y"), *(value(3) for _ in range(600))]
    head = {"apiVersion": "example.com/v1", "kind": "Thing", "metadata": {"name": "a"}}
    written = write_documents({**head, "value": item} for item in values)
    assert comparable(ours(written)) == comparable(values)
    assert comparable(kubectl_reads(written)) == comparable(values)


def test_written_text_is_easy_to_read():
    written = write_documents([{"name": "web", "tag": "12345e6", "mode": "08", "script": "a\nb\n", "ports": [80]}])
    assert written == '---\nname: web\ntag: "12345e6"\nmode: "08"\nscript: |\n  a\n  b\nports:\n- 80\n'
