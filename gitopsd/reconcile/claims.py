"""Says which other App wants an object. Moves, renames and conflicts between Apps are all decided from this."""

import contextlib
import time
from collections.abc import Callable, Collection, Iterable, Iterator
from datetime import datetime
from functools import partial
from itertools import takewhile

from gitopsd.core.errors import GitopsdError
from gitopsd.core.fleet.configuration import document_of
from gitopsd.core.inventory.inventory import Inventory, Record
from gitopsd.core.objects.identity import SECRET, VOLUMES, Key, ObjectId, Owner
from gitopsd.core.render.inputs import InputDigests
from gitopsd.core.spec.app import App, AppSpec
from gitopsd.core.spec.source import Ref, Source
from gitopsd.core.spec.trust import with_inputs
from gitopsd.core.syntax.git_url import repository_identity
from gitopsd.reconcile import children
from gitopsd.reconcile.claim_candidates import Candidates
from gitopsd.reconcile.claim_finder import ClaimFinder
from gitopsd.reconcile.destination import Destination
from gitopsd.reconcile.resources import followed_kinds
from gitopsd.runtime.claim_index import Claim
from gitopsd.runtime.render.inputs import BuildRequest
from gitopsd.runtime.services import Services
from gitopsd.runtime.sources import SourceRevision, origin_of, view_of
from gitopsd.ssa.contents import may_own_volumes
from gitopsd.ssa.diff.context import DiffContext


class Claims:
    """The claims of the other Apps, as one reconcile sees them. What needs a remote may raise FetchPending."""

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
        self._services, self._configuration = services, services.configuration
        self._app, self._access = destination.owner.app, destination.access
        self._at, self._source, self._fetched_after = at, at.source if at else None, fetched_after
        self._ctx, self._candidates = destination.client.ctx, Candidates(services, destination)
        self._finder = ClaimFinder(services, destination, self._candidates, at, fetched_after, inputs or {})
        self._changed: dict[tuple[Key, str], bool] = {}

    def diff_context(self, destination: Destination, spec: AppSpec, secrets: frozenset[str]) -> DiffContext:
        """What the diff of an object is given. It asks here before it adopts an object or sets its replicas."""
        reader, owner, digest = destination.client.reader, destination.owner, destination.digest
        questions = self._objection_to_adopting, self._is_scaled_by_others, self._shares_with
        return DiffContext(reader, spec, owner, digest, secrets, *questions)

    def offer(self, claimant: Key) -> None:
        """Has one of Flux's Apps adopt what we have given up. It was content to share that, and so is not retrying."""
        if self._configuration.every_app[claimant].provenance.is_flux and self._services.role.writes:
            self._services.listeners.object_offered(claimant)

    def before_pruning(self, left_at: float, written: Iterable[ObjectId]) -> None:
        """Takes the time at which the last of the stale objects left Git, and what this reconcile has written."""
        self._finder.note_departure(left_at)
        self._finder.note_writes(written)

    def claimants(self, ids: Collection[ObjectId], staying: Iterable[ObjectId]) -> dict[ObjectId, Key]:
        """For those of these objects that another App wants, that App. `staying` are our other objects."""
        is_routine = self._at is not None and _is_routine_deletion(ids, staying)
        matters = partial(self._candidates.could_gain, ids, only_if_there=is_routine and self._services.role.is_daemon)
        self._finder.fetch_sources(matters)
        claims = self._finder.look_up(ids, lambda index: index.wanting(ids), matters)
        asked = set(ids)
        pairs = ((found, claim.app) for claim in claims for found in asked.intersection(claim.ids))
        return {found: app.key for found, app in pairs if self._candidates.could_apply(app, found)}

    def wanted_like(self, like: ObjectId, matches: Callable[[ObjectId], bool]) -> set[ObjectId]:
        """The matching objects that are wanted by the Apps which may write an object like this one."""
        matters = partial(self._candidates.could_gain, [like], only_if_there=False)
        self._finder.fetch_sources(matters)
        claims = self._finder.look_up([like], lambda index: index.wanting_any(matches), matters)
        wanted = ((claim.app, list(filter(matches, claim.ids))) for claim in claims)
        return {
            object_id for app, ids in wanted if ids and self._candidates.could_apply(app, like) for object_id in ids
        }

    def unbuildable_claimant(
        self, object_id: ObjectId, record: Record, leaving: Collection[ObjectId]
    ) -> tuple[Key, str] | None:
        """An App that cannot be built and may have been given the object, with its problem. Ask `claimants` first.

        `leaving` are the objects that we delete. An App that goes with one does not count: its directory may have gone
        too, and it would block its own removal.
        """
        for key, problem in self._unbuildable(object_id, record, leaving):
            # Its error may quote what this App's account cannot read.
            return key, "see its status" if self._access.account else problem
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
                and self._candidates.may_claim(app)
                and self._candidates.could_apply(app, ObjectId(*SECRET, storage_namespace, ""))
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

    def lagging_parent(self, leaving: Collection[Record]) -> Key | None:
        """An App that deploys Apps from our commits, and whose change to them is not in the configuration yet.

        One of those Apps may want the objects that are leaving. A parent is given its own timeout, at most.
        """
        services, configuration, at = self._services, self._configuration, self._at
        if at is None or at.is_past or not (services.role.is_daemon and followed_kinds(services)):
            return None
        latest = max(leaving, key=lambda record: record.left_at)
        # Only its claim shows that an App is about to deploy its first child.
        for key in sorted({self._app, *configuration.children, *services.claims.parents()}):
            if (parent := configuration.every_app.get(key)) is None or parent.access.secret:
                continue
            is_overdue = time.time() - latest.left_at > children.longest_wait_for(parent)
            if not is_overdue and self._is_lagging(parent, at, latest.left_after):
                return key
        return None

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

    def _unbuildable(
        self, object_id: ObjectId, record: Record, leaving: Collection[ObjectId]
    ) -> Iterator[tuple[Key, str]]:
        """Yields the Apps whose files have changed since the object was last seen, and new, unusable children."""
        services, configuration, could_apply = self._services, self._configuration, self._candidates.could_apply
        is_dropped = partial(children.is_dropped, services, configuration, leaving=leaving)
        for claim in self._finder.unbuildable():
            could_have_it = not is_dropped(claim.app.resource_id) and could_apply(claim.app, object_id)
            if could_have_it and self._at is None and claim.app.provenance.is_flux:
                # Otherwise one release that never installed would keep every deleted resource from going.
                child = configuration.deployed.get(resource := claim.app.resource_id)
                parent = configuration.every_app.get(child.parent) if child else None
                could_have_it = parent is not None and self._may_have_come_for(record, parent, resource)
            if could_have_it and self._may_have_gained(claim, record.left_after):
                yield claim.app.key, claim.problem
        for resource, child in configuration.unusable_children.items():
            name, parent = document_of(resource), configuration.every_app.get(child.parent)
            if parent is None or is_dropped(resource) or services.stored(name[1]).inventory.records:
                continue
            if self._may_have_come_for(record, parent, resource) and could_apply(parent, object_id):
                yield name[1], configuration.unusable[name]

    def _may_have_come_for(self, record: Record, parent: App, resource: ObjectId) -> bool:
        """Whether the parent may have created this resource in the change by which an object of ours left Git."""
        created = self._configuration.deployed[resource].created
        if not created or datetime.fromisoformat(created).timestamp() < record.left_at - children.LONGEST_WAIT:
            return False
        if self._at is None:
            return resource.namespace == self._app.namespace  # A removed App may live on as this one.
        return parent.key == self._app or self._has_changed_with_us(parent, self._at, record.left_after)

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
        if not (self._candidates.may_claim(app) and self._candidates.could_apply(app, object_id)):
            return None
        if self._shares_with(holder) and app.access.account and not self._access.account:
            return None  # A tenant cannot keep an object from the platform by having it first.
        # A parent that waits for the health of a renamed child prunes the old one only after the new one has adopted.
        if app.provenance.is_flux and children.is_dropped(services, configuration, app.resource_id):
            return None
        claim = self._finder.current_claim(app)
        if claim.problem:
            return f"{belongs}, which cannot be built and may still want it, {refused}"
        return f"{belongs}, which still wants it, {refused}" if object_id in claim.ids else None

    def _shares_with(self, holder: Owner) -> bool:
        """Flux lets several of its resources declare one object, and fleets do so with their Namespaces."""
        apps = [self._configuration.every_app.get(key) for key in (self._app, holder.app)]
        is_ours = holder.installation in ("", self._services.installation.id)
        return is_ours and all(app is not None and app.provenance.is_flux for app in apps)

    def _is_scaled_by_others(self, object_id: ObjectId) -> bool:
        """A daemon goes by the commits that it has: an ordinary write must not wait for another App's remote."""
        if not self._services.role.is_daemon:
            self._finder.fetch_sources(partial(self._candidates.could_gain, [object_id], only_if_there=False))
        claims = self._finder.look_up([object_id], lambda index: index.scaling(object_id), lambda _: False)
        return any(object_id in claim.scaled and self._candidates.could_apply(claim.app, object_id) for claim in claims)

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

    def _is_lagging(self, parent: App, at: SourceRevision, last_seen_in: str) -> bool:
        services, source = self._services, self._finder.source_of(parent)
        if parent.key == self._app:  # It has applied its objects by the time that it prunes.
            return children.has_unread_children(services, self._configuration, parent)
        if not self._has_changed_with_us(parent, at, last_seen_in):
            return False
        is_shared = self._finder.shares_our_commit(source)
        artifact = at.artifact if is_shared else services.sources.of(source).artifact
        if artifact is None or not children.is_about_to_apply(services, BuildRequest(parent, artifact, self._ctx)):
            return children.has_unread_children(services, self._configuration, parent)
        if is_shared and source.key != at.source.key:  # Its next poll may be far off.
            services.sources.request(source, unless_asked_after=self._fetched_after)
        return True

    def _has_changed_with_us(self, app: App, at: SourceRevision, since: str) -> bool:
        """Whether the commits of ours after that one may have changed the App too."""
        services, source = self._services, self._finder.source_of(app)
        if self._has_our_chart(app):
            return True
        if self._finder.shares_our_commit(source):
            return self._is_touched(app, at, since)
        if not self._has_our_repository(source):
            return False
        state = services.sources.of(source)
        if state.error is None and not source.spec.suspend:
            services.sources.require(source, unless_asked_after=self._fetched_after)
        return self._may_have_gained(Claim(app, (), artifact=state.artifact), since)

    def _has_our_repository(self, source: Source) -> bool:
        """Whether one commit can move both Sources, though they show other files, as generated artifacts do."""
        if (ours := self._source) is None or not (
            source.provenance.is_flux or source.spec.compose or ours.spec.compose
        ):
            return False
        return not self._repositories_of(source).isdisjoint(self._repositories_of(ours))

    def _repositories_of(self, source: Source) -> set[tuple[str, Ref]]:
        known = self._configuration.sources
        behind = (known[key].spec for key in with_inputs([source.key], known) & known.keys())
        return {(repository_identity(spec.url), spec.ref) for spec in behind if spec.url}

    def _has_our_chart(self, app: App) -> bool:
        """Whether the App's chart comes from our commits. Its render key does not show a change to that."""
        source = self._configuration.sources.get(app.chart_source_key) if app.chart_source_key else None
        return source is not None and (self._finder.shares_our_commit(source) or self._has_our_repository(source))

    def _is_touched(self, app: App, at: SourceRevision, since: str) -> bool:
        """Whether a commit after that one changed the files of an App that shares ours."""
        inventory = self._services.stored(app.key).inventory
        if inventory.render_key != self._services.renders.key(app, at.artifact):
            return self._may_have_gained(Claim(app, (), artifact=at.artifact), since)
        later = takewhile(lambda commit: commit != since, self._services.commits_of(at.source))
        return inventory.revision in (at.id, *later)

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

    def _may_have_gained(self, claim: Claim, commit: str) -> bool:
        if (claim.app.key, commit) not in self._changed:
            self._changed[claim.app.key, commit] = self._has_changed_since(claim, commit)
        return self._changed[claim.app.key, commit]

    def _has_changed_since(self, claim: Claim, commit: str) -> bool:
        source = self._finder.source_of(claim.app)
        is_shared = self._finder.shares_our_commit(source)
        if self._at is None and not claim.ids:
            return True  # A removed App may live on as this one, under a new name.
        is_related = not is_shared and self._has_our_repository(source)
        if claim.artifact is None or (self._at is not None and not (is_shared or is_related)):
            return False
        sources, renders = self._services.sources, self._services.renders
        with contextlib.suppress(GitopsdError):
            before = sources.at(source, commit) if is_shared else sources.of(source).driver.cached(commit)
            if before is None:  # The revisions of a Source that is composed of several have other names than ours.
                return is_related
            return renders.key_at(claim.app, before) != renders.key(claim.app, claim.artifact)
        return True


def _is_routine_deletion(ids: Collection[ObjectId], staying: Iterable[ObjectId]) -> bool:
    """Whether Git can bring the objects back whole, and the App stays in each of their namespaces."""
    namespaces = {object_id.namespace for object_id in ids}
    if "" in namespaces or any(one.group_kind in (SECRET, *VOLUMES) or may_own_volumes(one) for one in ids):
        return False
    return namespaces <= {object_id.namespace for object_id in staying}
