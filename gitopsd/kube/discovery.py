"""Finds out which kinds a cluster serves.

Each group version is asked for separately, so one that is down affects only the Apps that use it.
"""

import threading
from collections import defaultdict
from collections.abc import Iterator

from gitopsd.core.objects.identity import Json, group_of
from gitopsd.core.objects.resource import Resource, api_path
from gitopsd.kube.client import Reader


class Discovery:
    """Remembers the kinds that were found, and asks the server again about any other.

    A lookup gives None only if the server confirmed that the kind is absent. A group that does not answer raises
    ApiError.
    """

    def __init__(self) -> None:
        self._served: dict[str, dict[str, Resource]] = {}
        self._locks: defaultdict[str, threading.Lock] = defaultdict(threading.Lock)

    def resource(self, reader: Reader, api_version: str, kind: str) -> Resource | None:
        if known := self._served.get(api_version, {}).get(kind):
            return known
        with self._locks[api_version]:
            return self._served.get(api_version, {}).get(kind) or self._refresh(reader, api_version).get(kind)

    def at_any_version(self, reader: Reader, api_version: str, kind: str) -> Resource | None:
        """Prefers `api_version`, and then tries the group's other versions."""
        if found := self.resource(reader, api_version, kind):
            return found
        group = group_of(api_version)
        if not group:
            return None
        for version in _versions(reader.document(api_path(f"{group}/").rstrip("/")) or {}):
            if version != api_version and (found := self.resource(reader, version, kind)):
                return found
        return None

    def in_group(self, reader: Reader, group: str, kind: str) -> Resource | None:
        """Finds a kind at whichever version serves it."""
        known = (kinds.get(kind) for kinds in list(self._served.values()))
        found = next((resource for resource in known if resource and resource.group == group), None)
        return found or self.at_any_version(reader, f"{group}/v1".lstrip("/"), kind)

    def forget(self, api_version: str) -> None:
        self._served.pop(api_version, None)

    def groups(self, reader: Reader) -> list[list[str]]:
        """Returns each group's versions, with the preferred one first."""
        return [["v1"], *map(_versions, (reader.document("/apis") or {}).get("groups") or ())]

    def kinds_of(self, reader: Reader, versions: list[str]) -> Iterator[Resource]:
        """Asks the server afresh, and yields each kind of one group at the first of `versions` that serves it.

        This is for searches through every group, so a version that nobody had asked about is not remembered.
        """
        seen: set[str] = set()
        for version in versions:
            for kind, resource in self._refresh(reader, version, remember=version in self._served).items():
                if kind not in seen:
                    seen.add(kind)
                    yield resource

    def _refresh(self, reader: Reader, api_version: str, *, remember: bool = True) -> dict[str, Resource]:
        entries = (reader.document(api_path(api_version)) or {}).get("resources") or ()
        names = {entry["name"] for entry in entries}
        served = {entry["kind"]: _resource(api_version, entry, names) for entry in entries if "/" not in entry["name"]}
        if remember:
            self._served[api_version] = served
        return served


def _versions(group: Json) -> list[str]:
    listed = [group.get("preferredVersion"), *(group.get("versions") or ())]
    return list(dict.fromkeys(version["groupVersion"] for version in listed if version))


def _resource(api_version: str, entry: Json, names: set[str]) -> Resource:
    plural = entry["name"]
    return Resource(
        api_version,
        entry["kind"],
        plural,
        namespaced=entry["namespaced"],
        has_status=f"{plural}/status" in names,
        scalable=f"{plural}/scale" in names,
        verbs=frozenset(entry.get("verbs") or ()),
        aliases=frozenset({plural, entry["kind"].lower(), *(entry.get("shortNames") or ())}),
    )
