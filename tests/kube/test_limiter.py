import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from gitopsd.core.errors import StoppedError
from gitopsd.kube import limiter as module
from gitopsd.kube.adaptive_limit import AdaptiveLimit
from gitopsd.kube.context import Context
from gitopsd.kube.limiter import Limiter, Outcome
from tests.support.waiting import eventually


class Link:
    """Sends rounds of as many requests as the limit allows, on a clock of its own."""

    def __init__(self):
        self.limit, self.now = AdaptiveLimit(16, 64), 0

    def rounds(self, count, seconds_with):
        values = []
        for _ in range(count):
            requests, sent_at = self.limit.value, self.now
            self.limit.note_demand(requests)
            self.now += seconds_with(requests)
            for _ in range(requests):
                self.limit.note_reply(sent_at, self.now)
            values.append(self.limit.value)
        return values


def test_a_burst_of_refusals_halves_the_limit_once_and_it_recovers():
    link = Link()
    link.limit.note_reply(-0.001, 0)
    for _ in range(13):
        link.limit.note_overload(sent_at=-1, now=0, in_flight=16)
    assert link.limit.value == 8
    link.limit.note_overload(sent_at=0, now=0, in_flight=6)
    assert link.rounds(15, lambda _: 0.5) == [3, 3, 3, 4, 4, 6, 6, 9, 9, 13, 13, 16, 16, 16, 16]


def test_the_limit_grows_with_the_distance_and_not_with_the_load():
    near, far = Link(), Link()
    near.limit.note_reply(0, 0.001)
    assert near.rounds(5, lambda requests: 0.001 * requests) == [16] * 5
    assert far.rounds(4, lambda _: 0.05) == [32, 64, 64, 64]


def test_a_limit_that_is_never_reached_does_not_grow():
    limit = AdaptiveLimit(16, 64)
    for second in range(100):
        limit.note_demand(4)
        limit.note_reply(second, second + 0.05)
    assert limit.value == 16


def test_a_queue_on_the_server_lowers_the_limit():
    link = Link()
    link.limit.note_reply(0, 0.001)
    assert max(link.rounds(50, lambda requests: 0.5 * max(requests / 3, 1))[1:]) <= 9


def test_a_server_that_is_slow_under_any_load_gets_the_usual_limit_again():
    link = Link()
    link.limit.note_reply(0, 0.001)
    assert link.rounds(20, lambda _: 2)[-5:] == [16] * 5


@pytest.fixture
def ask():
    """Acquires a seat on another thread, and returns the future once the request has to wait."""
    contexts = []

    def ask(limiter, identity, ctx):
        contexts.append(ctx)
        before = identity.waiting
        future = pool.submit(limiter.acquire, identity, ctx)
        eventually(lambda: identity.waiting > before)
        return future

    with ThreadPoolExecutor(8) as pool:
        yield ask
        for ctx in contexts:
            ctx.cancelled.set()


def test_a_free_seat_goes_to_the_caller_who_has_the_fewest(ask):
    limiter, huge = Limiter(2, 2), Context()
    identity = limiter.new_identity()
    seats = [limiter.acquire(identity, huge) for _ in range(2)]
    third, small = ask(limiter, identity, huge), ask(limiter, identity, Context())
    limiter.release(seats[0], Outcome.SERVED)
    seat = small.result(30)
    assert not third.done()
    limiter.release(seat, Outcome.SERVED)
    assert third.result(30)


def test_stalled_requests_hold_up_only_their_own_caller(ask, monkeypatch):
    monkeypatch.setattr(module, "_STALLED_AFTER", 0)
    limiter, hanging = Limiter(2, 8), Context()
    identity = limiter.new_identity()
    for _ in range(2):
        limiter.acquire(identity, hanging)
    third = ask(limiter, identity, hanging)
    assert limiter.acquire(identity, Context().with_timeout(30))
    assert not third.done()


def test_each_identity_has_its_own_limit_and_all_share_the_bound(ask):
    limiter = Limiter(4, 4)
    refused, other = limiter.new_identity(), limiter.new_identity()
    limiter.release(limiter.acquire(refused, Context()), Outcome.REFUSED)
    assert (refused.limit.value, other.limit.value) == (1, 4)
    seats = [limiter.acquire(other, Context()) for _ in range(4)]
    waiting = ask(limiter, refused, Context())
    limiter.release(seats[0], Outcome.FAILED)
    assert waiting.result(30)


@pytest.mark.parametrize("trouble", ["refused", "late"])
def test_nothing_is_sent_while_an_urgent_request_is_in_trouble(ask, monkeypatch, trouble):
    monkeypatch.setattr(module, "_WAY_KEPT_CLEAR_FOR", 600)
    monkeypatch.setattr(module, "_URGENT_IS_LATE_AFTER", -1 if trouble == "late" else 600)
    limiter, urgent = Limiter(), Context(is_urgent=True)
    daemon, tenant = limiter.new_identity(), limiter.new_identity()
    if trouble == "refused":
        limiter.release(limiter.acquire(daemon, urgent), Outcome.REFUSED)
    renewal = limiter.acquire(daemon, urgent)
    waiting = ask(limiter, tenant, Context())
    limiter.release(renewal, Outcome.SERVED)
    assert waiting.result(30)


def test_a_request_that_gives_up_waiting_leaves_no_trace(ask):
    limiter, cancelled = Limiter(1, 1), threading.Event()
    identity = limiter.new_identity()
    seat = limiter.acquire(identity, Context())
    waiting = ask(limiter, identity, Context(cancelled))
    cancelled.set()
    assert isinstance(waiting.exception(30), StoppedError)
    limiter.release(seat, Outcome.SERVED)
    assert (identity.seats, identity.waiting) == ([], 0)
    assert limiter.acquire(identity, Context().with_timeout(30))
