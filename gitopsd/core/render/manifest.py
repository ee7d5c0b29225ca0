"""What a build yields."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Generic, Literal, TypeVar

from gitopsd.core.objects.identity import Json
from gitopsd.core.render.helm_release import RenderedRelease

T = TypeVar("T")
U = TypeVar("U")


@dataclass(frozen=True, slots=True)
class Manifest:
    body: Json
    """Plain JSON values that share nothing with another manifest. apiVersion, kind and metadata.name are strings."""
    origin: str
    """Where it came from, for messages: `apps/web/service.yaml:12`."""


@dataclass(frozen=True)
class Rerenders(Generic[T]):
    """Renders of the same inputs, whose differences show what is random.

    Each series has at least two. For a chart that reads the clock, its second is at one fixed moment and the rest at
    another. Otherwise its first is the render that it stands for.
    """

    ordinary: tuple[T, ...]
    blind: tuple[T, ...] = ()
    """For a chart that uses `lookup`, the series in which that found nothing."""
    blind_at_present: T | None = None
    """The render that `blind` stands for."""

    @property
    def telling(self) -> tuple[T, ...]:
        """The series that shows every random value. It is as long as it takes to tell them from fixed text."""
        return self.blind or self.ordinary

    def map(self, convert: Callable[[T], U]) -> "Rerenders[U]":
        """Converts each render once, even if it has several places."""
        present = () if self.blind_at_present is None else (self.blind_at_present,)
        distinct = {id(one): one for one in (*self.ordinary, *self.blind, *present)}
        done = {key: convert(one) for key, one in distinct.items()}
        ordinary, blind = (tuple(done[id(one)] for one in series) for series in (self.ordinary, self.blind))
        return Rerenders(ordinary, blind, done.get(id(self.blind_at_present)))


@dataclass(frozen=True)
class Build:
    manifests: tuple[Manifest, ...]
    notes: tuple[str, ...] = ()
    """Warnings for the user, such as skipped files and duplicate keys."""
    secrets: frozenset[str] = frozenset()
    """The values that were decrypted or came from a Secret. They are masked wherever they turn up."""
    rerenders: "Rerenders[Build] | None" = None
    """It is set for a build that may be partly random."""
    release: RenderedRelease | None = None
    as_flux: bool = False
    """Its objects are applied as by Flux, to which the hooks, waves and options of Helm and Argo CD mean nothing."""
    without_namespace: Literal["default", "refuse", "keep"] = "default"
    """What becomes of a namespaced object that names no namespace."""
