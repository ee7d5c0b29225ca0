"""Puts the daemon in a cluster. What an earlier run or an operator stored there is kept."""

import base64
import secrets
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass

from gitopsd.cli.installing.first_app import FirstApp
from gitopsd.cli.installing.manifests import NAME, companion, daemon_objects, image_of, overlay_of
from gitopsd.core.errors import ClusterError, ConfigError, GitopsdError
from gitopsd.core.masking import Mask
from gitopsd.core.objects.identity import APP_LABEL, Json
from gitopsd.core.objects.resource import SECRETS, Resource
from gitopsd.kube.client import ABSENT, Guard
from gitopsd.kube.cluster_client import ClusterClient
from gitopsd.kube.errors import ApiError

TOKEN_SECRET = "gitopsd-api-token"
CONFIG_MAP = "gitopsd-config"
_ATTEMPTS = 5
Warn = Callable[[str], None]


@dataclass(frozen=True)
class Wanted:
    """The installation that was asked for. None stands for a flag that was left out."""

    namespace: str
    app: FirstApp
    overlay: str | None
    image: str | None


def exported(wanted: Wanted, warn: Warn) -> list[Json]:
    namespace, app = wanted.namespace, wanted.app
    credentials = app.credentials_over({})
    objects = daemon_objects(wanted.overlay or "base", namespace, wanted.image)
    text = app.configuration(with_secret=bool(credentials), as_release=_starts_as_release(app, credentials, warn))
    objects += [companion("ConfigMap", namespace, CONFIG_MAP, {f"{app.name}.yaml": text}), _new_token(namespace)]
    if credentials:
        objects.append(_secret(namespace, app.name, credentials))
    return objects


def installed(client: ClusterClient, namespace: str) -> Json | None:
    return client.reader.get(_resource(client, "apps/v1", "Deployment"), namespace, NAME)


def as_before(wanted: Wanted, deployment: Json | None) -> Wanted:
    """Fills in the flags that were left out from the installed Deployment.

    Leaving one out must not swap the image, drop the standby, or widen a Role to cluster-admin.
    """
    if deployment is None:
        return wanted
    before = overlay_of(deployment)
    overlay = wanted.overlay or before
    if (overlay == "one-namespace") != (before == "one-namespace"):
        raise ConfigError(
            f"the installation in {wanted.namespace} is {before}, and {overlay} has other rights; "
            "delete its Deployment and its binding first"
        )
    return Wanted(wanted.namespace, wanted.app, overlay, wanted.image or image_of(deployment))


def install(client: ClusterClient, wanted: Wanted, warn: Warn) -> Iterator[tuple[Json, str]]:
    """Yields each object with what became of it. The Deployment comes last, when all that its Pod needs is there."""
    namespace, app = wanted.namespace, wanted.app
    stored = (client.reader.get(SECRETS, namespace, app.name) or {}).get("data") or {}
    credentials = app.credentials_over({key: base64.b64decode(value) for key, value in stored.items()})
    objects = daemon_objects(wanted.overlay or "base", namespace, wanted.image)
    [deployment] = [obj for obj in objects if obj["kind"] == "Deployment"]
    objects.remove(deployment)
    file = f"{app.name}.yaml"
    files = (client.reader.get(_resource(client, "v1", "ConfigMap"), namespace, CONFIG_MAP) or {}).get("data") or {}
    if any(app.name in text for text in files.values()):
        # The App keeps its lifecycle, whatever its path holds now. A file that was edited is not written at all.
        as_release = files.get(file) == app.configuration(with_secret=False, as_release=True)
    else:
        as_release = _starts_as_release(app, credentials, warn)

    def apply(resource: Resource, obj: Json, live: Json | None) -> Json:
        # A namespace that exists may hold Pods that the restricted level would lock out.
        if live and obj["kind"] == "Namespace":
            return live
        return client.writer.apply(resource, obj, Guard.of(live) if live else ABSENT)

    def storing(changes: Callable[[Json, Json], Json]) -> Callable[[Resource, Json, Json | None], Json]:
        """Returns a write that creates the object, or else merges in the data that `changes(ours, live)` picks."""

        def store(resource: Resource, obj: Json, live: Json | None) -> Json:
            if live is None:
                return client.writer.create(resource, obj)
            data = changes(obj["data"], live.get("data") or {})
            return client.writer.merge(resource, {**obj, "data": data}, Guard.of(live)) if data else live

        return store

    def configuration_changes(ours: Json, theirs: Json) -> Json:
        """Writes our file if no file names the App yet, or if ours is as a run without credentials left it."""
        untouched = theirs.get(file) == app.configuration(with_secret=False, as_release=as_release)
        return ours if untouched or not any(app.name in text for text in theirs.values()) else {}

    for obj in objects:
        yield obj, _put(client, obj, apply)
    token = _new_token(namespace)
    yield token, _put(client, token, storing(lambda ours, theirs: {} if theirs.get("token") else ours))
    if credentials:
        secret = _secret(namespace, app.name, credentials)
        yield secret, _put(client, secret, storing(lambda ours, _: ours if app.credentials else {}))
    text = app.configuration(with_secret=bool(credentials), as_release=as_release)
    configuration = companion("ConfigMap", namespace, CONFIG_MAP, {file: text})
    yield configuration, _put(client, configuration, storing(configuration_changes))
    yield deployment, _put(client, deployment, apply)


def _starts_as_release(app: FirstApp, credentials: Mapping[str, bytes], warn: Warn) -> bool:
    """A repository that only the cluster can reach must not stop the installation."""
    try:
        return app.is_chart(credentials)
    except GitopsdError as error:
        warn(
            f"The repository could not be read from here: {error.message}\n"
            f"If the path is a Helm chart, give the App `helm: {{lifecycle: release}}` in the ConfigMap {CONFIG_MAP}."
        )
        return False


def _put(client: ClusterClient, obj: Json, write: Callable[[Resource, Json, Json | None], Json]) -> str:
    """Reads and writes one object, retrying after a conflict, and says what became of it."""
    resource, metadata = _resource(client, obj["apiVersion"], obj["kind"]), obj["metadata"]
    for _ in range(_ATTEMPTS):
        try:
            live = client.reader.get(resource, metadata.get("namespace", ""), metadata["name"])
            if live and (owner := live["metadata"].get("labels", {}).get(APP_LABEL)):
                return f"left to the App {owner}: change it in Git"
            version = write(resource, obj, live)["metadata"]["resourceVersion"]
        except ApiError as error:
            if error.status == 409:
                continue
            raise ClusterError(f"{obj['kind']} {metadata['name']}: {Mask(obj).text(error.message)}") from None
        if live is None:
            return "created"
        return "unchanged" if version == live["metadata"]["resourceVersion"] else "configured"
    raise ClusterError(f"{obj['kind']} {metadata['name']} keeps changing; run the command again")


def _resource(client: ClusterClient, api_version: str, kind: str) -> Resource:
    resource = client.discovery.resource(client.reader, api_version, kind)
    if resource is None:
        raise ClusterError(f"the cluster does not serve {kind} in {api_version}")
    return resource


def _new_token(namespace: str) -> Json:
    return _secret(namespace, TOKEN_SECRET, {"token": secrets.token_hex(32).encode()})


def _secret(namespace: str, name: str, keys: Mapping[str, bytes]) -> Json:
    return companion("Secret", namespace, name, {key: base64.b64encode(value).decode() for key, value in keys.items()})
