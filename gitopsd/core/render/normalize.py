"""Turns a manifest as people write or save it into one that the server applies predictably."""

import base64
from typing import Any

from gitopsd.core.fields.diff import SERVER_METADATA
from gitopsd.core.objects.identity import CRD, SECRET, Json, dig, group_kind_of

_SAVED_ANNOTATIONS = ("kubectl.kubernetes.io/last-applied-configuration", "deployment.kubernetes.io/revision")
_FREE_FORM: Json = {"x-kubernetes-preserve-unknown-fields": True, "nullable": True}
"""Stands for the schema of a value that may hold anything, null included."""
_FREE_FORM_IN_A_CRD = ("default", "example", "enum")


def clean(body: Json, *, keep_status: bool) -> None:
    """Removes the server's metadata, stale annotations and the status, and folds a Secret's `stringData` into `data`.

    It changes `body` in place. Raises ValueError with a message that quotes no value.
    """
    given = {key: value for key, value in body["metadata"].items() if key not in SERVER_METADATA}
    metadata = without_nulls(given, None)
    body["metadata"] = metadata
    if annotations := metadata.get("annotations"):
        for key in _SAVED_ANNOTATIONS:
            annotations.pop(key, None)
    if not metadata.get("annotations"):
        metadata.pop("annotations", None)
    if not keep_status:
        body.pop("status", None)
    if group_kind_of(body) == SECRET:
        _fold_string_data(body)


def _fold_string_data(secret: Json) -> None:
    """Moves `stringData` into `data`.

    The server records `stringData` as ours but stores `data`, so a key that left Git would stay for ever.
    """
    sections = {name: secret.pop(name, None) or {} for name in ("data", "stringData")}
    data = {}
    for name, section in sections.items():
        if not isinstance(section, dict):
            raise ValueError(f".{name} must be a map")
        for key, value in section.items():
            if value is None:
                value = ""
            if not isinstance(value, str):
                raise ValueError(f".{name}.{key} must be a string; put the value in quotes")
            data[key] = base64.b64encode(value.encode() if name == "stringData" else _decoded(key, value)).decode()
    if data:
        secret["data"] = data


def _decoded(key: str, text: str) -> bytes:
    try:
        return base64.b64decode("".join(text.split()), validate=True)
    except ValueError:
        raise ValueError(f".data.{key} is not base64; use stringData for plain text") from None


def schema_in(definition: Json, api_version: str) -> Json | None:
    """Returns the schema that a CRD gives for this version."""
    version = api_version.rpartition("/")[2]
    for served in dig(definition, "spec", "versions") or ():
        if dig(served, "name") == version:
            schema = dig(served, "schema", "openAPIV3Schema")
            return schema if isinstance(schema, dict) else None
    return None


def drop_forbidden_nulls(body: Json, schema: Json | None) -> Json:
    """Returns the object without the nulls that its schema does not allow.

    With no schema the kind is taken as built in, and then only a CRD's own defaults, examples and enums may hold null.
    """
    kept: Json = without_nulls(body, schema, _FREE_FORM_IN_A_CRD if group_kind_of(body) == CRD else ())
    return kept


def without_nulls(value: Any, schema: Json | None, free_form: tuple[str, ...] = ()) -> Any:
    """Drops the null fields that are not nullable. Values under the keys in `free_form` stay as they are."""
    if schema is _FREE_FORM:
        return value
    if isinstance(value, list):
        return [without_nulls(item, _below(schema, "items"), free_form) for item in value]
    if not isinstance(value, dict):
        return value
    kept = {}
    for key, inner in value.items():
        below = _FREE_FORM if key in free_form and inner is not None else _field_schema(schema, key)
        if inner is not None or (below or {}).get("nullable"):
            kept[key] = without_nulls(inner, below, free_form)
    return kept


def _field_schema(schema: Json | None, key: str) -> Json | None:
    declared = dig(schema, "properties", key)
    return declared if isinstance(declared, dict) else _below(schema, "additionalProperties")


def _below(schema: Json | None, name: str) -> Json | None:
    below = dig(schema, name)
    if isinstance(below, dict):
        return below
    return _FREE_FORM if below is True or dig(schema, "x-kubernetes-preserve-unknown-fields") else None


def has_null(value: Any) -> bool:
    if isinstance(value, dict | list):
        return any(map(has_null, value.values() if isinstance(value, dict) else value))
    return value is None
