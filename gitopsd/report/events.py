"""Kubernetes Events. They are sent from a thread of their own, and a lost one fails nothing."""

import contextlib
import json
import queue
import re
import threading
import time

import structlog

from gitopsd.core.errors import GitopsdError
from gitopsd.core.objects.identity import Json, Key
from gitopsd.core.objects.resource import EVENTS
from gitopsd.core.status import Action, ForeignField, ObjectOutcome
from gitopsd.core.text import listed, shorten, timestamp
from gitopsd.kube.cluster_client import Target
from gitopsd.kube.errors import ApiError
from gitopsd.report.news import News

log = structlog.get_logger()

_BACKLOG = 2000
_TIMEOUT = 10.0
_FIELDS_IN_AN_EVENT = 4


class Events:
    def __init__(self, home: Target, state_namespace: str) -> None:
        self._home, self._state_namespace = home, state_namespace
        self._waiting: queue.Queue[Json | threading.Event | None] = queue.Queue(_BACKLOG)
        self._has_warned = False
        self._sender = threading.Thread(target=self._send_all, name="events", daemon=True)
        self._sender.start()

    def tell(self, news: News, *, of_failures: bool = False, is_at_home: bool = True, uid: str = "") -> None:
        """Events about the objects of another cluster go to their App. `uid` is that of the App's resource."""
        outcome = news.outcome
        app = _ours("App", outcome.app, uid)
        for row in news.written():
            for start in range(0, len(row.stripped), _FIELDS_IN_AN_EVENT):
                fields = "; ".join(map(_described, row.stripped[start : start + _FIELDS_IN_AN_EVENT]))
                about, where = (_reference(row), "") if is_at_home else (app, f" from {row.id}")
                self._add(about, "Normal", "FieldStripped", f"App {outcome.app} stripped{where} {fields}")
        for row in news.newly_contested():
            self._add(app, "Warning", "Contested", f"{row.id}: {row.message}")
            if is_at_home:
                self._add(_reference(row), "Warning", "Contested", row.message)
        if news.newly_held and (held := [row for row in outcome.objects if row.action is Action.HELD]):
            self._add(app, "Warning", "PruneHeld", f"held: {listed(row.id for row in held)}; {held[0].message}")
        if of_failures and outcome.failed and news.state_changed:
            self._add(app, "Warning", outcome.reason, outcome.message)

    def about(self, kind: str, key: Key, uid: str, reason: str, message: str, *, is_warning: bool) -> None:
        self._add(_ours(kind, key, uid), "Warning" if is_warning else "Normal", reason, message)

    def flush(self, seconds: float = _TIMEOUT) -> None:
        done = threading.Event()
        with contextlib.suppress(queue.Full):
            self._waiting.put(done, timeout=seconds)
            done.wait(seconds)

    def close(self) -> None:
        with contextlib.suppress(queue.Full):
            self._waiting.put(None, timeout=0.1)

    def _add(self, involved: Json, kind: str, reason: str, message: str) -> None:
        now = timestamp(time.time())
        prefix = re.sub(r"[^a-z0-9]+", "-", involved["name"].lower())[:40].strip("-") or "object"
        event = {
            "apiVersion": "v1",
            "kind": "Event",
            "metadata": {"generateName": f"{prefix}-", "namespace": involved["namespace"] or "default"},
            "involvedObject": involved,
            "type": kind,
            "reason": reason,
            "message": shorten(message),
            "source": {"component": "gitopsd"},
            "firstTimestamp": now,
            "lastTimestamp": now,
            "count": 1,
        }
        with contextlib.suppress(queue.Full):
            self._waiting.put_nowait(event)

    def _send_all(self) -> None:
        while (event := self._waiting.get()) is not None:
            if isinstance(event, threading.Event):
                event.set()
                continue
            try:
                self._send(event)
            except GitopsdError as error:
                (log.debug if self._has_warned else log.warning)("cannot send an Event", error=shorten(error.message))
                self._has_warned = True

    def _send(self, event: Json) -> None:
        writer = self._home.lasting(_TIMEOUT).writer
        try:
            writer.create(EVENTS, event)
        except ApiError as error:
            # An App from a file can name a namespace that does not exist.
            if event["involvedObject"]["kind"] != "App" or event["involvedObject"].get("uid") or error.status != 404:
                raise
            event["metadata"]["namespace"] = event["involvedObject"]["namespace"] = self._state_namespace
            writer.create(EVENTS, event)


def _ours(kind: str, key: Key, uid: str) -> Json:
    return {"apiVersion": "gitopsd.dev/v1", "kind": kind, **key._asdict()} | ({"uid": uid} if uid else {})


def _reference(row: ObjectOutcome) -> Json:
    names = {"kind": row.id.kind, "namespace": row.id.namespace, "name": row.id.name}
    return {"apiVersion": row.api_version, **names, "uid": row.uid}


def _described(found: ForeignField) -> str:
    value = shorten(json.dumps(found.value, ensure_ascii=False), 100)
    return f"{found.path} (set by {found.manager or 'no manager'}, was {value})"
