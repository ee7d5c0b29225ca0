"""A Helm source: where its chart and its values files are."""

import posixpath
import re

from gitopsd.core.objects.identity import Json
from gitopsd.core.syntax.git_url import without_credentials
from gitopsd.importers.argocd.helm_values import inline_values
from gitopsd.importers.argocd.installation import Installation
from gitopsd.importers.argocd.parameters import UnmappableError
from gitopsd.importers.argocd.sources import source_reference
from gitopsd.importers.argocd.subject import Subject
from gitopsd.importers.fields import Fields

_File = tuple[Json | None, str]
"""The Source that has it, or None for the chart's own; and its path."""


def is_chart(source: Fields) -> bool:
    return bool(source.text("chart")) or "helm" in source


def chart_fields(source: Fields, refs: dict[str, Fields], subject: Subject, argo: Installation) -> Json:
    options = source.child("helm")
    source.child("directory").pass_over("recurse", "jsonnet")
    options.pass_over("skipTests")
    if options.text("version") not in ("", "v3"):
        options.lose("version", "charts are rendered by the helm on PATH")
    for flag in ("passCredentials", "skipSchemaValidation"):
        if options.flag(flag):
            options.lose(flag)
    if options.text("namespace") not in ("", subject.spec.child("destination").text("namespace")):
        options.lose("namespace", "a release's namespace is the App's defaultNamespace")
    files = _values_files(source, refs, subject, argo)
    helm = {
        "releaseName": options.text("releaseName", subject.name),
        "values": inline_values(source, subject, has_files=bool(files)),
        "skipCrds": options.flag("skipCrds"),
        "ignoreMissingValuesFiles": options.flag("ignoreMissingValueFiles"),
    }
    if source.text("chart") or source.text("repoURL").startswith("oci://"):
        holder, names = _in_one_place(files, options)
        chart = _repository_chart(source, subject, argo)
        return {"sourceRef": holder, "helm": helm | {"chart": chart, "valuesFiles": names}}
    own, path = source_reference(source, subject, argo), source.text("path", ".")
    fetching = {"kustomize": {"allowRemote": ["*"]}}
    if all(holder is None and not name.startswith("/") for holder, name in files):
        return {"sourceRef": own, "path": path, "helm": helm | {"valuesFiles": [name for _, name in files]}, **fetching}
    rooted = [(holder or own, name if holder else posixpath.join(path, name)) for holder, name in files]
    holder, names = _in_one_place([(holder, name.lstrip("/")) for holder, name in rooted], options)
    if holder == own and not subject.is_templated(path):
        names = [posixpath.relpath(f"/{name}", posixpath.join("/", path)) for name in names]
        return {"sourceRef": own, "path": path, "helm": helm | {"valuesFiles": names}, **fetching}
    chart = {"sourceRef": own, "path": path}
    return {"sourceRef": holder, "helm": helm | {"chart": chart, "valuesFiles": names}, **fetching}


def _repository_chart(source: Fields, subject: Subject, argo: Installation) -> Json:
    given, name, version = source.text("repoURL").strip(), source.text("chart"), source.text("targetRevision")
    if "targetRevision" in source and not isinstance(source.raw["targetRevision"], str):
        raise UnmappableError("targetRevision", "expected text; put it in quotes")
    url = subject.settled(given, "repoURL")
    url = url if "://" in url else f"oci://{url}"
    login = argo.credentials.for_repository(url, subject, is_chart=True)
    url = without_credentials(url).rstrip("/")
    if source.text("path", ".") != "." and not name:
        raise UnmappableError("path", "a chart is the whole of an OCI artifact")
    if not name:
        url, _, name = url.rpartition("/")
    pin = {"digest" if version.startswith("sha256:") else "version": "" if version == "HEAD" else version}
    return {"repo": url, "name": name, **pin, **login}


def _values_files(source: Fields, refs: dict[str, Fields], subject: Subject, argo: Installation) -> list[_File]:
    options, files = source.child("helm"), list[_File]()
    for text in options.texts("valueFiles"):
        head, _, rest = text.partition("/")
        ref = refs.get(head[1:]) if head.startswith("$") else None
        name = subject.substituted(rest if ref else text, source, options, "valueFiles")
        if head.startswith("$") and ref is None and not head.lstrip("${").startswith("ARGOCD_"):
            options.lose("valueFiles", f"no source has the ref {head[1:]}")
        elif "://" in name or re.search(r"[*?\[]", name):
            options.lose("valueFiles", "a values file cannot be a URL or a glob")
        else:
            file: _File = (source_reference(ref, subject, argo), name.lstrip("/")) if ref else (None, name)
            files += [] if file in files else [file]
    # The chart's defaults come first anyway.
    return files[1:] if files[:1] == [(None, "values.yaml")] and any(holder for holder, _ in files) else files


def _in_one_place(files: list[_File], options: Fields) -> tuple[Json | None, list[str]]:
    holder = files[-1][0] if files else None
    if any(other != holder for other, _ in files):
        options.lose("valueFiles", "an App's values files are all in one Source, or all in the chart")
    return holder, [name.lstrip("/") for other, name in files if other == holder]
