"""Decides which YAML documents are meant as Kubernetes objects, and checks that each of those can be identified."""

import re
from collections.abc import Iterator
from difflib import get_close_matches
from typing import Any

from gitopsd.build.tree import limit_exceeded
from gitopsd.core.errors import BuildError
from gitopsd.core.limits import MAX_OBJECT_BYTES, MAX_OBJECT_VALUES, format_size
from gitopsd.core.objects.hooks import is_hook
from gitopsd.core.objects.identity import Json, group_of
from gitopsd.core.render.manifest import Manifest
from gitopsd.core.syntax.yaml.tally import size_of

_HEADER = frozenset({"apiversion", "kind", "metadata"})
_PAYLOAD = frozenset({"spec", "data", "stringdata", "binarydata", "items", "subjects", "roleref", "webhooks"})
_KUBERNETES_VERSION = re.compile(r"(?:\S+/)?v[0-9]\w*")
_HEADER_IN_TEXT = re.compile(r"api_?version|\bkind\s*[:=]", re.IGNORECASE)

_API_VERSION = re.compile(r"(?:[A-Za-z0-9][-A-Za-z0-9.]*/)?[A-Za-z0-9][-A-Za-z0-9.]*")
_KIND = re.compile(r"[A-Za-z][-A-Za-z0-9]*")
# What the API server allows in the name of any kind: one segment of a URL's path.
_NAME = re.compile(r"(?!\.\.?\Z)(?!\s)[^/%\x00-\x1f\x7f]+(?<!\s)")
_NAMESPACE = re.compile(r"[a-z0-9](?:[-a-z0-9]{0,61}[a-z0-9])?")


def resembles_manifest(value: Any) -> bool:
    """Returns whether a document was probably meant as a manifest, even if it is damaged.

    It errs towards yes, because skipping a damaged manifest would get its object pruned.
    """
    if isinstance(value, str):
        return _HEADER_IN_TEXT.search(value) is not None
    if isinstance(value, list):
        return any(isinstance(item, dict) and len(_HEADER & _loosely(item).keys()) > 1 for item in value)
    if not isinstance(value, dict) or not value:
        return False
    fields = _loosely(value)
    header, payload = _HEADER & fields.keys(), _PAYLOAD & fields.keys()
    if len(header) + bool(payload) > 1 or len(header) + len(payload) == len(fields):
        return True
    if _KUBERNETES_VERSION.fullmatch(str(fields.get("apiversion"))):
        return True
    # A stray first line can leave a whole object nested under one key.
    inner = next(iter(value.values()))
    return len(value) == 1 and isinstance(inner, dict) and inner.keys() >= {"apiVersion", "kind", "metadata"}


def _loosely(value: Json) -> Json:
    """Returns the map with its keys in lower case and without punctuation, so that near misses match."""
    return {re.sub(r"[\W_]", "", key.lower()): item for key, item in value.items()}


def is_list(value: Any) -> bool:
    return isinstance(value, dict) and "items" in value and str(value.get("kind")).endswith("List")


def objects_in(value: Any, where: str) -> Iterator[tuple[Json, str]]:
    """Yields the document itself, or a List's items, each with its place for messages."""
    if not isinstance(value, dict):
        hint = "; separate objects with --- or put them in a List" if isinstance(value, list) else ""
        raise BuildError(f"{where}: expected a Kubernetes object, but found {_type_name(value)}{hint}")
    if not is_list(value):
        yield value, where
        return
    if not isinstance(value["items"], (list, type(None))):
        raise BuildError(f"{where}: items must be a list, not {_type_name(value['items'])}")
    for index, item in enumerate(value["items"] or ()):
        # The API server leaves the type out of a typed list's items.
        if isinstance(item, dict) and value["kind"] != "List" and not item.keys() & {"apiVersion", "kind"}:
            item = {"apiVersion": value.get("apiVersion"), "kind": value["kind"].removesuffix("List"), **item}
        yield from objects_in(item, f"{where}: items[{index}]")


def manifests_in(value: Any, origin: str) -> Iterator[Manifest]:
    """Yields the checked objects of one document. A hook with only a generateName takes that as its name."""
    for body, where in objects_in(value, origin):
        if is_hook(body) and body["metadata"].get("generateName"):
            body["metadata"].setdefault("name", body["metadata"]["generateName"])
        check_object(body, where, variables_pending=True)
        check_size(body, where)
        yield Manifest(body, origin)


def check_size(body: Json, where: str) -> None:
    values, characters = size_of(body)
    if characters > MAX_OBJECT_BYTES:
        raise limit_exceeded(f"{where}: the object is larger than the limit of {format_size(MAX_OBJECT_BYTES)}")
    if values > MAX_OBJECT_VALUES:
        raise limit_exceeded(f"{where}: the object has more than the limit of {MAX_OBJECT_VALUES:,} keys and values")


def check_header(body: Json, where: str) -> None:
    """Checks that apiVersion, kind and metadata.name are present, whatever their values."""
    for field in ("apiVersion", "kind"):
        _require(body, field, field, where)
    if group_of(str(body["apiVersion"])) == "kustomize.config.k8s.io":
        raise BuildError(f"{where}: this is a kustomization; name its file kustomization.yaml and use its directory")
    _require(body, "metadata", "metadata", where)
    metadata = body["metadata"]
    if not isinstance(metadata, dict):
        raise BuildError(f"{where}: metadata must be a map, not {_type_name(metadata)}")
    if "generateName" in metadata and "name" not in metadata:
        raise BuildError(
            f"{where}: metadata.name is missing; generateName cannot identify an object, and is only for hooks"
        )
    _require(metadata, "name", "metadata.name", where)


def check_object(body: Json, where: str, *, variables_pending: bool = False) -> None:
    """Checks that the object's identity is valid, and that its labels and annotations are maps.

    With `variables_pending`, text that holds a variable is accepted, to be checked after substitution.
    """

    def check_text(value: Any, pattern: re.Pattern[str], field: str, rule: str, where: str) -> None:
        if not isinstance(value, str):
            hint = "" if isinstance(value, (dict, list)) else "; put it in quotes"
            raise BuildError(f"{where}: {field} must be text, not {_type_name(value)}{hint}")
        if not pattern.fullmatch(value) and not (variables_pending and "${" in value):
            hint = "; its variable was not substituted (see postBuild)" if "${" in value else ""
            raise BuildError(f"{where}: {field} must be {rule}{hint}")

    check_header(body, where)
    metadata = body["metadata"]
    check_text(body["apiVersion"], _API_VERSION, "apiVersion", "like v1 or apps/v1", where)
    check_text(body["kind"], _KIND, "kind", "one word, like Deployment", where)
    check_text(metadata["name"], _NAME, "metadata.name", "free of /, %, control characters and outer spaces", where)
    where = f"{where}: {body['kind']}/{metadata['name']}"
    if metadata.get("namespace") not in (None, ""):
        rule = "at most 63 lower-case letters, digits and inner dashes"
        check_text(metadata["namespace"], _NAMESPACE, "metadata.namespace", rule, where)
    for field in ("labels", "annotations"):
        if not isinstance(metadata.get(field), (dict, type(None))):
            raise BuildError(f"{where}: metadata.{field} must be a map, not {_type_name(metadata[field])}")


def _require(parent: Json, key: str, field: str, where: str) -> None:
    if parent.get(key) not in (None, ""):
        return
    if key in parent:
        raise BuildError(f"{where}: {field} is empty")
    spellings = {other.lower(): other for other in parent if other not in ("namespace", "data")}
    near = get_close_matches(key.lower(), spellings, n=1, cutoff=0.75)
    raise BuildError(f"{where}: {field} is missing" + (f"; is {spellings[near[0]]!r} a typo?" if near else ""))


def _type_name(value: Any) -> str:
    names = {dict: "a map", list: "a list", str: "text", bool: "a boolean", type(None): "null"}
    return names.get(type(value), "a number")
