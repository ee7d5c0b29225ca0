"""The choice of values for texts that are awkward to take apart, with renders made up here."""

import base64
import hashlib
import random
import string
from dataclasses import replace

import bcrypt
import pytest

from gitopsd.core.inventory.inventory import Record
from gitopsd.core.objects import kinds
from gitopsd.core.objects.digest import Digester
from gitopsd.core.objects.identity import Key, Owner
from gitopsd.core.random_values.fields import random_fields
from gitopsd.core.random_values.keeper import RandomValueKeeper
from gitopsd.core.render.desired import Catalogue, prepare
from gitopsd.core.render.manifest import Build, Manifest
from tests.support import objects

DIGEST = Digester(b"key")


class App:
    """Takes charts as functions that return the data of each Secret. Every build is applied at once."""

    def __init__(self, seed=0):
        self.random, self.live, self.records = random.Random(seed), {}, {}

    def word(self, length=20, alphabet=string.ascii_letters + string.digits):
        return "".join(self.random.choices(alphabet, k=length))

    def build(self, chart):
        built, again = (self._rendered(chart()) for _ in range(2))
        live = {found: self.live.get(found.name) for found in built.objects}
        result = RandomValueKeeper(built, random_fields(built, again, ()), live, self.records, DIGEST).result(0)
        for found, item in result.objects.items():
            self.live[found.name] = item.body()
            self.records[found] = Record("v1", "uid", manifest=item.digest, generated=item.generated)
        self.notes = result.notes
        return {found.name: item.renewal for found, item in result.objects.items() if item.renewal}

    def value(self, name):
        return base64.b64decode(self.live[name]["data"]["a"]).decode("latin-1")

    def _rendered(self, texts):
        data = {name: {"a": base64.b64encode(text.encode("latin-1")).decode()} for name, text in texts.items()}
        manifests = [Manifest(objects.manifest("v1", "Secret", name, data=one), "test") for name, one in data.items()]
        catalogue = Catalogue(kinds.guess_resource, lambda _: None)
        return prepare(Build(tuple(manifests)), Owner(Key("state", "web"), ""), "shop", catalogue, DIGEST)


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


def test_a_time_of_day_is_no_secret_and_leaves_the_password_beside_it():
    app, seconds = App(), iter(range(10, 60))

    def chart_at(minute):
        return lambda: {"db": f"made: 2026-01-01T10:{minute}:{next(seconds)}Z\npassword: {app.word()}\n"}

    app.build(chart_at(10))
    password = app.value("db").split()[-1]
    assert app.build(chart_at(11)) == {}
    assert app.value("db").split()[-1] == password


def test_making_one_value_of_two_needs_approval():
    app = App()
    app.build(lambda: {"one": app.word(), "two": app.word()})
    renewals = app.build(lambda: dict.fromkeys(("one", "two"), app.word()))
    assert {name: renewal.needs_approval for name, renewal in renewals.items()} == {"two": True}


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


@pytest.mark.parametrize(
    "text", ["{place}-{word}", "sk_{place}_{word}", "{word}.{place}", "v1.4.{place}-17980000{clock}"]
)
def test_a_change_in_the_same_word_as_a_random_part_is_noted(text):
    app, clock = App(), iter(range(10, 99))

    def chart(place):
        return lambda: {"token": text.format(place=place, word=app.word(), clock=next(clock))}

    app.build(chart("eu"))
    first = app.value("token")
    for _ in range(20):
        app.build(chart("eu"))
        assert app.notes == ()
    app.build(chart("us"))
    assert app.value("token") == first
    assert "rotate" in app.notes[0]
