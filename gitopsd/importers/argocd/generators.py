"""An ApplicationSet's generators as an AppSet's."""

import re
from collections.abc import Iterator
from typing import Any

from gitopsd.core.objects.identity import Json
from gitopsd.importers.argocd.installation import Installation
from gitopsd.importers.argocd.parameters import Parameters, UnmappableError
from gitopsd.importers.argocd.sources import source_reference
from gitopsd.importers.argocd.subject import Subject
from gitopsd.importers.fields import Fields

_KINDS = ("git", "list", "matrix", "merge")


def parameters_of(spec: Fields) -> Parameters:
    """Raises UnmappableError unless every generator is of a kind that we have."""
    parameters = Parameters(is_go=spec.flag("goTemplate"))
    for kind, body, at in _every(spec, "spec"):
        if kind == "list":
            parameters.elements += [element.raw for element in body.children("elements")]
        elif kind == "git":
            parameters.paths.add(".".join(filter(None, (body.text("pathParamPrefix"), "path"))))
            parameters.elements.append({"values": body.mapping("values")})
            parameters.reads_files |= bool(body.raw.get("files"))
        if not parameters.is_go and any("." in key for element in parameters.elements for key in element):
            raise UnmappableError(at, "in an AppSet, a parameter's own name has no dot")
    return parameters


def _every(holder: Fields, at: str) -> Iterator[tuple[str, Fields, str]]:
    for kind, body, place in _generators_in(holder, at):
        yield kind, body, place
        if kind in ("matrix", "merge"):
            yield from _every(body, place)


def _generators_in(holder: Fields, at: str) -> Iterator[tuple[str, Fields, str]]:
    for index, generator in enumerate(holder.children("generators")):
        for kind in (key for key in generator.raw if key in generator):
            place, body = f"{at}.generators[{index}].{kind}", generator.child(kind)
            if kind == "selector" and _is_hollow(body.raw):
                generator.skip(kind)
                continue
            if kind not in _KINDS:
                raise UnmappableError(place, "an AppSet has only git, list, matrix and merge generators, unfiltered")
            for key in ("template", "elementsYaml"):
                if not _is_hollow(body.take(key)):
                    raise UnmappableError(f"{place}.{key}", "an AppSet's generator has no counterpart")
            yield kind, body, place


def _is_hollow(value: Any) -> bool:
    """Argo CD writes an empty template into each generator."""
    return all(map(_is_hollow, value.values())) if isinstance(value, dict) else not value


def generators_of(holder: Fields, at: str, subject: Subject, argo: Installation) -> list[Json]:
    assert subject.parameters is not None
    found: list[Json] = []
    for kind, body, place in _generators_in(holder, at):
        if kind == "list":
            elements = body.take("elements") or []
            # Only the second of a matrix is itself a template.
            is_template = at.endswith(".matrix") and len(found) == 1
            ours = {"elements": subject.parameters.translated(elements, place) if is_template else elements}
        elif kind == "git":
            ours = _git(body, place, subject, argo)
        else:
            ours = {"generators": generators_of(body, place, subject, argo)}
            if kind == "merge":
                ours["mergeKeys"] = [subject.parameters.name_of(key, place) for key in body.texts("mergeKeys")]
        found.append({kind: ours})
    return found


def _git(git: Fields, at: str, subject: Subject, argo: Installation) -> Json:
    assert subject.parameters is not None
    git.pass_over("requeueAfterSeconds")
    if "{{" in git.text("repoURL") + git.text("revision"):
        raise UnmappableError(at, "in an AppSet, a generator's repository and revision take no parameters")
    try:
        reference = source_reference(git, subject, argo, "revision")
    except UnmappableError as error:
        raise error.below(at) from None
    ours = {"sourceRef": reference, "values": git.mapping("values"), **git.pick("pathParamPrefix")}
    for key in ("directories", "files"):
        glob = _within_directories if key == "directories" else str if argo.globs_as_we_do else _across_directories
        ours[key] = [{"path": glob(one.text("path")), "exclude": one.flag("exclude")} for one in git.children(key)]
    return dict(subject.parameters.translated(ours, at))


def _within_directories(pattern: str) -> str:
    return re.sub(r"\*+", "*", pattern)


def _across_directories(pattern: str) -> str:
    """By default Argo CD asks `git ls-files`, to which a `*` matches slashes too."""
    *directories, name = _within_directories(pattern).split("/")
    segments = []
    for segment in directories:
        before = ["**"] * (segment.startswith("*") and segment != "*")
        segments += [*before, segment, *["**"] * segment.endswith("*")]
    segments += ["**", name] if name.startswith("*") and segments[-1:] != ["**"] else [name]
    return "/".join(segments)
