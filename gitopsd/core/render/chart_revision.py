"""What a revision of a Source with `chart` says about its packaged chart."""

import json
from typing import NamedTuple

from gitopsd.core.render.artifact import RevisionInfo

FILE = "chart.tgz"


class Identity(NamedTuple):
    name: str
    version: str


class ChartRevision(NamedTuple):
    """The parts of a revision's id, which reads NAME:VERSION@ORIGIN."""

    chart: Identity
    origin: str

    @classmethod
    def parse(cls, text: str) -> "ChartRevision":
        chart, _, origin = text.partition("@")
        name, _, version = chart.rpartition(":")
        return cls(Identity(name, version), origin)

    def __str__(self) -> str:
        return f"{self.chart.name}:{self.chart.version}@{self.origin}"


def values_files_of(revision: RevisionInfo) -> list[str]:
    """Returns the values files that were merged into a revision."""
    files: list[str] = json.loads(dict(revision.annotations).get("valuesFiles", "[]"))
    return files
