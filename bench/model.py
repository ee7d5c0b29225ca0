"""What a scenario is made of: a figure compares measures, and a measure is taken on a setup."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Generic, Literal, TypeVar

from bench.traffic import Traffic
from bench.workload import KINDS

if TYPE_CHECKING:
    from bench.workplace import Workplace

T = TypeVar("T")
Unit = Literal["s", "MiB", "requests", "processes"]


@dataclass(frozen=True)
class Options:
    objects: int
    wrap: tuple[str, ...] = ()


@dataclass(frozen=True)
class Reading:
    value: float
    traffic: Traffic | None = None


@dataclass(frozen=True, eq=False)
class Setup(Generic[T]):
    """One contender on a cluster of its own. In each round, all the measures of a setup share that cluster."""

    name: str
    prepare: Callable[["Workplace"], T]
    scale: float = 1
    """It gets this many times the objects."""

    def objects_of(self, options: Options) -> int:
        """Returns its share of the objects, in whole Apps."""
        return max(round(options.objects * self.scale / len(KINDS)), 1) * len(KINDS)

    def scaled(self, scale: int) -> "Setup[T]":
        return Setup(f"{self.name}-x{scale}", self.prepare, scale)


@dataclass(frozen=True, eq=False)
class Measure(Generic[T]):
    name: str
    setup: Setup[T]
    take: Callable[[T], Reading]
    unit: Unit = "s"


@dataclass(frozen=True)
class Figure:
    """With `against`, a ratio. `target` is the most that the ratio, or else the reading itself, may be."""

    title: str
    """`{apps}` stands for the number of Apps."""
    measure: Measure[Any]
    against: Measure[Any] | None = None
    target: float | None = None


@dataclass(frozen=True)
class Scenario:
    position: int
    """Orders the table's rows, and the measures that share a cluster."""
    figures: tuple[Figure, ...]
    on_request: bool = False
    """It runs only if `--only` names it: it is slow, or needs a program that is missing."""


Round = dict[Measure[Any], Reading]
