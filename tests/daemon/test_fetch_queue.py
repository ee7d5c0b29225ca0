import threading

import pytest

from gitopsd.daemon.queue import fetch_queue
from gitopsd.daemon.queue.fetch_queue import CROWDED, PLACES, FetchQueue
from gitopsd.daemon.queue.requests import SourceItem
from gitopsd.daemon.queue.workqueue import Priority
from tests.support.waiting import eventually


class Remotes:
    """A key is a server and a number. Only the server `healthy` answers before `release` is set."""

    def __init__(self):
        self.queue, self.release, self.begun = FetchQueue(), threading.Event(), []

    def start(self):
        self.queue.start(self._run, lambda key: key[0])

    def put(self, server, count=1, **fields):
        self.queue.put_all(((server, number), SourceItem(**fields)) for number in range(count))

    def _run(self, key, item):
        self.begun.append(key)
        if key[0] != "healthy":
            self.release.wait()
        for call in item.afterwards:
            call()


@pytest.fixture
def remotes(monkeypatch):
    monkeypatch.setattr(fetch_queue, "_KEEPS_PLACE_FOR", 0.02)
    found = Remotes()
    yield found
    found.queue.close()
    found.release.set()


def test_one_server_that_hangs_takes_only_its_share(remotes):
    remotes.start()
    remotes.put("hanging", 100)
    remotes.put("healthy", 40)
    eventually(lambda: len(remotes.begun) == PLACES + 40 and len(remotes.queue.running()) == PLACES)
    remotes.release.set()
    eventually(lambda: len(remotes.begun) == 140)


def test_many_servers_that_hang_keep_no_healthy_one_waiting_and_take_a_bounded_number_of_threads(remotes):
    remotes.start()
    for server in range(80):
        remotes.put(server, 20)
    eventually(lambda: len({server for server, _ in remotes.begun}) == 80)
    remotes.put("healthy", 40)
    eventually(lambda: sum(server == "healthy" for server, _ in remotes.begun) == 40)
    assert len(remotes.queue.running()) <= CROWDED + 80


def test_what_is_asked_during_a_fetch_causes_one_more_and_never_one_beside_it(remotes):
    told = []
    remotes.start()
    remotes.put("hanging")
    for caller in "ab":
        remotes.put("hanging", afterwards=[lambda caller=caller: told.append(caller)])
    eventually(lambda: len(remotes.begun) == 1)
    remotes.release.set()
    eventually(lambda: told == ["a", "b"] and not remotes.queue.running())
    assert len(remotes.begun) == 2


def test_a_trigger_goes_before_the_polls(remotes):
    remotes.put("hanging", 50)
    remotes.queue.put(("hanging", 49), SourceItem(Priority.NAMED))
    remotes.start()
    assert set(remotes.queue.running()) == {("hanging", number) for number in (49, *range(PLACES - 1))}
