"""Finds a Flux installation's objects in a cluster, a file or a repository, and hides secret values in live ones."""

import base64
import json
import re
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from functools import cache
from typing import Any

from gitopsd.config.explain import shown
from gitopsd.config.flux.installation import (
    BOOTSTRAP,
    IS_ENCRYPTED,
    KINDS,
    Flags,
    FluxInstallation,
    PathContents,
    is_part_of_flux,
)
from gitopsd.config.input_object import InputObject
from gitopsd.core.masking import is_commonplace
from gitopsd.core.objects.identity import Json, Key, dig
from gitopsd.core.objects.resource import SECRETS
from gitopsd.importers.reading import ObjectReader
from gitopsd.kube.errors import ApiError

_DEPLOYMENTS = {"apps": ("Deployment",)}
_NO_INVENTORY = (
    "it has no inventory, so its path was not seen, and its App leaves out any Flux object there; "
    "import the cluster's directory in a working copy"
)
# An inventory has no labels, so the objects of `flux install` are told by kind and name.
_FLUX_ITSELF = re.compile(
    r"CustomResourceDefinition/.*\.fluxcd\.(io|controlplane\.io)"
    r"|ClusterRole(Binding)?/(crd-controller|cluster-reconciler|flux-edit|flux-view)(-.*)?"
    r"|(Deployment|Service|ServiceAccount)/((source|kustomize|helm|notification|image-[a-z]+)-controller|source-watcher)"
    r"|Service/webhook-receiver|NetworkPolicy/allow-(egress|scraping|webhooks)|ResourceQuota/critical-pods(-.*)?"
)
_SHORTEST_SECRET = 4
_SECRET_SECONDS = 60
SecretReader = Callable[[Key], dict[str, str] | None]
"""Returns a Secret's data, or None if it cannot be read."""


def read_installation(reader: ObjectReader) -> tuple[FluxInstallation, list[str]]:
    """Returns the installation, and what was not seen that belongs to none of its objects."""
    unseen: list[str] = []
    if reader.path is not None and reader.path.is_dir():
        from gitopsd.importers.flux.checkout import read_checkout

        installation, unseen = read_checkout(reader.path, reader.namespace or "default", reader.local_sources)
        if any(dig(one.body, "metadata", "uid") for one in installation.objects):  # Saved from a cluster.
            _read_live_state(installation, lambda _: None)
    elif reader.path is not None:
        found = replace(reader, namespace="").read(KINDS | _DEPLOYMENTS, reader.namespace or "default")
        controllers = [one.body for one in found if one.group == "apps" and is_part_of_flux(one.body)]
        installation = FluxInstallation([one for one in found if one.group != "apps"], Flags.of(controllers))
        _read_live_state(installation, lambda _: None)
    else:
        installation = _from_cluster(reader)
        _read_live_state(installation, cache(lambda key: _secret(reader, key)))
    for one in installation.objects:
        if "sops" in one.body or "ENC[AES256_GCM," in json.dumps(one.body.get("spec")):
            one.refuse(IS_ENCRYPTED)
    # Whoever gives a file has chosen the objects. A note says that its paths were not looked into.
    is_file = reader.path is not None and not reader.path.is_dir()
    for one in () if is_file else installation.of_kind("Kustomization"):
        if one.key not in installation.contents and "kubeConfig" not in one.spec:
            one.unseen = one.unseen or _NO_INVENTORY
    return installation, unseen


def _from_cluster(reader: ObjectReader) -> FluxInstallation:
    """Reads every namespace if it may, even with -n, since sources and parents may be in other namespaces."""
    try:
        installation = FluxInstallation(replace(reader, namespace="").read(KINDS, ""))
    except ApiError as error:
        if error.status != 403 or not reader.namespace:
            raise
        installation = FluxInstallation(reader.read(KINDS, ""))
    with suppress(ApiError):  # The result says that the controllers were not seen.
        found = replace(reader, namespace=BOOTSTRAP.namespace).read(_DEPLOYMENTS, "")
        installation.flags = Flags.of(one.body for one in found if is_part_of_flux(one.body))
    return installation


def _secret(reader: ObjectReader, key: Key) -> dict[str, str] | None:
    from gitopsd.runtime.services import connect

    try:
        secret = connect(reader.settings).with_timeout(_SECRET_SECONDS).reader.get(SECRETS, *key)
    except ApiError:
        return None
    data = dig(secret, "data") or {}
    return {name: base64.b64decode(value).decode(errors="replace") for name, value in data.items()}


def _read_live_state(installation: FluxInstallation, read_secret: SecretReader) -> None:
    """Learns what each Kustomization applies, and removes the secret values that Flux wrote into live objects."""
    for one in installation.of_kind("Kustomization"):
        entries = dig(one.body, "status", "inventory", "entries")
        if isinstance(entries, list):
            one.unseen = ""
            _read_inventory(one, [str(dig(entry, "id")).split("_") for entry in entries], installation)
    secrets = {one: _substituted_secrets(one, installation) for one in installation.objects}
    for one, keys in secrets.items():
        for key in keys:
            if (variables := read_secret(key)) is None:
                one.refuse(
                    f"it may hold values of the Secret {shown(str(key))}, which could not be read to hide them; "
                    "import from the repository, or from the cluster with the right to read it"
                )
            else:
                _hide(one, key, variables, installation)
    for release in installation.of_kind("HelmRelease"):
        _withhold_if_decrypted(release, installation)


def _withhold_if_decrypted(release: InputObject, installation: FluxInstallation) -> None:
    """Drops a live HelmRelease's values if its parent decrypts.

    The object does not show whether it was encrypted in Git, and what we print is meant to be committed.
    """
    parent = installation.parent_of(release)
    is_live = bool(dig(release.body, "metadata", "uid"))
    if is_live and parent and "decryption" in parent.spec and release.spec.raw.get("values"):
        del release.spec.raw["values"]
        installation.unresolved.add(release)
        release.spec.lose(
            "values",
            f"{parent.title} may have decrypted them, so they are left out and the App is suspended; "
            "copy them from Git, or import from the repository",
        )


def _read_inventory(kustomization: InputObject, ids: list[list[str]], installation: FluxInstallation) -> None:
    """Learns what a path holds from Flux's inventory. Each id is split into namespace, name, group and kind."""
    theirs = [(parts[3], Key(parts[0], parts[1])) for parts in ids if len(parts) == 4 and parts[2] in KINDS]
    installs_flux = any(parts[-1] == "CustomResourceDefinition" and ".fluxcd.io" in "_".join(parts) for parts in ids)
    others = [parts for parts in ids if not (len(parts) == 4 and parts[2] in KINDS)]
    has_nothing_else = all(installs_flux and _is_flux_itself(parts, kustomization.namespace) for parts in others)
    contents = PathContents(bool(theirs), installs_flux, may_hold_nothing_else=has_nothing_else)
    installation.contents[kustomization.key] = contents
    missing = [f"{kind} {key}" for kind, key in theirs if installation.find(kind, key) is None]
    if missing and "kubeConfig" not in kustomization.spec:
        names = ", ".join(map(shown, missing))
        kustomization.spec.lose("path", f"it applies objects that are not in the input: {names}")


def _is_flux_itself(parts: list[str], namespace: str) -> bool:
    if len(parts) != 4 or parts[0] not in ("", namespace):
        return False
    name = f"{parts[3]}/{parts[1]}"
    return name == f"Namespace/{namespace}" or bool(_FLUX_ITSELF.fullmatch(name))


def _substituted_secrets(one: InputObject, installation: FluxInstallation) -> list[Key]:
    """Returns the Secrets from which the Kustomizations above an object take variables."""
    return [
        Key(ancestor.namespace, reference.text("name"))
        for ancestor in installation.ancestors_of(one)
        for reference in ancestor.spec.child("postBuild").children("substituteFrom")
        if reference.text("kind") == "Secret"
    ]


def _hide(one: InputObject, secret: Key, variables: dict[str, str], installation: FluxInstallation) -> None:
    """Puts the variables back where Flux wrote a Secret's values into a live object."""
    # Flux drops line breaks from a value.
    names = {value.replace("\n", ""): name for name, value in variables.items()}
    values = sorted((v for v in names if len(v) >= _SHORTEST_SECRET and not is_commonplace(v)), key=len, reverse=True)
    found: set[str] = set()

    def hidden(item: Any) -> Any:
        if isinstance(item, dict):
            return {hidden(key): hidden(inner) for key, inner in item.items()}
        if isinstance(item, list):
            return [hidden(inner) for inner in item]
        if item is None or isinstance(item, bool):
            return item
        for value in values:
            if value in str(item):
                found.add(names[value])
                item = str(item).replace(value, f"${{{names[value]}}}")
        return item

    spec: Json = one.spec.raw
    spec.update({key: hidden(item) for key, item in spec.items()})
    labels = one.metadata("labels")
    one.body["metadata"]["labels"] = {key: text if "fluxcd." in key else hidden(text) for key, text in labels.items()}
    if found:
        installation.leave_unresolved(one, sorted(found), f"the Secret {shown(str(secret))}")
