"""The thread of a provider that watches resources. It turns each burst of changes into one new set of documents."""

import threading
import time
from abc import ABC, abstractmethod
from collections.abc import Callable

import structlog

from gitopsd.core.errors import ClusterError, GitopsdError
from gitopsd.core.reason import Reason
from gitopsd.daemon.config.provider import Documents
from gitopsd.daemon.queue.timers import back_off

log = structlog.get_logger()

_QUIET = 0.1
_LONGEST_BATCH = 1.0


class BatchingProvider(ABC):
    def __init__(self, what: str, thread_name: str) -> None:
        """`what` names the resources in messages."""
        self._what, self._thread_name = what, thread_name
        self.documents = Documents(unread=ClusterError(f"{what} are not listed yet", reason=Reason.STARTING))
        self._dirty, self._stopping = threading.Event(), threading.Event()
        self._batching = threading.Lock()

    @abstractmethod
    def _subscribe(self) -> None:
        """Lists and follows whatever is not followed yet. It is called before each batch."""

    @abstractmethod
    def _next_documents(self, before: Documents) -> Documents:
        """Reads what the informers have."""

    def _seconds_until_stale(self) -> float | None:
        """Says when the documents change with no event, if they do."""
        return None

    def start(self, changed: Callable[[], None]) -> None:
        self._dirty.set()
        threading.Thread(target=self._run, args=(changed,), name=self._thread_name, daemon=True).start()

    def wake(self) -> None:
        self._dirty.set()

    def read_now(self) -> None:
        """The watches keep the informers current, but what they brought may still be waiting for the end of a burst."""
        if self.documents.unread is not None:
            raise self.documents.unread.copy()
        self._take_batch()

    def stop(self) -> None:
        self._stopping.set()
        self._dirty.set()

    def _run(self, changed: Callable[[], None]) -> None:
        failures = 0
        while True:
            self._dirty.wait(self._seconds_until_stale())
            if self._stopping.is_set():
                return
            before = self.documents
            try:
                self._let_a_burst_end()
                self._subscribe()
                self._take_batch()
                failures = 0
            except Exception as error:
                is_bug = not isinstance(error, GitopsdError)
                if not failures and not self._stopping.is_set():
                    log.error(f"cannot read {self._what}", error=str(error)[:300], exc_info=is_bug)
                if before.unread:
                    cause = "see the log" if is_bug else error
                    self.documents = Documents(unread=ClusterError(f"cannot read {self._what}: {cause}"))
                failures += 1
                self._dirty.set()
            if self.documents is not before:
                changed()
            if failures:
                self._stopping.wait(back_off(failures, 5))

    def _take_batch(self) -> None:
        with self._batching:
            if (documents := self._next_documents(self.documents)) != self.documents:
                self.documents = documents

    def _let_a_burst_end(self) -> None:
        end = time.monotonic() + _LONGEST_BATCH
        self._dirty.clear()
        while self.documents.unread is None and not self._stopping.wait(_QUIET) and self._dirty.is_set():
            self._dirty.clear()
            if time.monotonic() > end:
                return
