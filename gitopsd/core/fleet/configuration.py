"""The Sources, Apps, AppSets and Notifiers that are in force at one moment."""

import copy
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple, TypeVar

from gitopsd.core.errors import NotFoundError
from gitopsd.core.objects import flux
from gitopsd.core.objects.identity import APP_KINDS, SHARD_LABEL, Key, ObjectId, shard_title
from gitopsd.core.reason import Reason
from gitopsd.core.spec.app import App
from gitopsd.core.spec.app_set import AppSet
from gitopsd.core.spec.notifier import Notifier
from gitopsd.core.spec.source import NO_SOURCE, Source
from gitopsd.core.status import AppStatus

T = TypeVar("T")
V = TypeVar("V")

OUR_KINDS = tuple((APP_KINDS[0][0], kind) for kind in ("Source", "App", "AppSet"))
"""The groups and kinds of our custom resources that decide what is deployed."""
FLUX_KINDS = tuple((group, kind) for kind, group in flux.GROUPS.items() if not group.startswith("notification."))
"""Those of Flux's."""
_DOCUMENT_KINDS = frozenset((*OUR_KINDS, *FLUX_KINDS))


class Child(NamedTuple):
    """A custom resource that an App deploys, as it was read."""

    parent: Key
    uid: str
    generation: int
    created: str


@dataclass(frozen=True)
class Expansion:
    """The outcome of generating one AppSet's Apps."""

    app_set: Key
    commits: Mapping[Key, str | None]
    """The commit of each Source that the generators read, or None for one that was not fetched."""
    apps: int = 0
    problem: str = ""
    is_complete: bool = True
    """If it is false, the AppSet may have Apps that we do not know of."""
    is_pending: bool = False
    """Nothing is wrong, but a Source has yet to be fetched."""
    is_confined: bool = False
    """The AppSet is a tenant's or is invalid, and so bears only on Apps in its own namespace."""
    deploys_from: frozenset[Key] = frozenset()
    """The Sources of the generated Apps."""

    def bears_on(self, app: Key) -> bool:
        return not self.is_confined or app.namespace == self.app_set.namespace

    def reads(self, source: str | None) -> bool:
        """Tells whether the generators read a Source, given as NAME or NAMESPACE/NAME. None stands for any."""
        return source is None or any(source in (key.name, str(key)) for key in self.commits)

    def as_failure(self) -> AppStatus:
        return AppStatus(self.app_set, reason=Reason.APP_SET_FAILED, message=self.problem, failed=True)


@dataclass(frozen=True)
class Configuration:
    """An immutable set of valid documents, in which every App's Source is present."""

    sources: Mapping[Key, Source]
    apps: Mapping[Key, App]
    notifiers: Mapping[Key, Notifier] = field(default_factory=dict)
    other_shards: Mapping[Key, App] = field(default_factory=dict)
    """The Apps of other shards. They have claims, and can be depended on."""
    unusable: Mapping[tuple[str, Key], str] = field(default_factory=dict)
    """Says, by kind and key, why a document that exists cannot be used. Such an App does not count as removed."""
    app_sets: Mapping[Key, AppSet] = field(default_factory=dict)
    expansions: Mapping[Key, Expansion] = field(default_factory=dict, compare=False)
    """Filled once the AppSets' Apps are in `apps`. Equality ignores it, so a new commit alone changes nothing."""
    unpolled: frozenset[Key] = frozenset()
    """Sources that this shard fetches only to learn what other shards' Apps want."""
    deployed: Mapping[ObjectId, Child] = field(default_factory=dict)
    """The custom resources whose labels name an App, whether or not a document in force came of them."""

    @cached_property
    def every_app(self) -> Mapping[Key, App]:
        """The Apps of all shards."""
        return {**self.other_shards, **self.apps} if self.other_shards else self.apps

    @cached_property
    def polled(self) -> Mapping[Key, Source]:
        return {key: source for key, source in self.all_sources.items() if key not in self.unpolled}

    @cached_property
    def all_sources(self) -> Mapping[Key, Source]:
        """The Sources, with the stand-in for Apps that have none."""
        needed = any(app.spec.source_ref is None for app in self.every_app.values())
        return {**self.sources, NO_SOURCE.key: NO_SOURCE} if needed else self.sources

    @cached_property
    def dependents(self) -> Mapping[Key, list[Key]]:
        """For each App, this shard's Apps that name it in `dependsOn`."""
        return _grouped((needed, key) for key, app in self.apps.items() for needed in app.dependency_keys)

    @cached_property
    def followers(self) -> Mapping[Key, list[Key]]:
        """For each Source, this shard's Apps that name it in `sourceRef`."""
        return _grouped((app.source_key, key) for key, app in self.apps.items())

    @cached_property
    def chart_users(self) -> Mapping[Key, list[Key]]:
        """For each Source, this shard's Apps that take their chart from it, and nothing else."""
        charts = ((app.chart_source_key, key, app) for key, app in self.apps.items() if app.spec.helm)
        return _grouped((source, key) for source, key, app in charts if source and source != app.source_key)

    @cached_property
    def users(self) -> Mapping[Key, list[Key]]:
        """For each Source, the Apps of all shards that take their files or their chart from it."""
        apps = self.every_app.items()
        return _grouped(
            (source, key) for key, app in apps for source in {app.source_key, app.chart_source_key} if source
        )

    @cached_property
    def releases(self) -> Mapping[str, list[Key]]:
        """The Apps of all shards that are Helm releases, by the release's name."""
        settings = ((key, app.spec.release) for key, app in self.every_app.items())
        return _grouped((release.release_name_for(key.name), key) for key, release in settings if release)

    @cached_property
    def children(self) -> Mapping[Key, list[ObjectId]]:
        """For each App that deploys custom resources of ours or of Flux's, those resources."""
        return _grouped((child.parent, resource) for resource, child in self.deployed.items())

    @cached_property
    def unusable_children(self) -> Mapping[ObjectId, Child]:
        """Those of `deployed` that are Kustomizations or HelmReleases, and of which no App could be made."""
        releases = ((one, child) for one, child in self.deployed.items() if one.group_kind in FLUX_KINDS)
        return {
            one: child for one, child in releases if one.group_kind in APP_KINDS and document_of(one) in self.unusable
        }

    def with_expansions(self, expansions: Mapping[Key, Expansion]) -> "Configuration":
        """Unlike `replace`, this keeps the cached look-ups, none of which rests on the expansions."""
        other = copy.copy(self)
        object.__setattr__(other, "expansions", expansions)
        return other

    def app(self, key: Key) -> App:
        """Returns one of this shard's Apps. Raises NotFoundError."""
        self.refuse_if_elsewhere(key)
        if (app := self.apps.get(key)) is None:
            raise NotFoundError(f"no App named {str(key)!r} is configured")
        return app

    def app_named(self, name: str) -> App:
        """Finds one of this shard's Apps by NAME or NAMESPACE/NAME. Raises NotFoundError."""
        namesakes = self._apps_by_name.get(name.rpartition("/")[2], [])
        is_ours = any(name in (key.name, str(key)) for key in namesakes)
        return self.app(find_named(name, namesakes if is_ours else self.other_shards, "App"))

    @cached_property
    def _apps_by_name(self) -> Mapping[str, list[Key]]:
        return _grouped((key.name, key) for key in self.apps)

    def refuse_if_elsewhere(self, key: Key) -> None:
        if (app := self.other_shards.get(key)) is not None:
            shard = shard_title(app.metadata.labels.get(SHARD_LABEL, ""))
            raise NotFoundError(f"the App {key} belongs to {shard}; ask that shard's daemon")

    def source_named(self, name: str) -> Source:
        return self.sources[find_named(name, self.sources, "Source")]


EMPTY = Configuration({}, {})


def is_document(object_id: ObjectId) -> bool:
    """Whether the object is a custom resource, ours or Flux's, that decides what is deployed."""
    return object_id.group_kind in _DOCUMENT_KINDS


def document_of(resource: ObjectId) -> tuple[str, Key]:
    """Returns the kind and key of the document that a custom resource becomes."""
    return flux.document_name(resource.kind, Key(resource.namespace, resource.name))


def _grouped(pairs: Iterable[tuple[T, V]]) -> dict[T, list[V]]:
    groups: dict[T, list[V]] = {}
    for group, member in pairs:
        groups.setdefault(group, []).append(member)
    return groups


def find_named(name: str, documents: Iterable[Key], kind: str) -> Key:
    found = [key for key in documents if name in (key.name, str(key))]
    if not found:
        raise NotFoundError(f"no {kind} named {name!r} is configured")
    if len(found) > 1:
        raise NotFoundError(f"{name!r} names several {kind}s; say which: {', '.join(map(str, sorted(found)))}")
    return found[0]
