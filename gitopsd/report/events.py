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
from gitopsd.core.objects.resource import EVENTS, Resource
from gitopsd.core.reason import Reason
from gitopsd.core.status import Action, ChangeSetEntry, ForeignField
from gitopsd.core.text import in_full, shorten, timestamp
from gitopsd.kube.cluster_client import ClusterClient
from gitopsd.kube.errors import ApiError
from gitopsd.report.resource_event import ResourceEvent
from gitopsd.report.transition import StatusTransition, held_message

log = structlog.get_logger()

_BACKLOG = 2000
_TIMEOUT = 10.0
_FIELDS_IN_AN_EVENT = 4
_BURST = 100
_PER_SECOND = 10
"""Events about Flux's resources can come by the thousand, so after a burst they are sent no faster than this."""


class Events:
    """A queue of Events and the thread that sends them. While the queue is full, new Events are dropped."""

    def __init__(self, home: ClusterClient, state_namespace: str) -> None:
        self._home, self._state_namespace = home, state_namespace
        self._waiting: queue.Queue[Json | threading.Event | None] = queue.Queue(_BACKLOG)
        self._has_warned = False
        self._next_turn = 0.0
        self._sender = threading.Thread(target=self._send_all, name="events", daemon=True)
        self._sender.start()

    def tell(
        self,
        transition: StatusTransition,
        *,
        of_failures: bool = False,
        is_at_home: bool = True,
        uid: str = "",
        resource: Json | None = None,
    ) -> None:
        """Queues Events for stripped fields, renewals, fights and holds, and with `of_failures` for a new failure.

        Events about the objects of another cluster go to their App. `uid` is that of the App's custom resource.
        `resource` refers to the resource of Flux's that stands for the App. `record` has its holds and failures.
        """
        status = transition.status
        app = resource or _own_reference("App", status.app, uid)
        for entry in transition.written():
            for start in range(0, len(entry.stripped), _FIELDS_IN_AN_EVENT):
                fields = "; ".join(map(_described, entry.stripped[start : start + _FIELDS_IN_AN_EVENT]))
                about, where = (_reference(entry), "") if is_at_home else (app, f" from {entry.id}")
                self._add(about, "Normal", "FieldStripped", f"App {status.app} stripped{where} {fields}")
        for entry, paths in transition.renewed():
            message = f"App {status.app} gave {entry.id} a new generated value in {paths}"
            for about in (app, _reference(entry)) if is_at_home else (app,):
                self._add(about, "Warning", "SecretRenewed", message)
        for entry in transition.newly_contested():
            self._add(app, "Warning", Reason.CONTESTED, f"{entry.id}: {entry.message}")
            if is_at_home:
                self._add(_reference(entry), "Warning", Reason.CONTESTED, entry.message)
        if resource is not None:
            return
        if transition.newly_held and (held := [entry for entry in status.objects if entry.action is Action.HELD]):
            self._add(app, "Warning", Reason.PRUNE_HELD, held_message(held))
        if of_failures and status.failed and transition.state_changed:
            self._add(app, "Warning", status.reason, status.message)

    def record(self, event: ResourceEvent) -> None:
        """Queues an Event about one of Flux's resources. Half of the queue is kept for Warnings."""
        if event.is_error or self._waiting.qsize() < _BACKLOG // 2:
            body = _event(event.subject.reference(), "Warning" if event.is_error else "Normal", event.reason)
            body["metadata"]["annotations"] = event.annotations()
            sender = {"source": {"component": event.controller}, "reportingComponent": event.controller}
            self._put(body | sender | {"message": in_full(event.message)})

    def about(self, kind: str, key: Key, uid: str, reason: str, message: str, *, is_warning: bool) -> None:
        """Queues an Event about one of gitopsd's own resources."""
        self._add(_own_reference(kind, key, uid), "Warning" if is_warning else "Normal", reason, message)

    def about_state(self, resource: Resource, name: str, reason: str, message: str) -> None:
        """Queues a Warning about an object of the stored state."""
        names = {"kind": resource.kind, "namespace": self._state_namespace, "name": name}
        self._add({"apiVersion": resource.api_version, **names}, "Warning", reason, message)

    def flush(self, seconds: float = _TIMEOUT) -> None:
        """Waits until the Events that are queued now have been sent."""
        done = threading.Event()
        with contextlib.suppress(queue.Full):
            self._waiting.put(done, timeout=seconds)
            done.wait(seconds)

    def close(self) -> None:
        with contextlib.suppress(queue.Full):
            self._waiting.put(None, timeout=0.1)

    def _add(self, involved: Json, kind: str, reason: str, message: str) -> None:
        self._put(_event(involved, kind, reason) | {"message": shorten(message), "source": {"component": "gitopsd"}})

    def _put(self, event: Json) -> None:
        with contextlib.suppress(queue.Full):
            self._waiting.put_nowait(event)

    def _send_all(self) -> None:
        while (event := self._waiting.get()) is not None:
            if isinstance(event, threading.Event):
                event.set()
                continue
            if "reportingComponent" in event:
                self._wait_for_a_turn()
            try:
                self._send(event)
            except GitopsdError as error:
                say = log.debug if self._has_warned else log.warning
                say("cannot send an Event", error=shorten(error.message))
                self._has_warned = True

    def _wait_for_a_turn(self) -> None:
        now = time.monotonic()
        self._next_turn = max(self._next_turn, now - _BURST / _PER_SECOND) + 1 / _PER_SECOND
        self._home.ctx.cancelled.wait(max(self._next_turn - now, 0))

    def _send(self, event: Json) -> None:
        writer = self._home.with_timeout(_TIMEOUT).writer
        try:
            writer.create(EVENTS, event)
        except ApiError as error:
            # An App from a file can name a namespace that does not exist.
            if event["involvedObject"]["kind"] != "App" or event["involvedObject"].get("uid") or error.status != 404:
                raise
            event["metadata"]["namespace"] = event["involvedObject"]["namespace"] = self._state_namespace
            writer.create(EVENTS, event)


def _event(involved: Json, kind: str, reason: str) -> Json:
    now = timestamp(time.time())
    prefix = re.sub(r"[^a-z0-9]+", "-", involved["name"].lower())[:40].strip("-") or "object"
    return {
        "apiVersion": "v1",
        "kind": "Event",
        "metadata": {"generateName": f"{prefix}-", "namespace": involved["namespace"] or "default"},
        "involvedObject": involved,
        "type": kind,
        "reason": reason,
        "firstTimestamp": now,
        "lastTimestamp": now,
        "count": 1,
    }


def _own_reference(kind: str, key: Key, uid: str) -> Json:
    reference = {"apiVersion": "gitopsd.dev/v1", "kind": kind, **key._asdict()}
    return {**reference, "uid": uid} if uid else reference


def _reference(entry: ChangeSetEntry) -> Json:
    names = {"kind": entry.id.kind, "namespace": entry.id.namespace, "name": entry.id.name}
    return {"apiVersion": entry.api_version, **names, "uid": entry.uid}


def _described(found: ForeignField) -> str:
    value = shorten(json.dumps(found.value, ensure_ascii=False), 100)
    return f"{found.path} (set by {found.manager or 'no manager'}, was {value})"
