"""A receiver's rate limit is waited out, as GitHub and GitLab ask."""

import json
import time
from types import SimpleNamespace

import pytest

from gitopsd.core.syntax.rate_limit import RateLimit, rate_limit_in
from gitopsd.report.notifying import outbox
from gitopsd.report.notifying.posting import Receiver, post

SECONDARY = json.dumps({"message": "You have exceeded a secondary rate limit."}).encode()
DATE, THEN = "Thu, 01 Jan 2026 00:00:00 GMT", 1767225600


@pytest.mark.parametrize(
    ("status", "headers", "body", "expected"),
    [
        (403, {}, SECONDARY, RateLimit(None)),
        (429, {"x-ratelimit-remaining": "4000", "x-ratelimit-reset": str(THEN + 900)}, SECONDARY, RateLimit(None)),
        (403, {"retry-after": "7"}, SECONDARY, RateLimit(7)),
        (403, {"x-ratelimit-remaining": "0", "x-ratelimit-reset": str(THEN + 900)}, b"", RateLimit(901)),
        (403, {"x-ratelimit-remaining": "0", "x-ratelimit-reset": "soon"}, b"", RateLimit(None)),
        (429, {"ratelimit-remaining": "0", "ratelimit-reset": str(THEN + 30), "retry-after": "5"}, b"", RateLimit(31)),
        (429, {}, b'{"message": "This endpoint has been requested too many times."}', RateLimit(None)),
        (503, {"retry-after": "Thu, 01 Jan 2026 00:02:00 GMT"}, b"", RateLimit(120)),
        (429, {"retry-after": "-1"}, b"", None),
        (403, {"x-ratelimit-remaining": "4000"}, b'{"message": "Resource not accessible by integration"}', None),
        (422, {"x-ratelimit-remaining": "0"}, SECONDARY, None),
    ],
)
def test_a_refusal_is_read_by_the_servers_own_clock(status, headers, body, expected):
    assert rate_limit_in(status, headers, body, THEN) == expected
    assert rate_limit_in(status, headers | {"date": DATE}, body, THEN + 5000) == expected


@pytest.fixture
def deliver(mock, monkeypatch):
    """Sends numbers through an Outbox whose pauses pass at once. Each pause brings on the next reply, and then 201."""

    def deliver(numbers, replies):
        pauses, counted, replies = [], [], iter(replies)

        def pause(seconds):
            pauses.append(seconds)
            mock.reply = next(replies, (201, {}, b""))

        monkeypatch.setattr(outbox, "time", SimpleNamespace(monotonic=lambda: sum(pauses)))
        box = outbox.Outbox("forge", counted.append, lambda: None, lambda _: None)
        box._woken.wait, mock.reply = pause, next(replies)
        with box._changed:
            for number in numbers:
                box.put(lambda number=number: post(Receiver(mock.url, "", {}), mock.url, b"%d" % number, {}))
        assert box.wait_until_idle(60)
        box.close()
        return pauses, counted.count("dropped")

    return deliver


def test_a_limit_without_headers_is_waited_out_for_a_minute_and_then_longer(deliver, mock):
    assert deliver([1, 2], [(403, {}, SECONDARY)] * 3) == ([60, 120, 240], 0)
    assert mock.bodies == [1, 2]


def test_what_waits_for_an_hourly_quota_is_not_dropped(deliver, mock):
    used_up = {"X-RateLimit-Remaining": 0, "X-RateLimit-Reset": int(time.time()) + 3500}
    [pause], dropped = deliver([1, 2], [(403, used_up, b"")])
    assert (pause > outbox.GIVE_UP_AFTER, dropped, mock.bodies) == (True, 0, [1, 2])


def test_a_limit_that_never_ends_is_given_up_on(deliver, mock):
    pauses, dropped = deliver([1, 2], [(403, {}, SECONDARY)] * 100)
    assert (len(mock.attempts), max(pauses), dropped) == (7, 3660, 2)
