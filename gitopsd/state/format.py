"""The name, the label and the format version that every stored object has."""

import hashlib
from functools import lru_cache

from gitopsd.core.errors import StateError
from gitopsd.core.objects.identity import Json, Key
from gitopsd.core.reason import Reason

VERSION = 1
ROLE_LABEL = "gitopsd.dev/state"


@lru_cache(maxsize=256)
def stored_name(prefix: str, key: Key) -> str:
    return f"gitopsd-{prefix}-{key.name}-{hashlib.sha256(str(key).encode()).hexdigest()[:10]}"


def stored_object(kind: str, namespace: str, name: str, role: str, **content: Json) -> Json:
    metadata = {"namespace": namespace, "name": name, "labels": {ROLE_LABEL: role}}
    return {"apiVersion": "v1", "kind": kind, "metadata": metadata, **content}


def check_version(text: str | None, stored: Json) -> None:
    """Raises StateError for a newer format, and ValueError for damage."""
    if int(text or "") > VERSION:
        where = f"{stored['kind']} {stored['metadata']['namespace']}/{stored['metadata']['name']}"
        raise StateError(
            f"{where} is in format {text} and is left untouched; upgrade gitopsd, which reads up to {VERSION}",
            reason=Reason.NEWER_STATE_FORMAT,
        )
