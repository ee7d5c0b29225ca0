"""Stores the arguments that Flux's controllers last had, so that deleting them lifts no tenant's lockdown."""

import contextlib
from collections.abc import Mapping

import orjson
from pydantic import TypeAdapter

from gitopsd.core.errors import StateError
from gitopsd.core.objects.resource import CONFIG_MAPS
from gitopsd.kube.client import Guard
from gitopsd.kube.cluster_client import ClusterClient
from gitopsd.state.format import VERSION, check_version, stored_object

NAME = "gitopsd-flux"
Arguments = Mapping[str, tuple[str, ...]]


def read_arguments(home: ClusterClient, namespace: str) -> Arguments:
    """Raises StateError if they cannot be read, since a guess could give tenants our rights."""
    if (stored := home.reader.get(CONFIG_MAPS, namespace, NAME)) is None:
        return {}
    try:
        check_version(stored["data"]["format"], stored)
        return TypeAdapter(dict[str, tuple[str, ...]]).validate_json(stored["data"]["arguments"])
    except (KeyError, ValueError):
        raise StateError(f"the ConfigMap {namespace}/{NAME} is damaged; delete it, and check the lockdown") from None


def store_arguments(home: ClusterClient, namespace: str, arguments: Arguments) -> None:
    """Raises StateError if a later version has stored them meanwhile."""
    data = {"format": str(VERSION), "arguments": orjson.dumps(arguments).decode()}
    body = stored_object("ConfigMap", namespace, NAME, "flux", data=data)
    if (stored := home.reader.get(CONFIG_MAPS, namespace, NAME)) is None:
        home.writer.create(CONFIG_MAPS, body)
    else:
        with contextlib.suppress(KeyError, ValueError):  # What is damaged is replaced.
            check_version(stored["data"]["format"], stored)
        home.writer.merge(CONFIG_MAPS, body, Guard.of(stored))
