"""Maps an Application's sources to the fields that say what its Apps build: a directory, a kustomization or a chart."""

import posixpath
import re

from gitopsd.config.input_object import Fields, UnmappableError
from gitopsd.core.objects.identity import Json, dig
from gitopsd.importers.argocd.mapping.application import Application
from gitopsd.importers.argocd.mapping.helm import Refs, chart_fields
from gitopsd.importers.argocd.mapping.installation import ArgoInstallation, source_reference

_ALTERNATIVES = re.compile(r"(?<!\\)\{([^{}]*)\}")
_MOST_GLOBS = 1000

_IMAGE = re.compile(r"(?:(?P<old>[^=]+)=)?(?P<name>[^@]+?)(?::(?P<tag>[^:/@]*))?(?:@(?P<digest>.+))?")
_TARGET = ("group", "version", "kind", "namespace", "name", "labelSelector", "annotationSelector")


def builds(application: Application, argo: ArgoInstallation) -> list[Json]:
    """Returns those fields for each App that the sources need."""
    if "sourceHydrator" in application.spec:
        raise UnmappableError("spec.sourceHydrator", "gitopsd does not write to Git")
    sources = application.spec.children("sources")
    if sources:
        application.spec.pass_over("source")
    sources = sources or [application.spec.child("source")]
    refs = {source.text("ref"): source for source in sources if source.text("ref")}
    found = []
    for index, source in enumerate(sources):
        source.pass_over("name")
        if source.text("ref") and not (source.text("path") or source.text("chart")):
            source.skip("repoURL", "targetRevision")
            continue
        try:
            found.append(_build(source, refs, application, argo))
        except UnmappableError as error:
            where = f"sources[{index}]" if application.spec.raw.get("sources") else "source"
            raise error.below(f"{application.at}.{where}") from None
    if not found:
        raise UnmappableError("spec.sources", "none has a path or a chart")
    if len(found) != 2:
        return found
    joined = _joined(found[0], found[1], application) or _joined(found[1], found[0], application)
    return [joined] if joined else found


def _build(source: Fields, refs: Refs, application: Application, argo: ArgoInstallation) -> Json:
    if "plugin" in source:
        raise UnmappableError("plugin", "gitopsd runs no plugins")
    if source.text("chart") or "helm" in source:
        return chart_fields(source, refs, application, argo)
    build: Json = {"sourceRef": source_reference(source, application, argo), "path": source.text("path", ".")}
    fetching = {"allowRemote": ["*"], "enableHelm": argo.enables_helm}
    if "kustomize" in source:
        build |= _overlay_fields(source, application)
        return build | {"kustomize": build["kustomize"] | fetching}
    # A kustomization or a chart at the path is found by both tools, and pays no heed to `directory`.
    kustomize = None if "directory" in source else fetching
    return build | {"directory": _directory(source, application), "kustomize": kustomize}


def _directory(source: Fields, application: Application) -> Json:
    directory = source.child("directory")
    if any(directory.child("jsonnet").raw.values()):
        directory.lose("jsonnet", "gitopsd does not evaluate Jsonnet")
    if directory.flag("disableExtensionFilter"):
        directory.lose("disableExtensionFilter", "only .yaml, .yml and .json files are read")
    globs = {}
    for key in ("include", "exclude"):
        globs[key] = _globs(application.constant(directory.text(key), f"directory.{key}"))
    return {"recurse": directory.flag("recurse"), **globs}


def _globs(pattern: str) -> list[str]:
    """Expands {a,b} and rewrites backslash escapes, since our globs have neither."""
    pending, done = [pattern], list[str]()
    while pending:
        if len(pending) + len(done) > _MOST_GLOBS:
            raise UnmappableError("directory", f"a glob has more than {_MOST_GLOBS} alternatives")
        text = pending.pop(0)
        if match := _ALTERNATIVES.search(text):
            pending += [text[: match.start()] + choice + text[match.end() :] for choice in match[1].split(",")]
        elif text.strip():
            done.append(re.sub(r"\\(.)", lambda m: f"[{m[1]}]" if m[1] in "*?" else m[1], text))
    return list(dict.fromkeys(done))


def _joined(chart: Json, plain: Json, application: Application) -> Json | None:
    """Joins a chart and a directory into one App if that is possible, so that waves and hooks span both."""
    if not dig(chart, "helm", "chart", "repo") or "directory" not in plain or application.is_templated(plain["path"]):
        return None
    files = chart["helm"]["valuesFiles"]
    if files and chart.get("sourceRef") != plain["sourceRef"]:
        return None
    start = posixpath.join("/", plain["path"])
    return plain | {"helm": chart["helm"] | {"valuesFiles": [posixpath.relpath(f"/{name}", start) for name in files]}}


def _overlay_fields(source: Fields, application: Application) -> Json:
    """Maps what Argo CD does to a kustomization with `kustomize edit`."""
    options = source.child("kustomize")

    def with_env(text: object, key: str) -> str:
        return application.with_build_env(str(text), source, options, key)

    def expanded(key: str) -> Json:
        return {name: with_env(text, key) for name, text in options.mapping(key).items()}

    # These only keep Argo CD's build from failing on a key that the kustomization has too.
    options.pass_over("forceCommonLabels", "forceCommonAnnotations")
    in_selectors, in_templates = not options.flag("labelWithoutSelector"), options.flag("labelIncludeTemplates")
    labels = {"pairs": expanded("commonLabels"), "includeSelectors": in_selectors, "includeTemplates": in_templates}
    annotations = (expanded if options.flag("commonAnnotationsEnvsubst") else options.mapping)("commonAnnotations")
    components = options.texts("components")
    if options.flag("ignoreMissingComponents") and components:
        options.lose("ignoreMissingComponents", "a missing component fails the build")
    images = [_image(with_env(text, "images"), options) for text in options.texts("images")]
    return {
        **options.pick("namePrefix", "nameSuffix"),
        "targetNamespace": options.text("namespace"),
        "images": list({image["name"]: image for image in images if image}.values()),
        "patches": [patch for entry in options.children("patches") if (patch := _patch(entry))],
        "components": components,
        "kustomize": {
            "labels": [labels] if labels["pairs"] else [],
            "commonAnnotations": annotations,
            "replicas": [entry.pick("name", "count") for entry in options.children("replicas")],
        },
    }


def _image(text: str, options: Fields) -> Json | None:
    """Reads [old=]name[:tag][@digest]."""
    match = _IMAGE.fullmatch(text)
    if match is None or "*" in match.groups():
        options.lose("images", "write each like old=name:tag; `*`, for a part of the kustomization's own, is not known")
        return None
    names = {"name": match["old"] or match["name"], "newName": match["name"] if match["old"] else None}
    return names | {"newTag": match["tag"], "digest": match["digest"]}


def _patch(entry: Fields) -> Json | None:
    target = entry.child("target").pick(*_TARGET)
    if any(entry.mapping("options").values()):
        entry.lose("options")
    if entry.text("path"):
        entry.lose("path", "an App's patch is text; paste the file in, or name it in the kustomization")
        return None
    return {"patch": entry.text("patch"), "target": target}
