"""Notices when the configuration changes."""

import threading
from collections.abc import Callable

import structlog

from gitopsd.config.provider import ConfigProvider
from gitopsd.core.errors import ConfigError
from gitopsd.core.fleet.configuration import Configuration

log = structlog.get_logger()

_POLL = 1.0
_REST = 0.1


class Reloading:
    def __init__(self, provider: ConfigProvider, loaded: Callable[[Configuration | None], None]) -> None:
        """Raises ConfigError. Later, `loaded` is told of each reading, with None for an invalid one."""
        self._provider, self._loaded = provider, loaded
        self._fingerprint = provider.fingerprint()
        self.configuration = provider.load()
        self.problem = ""
        """Why the files, as last read, are not in force."""
        self._asked, self._stopping = threading.Event(), threading.Event()

    def start(self) -> None:
        threading.Thread(target=self._run, name="reload", daemon=True).start()

    def ask(self) -> None:
        self._asked.set()

    def stop(self) -> None:
        self._stopping.set()
        self._asked.set()

    def _run(self) -> None:
        while not self._stopping.is_set():
            if was_asked := self._asked.wait(_POLL):
                self._asked.clear()
            try:
                if was_asked or self._provider.fingerprint() != self._fingerprint:
                    self._reload()
            except Exception:
                log.exception("unexpected error", worker="reload")

    def _reload(self) -> None:
        fingerprint = self._provider.fingerprint()
        # A file that is being written can be valid halfway. Wait until it rests.
        if self._stopping.wait(_REST):
            return
        try:
            after = self._provider.load()
        except ConfigError as error:
            log.error("the configuration is invalid; the last valid one stays in force", problems=error.message)
            self._fingerprint, self.problem = fingerprint, error.message
            self._loaded(None)
            return
        if self._provider.fingerprint() != fingerprint:
            return
        self._fingerprint, self.problem = fingerprint, ""
        if after != self.configuration:
            log.info("configuration reloaded", sources=len(after.sources), apps=len(after.apps))
            self.configuration = after
        self._loaded(self.configuration)
