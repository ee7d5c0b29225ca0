import random
import re
import string
from dataclasses import replace

import pytest

from gitopsd.core.objects.identity import ObjectId, id_of
from gitopsd.core.random_values.names import hold_names
from gitopsd.core.random_values.renders import leaves_doubt
from gitopsd.core.render.manifest import Build, Manifest, Rerenders
from tests.support.objects import config_map, job

LOWER = string.ascii_lowercase + string.digits


def held(chart, revision="one", recorded=(), *, is_deployed=False, seed=0):
    """`chart` gets a function that makes random text. The manifests are sorted by name, as kustomize does."""
    chance = random.Random(seed)

    def render():
        bodies = chart(lambda length=6, alphabet=LOWER: "".join(chance.choices(alphabet, k=length)))
        return Build(tuple(Manifest(body, "test") for body in sorted(bodies, key=id_of)))

    series = [render(), render()]
    while leaves_doubt(series):
        series.append(render())
    build = replace(series[0], rerenders=Rerenders(tuple(series)))
    hold_names(build, "shop", revision, recorded, is_deployed=is_deployed)
    return sorted((manifest.body for manifest in build.manifests), key=id_of)


def names(bodies):
    return [body["metadata"]["name"] for body in bodies]


@pytest.mark.parametrize("name", ["seed-{0}", "seed{0}", "{0}-seed", "{0}", "a-{0}-seed-{1}", "v1.{0}"])
@pytest.mark.parametrize("alphabet", [LOWER, string.digits, string.hexdigits[:16]], ids=["text", "digits", "hex"])
def test_every_build_of_a_revision_has_the_same_name_and_references(name, alphabet):
    def chart(word):
        made = name.format(word(6, alphabet), word(6, alphabet))
        return [config_map("settings", {"url": f"http://{made}.shop:80/{made}"}), job(made)]

    first = held(chart)
    made = names(first)[1]
    assert re.fullmatch(name.format(".{6}", ".{6}"), made)
    assert first[0]["data"]["url"] == f"http://{made}.shop:80/{made}"
    for seed in range(200):
        assert held(chart, seed=seed) == first, seed
    assert names(held(chart, "two")) != names(first)


def test_names_of_one_pattern_stay_with_their_objects():
    def chart(word):
        return [job(f"seed-{word()}", image=image) for image in ("users", "orders", "stock")]

    first = held(chart)
    recorded = [ObjectId("batch", "Job", "shop", name) for name in names(first)]
    assert len(set(recorded)) == 3
    for seed in range(100):
        assert held(chart, recorded=recorded, is_deployed=True, seed=seed) == first, seed


def test_a_recorded_name_stays_and_a_jobs_only_for_its_revision():
    def chart(word):
        return [config_map("data-public"), config_map(f"data-{word()}"), job(f"seed-{word()}")]

    recorded = [ObjectId("", "ConfigMap", "shop", name) for name in ("data-public", "data-x1y2z3")]
    recorded.append(ObjectId("batch", "Job", "shop", "seed-a1b2c3"))
    assert names(held(chart, recorded=recorded, is_deployed=True)) == ["data-public", "data-x1y2z3", "seed-a1b2c3"]
    *kept, renewed = names(held(chart, recorded=recorded))
    assert kept == ["data-public", "data-x1y2z3"] and renewed != "seed-a1b2c3"
