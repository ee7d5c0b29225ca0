"""Chat messages, through Apprise. It is large, so it is loaded by the first message."""

import logging
import threading
from functools import cache

from gitopsd.report.notifying.notices import Notice
from gitopsd.report.notifying.outbox import THREAD_NAME
from gitopsd.report.notifying.posting import DeliveryError, Receiver
from gitopsd.report.notifying.text import inert

_HEADLINES = {"drift": "drifted", "fight": "is in a fight", "pruneHeld": "has deletions held"}
_TYPES = {"failed": "failure", "recovered": "success", "deployed": "success", "synced": "info"}
_LOADING = threading.Lock()


def send(receiver: Receiver, notice: Notice) -> None:
    with _LOADING:
        _silence_libraries()
        import apprise

        from gitopsd import http_client

        http_client.choose_proxies_for_requests()
        asset = apprise.AppriseAsset(app_id="gitopsd", app_desc="gitopsd", http_redirects=False, async_mode=False)
        service = apprise.Apprise.instantiate(receiver.address, asset=asset)
    if service is None:
        raise DeliveryError("Apprise does not understand the address")
    service.redirects = False
    chat = apprise.Apprise(asset=asset)
    chat.add(service)
    title = f"App {notice.app.key} {_HEADLINES.get(notice.event, notice.event)}"
    kind = _TYPES.get(notice.event, "warning")
    if not chat.notify(_body(receiver, notice), title, kind, body_format="text", interpret_escapes=False):
        raise DeliveryError("the chat service did not answer, or refused the message")


def _body(receiver: Receiver, notice: Notice) -> str:
    """Together with the title, the body stays under the 1,000 characters that the strictest of the services takes."""
    lines = [f"{inert(notice.reason, 40)}: {inert(notice.message, 450)}"]
    if notice.commit:
        author = f" ({inert(notice.author, 50)})" if notice.author else ""
        lines.append(f"Commit {notice.commit[:12]} {inert(notice.subject, 100)}{author}".rstrip())
    if about := {**notice.app.metadata.labels, **receiver.metadata}:
        lines.append("About: " + inert(", ".join(f"{key}={value}" for key, value in about.items()), 130))
    return "\n".join(lines)


@cache
def _silence_libraries() -> None:
    """Apprise and urllib3 both quote the address, even in warnings."""
    logger = logging.getLogger("apprise")
    logger.propagate = False
    logger.addHandler(logging.NullHandler())
    for name in ("urllib3.connection", "urllib3.connectionpool"):
        logging.getLogger(name).addFilter(lambda record: record.threadName != THREAD_NAME)
