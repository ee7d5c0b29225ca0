"""The commits lately fetched for each Source. They are stored per Source, so that a commit writes no App's state."""

import contextlib
from typing import NamedTuple

import orjson

from gitopsd.core.errors import StateError
from gitopsd.core.objects.identity import Json, Key
from gitopsd.core.objects.resource import CONFIG_MAPS
from gitopsd.kube.client import Guard
from gitopsd.kube.cluster_client import ClusterClient
from gitopsd.kube.errors import ApiError
from gitopsd.kube.locks import KeyedLocks
from gitopsd.state.format import (
    ROLE_LABEL,
    VERSION,
    Restored,
    check_version,
    is_news,
    role_of,
    stored_name,
    stored_object,
)

_REMEMBERED = 20


class Fetched(NamedTuple):
    commit: str
    at: float
    origin: str
    """A digest of the URL and the ref that led to the commit."""


class Commits:
    def __init__(self, namespace: str, restored: Restored) -> None:
        self._namespace, self._restored = namespace, restored
        self._stored: dict[str, Json] = {}
        self._locks = KeyedLocks()

    def load_all(self, home: ClusterClient) -> None:
        found = home.reader.items(CONFIG_MAPS, self._namespace, f"{ROLE_LABEL}=source")
        self._stored |= {stored["metadata"]["name"]: stored for stored in found}

    def reload(self, home: ClusterClient, source: Key) -> None:
        """Is for a process that does not store commits itself."""
        name = stored_name("source", source)
        if (stored := home.reader.get(CONFIG_MAPS, self._namespace, name)) is not None:
            self._stored[name] = stored

    def of(self, source: Key) -> list[Fetched]:
        """Returns the newest first. Raises StateError for a newer format; damage only loses the history."""
        return _commits_in(self._stored.get(stored_name("source", source)))

    def record(self, home: ClusterClient, source: Key, fetched: Fetched) -> None:
        name = stored_name("source", source)
        with self._locks[source]:
            stored = self._stored.get(name)
            for _ in range(3):
                known = _commits_in(stored) or self.of(source)
                if not known or (known[0].commit, known[0].origin) != (fetched.commit, fetched.origin):
                    known = [fetched, *known]
                if stored is not None and known == _commits_in(stored):
                    self._stored[name] = stored
                    return
                if self._try_to_store(home, source, known, stored):
                    return
                stored = home.reader.get(CONFIG_MAPS, self._namespace, name)

    def check(self, home: ClusterClient, source: Key, seen: Guard | None) -> None:
        """Takes what the watch shows, and stores the commits again if they are gone or have gone back."""
        name = stored_name("source", source)
        with self._locks[source]:
            if name not in self._stored or not is_news(seen, Guard.of(self._stored[name])):
                return
            for _ in range(3):
                stored = home.reader.get(CONFIG_MAPS, self._namespace, name)
                try:
                    known, found = self.of(source), _commits_in(stored)
                except StateError:
                    return  # A newer version has written it.
                is_older = bool(found) and found[0] in known[1:]
                if not known or (stored is not None and role_of(stored) and found and not is_older):
                    self._stored[name] = stored or self._stored[name]
                    return
                if self._try_to_store(home, source, known, stored):
                    loss = "replaced by an older copy" if is_older else "damaged" if stored else "deleted"
                    self._restored(CONFIG_MAPS, name, f"the list of the commits of the Source {source} was {loss}")
                    return
        raise StateError(f"cannot store the ConfigMap {self._namespace}/{name}")

    def _try_to_store(self, home: ClusterClient, source: Key, commits: list[Fetched], stored: Json | None) -> bool:
        """Returns False if the ConfigMap is no longer `stored`."""
        name, encoded = stored_name("source", source), [entry._asdict() for entry in commits[:_REMEMBERED]]
        data = {"format": str(VERSION), "source": str(source), "commits": orjson.dumps(encoded).decode()}
        body = stored_object("ConfigMap", self._namespace, name, "source", data=data)
        try:
            if stored is None:
                self._stored[name] = home.writer.create(CONFIG_MAPS, body)
            else:
                self._stored[name] = home.writer.merge(CONFIG_MAPS, body, Guard.of(stored))
        except ApiError as error:
            if error.status not in (404, 409):
                raise
            return False
        return True


def _commits_in(stored: Json | None) -> list[Fetched]:
    with contextlib.suppress(KeyError, TypeError, ValueError):
        if stored is not None:
            check_version(stored["data"]["format"], stored)
            entries = orjson.loads(stored["data"]["commits"])
            return [Fetched(str(entry["commit"]), float(entry["at"]), str(entry["origin"])) for entry in entries]
    return []
