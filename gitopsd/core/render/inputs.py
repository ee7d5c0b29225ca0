"""What a build may read besides its own artifact.

Every such read is recorded under an `InputKey`, with a digest of the answer. A build is reused only while all of those
digests still hold.
"""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from enum import StrEnum
from pathlib import Path
from typing import Literal, NamedTuple, Protocol

from gitopsd.core.objects.identity import Json, Key, ObjectId
from gitopsd.core.render.artifact import Artifact
from gitopsd.core.render.helm_release import Position, RecordedValues
from gitopsd.core.spec.chart import ChartOptions, ChartRepository, ChartSpec


class InputKind(StrEnum):
    """The first element of an `InputKey`. The comments list the elements that follow it."""

    DATA = "data"  # kind, namespace, name: of a ConfigMap or Secret that the spec names
    USED = "used"  # the same, of one that a workload reads
    LOOKUP = "lookup"  # apiVersion, kind, namespace, name or "" for a list
    STEADY_LOOKUP = "steady-lookup"  # the same, by a chart that does not read heartbeats
    CAPABILITIES = "capabilities"
    SOURCE = "source"  # namespace, name, and a path or REVISION
    GIT = "git"  # URL, ref
    FILE = "file"  # URL
    CHART = "chart"  # the fields of a ChartRequest


InputKey = tuple[str, ...]
InputDigests = Mapping[InputKey, str]
"""A digest of the answer to each read that a build made."""
REVISION = "/"
"""In place of a path of a Source, it stands for the Source's revision, whatever files that has."""

_CLUSTER_STATE = (InputKind.USED, InputKind.LOOKUP, InputKind.STEADY_LOOKUP, InputKind.CAPABILITIES)


def deciding(input_digests: InputDigests) -> list[tuple[InputKey, str]]:
    """Returns the inputs whose change makes a new revision. What only reflects the cluster's state is left out."""
    return sorted(item for item in input_digests.items() if item[0][0] not in _CLUSTER_STATE)


class ChartRequest(NamedTuple):
    repo: str
    name: str
    version: str = ""
    digest: str = ""
    secret: str = ""
    """The name of the Secret with the credentials."""
    cert_secret: str = ""
    options: str = ""
    """`ChartOptions.text_of` the other settings."""

    def through(self, access: ChartSpec | ChartRepository) -> "ChartRequest":
        """Returns the request with the Secrets and settings by which its repository is reached."""
        return self._replace(
            secret=access.secret_ref.name if access.secret_ref else "",
            cert_secret=access.cert_secret_ref.name if access.cert_secret_ref else "",
            options=ChartOptions.text_of(access),
        )

    @property
    def input_key(self) -> InputKey:
        """Keys are stored, and earlier releases had no `options`."""
        return (InputKind.CHART, *(self if self.options else self[:-1]))

    @property
    def settings(self) -> ChartOptions:
        return ChartOptions.model_validate_json(self.options or "{}")


@dataclass(frozen=True)
class Chart:
    """A downloaded chart."""

    digest: str
    version: str
    archive: Path


@dataclass(frozen=True)
class Capabilities:
    """What Helm's `.Capabilities` says of the cluster."""

    kube_version: str
    """Empty if it is not known."""
    api_versions: tuple[str, ...] = ()
    """Both group versions and kinds: `apps/v1` and `apps/v1/Deployment`."""


class BuildInputs(Protocol):
    """A builder's only way to anything outside its artifact. Every failure is a GitopsdError."""

    @property
    def has_cluster(self) -> bool:
        """False for `gitopsd build`, which goes to a cluster only for `data`."""

    def data(self, kind: Literal["ConfigMap", "Secret"], name: str, namespace: str = "") -> Mapping[str, bytes] | None:
        """Returns the data of an object, by default of the App's own namespace, or None if there is none."""

    def source(self, source: Key, paths: Iterable[str]) -> Artifact:
        """Returns another Source's files.

        Only a change at or below `paths` causes a new build; call again to add more.
        """

    def remote_commit(self, url: str, ref: str) -> Artifact:
        """Returns the files of a remote Git repository. An empty ref stands for its HEAD."""

    def remote_file(self, url: str) -> bytes: ...

    def chart(self, request: ChartRequest) -> Chart: ...

    def capabilities(self) -> Capabilities: ...

    def read_cluster(self, path: str, query: Mapping[str, str], accept: str) -> tuple[int, bytes]:
        """Makes one GET with the App's rights. It is not recorded, so report what matters to `looked_up`."""

    def looked_up(
        self, api_version: str, kind: str, namespace: str, name: str, found: Iterable[Json], *, with_heartbeats: bool
    ) -> None:
        """Records a Helm `lookup`. `found` holds the object if it exists or, with no name, the items of the list.

        Unless `with_heartbeats`, a heartbeat of what was found causes no new build.
        """

    @property
    def position(self) -> Position:
        """Where in its history a Helm release is to be rendered."""

    @property
    def force_at(self) -> str:
        """The last `helm.forceAt` that a Helm release has had."""

    def recorded_values(self) -> Json | None:
        """For an earlier revision of a Helm release, returns the values in its record, if that is still there."""

    def deployed_values(self) -> RecordedValues | None:
        """Returns the values in the record of the deployed revision of a Helm release."""

    def recorded_object(self, object_id: ObjectId) -> Json | None:
        """Returns an object as the record of the App's Helm release has it."""

    def schema(self, api_version: str, kind: str) -> Json | None:
        """Returns the schema that the cluster has for a custom kind."""
