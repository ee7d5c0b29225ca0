"""The identity of one gitopsd installation, and the key of its digests."""

import base64
import contextlib
import hashlib
import secrets
from dataclasses import dataclass, field, replace
from functools import cached_property

from gitopsd.core.errors import StateError
from gitopsd.core.objects.digest import Digester
from gitopsd.core.objects.identity import Json
from gitopsd.core.objects.resource import CONFIG_MAPS, NAMESPACES, SECRETS
from gitopsd.kube.client import Guard
from gitopsd.kube.cluster_client import ClusterClient
from gitopsd.kube.errors import ApiError
from gitopsd.state.format import ROLE_LABEL, VERSION, check_version, is_news, role_of, stored_object

NAME = "gitopsd-installation"
_KEY_SIZE = 32


@dataclass(frozen=True)
class Installation:
    id: str
    cluster: str
    """It is the UID of kube-system, or "" where we may not read it."""
    key: bytes = field(repr=False)

    @cached_property
    def key_id(self) -> str:
        """Tells keys apart, and gives nothing of them away."""
        return Digester(self.key)("key")[:12]


def open_installation(home: ClusterClient, namespace: str, *, create: bool) -> Installation:
    """Reads the installation's Secret, or makes a new one, which is stored only with `create`.

    Losing the Secret disowns no object: the id derives from the cluster and the namespace, and one that came with a
    restore from another cluster is also in the inventories.
    """
    cluster = cluster_uid(home)
    fresh = Installation(
        hashlib.sha256(f"{cluster}/{namespace}".encode()).hexdigest()[:16], cluster, secrets.token_bytes(_KEY_SIZE)
    )
    for _ in range(3):
        stored = home.reader.get(SECRETS, namespace, NAME)
        if stored is not None and (known := _decode(stored, cluster)):
            return known
        fresh = replace(fresh, id=_id_in_inventories(home, namespace) or fresh.id)
        if not create or _try_to_store(home, namespace, fresh, stored):
            return fresh
    raise StateError(f"cannot store the Secret {namespace}/{NAME}")


class InstallationKeeper:
    """Keeps the Secret as a running daemon knows it."""

    def __init__(self, namespace: str, installation: Installation, guard: Guard | None) -> None:
        self._namespace, self._installation, self._guard = namespace, installation, guard
        self._overwritten: set[Installation] = set()
        """Each is overwritten once, so that two daemons with different keys do not take turns for ever."""

    def check(self, home: ClusterClient, seen: Guard | None) -> str:
        """Takes what the watch shows. If the Secret had to be stored again, returns what had happened to it."""
        if seen is not None and not is_news(seen, self._guard):
            return ""
        for _ in range(3):
            stored = home.reader.get(SECRETS, self._namespace, NAME)
            try:
                found = _decode(stored, self._installation.cluster) if stored else None
            except StateError:
                return ""  # A newer version has written it.
            if stored and role_of(stored) and (found == self._installation or found in self._overwritten):
                self._guard = Guard.of(stored)
                return ""
            if _try_to_store(home, self._namespace, self._installation, stored):
                if found is None or found == self._installation:
                    return f"the installation's Secret was {'damaged' if stored else 'deleted'}"
                self._overwritten.add(found)
                return "the installation's Secret was replaced"
        raise StateError(f"cannot store the Secret {self._namespace}/{NAME}")


def _id_in_inventories(home: ClusterClient, namespace: str) -> str:
    """An inventory that was copied from another namespace is another installation's, and does not count."""
    for head in home.reader.items(CONFIG_MAPS, namespace, f"{ROLE_LABEL}=inventory"):
        written_in, _, found = (head.get("data") or {}).get("installation", "").partition("/")
        if written_in == namespace and found.isalnum():
            return str(found)
    return ""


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


def _try_to_store(home: ClusterClient, namespace: str, installation: Installation, damaged: Json | None) -> bool:
    """Returns False if the Secret is to be read again first."""
    values = {"format": b"%d" % VERSION, "id": installation.id.encode(), "key": installation.key}
    data = {name: base64.b64encode(value).decode() for name, value in values.items()}
    secret = stored_object("Secret", namespace, NAME, "installation", data=data)
    try:
        if damaged is None:
            home.writer.create(SECRETS, secret)
        else:
            home.writer.merge(SECRETS, secret, Guard.of(damaged))
    except ApiError as error:
        if error.api_status.lacks_namespace(namespace):
            create_namespace(home, namespace)
        elif error.status not in (404, 409):
            raise
        return False
    return True


def create_namespace(home: ClusterClient, name: str) -> None:
    try:
        home.writer.create(NAMESPACES, {"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": name}})
    except ApiError as error:
        if error.status != 409:
            raise
