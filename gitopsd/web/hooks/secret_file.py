"""The webhook secrets."""

from pathlib import Path

import structlog

from gitopsd.core.errors import ConfigError
from gitopsd.core.reason import Reason
from gitopsd.web.access import read_credential
from gitopsd.web.replies import HttpError

_MOST_SECRETS = 8
_SHORTEST_OF_SEVERAL = 16

log = structlog.get_logger()


class SecretFile:
    """One secret a line. Read for every delivery, so that a change takes effect at once."""

    def __init__(self, path: Path) -> None:
        """Raises ConfigError."""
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
            raise HttpError(
                503, Reason.SECRET_UNAVAILABLE, "the daemon cannot read its webhook secret; see its log"
            ) from None
        self._problem = None
        return secrets

    def _read(self) -> list[bytes]:
        subject = f"the webhook secret file {self._path}"
        lines = [line.strip() for line in read_credential(self._path, subject).split("\n") if line.strip()]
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
