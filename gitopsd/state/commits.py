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
    """A digest of the URL and ref that led to it."""


class Commits:
    def __init__(self, namespace: str) -> None:
        self._namespace = namespace
        self._stored: dict[str, Json] = {}

    def load_all(self, home: ClusterClient) -> None:
        found = home.reader.items(CONFIG_MAPS, self._namespace, f"{ROLE_LABEL}=source")
        self._stored = {stored["metadata"]["name"]: stored for stored in found}

    def of(self, source: Key) -> list[Fetched]:
        """Newest first. Raises StateError for a newer format; damage only loses the history."""
        stored = self._stored.get(stored_name("source", source))
        with contextlib.suppress(KeyError, TypeError, ValueError):
            if stored is not None:
                check_version(stored["data"]["format"], stored)
                rows = orjson.loads(stored["data"]["commits"])
                return [Fetched(str(row["commit"]), float(row["at"]), str(row["origin"])) for row in rows]
        return []

    def record(self, home: ClusterClient, source: Key, fetched: Fetched) -> None:
        name = stored_name("source", source)
        for _ in range(3):
            known = self.of(source)
            if known and (known[0].commit, known[0].origin) == (fetched.commit, fetched.origin):
                return
            commits = orjson.dumps([row._asdict() for row in (fetched, *known)][:_REMEMBERED]).decode()
            data = {"format": str(VERSION), "source": str(source), "commits": commits}
            body, stored = (
                stored_object("ConfigMap", self._namespace, name, "source", data=data),
                self._stored.get(name),
            )
            try:
                written = (
                    home.writer.merge(CONFIG_MAPS, body, Guard.of(stored))
                    if stored
                    else home.writer.create(CONFIG_MAPS, body)
                )
                self._stored[name] = written
                return
            except ApiError as error:
                if error.status not in (404, 409):
                    raise
            self._stored.pop(name, None)
            if current := home.reader.get(CONFIG_MAPS, self._namespace, name):
                self._stored[name] = current
