"""Finds where in the history of a Helm release a build belongs, and reads from its records what a build needs.

What a chart renders may depend on `.Release.Revision` and `IsInstall`, and whether a build is a new revision depends on
what it renders. So it is first rendered at the position of the revision that is there. Only if that yields something
else is it rendered as the next one. A repair, a restart or an unrelated commit is thus no upgrade.
"""

from collections.abc import Callable
from dataclasses import replace

from gitopsd.core.errors import BuildError
from gitopsd.core.helm import numbering
from gitopsd.core.helm.record import DEPLOYED, UNINSTALLED, ReleaseRecord
from gitopsd.core.helm.takeover import takeover_of
from gitopsd.core.inventory import history
from gitopsd.core.inventory.history import Revision
from gitopsd.core.inventory.inventory import Inventory
from gitopsd.core.objects.digest import Digester
from gitopsd.core.objects.identity import Json, ObjectId, dig
from gitopsd.core.render.desired import DesiredSet
from gitopsd.core.render.helm_release import Position, RecordedValues
from gitopsd.core.spec.app import App
from gitopsd.kube.cluster_client import ClusterClient
from gitopsd.state.helm_storage import HelmStorage

Describes = Callable[[DesiredSet, Revision], bool]
"""Tells whether a build deploys what an entry of the history did."""


class HelmHistory:
    """Is made for one build. `past` is the earlier revision that is to be built, if it is not the head."""

    def __init__(
        self,
        app: App,
        past: Revision | None,
        inventory: Inventory,
        cluster: str,
        client: ClusterClient,
        digest: Digester,
    ) -> None:
        settings = app.spec.release
        assert settings is not None
        self._name, self._namespace = settings.release_name_for(app.key.name), app.spec.namespace
        self._past, self._pin, self._digest = past, inventory.pin, digest
        self._is_elsewhere = inventory.moved or inventory.target_cluster != cluster
        self._entries = () if self._is_elsewhere else inventory.history
        self._latest = history.deployed(self._entries)
        self._storage = HelmStorage(client, settings.storage_namespace or self._namespace, self._name)
        standing = past or (self._pin.avoids if self._pin else None) or self._latest
        self.force_at = settings.force_at or (standing.release.force_at if standing and standing.release else "")
        """Dropping `helm.forceAt` is no upgrade."""
        self.position = Position()
        """That of the render which is under way."""

    def build(
        self, render: Callable[[], DesiredSet], describes: Describes, has_other_inputs: Callable[[Revision], bool]
    ) -> DesiredSet:
        """`render` builds the App at `position`."""
        tried: dict[Position, DesiredSet] = {}

        def at(position: Position) -> DesiredSet:
            if position not in tried:
                self.position = position
                tried[position] = _moved_from(tried, position) or render()
            return tried[position]

        for entry, position in self._standing():
            try:
                if self._past is not None or describes(at(position), entry):
                    return at(position)
            except BuildError:
                # A chart may demand of an install what it does not of an upgrade.
                if self._past is not None or not has_other_inputs(entry):
                    raise
        if (record := self.foreign_record()) is not None:
            try:
                desired = at(record.position)
                if takeover := takeover_of(desired, record, self._storage.summaries()[-1].number, self._digest):
                    return _with(desired, takeover=takeover, basis=self._basis())
            except BuildError:
                pass  # The build that follows reports the error, unless it is only one of that position.
        ours = numbering.release_of(self._latest, self._name, self._namespace)
        return _with(at(numbering.next_position(self._storage.summaries(), ours)), basis=self._basis())

    def still_fits(self, desired: DesiredSet, describes: Describes, *, asks_the_cluster: bool) -> bool:
        """Whether a cached build has the position that a new one would get."""
        if (release := desired.release) is None:
            return True
        for entry, position in self._standing():
            if self._past is not None or describes(desired, entry):
                return position == release.position
        if not isinstance(release.basis, tuple):
            return False
        return release.basis == self._basis() if asks_the_cluster else release.basis[0] == self._latest_id()

    def foreign_record(self) -> ReleaseRecord | None:
        """Returns the last record, if it is deployed and the App has had no part in it."""
        records = self._storage.summaries()
        if not records or records[-1].status != DEPLOYED or numbering.is_known(records[-1], self._entries):
            return None
        return self._storage.read(records[-1].number)

    def values(self) -> Json | None:
        """For an earlier revision, returns the values in its record, unless someone has changed them there."""
        record = self._past_record()
        return record.values if record else None

    def deployed_values(self) -> RecordedValues | None:
        """Returns those that `upgrade.preserveValues` starts from. An earlier revision starts from its own."""
        records = self._storage.summaries()
        candidates = [one for one in records if one.status == DEPLOYED] or records
        last = self._storage.read(candidates[-1].number) if candidates and self._past is None else None
        if (record := last or self._past_record()) is None:
            return None
        defaults = dig(record.json, "chart", "values")
        return RecordedValues(record.values, defaults if isinstance(defaults, dict) else {})

    def _past_record(self) -> ReleaseRecord | None:
        if (past := self._past) is None:
            return None
        same = (entry for entry in (*self._entries, past) if entry.digest == past.digest)
        for release in filter(None, (entry.release for entry in same)):
            record = self._storage.read(release.number)
            if record is not None and record.seal(self._digest) == release.seal:
                return record
        return None

    def recorded(self, object_id: ObjectId, *, if_dropped: bool) -> Json | None:
        """Returns an object as the last record has it. For a rollback or with `if_dropped`, earlier ones count."""
        records = self._storage.summaries()
        if not records or (records[-1].status == UNINSTALLED and not self._standing()):
            return None
        for summary in reversed(records[-history.KEPT :] if if_dropped or self._past else records[-1:]):
            if (record := self._storage.read(summary.number)) and (found := record.find(object_id)):
                return found.body
        return None

    def _standing(self) -> list[tuple[Revision, Position]]:
        """Returns the revisions that the build may turn out to be, each with its position."""
        past, latest = self._past, self._latest
        if past is None:
            entries = [] if self._is_elsewhere else [self._pin.avoids if self._pin else None, latest]
        elif latest is not None and latest.digest == past.digest:
            entries = [latest]
        else:
            # Where the release is not installed, even an earlier revision has to be an install.
            ours = numbering.release_of(latest, self._name, self._namespace)
            is_installed = not numbering.next_position(self._storage.summaries(), ours).is_install
            entries = [past] if is_installed else []
        found = ((entry, numbering.release_of(entry, self._name, self._namespace)) for entry in entries)
        return [(entry, release.position) for entry, release in found if entry and release and not release.only_deletes]

    def _latest_id(self) -> int:
        return self._latest.id if self._latest else 0

    def _basis(self) -> tuple[object, ...]:
        return self._latest_id(), *self._storage.summaries()


def _moved_from(tried: dict[Position, DesiredSet], position: Position) -> DesiredSet | None:
    """A chart that never reads its revision renders the same for every upgrade."""
    for known, desired in tried.items():
        if desired.release and not desired.release.reads_revision and known.is_install == position.is_install:
            return _with(desired, position=position)
    return None


def _with(desired: DesiredSet, **changes: object) -> DesiredSet:
    if desired.release is None:
        return desired
    return replace(desired, release=replace(desired.release, **changes))  # type: ignore[arg-type]
