"""The choice of values for texts that are awkward to take apart, with renders made up here."""

import base64
import hashlib
import random
import string
import uuid
from dataclasses import replace
from datetime import datetime, timedelta

import bcrypt
import pytest

from gitopsd.build.helm.clock import MOMENTS
from gitopsd.core.inventory.inventory import Record
from gitopsd.core.objects import kinds
from gitopsd.core.objects.digest import Digester
from gitopsd.core.objects.identity import Key, Owner
from gitopsd.core.random_values.fields import random_fields
from gitopsd.core.random_values.keeper import RandomValueKeeper
from gitopsd.core.random_values.renders import leaves_doubt
from gitopsd.core.render.desired import Catalogue, prepare
from gitopsd.core.render.manifest import Build, Manifest, Rerenders
from gitopsd.runtime.render.stabilize import prepared
from tests.support import objects

DIGEST = Digester(b"key")
EARLY, LATE = (datetime.strptime(moment, "%Y%m%d %H%M%S.%f") for moment in MOMENTS)
NOW = datetime(2026, 11, 17, 19, 47, 51)


class App:
    """Takes charts as functions that return the data of each Secret. Every build is applied at once."""

    def __init__(self, seed=0):
        self.random, self.live, self.records = random.Random(seed), {}, {}

    def word(self, length=20, alphabet=string.ascii_letters + string.digits):
        return "".join(self.random.choices(alphabet, k=length))

    def build(self, chart, now=None):
        """With `now`, the chart takes a time, and is rendered as the builder renders one that reads the clock."""
        first = self._rendered(chart(now) if now else chart())
        series = [self._rendered(chart(moment)) for moment in (EARLY, LATE, EARLY)] if now else [first]
        while len(series) < 2 or leaves_doubt(series):
            series.append(self._rendered(chart(EARLY) if now else chart()))
        built, rerenders = prepared(replace(first, rerenders=Rerenders(tuple(series))), self._prepared)
        live = {found: self.live.get(found.name) for found in built.objects}
        result = RandomValueKeeper(built, random_fields(built, rerenders), live, self.records, DIGEST).result(0)
        for found, item in result.objects.items():
            self.live[found.name] = item.body()
            self.records[found] = Record(
                "v1", "uid", manifest=item.digest, generated=item.generated, settled=item.settled or {}
            )
        self.notes, self.renders = result.notes, len(series)
        return {found.name: item.renewal for found, item in result.objects.items() if item.renewal}

    def value(self, name):
        return base64.b64decode(self.live[name]["data"]["a"]).decode("latin-1")

    def _rendered(self, texts):
        data = {name: {"a": base64.b64encode(text.encode("latin-1")).decode()} for name, text in texts.items()}
        manifests = [Manifest(objects.manifest("v1", "Secret", name, data=one), "test") for name, one in data.items()]
        return Build(tuple(manifests))

    def _prepared(self, build):
        catalogue = Catalogue(kinds.guess_resource, lambda _: None)
        return prepare(build, Owner(Key("state", "web"), ""), "shop", catalogue, DIGEST)


@pytest.mark.parametrize("alphabet", [string.printable[:95], "".join(map(chr, range(256)))], ids=["ascii", "bytes"])
def test_a_value_of_any_characters_stays_and_is_restored_from_its_encoding(alphabet):
    for seed in range(100):
        app = App(seed)

        def chart(app=app):
            value = app.word(32, alphabet)
            return {"plain": value, "encoded": base64.b64encode(value.encode("latin-1")).decode()}

        app.build(chart)
        first = dict(app.live)
        for lost in (None, "plain", "encoded"):
            app.live.pop(lost, None)
            assert (app.build(chart), app.live) == ({}, first), seed


def encoded(text):
    return base64.b64encode(text.encode()).decode()


def hashed(text):
    return hashlib.sha256(text.encode()).hexdigest()


@pytest.mark.parametrize("shown", [str, encoded, hashed])
@pytest.mark.parametrize("layout", ["%Y", "%m", "%Y-%m-%d", "%Y-%m-%dT%H:%M:%SZ", "%a, %d %b %Y %H:%M", "v1.%s", "%B"])
@pytest.mark.parametrize("text", ["{time}", "made: {time}\npassword: {word}\n", "{time}-{word}"])
def test_a_time_stays_whatever_its_format(text, layout, shown):
    app = App()

    def chart(now):
        return {"db": text.format(time=shown(now.strftime(layout)), word=app.word())}

    app.build(chart, NOW)
    first = app.value("db")
    for _ in range(15):
        now = NOW + timedelta(seconds=app.random.randrange(10**8))
        assert (app.build(chart, now), app.value("db")) == ({}, first), now


def test_a_new_format_of_a_time_is_applied_at_once_and_leaves_the_password_beside_it():
    app = App()
    app.build(lambda now: {"db": f"made: {now:%Y}\npassword: {app.word()}\n"}, NOW)
    password = app.value("db").split()[-1]
    assert app.build(lambda now: {"db": f"made: {now:%Y-%m}\npassword: {app.word()}\n"}, NOW) == {}
    assert app.value("db") == f"made: 2026-11\npassword: {password}\n"


def test_other_text_hashed_with_the_time_needs_approval():
    app = App()
    app.build(lambda now: {"db": hashed(f"eu{now:%Y}")}, NOW)
    assert app.build(lambda now: {"db": hashed(f"us{now:%Y}")}, NOW)["db"].needs_approval


def test_a_time_takes_the_place_of_fixed_text():
    app = App()
    app.build(lambda: {"db": "never"})
    assert app.build(lambda now: {"db": f"{now:%Y-%m-%d}"}, NOW) == {}
    assert app.value("db") == "2026-11-17"


def test_two_times_that_were_applied_a_second_apart_both_stay():
    app = App()
    app.build(lambda now: {"one": f"{now:%s}", "two": f"{now + timedelta(seconds=now == NOW):%s}"}, NOW)
    first = dict(app.live)
    assert app.build(lambda now: dict.fromkeys(("one", "two"), f"{now:%s}"), NOW + timedelta(days=1)) == {}
    assert app.live == first


def test_a_time_is_never_moved_into_the_place_of_a_password():
    app = App()
    app.build(lambda now: {"db": f"made={now:%Y%m%d%H%M%S}"}, NOW)
    app.build(lambda: {"db": f"password={app.word(14)}"})
    assert "2026" not in app.value("db")


def test_making_one_value_of_two_needs_approval():
    app = App()
    app.build(lambda: {"one": app.word(), "two": app.word()})
    renewals = app.build(lambda: dict.fromkeys(("one", "two"), app.word()))
    assert {name: renewal.needs_approval for name, renewal in renewals.items()} == {"two": True}


@pytest.mark.parametrize(("before", "after"), [("a{}", "b{}"), ("token={}", "key={0}{0}")])
def test_replacing_the_last_copy_needs_approval_even_if_another_is_lost(before, after):
    app = App()
    app.build(lambda: dict.fromkeys(("one", "two"), before.format(app.word())))
    del app.live["two"]
    renewals = app.build(lambda: dict.fromkeys(("one", "two"), after.format(app.word())))
    assert {name: renewal.needs_approval for name, renewal in renewals.items()} == {"one": True, "two": True}


def test_a_copy_that_was_edited_gives_way_to_one_that_is_as_it_was_applied():
    app = App()

    def chart():
        return dict.fromkeys(("one", "two"), app.word())

    app.build(chart)
    first, app.live["one"]["data"]["a"] = app.value("one"), base64.b64encode(b"edited").decode()
    assert (app.build(chart), app.value("one"), app.value("two")) == ({}, first, first)


def test_the_hash_of_a_chosen_password_follows_it():
    app = App()

    def chart_with(password):
        return lambda: {"plain": password, "hash": bcrypt.hashpw(password.encode(), bcrypt.gensalt(4)).decode()}

    app.build(chart_with("the first one"))
    first = app.value("hash")
    assert (app.build(chart_with("the first one")), app.value("hash")) == ({}, first)
    assert app.build(chart_with("the second one")) == {}
    assert bcrypt.checkpw(b"the second one", app.value("hash").encode())


def test_a_hash_that_cannot_be_traced_is_noted_and_is_renewed_if_lost_with_its_source():
    app = App()

    def chart():
        password = app.word()
        return {"plain": password, "hash": hashlib.sha256(f"salt{password}".encode()).hexdigest()}

    app.build(chart)
    del app.live["plain"]
    assert app.build(chart).keys() == {"plain"}
    assert "Secret/shop/hash .data.a looks like a hash" in app.notes[0]
    app.live.clear()
    app.build(chart)
    assert app.value("hash") == hashlib.sha256(f"salt{app.value('plain')}".encode()).hexdigest()


def test_a_request_to_rotate_that_a_backup_brings_back_is_not_carried_out_again():
    app = App()

    def chart():
        return {"db": app.word()}

    app.build(chart)
    values, backup = [app.value("db")], {found: replace(one, rotate=True) for found, one in app.records.items()}
    for _ in range(2):
        app.records = dict(backup)
        app.build(chart)
        values.append(app.value("db"))
    assert values[0] != values[1] == values[2]


def with_word(app, text, alphabet=string.ascii_letters + string.digits):
    return lambda: {"token": text.format(app.word(12, alphabet), app.word(12, alphabet))}


@pytest.mark.parametrize(
    ("before", "after"),
    [
        ("eu-{0}", "us-{0}"),
        ("sk_test_{0}", "sk_live_{0}"),
        ("{0}.eu", "{0}.america"),
        ("{0}", "eu-{0}"),
        ("eu-{0}", "{0}"),
        ("eu-west-{0}", "eu-{0}"),
        ("a-{0}-b", "c-{0}-d"),
        ("url=https://eu.example/{0}", "url=https://us.example/{0}"),
    ],
)
@pytest.mark.parametrize("alphabet", [string.ascii_letters + string.digits, string.digits], ids=["text", "digits"])
def test_a_change_in_the_same_word_is_applied_around_the_random_part(before, after, alphabet):
    for seed in range(30):
        app = App(seed)
        app.build(with_word(app, before, alphabet))
        head, _, tail = before.partition("{0}")
        part = app.value("token").removeprefix(head).removesuffix(tail)
        for text in (before, after, after):
            assert (app.build(with_word(app, text, alphabet)), app.value("token")) == ({}, text.format(part)), seed


def test_a_change_inside_base64_is_applied_around_the_random_part():
    app = App()
    app.build(lambda: {"auth": encoded(f"shop:{app.word()}")})
    password = base64.b64decode(app.value("auth")).decode().removeprefix("shop:")
    assert app.build(lambda: {"auth": encoded(f"store:{app.word()}")}) == {}
    assert app.value("auth") == encoded(f"store:{password}")


@pytest.mark.parametrize("text", ["{place}{{0}}", "{{0}}{place}", "{{0}}-{place}-{{1}}"])
def test_a_change_that_cannot_be_told_from_the_random_part_needs_approval(text):
    for seed in range(30):
        app = App(seed)
        for _ in range(2):
            assert app.build(with_word(app, text.format(place="a"))) == {}, seed
        assert app.build(with_word(app, text.format(place="b")))["token"].needs_approval, seed


def test_a_value_that_is_not_ours_gets_no_fixed_text_without_approval():
    app = App()
    app.build(lambda: {"token": "chosenbyhand"})
    assert app.build(with_word(app, "eu-{0}"))["token"].needs_approval


@pytest.mark.parametrize(
    "make",
    [
        lambda app: app.word(8),
        lambda app: "eu" + app.word(6, string.ascii_lowercase),
        lambda app: "eu-" + app.word(16, string.printable[:95]),
        lambda app: "eu-" + encoded(app.word(10)),
        lambda app: encoded(app.word(10)),
        lambda app: app.word(6, string.digits),
        lambda app: str(app.random.randrange(9000, 20000)),
        lambda app: hashed(app.word())[:10],
        lambda app: str(uuid.UUID(int=app.random.getrandbits(128), version=4)),
    ],
)
def test_what_renders_share_by_chance_is_not_taken_for_fixed_text(make):
    app = App()
    app.build(lambda: {"token": make(app)})
    first = app.value("token")
    for turn in range(1000):
        assert (app.build(lambda: {"token": make(app)}), app.value("token")) == ({}, first), turn


def test_an_ordinary_password_seldom_takes_a_third_render():
    app, renders = App(), 0
    for _ in range(200):
        app.build(lambda: {"plain": app.word(), "token": f"eu-{app.word()}", "hash": hashed(app.word())})
        renders += app.renders
    assert renders < 450
