import queue
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from gitopsd.runtime.pool import Pool
from tests.support.waiting import eventually


class Batch:
    """A long call of `each_within`, whose items each wait for a turn."""

    def __init__(self, limit):
        self.limit, self.running, self.turns = limit, set(), queue.SimpleQueue()

    def work(self, item):
        self.running.add(item)
        ending = self.turns.get()
        self.running.remove(item)
        if ending:
            self.turns.put(ending)

    def has_width(self, width):
        """Lets one item end if it has not."""
        if len(self.running) != width:
            self.turns.put(False)
        return len(self.running) == width


@pytest.fixture
def start():
    pool, batches = Pool(8), []

    def start(limit):
        batches.append(batch := Batch(limit))
        callers.submit(pool.each_within, lambda: batch.limit, batch.work, range(1000))
        return batch

    with ThreadPoolExecutor(2) as callers:
        yield start
        for batch in batches:
            batch.turns.put(True)
    pool.close()


def test_the_threads_of_a_batch_follow_its_limit(start):
    batch = start(limit=3)
    eventually(lambda: len(batch.running) == 3)
    batch.limit = 7
    eventually(lambda: batch.has_width(7))
    batch.limit = 2
    eventually(lambda: batch.has_width(2))


def test_a_huge_batch_gives_half_of_the_helpers_to_a_later_one(start):
    first = start(limit=64)
    eventually(lambda: len(first.running) == 9)
    second = start(limit=64)
    eventually(lambda: all([first.has_width(5), second.has_width(5)]))


def test_other_work_keeps_to_the_usual_width():
    pool, threads, three = Pool(8, usual_width=3), set(), threading.Barrier(3)
    pool.each(lambda _: (threads.add(threading.get_ident()), three.wait(30)), range(30))
    pool.close()
    assert len(threads) == 3
