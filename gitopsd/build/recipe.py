"""What a builder must provide (`Builder` and `Recipe`), and what it is given for a render (`Rendering`)."""

import contextlib
import tempfile
import time
from collections.abc import Callable, Hashable, Iterator
from dataclasses import dataclass, field
from enum import Flag, auto
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple, Protocol, TypeVar, cast

from gitopsd.build.memory import Reservation
from gitopsd.build.tree import Found, Tree, limit_exceeded, shown
from gitopsd.core.errors import BuildError, ProgramError
from gitopsd.core.limits import MAX_BUILD_BYTES, MAX_BUILD_OBJECTS, MAX_OBJECT_VALUES, format_size
from gitopsd.core.reason import Reason
from gitopsd.core.render.helm_release import RenderedRelease
from gitopsd.core.render.inputs import BuildInputs
from gitopsd.core.render.manifest import Build
from gitopsd.core.spec.app import App, AppSpec
from gitopsd.core.syntax.duration import format_duration
from gitopsd.core.syntax.yaml.reader import Document, YamlError, read_documents
from gitopsd.core.syntax.yaml.tally import Tally, size_of

T = TypeVar("T")

_MOST_DUPLICATES_NOTED = 20
_MEMORY_FOR_A_VALUE = 100
_MEMORY_FOR_A_BYTE = 2
"""Text is held as strings, and again as the JSON that is sent."""


class Budget:
    """Counts the time, bytes, values and objects that one render uses, and raises BuildError past a limit.

    Each method takes the path to name in that error. The memory that all this takes is charged to `memory`.
    """

    def __init__(self, timeout: float, memory: Reservation | None = None) -> None:
        self._timeout = timeout
        self._deadline = time.monotonic() + timeout
        self.bytes_read = self._printed = self._objects = 0
        self.memory = memory or Reservation.unshared()
        self._values = Tally()

    def refilled(self) -> "Budget":
        """Returns a budget for another render, with fresh counts and the same deadline and memory."""
        budget = Budget(self._timeout, self.memory)
        budget._deadline = self._deadline
        return budget

    @contextlib.contextmanager
    def aside(self) -> Iterator["Budget"]:
        """Yields a refilled budget for what is read and then dropped. Its memory is free again afterwards."""
        held = self.memory.held
        try:
            yield self.refilled()
        finally:
            self.memory.held = held

    def keep(self, path: str, build: Build) -> None:
        """Counts the memory of the manifests that are left of a render aside."""
        values, characters = size_of([manifest.body for manifest in build.manifests])
        self.memory.hold(values * _MEMORY_FOR_A_VALUE + characters, f"{shown(path)}: the build")

    def seconds_left(self, path: str) -> float:
        left = self._deadline - time.monotonic()
        if left <= 0:
            message = f"{shown(path)}: the build did not finish within {format_duration(self._timeout)}"
            raise BuildError(message, reason=Reason.TIMEOUT)
        return left

    def spend(self, path: str, *, size: int = 0, printed: int = 0, objects: int = 0) -> None:
        """Counts bytes that were read (`size`), bytes that a program printed, and objects."""
        self.seconds_left(path)
        before = max(self.bytes_read, self._printed)
        self.bytes_read += size
        self._printed += printed
        self._objects += objects
        after = max(self.bytes_read, self._printed)
        if after > MAX_BUILD_BYTES:
            raise limit_exceeded(f"{shown(path)}: the build is larger than the limit of {format_size(MAX_BUILD_BYTES)}")
        if self._objects > MAX_BUILD_OBJECTS:
            raise limit_exceeded(f"{shown(path)}: the build has more than the limit of {MAX_BUILD_OBJECTS:,} objects")
        self.memory.hold((after - before) * _MEMORY_FOR_A_BYTE, f"{shown(path)}: the build")

    def values(self, path: str) -> Tally:
        """Returns the count of keys and values, for reading this path."""
        memory, user = self.memory, f"{shown(path)}: the build"
        self._values.make_room = lambda values: memory.hold(values * _MEMORY_FOR_A_VALUE, user)
        return self._values


class Variation(Flag):
    """The reasons why two renders of the same inputs may differ."""

    NOTHING = 0
    CHANCE = auto()
    CLOCK = auto()
    LOOKUP = auto()


@dataclass
class Rendering:
    """The state of one run through a build's recipes."""

    app: App
    inputs: BuildInputs
    budget: Budget
    lookups: bool = True
    """If false, a chart's `lookup` finds nothing."""
    moment: str = ""
    """If set, a chart's clock stands at this one of `helm.clock.MOMENTS`."""
    varies_by: Variation = Variation.NOTHING
    """Recipes that run helm add to this. The builder then knows whether rerenders are needed."""
    memo: dict[Hashable, Any] = field(default_factory=dict)
    """The results of `once`. A build's first render and its rerenders share them."""
    release: RenderedRelease | None = None
    """The recipe of a Helm release sets this."""

    def once(self, key: Hashable, compute: Callable[[], T]) -> T:
        """Calls `compute` only the first time that any render of this build asks for the key."""
        if key not in self.memo:
            self.memo[key] = compute()
        return cast(T, self.memo[key])


class Recipe(Protocol):
    """What a scan found for one file or directory, ready to be rendered."""

    def render(self, rendering: Rendering) -> Build:
        """Returns this part's manifests, or raises BuildError. It may be called several times in one build."""


Recipes = list[tuple[str, Recipe]]
"""A build's recipes in order, each with the path that messages name."""


class Directory(NamedTuple):
    """A directory of the artifact, as a builder sees it while deciding whether to take it."""

    path: str
    has_file: Callable[[str], bool]
    """Tells whether it has a file of this name that the App's `directory.include` and `exclude` admit."""


class Builder(NamedTuple):
    """One way to turn a directory into manifests, such as kustomize or Helm."""

    matches: Callable[[Directory, AppSpec], bool]
    """Decides by the directory's files or by the App's spec whether to take it, with all that is below it.

    The App's own path is offered first, so a builder that goes by the spec alone takes the whole App.
    """
    scan: Callable[[Tree, str, AppSpec], Recipe]
    """Finds, through the Tree, every file that the render will read. It runs no program."""


@contextlib.contextmanager
def build_directory(name: str) -> Iterator[Path]:
    """Yields a temporary directory to run a program in. A failure to write or to run becomes a BuildError."""
    try:
        with tempfile.TemporaryDirectory(prefix="gitopsd-build-") as temporary:
            yield Path(temporary).resolve()
    except ProgramError as error:
        raise BuildError(f"{name}: {error.message}", reason=error.reason) from None
    except OSError as error:
        raise BuildError(f"{name}: cannot write the build's temporary files: {error.strerror}") from None


def isolated_environment(home: Path) -> dict[str, str]:
    """Returns an environment in which a program finds no plugin, login, kubeconfig or other program."""
    return {"HOME": str(home), "TMPDIR": str(home), "PATH": str(home / "no-programs")}


def read_input(tree: Tree, file: Found, budget: Budget) -> bytes:
    """Reads a file, and counts it against the budget."""
    data = tree.read(file)
    budget.spend(file.path, size=len(data))
    return data


def parse(path: str, data: bytes, budget: Budget | None = None, *, ends_last_line: bool = True) -> list[Document]:
    """Reads YAML or JSON documents. Raises BuildError with the file and the line.

    A scan has no budget, and reads only settings such as a kustomization. They may be as large as one object.
    """
    try:
        documents = read_documents(
            data, tally=budget.values(path) if budget else Tally(MAX_OBJECT_VALUES), ends_last_line=ends_last_line
        )
    except YamlError as error:
        raise unreadable(path, error) from None
    if budget is not None:
        budget.spend(path, size=sum(document.alias_bytes for document in documents))
    return documents


def unreadable(path: str, error: YamlError) -> BuildError:
    return BuildError(f"{shown(path)}:{error.line}: {error.message}")


def duplicate_notes(path: str, documents: list[Document]) -> list[str]:
    """Returns warnings about keys that a map has twice."""
    duplicates = (duplicate for document in documents for duplicate in document.duplicates)
    return [
        f"{shown(path)}:{duplicate.line}: the key {duplicate.key!r} is given twice; the last value counts"
        for duplicate in islice(duplicates, _MOST_DUPLICATES_NOTED)
    ]
