"""Builds the Apps that Flux's resources become in place, from a working copy and with no cluster.

Charts and remote bases are fetched, and nothing is decrypted. A build goes on without a variable or a value that is
encrypted or not in these files, and says so.
"""

import base64
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from gitopsd.core.errors import BuildError, GitopsdError
from gitopsd.core.fleet.configuration import EMPTY, Configuration
from gitopsd.core.objects.identity import CONFIG_MAP, SECRET, Json, Key, ObjectId, id_of
from gitopsd.core.render.artifact import Artifact
from gitopsd.core.render.manifest import Manifest
from gitopsd.core.spec.app import App
from gitopsd.core.spec.settings import Settings
from gitopsd.core.spec.source import Source
from gitopsd.core.spec.trust import with_inputs
from gitopsd.core.text import listed
from gitopsd.importers.flux.path_builds import ENCRYPTED, Plaintext, variables_in
from gitopsd.oneshot.effects import DataWrite
from gitopsd.oneshot.offline import Offline
from gitopsd.reconcile.children import data_named_by
from gitopsd.runtime.clusters.references import data_of
from gitopsd.runtime.pool import Pool
from gitopsd.source.local import working_copy

_STAND_INS = (ENCRYPTED, base64.b64decode(ENCRYPTED).decode())
_RESOURCE_SET = ("fluxcd.controlplane.io", "ResourceSet")
_ABSENT, _HIDDEN = "is not in these files", "is encrypted"


@dataclass
class BuiltApp:
    manifests: list[Manifest] = field(default_factory=list)
    secrets: frozenset[str] = frozenset()
    notes: list[str] = field(default_factory=list)
    unseen: list[tuple[ObjectId | None, str]] = field(default_factory=list)
    """What could not be seen, each with the one object that it concerns, or with None."""


class AppBuilds:
    """Builds an App again only if its spec, its Sources or the ConfigMaps and Secrets that it names have changed."""

    def __init__(self, settings: Settings, variables: Mapping[str, str], kube_version: str) -> None:
        self._offline, self._variables, self._kube_version = Offline(settings, EMPTY), variables, kube_version
        self._preview, self._pool = self._offline.sources.preview, Pool(min(os.cpu_count() or 1, 8))
        self._preview.has_cluster, self._preview.artifact_of = False, self._files_of
        self._directories: Mapping[Key, Path] = {}
        self._data: dict[ObjectId, Json] = {}
        self._built: dict[Key, tuple[object, BuiltApp]] = {}

    def close(self) -> None:
        self._pool.close()
        self._offline.close()

    def follow(self, configuration: Configuration, directories: Mapping[Key, Path], objects: Sequence[Json]) -> None:
        """Takes the documents, the directories of the Sources that are local, and the objects known to be deployed."""
        self._offline.configuration, self._directories = configuration, directories
        self._data = {one: body for body in objects if (one := id_of(body)).group_kind in (CONFIG_MAP, SECRET)}
        self._preview.data = {one: DataWrite(_readable_part(body)) for one, body in self._data.items()}
        fetched = {key for key, one in configuration.sources.items() if not (one.input_keys or key in directories)}
        self._offline.sources.keep_only({key for key in fetched if self._offline.sources.error_of(key) is None})

    def of(self, apps: Sequence[App]) -> dict[Key, BuiltApp]:
        self._pool.each(self._renew, apps)
        return {app.key: self._built[app.key][1] for app in apps}

    def _files_of(self, source: Source) -> Artifact | None:
        directory = self._directories.get(source.key)
        return None if directory is None else Plaintext(working_copy(source, directory))

    def _sources_of(self, app: App) -> list[Source]:
        known = self._offline.configuration.sources
        keys = with_inputs(filter(None, (app.source_key, app.chart_source_key)), known)
        return [known[key] for key in sorted(keys & known.keys())]

    def _renew(self, app: App) -> None:
        sources = [(one.spec, self._directories.get(one.key)) for one in self._sources_of(app)]
        basis = app.spec, sources, [self._data.get(one) for one in data_named_by(app)]
        if app.key not in self._built or self._built[app.key][0] != basis:
            built = BuiltApp()
            try:
                self._build(app, built)
            except GitopsdError as error:
                built.unseen.append((None, f"it could not be built: {error.message}"))
            self._built[app.key] = basis, built

    def _build(self, app: App, built: BuiltApp) -> None:
        elsewhere = [one for one in self._sources_of(app) if one.spec.url and one.key not in self._directories]
        if app.spec.helm is None and elsewhere:
            source = elsewhere[0]
            name = f"{source.provenance.kind}/{source.key.namespace}/{source.provenance.name}"
            built.unseen.append((None, f"its source is not this working copy; if it is, give --local-source {name}"))
            return
        artifact = self._offline.sources.current(self._offline.configuration.all_sources[app.source_key])
        app = _with(app, decryption=None)
        app = self._with_known_values(self._with_known_variables(app, artifact, built), built)
        desired = self._offline.desired(app, artifact, self._kube_version, marks_random_values=True)
        built.secrets, built.notes = desired.secrets | {*_STAND_INS}, [*built.notes, *desired.notes]
        for item in (*desired.objects.values(), *desired.hooks.values()):
            built.manifests.append(Manifest(item.body(), item.origin))
            if item.id.group_kind != SECRET and _is_encrypted(item.encoded):
                built.unseen.append((item.id, f"{item.id} has encrypted values"))
            if item.id.group_kind == _RESOURCE_SET:
                built.unseen.append((item.id, f"what the Flux Operator makes of {item.id} is not built"))

    def _with_known_variables(self, app: App, artifact: Artifact, built: BuiltApp) -> App:
        """Returns the App with a `postBuild` that leaves each variable in place whose value is not known."""
        if (post_build := app.spec.post_build) is None:
            return app
        given, known, absent = {**post_build.substitute, **self._variables}, set[str](), list[str]()
        encrypted: dict[str, str] = {}
        for reference in post_build.substitute_from:
            holder = ObjectId("", reference.kind, app.key.namespace, reference.name)
            if holder not in self._data:
                (built.notes if reference.optional else absent).append(f"{holder} {_ABSENT}")
            for name, value in _values_of(self._data.get(holder)).items():
                encrypted.pop(name, None)
                known.add(name)
                if _is_encrypted(value):
                    encrypted[name] = f"{holder} {_HIDDEN}"
        if absent or encrypted:
            left: dict[str, str] = {}
            for manifest in self._offline.unsubstituted(app, artifact).manifests:
                used = variables_in(manifest.body) - given.keys()
                if unknown := sorted(name for name in used if name in encrypted or (absent and name not in known)):
                    causes = dict.fromkeys(encrypted.get(name) or " and ".join(absent) for name in unknown)
                    names, object_id = listed(f"${{{name}}}" for name in unknown), id_of(manifest.body)
                    built.unseen.append((object_id, f"{object_id} keeps {names}, as {' and '.join(causes)}"))
                    left |= {name: f"${{{name}}}" for name in unknown}
            given |= left
        optional = tuple(one.model_copy(update={"optional": True}) for one in post_build.substitute_from)
        return _with(app, post_build=post_build.model_copy(update={"substitute": given, "substitute_from": optional}))

    def _with_known_values(self, app: App, built: BuiltApp) -> App:
        if (helm := app.spec.helm) is None:
            return app
        kept = []
        for reference in helm.values_from:
            holder = ObjectId("", reference.kind, app.key.namespace, reference.name)
            if holder not in self._data and reference.optional:
                built.notes.append(f"{holder} {_ABSENT}")
            elif holder not in self._data:
                built.unseen.append((None, f"it was built without the values of {holder}, which {_ABSENT}"))
            elif _is_encrypted(_values_of(self._data[holder]).get(reference.values_key, b"")):
                built.unseen.append((None, f"it was built without the values of {holder}, which {_HIDDEN}"))
            else:
                kept.append(reference)
        return _with(app, helm=helm.model_copy(update={"values_from": tuple(kept)}))


def _with(app: App, **changes: object) -> App:
    return app.model_copy(update={"spec": app.spec.model_copy(update=changes)})


def _is_encrypted(value: bytes) -> bool:
    return any(stand_in.encode() in value for stand_in in _STAND_INS)


def _values_of(body: Json | None) -> dict[str, bytes]:
    """Raises BuildError for what the API server would refuse."""
    try:
        return data_of(body) if body else {}
    except (ValueError, TypeError, AttributeError):
        raise BuildError(f"the data of {id_of(body or {})} is not valid") from None


def _readable_part(body: Json) -> Json | None:
    """A login that is encrypted or invalid counts as absent, so that its stand-in is sent to no server."""
    try:
        values = _values_of(body)
    except BuildError:
        return None
    readable = {name for name, value in values.items() if not _is_encrypted(value)}
    if values and not readable:
        return None
    maps = {name: body.get(name) or {} for name in ("data", "binaryData")}
    return body | {name: {key: one[key] for key in one.keys() & readable} for name, one in maps.items()}
