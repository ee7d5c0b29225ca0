"""Chat messages, sent to a service's own webhook or API address.

Apprise cannot stand in here. It knows most of these services only at their public hosts, while such an address often
leads to a compatible server or a relay, and it takes no proxy or certificate for one receiver alone.
"""

import hashlib
import re
from dataclasses import replace
from typing import NamedTuple
from urllib.parse import quote, urlencode, urljoin, urlsplit

from gitopsd.core.objects.identity import Json
from gitopsd.report.notifying.posting import DeliveryError, Receiver, encoded, post
from gitopsd.report.notifying.text import inert, inert_lines
from gitopsd.report.resource_event import ResourceEvent

_LONGEST_TEXT = 1800
"""With the title and the facts, this stays under the 4,096 characters that Telegram and Discord take."""
_LONGEST_DETAIL = 200
_REVISION = re.compile(r"(?:[\w.+/-]{1,128}@)?sha(?:1|256):[0-9a-f]{1,64}", re.ASCII)
_SLACK_REFUSAL = re.compile(rb'\s*\{\s*"ok"\s*:\s*false\s*(?:,\s*"error"\s*:\s*"([a-z_]{1,40})")?')


class _Message(NamedTuple):
    title: str
    text: str
    facts: dict[str, str]
    """Those of the Notifier and of the resource's annotations stay as they are, so a summary can mention someone."""

    @classmethod
    def of(cls, receiver: Receiver, event: ResourceEvent) -> "_Message":
        # The author of a chart or an artifact chooses its version and its origin. A revision's @ mentions nobody.
        details = {
            name: text if _REVISION.fullmatch(text) else inert(text, _LONGEST_DETAIL)
            for name, text in event.details.items()
        }
        facts = replace(event, details=details).metadata(receiver.metadata)
        return cls(event.subject.title, inert_lines(event.message, _LONGEST_TEXT), facts)


def _as_text(receiver: Receiver, event: ResourceEvent, bold: str = "") -> str:
    title, text, facts = _Message.of(receiver, event)
    sign = "\N{POLICE CARS REVOLVING LIGHT}" if event.is_error else "\N{DIZZY SYMBOL}"
    return "\n".join([f"{sign} {bold}{title}{bold}", text, *(f"- {name}: {value}" for name, value in facts.items())])


def _for_slack(receiver: Receiver, event: ResourceEvent, good: str = "good", bad: str = "danger") -> Json:
    title, text, facts = _Message.of(receiver, event)
    fields = [{"title": name, "value": value, "short": False} for name, value in facts.items()]
    color = bad if event.is_error else good
    attachment = {"color": color, "author_name": title, "text": text, "mrkdwn_in": ["text"], "fields": fields}
    return {
        "channel": receiver.channel,
        "username": receiver.sender_name or event.controller,
        "attachments": [attachment],
    }


def slack(receiver: Receiver, event: ResourceEvent) -> None:
    reply = post(receiver, receiver.address, encoded(_for_slack(receiver, event)), receiver.bearer(), reads_reply=True)
    # Slack's API answers 200 even when it refuses.
    if refusal := _SLACK_REFUSAL.match(reply):
        raise DeliveryError(f"Slack refused the message: {(refusal[1] or b'no cause given').decode()}", may_pass=False)


def discord(receiver: Receiver, event: ResourceEvent) -> None:
    parts = urlsplit(receiver.address)
    url = parts._replace(path=parts.path.rstrip("/").removesuffix("/slack") + "/slack").geturl()
    post(receiver, url, encoded(_for_slack(receiver, event) | {"channel": ""}), {})


def rocket(receiver: Receiver, event: ResourceEvent) -> None:
    body = _for_slack(receiver, event, "#0076D7", "#FF0000") | {"username": receiver.sender_name}
    post(receiver, receiver.address, encoded(body), {})


def teams(receiver: Receiver, event: ResourceEvent) -> None:
    is_connector = (urlsplit(receiver.address).hostname or "").endswith(".webhook.office.com")
    card = _message_card if is_connector else _adaptive_card
    post(receiver, receiver.address, encoded(card(_Message.of(receiver, event), event.is_error)), {})


def _message_card(message: _Message, is_error: bool) -> Json:
    facts = [{"name": name, "value": value} for name, value in message.facts.items()]
    return {
        "@type": "MessageCard",
        "@context": "http://schema.org/extensions",
        "themeColor": "FF0000" if is_error else "0076D7",
        "summary": message.title,
        "sections": [{"activityTitle": message.text, "activitySubtitle": message.title, "facts": facts}],
    }


def _adaptive_card(message: _Message, is_error: bool) -> Json:
    facts = sorted(message.facts.items(), key=lambda fact: (fact[0] != "summary", fact))
    items = [
        {"type": "TextBlock", "text": message.title, "size": "large", "weight": "bolder", "wrap": True},
        {"type": "TextBlock", "text": message.text, "wrap": True} | ({"color": "attention"} if is_error else {}),
        {"type": "FactSet", "facts": [{"title": name, "value": value} for name, value in facts]},
    ]
    card = {
        "$schema": "http://adaptivecards.io/schemas/adaptive-card.json",
        "type": "AdaptiveCard",
        "version": "1.4",
        "body": [{"type": "Container", "items": items}],
        "msteams": {"width": "Full"},
    }
    return {
        "type": "message",
        "attachments": [{"contentType": "application/vnd.microsoft.card.adaptive", "content": card}],
    }


def google_chat(receiver: Receiver, event: ResourceEvent) -> None:
    title, text, facts = _Message.of(receiver, event)
    paragraph = {"textParagraph": {"text": f'<font color="#ff0000">{text}</font>' if event.is_error else text}}
    pairs = [{"keyValue": {"topLabel": name, "content": value}} for name, value in facts.items()]
    sections = [{"widgets": widgets} for widgets in ([paragraph], pairs) if widgets]
    card = {"header": {"title": title, "subtitle": event.controller}, "sections": sections}
    post(receiver, receiver.address, encoded({"cards": [card]}), {})


def lark(receiver: Receiver, event: ResourceEvent) -> None:
    title, _, text = _as_text(receiver, event).partition("\n")
    card = {
        "config": {"wide_screen_mode": True},
        "header": {
            "title": {"tag": "plain_text", "content": title},
            "template": "red" if event.is_error else "turquoise",
        },
        "elements": [{"tag": "div", "text": {"tag": "lark_md", "content": text}}],
    }
    post(receiver, receiver.address, encoded({"msg_type": "interactive", "card": card}), {})


def telegram(receiver: Receiver, event: ResourceEvent) -> None:
    chat, _, thread = receiver.channel.partition(":")
    body = {"chat_id": chat, "text": _as_text(receiver, event)} | ({"message_thread_id": thread} if thread else {})
    url = f"{receiver.address.rstrip('/')}/bot{quote(receiver.needed_token(), safe=':')}/sendMessage"
    post(receiver, url, encoded(body), {})


def matrix(receiver: Receiver, event: ResourceEvent) -> None:
    body = encoded({"body": _as_text(receiver, event), "msgtype": "m.text"})
    # The server posts a transaction only once, so a retry leaves no duplicate.
    transaction = hashlib.sha256(body + repr(event.time).encode()).hexdigest()
    room = f"{receiver.address.rstrip('/')}/_matrix/client/r0/rooms/{quote(receiver.channel, safe='!:%')}"
    post(receiver, f"{room}/send/m.room.message/{transaction}", body, receiver.bearer(), method="PUT")


def webex(receiver: Receiver, event: ResourceEvent) -> None:
    body = {"roomId": receiver.channel, "markdown": _as_text(receiver, event, "**")}
    post(receiver, receiver.address, encoded(body), receiver.bearer())


def zulip(receiver: Receiver, event: ResourceEvent) -> None:
    channel, _, topic = receiver.channel.partition("/")
    form = {"type": "stream", "to": channel, "topic": topic, "content": _as_text(receiver, event, "**")}
    headers = {"Content-Type": "application/x-www-form-urlencoded", **receiver.basic()}
    post(receiver, urljoin(receiver.address, "/api/v1/messages"), urlencode(form, errors="replace").encode(), headers)
