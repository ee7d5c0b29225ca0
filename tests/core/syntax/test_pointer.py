import pytest

from gitopsd.core.syntax.pointer import escape, locate, parse_pointer

POD = {
    "labels": {"a/b": "x", "c~1": "y", "0": "z"},
    "ports": [{"port": 53, "protocol": "TCP"}, {"port": 53, "protocol": "UDP", "open": True}, "text"],
}


@pytest.mark.parametrize(
    ("pointer", "locations"),
    [
        ("/labels/a~1b", [("labels", "a/b")]),
        ("/labels/0", [("labels", "0")]),
        ("/labels/*", [("labels", "a/b"), ("labels", "c~1"), ("labels", "0")]),
        ("/ports/1/port", [("ports", 1, "port")]),
        ("/ports/*/port", [("ports", 0, "port"), ("ports", 1, "port")]),
        ("/ports/[port=53]", [("ports", 0), ("ports", 1)]),
        ("/ports/[port=53, protocol='UDP']", [("ports", 1)]),
        ("/ports/[open=true]", [("ports", 1)]),
        ("/ports/[open=None]", []),
        ("/ports/3", []),
        ("/ports/-1", []),
        ("/ports/2/0", []),
        ("/labels/[0=z]", []),
        ("/absent/*", []),
    ],
)
def test_what_a_pointer_selects(pointer, locations):
    assert list(locate(POD, parse_pointer(pointer))) == locations


@pytest.mark.parametrize("name", ["a/b", "~", "~1", "~0/~1/"])
def test_an_escaped_name_parses_back(name):
    assert parse_pointer(f"/{escape(name)}") == (name,)


@pytest.mark.parametrize(
    ("pointer", "words"),
    [
        (".spec.replicas", "not a JSON pointer"),
        ("/spec/", "empty segment"),
        ("/a~b", "stray '~'"),
        ("/ports[port=53]", "segment of its own"),
        ("/ports/[53]", "segment of its own"),
        ("/ports/[=53]", "segment of its own"),
    ],
)
def test_a_bad_pointer_says_how_to_write_it(pointer, words):
    with pytest.raises(ValueError, match=words):
        parse_pointer(pointer)
