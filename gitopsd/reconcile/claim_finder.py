"""Works out which objects the other Apps want, as far as the ClaimIndex that all reconciles share does not know.

An App is built for this only if its inputs have changed since it was applied. Apps that follow the same commits as ours
are judged at our commit, so that a move within one commit is seen whole.
"""

import contextlib
import math
import random
import threading
import time
from collections.abc import Callable, Collection, Iterable, Iterator

from gitopsd.core.errors import BuildError, ClusterError, ProgramError, SourceError
from gitopsd.core.inventory.inventory import Inventory
from gitopsd.core.objects.identity import CONFIG_MAP, SECRET, Key, ObjectId
from gitopsd.core.reason import Reason
from gitopsd.core.render.artifact import Artifact
from gitopsd.core.render.inputs import InputDigests, InputKind
from gitopsd.core.spec.app import App
from gitopsd.core.spec.source import Source
from gitopsd.reconcile.claim_candidates import Candidates
from gitopsd.reconcile.destination import Destination
from gitopsd.runtime.claim_index import Claim, ClaimIndex
from gitopsd.runtime.fetches import FetchPending
from gitopsd.runtime.render.cache import MemoryPending
from gitopsd.runtime.render.inputs import BuildRequest, can_move
from gitopsd.runtime.services import Services
from gitopsd.runtime.sources import SourceRevision, view_of

_MOST_ACCOUNTS_ASKED = 3
_JUST_WRITTEN = "written"
"""Stands for an input's digest, and equals none."""


class ClaimFinder:
    """One is made for each reconcile. In a daemon, whatever needs a remote raises FetchPending."""

    def __init__(
        self,
        services: Services,
        destination: Destination,
        candidates: Candidates,
        at: SourceRevision | None,
        fetched_after: float,
        inputs: InputDigests,
    ) -> None:
        self._services, self._configuration, self._index = services, services.configuration, services.claims
        self._app, self._access, self._ctx = destination.owner.app, destination.access, destination.client.ctx
        self._candidates, self._at = candidates, at
        self._fetched_after, self._began = fetched_after, time.monotonic()
        self._inputs = {key: digest for key, digest in inputs.items() if key[0] != InputKind.CAPABILITIES}
        self._artifacts: dict[Key, Artifact | None] = {}
        self._claims: dict[Key, Claim] = {}
        """Those that this reconcile has worked out itself."""
        self._lock = threading.RLock()

    def fetch_sources(self, matters: Callable[[App], bool]) -> None:
        """Brings up to date the Sources of the Apps that matter, side by side."""
        configuration, sources, due = self._configuration, self._services.sources, []
        for key, source in configuration.all_sources.items():
            users = (configuration.every_app[user] for user in configuration.users.get(key, ()))
            if self._at is not None and self.shares_our_commit(source):
                # Only a chart is read at that Source's own commit.
                users = (app for app in users if app.chart_source_key == key and key != self._at.source.key)
            if self._is_due(source) and any(map(matters, users)):
                due.append(source)
        self._services.pool.each(lambda one: sources.request(one, unless_asked_after=self._oldest_fetch(one)), due)
        for source in due:
            sources.require(source, unless_asked_after=self._oldest_fetch(source))

    def look_up(
        self, ids: Collection[ObjectId], find: Callable[[ClaimIndex], list[Claim]], matters: Callable[[App], bool]
    ) -> list[Claim]:
        """Returns what `find` gives once no claim on these objects is in doubt, and the claims worked out for that.

        They are all of other Apps on our cluster, which need not have the right to apply the objects.
        """
        with self._lock:
            self._note_artifacts()
            found = self._once_known(ids, find, matters)
            if self._ask_remotes_again(matters):
                found = self._once_known(ids, find, matters)
            others = (claim for claim in found if claim.app.key not in self._claims)
            return [*self._claims.values(), *(claim for claim in others if self._candidates.may_claim(claim.app))]

    def note_departure(self, left_at: float) -> None:
        """Takes the wall-clock time at which the objects left Git. Later commits then call for no further fetches."""
        self._fetched_after = min(self._fetched_after, max(time.monotonic() - (time.time() - left_at), 0))

    def note_writes(self, written: Iterable[ObjectId]) -> None:
        """The Apps that read these objects are built again, since the watches may not show our writes yet."""
        for object_id in written:
            if object_id.group_kind in (CONFIG_MAP, SECRET):
                self._inputs[InputKind.DATA, object_id.kind, object_id.namespace, object_id.name] = _JUST_WRITTEN
        self._claims = {key: claim for key, claim in self._claims.items() if not self._disputes(claim.inputs)}

    def current_claim(self, app: App) -> Claim:
        """Returns one App's claim, after a fetch of its Source if that is due."""
        if self._is_due(source := self.source_of(app)) and not self.shares_our_commit(source):
            self._services.sources.require(source, unless_asked_after=self._oldest_fetch(source))
        return self._claim_of(app, lambda _: True)

    def unbuildable(self) -> list[Claim]:
        """Returns the claims that the look-ups so far could not work out."""
        return [claim for claim in self._claims.values() if claim.problem]

    def _once_known(
        self, ids: Collection[ObjectId], find: Callable[[ClaimIndex], list[Claim]], matters: Callable[[App], bool]
    ) -> list[Claim]:
        configuration, index = self._configuration, self._index
        judged, is_first_round = {self._app}, True
        while True:
            with index.lock:
                doubted = set(index.turn_to(configuration, self._artifacts, self._inputs)) - judged
                if not doubted:
                    return [claim for claim in find(index) if claim.app.key != self._app]
            apps = [configuration.every_app[key] for key in doubted - self._claims.keys()]
            judged |= doubted - self._work_out(apps, ids, matters, shares=is_first_round)
            is_first_round = False

    def _ask_remotes_again(self, matters: Callable[[App], bool]) -> bool:
        """Renews, side by side, the claims that rest on an old answer of a remote. Returns whether there were any."""
        with self._index.lock:
            claims = {claim.app.key: claim for claim in self._index.asked_before(self._fetched_after)} | self._claims
        old = (key for key, claim in claims.items() if claim.asked_after < self._fetched_after)
        apps = list(filter(matters, filter(None, map(self._configuration.every_app.get, old))))
        pending = None
        for app in apps:
            self._claims.pop(app.key, None)
            self._index.doubt([app.key])
            try:
                self._claim_of(app, matters, since=self._fetched_after)
            except FetchPending as raised:
                pending = raised
        if pending is not None:
            raise pending
        return bool(apps)

    def _claim_of(self, app: App, matters: Callable[[App], bool], since: float = 0) -> Claim:
        with self._lock:
            if app.key in self._claims:
                return self._claims[app.key]
            began, artifact = time.monotonic(), self._artifact_of(self.source_of(app))
            if self._artifacts.get(app.source_key) is not artifact:
                self._note_artifacts()
            applied = _applied(self._services.stored(app.key).inventory)
            if (artifact := self._artifacts[app.source_key]) is None:
                claim = Claim(app, applied, problem="its Source has not been fetched")
            else:
                build = BuildRequest(app, artifact, self._ctx, since)
                try:
                    claim = self._recorded_claim(build) or self._built_claim(build)
                except FetchPending as pending:
                    if self._is_worth_waiting(pending, build, matters):
                        raise
                    claim = Claim(app, applied, problem=f"it is {pending.message}", artifact=artifact)
                except (BuildError, ProgramError, SourceError, ClusterError) as error:
                    # The cluster's trouble is ours too, but not a right that only this App needs.
                    is_shared = app.access == self._access and error.reason is not Reason.FORBIDDEN
                    if isinstance(error, ClusterError) and is_shared:
                        raise
                    claim = Claim(app, applied, problem=error.message, artifact=artifact)
            self._keep(claim, began)
            return claim

    def _is_worth_waiting(self, pending: FetchPending, build: BuildRequest, matters: Callable[[App], bool]) -> bool:
        """A remote that may hang is waited for only where a deployed App has changed, and so may be the new home."""
        app, inventory = build.app, self._services.stored(build.app.key).inventory
        has_changed = inventory.render_key != self._services.renders.key(app, build.artifact)
        if pending.is_slow:
            return has_changed and bool(inventory.records) and matters(app)
        is_in_our_commit = has_changed and self.shares_our_commit(self.source_of(app))
        return isinstance(pending, MemoryPending) or is_in_our_commit or matters(app)

    def source_of(self, app: App) -> Source:
        return self._configuration.all_sources[app.source_key]

    def shares_our_commit(self, source: Source) -> bool:
        if self._at is None or self._at.is_past:
            return False
        ours = self._at.source
        return view_of(source) == view_of(ours) and (source.key == ours.key or not ours.spec.suspend)

    def _is_due(self, source: Source) -> bool:
        """Whether the Source may have a commit that we do not know of."""
        state = self._services.sources.of(source)
        # A Source that is known to fail is left to its own retries: it could keep us waiting for its whole timeout.
        if state.error is not None or state.asked_at > self._oldest_fetch(source):
            return False
        return state.artifact is None or source.spec.ref.commit is None

    def _oldest_fetch(self, source: Source) -> float:
        if source.key in self._configuration.unpolled:
            return max(self._fetched_after, self._began - source.spec.interval)
        return self._fetched_after

    def _artifact_of(self, source: Source) -> Artifact | None:
        if self._at is not None and self.shares_our_commit(source):
            return self._at.artifact
        return self._services.sources.of(source).artifact

    def _note_artifacts(self) -> None:
        """Forgets the claims that were worked out before their Sources were fetched."""
        for key, users in self._configuration.users.items():
            source = self._configuration.all_sources.get(key)
            artifact = self._artifact_of(source) if source else None
            if self._artifacts.setdefault(key, artifact) is not artifact:
                self._artifacts[key] = artifact
                for user in users:
                    self._claims.pop(user, None)

    def _work_out(
        self, apps: list[App], ids: Collection[ObjectId], matters: Callable[[App], bool], *, shares: bool
    ) -> set[Key]:
        """With `shares`, it passes over the Apps that other reconciles have worked out meanwhile, and returns those.

        An App that could not apply any of the objects is not built, and causes no delay. Asking that takes a request
        for each account, in each reconcile. So where a commit of ours concerns many accounts, their Apps are built
        unasked: that serves all reconciles, and theirs would build them anyway.
        """
        passed_over = set()

        def still_needed(among: list[App]) -> Iterator[App]:
            for app in among:
                if shares and not self._index.is_doubted(app.key):
                    passed_over.add(app.key)
                else:
                    yield app

        apps = list(filter(self._candidates.may_claim, apps))
        random.shuffle(apps)  # Reconciles that need the same claims then begin with different ones.
        unknown = [app for app in still_needed(apps) if not self._learn_from_inventory(app)]
        ours = {app.key: app.access for app in unknown if self.shares_our_commit(self.source_of(app))}
        unasked = ours.keys() if len(set(ours.values())) > _MOST_ACCOUNTS_ASKED else ()
        for app in still_needed(unknown):
            if app.key in unasked or self._candidates.could_apply_any(app, ids):
                self._claim_of(app, matters)
        return passed_over

    def _learn_from_inventory(self, app: App) -> bool:
        """Returns whether the App's inventory gave its claim."""
        began, artifact = time.monotonic(), self._artifacts[app.source_key]
        # A command would wait for the remotes among the inputs, before it knows whether the App has any rights.
        may_wait = not self._services.role.is_daemon and app.access != self._access
        if artifact is None or (may_wait and self._services.stored(app.key).inventory.input_digests):
            return False
        with contextlib.suppress(FetchPending, SourceError):
            if (claim := self._recorded_claim(BuildRequest(app, artifact, self._ctx))) is not None:
                self._keep(claim, began)
        return app.key in self._claims

    def _keep(self, claim: Claim, began: float) -> None:
        """A chart is read at its Source's own commit, and the claim is shared only if the index goes by that one."""
        app = claim.app
        self._claims[app.key] = claim
        if (key := app.chart_source_key) is not None and key != app.source_key:
            state, ours = self._services.sources.known(key), self._artifacts.get(key)
            if state is None or state.artifact is None or ours is None or state.artifact.revision != ours.revision:
                return
        self._index.put(claim, self._artifacts[app.source_key], began)

    def _recorded_claim(self, build: BuildRequest) -> Claim | None:
        """Returns None unless a build would yield what the inventory lists."""
        inventory = self._services.stored(build.app.key).inventory
        if not inventory.render_key or self._disputes(inventory.input_digests):
            return None
        if not self._services.renders.is_recorded_in(inventory, build):
            return None
        return self._claim(build, _applied(inventory), (), inventory.input_digests)

    def _built_claim(self, build: BuildRequest) -> Claim:
        app, renders = build.app, self._services.renders
        desired, inventory = renders.desired(build, retry=False), self._services.stored(app.key).inventory
        if self._disputes(desired.input_digests):
            desired = renders.desired(build, retry=False, afresh=True)
        ids = {*desired.objects, *desired.hooks, *(entry.id for entry in (*desired.rejected, *desired.unresolved))}
        if inventory.pin is not None:
            ids |= _applied(inventory)  # A pinned App also wants what it had back then.
        # The scope of a kind that is not served is unknown, so the object may turn out to be any of these.
        unserved = (object_id for object_id, item in desired.objects.items() if item.resource is None)
        for found in (*unserved, *(entry.id for entry in desired.unresolved)):
            ids |= {found._replace(namespace=""), found._replace(namespace=app.spec.namespace)}
        return self._claim(build, ids, desired.scaled, desired.input_digests)

    def _claim(
        self, build: BuildRequest, ids: set[ObjectId], scaled: Collection[ObjectId], inputs: InputDigests
    ) -> Claim:
        key = self._services.renders.key(build.app, build.artifact)
        asked_after = build.since if any(map(can_move, inputs)) else math.inf
        return Claim(build.app, ids, scaled, render_key=key, inputs=inputs, asked_after=asked_after)

    def _disputes(self, inputs: InputDigests) -> bool:
        """Whether our build got another value for a ConfigMap or a Secret. We may have been ahead of its watch."""
        shared = inputs.keys() & self._inputs.keys()
        return any(key[0] == InputKind.DATA and inputs[key] != self._inputs[key] for key in shared)


def _applied(inventory: Inventory) -> set[ObjectId]:
    return {object_id for object_id, record in inventory.records.items() if not record.stale}
