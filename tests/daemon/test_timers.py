"""The scheduler goes by the wall clock, which NTP or a resumed machine can step."""

import threading
from datetime import datetime, timedelta

import pytest

from gitopsd.daemon.queue import timers as module


@pytest.fixture
def clock(monkeypatch):
    class Clock(datetime):
        step = timedelta()

        @classmethod
        def now(cls, tz=None):
            return datetime.now(tz) + cls.step

    monkeypatch.setattr(module, "datetime", Clock)
    monkeypatch.setattr("apscheduler.schedulers.base.datetime", Clock)
    return Clock


@pytest.fixture
def timers(clock, monkeypatch):
    monkeypatch.setattr(module, "_HEARTBEAT", 0.05)
    timers = module.Timers()
    timers.start()
    yield timers
    timers.stop()


def step(timers, clock, by):
    """From a job, and so never while the scheduler works out its next pause."""
    stepped = threading.Event()
    timers.within("step", 0, lambda: (setattr(clock, "step", by), stepped.set()))
    assert stepped.wait(20)


@pytest.mark.parametrize("days", [-1, 3650])
def test_timers_go_on_when_the_clock_is_stepped(timers, clock, days):
    once, ticks = threading.Event(), threading.Semaphore(0)
    timers.every("tick", 0.05, ticks.release)
    timers.within("once", 0.2, once.set)
    step(timers, clock, timedelta(days=days))
    assert once.wait(20)
    while ticks.acquire(blocking=False):
        pass
    assert ticks.acquire(timeout=20)


def test_a_timer_that_ran_early_can_be_set_again(timers, clock):
    for hours in (2, 4):
        ran = threading.Event()
        timers.within("wake", 3600, ran.set)
        step(timers, clock, timedelta(hours=hours))
        assert ran.wait(20)


@pytest.mark.parametrize("days", [-1, 3650])
def test_a_timer_that_is_set_right_after_a_step_runs(timers, clock, days):
    ticks = threading.Semaphore(0)
    step(timers, clock, timedelta(days=days))
    timers.every("tick", 0.05, ticks.release)
    assert ticks.acquire(timeout=20) and ticks.acquire(timeout=20)


def test_the_sooner_of_two_timers_of_one_name_stays(timers):
    ran = threading.Event()
    for seconds in (3600, 0.1, 3600):
        timers.within("wake", seconds, ran.set)
    assert ran.wait(20)
