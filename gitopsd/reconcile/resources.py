"""Reads custom resources, ours and Flux's, as a daemon would. They may be live, or what a change would make of them."""

from collections.abc import Collection, Iterator, Mapping
from dataclasses import replace
from functools import cached_property

from gitopsd.config.flux import generators
from gitopsd.config.flux.in_place import InPlace, watched_by_flux
from gitopsd.config.flux.installation import Flags
from gitopsd.config.resources import Declared, Listing, Name, ResourceEntry, read_entry
from gitopsd.core.fleet.configuration import FLUX_KINDS, OUR_KINDS
from gitopsd.core.objects import flux
from gitopsd.core.objects.identity import APP_LABEL, Json, Key, ObjectId, Owner
from gitopsd.core.objects.resource import DEPLOYMENTS
from gitopsd.core.spec import trust
from gitopsd.core.spec.app import App
from gitopsd.kube.errors import ApiError
from gitopsd.runtime.services import STATE_TIMEOUT, Services
from gitopsd.state.flux_flags import read_arguments

Resources = Mapping[ObjectId, Declared]


def followed_kinds(services: Services) -> tuple[tuple[str, str], ...]:
    """The groups and kinds whose resources count as configuration. A command cannot know whether ours do."""
    ours = OUR_KINDS if services.settings.crds or not services.role.is_daemon else ()
    return *ours, *(FLUX_KINDS if services.settings.flux else ())


def declared(obj: Json) -> Declared:
    """Any uid marks it as a resource. With the same for all, a live and a desired one give equal documents."""
    # A HelmChart's generation can be part of its chart's version.
    generation = obj["metadata"].get("generation", 1) if obj["kind"] == "HelmChart" else 0
    metadata = obj["metadata"] | {"uid": "planned", "generation": generation, "creationTimestamp": ""}
    labels = metadata.get("labels") or {}
    if APP_LABEL not in labels and (parent := _parent_in_flux(labels)):
        metadata["labels"] = labels | Owner(parent, "").labels()
    read = generators.declared_artifact if obj["kind"] == generators.ARTIFACT else Declared.of
    return read({**obj, "metadata": metadata})


def _parent_in_flux(labels: Mapping[str, str]) -> Key | None:
    """Until we have taken a resource over, only Flux's labels name the App that deploys it."""
    for kind in ("HelmRelease", "Kustomization"):
        namespace, name = (labels.get(f"{flux.GROUPS[kind]}/{field}") for field in Key._fields)
        if namespace and name:
            return flux.document_name(kind, Key(namespace, name))[1]
    return None


class ResourceReader:
    """It makes the document of a resource again only if that has changed since the last call."""

    def __init__(self, services: Services) -> None:
        self._services, self._in_place = services, InPlace()
        self._ours: dict[Name, ResourceEntry] = {}

    def live(self, namespaces: Collection[str] = ()) -> dict[ObjectId, Declared]:
        """The cluster's resources. If it may not be listed whole, those in our namespace and in these."""
        return {
            ObjectId(*group_kind, obj["metadata"]["namespace"], obj["metadata"]["name"]): declared(
                obj | {"kind": group_kind[1]}
            )
            for group_kind in followed_kinds(self._services)
            for obj in self._list(group_kind, namespaces)
        }

    def listing(self, resources: Resources) -> Listing:
        ours = {_name(one): found for one, found in resources.items() if one.group_kind in OUR_KINDS}
        theirs = {_name(one): found for one, found in resources.items() if one.group_kind in FLUX_KINDS}
        theirs = watched_by_flux(theirs, self._flags, self._services.settings.flux_namespace) if theirs else {}
        listing = self._in_place.listing(theirs, self._flags) if theirs else Listing()
        return replace(listing, entries={**listing.entries, **{name: self._entry(name, ours[name]) for name in ours}})

    def deleted_apps(self, resources: Resources, deleted: Collection[ObjectId]) -> list[App]:
        """The Apps that the deletion of these resources removes. For Flux's, that includes one that is not usable."""
        going = {one: replace(resources[one], is_deleting=True) for one in deleted if one in resources}
        listing = self.listing({**resources, **going})
        ours = (listing.entries[_name(one)].document for one in going if one.group_kind in OUR_KINDS)
        names = {flux.document_name(*_name(one)) for one in going if one.group_kind in FLUX_KINDS}
        theirs = (app for key, app in listing.deleted.items() if ("App", key) in names)
        return [app for app in (*ours, *theirs) if isinstance(app, App)]

    def _entry(self, name: Name, found: Declared) -> ResourceEntry:
        if name not in self._ours or self._ours[name].declared != found:
            settings = self._services.settings
            is_tenant = trust.is_tenant(name[1].namespace, settings.state_namespace, settings.trusted_namespaces)
            self._ours[name] = read_entry(name, found, is_tenant=is_tenant)
        return self._ours[name]

    @cached_property
    def _flags(self) -> Flags:
        settings, home = self._services.settings, self._services.home.with_timeout(STATE_TIMEOUT)
        stored, deployments = read_arguments(home, settings.state_namespace), []
        try:
            # In any other namespace, a tenant could make a Deployment that lifts its own lockdown.
            deployments = list(home.reader.items(DEPLOYMENTS, settings.flux_namespace, f"{flux.PART_OF}=flux"))
        except ApiError as error:
            if error.status != 403:
                raise
        return Flags({**stored, **Flags.of(deployments).of_controllers}, settings.flux_flags)

    def _list(self, group_kind: tuple[str, str], namespaces: Collection[str]) -> Iterator[Json]:
        services, scopes = self._services, [""]
        home = services.home.with_timeout(STATE_TIMEOUT)
        # A daemon that may not list all namespaces follows only its own.
        fallback = sorted({services.settings.state_namespace, *(() if services.role.is_daemon else namespaces)} - {""})
        for scope in scopes:
            try:
                if resource := home.discovery.in_group(home.reader, *group_kind):
                    yield from home.reader.items(resource, scope)
            except ApiError as error:
                # Without one of Flux's kinds, the others would seem to refer to nothing.
                if error.status != 403 or group_kind in FLUX_KINDS:
                    raise
                scopes.extend(() if scope else fallback)


def _name(resource: ObjectId) -> Name:
    return resource.kind, Key(resource.namespace, resource.name)
