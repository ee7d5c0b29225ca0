import pytest

from gitopsd.core.objects.digest import Digester
from gitopsd.core.output import output_digest
from gitopsd.core.render.manifest import Build, Manifest
from tests.support.objects import config_map


def build(*bodies, rerenders=()):
    return Build(tuple(Manifest(body, "file") for body in bodies), rerenders=rerenders)


def digest_of(first, second, name="one", other_name="one"):
    fixed = config_map("fixed")
    again = build(fixed, config_map(other_name, {"text": second}))
    return output_digest(build(config_map(name, {"text": first}), fixed, rerenders=(again,)), "ns", Digester(b"key"))


@pytest.mark.parametrize(
    ("earlier", "later", "is_same"),
    [
        (("url: db1 pw: aaa1", "url: db1 pw: bbb2"), ("url: db1 pw: ccc3", "url: db1 pw: ddd4"), True),
        (("url: db1 pw: aaa1", "url: db1 pw: bbb2"), ("url: db2 pw: ccc3", "url: db2 pw: ddd4"), False),
        (("2026-01-02T03:04:05Z", "2026-01-02T03:04:06Z"), ("2027-11-12T13:14:59Z", "2027-11-12T13:15:00Z"), True),
        (("2026-01-02T03:04:05Z",) * 2, ("2027-11-12T13:14:15Z",) * 2, False),
        (("text", "text", "seed-a", "seed-b"), ("text", "text", "seed-c", "seed-d"), True),
        (("text", "text", "seed-a", "seed-b"), ("other", "other", "seed-c", "seed-d"), False),
    ],
    ids=["password", "text beside it", "clock", "time from Git", "random name", "content under a random name"],
)
def test_only_what_differs_between_renders_is_left_out(earlier, later, is_same):
    assert (digest_of(*earlier) == digest_of(*later)) == is_same


def test_the_key_and_the_namespace_count_and_the_order_does_not():
    one, two, digest = config_map("one"), config_map("two"), Digester(b"key")
    known = output_digest(build(one, two), "ns", digest)
    assert output_digest(build(two, one), "ns", digest) == known
    assert output_digest(build(one, two), "other", digest) != known
    assert output_digest(build(one, two), "ns", Digester(b"other")) != known
