"""Builds each App's desired objects, and builds again only when the files, the spec or an input has changed."""

import threading
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import partial
from typing import NamedTuple

import structlog

from gitopsd import __version__
from gitopsd.build import builder
from gitopsd.build.memory import BuildMemory, Deferred, OverCapError, Reservation
from gitopsd.core.errors import BuildError, ProgramError, SourceError
from gitopsd.core.inventory.history import Revision, app_at, deployed
from gitopsd.core.inventory.inventory import Inventory
from gitopsd.core.objects.digest import ContentDigest, Digester, RenderKey, content_of
from gitopsd.core.objects.identity import Key, Owner
from gitopsd.core.output import output_digest
from gitopsd.core.release.digests import RevisionDigests, comparable_inputs
from gitopsd.core.render.artifact import Artifact
from gitopsd.core.render.desired import Catalogue, DesiredSet, prepare
from gitopsd.core.render.flux_controllers import without_starting_flux
from gitopsd.core.render.inputs import InputDigests
from gitopsd.core.render.secret_values import with_secret_values
from gitopsd.core.spec.app import App
from gitopsd.runtime.fetches import FetchPending
from gitopsd.runtime.holds import Block, Holds, Purpose
from gitopsd.runtime.pool import Pool
from gitopsd.runtime.render.helm_history import HelmHistory
from gitopsd.runtime.render.inputs import BuildRequest, InputRecorder, InputResolver
from gitopsd.runtime.render.key_index import KeyIndex, RecordingArtifact
from gitopsd.runtime.render.stabilize import Stabilizer, prepared
from gitopsd.state.inventories import Inventories

log = structlog.get_logger()

BuildFailure = BuildError | ProgramError | SourceError


class MemoryPending(FetchPending):
    """A build waits for its turn at the memory. The reconcile gives its worker back, as it does for a remote."""


class _Keyed(NamedTuple):
    app: App
    artifact: Artifact
    key: RenderKey
    reads: tuple[str, ...]


class _Built(NamedTuple):
    key: str
    input_digests: InputDigests
    result: DesiredSet | BuildFailure


@dataclass
class _Slot:
    """The render key and the last build of one revision of an App."""

    keyed: _Keyed | None = None
    built: _Built | None = None


class _Earlier(NamedTuple):
    today: App
    spec: str
    app: App
    """`today` with the spec of the earlier revision."""
    slot: _Slot


@dataclass
class Renders:
    """One App's part of the RenderCache. It lives in the AppCache.

    A pinned, frozen or blocked App is reconciled at an earlier revision while the latest is still looked at. Each has
    a slot, so that a repair from the earlier one does not make a slow failure of the latest run again.
    """

    latest: _Slot = field(default_factory=_Slot)
    earlier: _Earlier | None = None
    lock: threading.Lock = field(default_factory=threading.Lock)

    def slot_of(self, app: App) -> _Slot:
        earlier = self.earlier
        return earlier.slot if earlier is not None and earlier.app is app else self.latest


@dataclass(frozen=True)
class RenderCache:
    _installation: str
    _digest: Digester
    _renders_of: Callable[[Key], Renders]
    _inputs: InputResolver
    _inventories: Inventories
    _pool: Pool
    _holds: Holds
    _memory: BuildMemory
    _index: KeyIndex

    def key(self, app: App, artifact: Artifact) -> RenderKey:
        """Returns the render key. Equal keys give equal desired objects, as long as the inputs stay the same."""
        if (head := self._index.at_head(app)) is not None and head.artifact is artifact:
            return head.key
        renders = self._renders_of(app.key)
        slot = renders.slot_of(app)
        known = slot.keyed
        if known is None or known.app is not app or known.artifact is not artifact:
            recording = RecordingArtifact(artifact)
            known = _Keyed(app, artifact, self.key_at(app, recording), recording.reads)
            if slot is renders.latest:
                renders.earlier = None  # It holds an artifact, and may never be needed again.
        # With the key in the index, the App holds no artifact that its Source has moved on from.
        slot.keyed = None if self._index.add(*known) else known
        return known.key

    def earlier(self, app: App, revision: Revision) -> App:
        """Returns the App as that revision had it. It is the same object each time, which is how `key` knows it."""
        renders = self._renders_of(app.key)
        known = renders.earlier
        if known is None or known.today is not app or known.spec != revision.spec:
            # While the head waits, the last build is often that revision's. A release's depends on where it stands.
            last = renders.latest.built
            is_reusable = last is not None and isinstance(last.result, DesiredSet) and last.result.release is None
            slot = _Slot(built=last if is_reusable else None)
            known = renders.earlier = _Earlier(app, revision.spec, app_at(app, revision, self._digest), slot)
        return known.app

    def key_at(self, app: App, artifact: Artifact) -> RenderKey:
        """Computes the render key without caching it, for a commit that is looked at once."""
        spec = app.spec
        restarts: str | bool | None = spec.restart_on_config_change
        if restarts:
            restarts = spec.model_dump_json(include={"ignore", "field_managers"})
        content = self._digest([builder.build_key(app, artifact), spec.default_namespace])
        return RenderKey(f"{content}.{self._digest([__version__, restarts])[:8]}")

    def content_digest(self, app: App, artifact: Artifact) -> ContentDigest:
        return content_of(self.key(app, artifact))

    def is_recorded_in(self, inventory: Inventory, build_request: BuildRequest) -> bool:
        """Tells whether building would yield what the inventory lists."""
        latest = deployed(inventory.history)
        if inventory.doubt or (latest is not None and not latest.output):
            return False  # Only a build settles either.
        same_key = inventory.render_key == self.key(build_request.app, build_request.artifact)
        return same_key and self._stands(build_request, inventory.input_digests, succeeded=True)

    def desired(self, build_request: BuildRequest, *, retry: bool, afresh: bool = False) -> DesiredSet:
        """`retry` builds again what failed, or used kinds that were not served. `afresh` builds in any case."""
        work = partial(self._desired, build_request, retry=retry, afresh=afresh)
        return self._inputs.fetches.waiting_outside(work, build_request.ctx)

    def _desired(self, build_request: BuildRequest, *, retry: bool, afresh: bool) -> DesiredSet:
        app = build_request.app
        cluster, _ = self._inputs.place(build_request)
        # What was read with other rights, or on another cluster, is not reused.
        key = f"{self.key(app, build_request.artifact)} {cluster.id} {app.access}"
        renders = self._renders_of(app.key)
        with renders.lock:
            slot = renders.slot_of(app)
            known = slot.built
            if (
                known is None
                or known.key != key
                or afresh
                or (retry and not _is_final(known.result))
                # No retry is for an earlier revision, whose remote may be back by now.
                or (build_request.past is not None and isinstance(known.result, SourceError))
                or not self._stands(build_request, known.input_digests, succeeded=isinstance(known.result, DesiredSet))
                or not self._fits_its_release(build_request, known.result, asks_the_cluster=retry)
            ):
                known = slot.built = self._build_and_hold(key, build_request)
        if isinstance(known.result, Exception):
            raise known.result.copy()
        return known.result

    def _stands(self, build_request: BuildRequest, input_digests: InputDigests, *, succeeded: bool) -> bool:
        with self._holds.taking() as block:
            try:
                stands = self._inputs.stand(build_request, input_digests)
            except FetchPending:
                self._keep_inputs(block, build_request, succeeded=False)
                raise
            if stands:
                self._keep_inputs(block, build_request, succeeded=succeeded)
        return stands

    def _build_and_hold(self, key: str, build_request: BuildRequest) -> _Built:
        release = self._helm_history(build_request)
        inputs, succeeded = InputRecorder(self._inputs, build_request, release), False
        with self._holds.taking() as block:
            try:
                attempt = partial(self._build, build_request, inputs)
                build = partial(self._memory.run, build_request.app.key, attempt, build_request.ctx.remaining)
                if release is None:
                    desired = build()
                else:
                    describes = partial(self._describes, build_request)
                    desired = release.build(build, describes, partial(self.has_other_inputs, build_request))
                succeeded = True
                return _Built(key, inputs.input_digests, desired)
            except Deferred:
                log.info("waiting for memory to build", app=str(build_request.app.key))
                raise MemoryPending(f"memory to build {build_request.app.key}", is_slow=False) from None
            except (BuildError, ProgramError, SourceError) as error:
                return _Built(key, inputs.input_digests, error.copy())  # The original's frames hold the manifests.
            finally:
                self._keep_inputs(block, build_request, succeeded=succeeded)

    def has_other_inputs(self, build_request: BuildRequest, revision: Revision) -> bool:
        """Whether the build has other files than this revision had, or one of that revision's inputs has changed."""
        if self.content_digest(build_request.app, build_request.artifact) != revision.key:
            return True
        return self._inputs.changed(build_request, comparable_inputs(revision))

    def _helm_history(self, build_request: BuildRequest) -> HelmHistory | None:
        if (app := build_request.app).spec.release is None:
            return None
        cluster, client = self._inputs.place(build_request)
        inventory = self._inventories.cached(app.key).inventory
        return HelmHistory(app, build_request.past, inventory, cluster.id, client, self._digest)

    def _fits_its_release(
        self, build_request: BuildRequest, built: DesiredSet | BuildFailure, *, asks_the_cluster: bool
    ) -> bool:
        if isinstance(built, Exception) or (release := self._helm_history(build_request)) is None:
            return True
        return release.still_fits(built, partial(self._describes, build_request), asks_the_cluster=asks_the_cluster)

    def _describes(self, build_request: BuildRequest, desired: DesiredSet, revision: Revision) -> bool:
        app, key = build_request.app, self.key(build_request.app, build_request.artifact)
        digests = RevisionDigests(self._digest, app.spec, "", key, content_of(key), desired.input_digests)
        return replace(digests, output=desired.output).describes(revision)

    def _keep_inputs(self, block: Block, build_request: BuildRequest, *, succeeded: bool) -> None:
        """Decides how long the App holds what a build read.

        A successful build of the newest revision replaces the inputs of the one before. Those of a failed build or an
        earlier revision are held beside them until the next reconcile, which takes them again if they still matter.
        A plan, and a build to learn another App's claims, keep nothing.
        """
        if block.app != build_request.app.key:
            return
        if succeeded and build_request.past is None:
            self._holds.replace((block.app, Purpose.BUILD), block)
        else:
            self._holds.extend((block.app, Purpose.RUNNING), block)

    def _build(self, build_request: BuildRequest, inputs: InputRecorder, memory: Reservation) -> DesiredSet:
        app = build_request.app
        cluster, client = self._inputs.place(build_request)
        timeout = min(app.spec.timeout, client.ctx.remaining())
        build = builder.build(app, build_request.artifact, inputs, memory, timeout=timeout, with_rerenders=True)
        output = output_digest(build, app.spec.namespace, self._digest)
        if handed_down := self._inputs.preview.secrets.get(app.key):
            build = replace(build, secrets=build.secrets | handed_down)
        catalogue = Catalogue(
            lambda api_version, kind: client.discovery.resource(client.reader, api_version, kind),
            lambda resource: inputs.schema(resource.api_version, resource.kind),
        )
        owner = Owner(app.key, self._installation)
        stabilizer = Stabilizer(app.spec, client, cluster.live, inputs, self._digest, self._pool)
        inventory = self._inventories.cached(app.key).inventory
        records = inventory.records if inventory.target_cluster == cluster.id else {}
        key = self.key(app, build_request.artifact)
        stabilizer.hold_random_names(build, output, key, cluster.id, inventory.history, records)
        built, rerenders = prepared(build, lambda one: prepare(one, owner, app.spec.namespace, catalogue, self._digest))
        built = with_secret_values(stabilizer.hold_random_values(built, rerenders, records))
        if app.provenance.is_flux and app.spec.kube_config is None:
            built = without_starting_flux(built, self._digest)
        return replace(stabilizer.stamp_workloads(built), input_digests=inputs.input_digests, output=output)


def _is_final(result: DesiredSet | Exception) -> bool:
    return isinstance(result, OverCapError) or (isinstance(result, DesiredSet) and result.is_resolved)
