"""What a build yields."""

from dataclasses import dataclass

from gitopsd.core.objects.identity import Json


@dataclass(frozen=True, slots=True)
class Manifest:
    body: Json
    """Plain JSON values sharing nothing with another manifest, with apiVersion, kind and metadata.name as text."""
    origin: str
    """Where it came from, for messages: `apps/web/service.yaml:12`."""


@dataclass(frozen=True)
class Build:
    manifests: tuple[Manifest, ...]
    notes: tuple[str, ...] = ()
    """Warnings for the user, such as skipped files and duplicate keys."""
    secrets: frozenset[str] = frozenset()
    """Values that were decrypted or came from a Secret. They are masked wherever they turn up."""
    rerenders: tuple["Build", ...] = ()
    """For a build that may be partly random: a second render, and perhaps two in which `lookup` found nothing."""
