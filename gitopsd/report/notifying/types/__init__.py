"""The types of Notifier, and which items each takes.

A `Channel` finds its `Sender` with `sender_of`, and calls it on its Outbox's thread. A type that takes ResourceEvents
sends what Flux's Provider of that type sends, since programs parse it.
"""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

from gitopsd.core.spec.notifier import FORGES
from gitopsd.report.notifying.notices import Alert, CommitStatus, Item, Notice
from gitopsd.report.notifying.posting import Receiver
from gitopsd.report.notifying.types import alertmanager, apprise, chats, forges, generic, monitors, webhook
from gitopsd.report.resource_event import ResourceEvent


class Sender(NamedTuple):
    takes: type[Item]
    """Alerts come as a list, and the others one at a time."""
    send: Callable[[Receiver, Any], None]
    """It may block, and raises DeliveryError for a failure."""


_FOR_APPS = {
    "webhook": Sender(Notice, webhook.send),
    "apprise": Sender(Notice, apprise.send),
    "alertmanager": Sender(Alert, alertmanager.send),
    **{forge: Sender(CommitStatus, partial(forges.send, forge)) for forge in FORGES},
}
_FOR_EVENTS: dict[str, Callable[[Receiver, ResourceEvent], None]] = {
    "generic": generic.send,
    "generic-hmac": generic.send_signed,
    "githubdispatch": forges.dispatch,
    **{forge: partial(forges.send_event, forge) for forge in FORGES},
    "alertmanager": alertmanager.send_event,
    "grafana": monitors.grafana,
    "opsgenie": monitors.opsgenie,
    "pagerduty": monitors.pagerduty,
    "discord": chats.discord,
    "googlechat": chats.google_chat,
    "lark": chats.lark,
    "matrix": chats.matrix,
    "msteams": chats.teams,
    "rocket": chats.rocket,
    "slack": chats.slack,
    "telegram": chats.telegram,
    "webex": chats.webex,
    "zulip": chats.zulip,
}


def sender_of(notifier_type: str, *, follows_resources: bool) -> Sender:
    if notifier_type in _FOR_APPS and not follows_resources:
        return _FOR_APPS[notifier_type]
    return Sender(ResourceEvent, _FOR_EVENTS[notifier_type])


def is_for(notifier_type: str, event: ResourceEvent) -> bool:
    """Whether this type is sent such an event."""
    if notifier_type in FORGES:
        return not event.is_repeat and forges.state_of(notifier_type, event) is not None
    if notifier_type == "pagerduty" and event.reason == "Progressing":
        return False
    return notifier_type.startswith("generic") or not event.ends_a_reconcile
