"""Posts each event as Flux's JSON document."""

import hmac

from gitopsd.report.notifying.posting import Receiver, encoded, post
from gitopsd.report.resource_event import ResourceEvent


def send(receiver: Receiver, event: ResourceEvent, key: str = "") -> None:
    body = encoded(event.document(receiver.metadata))
    headers = {"Gotk-Component": event.controller, **receiver.headers}
    if key:
        headers["X-Signature"] = "sha256=" + hmac.new(key.encode(), body, "sha256").hexdigest()
    post(receiver, receiver.address, body, headers)


def send_signed(receiver: Receiver, event: ResourceEvent) -> None:
    send(receiver, event, receiver.needed_token())
