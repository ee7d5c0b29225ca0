"""Says which other App wants an object. Moves, renames and conflicts between Apps are all decided from this."""

import contextlib
import random
import threading
import time
from collections.abc import Callable, Collection, Iterable, Iterator
from dataclasses import replace
from functools import partial
from typing import NamedTuple

from gitopsd.core.errors import BuildError, ClusterError, GitopsdError, ProgramError, SourceError
from gitopsd.core.inventory.inventory import Inventory
from gitopsd.core.objects.identity import SECRET, VOLUMES, Key, ObjectId, Owner
from gitopsd.core.render.artifact import Artifact
from gitopsd.core.render.inputs import InputDigests, InputKind
from gitopsd.core.spec.access import Access
from gitopsd.core.spec.app import App, AppSpec
from gitopsd.core.spec.source import Source
from gitopsd.kube.errors import ApiError
from gitopsd.reconcile.destination import Destination
from gitopsd.runtime.claim_index import Claim, ClaimIndex
from gitopsd.runtime.fetches import FetchPending
from gitopsd.runtime.render.inputs import BuildRequest
from gitopsd.runtime.services import Services
from gitopsd.runtime.sources import origin_of, view_of
from gitopsd.ssa.contents import may_own_volumes
from gitopsd.ssa.diff.context import DiffContext

_MOST_ACCOUNTS_ASKED = 3


class SourceRevision(NamedTuple):
    """A Source at one of its revisions."""

    source: Source
    artifact: Artifact
    is_past: bool = False
    """The App is kept at it on purpose, while the other Apps of the Source have moved on."""

    @property
    def id(self) -> str:
        return self.artifact.revision.id


class Claims:
    """The claims of the other Apps, as one reconcile sees them.

    They are looked up in an index that all reconciles share, and an App is built for it only if its inputs have changed
    since it was applied. Apps that follow the same commits as ours are judged at our commit, so that a move within one
    commit is seen whole. In a daemon, a question that needs a remote raises FetchPending.
    """

    def __init__(
        self,
        services: Services,
        destination: Destination,
        at: SourceRevision | None,
        fetched_after: float,
        inputs: InputDigests | None = None,
    ) -> None:
        """`at` is None for an App that was removed, and `inputs` are what our own build read.

        A Source that could matter is fetched again, unless that was done since `fetched_after`.
        """
        self._services, self._configuration, self._index = services, services.configuration, services.claims
        self._app, self._access = destination.owner.app, destination.access
        self._cluster_id, self._ctx = destination.cluster.id, destination.client.ctx
        self._at, self._source = at, at.source if at else None
        self._fetched_after, self._began = fetched_after, time.monotonic()
        self._inputs = {key: digest for key, digest in (inputs or {}).items() if key[0] != InputKind.CAPABILITIES}
        self._artifacts: dict[Key, Artifact | None] = {}
        self._claims: dict[Key, Claim] = {}
        """Those that this reconcile has worked out itself."""
        self._rights: dict[tuple[Access, ObjectId], bool] = {}
        self._changed: dict[tuple[Key, str], bool] = {}
        self._lock = threading.RLock()

    def diff_context(self, destination: Destination, spec: AppSpec, secrets: frozenset[str]) -> DiffContext:
        """What the diff of an object is given. It asks here before it adopts an object or sets its replicas."""
        reader, owner, digest = destination.client.reader, destination.owner, destination.digest
        return DiffContext(reader, spec, owner, digest, secrets, self._objection_to_adopting, self._is_scaled_by_others)

    def claimants(self, ids: Collection[ObjectId], staying: Iterable[ObjectId]) -> dict[ObjectId, Key]:
        """For those of these objects that another App wants, that App. `staying` are our other objects."""
        is_routine = self._at is not None and _is_routine_deletion(ids, staying)
        matters = partial(self._could_gain, ids, only_if_there=is_routine and self._services.role.is_daemon)
        self._fetch_sources(matters)
        claims = self._look_up(ids, lambda index: index.wanting(ids), matters)
        asked = set(ids)
        pairs = ((found, claim.app) for claim in claims for found in asked.intersection(claim.ids))
        return {found: app.key for found, app in pairs if self._could_apply(app, found)}

    def wanted_like(self, like: ObjectId, matches: Callable[[ObjectId], bool]) -> set[ObjectId]:
        """The matching objects that are wanted by the Apps which may write an object like this one."""
        matters = partial(self._could_gain, [like], only_if_there=False)
        self._fetch_sources(matters)
        claims = self._look_up([like], lambda index: index.wanting_any(matches), matters)
        wanted = ((claim.app, list(filter(matches, claim.ids))) for claim in claims)
        return {object_id for app, ids in wanted if ids and self._could_apply(app, like) for object_id in ids}

    def unbuildable_claimant(self, object_id: ObjectId, last_seen_in: str, leaving: Collection[Key]) -> Claim | None:
        """An App that cannot be built, and whose files have changed since the object was last seen in a commit.

        Custom resources among `leaving` are being deleted themselves, and do not count. Ask `claimants` first.
        """
        for claim in (claim for claim in self._claims.values() if claim.problem):
            if claim.app.key in leaving and claim.app.provenance.uid:
                continue
            if self._could_apply(claim.app, object_id) and self._may_have_gained(claim, last_seen_in):
                # Its error may quote what this App's account cannot read.
                return replace(claim, problem="see its status") if self._access.account else claim
        return None

    def namesakes_of_release(self, name: str, storage_namespace: str) -> dict[Key, str]:
        """The other Apps that are this Helm release, each with the UID of the last record that it knows."""
        found = {}
        for key in self._configuration.releases.get(name, ()):
            app = self._configuration.every_app[key]
            if (settings := app.spec.release) is None or key == self._app:
                continue
            is_same_place = (settings.storage_namespace or app.spec.namespace) == storage_namespace
            if (
                is_same_place
                and self._may_claim(app)
                and self._could_apply(app, ObjectId(*SECRET, storage_namespace, ""))
            ):
                releases = (entry.release for entry in self._services.stored(key).inventory.history)
                found[key] = next((release.uid for release in releases if release and release.uid), "")
        return found

    def failing_app_set(self) -> Key | None:
        """An AppSet whose Apps are not all known, and that uses our commits. One of those Apps may want our objects."""
        sources = self._configuration.sources
        for key, expansion in self._configuration.expansions.items():
            if expansion.is_complete or not expansion.bears_on(self._app):
                continue
            used = {*expansion.commits, *expansion.deploys_from} & sources.keys()
            if any(self._source is None or origin_of(sources[one]) == origin_of(self._source) for one in used):
                return key
        return None

    def may_be_outdated(self) -> bool:
        """Whether our commit may lack objects only because it is not the newest.

        Another process, such as a `sync` beside the daemon, can record objects from a commit that we have yet to fetch.
        """
        services, at = self._services, self._at
        if self._lagging_app_set(self._app):
            return True
        if at is None or at.is_past:
            return False
        if services.configuration.all_sources.get(at.source.key) != at.source:
            return True
        state = services.sources.of(at.source)
        if changed_at := services.inventories.changed_by_others_at(self._app):
            if state.error is None:
                services.sources.require(at.source, unless_asked_after=changed_at)
            if state.error is not None:
                return True
        return state.artifact is None or state.artifact.revision.id != at.id

    def last_commit_as_applied(self, build: BuildRequest, inventory: Inventory) -> str:
        """The newest commit that still had what the inventory lists. Other Apps' changes are looked for after it.

        The inventory names the first commit with those files, and unrelated ones may have followed it.
        """
        services = self._services
        source = services.configuration.all_sources.get(build.app.source_key)
        if source is not None and inventory.render_key:
            for commit in services.commits_of(source):
                if commit == inventory.revision:
                    break
                if commit == build.artifact.revision.id:
                    continue
                with contextlib.suppress(GitopsdError):
                    if services.renders.key_at(build.app, services.sources.at(source, commit)) == inventory.render_key:
                        return commit
        return inventory.revision

    def _objection_to_adopting(self, object_id: ObjectId, holder: Owner) -> str | None:
        """Why the object may not be taken from the App that its labels name."""
        services, configuration = self._services, self._configuration
        belongs, refused = f"it belongs to the App {holder.app}", f"so {self._app} is refused"
        if holder.installation not in ("", services.installation.id):
            return f"{belongs} of another gitopsd installation ({holder.installation}), {refused}"
        app = None if holder.app == self._app else configuration.every_app.get(holder.app)
        if app is None:
            is_invalid = ("App", holder.app) in configuration.unusable
            if is_invalid and object_id in services.inventories.cached(holder.app).inventory.records:
                return f"{belongs}, which is invalid for now, {refused}"
            was_its = object_id in services.stored(holder.app).inventory.records
            if was_its and (app_set := self._lagging_app_set(holder.app) or self._incomplete_app_set(holder.app)):
                return f"{belongs}, which the AppSet {app_set} may still generate, {refused}"
            return None
        if app.provenance.app_set is not None and self._lagging_app_set(app.key):
            return f"{belongs}, whose AppSet has yet to see the newest commit, {refused} for now"
        if not (self._may_claim(app) and self._could_apply(app, object_id)):
            return None
        if self._is_due(source := self._source_of(app)):
            services.sources.require(source, unless_asked_after=self._oldest_fetch(source))
        claim = self._claim_of(app, lambda _: True)
        if claim.problem:
            return f"{belongs}, which cannot be built and may still want it, {refused}"
        return f"{belongs}, which still wants it, {refused}" if object_id in claim.ids else None

    def _is_scaled_by_others(self, object_id: ObjectId) -> bool:
        """A daemon goes by the commits that it has: an ordinary write must not wait for another App's remote."""
        if not self._services.role.is_daemon:
            self._fetch_sources(partial(self._could_gain, [object_id], only_if_there=False))
        claims = self._look_up([object_id], lambda index: index.scaling(object_id), lambda _: False)
        return any(object_id in claim.scaled and self._could_apply(claim.app, object_id) for claim in claims)

    def _incomplete_app_set(self, app: Key) -> Key | None:
        expansions = self._configuration.expansions.items()
        return next((key for key, one in expansions if not one.is_complete and one.bears_on(app)), None)

    def _lagging_app_set(self, app: Key) -> Key | None:
        """An AppSet that may generate this App, and that was expanded at another commit than the newest."""
        if not self._services.role.is_daemon:
            return None  # Without a daemon, each Source is fetched once, and before any reconcile.
        for key, expansion in self._configuration.expansions.items():
            commits = expansion.commits.items()
            if expansion.bears_on(app) and not all(self._is_newest(source, commit) for source, commit in commits):
                return key
        return None

    def _is_newest(self, key: Key, commit: str | None) -> bool:
        sources, source, ours = self._services.sources, self._configuration.sources[key], self._source
        if self._services.configuration.sources.get(key) != source:
            return False
        state = sources.of(source)
        if source is not ours and state.error is None and state.asked_at <= self._fetched_after:
            sources.require(source, unless_asked_after=self._fetched_after)
        # If its own fetch fails, ours can still tell where the same commits stand.
        is_alike = ours is not None and view_of(ours) == view_of(source) and not source.spec.suspend
        if state.error is not None and ours is not None and is_alike and not ours.spec.suspend:
            state = sources.of(ours)
        return (state.artifact.revision.id if state.artifact else None) == commit

    def _may_claim(self, app: App) -> bool:
        """A suspended or manual App applies what it wants later. One that observes, or is elsewhere, never does."""
        if app.spec.mode == "observe":
            return False
        if not app.access.secret:
            return not self._cluster_id
        if cluster := self._services.clusters.known(app.access):
            return cluster.id == self._cluster_id
        stored = self._services.stored(app.key)
        if stored.guard is not None and stored.inventory.access == app.access:
            return stored.inventory.target_cluster == self._cluster_id
        # A tenant's kubeconfig could lead to a server that never answers.
        if self._is_another_tenants(app) or self._services.clusters.has_failed(app.access):
            return False
        with contextlib.suppress(ClusterError):
            return self._services.clusters.of(app.access, self._ctx).id == self._cluster_id
        return False

    def _is_another_tenants(self, app: App) -> bool:
        return app.provenance.is_tenant and app.key.namespace != self._app.namespace

    def _could_apply(self, app: App, object_id: ObjectId) -> bool:
        """Whether RBAC lets the App patch this kind in this namespace."""
        access = app.access
        if not access.account or access == self._access:
            return True
        # The server behind a tenant's kubeconfig could grant it anything.
        if access.secret and self._is_another_tenants(app):
            return False
        right = access, object_id._replace(name="")
        if right not in self._rights:
            client = self._services.clusters.of(access, self._ctx).client(self._ctx)
            resource = client.discovery.in_group(client.reader, object_id.group, object_id.kind)
            try:
                allowed = resource and client.reader.may_patch(resource.group, resource.plural, object_id.namespace, "")
            except ApiError as error:
                if error.status != 403:
                    raise
                allowed = False
            self._rights[right] = bool(allowed)
        return self._rights[right]

    def _source_of(self, app: App) -> Source:
        return self._configuration.all_sources[app.source_key]

    def _shares_our_commit(self, source: Source) -> bool:
        if self._at is None or self._at.is_past:
            return False
        ours = self._at.source
        return view_of(source) == view_of(ours) and (source.key == ours.key or not ours.spec.suspend)

    def _could_gain(self, ids: Collection[ObjectId], app: App, *, only_if_there: bool) -> bool:
        """Whether a commit that we have yet to fetch could give the App one of these objects.

        With `only_if_there`, an App that has been deployed counts only for the namespaces that it is in already.
        """
        if app.key == self._app or not self._may_claim(app):
            return False
        if namespace := app.spec.target_namespace:
            ids = [object_id for object_id in ids if object_id.namespace in ("", namespace)]
        elif only_if_there and (records := self._services.stored(app.key).inventory.records):
            namespaces = {app.spec.namespace, *(object_id.namespace for object_id in records)}
            ids = [object_id for object_id in ids if object_id.namespace in namespaces]
        return self._could_apply_any(app, ids)

    def _could_apply_any(self, app: App, ids: Iterable[ObjectId]) -> bool:
        return any(self._could_apply(app, object_id) for object_id in ids)

    def _fetch_sources(self, matters: Callable[[App], bool]) -> None:
        """Brings up to date the Sources of the Apps that matter, side by side."""
        configuration, sources, due = self._configuration, self._services.sources, []
        for key, source in configuration.all_sources.items():
            users = (configuration.every_app[user] for user in configuration.users.get(key, ()))
            if self._is_due(source) and any(map(matters, users)):
                due.append(source)
        self._services.pool.each(lambda one: sources.request(one, unless_asked_after=self._oldest_fetch(one)), due)
        for source in due:
            sources.require(source, unless_asked_after=self._oldest_fetch(source))

    def _is_due(self, source: Source) -> bool:
        """Whether the Source may have a commit that we do not know of."""
        state = self._services.sources.of(source)
        # A Source that is known to fail is left to its own retries: it could keep us waiting for its whole timeout.
        if state.error is not None or state.asked_at > self._oldest_fetch(source) or self._shares_our_commit(source):
            return False
        return state.artifact is None or source.spec.ref.commit is None

    def _oldest_fetch(self, source: Source) -> float:
        if source.key in self._configuration.unpolled:
            return max(self._fetched_after, self._began - source.spec.interval)
        return self._fetched_after

    def _artifact_of(self, source: Source) -> Artifact | None:
        if self._at is not None and self._shares_our_commit(source):
            return self._at.artifact
        return self._services.sources.of(source).artifact

    def _look_up(
        self, ids: Collection[ObjectId], find: Callable[[ClaimIndex], list[Claim]], matters: Callable[[App], bool]
    ) -> list[Claim]:
        """Returns what `find` gives once no claim on these objects is in doubt, and the claims worked out for that.

        They are all of other Apps on our cluster, which need not have the right to apply the objects.
        """
        configuration, index = self._configuration, self._index
        with self._lock:
            self._note_artifacts()
            judged, is_first_round = {self._app}, True
            while True:
                with index.lock:
                    doubted = set(index.turn_to(configuration, self._artifacts, self._inputs)) - judged
                    if not doubted:
                        found = [claim for claim in find(index) if claim.app.key != self._app]
                        break
                apps = [configuration.every_app[key] for key in doubted - self._claims.keys()]
                judged |= doubted - self._work_out(apps, ids, matters, shares=is_first_round)
                is_first_round = False
            found = [claim for claim in found if claim.app.key not in self._claims and self._may_claim(claim.app)]
            return [*self._claims.values(), *found]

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

        apps = list(filter(self._may_claim, apps))
        random.shuffle(apps)  # Reconciles that need the same claims then begin with different ones.
        unknown = [app for app in still_needed(apps) if not self._learn_from_inventory(app)]
        ours = {app.key: app.access for app in unknown if self._shares_our_commit(self._source_of(app))}
        unasked = ours.keys() if len(set(ours.values())) > _MOST_ACCOUNTS_ASKED else ()
        for app in still_needed(unknown):
            if app.key in unasked or self._could_apply_any(app, ids):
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
                self._claims[app.key] = claim
                self._index.put(claim, artifact, began)
        return app.key in self._claims

    def _recorded_claim(self, build: BuildRequest) -> Claim | None:
        """Returns None unless a build would yield what the inventory lists."""
        inventory = self._services.stored(build.app.key).inventory
        if not inventory.render_key or self._disputes(inventory.input_digests):
            return None
        if not self._services.renders.is_recorded_in(inventory, build):
            return None
        return Claim(build.app, _applied(inventory), render_key=inventory.render_key, inputs=inventory.input_digests)

    def _claim_of(self, app: App, matters: Callable[[App], bool]) -> Claim:
        """A remote that has yet to answer is waited for only if the App matters."""
        with self._lock:
            if app.key in self._claims:
                return self._claims[app.key]
            began, artifact = time.monotonic(), self._artifact_of(self._source_of(app))
            if self._artifacts.get(app.source_key) is not artifact:
                self._note_artifacts()
            try:
                claim = self._build_claim(app, self._artifacts[app.source_key])
            except FetchPending as pending:
                if matters(app):
                    raise
                applied = _applied(self._services.stored(app.key).inventory)
                claim = Claim(app, applied, problem=f"it is {pending.message}", artifact=artifact)
            self._claims[app.key] = claim
            self._index.put(claim, self._artifacts[app.source_key], began)
            return claim

    def _build_claim(self, app: App, artifact: Artifact | None) -> Claim:
        inventory, renders = self._services.stored(app.key).inventory, self._services.renders
        applied = _applied(inventory)
        if artifact is None:
            return Claim(app, applied, problem="its Source has not been fetched")
        try:
            build = BuildRequest(app, artifact, self._ctx)
            if (claim := self._recorded_claim(build)) is not None:
                return claim
            desired = renders.desired(build, retry=False)
            if self._disputes(desired.input_digests):
                desired = renders.desired(build, retry=False, afresh=True)
        except (BuildError, ProgramError, SourceError, ClusterError) as error:
            if isinstance(error, ClusterError) and app.access == self._access:
                raise
            return Claim(app, applied, problem=error.message, artifact=artifact)
        ids = {*desired.objects, *desired.hooks, *(entry.id for entry in (*desired.rejected, *desired.unresolved))}
        if inventory.pin is not None:
            ids |= applied  # A pinned App also wants what it had back then.
        # The scope of a kind that is not served is unknown, so the object may turn out to be any of these.
        unserved = (object_id for object_id, item in desired.objects.items() if item.resource is None)
        for found in (*unserved, *(entry.id for entry in desired.unresolved)):
            ids |= {found._replace(namespace=""), found._replace(namespace=app.spec.namespace)}
        return Claim(app, ids, desired.scaled, render_key=renders.key(app, artifact), inputs=desired.input_digests)

    def _disputes(self, inputs: InputDigests) -> bool:
        """Whether our build got another value for a ConfigMap or a Secret. We may have been ahead of its watch."""
        shared = inputs.keys() & self._inputs.keys()
        return any(key[0] == InputKind.DATA and inputs[key] != self._inputs[key] for key in shared)

    def _may_have_gained(self, claim: Claim, commit: str) -> bool:
        if (claim.app.key, commit) not in self._changed:
            self._changed[claim.app.key, commit] = self._has_changed_since(claim, commit)
        return self._changed[claim.app.key, commit]

    def _has_changed_since(self, claim: Claim, commit: str) -> bool:
        source = self._source_of(claim.app)
        is_shared = self._shares_our_commit(source)
        if self._at is None and not claim.ids:
            return True  # A removed App may live on as this one, under a new name.
        if claim.artifact is None or (self._at is not None and not is_shared):
            return False
        sources, renders = self._services.sources, self._services.renders
        with contextlib.suppress(GitopsdError):
            before = sources.at(source, commit) if is_shared else sources.of(source).driver.cached(commit)
            return before is not None and renders.key_at(claim.app, before) != renders.key(claim.app, claim.artifact)
        return True


def _applied(inventory: Inventory) -> set[ObjectId]:
    return {object_id for object_id, record in inventory.records.items() if not record.stale}


def _is_routine_deletion(ids: Collection[ObjectId], staying: Iterable[ObjectId]) -> bool:
    """Whether Git can bring the objects back whole, and the App stays in each of their namespaces."""
    namespaces = {object_id.namespace for object_id in ids}
    if "" in namespaces or any(one.group_kind in (SECRET, *VOLUMES) or may_own_volumes(one) for one in ids):
        return False
    return namespaces <= {object_id.namespace for object_id in staying}
