"""Keeps the items of the Apps that wait for a remote, with their callers, until each can be carried out.

A postponed item is tried again whenever its App comes off the queue, and asks for answers no newer than it did at
first. What is asked meanwhile follows it, or a stream of requests could outrun a slow remote for ever.
"""

from gitopsd.core.objects.identity import Key
from gitopsd.daemon.queue.queues import Queues
from gitopsd.daemon.queue.requests import ASKS_NO_REMOTE, ONLY_LIVE, AppItem, Cause
from gitopsd.daemon.status_cache import StatusCache
from gitopsd.runtime.fetches import FetchPending

_CHANGES = Cause.COMMIT | Cause.ASKED | Cause.BY_NAME


class Postponed:
    """Only the worker that has an App's key calls this for that App."""

    def __init__(self, queues: Queues, status_cache: StatusCache) -> None:
        self._queue, self._status_cache = queues.apps, status_cache
        self._items: dict[Key, AppItem] = {}
        self._later: dict[Key, AppItem] = {}
        self._was_slow: dict[Key, bool] = {}

    def resume(self, key: Key, item: AppItem) -> AppItem:
        """Returns the item to work on, for one that has come off the queue."""
        if (first := self._items.pop(key, None)) is None:
            return item
        first.causes |= (item.causes & ASKS_NO_REMOTE) | Cause.FETCHED
        first.objects |= item.objects
        item.causes, item.objects = item.causes & ~ASKS_NO_REMOTE, set()
        if (item.causes or item.waiters or item.bound) and self._later.setdefault(key, item) is not item:
            self._later[key].merge(item)
        return first

    def add(self, key: Key, item: AppItem, pending: FetchPending, *, manual: bool) -> None:
        """A routine look at a remote shows in the status only once it is slow."""
        later = self._later.get(key)
        if pending.is_slow or (item.causes | (later.causes if later else Cause(0))) & _CHANGES:
            self._status_cache.waiting[key] = pending.message
        # A slow remote brings one repair, since a restart may have left drift that no watch will tell of.
        if pending.is_slow and not (self._was_slow.get(key) or item.is_about_live):
            self._queue.add(key, Cause.WAKE)
        self._was_slow[key] = pending.is_slow
        item.causes = (item.causes & ~ONLY_LIVE) | (Cause.BY_NAME if manual else Cause(0))
        item.waiters = [waiter for waiter in item.waiters if not waiter.future.done()]
        self._items[key] = item

    def finish(self, key: Key) -> None:
        if self._was_slow.pop(key, None) is None:
            return
        self._status_cache.waiting.pop(key, None)
        if later := self._later.pop(key, None):
            self._queue.put_all([(key, later)])
