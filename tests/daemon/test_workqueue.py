import queue
import threading
from dataclasses import dataclass, field

import pytest

from gitopsd.daemon.queue import scheduler
from gitopsd.daemon.queue.timers import back_off
from gitopsd.daemon.queue.workqueue import Priority, WorkQueue
from tests.support.waiting import eventually


@dataclass
class Ticket:
    priority: Priority = Priority.NAMED
    marks: list = field(default_factory=list)

    def merge(self, later):
        self.priority, self.marks = min(self.priority, later.priority), self.marks + later.marks


class Bench:
    """A queue whose every run lasts until `finish()`."""

    def __init__(self, workers):
        self._begun, self.gate = queue.SimpleQueue(), threading.Semaphore(0)
        self.queue = WorkQueue("test", workers)

    def start(self):
        self.queue.start(self._run)

    def _run(self, key, ticket):
        self._begun.put((key, ticket.marks))
        self.gate.acquire()
        if key == "crashing":
            raise RuntimeError("a bug")

    def begun(self):
        return self._begun.get(timeout=30)

    def finish(self):
        self.gate.release()

    def order(self, count):
        self.gate.release(count)
        self.start()
        return [self.begun()[0] for _ in range(count)]


@pytest.fixture
def make_bench():
    made = []
    yield lambda workers: made.append(Bench(workers)) or made[-1]
    for bench in made:
        bench.queue.close()
        bench.gate.release(100)


def test_all_that_is_asked_during_a_run_causes_exactly_one_more(make_bench):
    bench = make_bench(4)
    bench.start()
    bench.queue.put("web", Ticket(marks=[0]))
    assert bench.begun() == ("web", [0])
    for mark in (1, 2, 3):
        bench.queue.put("web", Ticket(marks=[mark]))
    assert len(bench.queue) == 1

    bench.finish()
    assert bench.begun() == ("web", [1, 2, 3])
    assert len(bench.queue) == 0


def test_under_load_no_key_runs_twice_at_once_and_no_ticket_is_lost():
    locks, seen, overlaps = {key: threading.Lock() for key in range(3)}, [], []

    def run(key, ticket):
        if not locks[key].acquire(blocking=False):
            return overlaps.append(key)
        threading.Event().wait(0.001)
        seen.extend(ticket.marks)
        return locks[key].release()

    work = WorkQueue("test", 8)
    work.start(run)
    for mark in range(3000):
        work.put(mark % 3, Ticket(Priority(mark % 4), [mark]))
        if not mark % 20:
            threading.Event().wait(0.001)
    eventually(lambda: overlaps or len(seen) >= 3000)
    work.close()
    assert (overlaps, sorted(seen)) == ([], list(range(3000)))


def test_the_most_urgent_goes_first_and_a_waiting_key_can_be_promoted(make_bench):
    bench = make_bench(1)
    for key, priority in [("a", Priority.BACKGROUND), ("b", Priority.COMMIT), ("c", Priority.BACKGROUND)]:
        bench.queue.put(key, Ticket(priority))
    bench.queue.put("c", Ticket(Priority.DRIFT))
    assert bench.order(3) == ["c", "b", "a"]


def test_a_stream_of_urgent_work_starves_nobody(make_bench, monkeypatch):
    monkeypatch.setattr(scheduler, "_PATIENCE", -1)
    bench = make_bench(1)
    bench.queue.put("patient", Ticket(Priority.BACKGROUND))
    bench.queue.put_all((number, Ticket(Priority.DRIFT)) for number in range(5))
    assert "patient" in bench.order(2)


@pytest.mark.parametrize(("priority", "share"), [(Priority.COMMIT, 3), (Priority.BACKGROUND, 2)])
def test_less_urgent_work_leaves_a_worker_for_drift(make_bench, priority, share):
    bench = make_bench(4)
    bench.queue.put_all((number, Ticket(priority)) for number in range(10))
    bench.start()
    assert {bench.begun()[0] for _ in range(share)} == set(range(share))
    bench.queue.put("drifted", Ticket(Priority.DRIFT))
    assert bench.begun()[0] == "drifted"


def test_a_crash_costs_no_worker(make_bench):
    bench = make_bench(1)
    bench.queue.put_all([("crashing", Ticket()), ("next", Ticket())])
    assert bench.order(2) == ["crashing", "next"]


def test_a_closed_queue_lets_its_runs_end_and_begins_no_other(make_bench):
    bench = make_bench(1)
    bench.queue.put_all([("running", Ticket()), ("waiting", Ticket())])
    bench.start()
    bench.begun()
    bench.queue.close()
    assert not bench.queue.wait_until_idle(0)
    bench.finish()
    assert bench.queue.wait_until_idle(30)
    assert len(bench.queue) == 1


def test_the_back_off_doubles_up_to_its_ceiling():
    pauses = [back_off(failures, 60) for failures in (1, 2, 3, 4, 10, 10_000)]
    assert pauses == pytest.approx([1, 2, 4, 8, 60, 60], rel=0.2)
    assert max(pauses) == 60
