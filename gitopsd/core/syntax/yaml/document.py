"""What reading a file yields."""

from dataclasses import dataclass, field
from typing import Any, NamedTuple

from gitopsd.core.errors import GitopsdError
from gitopsd.core.limits import MAX_NESTING
from gitopsd.core.reason import Reason


class YamlError(GitopsdError):
    """A file cannot be read, at `line`, which counts from 1.

    The message never quotes the file, since any part of it may be a Secret's value.
    """

    reason = Reason.INVALID_YAML

    def __init__(self, message: str, line: int) -> None:
        super().__init__(message)
        self.line = line


class YamlLimitError(YamlError):
    """The file may be valid, but it is larger, or nested or aliased further, than a limit allows."""


class Duplicate(NamedTuple):
    """A key that its map already had. The last value counts."""

    key: str
    line: int


@dataclass(frozen=True, slots=True)
class Document:
    value: Any
    """Plain JSON values, in which no list or map appears twice."""
    line: int
    duplicates: tuple[Duplicate, ...] = ()
    alias_bytes: int = field(default=0, compare=False)
    """How many bytes its aliases added to the size of the text."""


def nested_too_deeply(line: int) -> YamlError:
    return YamlLimitError(f"nesting is deeper than the limit of {MAX_NESTING} levels", line)
