import math
from datetime import datetime

import pytest

from gitopsd.core.release.sync_windows import frozen_until
from gitopsd.core.spec.app import Window


def window(schedule, duration, kind="deny", zone="Europe/Berlin"):
    return Window.model_validate({"kind": kind, "schedule": schedule, "duration": duration, "timeZone": zone})


WEEKEND, OFFICE = window("0 17 * * 5", "64h"), window("0 9 * * 1-5", "8h", "allow")
SMALL_HOURS = window("30 2 * * *", "1h")


@pytest.mark.parametrize(
    ("windows", "now", "end"),
    [
        ([], "2026-01-02T17:00+01", None),
        ([WEEKEND], "2026-01-02T16:59:59+01", None),
        ([WEEKEND], "2026-01-02T17:00+01", "2026-01-05T09:00+01"),
        ([WEEKEND], "2026-01-05T09:00+01", None),
        ([window("0 0 * * 0", "24h")], "2026-01-04T12:00+01", "2026-01-05T00:00+01"),
        ([window("0 0 * * 7", "24h")], "2026-01-04T12:00+01", "2026-01-05T00:00+01"),
        ([WEEKEND], "2026-07-03T17:00+02", "2026-07-06T09:00+02"),
        ([WEEKEND], "2026-03-29T12:00+02", "2026-03-30T10:00+02"),
        ([SMALL_HOURS], "2026-03-29T03:10+02", "2026-03-29T04:00+02"),
        ([SMALL_HOURS], "2026-10-25T02:45+02", "2026-10-25T02:30+01"),
        ([SMALL_HOURS], "2026-10-25T02:10+01", "2026-10-25T02:30+01"),
        ([SMALL_HOURS], "2026-10-25T02:45+01", None),
        ([SMALL_HOURS], "2026-10-25T03:15+01", None),
        ([OFFICE], "2026-01-02T12:00+01", None),
        ([OFFICE], "2026-01-02T17:00+01", "2026-01-05T09:00+01"),
        ([OFFICE, window("0 8 * * 1", "2h")], "2026-01-03T12:00+01", "2026-01-05T10:00+01"),
    ],
)
def test_when_a_freeze_ends(windows, now, end):
    expected = end and datetime.fromisoformat(end).timestamp()
    assert frozen_until(windows, datetime.fromisoformat(now).timestamp()) == expected


def test_a_window_that_never_closes_has_no_end():
    assert frozen_until([window("* * * * *", "1h")], 1.8e9) == math.inf


@pytest.mark.parametrize(
    ("schedule", "zone", "cause"),
    [("0 17 * *", "UTC", "five fields"), ("0 25 * * *", "UTC", "bad hour"), ("0 0 * * *", "../Berlin", "time zone")],
)
def test_a_bad_window_is_refused(schedule, zone, cause):
    with pytest.raises(ValueError, match=cause):
        window(schedule, "1h", zone=zone)
