"""The secret values that the plan of one of Flux's resources must mask, although its own build would not find them.

A parent may have put them into the resource, or into a ConfigMap that it reads. And the live objects may have the
values of before the change, of which a cluster that Flux runs has no record.
"""

import contextlib
from collections.abc import Iterable, Iterator

from gitopsd.build.helm.values import secrets_in
from gitopsd.config.resources import Declared
from gitopsd.core.errors import GitopsdError
from gitopsd.core.masking import StoredValue, is_ordinary, live_secrets
from gitopsd.core.objects.identity import SECRET, Json, ObjectId
from gitopsd.core.render.secret_values import secrets_within
from gitopsd.core.spec.app import App
from gitopsd.core.syntax.yaml.reader import YamlError, read_documents
from gitopsd.kube.cluster_client import ClusterClient
from gitopsd.reconcile.children import data_named_by
from gitopsd.runtime.clusters.references import data_of, read_data_object
from gitopsd.runtime.services import STATE_TIMEOUT


def secrets_in_child(
    secrets: frozenset[str], body: Json, live: Declared | None, *, is_sensitive: bool
) -> frozenset[str]:
    """Returns those of a parent's secret values that a child has. What it no longer has may have been secret too."""
    found = secrets_within(secrets, [body, live.spec if live else None])
    if live is not None and is_sensitive:
        found |= live_secrets({**body, "spec": live.spec}, body, was_sensitive=True)
    return found


def secrets_in_config_map(secrets: frozenset[str], body: Json) -> frozenset[str]:
    """Returns those of an App's secret values that its ConfigMap passes on to the Apps which read it."""
    found = secrets_within(secrets, body)
    return found | {StoredValue(part) for secret in found for part in _parts_of(secret) if not is_ordinary(part)}


class LiveValues:
    """Reads each Secret once."""

    def __init__(self, home: ClusterClient) -> None:
        self._home = home
        self._values: dict[ObjectId, frozenset[str]] = {}

    def named_by(self, apps: Iterable[App]) -> frozenset[str]:
        """Returns what the Secrets hold now from which these Apps take variables or values."""
        secrets = {one for app in apps for one in data_named_by(app) if one.group_kind == SECRET}
        for secret in secrets - self._values.keys():
            self._values[secret] = frozenset(StoredValue(one) for one in self._read(secret) if not is_ordinary(one))
        return frozenset().union(*(self._values[secret] for secret in secrets))

    def _read(self, secret: ObjectId) -> Iterator[str]:
        """A build that needs a Secret which cannot be read reports that itself."""
        with contextlib.suppress(GitopsdError):
            found = read_data_object(self._home.with_timeout(STATE_TIMEOUT), *secret[1:])
            for value in data_of(found).values() if found else ():
                yield from _parts_of(value.decode(errors="replace"))


def _parts_of(text: str) -> Iterator[str]:
    """Yields what a secret text becomes as a variable, which loses its line breaks, and as a chart's values."""
    yield from (text.strip(), text.strip().replace("\n", ""))
    with contextlib.suppress(YamlError):
        yield from secrets_in([document.value for document in read_documents(text.encode(errors="replace"))])
