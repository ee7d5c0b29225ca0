"""Digests what a build deploys, whatever files and inputs it was built from.

The digest is taken before the manifests get our labels, so it is the same for every installation id. Whatever differs
between two renders of the build is left out. Where that is part of a text, the fixed rest of the text still counts.
"""

import base64
import contextlib
import re
from collections.abc import Sequence
from typing import Any

from gitopsd.core.objects.digest import Digester
from gitopsd.core.objects.identity import Json, dig
from gitopsd.core.random_values.patterns import pattern_of
from gitopsd.core.render.manifest import Build

# Two renders are seconds apart, so they share most of a timestamp that a later build does not.
_TIMESTAMP = re.compile(r"(?:\d{4}-\d\d-\d\d[T ])?\d\d:\d\d:\d\d(?:\.\d+)?")

_Samples = Sequence[tuple[Any, Any]]
"""The values of one field in each pair of renders."""


def output_digest(build: Build, namespace: str, digest: Digester) -> str:
    """`namespace` is that of the objects which name none. The order of the manifests makes no difference."""
    samples: list[list[tuple[Json, Json]]] = [[] for _ in build.manifests]
    if build.rerenders:
        again, *without_lookups = build.rerenders
        for found, pair in zip(samples, _paired(build, again), strict=True):
            found.append(pair)
        if without_lookups:
            # A chart that finds its earlier password by `lookup` shows only here that the password is random.
            by_name = {_name(one): (one, other) for one, other in _paired(*without_lookups)}
            for found, manifest in zip(samples, build.manifests, strict=True):
                found.append(by_name.get(_name(manifest.body), ({}, {})))
    each = (digest(_steady(manifest.body, found)) for manifest, found in zip(build.manifests, samples, strict=True))
    return digest([namespace, *sorted(each)])


def _name(body: Json) -> tuple[Any, ...]:
    return body["apiVersion"], body["kind"], dig(body, "metadata", "namespace"), dig(body, "metadata", "name")


def _paired(first: Build, second: Build) -> list[tuple[Json, Json]]:
    """Pairs each manifest of the first render with its counterpart. Those with random names go by their order."""
    names = {_name(manifest.body) for manifest in first.manifests}
    by_name = {_name(manifest.body): manifest.body for manifest in second.manifests}
    renamed = (body for name, body in by_name.items() if name not in names)
    return [(one.body, by_name.get(_name(one.body)) or next(renamed, one.body)) for one in first.manifests]


def _steady(value: Any, samples: _Samples) -> Any:
    """Returns the value without the parts in which the samples of a pair differ."""
    samples = [(one, other) for one, other in samples if one != other and type(one) is type(other) is type(value)]
    if not samples:
        return value
    if isinstance(value, dict):
        return {key: _steady(item, [(a.get(key), b.get(key)) for a, b in samples]) for key, item in value.items()}
    if isinstance(value, list):
        alike = [(one, other) for one, other in samples if len(one) == len(other) == len(value)]
        return [_steady(item, [(a[index], b[index]) for a, b in alike]) for index, item in enumerate(value)]
    return _fixed_text(*samples[-1]) if isinstance(value, str) else None


def _fixed_text(one: str, other: str) -> str:
    with contextlib.suppress(ValueError):
        one, other = (base64.b64decode(text, validate=True).decode() for text in (one, other))
    one, other = _TIMESTAMP.sub("", one), _TIMESTAMP.sub("", other)
    return one if one == other else "".join(pattern_of(one, other).literals)
