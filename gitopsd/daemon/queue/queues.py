"""The queues and timers of one Manager."""

from gitopsd.core.objects.identity import Key
from gitopsd.daemon.queue.fetch_queue import FetchQueue
from gitopsd.daemon.queue.per_cluster import PerClusterQueue
from gitopsd.daemon.queue.requests import SourceItem
from gitopsd.daemon.queue.timers import Timers
from gitopsd.daemon.queue.workqueue import Priority
from gitopsd.runtime.fetches import Fetch


class Queues:
    """They exist before the controllers do, so that work is taken while the cluster is down."""

    def __init__(self, app_workers: int) -> None:
        self.timers = Timers()
        self.sources: FetchQueue[Key | Fetch, SourceItem] = FetchQueue()
        """The Sources' own fetches, by their keys, and those that reconciles have asked for."""
        self.apps = PerClusterQueue(app_workers)

    def fetch_soon(self, source: Key) -> None:
        """Fetches a Source ahead of the polls."""
        self.sources.put(source, SourceItem(Priority.NAMED))

    def close(self) -> None:
        self.timers.stop()
        self.sources.close()
        self.apps.close()
