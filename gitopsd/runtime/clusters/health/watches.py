"""Subscriptions that stay open only while the health of some App's object depends on them."""

import threading
from collections.abc import Callable
from typing import Generic, NamedTuple

from gitopsd.core.objects.identity import Json, Key, ObjectId
from gitopsd.core.objects.resource import Resource
from gitopsd.kube.cluster_client import Target
from gitopsd.kube.errors import ApiError
from gitopsd.kube.informer import Name, Subscription, Subscriptions, T, Topic


class Check(NamedTuple):
    api_version: str
    id: ObjectId


class Need(NamedTuple):
    app: Key
    check: Check


class Interests(Generic[T]):
    def __init__(
        self, home: Target, project: Callable[[Json], T], silence_limit: float | None, changed: Callable[[Key], None]
    ) -> None:
        self._changed = changed
        self._subscriptions = Subscriptions(home.transport, "", project, self._announce, silence_limit, self._wake)
        self._topics: dict[Need, Topic] = {}
        self._needs: dict[Topic, dict[Need, str]] = {}
        self._lock = threading.Lock()

    def open(
        self, need: Need, resource: Resource, namespace: str, target: Target | None, name: str = ""
    ) -> Subscription[T] | None:
        """The App is told of changes to the object of that name, or to any. None if the kind cannot be listed.

        With no target, it only finds what is open.
        """
        if target is None:
            return self._subscriptions.existing(resource.api_version, resource.kind, namespace)
        topic = Topic(resource, namespace)
        if self._topics.get(need) != topic:
            self.drop(need)
        with self._lock:
            self._topics[need] = topic
            self._needs.setdefault(topic, {})[need] = name
        try:
            return self._subscriptions.within(resource, namespace, target.permit)
        except ApiError:
            return None

    def drop(self, need: Need) -> None:
        with self._lock:
            if (topic := self._topics.pop(need, None)) is not None:
                del self._needs[topic][need]
                if not self._needs[topic]:
                    del self._needs[topic]
                    self._subscriptions.close(topic.resource, topic.namespace)

    def needs(self) -> list[Need]:
        with self._lock:
            return list(self._topics)

    def follow(self, silence_limit: float) -> None:
        self._subscriptions.follow(silence_limit)

    def _announce(self, resource: Resource, name: Name, _old: T | None, _new: T | None) -> None:
        self._wake(Topic(resource, name[0]), name[1])

    def _wake(self, topic: Topic, name: str = "") -> None:
        with self._lock:
            needs = self._needs.get(topic, {})
            apps = {need.app for need, wanted in needs.items() if not (name and wanted) or name == wanted}
        for app in apps:
            self._changed(app)
