"""The Sources, Apps, AppSets and Notifiers that are in force at one moment."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property

from gitopsd.core.errors import NotFoundError
from gitopsd.core.objects.identity import SHARD_LABEL, Key, shard_title
from gitopsd.core.reason import Reason
from gitopsd.core.spec.app import App
from gitopsd.core.spec.app_set import AppSet
from gitopsd.core.spec.notifier import Notifier
from gitopsd.core.spec.source import NO_SOURCE, Source
from gitopsd.core.status import AppStatus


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
        found: dict[Key, list[Key]] = {}
        for app in self.apps.values():
            for needed in app.dependency_keys:
                found.setdefault(needed, []).append(app.key)
        return found

    def app(self, key: Key) -> App:
        """Returns one of this shard's Apps. Raises NotFoundError."""
        self.refuse_if_elsewhere(key)
        if (app := self.apps.get(key)) is None:
            raise NotFoundError(f"no App named {str(key)!r} is configured")
        return app

    def app_named(self, name: str) -> App:
        """Finds one of this shard's Apps by NAME or NAMESPACE/NAME. Raises NotFoundError."""
        is_ours = any(name in (key.name, str(key)) for key in self.apps)
        return self.app(_find(name, self.apps if is_ours else self.other_shards, "App"))

    def refuse_if_elsewhere(self, key: Key) -> None:
        if (app := self.other_shards.get(key)) is not None:
            shard = shard_title(app.metadata.labels.get(SHARD_LABEL, ""))
            raise NotFoundError(f"the App {key} belongs to {shard}; ask that shard's daemon")

    def source_named(self, name: str) -> Source:
        return self.sources[_find(name, self.sources, "Source")]


EMPTY = Configuration({}, {})


def _find(name: str, documents: Mapping[Key, object], kind: str) -> Key:
    found = [key for key in documents if name in (key.name, str(key))]
    if not found:
        raise NotFoundError(f"no {kind} named {name!r} is configured")
    if len(found) > 1:
        raise NotFoundError(f"{name!r} names several {kind}s; say which: {', '.join(map(str, sorted(found)))}")
    return found[0]
