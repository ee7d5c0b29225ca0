import pytest

from gitopsd.core.objects.digest import Digester
from gitopsd.core.output import output_digest
from gitopsd.core.render.manifest import Build, Manifest, Rerenders
from tests.support.objects import config_map


def build(*bodies, rerenders=None):
    return Build(tuple(Manifest(body, "file") for body in bodies), rerenders=rerenders)


def digest_of(*samples, names=None):
    fixed = config_map("fixed")
    bodies = [config_map(name, {"text": text}) for name, text in zip(names or ["one"] * 6, samples, strict=False)]
    series = (build(bodies[0], fixed), *(build(fixed, body) for body in bodies[1:]))
    return output_digest(build(bodies[0], fixed, rerenders=Rerenders(series)), "ns", Digester(b"key"))


@pytest.mark.parametrize(
    ("earlier", "later", "is_same"),
    [
        (("url: db1 pw: aaa1", "url: db1 pw: bbb2"), ("url: db1 pw: ccc3", "url: db1 pw: ddd4"), True),
        (("url: db1 pw: aaa1", "url: db1 pw: bbb2"), ("url: db2 pw: ccc3", "url: db2 pw: ddd4"), False),
        (("eu-aaa1", "eu-bbb2"), ("eu-ccc3", "eu-ddd4"), True),
        (("eu-aaa1", "eu-bbb2"), ("us-ccc3", "us-ddd4"), False),
        (("eu-aaa1", "eu-abb2", "eu-ccc3"), ("eu-ccc3", "eu-ddd4"), True),
        (("2009-11-23", "2014-04-17", "2009-11-23"), ("23.11.2009", "17.04.2014", "23.11.2009"), False),
        (("2026-01-02T03:04:05Z",) * 2, ("2027-11-12T13:14:15Z",) * 2, False),
    ],
    ids=["password", "text beside it", "word", "text in it", "chance in it", "format of a time", "time from Git"],
)
def test_only_what_differs_between_renders_is_left_out(earlier, later, is_same):
    assert (digest_of(*earlier) == digest_of(*later)) == is_same


def test_of_a_random_name_only_the_fixed_text_counts():
    known = digest_of("text", "text", names=["seed-a", "seed-b"])
    assert digest_of("text", "text", names=["seed-c", "seed-d"]) == known
    assert digest_of("text", "text", names=["load-c", "load-d"]) != known
    assert digest_of("other", "other", names=["seed-c", "seed-d"]) != known


def test_the_key_and_the_namespace_count_and_the_order_does_not():
    one, two, digest = config_map("one"), config_map("two"), Digester(b"key")
    known = output_digest(build(one, two), "ns", digest)
    assert output_digest(build(two, one), "ns", digest) == known
    assert output_digest(build(one, two), "other", digest) != known
    assert output_digest(build(one, two), "ns", Digester(b"other")) != known
