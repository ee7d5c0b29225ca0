"""A work queue for each cluster, so that a cluster which hangs takes no worker from the others."""

import threading
import time
from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterable
from functools import partial

from gitopsd.core.objects.identity import Key
from gitopsd.daemon.queue.requests import AppItem, Cause
from gitopsd.daemon.queue.workqueue import WorkQueue
from gitopsd.kube.locks import KeyedLocks

_WORKERS_ELSEWHERE = 4


class PerClusterQueue:
    """The queue of the Apps. A remote cluster has a WorkQueue and its threads while any App is assigned to it."""

    def __init__(self, workers: int) -> None:
        self._workers = workers
        self._queues: dict[Hashable, WorkQueue[Key, AppItem]] = {None: _new_queue(workers)}
        """By cluster, where None is the home cluster."""
        self._draining: list[WorkQueue[Key, AppItem]] = []
        self._cluster_of: dict[Key, Hashable] = {}
        self._apps_on: Counter[Hashable] = Counter()
        self._run: Callable[[Key, AppItem], None] | None = None
        self._lock = threading.Lock()

    def __len__(self) -> int:
        return sum(map(len, self._all()))

    def start(self, run: Callable[[Key, AppItem], None]) -> None:
        with self._lock:
            self._run = partial(_run_alone, KeyedLocks(), run)
            for queue in (*self._queues.values(), *self._draining):
                queue.start(self._run)

    def assign(self, key: Key, cluster: Hashable) -> None:
        """Sends the App's later items to this cluster's workers. None stands for the home cluster."""
        with self._lock:
            before = self._cluster_of.pop(key, None)
            if cluster is not None:
                self._cluster_of[key] = cluster
                self._apps_on[cluster] += 1
            if cluster not in self._queues:
                self._queues[cluster] = _new_queue(min(self._workers, _WORKERS_ELSEWHERE))
                if self._run is not None:
                    self._queues[cluster].start(self._run)
            if before is not None:
                self._apps_on[before] -= 1
                if not self._apps_on[before]:
                    self._retire(before)

    def remote_apps(self) -> set[Key]:
        with self._lock:
            return set(self._cluster_of)

    def is_at_home(self, key: Key) -> bool:
        return key not in self._cluster_of

    def add(self, key: Key, cause: Cause) -> None:
        self.put_all([(key, AppItem(cause))])

    def put_all(self, items: Iterable[tuple[Key, AppItem]]) -> None:
        by_cluster = defaultdict(list)
        with self._lock:
            for key, item in items:
                by_cluster[self._cluster_of.get(key)].append((key, item))
            for cluster, its_items in by_cluster.items():
                self._queues[cluster].put_all(its_items)

    def running(self) -> dict[Key, float]:
        return {key: seconds for queue in self._all() for key, seconds in queue.running().items()}

    def close(self) -> None:
        with self._lock:
            self._run = None
        for queue in self._all():
            queue.close()

    def wait_until_idle(self, seconds: float) -> bool:
        """Every cluster has the whole time, since they work side by side."""
        deadline = time.monotonic() + seconds
        return all(queue.wait_until_idle(deadline - time.monotonic()) for queue in self._all())

    def _all(self) -> list[WorkQueue[Key, AppItem]]:
        with self._lock:
            return [*self._queues.values(), *self._draining]

    def _retire(self, cluster: Hashable) -> None:
        del self._apps_on[cluster]
        retired = self._queues.pop(cluster)
        retired.drain()
        self._draining = [queue for queue in (*self._draining, retired) if not queue.is_empty]


def _new_queue(workers: int) -> WorkQueue[Key, AppItem]:
    return WorkQueue("app", workers, tenant_of=lambda app: app.namespace)


def _run_alone(locks: KeyedLocks, run: Callable[[Key, AppItem], None], key: Key, item: AppItem) -> None:
    """An App that has just changed clusters can be in two queues, and must still never run twice at once."""
    with locks[key]:
        run(key, item)
