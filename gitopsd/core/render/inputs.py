"""What a build may consult besides its own commit. Whatever it consults is remembered, and checked before reuse."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from enum import StrEnum
from pathlib import Path
from typing import Literal, NamedTuple, Protocol

from gitopsd.core.objects.identity import Json, Key
from gitopsd.core.render.artifact import Artifact


class InputKind(StrEnum):
    """The first word of a Question. The comments list the others."""

    DATA = "data"  # kind, namespace, name: of a ConfigMap or Secret that the spec names
    USED = "used"  # the same, of one that a workload reads
    LOOKUP = "lookup"  # apiVersion, kind, namespace, name or "" for a list
    CAPABILITIES = "capabilities"
    SOURCE = "source"  # namespace, name, path
    GIT = "git"  # URL, ref
    FILE = "file"  # URL
    CHART = "chart"  # the fields of a ChartRequest


InputKey = tuple[str, ...]
InputDigests = Mapping[InputKey, str]
"""A digest of each answer."""

_CLUSTER_STATE = (InputKind.USED, InputKind.LOOKUP, InputKind.CAPABILITIES)


def deciding(input_digests: InputDigests) -> list[tuple[InputKey, str]]:
    """The answers whose change makes a new revision."""
    return sorted(item for item in input_digests.items() if item[0][0] not in _CLUSTER_STATE)


class ChartRequest(NamedTuple):
    repo: str
    name: str
    version: str = ""
    digest: str = ""
    secret: str = ""
    """The name of the Secret with the credentials."""
    cert_secret: str = ""


@dataclass(frozen=True)
class Chart:
    digest: str
    version: str
    archive: Path


@dataclass(frozen=True)
class Capabilities:
    kube_version: str
    """Empty where nobody said."""
    api_versions: tuple[str, ...] = ()
    """`apps/v1` and `apps/v1/Deployment`."""


class BuildInputs(Protocol):
    """Failures are GitopsdErrors."""

    @property
    def has_cluster(self) -> bool:
        """False for `gitopsd build`, which goes to a cluster only for `data`."""

    def data(self, kind: Literal["ConfigMap", "Secret"], name: str) -> Mapping[str, bytes] | None:
        """From the App's own namespace. None: there is no such object."""

    def source(self, source: Key, paths: Iterable[str]) -> Artifact:
        """Only a change at or below these paths causes a new build. Ask again to add more."""

    def remote_commit(self, url: str, ref: str) -> Artifact:
        """An empty ref is the remote's HEAD."""

    def remote_file(self, url: str) -> bytes: ...

    def chart(self, request: ChartRequest) -> Chart: ...

    def capabilities(self) -> Capabilities: ...

    def read_cluster(self, path: str, query: Mapping[str, str], accept: str) -> tuple[int, bytes]:
        """One GET with the App's rights. It is not remembered: report what matters to `looked_up`."""

    def looked_up(self, api_version: str, kind: str, namespace: str, name: str, found: Iterable[Json]) -> None:
        """`found` holds the object if it exists; with no name, the list's items."""

    def schema(self, api_version: str, kind: str) -> Json | None:
        """A custom kind's, as the cluster has it."""
