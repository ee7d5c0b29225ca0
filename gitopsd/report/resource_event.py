"""Something that happened to a resource, in the form in which Flux tells it. It becomes a Kubernetes Event, and goes to
the Notifiers that follow the resource.
"""

import socket
import time
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from gitopsd.core.objects.identity import Json, Key, group_of
from gitopsd.core.text import timestamp

_PASSED_ON = "event.toolkit.fluxcd.io/"
"""A resource's annotations with this prefix go along with each of its events."""
_NOT_FOR_RECEIVERS = ("digest", "token")
_CONTROLLERS = {
    "source.toolkit.fluxcd.io": "source-controller",
    "source.extensions.fluxcd.io": "source-watcher",
    "kustomize.toolkit.fluxcd.io": "kustomize-controller",
    "helm.toolkit.fluxcd.io": "helm-controller",
    "notification.toolkit.fluxcd.io": "notification-controller",
}


class Subject(NamedTuple):
    """The resource that an event is about."""

    api_version: str
    kind: str
    key: Key
    uid: str
    resource_version: str
    labels: Mapping[str, str]
    annotations: Mapping[str, str]

    @property
    def title(self) -> str:
        return f"{self.kind.lower()}/{self.key.name}.{self.key.namespace}"

    def reference(self) -> Json:
        names = {"kind": self.kind, **self.key._asdict(), "uid": self.uid}
        fields = {**names, "apiVersion": self.api_version, "resourceVersion": self.resource_version}
        return {name: value for name, value in fields.items() if value}


@dataclass(frozen=True)
class ResourceEvent:
    subject: Subject
    severity: str
    """It is info or error."""
    reason: str
    message: str
    details: Mapping[str, str] = field(default_factory=dict)
    """The revision, and whatever else is known. `commit_status: update` marks the end of a successful reconcile."""
    is_repeat: bool = False
    """The same has been told before, and is still so."""
    time: float = field(default_factory=time.time)

    @property
    def is_error(self) -> bool:
        return self.severity == "error"

    @property
    def ends_a_reconcile(self) -> bool:
        return self.details.get("commit_status") == "update"

    @property
    def names_a_commit(self) -> bool:
        """Whether the resource's own annotations name a commit to put statuses on."""
        return bool(self.subject.annotations.get(f"{_PASSED_ON}commit"))

    @property
    def controller(self) -> str:
        """Tools select Events by this name, so it is that of the controller that we stand in for."""
        return _CONTROLLERS.get(group_of(self.subject.api_version), "gitopsd")

    def annotations(self) -> dict[str, str]:
        """Returns the annotations of the Kubernetes Event."""
        group = group_of(self.subject.api_version)
        return {f"{group}/{name}": value for name, value in self.details.items()} | self._passed_on()

    def metadata(self, added: Mapping[str, str]) -> dict[str, str]:
        """Returns what a receiver is told beside the message. `added` is the Notifier's eventMetadata."""
        passed_on = {name.removeprefix(_PASSED_ON): value for name, value in self._passed_on().items()}
        details = {name: value for name, value in self.details.items() if name not in _NOT_FOR_RECEIVERS}
        return {**passed_on, **added, **details}

    def document(self, added: Mapping[str, str]) -> Json:
        """Returns Flux's JSON form of the event."""
        metadata = dict(sorted(self.metadata(added).items()))
        return {
            "involvedObject": self.subject.reference(),
            "severity": self.severity,
            "timestamp": timestamp(self.time),
            "message": self.message,
            "reason": self.reason,
            **({"metadata": metadata} if metadata else {}),
            "reportingController": self.controller,
            "reportingInstance": socket.gethostname(),
        }

    def _passed_on(self) -> dict[str, str]:
        return {name: value for name, value in self.subject.annotations.items() if name.startswith(_PASSED_ON)}
