"""The CustomResourceDefinitions, made from the same models that check files."""

import sys
from pathlib import Path
from typing import Any

from gitopsd.config.schema import API_VERSION, MODELS
from gitopsd.core.objects.identity import Json
from gitopsd.core.objects.resource import Resource
from gitopsd.core.syntax.yaml.writer import write_documents

_GROUP, _VERSION = API_VERSION.split("/")
_HEADER = "# Generated from gitopsd/core/spec by `make crds`. Do not edit.\n"
_ANYTHING = {"x-kubernetes-preserve-unknown-fields": True}
_KEPT = ("type", "enum", "pattern", "minimum", "maximum", "minLength", "maxLength", "minItems", "maxItems", "required")
_ABOUT = {
    "Source": ("gsrc", "A Git repository, and the ref to follow in it."),
    "App": ("gapp", "Objects to build from a Source or a chart, and to keep as they are declared."),
    "AppSet": ("gappset", "Generates Apps from a template, one for each set of parameters."),
    "Notifier": ("gnotifier", "Where to tell of what happens to Apps."),
}
_READY = '.status.conditions[?(@.type=="Ready")]'
# No column shows a URL, which may hold a token.
_COLUMNS = {
    "Source": [("Revision", ".status.revision", 1)],
    "App": [
        ("Health", ".status.health", 0),
        ("Source", ".spec.sourceRef.name", 1),
        ("Revision", ".status.revision", 1),
    ],
    "Notifier": [("Type", ".spec.type", 0)],
}
_TEXT = {"type": "string"}
_GENERATION = {"type": "integer", "format": "int64"}
_STATUS = {
    "type": "object",
    "description": "What gitopsd last found. It follows the kstatus conventions.",
    # This default makes a new resource read as in progress, and not as one that needs no status.
    "default": {"observedGeneration": -1},
    "properties": {
        "observedGeneration": {**_GENERATION, "description": "The generation that this status is about."},
        "revision": {**_TEXT, "description": "The commit that a Source or an App stands at."},
        "health": {**_TEXT, "description": "The worst health among an App's objects."},
        "conditions": {
            "type": "array",
            "description": "Ready, and while they hold, Reconciling or Stalled.",
            "x-kubernetes-list-type": "map",
            "x-kubernetes-list-map-keys": ["type"],
            "items": {
                "type": "object",
                "required": ["type", "status"],
                "properties": {
                    **dict.fromkeys(("type", "status", "reason", "message"), _TEXT),
                    "observedGeneration": _GENERATION,
                    "lastTransitionTime": {**_TEXT, "format": "date-time"},
                },
            },
        },
    },
}


def resource_of(kind: str) -> Resource:
    return Resource(API_VERSION, kind, f"{kind.lower()}s", namespaced=True, has_status=True)


def definition_name(kind: str) -> str:
    return f"{resource_of(kind).plural}.{_GROUP}"


def definition_files() -> dict[str, str]:
    """Returns the text of each file in config/crds, by its name."""
    files = {f"{resource_of(kind).plural}.yaml": _definition(kind) for kind in sorted(MODELS)}
    index = {"apiVersion": "kustomize.config.k8s.io/v1beta1", "kind": "Kustomization", "resources": list(files)}
    return {name: _HEADER + write_documents([body]) for name, body in {**files, "kustomization.yaml": index}.items()}


def _definition(kind: str) -> Json:
    (short_name, about), whole = _ABOUT[kind], MODELS[kind].model_json_schema()
    spec = _structural(whole["properties"]["spec"], whole["$defs"], ())
    properties = {"apiVersion": _TEXT, "kind": _TEXT, "metadata": {"type": "object"}, "spec": spec, "status": _STATUS}
    schema = {"type": "object", "description": about, "required": ["spec"], "properties": properties}
    shown = [("Ready", f"{_READY}.status", 0), ("Reason", f"{_READY}.reason", 0), *_COLUMNS.get(kind, ())]
    columns = [
        {"name": name, "type": "string", "jsonPath": path} | ({"priority": priority} if priority else {})
        for name, path, priority in shown
    ]
    columns += [
        {"name": "Age", "type": "date", "jsonPath": ".metadata.creationTimestamp"},
        {"name": "Message", "type": "string", "jsonPath": f"{_READY}.message"},
    ]
    version = {"name": _VERSION, "served": True, "storage": True, "subresources": {"status": {}}}
    names = {"kind": kind, "plural": resource_of(kind).plural, "shortNames": [short_name], "categories": ["gitopsd"]}
    return {
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": {"name": definition_name(kind)},
        "spec": {
            "group": _GROUP,
            "scope": "Namespaced",
            "names": names,
            "versions": [{**version, "additionalPrinterColumns": columns, "schema": {"openAPIV3Schema": schema}}],
        },
    }


def _structural(schema: Json, models: Json, within: tuple[str, ...]) -> Json:
    """Makes a structural schema. A choice of types and a model inside itself are left for the daemon to check."""
    if name := schema.get("$ref", "").rpartition("/")[2]:
        if name in within:
            found = {"type": "object", **_ANYTHING}
        else:
            found = _structural(models[name], models, (*within, name))
    elif choices := [choice for choice in schema.get("anyOf", ()) if choice.get("type") != "null"]:
        found = _structural(choices[0], models, within) if len(choices) == 1 else dict(_ANYTHING)
    else:
        found = {key: schema[key] for key in _KEPT if key in schema}
        if "const" in schema:
            found["enum"] = [schema["const"]]
        if "items" in schema:
            found["items"] = _structural(schema["items"], models, within)
        others = schema.get("additionalProperties")
        if "properties" in schema:
            found["properties"] = {key: _structural(one, models, within) for key, one in schema["properties"].items()}
        elif isinstance(others, dict) and others:
            found["additionalProperties"] = _structural(others, models, within)
        elif found.get("type", "object") == "object":
            found |= _ANYTHING
    description = " ".join(f"{schema.get('description', '')} {_default(schema.get('default'))}".split())
    return found | {"description": description} if description else found


def _default(value: Any) -> str:
    """Describes a default in words. If the server filled it in, a field that was left out would look set."""
    if isinstance(value, bool | int):
        return f"Default: {str(value).lower()}."
    if isinstance(value, list) and all(isinstance(item, str) for item in value):
        value = ", ".join(value)
    return f"Default: `{value}`." if value and isinstance(value, str) else ""


if __name__ == "__main__":
    for file_name, text in definition_files().items():
        Path(sys.argv[1], file_name).write_text(text, encoding="utf-8")
