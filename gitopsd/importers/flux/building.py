"""`build --flux`: every object that a cluster's directory leads to, through Kustomizations and charts.

It takes the import's walk through the working copy, and builds each App whole, as `run --flux` would.
"""

import contextlib
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from gitopsd.config.flux.in_place import InPlace
from gitopsd.config.flux.installation import FluxInstallation, is_flux_object, is_part_of_flux
from gitopsd.config.flux.working_copy import LocalSource
from gitopsd.config.input_object import InputObject
from gitopsd.config.resources import Listing, with_resources
from gitopsd.config.schema import API_VERSION
from gitopsd.core.errors import BuildError, ConfigError, NotFoundError
from gitopsd.core.fleet.configuration import EMPTY, FLUX_KINDS, Configuration
from gitopsd.core.masking import Mask, Secrets
from gitopsd.core.objects import flux
from gitopsd.core.objects.identity import APP_KINDS, CONFIG_MAP, OWNER_LABELS, SECRET, Json, Key, ObjectId, id_of
from gitopsd.core.spec.app import App
from gitopsd.core.spec.settings import Settings
from gitopsd.core.spec.source import Source
from gitopsd.core.text import listed
from gitopsd.importers.flux.app_builds import AppBuilds, BuiltApp
from gitopsd.importers.flux.checkout import CheckoutWalk, one_cluster
from gitopsd.importers.flux.path_builds import Applied, BuiltPath
from gitopsd.oneshot.flux_names import apps_named
from gitopsd.reconcile.children import data_named_by
from gitopsd.reconcile.resources import declared

_DIRECTORY = Key("", "")
"""Stands for the App of the cluster's directory, as that is built before any Kustomization is known."""


class BuiltCluster(NamedTuple):
    objects: list[Json]
    """Sorted by namespace, kind and name."""
    notes: list[str]
    unseen: list[str]


def build_cluster(
    settings: Settings,
    directory: Path,
    name: str | None = None,
    *,
    root: Path | None = None,
    local_sources: Sequence[LocalSource] = (),
    variables: Mapping[str, str] = {},
    kube_version: str = "",
    show_secrets: bool = False,
) -> BuiltCluster:
    """With `name`, only the objects of that Kustomization or HelmRelease. Raises GitopsdError."""
    with (
        contextlib.closing(AppBuilds(settings, variables, kube_version)) as builds,
        tempfile.TemporaryDirectory(prefix="gitopsd-") as scratch,
    ):
        walk = _WholeWalk(one_cluster(directory).resolve(), local_sources, Path(scratch), root, builds, name)
        return walk.result(show_secrets=show_secrets)


class _WholeWalk(CheckoutWalk):
    def __init__(
        self,
        directory: Path,
        local_sources: Sequence[LocalSource],
        scratch: Path,
        root: Path | None,
        builds: AppBuilds,
        name: str | None,
    ) -> None:
        super().__init__(directory, "default", local_sources, scratch, root)
        self._app_builds, self._name, self._in_place = builds, name, InPlace()
        self._listing, self._configuration = Listing(), EMPTY
        self._own = BuiltApp()
        self._paths: dict[Key, BuiltApp] = {}
        self._charts: dict[Key, BuiltApp] = {}

    def result(self, *, show_secrets: bool) -> BuiltCluster:
        _, found, _ = self._settled()
        installation = self._final_installation(found)
        built = self._paths | self._charts
        if not any(map(self._applies_directory, installation.of_kind("Kustomization"))):
            built[_DIRECTORY] = self._own
        if not self._resources():
            raise ConfigError(f"{self._directory} leads to no Kustomization or HelmRelease; name a cluster's directory")
        parents = {id_of(one.body): key for key, app in built.items() for one in app.manifests}
        shown = self._named() if self._name else sorted({*built, *self._resources()})
        objects, notes, unseen = [], [], []
        for key in shown:
            line = [built[one] for one in self._line_of(key, parents) if one in built]
            secrets = Secrets(secret for one in line for secret in one.secrets)
            title = str(self._resources().get(key, self._directory))
            own = built.get(key, BuiltApp())
            for body in (_without_our_labels(one.body) for one in own.manifests):
                objects.append((id_of(body), body if show_secrets else Mask(body, secrets=secrets).value((), body)))
            problems = [text for _, text in own.unseen] + list(_unknown_kinds(own))
            if problem := self._configuration.unusable.get(("App", key)):
                problems.append(f"it would not be reconciled: {problem}")
            if self._name:
                problems += self._handed_down(key, parents, built)
            notes += [Mask(secrets=secrets).text(f"{title}: {note}") for note in own.notes]
            unseen += [Mask(secrets=secrets).text(f"{title}: {problem}") for problem in problems]
        objects.sort(key=lambda pair: (pair[0].namespace, pair[0].kind, pair[0].group, pair[0].name))
        return BuiltCluster([body for _, body in objects], notes, unseen)

    def _entry(self) -> BuiltPath:
        head = {"apiVersion": API_VERSION, "metadata": {"namespace": "default", "name": "cluster"}}
        source = Source.model_validate(
            head | {"kind": "Source", "spec": {"url": str(self._root), "defaultIgnore": True}}
        )
        spec = {
            "sourceRef": {"name": "cluster"},
            "path": self._path,
            "dialect": "flux",
            "kustomize": {"allowRemote": ["*"]},
        }
        app = App.model_validate(head | {"kind": "App", "spec": spec})
        self._app_builds.follow(Configuration({source.key: source}, {app.key: app}), {source.key: self._root}, ())
        self._own = self._app_builds.of([app])[app.key]
        if problem := next((text for about, text in self._own.unseen if about is None), ""):
            raise BuildError(f"{self._directory}: {problem}")
        return BuiltPath(_for_the_walk(self._own))

    def _round(self, installation: FluxInstallation, found: list[Applied]) -> dict[Key, BuiltPath]:
        """Charts are rendered only once the Kustomizations have settled their values."""
        theirs = (one for one in installation.objects if (one.group, one.kind) in FLUX_KINDS)
        placed = ((one, one.body | {"metadata": one.body["metadata"] | one.key._asdict()}) for one in theirs)
        resources = {(one.kind, one.key): declared(body) for one, body in placed}
        self._listing = self._in_place.listing(resources, installation.flags)
        self._configuration = with_resources(EMPTY, self._listing)
        directories = {flux.document_name(*name)[1]: self._root / path for name, path in self._directories.items()}
        self._app_builds.follow(self._configuration, directories, [one.manifest.body for one in found])
        apps, before = self._configuration.apps, self._paths
        self._paths = self._app_builds.of([app for app in apps.values() if app.spec.helm is None])
        if self._paths == before:
            wanted = set(apps)
            with contextlib.suppress(NotFoundError):  # A chart may bring the resource that was asked for.
                wanted = wanted & {*self._named(), *self._charts} if self._name else wanted
            self._charts = self._app_builds.of([apps[key] for key in sorted(wanted - self._paths.keys())])
        at_home = (key for key, app in apps.items() if app.spec.kube_config is None)
        built = self._paths | self._charts
        return {key: BuiltPath(_for_the_walk(built[key])) for key in at_home if key in built}

    def _stand_in(self, body: Json) -> InputObject:
        return InputObject(body)

    def _resources(self) -> dict[Key, ObjectId]:
        """The Kustomizations and HelmReleases, by their Apps' keys."""
        entries = self._listing.entries.items()
        return {key: one.resource for (_, key), one in entries if one.resource and one.resource.group_kind in APP_KINDS}

    def _named(self) -> list[Key]:
        resources = self._resources()
        if len(found := apps_named(self._name or "", resources)) > 1:
            raise ConfigError(f"{self._name!r} fits {listed(resources[key] for key in found)}; say which")
        return found

    def _line_of(self, key: Key, parents: Mapping[ObjectId, Key]) -> list[Key]:
        """Returns the App, and those that deploy it or what it reads, directly or not."""
        line = [key]
        for one in line:
            line += [parent for made in self._made_of(one) if (parent := parents.get(made)) and parent not in line]
        return line

    def _made_of(self, key: Key) -> list[ObjectId]:
        entry, app = self._listing.entries.get(("App", key)), self._configuration.apps.get(key)
        return [*([entry.resource] if entry and entry.resource else []), *(data_named_by(app) if app else ())]

    def _handed_down(self, key: Key, parents: Mapping[ObjectId, Key], built: Mapping[Key, BuiltApp]) -> Iterator[str]:
        """Yields what was not seen of the objects that decide this App's build."""
        line = self._line_of(key, parents)
        deciding = {(one.kind, one.name) for app in line for one in self._made_of(app)}
        for ancestor in line[1:]:
            # A variable's use is found before its object has a namespace.
            yield from (text for one, text in built[ancestor].unseen if one and (one.kind, one.name) in deciding)


def _unknown_kinds(built: BuiltApp) -> Iterator[str]:
    for object_id in (id_of(one.body) for one in built.manifests):
        if object_id.group in flux.GROUPS.values() and object_id.kind not in flux.GROUPS:
            yield f"{object_id} is not followed, as {object_id.group} has no such kind"


def _for_the_walk(built: BuiltApp) -> list[Applied]:
    def matters(body: Json) -> bool:
        return is_flux_object(body) or is_part_of_flux(body) or id_of(body).group_kind in (CONFIG_MAP, SECRET)

    return [Applied(manifest, {}) for manifest in built.manifests if matters(manifest.body)]


def _without_our_labels(body: Json) -> Json:
    metadata = dict(body["metadata"])
    labels = {name: value for name, value in metadata.pop("labels", {}).items() if name not in OWNER_LABELS}
    return body | {"metadata": dict(sorted((metadata | ({"labels": labels} if labels else {})).items()))}
