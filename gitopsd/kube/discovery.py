"""Which kinds a cluster serves. Each group version is asked on its own, so one that is down affects only its users."""

import threading
from collections import defaultdict
from collections.abc import Iterator

from gitopsd.core.objects.identity import Json, group_of
from gitopsd.core.objects.resource import Resource, api_path
from gitopsd.kube.client import Reader


class Discovery:
    """None means that the server confirmed the kind is absent. A group that does not answer raises ApiError."""

    def __init__(self) -> None:
        self._served: dict[str, dict[str, Resource]] = {}
        self._locks: defaultdict[str, threading.Lock] = defaultdict(threading.Lock)

    def resource(self, reader: Reader, api_version: str, kind: str) -> Resource | None:
        if known := self._served.get(api_version, {}).get(kind):
            return known
        with self._locks[api_version]:
            return self._served.get(api_version, {}).get(kind) or self._refresh(reader, api_version).get(kind)

    def at_any_version(self, reader: Reader, api_version: str, kind: str) -> Resource | None:
        if found := self.resource(reader, api_version, kind):
            return found
        group = group_of(api_version)
        for version in _versions(reader.document(api_path(f"{group}/").rstrip("/")) or {}) if group else ():
            if version != api_version and (found := self.resource(reader, version, kind)):
                return found
        return None

    def in_group(self, reader: Reader, group: str, kind: str) -> Resource | None:
        """At whichever version serves it."""
        known = (kinds.get(kind) for kinds in list(self._served.values()))
        found = next((resource for resource in known if resource and resource.group == group), None)
        return found or self.at_any_version(reader, f"{group}/v1".lstrip("/"), kind)

    def forget(self, api_version: str) -> None:
        self._served.pop(api_version, None)

    def groups(self, reader: Reader) -> list[list[str]]:
        """Each group's versions, the preferred one first."""
        return [["v1"], *map(_versions, (reader.document("/apis") or {}).get("groups") or ())]

    def kinds_of(self, reader: Reader, versions: list[str]) -> Iterator[Resource]:
        """Every kind of one group, once, read afresh."""
        seen: set[str] = set()
        for version in versions:
            for kind, resource in self._refresh(reader, version).items():
                if kind not in seen:
                    seen.add(kind)
                    yield resource

    def _refresh(self, reader: Reader, api_version: str) -> dict[str, Resource]:
        rows = (reader.document(api_path(api_version)) or {}).get("resources") or ()
        names = {row["name"] for row in rows}
        served = {row["kind"]: _resource(api_version, row, names) for row in rows if "/" not in row["name"]}
        self._served[api_version] = served
        return served


def _versions(group: Json) -> list[str]:
    listed = [group.get("preferredVersion"), *(group.get("versions") or ())]
    return list(dict.fromkeys(version["groupVersion"] for version in listed if version))


def _resource(api_version: str, row: Json, names: set[str]) -> Resource:
    plural = row["name"]
    return Resource(
        api_version,
        row["kind"],
        plural,
        namespaced=row["namespaced"],
        has_status=f"{plural}/status" in names,
        scalable=f"{plural}/scale" in names,
        verbs=frozenset(row.get("verbs") or ()),
        aliases=frozenset({plural, row["kind"].lower(), *(row.get("shortNames") or ())}),
    )
