"""Reads the charts' releases from an index.yaml, which may be YAML or JSON.

Both are read as a stream, since a big index would take hundreds of megabytes if loaded whole.
"""

import contextlib
import json
import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator

import yaml

from gitopsd.core.errors import SourceError
from gitopsd.core.limits import MAX_NESTING
from gitopsd.core.reason import Reason

Entry = dict[str, str]
"""The name, type, version, digest and first URL (under `urls`) of one release. Only version and URL are sure."""

_MAX_VERSIONS = 100_000
_READ = (["name"], ["type"], ["version"], ["digest"], ["urls", 0])
_NULLS = ("null", "Null", "NULL", "~")
_JSON_TOKEN = re.compile(
    rb"""[\s,:]*+
    (?: (?P<string>"(?:[^"\\\n]++|\\.)*+")
      | (?P<literal>true|false|null|-?[0-9][-+.0-9eE]*+)(?=\s*+[,\]}])
      | (?P<bracket>[\[\]{}])
      | \Z
    )""",
    re.VERBOSE,
)
_BRACKETS = {
    b"{": yaml.MappingStartEvent(None, None, True),
    b"}": yaml.MappingEndEvent(),
    b"[": yaml.SequenceStartEvent(None, None, True),
    b"]": yaml.SequenceEndEvent(),
}


def entries_in(listing: bytes, check_deadline: Callable[[], object], name: str | None = None) -> dict[str, list[Entry]]:
    """Returns the releases by their chart's name: those of one chart, or of all.

    Like Helm, tries JSON first. A YAML parser refuses some of it, such as an emoji written as a surrogate pair.
    """
    for events in (_json_events(listing), yaml.parse(listing, yaml.CBaseLoader)):
        with contextlib.suppress(ValueError, yaml.YAMLError):
            return _entries(events, name, check_deadline)
    raise SourceError("its index.yaml is not a chart repository's index")


def _entries(
    events: Iterable[yaml.Event], name: str | None, check_deadline: Callable[[], object]
) -> dict[str, list[Entry]]:
    """Raises ValueError if the events are not those of an index."""
    entries: defaultdict[tuple[object, object], Entry] = defaultdict(dict)
    is_index = False
    for path, text in _scalars(events, check_deadline):
        is_index = is_index or path[:1] in (["entries"], ["apiVersion"])
        if text and path[3:] in _READ and path[0] == "entries" and name in (None, path[1]):
            value = f"sha256:{text.lower().removeprefix('sha256:')}" if path[3] == "digest" else text
            entries[path[1], path[2]][str(path[3])] = value
            if len(entries) > _MAX_VERSIONS:
                message = f"index.yaml lists more than the limit of {_MAX_VERSIONS:,} versions"
                raise SourceError(message + (" of the chart" if name else ""), reason=Reason.LIMIT_EXCEEDED)
    if not is_index:
        raise ValueError("neither entries nor apiVersion")
    charts: dict[str, list[Entry]] = {}
    for (chart, _), entry in entries.items():
        if "version" in entry and "urls" in entry:
            charts.setdefault(str(chart), []).append(entry)
    return charts


def _scalars(
    events: Iterable[yaml.Event], check_deadline: Callable[[], object]
) -> Iterator[tuple[list[str | int | None], str]]:
    """Yields each value as text, with its path. A null is an empty text."""
    path: list[str | int | None] = []  # None stands for a map whose next key has not been read yet.
    for count, event in enumerate(events):
        if not count % 10_000:
            check_deadline()
        if isinstance(event, yaml.CollectionStartEvent):
            path.append(None if isinstance(event, yaml.MappingStartEvent) else 0)
            if len(path) > MAX_NESTING:
                raise ValueError("nested too deeply")
            continue
        if isinstance(event, yaml.CollectionEndEvent):
            path.pop()
        elif isinstance(event, yaml.ScalarEvent) and path:
            if path[-1] is None:
                path[-1] = event.value
                continue
            yield path, "" if event.value in _NULLS and not event.style else event.value
        if path:
            path[-1] = path[-1] + 1 if isinstance(path[-1], int) else None


def _json_events(listing: bytes) -> Iterator[yaml.Event]:
    """Yields JSON as a YAML parser would, or raises ValueError. Commas and colons are passed over unchecked."""
    position = depth = 0
    while token := _JSON_TOKEN.match(listing, position):
        position = token.end()
        if string := token["string"]:
            text = string.decode(errors="replace")
            yield yaml.ScalarEvent(
                None, None, (False, True), json.loads(text) if "\\" in text else text[1:-1], style='"'
            )
        elif literal := token["literal"]:
            yield yaml.ScalarEvent(None, None, (True, False), literal.decode())
        elif bracket := token["bracket"]:
            depth += 1 if bracket in b"[{" else -1
            if depth < 0:
                break
            yield _BRACKETS[bracket]
        elif depth:
            break
        else:
            return
    raise ValueError("not JSON")
