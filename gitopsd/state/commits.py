"""The commits lately fetched for each Source. They are stored per Source, so that a commit writes no App's state."""

import contextlib
from typing import NamedTuple

import orjson

from gitopsd.core.objects.identity import Json, Key
from gitopsd.core.objects.resource import CONFIG_MAPS
from gitopsd.kube.client import Guard
from gitopsd.kube.cluster_client import ClusterClient
from gitopsd.kube.errors import ApiError
from gitopsd.state.format import ROLE_LABEL, VERSION, check_version, stored_name, stored_object

_REMEMBERED = 20


class Fetched(NamedTuple):
    commit: str
    at: float
    origin: str
    """A digest of the URL and the ref that led to the commit."""


class Commits:
    def __init__(self, namespace: str) -> None:
        self._namespace = namespace
        self._stored: dict[str, Json] = {}

    def load_all(self, home: ClusterClient) -> None:
        found = home.reader.items(CONFIG_MAPS, self._namespace, f"{ROLE_LABEL}=source")
        self._stored = {stored["metadata"]["name"]: stored for stored in found}

    def of(self, source: Key) -> list[Fetched]:
        """Returns the newest first. Raises StateError for a newer format; damage only loses the history."""
        stored = self._stored.get(stored_name("source", source))
        with contextlib.suppress(KeyError, TypeError, ValueError):
            if stored is not None:
                check_version(stored["data"]["format"], stored)
                entries = orjson.loads(stored["data"]["commits"])
                return [Fetched(str(entry["commit"]), float(entry["at"]), str(entry["origin"])) for entry in entries]
        return []

    def record(self, home: ClusterClient, source: Key, fetched: Fetched) -> None:
        name = stored_name("source", source)
        for _ in range(3):
            known = self.of(source)
            if known and (known[0].commit, known[0].origin) == (fetched.commit, fetched.origin):
                return
            commits = orjson.dumps([entry._asdict() for entry in (fetched, *known)][:_REMEMBERED]).decode()
            data = {"format": str(VERSION), "source": str(source), "commits": commits}
            body = stored_object("ConfigMap", self._namespace, name, "source", data=data)
            try:
                if stored := self._stored.get(name):
                    self._stored[name] = home.writer.merge(CONFIG_MAPS, body, Guard.of(stored))
                else:
                    self._stored[name] = home.writer.create(CONFIG_MAPS, body)
                return
            except ApiError as error:
                if error.status not in (404, 409):
                    raise
            self._stored.pop(name, None)
            if current := home.reader.get(CONFIG_MAPS, self._namespace, name):
                self._stored[name] = current
