"""Picks the items that one Notifier wants, and queues them for its type's sender."""

import contextlib
from collections.abc import Callable, Iterable

from gitopsd.core.objects.identity import Key
from gitopsd.core.spec import trust
from gitopsd.core.spec.notifier import Event, Notifier
from gitopsd.report.notifying.credentials import Credentials
from gitopsd.report.notifying.notices import ALERT_LIFETIME, Alert, CommitStatus, Item, Notice, State
from gitopsd.report.notifying.outbox import Outbox
from gitopsd.report.notifying.posting import DeliveryError
from gitopsd.report.notifying.types import is_for, sender_of
from gitopsd.report.resource_event import ResourceEvent

_EVENTS: dict[State, Event] = {"pending": "synced", "superseded": "synced", "success": "deployed", "failure": "failed"}


class Channel:
    def __init__(
        self,
        notifier: Notifier,
        credentials: Credentials,
        count: Callable[[str], None],
        warn: Callable[[Notifier, str], None],
    ) -> None:
        self.notifier, self._credentials = notifier, credentials
        # The sender never changes, because a Notifier that would need another gets a new Channel.
        self._sender = sender_of(notifier.spec.type, follows_resources=bool(notifier.spec.event_sources))
        self.outbox = Outbox(str(notifier.key), count, self._read_ahead, lambda problem: warn(self.notifier, problem))

    def offer(self, item: Item) -> None:
        spec, takes = self.notifier.spec, self._sender.takes
        match item:
            case ResourceEvent() if self._follows(item):
                self._queue(item)
            case Notice() if takes in (Notice, ResourceEvent) and self._wants(item):
                self._queue(item if takes is Notice else item.as_event())
            case CommitStatus(app, _, state, description) if takes is CommitStatus and self._covers(app.key):
                if spec.wants(_EVENTS[state]) and spec.passes("error" if state == "failure" else "info", description):
                    self._queue(item)
            case Alert():
                self.offer_alerts([item])
            case Notice(event, lasts=False) if event != "recovered" and spec.events:
                self.offer_alerts([Alert(item, item.time + ALERT_LIFETIME)])

    def offer_alerts(self, alerts: Iterable[Alert]) -> None:
        if self._sender.takes is Alert and (wanted := [one for one in alerts if self._wants(one.notice)]):
            self._queue(wanted)

    def _covers(self, app: Key) -> bool:
        spec = self.notifier.spec
        return not spec.event_sources and trust.hears_of(self.notifier, app) and spec.covers(app)

    def _wants(self, notice: Notice) -> bool:
        spec = self.notifier.spec
        return (
            self._covers(notice.app.key) and spec.wants(notice.event) and spec.passes(notice.severity, notice.message)
        )

    def _follows(self, event: ResourceEvent) -> bool:
        spec, subject, home = self.notifier.spec, event.subject, self.notifier.key.namespace
        return (
            any(source.selects(subject.kind, subject.key, subject.labels, home) for source in spec.event_sources or ())
            and trust.hears_of(self.notifier, subject.key)
            and is_for(spec.type, event)
            and spec.passes(event.severity, event.message)
        )

    def _queue(self, what: object) -> None:
        self.outbox.put(lambda: self._sender.send(self._credentials.receiver(self.notifier), what))

    def _read_ahead(self) -> None:
        """Reads the Secrets early, since the first thing to tell may be that the API server is down."""
        with contextlib.suppress(DeliveryError):
            self._credentials.read_secrets(self.notifier)
