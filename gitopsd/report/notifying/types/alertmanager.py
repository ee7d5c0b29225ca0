"""Alerts, through Alertmanager's API v2."""

import re
import time
from collections.abc import Sequence
from urllib.parse import urlsplit

from gitopsd.core.objects.identity import Json
from gitopsd.report.notifying.notices import ALERT_LIFETIME, Alert, rfc3339
from gitopsd.report.notifying.posting import Receiver, encoded, post
from gitopsd.report.notifying.text import inert
from gitopsd.report.notifying.types import Sender

_PATH = "/api/v2/alerts"


def send(receiver: Receiver, alerts: Sequence[Alert]) -> None:
    parts = urlsplit(receiver.address)
    url = parts._replace(path=parts.path.rstrip("/").removesuffix(_PATH) + _PATH).geturl()
    headers = {"Authorization": f"Bearer {receiver.token}"} if receiver.token else {}
    post(url, encoded([_alert(receiver, alert) for alert in alerts]), headers)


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


SENDER = Sender(Alert, send)
