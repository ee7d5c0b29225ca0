"""Grafana's annotations, Opsgenie's alerts and PagerDuty's incidents."""

from urllib.parse import urljoin

from gitopsd.core.objects.identity import Json
from gitopsd.core.text import timestamp
from gitopsd.report.notifying.posting import Receiver, encoded, post
from gitopsd.report.notifying.text import in_words
from gitopsd.report.resource_event import ResourceEvent


def grafana(receiver: Receiver, event: ResourceEvent) -> None:
    subject = event.subject
    about = [*event.metadata(receiver.metadata).items(), ("kind", subject.kind), *subject.key._asdict().items()]
    # A colon parts a tag's key from its value.
    tags = [": ".join(part.replace(":", "|") for part in pair) for pair in about]
    body = {"when": int(event.time), "text": subject.title, "tags": ["flux", event.controller, *tags]}
    post(receiver, receiver.address, encoded(body), receiver.bearer() or receiver.basic())


def opsgenie(receiver: Receiver, event: ResourceEvent) -> None:
    details = event.metadata(receiver.metadata) | {"severity": event.severity}
    body = {
        "message": f"{event.subject.kind}/{event.subject.key.name}",
        "description": event.message,
        "details": details,
    }
    post(receiver, receiver.address, encoded(body), {"Authorization": f"GenieKey {receiver.needed_token()}"})


def pagerduty(receiver: Receiver, event: ResourceEvent) -> None:
    """An error opens the resource's incident. Any other event resolves it, and is recorded as a change."""
    subject = event.subject
    payload: Json = {
        "summary": f"{in_words(event.reason)}: {subject.kind.lower()}/{subject.key.name}",
        "source": f"Flux {event.controller}",
        "timestamp": timestamp(event.time),
        "custom_details": {"message": event.message, "metadata": event.metadata(receiver.metadata)},
    }
    routing_key = receiver.channel or receiver.needed_token()
    incident = {"routing_key": routing_key, "dedup_key": subject.uid or subject.title}

    def enqueue(path: str, body: Json) -> None:
        post(receiver, urljoin(receiver.address, path), encoded(body), {})

    if event.is_error:
        payload |= {"severity": "error", "component": subject.key.name, "group": subject.kind}
        enqueue("/v2/enqueue", {**incident, "event_action": "trigger", "payload": payload})
    else:
        enqueue("/v2/enqueue", {**incident, "event_action": "resolve"})
        enqueue("/v2/change/enqueue", {"routing_key": routing_key, "payload": payload})
