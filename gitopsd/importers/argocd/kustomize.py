"""What Argo CD does to a kustomization with `kustomize edit`, as overlay fields."""

import re

from gitopsd.core.objects.identity import Json
from gitopsd.importers.argocd.subject import Subject
from gitopsd.importers.fields import Fields

_IMAGE = re.compile(r"(?:(?P<old>[^=]+)=)?(?P<name>[^@]+?)(?::(?P<tag>[^:/@]*))?(?:@(?P<digest>.+))?")
_TARGET = ("group", "version", "kind", "namespace", "name", "labelSelector", "annotationSelector")


def overlay_fields(source: Fields, subject: Subject) -> Json:
    options = source.child("kustomize")

    def expanded(key: str) -> Json:
        return {
            name: subject.substituted(str(text), source, options, key) for name, text in options.mapping(key).items()
        }

    # Without them, a key that the kustomization has too fails Argo CD's build.
    options.pass_over("forceCommonLabels", "forceCommonAnnotations")
    in_selectors, in_templates = not options.flag("labelWithoutSelector"), options.flag("labelIncludeTemplates")
    labels = {"pairs": expanded("commonLabels"), "includeSelectors": in_selectors, "includeTemplates": in_templates}
    annotations = (expanded if options.flag("commonAnnotationsEnvsubst") else options.mapping)("commonAnnotations")
    components = options.texts("components")
    if options.flag("ignoreMissingComponents") and components:
        options.lose("ignoreMissingComponents", "a missing component fails the build")
    images = [_image(subject.substituted(text, source, options, "images"), options) for text in options.texts("images")]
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
    new_name = match["name"] if match["old"] else None
    return {
        "name": match["old"] or match["name"],
        "newName": new_name,
        "newTag": match["tag"],
        "digest": match["digest"],
    }


def _patch(entry: Fields) -> Json | None:
    target = entry.child("target").pick(*_TARGET)
    if any(entry.mapping("options").values()):
        entry.lose("options")
    if entry.text("path"):
        entry.lose("path", "an App's patch is text; paste the file in, or name it in the kustomization")
        return None
    return {"patch": entry.text("patch"), "target": target}
