"""A whole, valid configuration."""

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
    app_set: Key
    commits: Mapping[Key, str | None]
    """Where each Source that its generators read stood. None: not fetched."""
    apps: int = 0
    problem: str = ""
    is_complete: bool = True
    """If not, there may be Apps that we do not know of."""
    is_pending: bool = False
    """Nothing is wrong, but a Source has yet to be fetched."""
    is_confined: bool = False
    """It has no say outside its namespace."""
    deploys_from: frozenset[Key] = frozenset()

    def bears_on(self, app: Key) -> bool:
        return not self.is_confined or app.namespace == self.app_set.namespace

    def reads(self, source: str | None) -> bool:
        """Takes NAME, NAMESPACE/NAME, or None for any Source."""
        return source is None or any(source in (key.name, str(key)) for key in self.commits)

    def as_failure(self) -> AppStatus:
        return AppStatus(self.app_set, reason=Reason.APP_SET_FAILED, message=self.problem, failed=True)


@dataclass(frozen=True)
class Configuration:
    """Every App's Source is present."""

    sources: Mapping[Key, Source]
    apps: Mapping[Key, App]
    notifiers: Mapping[Key, Notifier] = field(default_factory=dict)
    other_shards: Mapping[Key, App] = field(default_factory=dict)
    """The Apps of other shards. They have claims, and can be depended on."""
    unusable: Mapping[tuple[str, Key], str] = field(default_factory=dict)
    """By kind and key, why a document that exists cannot be used. Such an App is not a removed one."""
    app_sets: Mapping[Key, AppSet] = field(default_factory=dict)
    expansions: Mapping[Key, Expansion] = field(default_factory=dict, compare=False)
    """By AppSet, once their Apps are among `apps`. A new commit alone does not make another configuration."""
    unpolled: frozenset[Key] = frozenset()
    """Sources that this shard fetches only to learn what other shards' Apps want."""

    @cached_property
    def every_app(self) -> Mapping[Key, App]:
        """Of all shards."""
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
        found: dict[Key, list[Key]] = {}
        for app in self.apps.values():
            for needed in app.dependency_keys:
                found.setdefault(needed, []).append(app.key)
        return found

    def app(self, key: Key) -> App:
        """One of this shard's. Raises NotFoundError."""
        self.refuse_if_elsewhere(key)
        if (app := self.apps.get(key)) is None:
            raise NotFoundError(f"no App named {str(key)!r} is configured")
        return app

    def app_named(self, name: str) -> App:
        """Takes NAME or NAMESPACE/NAME."""
        is_ours = any(name in (key.name, str(key)) for key in self.apps)
        key = _find(name, self.apps if is_ours else self.other_shards, "App")
        self.refuse_if_elsewhere(key)
        return self.apps[key]

    def refuse_if_elsewhere(self, key: Key) -> None:
        if (app := self.other_shards.get(key)) is not None:
            shard = shard_title(app.metadata.labels.get(SHARD_LABEL, ""))
            raise NotFoundError(f"the App {key} belongs to {shard}; ask that shard's daemon")

    def source_named(self, name: str) -> Source:
        return self.sources[_find(name, self.sources, "Source")]


def _find(name: str, documents: Mapping[Key, object], kind: str) -> Key:
    found = [key for key in documents if name in (key.name, str(key))]
    if not found:
        raise NotFoundError(f"no {kind} named {name!r} is configured")
    if len(found) > 1:
        raise NotFoundError(f"{name!r} names several {kind}s; say which: {', '.join(map(str, sorted(found)))}")
    return found[0]
