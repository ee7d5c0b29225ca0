"""Alerts, through Alertmanager's API v2."""

import re
import time
from collections.abc import Sequence
from urllib.parse import urlsplit

from gitopsd.core.objects.identity import Json
from gitopsd.core.text import timestamp
from gitopsd.report.notifying.notices import ALERT_LIFETIME, Alert, rfc3339
from gitopsd.report.notifying.posting import Receiver, encoded, post
from gitopsd.report.notifying.text import inert
from gitopsd.report.resource_event import ResourceEvent

_PATH = "/api/v2/alerts"


def send(receiver: Receiver, alerts: Sequence[Alert]) -> None:
    parts = urlsplit(receiver.address)
    url = parts._replace(path=parts.path.rstrip("/").removesuffix(_PATH) + _PATH).geturl()
    post(receiver, url, encoded([_alert(receiver, alert) for alert in alerts]), receiver.bearer() or receiver.basic())


def send_event(receiver: Receiver, event: ResourceEvent) -> None:
    """Routes and silences select by these labels. The alert has no end, so Alertmanager's own timeout resolves it."""
    subject, labels = event.subject, event.metadata(receiver.metadata)
    annotations = {"message": event.message} | ({"summary": labels.pop("summary")} if "summary" in labels else {})
    labels |= {
        "alertname": f"Flux{subject.kind}{event.reason.capitalize()}",
        "severity": event.severity,
        "reason": event.reason,
        "kind": subject.kind,
        **subject.key._asdict(),
        "reportingcontroller": event.controller,
    }
    times = {"startsAt": timestamp(event.time), "endsAt": "0001-01-01T00:00:00Z"}
    alert = {"status": "firing", "labels": labels, "annotations": annotations, **times}
    post(receiver, receiver.address, encoded([alert]), receiver.basic() or receiver.bearer())


def _alert(receiver: Receiver, alert: Alert) -> Json:
    notice, app = alert.notice, alert.notice.app
    is_repair = notice.event == "drift" and not notice.lasts
    name = "DriftRepaired" if is_repair else notice.event[0].upper() + notice.event[1:]
    # Labels are an alert's identity, so whatever can change while it fires is an annotation.
    labels = {_label_name(key): value for key, value in receiver.metadata.items()} | {
        "alertname": f"GitopsdApp{name}",
        "severity": notice.severity,
        "app_namespace": app.key.namespace,
        "name": app.key.name,
    }
    annotations = {f"label_{_label_name(key)}": inert(value, 200) for key, value in app.metadata.labels.items()} | {
        "summary": f"App {app.key}: {notice.reason}",
        "description": inert(notice.message, 1000),
        "reason": notice.reason,
        "revision": notice.commit,
    }
    ends = time.time() + ALERT_LIFETIME if alert.ends is None else max(alert.ends, notice.time)
    return {"labels": labels, "annotations": annotations, "startsAt": rfc3339(notice.time), "endsAt": rfc3339(ends)}


def _label_name(key: str) -> str:
    return re.sub(r"\W|^(?=\d)|^$", "_", key, flags=re.ASCII)
