"""The name, the label and the format version that every stored object has."""

import hashlib
from collections.abc import Callable
from functools import lru_cache

from gitopsd.core.errors import StateError
from gitopsd.core.objects.identity import Json, Key
from gitopsd.core.objects.resource import Resource
from gitopsd.core.reason import Reason
from gitopsd.kube.client import Guard

VERSION = 1
"""The format of every stored object but the inventory."""
INVENTORY_VERSION = 2
"""Format 2 only adds fields, but a reader of format 1 would take a held write for a held deletion, for example."""
ROLE_LABEL = "gitopsd.dev/state"

Restored = Callable[[Resource, str, str], None]
"""Is told the kind and name of an object that was stored again from memory, and what had happened to it."""


@lru_cache(maxsize=256)
def stored_name(prefix: str, key: Key) -> str:
    return f"gitopsd-{prefix}-{key.name}-{hashlib.sha256(str(key).encode()).hexdigest()[:10]}"


def stored_object(kind: str, namespace: str, name: str, role: str, **content: Json) -> Json:
    metadata = {"namespace": namespace, "name": name, "labels": {ROLE_LABEL: role}}
    return {"apiVersion": "v1", "kind": kind, "metadata": metadata, **content}


def role_of(stored: Json) -> str:
    return str((stored["metadata"].get("labels") or {}).get(ROLE_LABEL, ""))


def is_news(seen: Guard | None, known: Guard | None) -> bool:
    """Whether a watch shows something other than what we last read or wrote. It may lag behind our own writes."""
    if seen is None or known is None or seen.uid != known.uid:
        return seen != known
    # Versions are numbers, of which the longer one is the greater.
    return (len(seen.resource_version), seen.resource_version) > (len(known.resource_version), known.resource_version)


def check_version(text: str | None, stored: Json, newest: int = VERSION) -> None:
    """Raises StateError for a newer format, and ValueError for damage."""
    if int(text or "") > newest:
        where = f"{stored['kind']} {stored['metadata']['namespace']}/{stored['metadata']['name']}"
        raise StateError(
            f"{where} is in format {text} and is left untouched; upgrade gitopsd, which reads up to {newest}",
            reason=Reason.NEWER_STATE_FORMAT,
        )
