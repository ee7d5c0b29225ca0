"""What every builder has in common.

A build has two steps. Surveying finds the inputs through the Tree and runs no program; it alone yields the build's key.
Rendering turns those inputs, and what it asks of the Outside, into manifests.
"""

import time
from collections.abc import Callable, Hashable
from dataclasses import dataclass, field
from enum import Flag, auto
from itertools import islice
from typing import Any, Protocol

from gitopsd.build.tree import Found, Tree, limit_exceeded, shown
from gitopsd.core.errors import BuildError
from gitopsd.core.limits import MAX_BUILD_BYTES, MAX_BUILD_OBJECTS, format_size
from gitopsd.core.reason import Reason
from gitopsd.core.render.inputs import BuildInputs
from gitopsd.core.render.manifest import Build
from gitopsd.core.spec.app import App, AppSpec
from gitopsd.core.syntax.duration import format_duration
from gitopsd.core.syntax.yaml.reader import Document, YamlError, read_documents
from gitopsd.core.syntax.yaml.tally import Tally

_MOST_DUPLICATES_NOTED = 20


class Budget:
    """The time, bytes, values and objects that one build has left. Each method names the file at which they ran out."""

    def __init__(self, timeout: float) -> None:
        self._timeout = timeout
        self._deadline = time.monotonic() + timeout
        self._bytes = self._printed = self._objects = 0
        self.values = Tally()

    def refilled(self) -> "Budget":
        """For another render, with the same deadline."""
        budget = Budget(self._timeout)
        budget._deadline = self._deadline
        return budget

    def seconds_left(self, path: str) -> float:
        left = self._deadline - time.monotonic()
        if left <= 0:
            message = f"{shown(path)}: the build did not finish within {format_duration(self._timeout)}"
            raise BuildError(message, reason=Reason.TIMEOUT)
        return left

    def spend(self, path: str, *, size: int = 0, printed: int = 0, objects: int = 0) -> None:
        self.seconds_left(path)
        self._bytes += size
        self._printed += printed
        self._objects += objects
        if max(self._bytes, self._printed) > MAX_BUILD_BYTES:
            raise limit_exceeded(f"{shown(path)}: the build is larger than the limit of {format_size(MAX_BUILD_BYTES)}")
        if self._objects > MAX_BUILD_OBJECTS:
            raise limit_exceeded(f"{shown(path)}: the build has more than the limit of {MAX_BUILD_OBJECTS:,} objects")


class Variation(Flag):
    """Why two renders of the same inputs may differ."""

    NOTHING = 0
    CHANCE = auto()
    CLOCK = auto()
    LOOKUP = auto()


@dataclass
class Rendering:
    """One run through a build's recipes."""

    app: App
    inputs: BuildInputs
    budget: Budget
    lookups: bool = True
    """If false, a chart's `lookup` finds nothing."""
    varies_by: Variation = Variation.NOTHING
    """Whoever runs helm adds to it. The build is then rendered again, to find its random values."""
    memo: dict[Hashable, Any] = field(default_factory=dict)
    """Shared by the renders of one build, for results that are costly and cannot differ."""


class Recipe(Protocol):
    """The result of a survey."""

    def render(self, rendering: Rendering) -> Build: ...


@dataclass(frozen=True)
class Builder:
    markers: tuple[str, ...]
    """A directory that has a file with one of these names is this builder's, with all that is below it."""
    survey: Callable[[Tree, str, AppSpec], Recipe]


def read_input(tree: Tree, file: Found, budget: Budget) -> bytes:
    data = tree.read(file)
    budget.spend(file.path, size=len(data))
    return data


def parse(path: str, data: bytes, budget: Budget | None = None) -> list[Document]:
    try:
        documents = read_documents(data, tally=None if budget is None else budget.values)
    except YamlError as error:
        raise unreadable(path, error) from None
    if budget is not None:
        budget.spend(path, size=sum(document.alias_bytes for document in documents))
    return documents


def unreadable(path: str, error: YamlError) -> BuildError:
    return BuildError(f"{shown(path)}:{error.line}: {error.message}")


def duplicate_notes(path: str, documents: list[Document]) -> list[str]:
    duplicates = (duplicate for document in documents for duplicate in document.duplicates)
    return [
        f"{shown(path)}:{duplicate.line}: the key {duplicate.key!r} is given twice; the last value counts"
        for duplicate in islice(duplicates, _MOST_DUPLICATES_NOTED)
    ]
