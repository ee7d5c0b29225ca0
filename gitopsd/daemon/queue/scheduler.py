"""Decides which of a WorkQueue's keys runs next: by tenant, then by priority, then by age."""

from collections import Counter, OrderedDict
from collections.abc import Callable, Hashable, Iterator
from enum import IntEnum
from typing import Generic, NamedTuple, TypeVar

K = TypeVar("K", bound=Hashable)

_PATIENCE = 30.0
"""A key that has waited this long takes every other turn, so that a stream of urgent ones starves nobody."""
_BURST = 1.0
"""Drift that comes within so many seconds of other drift may have the same cause, and may hang as that does."""


class Priority(IntEnum):
    """The lowest goes first."""

    DRIFT = 0
    NAMED = 1
    COMMIT = 2
    BACKGROUND = 3


class Run(NamedTuple):
    tenant: Hashable
    priority: Priority
    since: float
    """When the key began to wait."""
    began: float
    is_spare: bool


class _Head(NamedTuple):
    """The first key of a tenant's line. The least of these is the next to run."""

    tenants_runs: int
    priority: Priority
    since: float
    tenant: Hashable


class Scheduler(Generic[K]):
    """A free worker goes to the tenant with the fewest runs, and one tenant alone can use all the `workers`.

    Since those may all hang, there are `spares` for two kinds of work: that of a tenant with no run, and drift that
    came alone. The caller provides the clock and the lock.
    """

    def __init__(self, workers: int, spares: int, tenant_of: Callable[[K], Hashable]) -> None:
        self._workers, self._spares, self._tenant_of = workers, spares, tenant_of
        self.running: dict[K, Run] = {}
        self._lines: dict[Priority, OrderedDict[Hashable, OrderedDict[K, float]]] = {
            priority: OrderedDict() for priority in Priority
        }
        """Each tenant's waiting keys, with the time since when. The tenants are in the order of their turns."""
        self._lone_drift: dict[Hashable, K] = {}
        """For each tenant, the latest key whose drift came outside a burst."""
        self._turns = 0

    def add(self, key: K, priority: Priority, now: float) -> None:
        """Takes a key that is not running."""
        self._lines[priority].setdefault(self._tenant_of(key), OrderedDict())[key] = now

    def remove(self, key: K, priority: Priority) -> None:
        tenant, lines = self._tenant_of(key), self._lines[priority]
        if tenant in lines:
            lines[tenant].pop(key, None)
            if not lines[tenant]:
                del lines[tenant]

    def note_drift(self, key: K, now: float) -> bool:
        """Says whether this drift came alone, so that a spare may take the key."""
        tenant = self._tenant_of(key)
        waiting = reversed(self._lines[Priority.DRIFT].get(tenant, {}).items())
        times = [next((since for other, since in waiting if other != key), now - _BURST)]
        for other, run in self.running.items():
            if (run.tenant, run.priority) == (tenant, Priority.DRIFT) and other != key:
                times.append(run.since)
        if max(times) > now - _BURST:
            return False
        self._lone_drift[tenant] = key
        return True

    def start_next(self, now: float) -> K | None:
        runs = Counter(run.tenant for run in self.running.values())
        heads = list(self._heads(runs))
        if head := self._for_a_worker(heads, now):
            return self._start_first(head, now, is_spare=False)
        on_spares = [run.tenant for run in self.running.values() if run.is_spare]
        if len(on_spares) >= self._spares:
            return None
        for tenant, key in self._lone_drift.items():
            if key in self._lines[Priority.DRIFT].get(tenant, ()) and 2 * on_spares.count(tenant) < self._spares:
                return self._start(key, Priority.DRIFT, now, is_spare=True)
        is_last = 1 < self._spares == len(on_spares) + 1
        for head in heads:
            if not head.tenants_runs and (head.priority is Priority.DRIFT or not is_last):
                return self._start_first(head, now, is_spare=True)
        return None

    def finish(self, key: K, now: float) -> None:
        """Drift that came during a slow run is mostly that run's own writes, and the next would be as slow."""
        run = self.running.pop(key)
        if self._lone_drift.get(run.tenant) == key and now > run.began + _BURST:
            del self._lone_drift[run.tenant]

    def _heads(self, runs: Counter[Hashable]) -> Iterator[_Head]:
        """Yields the best tenant's head for each priority. It looks at no more tenants than are running."""
        for priority, lines in self._lines.items():
            best: _Head | None = None
            for tenant, line in lines.items():
                if best is None or runs[tenant] < best.tenants_runs:
                    best = _Head(runs[tenant], priority, next(iter(line.values())), tenant)
                if not best.tenants_runs:
                    break
            if best is not None:
                yield best

    def _for_a_worker(self, heads: list[_Head], now: float) -> _Head | None:
        """Less urgent work never takes the last free workers."""
        busy = [run.priority for run in self.running.values() if not run.is_spare]
        if len(busy) >= self._workers:
            return None
        limits = {Priority.COMMIT: max(self._workers - 1, 1), Priority.BACKGROUND: max(self._workers // 2, 1)}
        ready = [
            head
            for head in heads
            if head.priority not in limits or sum(other >= head.priority for other in busy) < limits[head.priority]
        ]
        if len(ready) > 1 and self._turns % 2:
            oldest = min(ready, key=lambda head: head.since)
            if now - oldest.since > _PATIENCE:
                return oldest
        return min(ready, default=None)

    def _start_first(self, head: _Head, now: float, *, is_spare: bool) -> K:
        return self._start(next(iter(self._lines[head.priority][head.tenant])), head.priority, now, is_spare=is_spare)

    def _start(self, key: K, priority: Priority, now: float, *, is_spare: bool) -> K:
        tenant, lines = self._tenant_of(key), self._lines[priority]
        self.running[key] = Run(tenant, priority, lines[tenant][key], now, is_spare)
        lines.move_to_end(tenant)
        self.remove(key, priority)
        if self._lone_drift.get(tenant) == key:
            del self._lone_drift[tenant]
        self._turns += not is_spare
        return key
