"""The files that hold the API tokens and the webhook secrets.

They are read for every request, so that rotating or removing a credential takes effect at once. No error quotes one.
"""

import stat
from pathlib import Path

import structlog

from gitopsd.core.errors import ConfigError
from gitopsd.core.reason import Reason
from gitopsd.core.syntax.yaml.reader import YamlError, decode_text
from gitopsd.web.replies import HttpError

_LONGEST_FILE = 8192
_MOST_SECRETS = 8
_SHORTEST_OF_SEVERAL = 16

log = structlog.get_logger()


class TokenFile:
    """A file that holds one token. The constructor raises ConfigError if it is unusable.

    While an optional file is missing or unusable, its token lets nobody in, and the other token still works.
    """

    def __init__(self, path: Path, title: str, *, is_optional: bool = False) -> None:
        self._path, self._subject, self._is_optional = path, f"the {title} file {path}", is_optional
        self._problem: str | None = None
        if not is_optional or path.exists():
            self._read()
        else:
            log.info("there is no read-only token until its file exists", path=str(path))

    def current(self) -> str | None:
        try:
            token = None if self._is_optional and not self._path.exists() else self._read()
        except ConfigError as error:
            if error.message != self._problem:
                log.error("a token is refused until its file can be read", error=error.message)
            self._problem = error.message
            if self._is_optional:
                return None
            message = "the daemon cannot read its API token; see its log"
            raise HttpError(503, Reason.TOKEN_UNAVAILABLE, message) from None
        self._problem = None
        return token

    def _read(self) -> str:
        token = _read_text(self._path, self._subject)
        if not (token.isascii() and token.isprintable()):
            raise ConfigError(f"{self._subject} must hold one line of printable ASCII")
        return token


class SecretFile:
    """A file that holds the webhook secrets, one on each line. The constructor raises ConfigError if it is unusable."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._problem: str | None = None
        self._read()

    def current(self) -> list[bytes]:
        try:
            secrets = self._read()
        except ConfigError as error:
            if error.message != self._problem:
                log.error("webhooks are refused until their secret can be read", error=error.message)
            self._problem = error.message
            message = "the daemon cannot read its webhook secret; see its log"
            raise HttpError(503, Reason.SECRET_UNAVAILABLE, message) from None
        self._problem = None
        return secrets

    def _read(self) -> list[bytes]:
        subject = f"the webhook secret file {self._path}"
        lines = [line.strip() for line in _read_text(self._path, subject).split("\n") if line.strip()]
        if not all(line.isprintable() for line in lines):
            raise ConfigError(f"{subject} must hold printable text")
        if len(lines) > _MOST_SECRETS:
            raise ConfigError(f"{subject} holds more than {_MOST_SECRETS} secrets")
        # A comment, or the tail of a wrapped line, must not become a secret that anyone can guess.
        if len(lines) > 1 and any(len(line) < _SHORTEST_OF_SEVERAL or " " in line or line[0] == "#" for line in lines):
            raise ConfigError(
                f"{subject} has several lines, so each must be a secret of at least {_SHORTEST_OF_SEVERAL} characters,"
                " with no space and no leading '#'"
            )
        return [line.encode() for line in lines]


def _read_text(path: Path, subject: str) -> str:
    """Returns the text of a small file, less the white space around it. Raises ConfigError."""
    try:
        status = path.stat()
        if not stat.S_ISREG(status.st_mode):
            raise ConfigError(f"{subject} is not a regular file")
        if status.st_size > _LONGEST_FILE:
            raise ConfigError(f"{subject} is larger than the limit of {_LONGEST_FILE} bytes")
        text = decode_text(path.read_bytes()).strip()
    except OSError as error:
        raise ConfigError(f"cannot read {subject}: {error.strerror}") from None
    except YamlError:
        raise ConfigError(f"{subject} is not text") from None
    if not text:
        raise ConfigError(f"{subject} is empty")
    return text
