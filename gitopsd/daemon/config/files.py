"""Provides the documents of the configuration files, and reloads them when they change or on SIGHUP."""

import threading
from collections.abc import Callable, Hashable

import structlog

from gitopsd.config.loader import ConfigLoader
from gitopsd.core.errors import ConfigError
from gitopsd.daemon.config.provider import Documents

log = structlog.get_logger()

_POLL = 1.0
_REST = 0.1


class FileProvider:
    status_sink = None

    def __init__(self, loader: ConfigLoader) -> None:
        """Loads the files, and raises ConfigError if they are invalid."""
        self._loader = loader
        self._fingerprint = loader.fingerprint()
        self.documents = Documents(loader.load())
        self._asked, self._stopping = threading.Event(), threading.Event()
        self._reloading = threading.Lock()

    def start(self, changed: Callable[[], None]) -> None:
        threading.Thread(target=self._run, args=(changed,), name="reload", daemon=True).start()

    def reload_soon(self) -> None:
        self._asked.set()

    def read_now(self) -> None:
        if self._loader.fingerprint() != self._fingerprint and not self._reload():
            raise ConfigError("the configuration files are being written")
        if self.documents.invalid:
            raise ConfigError(f"the configuration is invalid: {self.documents.invalid}")

    def stop(self) -> None:
        self._stopping.set()
        self._asked.set()

    def _run(self, changed: Callable[[], None]) -> None:
        while not self._stopping.is_set():
            if was_asked := self._asked.wait(_POLL):
                self._asked.clear()
            try:
                if (was_asked or self._loader.fingerprint() != self._fingerprint) and self._reload():
                    changed()
            except Exception:
                log.exception("unexpected error", worker="reload")

    def _reload(self) -> bool:
        """Returns whether it has replaced `documents`."""
        fingerprint = self._loader.fingerprint()
        # A file that is being written can be valid halfway. Wait until it rests.
        if self._stopping.wait(_REST):
            return False
        with self._reloading:
            return self._load(fingerprint)

    def _load(self, fingerprint: Hashable) -> bool:
        try:
            after = self._loader.load()
        except ConfigError as error:
            log.error("the configuration is invalid; the last valid one stays in force", problems=error.message)
            self.documents = Documents(self.documents.files, invalid=error.message)
        else:
            if self._loader.fingerprint() != fingerprint:
                return False
            if after != self.documents.files:
                log.info("configuration reloaded", sources=len(after.sources), apps=len(after.apps))
                self.documents = Documents(after)
            else:
                self.documents = Documents(self.documents.files)
        self._fingerprint = fingerprint
        return True
