"""Stores which Apps were removed lately, so that the guard still counts them after a restart or a failover.

All shards share one ConfigMap. It is written when the objects of a removed App are about to be deleted.
"""

import base64
import gzip
import zlib
from collections.abc import Mapping

import orjson

from gitopsd.core.errors import StateError
from gitopsd.core.fleet.departures import Departure, joined
from gitopsd.core.objects.identity import Json, Key
from gitopsd.core.objects.resource import CONFIG_MAPS
from gitopsd.core.reason import Reason
from gitopsd.kube.client import Guard
from gitopsd.kube.cluster_client import ClusterClient
from gitopsd.kube.errors import ApiError
from gitopsd.state.format import VERSION, check_version, is_news, stored_object

NAME = "gitopsd-removals"
_CONTENT = "removals.json.gz"
_ATTEMPTS = 12


def read_departures(home: ClusterClient, namespace: str) -> dict[Key, Departure]:
    return _decode(home.reader.get(CONFIG_MAPS, namespace, NAME))


def add_departures(
    home: ClusterClient, namespace: str, departures: Mapping[Key, Departure], since: float
) -> dict[Key, Departure]:
    """Stores these beside the others that were not before `since`, and returns them all."""
    for _ in range(_ATTEMPTS):
        stored = home.reader.get(CONFIG_MAPS, namespace, NAME)
        known = _decode(stored)
        if (merged := joined(known, departures, since=since)) == known:
            return merged
        content = {"data": {"format": str(VERSION)}, "binaryData": {_CONTENT: _encode(merged)}}
        body = stored_object("ConfigMap", namespace, NAME, "removals", **content)
        try:
            if stored is None:
                home.writer.create(CONFIG_MAPS, body)
            else:
                home.writer.merge(CONFIG_MAPS, body, Guard.of(stored))
            return merged
        except ApiError as error:
            if error.status not in (404, 409):
                raise
    raise StateError(f"cannot store the ConfigMap {namespace}/{NAME}", reason=Reason.STATE_UNWRITABLE)


class DeparturesKeeper:
    """Remembers what any shard last stored, so that a running daemon can store it again."""

    def __init__(self, namespace: str) -> None:
        self._namespace = namespace
        self._known: dict[Key, Departure] = {}
        self._guard: Guard | None = None

    def check(self, home: ClusterClient, seen: Guard | None) -> str:
        """Takes what the watch shows. If the ConfigMap had to be stored again, returns what had happened to it."""
        if not is_news(seen, self._guard):
            return ""
        stored, loss = home.reader.get(CONFIG_MAPS, self._namespace, NAME), ""
        try:
            found = _decode(stored)
        except StateError:
            return ""  # A newer version has written it.
        if _latest(found) < _latest(self._known):
            how = "replaced by an older copy" if found else "damaged" if stored else "deleted"
            found, loss = add_departures(home, self._namespace, self._known, 0), f"the list of removed Apps was {how}"
        self._known, self._guard = found, Guard.of(stored) if stored else self._guard
        return loss


def _latest(departures: Mapping[Key, Departure]) -> float:
    return max((one.at for one in departures.values()), default=0)


def _encode(departures: Mapping[Key, Departure]) -> str:
    rows = [[*key, one.at, one.fleet, list(one.app_set or ()), one.siblings] for key, one in departures.items()]
    return base64.b64encode(gzip.compress(orjson.dumps(rows), mtime=0)).decode()


def _decode(stored: Json | None) -> dict[Key, Departure]:
    """Raises StateError for a newer format. Damage only loses what was stored."""
    if stored is None:
        return {}
    try:
        check_version(stored["data"]["format"], stored)
        rows = orjson.loads(gzip.decompress(base64.b64decode(stored["binaryData"][_CONTENT])))
        return {
            Key(namespace, name): Departure(float(at), int(fleet), Key(*app_set) if app_set else None, int(siblings))
            for namespace, name, at, fleet, app_set, siblings, *_ in rows
        }
    except (KeyError, TypeError, ValueError, OSError, EOFError, zlib.error):
        return {}
