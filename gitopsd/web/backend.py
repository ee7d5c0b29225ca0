"""What the HTTP API asks of the daemon."""

from collections.abc import Sequence
from concurrent.futures import Future
from typing import Protocol

from gitopsd.core.fleet.configuration import Expansion
from gitopsd.core.inventory.history import Pin, Revision
from gitopsd.core.objects.identity import Json, Key, ObjectId
from gitopsd.core.release.wait_condition import WaitCondition, WaitResult
from gitopsd.core.status import AppStatus, RemovedApp
from gitopsd.core.syntax.push_event import Push


class Backend(Protocol):
    """Unknown names raise NotFoundError; other failures are GitopsdErrors."""

    def liveness_problem(self) -> str | None:
        """Never blocks."""

    def readiness_problem(self) -> str | None:
        """Never blocks."""

    def metrics(self) -> bytes:
        """The Prometheus text format. Does no I/O."""

    def leader_address(self) -> str | None:
        """HOST:PORT of the leader's API, while another daemon leads. Never blocks."""

    def statuses(self, apps: Sequence[Key] | None = None) -> list[AppStatus]:
        """The latest outcome of these Apps, or of all. Does no I/O."""

    def removed_apps(self) -> list[RemovedApp]:
        """Does no I/O."""

    def expansions(self) -> list[Expansion]:
        """Of every AppSet. Does no I/O."""

    def concerned(self, app: str | None, source: str | None) -> list[Key]:
        """The Apps that such a trigger is about now. A fetch can change that, through an AppSet. Does no I/O."""

    def trigger(self, app: str | None, source: str | None) -> tuple[list[Key], "Future[None]"]:
        """Queues a fetch and then a pass, and never blocks.

        Returns the Apps concerned, and a future that ends once each has had a pass that began after the fetch.
        The caller may cancel the future to stop waiting; the work goes on.
        """

    def arrival(
        self, apps: Sequence[Key], passes: "Future[None]", goal: WaitCondition, *, manual: bool
    ) -> "Future[list[WaitResult]]":
        """Takes what `trigger` returned. Ends once each App has reached the goal or will not. Never blocks."""

    def pushed(self, push: Push) -> list[Key]:
        """Sees to a fetch of the Sources that follow this repository, and returns them. Does no I/O."""

    def plan(self, app: Key, revision: str | None) -> AppStatus:
        """Blocks."""

    def approve(self, app: Key, digest: str | None) -> list[ObjectId]:
        """Approves the deletions held right now, queues a pass and returns them. Blocks.

        Raises ConflictError if they are not those that the digest names.
        """

    def fleet(self) -> Json:
        """As in `view_schemas`, like the next two. Does no I/O."""

    def overview(self, app: Key) -> Json:
        """Does no I/O."""

    def object_fields(self, app: Key, object_id: ObjectId) -> Json:
        """Blocks."""

    def commits(self, search: str) -> Json:
        """As in `view_schemas`. Blocks, but only on the Git cache."""

    def history(self, app: Key) -> tuple[Sequence[Revision], Pin | None]:
        """Newest first. Does no I/O."""

    def suspend(self, app: Key, reason: str, seconds: float | None) -> AppStatus:
        """Blocks until it is stored, and queues a pass. So do `resume` and `roll_back`."""

    def resume(self, app: Key) -> AppStatus: ...

    def roll_back(self, app: Key, to: int | None) -> Revision: ...
