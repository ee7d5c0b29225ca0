import contextvars
import queue
import threading

import pytest

from gitopsd.runtime import holds as module
from gitopsd.runtime.holds import Holds, Purpose
from gitopsd.runtime.pool import Pool


@pytest.fixture
def holds(monkeypatch):
    monkeypatch.setattr(module, "LINGER", 0)
    holds = Holds(closes_unheld=True)
    yield holds
    holds.close()


@pytest.fixture
def closed():
    return queue.SimpleQueue()


def closed_so_far(holds, closed):
    """Things are closed in the order in which they were given up, so a marker shows where that has got to."""
    contextvars.Context().run(holds.take, closed.put, "marker")  # Outside any block.
    return list(iter(lambda: closed.get(timeout=20), "marker"))


def test_a_thing_is_closed_when_its_last_holder_gives_it_up(holds, closed):
    with holds.taking() as block:
        holds.take(closed.put, "shared")
        holds.replace("one", block)
        holds.take(closed.put, "own")
        holds.replace("other", block)
    assert closed_so_far(holds, closed) == []
    holds.release("other")
    assert closed_so_far(holds, closed) == ["own"]
    holds.release("one")
    assert closed_so_far(holds, closed) == ["shared"]


def test_what_helpers_take_is_held_until_the_block_ends(holds, closed):
    pool, both = Pool(1), threading.Barrier(2)
    with holds.taking():
        pool.each(lambda name: (both.wait(20), holds.take(closed.put, name)), ["a", "b"])
        assert closed_so_far(holds, closed) == []
    pool.close()
    assert sorted(closed_so_far(holds, closed)) == ["a", "b"]


def test_a_thing_that_is_taken_again_in_time_stays_open(holds, closed, monkeypatch):
    monkeypatch.setattr(module, "LINGER", 1)
    with holds.taking():
        holds.take(closed.put, "moved")
    with holds.taking():
        holds.take(closed.put, "moved")
        assert closed_so_far(holds, closed) == []


def test_taking_a_thing_that_is_being_closed_waits_until_it_is_gone(holds):
    began, may_end, steps = threading.Event(), threading.Event(), []

    def close(_):
        began.set()
        may_end.wait(20)
        steps.append("closed")

    holds.take(close, "watch")
    assert began.wait(20)
    with holds.taking():
        threading.Timer(0.1, may_end.set).start()
        holds.take(close, "watch")
        assert steps == ["closed"]


def test_an_app_keeps_what_it_takes_again_and_gives_up_the_rest(holds, closed):
    for names in (["kept", "dropped"], ["kept", "dropped"], ["kept", "new"]):
        assert closed_so_far(holds, closed) == []
        with holds.taking("web") as block:
            for name in names:
                holds.take(closed.put, name)
            holds.replace(("web", Purpose.RECONCILE), block)
    assert closed_so_far(holds, closed) == ["dropped"]
    holds.release(("web", Purpose.RECONCILE))
    assert sorted(closed_so_far(holds, closed)) == ["kept", "new"]
