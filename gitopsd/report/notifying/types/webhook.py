"""Posts each notice as a JSON document, signed with the token."""

import hmac

from gitopsd.core.objects.identity import Json
from gitopsd.core.text import shorten
from gitopsd.report.notifying.notices import Notice, rfc3339
from gitopsd.report.notifying.posting import Receiver, encoded, post

_COPY_OF_THE_APP = "kubectl.kubernetes.io/last-applied-configuration"


def send(receiver: Receiver, notice: Notice) -> None:
    body = encoded(_payload(receiver, notice))
    headers = {"X-Gitopsd-Event": notice.event, "X-Gitopsd-Delivery": notice.id}
    if receiver.token:
        headers["X-Gitopsd-Signature"] = "sha256=" + hmac.new(receiver.token.encode(), body, "sha256").hexdigest()
    post(receiver, receiver.address, body, headers)


def _payload(receiver: Receiver, notice: Notice) -> Json:
    app = notice.app.metadata
    annotations = {key: value for key, value in app.annotations.items() if key != _COPY_OF_THE_APP}
    return {
        "version": 1,
        "id": notice.id,
        "time": rfc3339(notice.time),
        "event": notice.event,
        "severity": notice.severity,
        "app": {"name": app.name, "namespace": app.namespace, "labels": app.labels, "annotations": annotations},
        "revision": notice.commit,
        "commit": {"subject": notice.subject, "author": notice.author},
        "reason": notice.reason,
        "message": notice.message,
        "objects": [
            {
                "apiVersion": entry.api_version,
                "kind": entry.id.kind,
                "namespace": entry.id.namespace,
                "name": entry.id.name,
                "action": entry.action.value,
                "message": shorten(entry.message, 300),
            }
            for entry in notice.objects
        ],
        "metadata": dict(receiver.metadata),
    }
