"""Lines up the manifests of several renders, whose names may be random, and says whether one more render is needed."""

import contextlib
from base64 import b64decode
from collections.abc import Iterator, Sequence
from typing import Any

from gitopsd.core.objects.identity import Json, dig
from gitopsd.core.random_values.fields import differences
from gitopsd.core.random_values.patterns import Pattern, pattern_of
from gitopsd.core.random_values.words import ENOUGH_SAMPLES, Word, words_in
from gitopsd.core.render.manifest import Build, Manifest


def aligned(build: Build, series: Sequence[Build]) -> list[Sequence[Json]]:
    """Returns, for each manifest of the build, its body in every render of the series. It is empty if one lacks it."""
    columns = [_counterparts(build, render) for render in series]
    return [[] if None in bodies else bodies for bodies in zip(*columns, strict=True)]


def _name(body: Json) -> tuple[Any, ...]:
    return body["apiVersion"], body["kind"], dig(body, "metadata", "namespace"), dig(body, "metadata", "name")


def _counterparts(build: Build, render: Build) -> list[Json | None]:
    """Manifests with random names go by their likeness, since kustomize sorts by name."""
    by_name: dict[object, list[Manifest]] = {}
    for manifest in render.manifests:
        by_name.setdefault(_name(manifest.body), []).append(manifest)
    found = [same.pop(0).body if (same := by_name.get(_name(one.body))) else None for one in build.manifests]
    renamed = [(one.body, set(parts_in(one.body))) for same in by_name.values() for one in same]
    for index, manifest in enumerate(build.manifests):
        rivals = [] if found[index] else [one for one in renamed if one[0]["kind"] == manifest.body["kind"]]
        if rivals:
            parts = set(parts_in(manifest.body))
            best = max(rivals, key=lambda rival: len(rival[1] & parts))
            renamed.remove(best)
            found[index] = best[0]
    return found


def parts_in(value: Any, path: str = "") -> Iterator[str]:
    """Yields each scalar of a manifest with its path, and a text in the parts that dashes make of it."""
    if isinstance(value, dict | list):
        for key, item in value.items() if isinstance(value, dict) else enumerate(value):
            yield from parts_in(item, f"{path}/{key}")
    else:
        yield from (f"{path}={part}" for part in str(value).split("-"))


def taken_apart(values: Sequence[Any]) -> tuple[Pattern, list[Word | None]]:
    """Returns the fixed text around the holes of a field as it was rendered, and that inside each hole."""
    samples = list(map(str, values))
    with contextlib.suppress(ValueError):
        samples = [b64decode(text, validate=True).decode() for text in samples]
    pattern = pattern_of(samples[0], samples[1])
    return pattern, words_in(pattern, samples)


def leaves_doubt(series: Sequence[Build]) -> bool:
    """Whether the renders share text beside a random value that may be fixed, or may be chance."""
    return len(series) < ENOUGH_SAMPLES and any(
        None in taken_apart(samples)[1]
        for bodies in filter(None, aligned(series[0], series))
        for _, samples in differences(bodies)
    )
