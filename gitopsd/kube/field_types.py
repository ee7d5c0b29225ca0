"""The types of the fields of built-in kinds, for use without a cluster.

Each model of the kubernetes package has two small public tables with this information. Importing the models would cost
tens of megabytes for the life of the process, so the tables are read from the models' source text. A model is imported
only if its source is missing or has another shape.
"""

import ast
import re
from collections.abc import Iterable
from functools import cache
from importlib import import_module
from importlib.resources import files
from importlib.resources.abc import Traversable

_MODELS = "kubernetes.client.models"  # Imported on first use. The package itself loads no model.
_TABLE = re.compile(r"^    (openapi_types|attribute_map)\b[^=\n]*= (\{[^}]*\})", re.MULTILINE)
_CONTAINER = re.compile(r"(?:List\[|Dict\[str, )(.+)\]")
_SCALARS = {
    "str": "string",
    "bytes": "string",
    "datetime": "string",
    "int": "integer",
    "float": "number",
    "bool": "boolean",
}
# The models call these `object`, like the fields that take anything.
_INT_OR_STRING = frozenset({"port", "targetPort", "maxSurge", "maxUnavailable", "minAvailable"})


def field_type(api_version: str, kind: str, path: Iterable[str | int]) -> str | None:
    """Returns an OpenAPI type or `int-or-string`, or None for a field that is unknown or takes anything."""
    group, _, version = api_version.rpartition("/")
    # A version that the package no longer has is most like the stable one.
    names = (f"{group.partition('.')[0] or 'core'}{version}{kind}", f"{version}{kind}", f"v1{kind}")
    declared = next((name for name in names if name.lower() in _model_names()), "object")
    last = None
    for step in path:
        container = _CONTAINER.fullmatch(declared)
        declared = container[1] if container else fields_of(declared).get(str(step), "object")
        last = step
    if declared == "object":
        return "int-or-string" if last in _INT_OR_STRING else None
    return _SCALARS.get(declared, "array" if declared.startswith("List[") else "object")


def fields_of(model: str) -> dict[str, str]:
    """Maps a model's JSON field names to types in the package's notation, such as `int` or `List[V1Container]`."""
    return _read(model.lower()) if model.lower() in _model_names() else {}


@cache
def _read(model: str) -> dict[str, str]:
    try:
        source = _sources()[model].read_text(encoding="utf-8")
        tables = {name: ast.literal_eval(table) for name, table in _TABLE.findall(source)}
        types, json_names = tables["openapi_types"], tables["attribute_map"]
    except (OSError, KeyError, ValueError, SyntaxError):
        imported = getattr(import_module(_MODELS), _model_names()[model])
        types, json_names = imported.openapi_types, imported.attribute_map
    return {json_names[name]: declared for name, declared in types.items()}


@cache
def _model_names() -> dict[str, str]:
    return {name.lower(): name for name in import_module(_MODELS).__all__}


@cache
def _sources() -> dict[str, Traversable]:
    """Maps each model's lower-case name to its source file."""
    entries = files(_MODELS).iterdir()
    return {entry.name[:-3].replace("_", ""): entry for entry in entries if re.fullmatch(r"[a-z]\w+\.py", entry.name)}
