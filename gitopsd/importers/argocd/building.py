"""An Application's sources, as the fields that say what its Apps build."""

import posixpath
import re

from gitopsd.core.objects.identity import Json, dig
from gitopsd.importers.argocd.helm import chart_fields, is_chart
from gitopsd.importers.argocd.installation import Installation
from gitopsd.importers.argocd.kustomize import overlay_fields
from gitopsd.importers.argocd.parameters import UnmappableError
from gitopsd.importers.argocd.sources import source_reference
from gitopsd.importers.argocd.subject import Subject
from gitopsd.importers.fields import Fields

_ALTERNATIVES = re.compile(r"(?<!\\)\{([^{}]*)\}")
_MOST_GLOBS = 1000


def builds(subject: Subject, argo: Installation) -> list[Json]:
    """One for each App that it takes."""
    if "sourceHydrator" in subject.spec:
        raise UnmappableError("spec.sourceHydrator", "gitopsd does not write to Git")
    sources = subject.spec.children("sources")
    if sources:
        subject.spec.pass_over("source")
    sources = sources or [subject.spec.child("source")]
    refs = {source.text("ref"): source for source in sources if source.text("ref")}
    found = []
    for index, source in enumerate(sources):
        source.pass_over("name")
        if source.text("ref") and not (source.text("path") or source.text("chart")):
            source.skip("repoURL", "targetRevision")
            continue
        try:
            found.append(_build(source, refs, subject, argo))
        except UnmappableError as error:
            where = f"sources[{index}]" if subject.spec.raw.get("sources") else "source"
            raise error.below(f"spec.{'template.spec.' if subject.parameters else ''}{where}") from None
    if not found:
        raise UnmappableError("spec.sources", "none has a path or a chart")
    if len(found) == 2 and (joined := _joined(found[0], found[1], subject) or _joined(found[1], found[0], subject)):
        return [joined]
    return found


def _build(source: Fields, refs: dict[str, Fields], subject: Subject, argo: Installation) -> Json:
    if "plugin" in source:
        raise UnmappableError("plugin", "gitopsd runs no plugins")
    if is_chart(source):
        return chart_fields(source, refs, subject, argo)
    build: Json = {"sourceRef": source_reference(source, subject, argo), "path": source.text("path", ".")}
    fetching = {"allowRemote": ["*"], "enableHelm": argo.enables_helm}
    if "kustomize" in source:
        build |= overlay_fields(source, subject)
        return build | {"kustomize": build["kustomize"] | fetching}
    # A kustomization or a chart at the path is found by both tools, and pays no heed to `directory`.
    return build | {"directory": _directory(source, subject), "kustomize": None if "directory" in source else fetching}


def _directory(source: Fields, subject: Subject) -> Json:
    directory = source.child("directory")
    if any(directory.child("jsonnet").raw.values()):
        directory.lose("jsonnet", "gitopsd does not evaluate Jsonnet")
    if directory.flag("disableExtensionFilter"):
        directory.lose("disableExtensionFilter", "only .yaml, .yml and .json files are read")
    globs = {key: _globs(subject.settled(directory.text(key), f"directory.{key}")) for key in ("include", "exclude")}
    return {"recurse": directory.flag("recurse"), **globs}


def _globs(pattern: str) -> list[str]:
    """Ours have neither {a,b} nor backslashes."""
    pending, done = [pattern] if pattern else [], list[str]()
    while pending:
        if len(pending) + len(done) > _MOST_GLOBS:
            raise UnmappableError("directory", f"a glob has more than {_MOST_GLOBS} alternatives")
        text = pending.pop(0)
        if match := _ALTERNATIVES.search(text):
            pending += [text[: match.start()] + choice + text[match.end() :] for choice in match[1].split(",")]
        elif text.strip():
            done.append(re.sub(r"\\(.)", lambda m: f"[{m[1]}]" if m[1] in "*?" else m[1], text))
    return list(dict.fromkeys(done))


def _joined(chart: Json, plain: Json, subject: Subject) -> Json | None:
    """A chart and a directory can be one App, so that waves and hooks span both."""
    if not dig(chart, "helm", "chart", "repo") or "directory" not in plain or subject.is_templated(plain["path"]):
        return None
    files = chart["helm"]["valuesFiles"]
    if files and chart.get("sourceRef") != plain["sourceRef"]:
        return None
    start = posixpath.join("/", plain["path"])
    return plain | {"helm": chart["helm"] | {"valuesFiles": [posixpath.relpath(f"/{name}", start) for name in files]}}
