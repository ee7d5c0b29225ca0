"""Digests what a build deploys, whatever files and inputs it was built from.

The digest is taken before the manifests get our labels, so it is the same for every installation id. Whatever differs
between two renders of the build is left out. Where that is part of a text, the fixed rest of the text still counts.
"""

from collections.abc import Sequence
from typing import Any

from gitopsd.core.objects.digest import Digester
from gitopsd.core.objects.identity import Json
from gitopsd.core.random_values.renders import aligned, taken_apart
from gitopsd.core.render.manifest import Build

_Samples = Sequence[Sequence[Any]]
"""The values of one field in each series of renders."""


def output_digest(build: Build, namespace: str, digest: Digester) -> str:
    """`namespace` is that of the objects which name none. The order of the manifests makes no difference."""
    samples: list[list[Sequence[Json]]] = [[] for _ in build.manifests]
    # A chart that finds its earlier password by `lookup` shows only in the blind series that the password is random.
    for series in filter(None, (build.rerenders.ordinary, build.rerenders.blind) if build.rerenders else ()):
        for found, bodies in zip(samples, aligned(build, series), strict=True):
            found += [bodies] if bodies else []
    each = (digest(_steady(manifest.body, found)) for manifest, found in zip(build.manifests, samples, strict=True))
    release = [] if build.release is None else [build.release.name, build.release.source]
    return digest([namespace, *sorted(each), *release])


def _steady(value: Any, samples: _Samples) -> Any:
    """Returns the value without the parts in which the samples of a series differ."""
    samples = [found for found in samples if found[0] != found[1] and all(type(one) is type(value) for one in found)]
    if not samples:
        return value
    if isinstance(value, dict):
        return {
            key: _steady(item, [[one.get(key) for one in found] for found in samples]) for key, item in value.items()
        }
    if isinstance(value, list):
        alike = [found for found in samples if all(len(one) == len(value) for one in found)]
        return [_steady(item, [[one[index] for one in found] for found in alike]) for index, item in enumerate(value)]
    pattern, words = taken_apart(samples[-1])
    return pattern.fill(["".join(word.fixed) if word else "" for word in words])
