from collections import Counter

import pytest

from gitopsd.daemon.queue.scheduler import Priority, Scheduler


class Workers:
    """Eight workers and four spares, whose runs last until `finish`. A key's first letter is its tenant."""

    def __init__(self):
        self.scheduler, self.now = Scheduler(8, 4, tenant_of=lambda key: key[0]), 0

    def put(self, priority, *keys):
        """Returns what starts. The keys come one by one, as from a watch."""
        started = []
        for key in keys:
            if priority is Priority.DRIFT:
                self.scheduler.note_drift(key, self.now)
            self.scheduler.add(key, priority, self.now)
            started += self._start()
        return started

    def flood(self, tenant, priority):
        return self.put(priority, *(f"{tenant}{priority.name}{number}" for number in range(300)))

    def finish(self, key):
        self.scheduler.finish(key, self.now)
        return self._start()

    def _start(self):
        return list(iter(lambda: self.scheduler.start_next(self.now), None))


@pytest.mark.parametrize(
    ("priority", "workers"), [(Priority.DRIFT, 8), (Priority.NAMED, 8), (Priority.COMMIT, 7), (Priority.BACKGROUND, 4)]
)
def test_one_tenant_uses_the_workers_fully_and_another_still_starts_at_once(priority, workers):
    queue = Workers()
    assert len(queue.flood("a", priority)) == workers
    assert queue.put(priority, "b") == ["b"]


def test_busy_tenants_come_to_equal_shares_whatever_their_priorities():
    queue = Workers()
    queue.flood("a", Priority.DRIFT)
    queue.flood("b", Priority.COMMIT)
    queue.flood("c", Priority.NAMED)
    for _ in range(20):
        queue.finish(next(iter(queue.scheduler.running)))
    shares = Counter(key[0] for key in queue.scheduler.running)
    assert len(shares) == 3 and max(shares.values()) - min(shares.values()) <= 1


def test_more_tenants_than_workers_take_turns():
    queue, tenants = Workers(), "abcdefghijklmnopqrst"
    for tenant in tenants:
        queue.flood(tenant, Priority.COMMIT)
    started = [key for _ in range(40) for key in queue.finish(next(iter(queue.scheduler.running)))]
    assert {key[0] for key in started} == set(tenants)


def test_the_last_spare_is_kept_for_drift():
    queue = Workers()
    assert [len(queue.flood(tenant, Priority.NAMED)) for tenant in "abcde"] == [8, 1, 1, 1, 0]
    assert queue.put(Priority.DRIFT, "a") == ["a"]


def test_drift_that_comes_alone_passes_a_burst_of_its_own_tenant_that_hangs():
    queue = Workers()
    queue.flood("a", Priority.DRIFT)
    queue.now += 2
    assert queue.put(Priority.DRIFT, "a") == ["a"]
    assert queue.finish("a") == []
    assert queue.put(Priority.DRIFT, "again") == ["again"]


def test_an_app_that_hung_gets_no_spare_for_the_events_of_its_own_writes():
    queue = Workers()
    hung = queue.flood("a", Priority.NAMED)[0]
    queue.scheduler.note_drift(hung, queue.now)
    queue.now += 10
    queue.finish(hung)
    queue.scheduler.add(hung, Priority.DRIFT, queue.now)
    assert queue.put(Priority.NAMED, "another") == []


def test_one_tenants_drift_takes_only_half_of_the_spares():
    queue = Workers()
    queue.flood("a", Priority.NAMED)
    started = []
    for number in range(5):
        queue.now += 2
        started += queue.put(Priority.DRIFT, f"a{number}")
    assert started == ["a0", "a1"]
