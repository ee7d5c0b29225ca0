"""What a build holds besides its manifests, when the App's chart is a Helm release."""

import zlib
from dataclasses import dataclass
from typing import NamedTuple

import orjson

from gitopsd.core.objects.identity import Json
from gitopsd.core.spec.helm import Helm


class Position(NamedTuple):
    """What a chart's templates are told of the release's history, as `.Release.Revision` and `IsInstall`."""

    revision: int = 1
    is_install: bool = True


class RecordedValues(NamedTuple):
    given: Json
    defaults: Json
    """Those of the chart."""


class Takeover(NamedTuple):
    """Says that a release which someone else made already deploys what the build does."""

    number: int
    is_same_record: bool
    """The chart's version and the values are the same too, so the release needs no new record."""


@dataclass(frozen=True)
class RenderedRelease:
    name: str
    namespace: str
    settings: Helm
    position: Position
    packed: bytes = b""
    """The release as `helm --output=json` printed it, compressed. It holds secret values."""
    source: str = ""
    """A digest of the chart's metadata, templates and values. A change of it is an upgrade, whatever is rendered."""
    reads_revision: bool = False
    """Whether the templates may use `.Release.Revision`."""
    crds: frozenset[tuple[str, str]] = frozenset()
    """The kind and name of each object that comes from a crds/ directory."""
    hook_kinds: tuple[str, ...] = ()
    """The kinds of its hooks, in the order in which Helm sorts kinds."""
    chart: str = ""
    """As `NAME@VERSION`."""
    force_at: str = ""
    takeover: Takeover | None = None
    basis: object = None
    """For a build that would be a new revision: the state of the release's history that gave it its position."""

    @property
    def storage_namespace(self) -> str:
        return self.settings.storage_namespace or self.namespace

    def as_printed(self) -> Json:
        release: Json = orjson.loads(zlib.decompress(self.packed))
        return release
