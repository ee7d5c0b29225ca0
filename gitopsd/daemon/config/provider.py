"""What the ConfigStore asks of an origin of documents."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Protocol

from gitopsd.config.resources import Declared, Listing, Name
from gitopsd.core.errors import GitopsdError
from gitopsd.core.fleet.conditions import ReadyCondition
from gitopsd.core.fleet.configuration import Configuration
from gitopsd.kube.cluster_client import ClusterClient
from gitopsd.runtime.listeners import Signal


@dataclass(frozen=True)
class Documents:
    """What one provider has at one moment."""

    files: Configuration | None = None
    """Documents that were validated together. Only the first provider may have these."""
    resources: Listing = field(default_factory=Listing)
    """Documents that each come from a custom resource, and so are valid or invalid one by one."""
    unread: GitopsdError | None = None
    """Says why the documents have not been read yet. The leader does no work until they are."""
    invalid: str = ""
    """Says why the latest files were refused. `files` then has the last valid ones."""
    notice: str = ""
    """Says why nothing is written for these documents, whose Apps then only observe."""


class StatusSink(Protocol):
    status_changed: Signal[[Name]]
    """Called when anyone has written a resource's status."""

    def write_status(self, home: ClusterClient, name: Name, declared: Declared, ready: ReadyCondition) -> str | None:
        """Puts the condition into the resource that a document came from, and returns the reason that was there.

        Returns None, and sends nothing, if the status is the same or the resource is no longer as `declared`.
        """


class Provider(Protocol):
    @property
    def documents(self) -> Documents:
        """It is replaced whole at each change."""

    @property
    def status_sink(self) -> StatusSink | None:
        """It is None where documents have no place for a status."""

    def start(self, changed: Callable[[], None]) -> None:
        """Returns at once. The provider's own thread calls `changed` after it has replaced `documents`."""

    def read_now(self) -> None:
        """Brings `documents` up to date, on the caller's thread. Raises GitopsdError if that cannot be done."""

    def stop(self) -> None: ...
