"""The identity of one gitopsd installation, and the key of its digests."""

import base64
import contextlib
import hashlib
import secrets
from dataclasses import dataclass, field

from gitopsd.core.errors import StateError
from gitopsd.core.objects.identity import Json
from gitopsd.core.objects.resource import NAMESPACES, SECRETS
from gitopsd.kube.client import Guard
from gitopsd.kube.cluster_client import ClusterClient
from gitopsd.kube.errors import ApiError
from gitopsd.state.format import VERSION, check_version, stored_object

_NAME = "gitopsd-installation"
_KEY_SIZE = 32


@dataclass(frozen=True)
class Installation:
    id: str
    cluster: str
    """It is the UID of kube-system, or "" where we may not read it."""
    key: bytes = field(repr=False)


def open_installation(home: ClusterClient, namespace: str, *, create: bool) -> Installation:
    """Reads the installation's Secret, or makes a new one, which is stored only with `create`.

    The id derives from the cluster and the namespace, so that losing the Secret does not disown any object.
    """
    cluster = cluster_uid(home)
    fresh = Installation(
        hashlib.sha256(f"{cluster}/{namespace}".encode()).hexdigest()[:16], cluster, secrets.token_bytes(_KEY_SIZE)
    )
    for _ in range(3):
        stored = home.reader.get(SECRETS, namespace, _NAME)
        if stored is not None and (known := _decode(stored, cluster)):
            return known
        if not create:
            return fresh
        try:
            _store(home, namespace, fresh, stored)
            return fresh
        except ApiError as error:
            if error.api_status.lacks_namespace(namespace):
                create_namespace(home, namespace)
            elif error.status != 409:
                raise
    raise StateError(f"cannot store the Secret {namespace}/{_NAME}")


def cluster_uid(home: ClusterClient) -> str:
    system = home.reader.get_if_allowed(NAMESPACES, "", "kube-system")
    return system["metadata"]["uid"] if system else ""


def _decode(stored: Json, cluster: str) -> Installation | None:
    """Returns None for a damaged Secret. Raises StateError for a newer format."""
    with contextlib.suppress(KeyError, ValueError):
        data = {name: base64.b64decode(value) for name, value in stored["data"].items()}
        check_version(data["format"].decode(), stored)
        if len(data["key"]) == _KEY_SIZE and data["id"].isalnum():
            return Installation(data["id"].decode(), cluster, data["key"])
    return None


def _store(home: ClusterClient, namespace: str, installation: Installation, damaged: Json | None) -> None:
    values = {"format": b"%d" % VERSION, "id": installation.id.encode(), "key": installation.key}
    data = {name: base64.b64encode(value).decode() for name, value in values.items()}
    secret = stored_object("Secret", namespace, _NAME, "installation", data=data)
    if damaged is None:
        home.writer.create(SECRETS, secret)
    else:
        home.writer.merge(SECRETS, secret, Guard.of(damaged))


def create_namespace(home: ClusterClient, name: str) -> None:
    try:
        home.writer.create(NAMESPACES, {"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": name}})
    except ApiError as error:
        if error.status != 409:
            raise
