"""The types of Notifier. Each value of `type` has a module of that name, with a `SENDER`.

A `Channel` finds its `Sender` with `sender_of`, and calls it on its Outbox's thread.
"""

from collections.abc import Callable
from importlib import import_module
from typing import Any, NamedTuple

from gitopsd.report.notifying.notices import Item
from gitopsd.report.notifying.posting import Receiver


class Sender(NamedTuple):
    takes: type[Item]
    """Notices and commit statuses come one at a time, and alerts as a list."""
    send: Callable[[Receiver, Any], None]
    """It may block, and raises DeliveryError for a failure."""


def sender_of(notifier_type: str) -> Sender:
    sender: Sender = import_module(f"{__name__}.{notifier_type}").SENDER
    return sender
