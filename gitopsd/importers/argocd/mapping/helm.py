"""Maps a Helm source: where its chart and its values files are, and its inline values and parameters."""

import posixpath
import re
from typing import Any

from gitopsd.build.helm.values import placed
from gitopsd.config.input_object import Fields, UnmappableError
from gitopsd.core.appset.templates import look_up
from gitopsd.core.objects.identity import Json
from gitopsd.core.syntax.git_url import without_credentials
from gitopsd.core.syntax.helm_set_path import parse_value_path
from gitopsd.core.syntax.yaml.reader import YamlError, read_documents
from gitopsd.importers.argocd.mapping.application import PLACEHOLDER, Application
from gitopsd.importers.argocd.mapping.installation import ArgoInstallation, source_reference

Refs = dict[str, Fields]
"""The sources that have a `ref`, by that name."""
_File = tuple[Json | None, str]
"""A values file: the Source that has it, or None if it is the chart's own, and its path."""

_WORDS = {"true": True, "false": False, "null": None, "0": 0}
# In a values file a number is a float, which a template prints as 1e+06 from here on.
_PRINTED_AS_FLOAT = 10**6
_STAND_IN = re.compile(r"gitopsdparameter([0-9]+)x")


def chart_fields(source: Fields, refs: Refs, application: Application, argo: ArgoInstallation) -> Json:
    """Returns the App's fields that say which chart is built, and with which values."""
    options = source.child("helm")
    source.child("directory").pass_over("recurse", "jsonnet")
    options.pass_over("skipTests")
    if options.text("version") not in ("", "v3"):
        options.lose("version", "charts are rendered by the helm on PATH")
    for flag in ("passCredentials", "skipSchemaValidation"):
        if options.flag(flag):
            options.lose(flag)
    if options.text("namespace") not in ("", application.spec.child("destination").text("namespace")):
        options.lose("namespace", "a release's namespace is the App's defaultNamespace")
    files = _values_files(source, refs, application, argo)
    helm = {
        "releaseName": options.text("releaseName", application.name),
        "values": _inline_values(source, application, has_files=bool(files)),
        "skipCrds": options.flag("skipCrds"),
        "ignoreMissingValuesFiles": options.flag("ignoreMissingValueFiles"),
    }
    if source.text("chart") or source.text("repoURL").startswith("oci://"):
        holder, names = _in_one_place(files, options)
        chart = _repository_chart(source, application, argo)
        return {"sourceRef": holder, "helm": helm | {"chart": chart, "valuesFiles": names}}
    own, path = source_reference(source, application, argo), source.text("path", ".")
    fetching = {"kustomize": {"allowRemote": ["*"]}}
    if all(holder is None and not name.startswith("/") for holder, name in files):
        return {"sourceRef": own, "path": path, "helm": helm | {"valuesFiles": [name for _, name in files]}, **fetching}
    rooted = [(holder or own, name if holder else posixpath.join(path, name)) for holder, name in files]
    holder, names = _in_one_place([(holder, name.lstrip("/")) for holder, name in rooted], options)
    if holder == own and not application.is_templated(path):
        names = [posixpath.relpath(f"/{name}", posixpath.join("/", path)) for name in names]
        return {"sourceRef": own, "path": path, "helm": helm | {"valuesFiles": names}, **fetching}
    chart = {"sourceRef": own, "path": path}
    return {"sourceRef": holder, "helm": helm | {"chart": chart, "valuesFiles": names}, **fetching}


def _repository_chart(source: Fields, application: Application, argo: ArgoInstallation) -> Json:
    given, name, version = source.text("repoURL").strip(), source.text("chart"), source.text("targetRevision")
    if "targetRevision" in source and not isinstance(source.raw["targetRevision"], str):
        raise UnmappableError("targetRevision", "expected text; put it in quotes")
    url = application.constant(given, "repoURL")
    url = url if "://" in url else f"oci://{url}"
    login = argo.credentials.for_repository(url, application, is_chart=True)
    url = without_credentials(url).rstrip("/")
    if source.text("path", ".") != "." and not name:
        raise UnmappableError("path", "a chart is the whole of an OCI artifact")
    if not name:
        url, _, name = url.rpartition("/")
    pin = {"digest" if version.startswith("sha256:") else "version": "" if version == "HEAD" else version}
    return {"repo": url, "name": name, **pin, **login}


def _values_files(source: Fields, refs: Refs, application: Application, argo: ArgoInstallation) -> list[_File]:
    options, files = source.child("helm"), list[_File]()
    for text in options.texts("valueFiles"):
        head, _, rest = text.partition("/")
        ref = refs.get(head[1:]) if head.startswith("$") else None
        name = application.with_build_env(rest if ref else text, source, options, "valueFiles")
        if head.startswith("$") and ref is None and not head.lstrip("${").startswith("ARGOCD_"):
            options.lose("valueFiles", f"no source has the ref {head[1:]}")
        elif "://" in name or re.search(r"[*?\[]", name):
            options.lose("valueFiles", "a values file cannot be a URL or a glob")
        else:
            file: _File = (source_reference(ref, application, argo), name.lstrip("/")) if ref else (None, name)
            if file not in files:
                files.append(file)
    # The chart's defaults come first anyway.
    return files[1:] if files[:1] == [(None, "values.yaml")] and any(holder for holder, _ in files) else files


def _in_one_place(files: list[_File], options: Fields) -> tuple[Json | None, list[str]]:
    """Keeps the files that are in the same place as the last one, since an App has only one place for them."""
    holder = files[-1][0] if files else None
    if any(other != holder for other, _ in files):
        options.lose("valueFiles", "an App's values files are all in one Source, or all in the chart")
    return holder, [name.lstrip("/") for other, name in files if other == holder]


def _inline_values(source: Fields, application: Application, *, has_files: bool) -> Json:
    """Merges `values` or `valuesObject` with `parameters` into one map."""
    options = source.child("helm")
    text = options.text("values")
    # Argo CD does not merge the two.
    values = options.mapping("valuesObject") if "valuesObject" in options else _from_text(text, application)
    # helm applies every --set before any --set-string.
    for parameter in sorted(options.children("parameters"), key=lambda one: one.flag("forceString")):
        if isinstance(parameter.raw.get("value"), int | float):
            raise UnmappableError("helm.parameters", "a value is text; put it in quotes")
        name = application.constant(parameter.text("name"), "helm.parameters")
        written = application.with_build_env(parameter.text("value"), source, parameter, "value")
        value = _value(written, parameter, application)
        try:
            steps = parse_value_path(name)
        except ValueError as error:
            parameter.lose("name", str(error))
            continue
        first_index = next((place for place, step in enumerate(steps) if isinstance(step, int)), None)
        if has_files and first_index and look_up(values, [str(step) for step in steps[:first_index]]) is None:
            parameter.lose("name", "this would replace a list that a values file may have; write the whole list")
        values = placed(values, steps, value)
    return values


def _from_text(text: str, application: Application) -> Json:
    """Parses `helm.values`. Placeholders would break the YAML, so plain words stand in for them meanwhile."""
    if not application.is_templated(text):
        return _parsed(text)
    assert application.parameters is not None
    found: list[str] = []

    def stand_in(match: re.Match[str]) -> str:
        found.append(match[0])
        return f"gitopsdparameter{len(found) - 1}x"

    def restored(value: Any) -> Any:
        if isinstance(value, dict):
            return {restored(key): restored(item) for key, item in value.items()}
        if isinstance(value, list):
            return [restored(item) for item in value]
        return _STAND_IN.sub(lambda match: found[int(match[1])], value) if isinstance(value, str) else value

    marked = PLACEHOLDER.sub(stand_in, text)
    values = _parsed(marked)
    # Argo CD parses the text with the parameters in it, so they may be numbers, switches or whole blocks.
    for index, placeholder in enumerate(found):
        cases = application.parameters.possible_values(placeholder, any_path="name")
        for case in {"1", "true"} if cases is None else cases - {"{{"}:
            if _shape(_parsed(marked.replace(f"gitopsdparameter{index}x", case))) != _shape(values):
                raise UnmappableError("helm.values", f"{placeholder} may be other than text, and in an AppSet is text")
    return dict(restored(values))


def _shape(value: Any) -> Any:
    """Returns the value with each scalar replaced by its type."""
    if isinstance(value, dict):
        return {key: _shape(item) for key, item in value.items()}
    return [_shape(item) for item in value] if isinstance(value, list) else type(value)


def _parsed(text: str) -> Json:
    try:
        documents = [document.value for document in read_documents(text.encode(errors="replace"))]
    except YamlError as error:
        raise UnmappableError("helm.values", f"line {error.line}: {error.message}") from None
    if len(documents) > 1 or not all(isinstance(document, dict) for document in documents):
        raise UnmappableError("helm.values", "expected one map")
    return documents[0] if documents else {}


def _value(text: str, parameter: Fields, application: Application) -> Any:
    """Reads a parameter's value as `helm --set` does, once Argo CD has escaped the commas outside {a,b}."""
    if application.parameters is not None and application.is_templated(text):
        cases = application.parameters.possible_values(text, any_path="name")
        if cases is None:
            cases = {PLACEHOLDER.sub(sample, text) for sample in ("1", "true")}
        if any(_value_of(case, parameter) != case for case in cases):
            raise UnmappableError("helm.parameters", "a parameter may be other than text, and in an AppSet is text")
        return text
    return _value_of(text, parameter)


def _value_of(text: str, parameter: Fields) -> Any:
    if text.startswith("{") and text.endswith("}"):
        return [_scalar(item, parameter) for item in re.split(r"(?<!\\),", text[1:-1])]
    return _scalar(text, parameter)


def _scalar(escaped: str, parameter: Fields) -> Any:
    text = re.sub(r"\\(.)", r"\1", escaped, flags=re.DOTALL)
    if parameter.flag("forceString"):
        return text
    if not re.fullmatch(r"[-+][0-9]{1,19}|[1-9][0-9]{0,18}", text) or abs(int(text)) >= 2**63:
        return _WORDS.get(text.lower(), text)
    if abs(int(text)) < _PRINTED_AS_FLOAT:
        return int(text)
    parameter.lose("value", "helm would print so large a number as a float, so it is text here; check the result")
    return text
