"""Tells where a chart behaves differently under `helm template` than it would as a release."""

import re
from collections.abc import Iterable, Iterator

from gitopsd.build.helm.chart import LoadedChart
from gitopsd.core.text import listed

_READS_HISTORY = re.compile(rb"\{\{(?!-?\s*/\*)(?:[^}]|\}(?!\}))*?\.Release\.(IsInstall|IsUpgrade|Revision)\b")
# A library chart's helpers mention the release's history whether or not this chart calls them.
_RENDERED = re.compile(r"templates/.+|(?:charts/[^/]+/)+templates/(?:.+/)?[^_/][^/]*")
_NEVER_RUN = ("pre-delete", "post-delete", "pre-rollback", "post-rollback")
_ADVICE = "set helm.lifecycle: release"


def notes_on_history(chart: LoadedChart) -> Iterator[str]:
    for path, data in chart.files():
        if b".Release." not in data or not _RENDERED.fullmatch(path) or path.endswith("NOTES.txt"):
            continue
        if found := _READS_HISTORY.search(data):
            yield (
                f"{chart.label}/{path} reads .Release.{found[1].decode()}, and is always rendered as the install of "
                f"revision 1; for the real values, {_ADVICE}"
            )
            return


def notes_on_hooks(label: str, events_by_hook: Iterable[tuple[str, list[str]]]) -> Iterator[str]:
    skipped = [f"{name} ({event})" for name, events in events_by_hook for event in events if event in _NEVER_RUN]
    if skipped:
        yield f"{label}: hooks for deletions and rollbacks are never run: {listed(skipped)}; to run them, {_ADVICE}"
