"""Reads and saves the tokens of a user's `auth-provider` in the kubeconfig file, which kubectl uses too."""

import contextlib
import fcntl
import json
import os
import stat
import tempfile
import time
from collections.abc import Callable, Iterator, Mapping
from functools import partial
from pathlib import Path
from typing import Any

import yaml

from gitopsd.core.errors import ConfigError

_LOCK_TIMEOUT = 5.0
_TURN_TIMEOUT = 60.0
_POLL = 0.02


class TokenStore:
    """One user's entry in one file. The methods raise OSError and ConfigError."""

    def __init__(self, path: str, user: str) -> None:
        self.path, self._user = path, user
        self._target = Path(path).resolve()
        # kubectl puts its lock beside the name that it was given, which may be the link or its target.
        named = Path(path).parent.resolve() / Path(path).name
        self._locks = sorted({f"{named}.lock", f"{self._target}.lock"})

    @contextlib.contextmanager
    def taking_turns(self) -> Iterator[None]:
        """Keeps other gitopsd processes from spending the same refresh token, for which an issuer may end the login.

        kubectl's own lock would not do: a kubectl that finds it taken fails, and drops the tokens that it has just got.
        """
        with contextlib.ExitStack() as stack:
            with contextlib.suppress(OSError):  # Not every file system has these locks.
                directory = os.open(self._target.parent, os.O_RDONLY)
                stack.callback(os.close, directory)
                _wait_until(partial(_try_flock, directory), _TURN_TIMEOUT)
            yield

    def read(self) -> dict[str, Any]:
        """Returns the provider's `config`. It first lets a kubectl finish, which empties the file to write it."""
        if not _wait_until(lambda: not any(map(os.path.lexists, self._locks)), _LOCK_TIMEOUT):
            raise ConfigError(f"it is locked; if no kubectl is running, delete {' and '.join(self._locks)}")
        return self._config_in(self._parsed(self._text()))

    def check_can_save(self) -> None:
        """Call this before a refresh token is spent, since its successor must not be lost."""
        if not os.access(self._target, os.W_OK):
            raise ConfigError("it is read-only, so new tokens could not be saved")
        self._edited(self._text(), {"id-token": "a", "refresh-token": "b"})

    def save(self, tokens: Mapping[str, str]) -> None:
        """Changes those values and nothing else: comments, links, mode and owner stay."""
        with contextlib.ExitStack() as stack:
            for lock in self._locks:
                # kubectl holds its lock for milliseconds. One that stays is left over, and must not cost the tokens.
                with contextlib.suppress(OSError):
                    if _wait_until(partial(_try_create, lock), _LOCK_TIMEOUT):
                        stack.callback(Path(lock).unlink, missing_ok=True)
            content = self._edited(self._text(), tokens).encode()
            if not _replace(self._target, content):
                _overwrite(self._target, content)

    def _text(self) -> str:
        return self._target.read_bytes().decode()

    def _parsed(self, text: str) -> Any:
        try:
            return yaml.safe_load(text)
        except yaml.YAMLError:  # Its message would quote the file.
            raise ConfigError("it is not valid YAML") from None

    def _config_in(self, document: Any) -> dict[str, Any]:
        with contextlib.suppress(LookupError, TypeError):
            for entry in document["users"]:
                if entry["name"] == self._user and isinstance(config := entry["user"]["auth-provider"]["config"], dict):
                    return config
        raise ConfigError(f"it no longer has the user {self._user} with an auth-provider")

    def _edited(self, text: str, tokens: Mapping[str, str]) -> str:
        """Edits the text, and makes sure that the result means what it should."""
        expected = self._parsed(text)
        self._config_in(expected).update(tokens)
        with contextlib.suppress(LookupError, StopIteration, yaml.YAMLError):
            for name, value in tokens.items():
                text = _with_value(text, self._user, name, value)
            if yaml.safe_load(text) == expected:
                return text
        raise ConfigError("new tokens could not be saved in it; write the user's entry without YAML anchors")


def _with_value(text: str, user: str, name: str, value: str) -> str:
    """Sets one key of the user's provider. A new key goes before `refresh-token`."""
    users = _field(yaml.compose(text, yaml.SafeLoader), "users")[1].value
    config = next(entry for entry in users if _field(entry, "name")[1].value == user)
    for key in ("user", "auth-provider", "config"):
        config = _field(config, key)[1]
    try:
        old = _field(config, name)[1]
    except KeyError:
        mark = _field(config, "refresh-token")[0].start_mark
        separator = ", " if config.flow_style else "\n" + " " * mark.column
        return f"{text[: mark.index]}{json.dumps(name)}: {json.dumps(value)}{separator}{text[mark.index :]}"
    start = old.start_mark.index
    end = start + len(text[start : old.end_mark.index].rstrip())  # A block scalar includes its line breaks.
    return text[:start] + ("" if end > start else " ") + json.dumps(value) + text[end:]


def _field(mapping: Any, name: str) -> tuple[Any, Any]:
    """Returns the nodes of a key and its value."""
    return {key.value: (key, value) for key, value in mapping.value}[name]


def _replace(target: Path, content: bytes) -> bool:
    """Puts a new file in the old one's place, so that nobody sees half of it. Returns whether that was possible."""
    status = target.stat()
    if status.st_nlink > 1:
        return False
    try:
        with contextlib.ExitStack() as stack:
            descriptor, name = tempfile.mkstemp(dir=target.parent, prefix=f".{target.name}.")
            stack.callback(Path(name).unlink, missing_ok=True)
            with open(descriptor, "wb") as file:
                file.write(content)
                file.flush()
                os.fchown(descriptor, status.st_uid, status.st_gid)
                os.fchmod(descriptor, stat.S_IMODE(status.st_mode))
                os.fsync(descriptor)
            os.replace(name, target)
    except OSError:  # It is mounted by itself or is someone else's, or its directory is read-only or full.
        return False
    return True


def _overwrite(target: Path, content: bytes) -> None:
    with target.open("r+b") as file:
        # The file first grows by blank lines, so that a full disk leaves it as good as it was.
        file.write(b"\n" * (len(content) - file.seek(0, os.SEEK_END)))
        file.seek(0)
        file.write(content)
        file.truncate()
        os.fsync(file.fileno())


def _try_flock(descriptor: int) -> bool:
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True


def _try_create(path: str) -> bool:
    try:
        os.close(os.open(path, os.O_CREAT | os.O_EXCL, 0))
    except FileExistsError:
        return False
    return True


def _wait_until(condition: Callable[[], bool], seconds: float) -> bool:
    deadline = time.monotonic() + seconds
    while not condition():
        if time.monotonic() > deadline:
            return False
        time.sleep(_POLL)
    return True
