"""A work queue for each cluster, so that one which hangs takes no worker from the others."""

import threading
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable

from gitopsd.core.objects.identity import Key
from gitopsd.daemon.queue.requests import AppItem
from gitopsd.daemon.queue.workqueue import WorkQueue

_WORKERS_ELSEWHERE = 4


class PerClusterQueue:
    """Stands in for one WorkQueue. `lane_of` gives None for the home cluster."""

    def __init__(self, workers: int, lane_of: Callable[[Key], Hashable], run: Callable[[Key, AppItem], None]) -> None:
        self._workers, self._lane_of, self._run = workers, lane_of, run
        self._queues: dict[Hashable, WorkQueue[Key, AppItem]] = {None: WorkQueue("app", workers, self._alone)}
        self._turns: defaultdict[Key, threading.Lock] = defaultdict(threading.Lock)
        self._lock = threading.Lock()
        self._is_running = self._is_closed = False

    def __len__(self) -> int:
        return sum(map(len, self._all()))

    def start(self) -> None:
        with self._lock:
            self._is_running = True
            for queue in self._queues.values():
                queue.start()

    def put(self, key: Key, item: AppItem) -> None:
        self._queue(self._lane_of(key)).put(key, item)

    def put_all(self, items: Iterable[tuple[Key, AppItem]]) -> None:
        by_lane = defaultdict(list)
        for key, item in items:
            by_lane[self._lane_of(key)].append((key, item))
        for lane, its_own in by_lane.items():
            self._queue(lane).put_all(its_own)

    def running(self) -> dict[Key, float]:
        return {key: seconds for queue in self._all() for key, seconds in queue.running().items()}

    def close(self) -> None:
        self._is_closed = True
        for queue in self._all():
            queue.close()

    def wait_until_idle(self, seconds: float) -> bool:
        queues = self._all()
        return all(queue.wait_until_idle(seconds / len(queues)) for queue in queues)

    def _all(self) -> list[WorkQueue[Key, AppItem]]:
        return list(self._queues.values())

    def _queue(self, lane: Hashable) -> WorkQueue[Key, AppItem]:
        if lane not in self._queues:
            with self._lock:
                if lane not in self._queues:
                    self._queues[lane] = queue = WorkQueue("app", min(self._workers, _WORKERS_ELSEWHERE), self._alone)
                    if self._is_running and not self._is_closed:
                        queue.start()
        return self._queues[lane]

    def _alone(self, key: Key, item: AppItem) -> None:
        """An App that has just changed clusters is in two lanes."""
        with self._turns[key]:
            self._run(key, item)
