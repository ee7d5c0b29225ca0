"""Picks the items that one Notifier wants, and sends them to the address that it or its Secret gives."""

import base64
import contextlib
from collections.abc import Callable, Iterable

from gitopsd.core.errors import GitopsdError
from gitopsd.core.objects.identity import Key
from gitopsd.core.objects.resource import SECRETS
from gitopsd.core.spec import trust
from gitopsd.core.spec.notifier import Event, Notifier, check_address
from gitopsd.kube.cluster_client import ClusterClient
from gitopsd.report.notifying.notices import ALERT_LIFETIME, Alert, CommitStatus, Item, Notice, State
from gitopsd.report.notifying.outbox import Outbox
from gitopsd.report.notifying.posting import DeliveryError, Receiver
from gitopsd.report.notifying.types import sender_of

_SECRET_TIMEOUT = 5.0
_EVENTS: dict[State, Event] = {"pending": "synced", "superseded": "synced", "success": "deployed", "failure": "failed"}


class Channel:
    def __init__(self, notifier: Notifier, home: ClusterClient, count: Callable[[str], None]) -> None:
        self.notifier, self._home = notifier, home
        # The sender never changes, because a Notifier that changes its type gets a new Channel.
        self._sender = sender_of(notifier.spec.type)
        self._last_read: dict[str, dict[str, str]] = {}
        self.outbox = Outbox(str(notifier.key), count, self._read_ahead)

    def offer(self, item: Item) -> None:
        spec, takes = self.notifier.spec, self._sender.takes
        match item:
            case Notice(event, app) if takes is Notice and self._covers(app.key) and spec.wants(event):
                self._queue(item)
            case CommitStatus(app, _, state) if takes is CommitStatus and self._covers(app.key):
                if spec.wants(_EVENTS[state]):
                    self._queue(item)
            case Alert():
                self.offer_alerts([item])
            case Notice(event, lasts=False) if event != "recovered" and spec.events:
                self.offer_alerts([Alert(item, item.time + ALERT_LIFETIME)])

    def offer_alerts(self, alerts: Iterable[Alert]) -> None:
        if self._sender.takes is not Alert:
            return
        spec = self.notifier.spec
        if wanted := [one for one in alerts if self._covers(one.notice.app.key) and spec.wants(one.notice.event)]:
            self._queue(wanted)

    def _covers(self, app: Key) -> bool:
        return trust.hears_of(self.notifier, app) and self.notifier.spec.covers(app)

    def _queue(self, what: object) -> None:
        self.outbox.put(lambda: self._sender.send(self._receiver(), what))

    def _read_ahead(self) -> None:
        """Reads the Secret before it is needed, since the first thing to tell may be that the API server is down."""
        with contextlib.suppress(DeliveryError):
            self._receiver()

    def _receiver(self) -> Receiver:
        spec = self.notifier.spec
        data = self._secret(spec.secret_ref.name) if spec.secret_ref else {}
        if not (address := data.get("address") or spec.address):
            raise DeliveryError("the Secret has no key address, and the Notifier has no address")
        try:
            return Receiver(check_address(spec.type, address), data.get("token", ""), spec.event_metadata)
        except ValueError as error:
            raise DeliveryError(f"in the Secret, {error}") from None

    def _secret(self, name: str) -> dict[str, str]:
        """Reads the Secret afresh, and falls back on the last reading while the cluster does not answer."""
        namespace = self.notifier.key.namespace
        try:
            secret = self._home.with_timeout(_SECRET_TIMEOUT).reader.get(SECRETS, namespace, name)
        except GitopsdError as error:
            if name in self._last_read:
                return self._last_read[name]
            raise DeliveryError(f"cannot read the Secret {namespace}/{name}: {error.message}") from None
        if secret is None:
            self._last_read = {}
            raise DeliveryError(f"there is no Secret {namespace}/{name}")
        stored = secret.get("data") or {}
        data = {key: base64.b64decode(stored.get(key, "")).decode(errors="replace") for key in ("address", "token")}
        self._last_read = {name: {key: value.strip() for key, value in data.items()}}
        return self._last_read[name]
