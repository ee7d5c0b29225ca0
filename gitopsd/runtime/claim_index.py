"""Remembers which objects each App wants, so that finding who wants one is a look-up.

It builds nothing. It keeps what `reconcile.claim_finder` has worked out, and knows which of that may be out of date.
"""

import math
import threading
import time
from collections import OrderedDict, defaultdict
from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import dataclass, field

from gitopsd.core.fleet.configuration import EMPTY, Configuration, is_document
from gitopsd.core.objects.identity import Key, ObjectId
from gitopsd.core.render.artifact import Artifact
from gitopsd.core.render.inputs import InputDigests, InputKey
from gitopsd.core.spec.app import App
from gitopsd.runtime.render.key_index import KeyIndex

_INPUTS_TRUSTED_FOR = 30.0
"""Not every input is watched, so a claim that rests on any is checked again after so many seconds."""


@dataclass(frozen=True, slots=True)
class Claim:
    """The objects that one App wants."""

    app: App
    ids: Collection[ObjectId]
    """If the App cannot be built, these are the objects that it last applied."""
    scaled: Collection[ObjectId] = ()
    """The targets of its autoscalers."""
    problem: str = ""
    """Why it cannot be built."""
    artifact: Artifact | None = None
    """What it cannot be built from."""
    render_key: str = ""
    inputs: InputDigests = field(default_factory=dict)
    asked_after: float = math.inf
    """If it rests on a remote that can move, such as a branch: that was asked after this time."""


def _commit_of(artifact: Artifact | None) -> object:
    """Two Sources have an artifact each for one commit, and a working copy has no commit."""
    return artifact and (artifact.revision.id or artifact)


class ClaimIndex:
    """Hold `lock` from `turn_to` until the last look-up, since another reconcile may go by other commits."""

    def __init__(self, key_index: KeyIndex) -> None:
        self.lock = threading.RLock()
        self._key_index, self._configuration = key_index, EMPTY
        self._commits: dict[Key, object] = {}
        """For each Source, the commit that the claims are about."""
        self._claims: dict[Key, Claim] = {}
        self._doubted: dict[Key, float] = {}
        """The Apps whose claims are unknown or may be out of date, and since when."""
        self._found_at: OrderedDict[Key, float] = OrderedDict()
        """Of the claims that rest on inputs, the oldest first."""
        self._movable: set[Key] = set()
        self._wanting: dict[ObjectId, tuple[Key, ...]] = {}
        self._scaling: dict[ObjectId, tuple[Key, ...]] = {}
        self._parents: set[Key] = set()
        self._readers: defaultdict[InputKey, dict[str, set[Key]]] = defaultdict(dict)
        """By the digest that they got."""

    def turn_to(
        self, configuration: Configuration, artifacts: Mapping[Key, Artifact | None], inputs: InputDigests
    ) -> list[Key]:
        """Returns the Apps whose claims are not known for these Sources' artifacts, and for these values of inputs."""
        if configuration is not self._configuration:
            self._reconfigure(configuration)
        for source, artifact in artifacts.items():
            if self._commits.get(source) != (commit := _commit_of(artifact)):
                self._commits[source] = commit
                self.doubt(key for key in configuration.users.get(source, ()) if not self._holds(key, source, commit))
        for input_key in inputs.keys() & self._readers.keys():
            for digest, readers in self._readers[input_key].items():
                if digest != inputs[input_key]:
                    self.doubt(readers)
        while self._found_at and next(iter(self._found_at.values())) < time.monotonic() - _INPUTS_TRUSTED_FOR:
            self.doubt([self._found_at.popitem(last=False)[0]])
        return list(self._doubted)

    def doubt(self, apps: Iterable[Key]) -> None:
        with self.lock:
            now, configured = time.monotonic(), self._configuration.every_app
            self._doubted.update((key, now) for key in apps if key in configured)

    def is_doubted(self, app: Key) -> bool:
        return app in self._doubted

    def put(self, claim: Claim, artifact: Artifact | None, began: float) -> None:
        """Keeps a claim that was worked out from `began` on, unless it has been outdated since. A failure may pass."""
        key = claim.app.key
        with self.lock:
            if claim.problem or self._configuration.every_app.get(key) is not claim.app:
                return
            is_news = key in self._doubted and self._doubted[key] < began
            if not is_news or self._commits.get(claim.app.source_key) != _commit_of(artifact):
                return
            self._drop(key)
            self._claims[key] = claim
            if claim.asked_after < math.inf:
                self._movable.add(key)
            _enter(self._wanting, claim.ids, key)
            _enter(self._scaling, claim.scaled, key)
            if any(map(is_document, claim.ids)):
                self._parents.add(key)
            for input_key, digest in claim.inputs.items():
                self._readers[input_key].setdefault(digest, set()).add(key)
                self._found_at[key] = time.monotonic()

    def wanting(self, ids: Iterable[ObjectId]) -> list[Claim]:
        return self._sure({key for object_id in ids for key in self._wanting.get(object_id, ())})

    def scaling(self, workload: ObjectId) -> list[Claim]:
        return self._sure(self._scaling.get(workload, ()))

    def asked_before(self, moment: float) -> list[Claim]:
        return [claim for claim in self._sure(self._movable) if claim.asked_after < moment]

    def parents(self) -> set[Key]:
        """The Apps that want Sources, Apps or AppSets, by their last known claims."""
        with self.lock:
            return self._parents.copy()

    def wanting_any(self, matches: Callable[[ObjectId], bool]) -> list[Claim]:
        """Goes over all objects, which only the deletion of a Namespace or a CRD needs."""
        return self.wanting(filter(matches, self._wanting))

    def _sure(self, apps: Iterable[Key]) -> list[Claim]:
        return [self._claims[key] for key in apps if key not in self._doubted]

    def _holds(self, key: Key, source: Key, commit: object) -> bool:
        """Whether the claim is known to be the same at this commit of a Source that the App uses."""
        if (claim := self._claims.get(key)) is None or claim.app.chart_source_key == source:
            return False
        head = self._key_index.at_head(claim.app)
        return head is not None and head.key == claim.render_key and _commit_of(head.artifact) == commit

    def _reconfigure(self, after: Configuration) -> None:
        before, self._configuration = self._configuration, after
        for key in before.every_app.keys() - after.every_app.keys():
            self._drop(key)
        # A Source with other settings can show other files at the same commit.
        changed = [key for key, source in before.all_sources.items() if after.all_sources.get(key) != source]
        for source in changed:
            self._commits.pop(source, None)
            self.doubt(after.users.get(source, ()))
        was = before.every_app.get
        self.doubt(key for key, app in after.every_app.items() if was(key) is not app and was(key) != app)

    def _drop(self, key: Key) -> None:
        self._doubted.pop(key, None)
        self._found_at.pop(key, None)
        self._movable.discard(key)
        if (claim := self._claims.pop(key, None)) is None:
            return
        _remove(self._wanting, claim.ids, key)
        _remove(self._scaling, claim.scaled, key)
        self._parents.discard(key)
        for input_key, digest in claim.inputs.items():
            readers = self._readers[input_key]
            readers[digest].remove(key)
            if not readers[digest]:
                del readers[digest]
            if not readers:
                del self._readers[input_key]


def _enter(apps_by_object: dict[ObjectId, tuple[Key, ...]], ids: Iterable[ObjectId], key: Key) -> None:
    alone = (key,)
    for object_id in ids:
        apps_by_object[object_id] = apps_by_object.get(object_id, ()) + alone


def _remove(apps_by_object: dict[ObjectId, tuple[Key, ...]], ids: Iterable[ObjectId], key: Key) -> None:
    for object_id in ids:
        if others := tuple(other for other in apps_by_object.pop(object_id) if other != key):
            apps_by_object[object_id] = others
