"""What a build yields."""

from dataclasses import dataclass

from gitopsd.core.objects.identity import Json


@dataclass(frozen=True, slots=True)
class Manifest:
    body: Json
    """Plain JSON values that share nothing with another manifest. apiVersion, kind and metadata.name are strings."""
    origin: str
    """Where it came from, for messages: `apps/web/service.yaml:12`."""


@dataclass(frozen=True)
class Build:
    manifests: tuple[Manifest, ...]
    notes: tuple[str, ...] = ()
    """Warnings for the user, such as skipped files and duplicate keys."""
    secrets: frozenset[str] = frozenset()
    """The values that were decrypted or came from a Secret. They are masked wherever they turn up."""
    rerenders: tuple["Build", ...] = ()
    """Further renders, whose differences show which fields are random.

    A build that may be partly random has a second render, and perhaps two more in which `lookup` found nothing.
    """
