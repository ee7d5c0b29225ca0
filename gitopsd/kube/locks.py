"""Locks that are looked up by key."""

import threading
import weakref
from collections.abc import Hashable


class KeyedLocks:
    """Gives one lock for each key. A lock is forgotten as soon as no thread holds it or waits for it."""

    def __init__(self) -> None:
        self._locks: weakref.WeakValueDictionary[Hashable, threading.Lock] = weakref.WeakValueDictionary()
        self._guard = threading.Lock()

    def __getitem__(self, key: Hashable) -> threading.Lock:
        with self._guard:
            return self._locks.setdefault(key, threading.Lock())
