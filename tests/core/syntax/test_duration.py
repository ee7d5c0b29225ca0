import random

import pytest

from gitopsd.core.syntax.duration import format_duration, parse_duration


@pytest.mark.parametrize(
    ("text", "seconds"),
    [
        ("0", 0),
        ("30s", 30),
        ("1h30m", 5400),
        ("1.5h", 5400),
        (".5s", 0.5),
        ("250ms", 0.25),
        ("1m0s", 60),
        ("2µs", 2e-6),
    ],
)
def test_go_durations(text, seconds):
    assert parse_duration(text) == pytest.approx(seconds)


@pytest.mark.parametrize("text", ["", "30", "s", ".s", "1d", "-1s", "1h 30m", "5M", "1e3s", "1s\n", "٣s", "1s" * 51])
def test_anything_else_is_refused(text):
    with pytest.raises(ValueError, match="not a duration"):
        parse_duration(text)


def test_a_duration_too_long_for_go_is_refused():
    with pytest.raises(ValueError, match="292 years"):
        parse_duration("9999999h")


def test_formatting_leaves_out_empty_units():
    assert [format_duration(each) for each in (0.25, 60, 3601.5, 59.9999)] == ["250ms", "1m", "1h1.5s", "1m"]


def test_a_formatted_duration_parses_back():
    generator = random.Random(1)
    for _ in range(500):
        seconds = generator.randrange(10 ** generator.randint(1, 12)) / 1000
        assert parse_duration(format_duration(seconds)) == pytest.approx(seconds, abs=1e-3)
