"""Loads the configuration from files and directories, which may be changing meanwhile."""

import hashlib
import time
from collections.abc import Hashable, Sequence
from pathlib import Path

from gitopsd.config.documents import ConfigText, read_configuration
from gitopsd.config.listing import ListedFile, list_files
from gitopsd.core.errors import ConfigError
from gitopsd.core.fleet.configuration import Configuration
from gitopsd.core.limits import MAX_CONFIG_BYTES, MAX_FILE_BYTES, format_size

_ATTEMPTS = 10
_COARSEST_TIMESTAMP_NS = 2_000_000_000


class ConfigFiles:
    """The ConfigLoader of `--config`. `default_namespace` is for documents that name none."""

    def __init__(self, paths: Sequence[Path], default_namespace: str) -> None:
        self._paths = tuple(paths)
        self._default_namespace = default_namespace
        self._digests: dict[ListedFile, bytes] = {}
        self._streams: dict[ListedFile, ConfigText] = {}

    def load(self) -> Configuration:
        for _ in range(_ATTEMPTS):
            entries = list_files(self._paths)
            texts = self._read_all(entries)
            # Otherwise the texts could come from two versions, or lack an App that moved between files.
            if list_files(self._paths) == entries:
                return read_configuration(texts, self._default_namespace)
        raise ConfigError(f"{', '.join(map(str, self._paths))}: the files kept changing while they were read")

    def fingerprint(self) -> Hashable:
        """Two quick writes can share a timestamp, so a file is read until its timestamp is safely in the past."""
        settled = time.time_ns() - _COARSEST_TIMESTAMP_NS
        digests, lasting = [], {}
        for entry in list_files(self._paths):
            digest = b"" if entry.is_stream else self._digests.get(entry)
            if digest is None:
                text = self._read(entry)
                digest = b"" if text.problem else hashlib.sha256(text.data).digest()
            if digest and entry.changed_ns < settled:
                lasting[entry] = digest
            digests.append((entry, digest))
        self._digests = lasting
        return tuple(digests)

    def _read_all(self, entries: Sequence[ListedFile]) -> list[ConfigText]:
        texts, size = [], 0
        for entry in entries:
            texts.append(self._read(entry))
            if (size := size + len(texts[-1].data)) > MAX_CONFIG_BYTES:
                limit = format_size(MAX_CONFIG_BYTES)
                return [ConfigText(entry.name, problem=f"the configuration is larger than the limit of {limit}")]
        return texts

    def _read(self, entry: ListedFile) -> ConfigText:
        if entry.problem:
            return ConfigText(entry.name, problem=entry.problem)
        if entry in self._streams:
            return self._streams[entry]
        try:
            with open(entry.location, "rb") as file:
                # One byte more than the limit is read, so that the YAML reader refuses the file.
                text = ConfigText(entry.name, file.read(MAX_FILE_BYTES + 1))
        except OSError as error:
            return ConfigText(entry.name, problem=error.strerror or "cannot be read")
        if entry.is_stream:  # A pipe can be read only once.
            self._streams[entry] = text
        return text
