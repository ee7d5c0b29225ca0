"""What a process holds, read from /proc."""

import contextlib
import statistics
from pathlib import Path
from typing import NamedTuple


class Usage(NamedTuple):
    mebibytes: float
    threads: int
    descriptors: int
    children: int


ALLOWED_GROWTH = Usage(mebibytes=4, threads=4, descriptors=8, children=2)
"""Helper threads, pooled connections and git's two readers are started on demand, so their numbers vary a little."""


def usage_of(pid):
    directory = Path(f"/proc/{pid}")
    status = dict(line.split(":", 1) for line in (directory / "status").read_text().splitlines())
    children = 0
    for stat in Path("/proc").glob("[0-9]*/stat"):
        with contextlib.suppress(OSError):
            children += int(stat.read_text().rpartition(")")[2].split()[1]) == pid  # Zombies too.
    mebibytes = round(int(status["VmRSS"].split()[0]) / 1024, 1)
    return Usage(mebibytes, int(status["Threads"]), len(list((directory / "fd").iterdir())), children)


def floors(samples):
    """The least of each figure in each third of the samples. A leak raises it, and a fetch under way does not."""
    thirds = (samples[len(samples) * third // 3 : len(samples) * (third + 1) // 3] for third in range(3))
    return [Usage(*map(min, zip(*third, strict=True))) for third in thirds]


def growth(samples):
    """The first third is left to warming up."""
    _, middle, last = floors(samples)
    # Watches and helpers start on demand, so a sample early in a term can have far fewer threads than is usual.
    usual = statistics.median_low(sample.threads for sample in samples[len(samples) // 3 : 2 * len(samples) // 3])
    middle = middle._replace(threads=usual)
    figures = zip(Usage._fields, middle, last, ALLOWED_GROWTH, strict=True)
    return [f"{name} rose from {before} to {after}" for name, before, after, slack in figures if after > before + slack]
