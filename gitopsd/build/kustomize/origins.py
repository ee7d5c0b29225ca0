"""Traces kustomize's output back to files, by kind and name.

kustomize can annotate origins itself, but patches and replacements would see those annotations, changing the build.
"""

import re
from collections import defaultdict
from typing import Any

from gitopsd.build.kustomize.references import texts, values
from gitopsd.core.objects.identity import dig

_GENERATORS = {"configMapGenerator": "ConfigMap", "secretGenerator": "Secret"}
_CONTENT_HASH = re.compile(r"-[a-z0-9]{10}\Z")


class Origins:
    """Learns the objects of the input files, and then finds the file for each object of the output."""

    def __init__(self, fallback: str) -> None:
        self._fallback = fallback
        self._places: dict[tuple[str, str], list[tuple[Any, str]]] = defaultdict(list)
        self.affixes: list[tuple[str, str]] = []
        """Each name prefix with its suffix, the outermost first."""
        self.list_kind = ""
        """The kind of an object that is no list, though it is named like one."""

    def add_object(self, body: Any, origin: str) -> None:
        if (kind := _kind_and_name(body)[0]).endswith("List") and kind != "List" and "items" not in body:
            self.list_kind = kind
        self._places[_kind_and_name(body)].append((dig(body, "metadata", "namespace"), origin))

    def add_kustomization(self, kustomization: Any, origin: str) -> None:
        """Learns its name prefix, suffix and generators. Outer kustomizations must be added before their bases."""
        affix = "".join(texts(kustomization, "namePrefix")), "".join(texts(kustomization, "nameSuffix"))
        if any(affix):
            self.affixes.append(affix)
        for field, kind in _GENERATORS.items():
            for generator in values(kustomization, field):
                self._places[kind, str(dig(generator, "name"))].append((dig(generator, "namespace"), origin))

    def of(self, body: Any) -> str:
        """Returns the file and line that an object came from, or the fallback if that is unknown or ambiguous."""
        kind, name = _kind_and_name(body)
        names = {name, _CONTENT_HASH.sub("", name)} if kind in _GENERATORS.values() else {name}
        for prefix, suffix in self.affixes:
            affixed = [name for name in names if name.startswith(prefix) and name.endswith(suffix)]
            names.update(name.removeprefix(prefix).removesuffix(suffix) for name in affixed)
        for original in sorted(names, key=lambda name: (len(name), name)):
            if places := self._places.get((kind, original)):
                if len(places) > 1:
                    places = [place for place in places if place[0] == dig(body, "metadata", "namespace")]
                return places[0][1] if len(places) == 1 else self._fallback
        return self._fallback


def _kind_and_name(body: Any) -> tuple[str, str]:
    return str(dig(body, "kind")), str(dig(body, "metadata", "name"))
