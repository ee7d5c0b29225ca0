import random
import string

import pytest

from gitopsd.core.random_values.patterns import pattern_of

ALPHABETS = [string.ascii_letters + string.digits, string.printable[:95], string.hexdigits + "+/"]
TEMPLATES = ["{}", "password={}", 'a: 1\ntoken: "{}"\nb: 2\n', "postgres://shop:{}@db:5432/main"]


@pytest.mark.parametrize("template", TEMPLATES)
@pytest.mark.parametrize("alphabet", ALPHABETS)
def test_an_earlier_render_is_kept_whole_whatever_characters_chance_picks(template, alphabet):
    chance = random.Random(7)
    for _ in range(3000):
        first, second, live = (template.format("".join(chance.choices(alphabet, k=16))) for _ in range(3))
        pattern = pattern_of(first, second).fitted_to(live)
        assert pattern.fill(pattern.salvage(live)) == live


def test_fixed_text_changes_around_a_value_that_stays():
    pattern = pattern_of("level=debug\nurl=db://u:AAAA1@new/x\n", "level=debug\nurl=db://u:BBBB2@new/x\n")
    assert (
        pattern.fill(pattern.salvage("level=info\nurl=db://u:LIVE3@old/x\n")) == "level=debug\nurl=db://u:LIVE3@new/x\n"
    )


def test_a_value_that_the_live_text_lacks_is_not_guessed():
    pattern = pattern_of("first=AAAA1\nsecond=CCCC3\n", "first=BBBB2\nsecond=DDDD4\n")
    assert pattern.salvage("first=LIVE1\n") == ["LIVE1", None]


@pytest.mark.parametrize(
    "template",
    [
        "Server=HOST;Password=WORD",
        '{"host":"HOST","password":"WORD"}',
        "host=HOST\npw=WORD",
        "Password=WORD;Server=HOST;Timeout=5",
        "[HOST]\npassword = WORD\nadmin_password = fixed\n",
    ],
)
def test_a_value_stays_when_the_text_beside_it_changes(template):
    def render(host, word):
        return template.replace("HOST", host).replace("WORD", word)

    live = render("old.example", "LiveWord1234")
    pattern = pattern_of(render("new.example", "FirstWord123"), render("new.example", "OtherWord456")).fitted_to(live)
    assert pattern.fill(pattern.salvage(live)) == render("new.example", "LiveWord1234")
