"""Each App's desired objects, built only when their inputs change."""

import threading
from collections import defaultdict
from collections.abc import Collection
from dataclasses import dataclass, replace
from typing import NamedTuple

from gitopsd import __version__
from gitopsd.build import builder
from gitopsd.core.errors import BuildError, ProgramError, SourceError
from gitopsd.core.inventory.history import Revision, app_at
from gitopsd.core.inventory.inventory import Inventory
from gitopsd.core.objects.digest import ContentDigest, Digester, RenderKey
from gitopsd.core.objects.identity import Key, Owner
from gitopsd.core.render.artifact import Artifact
from gitopsd.core.render.desired import Catalogue, DesiredSet, prepare
from gitopsd.core.render.inputs import InputDigests
from gitopsd.core.spec.app import App
from gitopsd.runtime.pool import Pool
from gitopsd.runtime.render.inputs import BuildRequest, InputRecorder, InputResolver
from gitopsd.runtime.render.stabilize import Stabilizer
from gitopsd.state.inventories import Inventories

BuildFailure = BuildError | ProgramError | SourceError


class _Keyed(NamedTuple):
    app: App
    artifact: Artifact
    key: RenderKey


@dataclass
class _Earlier:
    """A pinned or frozen App is asked about at two revisions in each pass, so the earlier one has a key of its own."""

    today: App
    asked: tuple[str, bool]
    app: App
    keyed: _Keyed | None = None
    built: "_Built | None" = None
    """Apart from the latest build, so that a repair does not make a slow failure run again."""


class _Built(NamedTuple):
    key: str
    input_digests: InputDigests
    result: DesiredSet | BuildFailure


class RenderCache:
    def __init__(
        self, installation: str, digest: Digester, inputs: InputResolver, inventories: Inventories, pool: Pool
    ) -> None:
        self._installation, self._digest, self._inputs = installation, digest, inputs
        self._inventories, self._pool = inventories, pool
        self._keys: dict[Key, _Keyed] = {}
        self._earlier: dict[Key, _Earlier] = {}
        self._built: dict[Key, _Built] = {}
        self._locks: defaultdict[Key, threading.Lock] = defaultdict(threading.Lock)

    def key(self, app: App, artifact: Artifact) -> RenderKey:
        """Equal keys give equal desired objects, as long as the outside gives the same answers."""
        earlier = self._earlier.get(app.key)
        if earlier is not None and earlier.app is app:
            known = earlier.keyed = self._keyed(earlier.keyed, app, artifact)
        elif (known := self._keyed(before := self._keys.get(app.key), app, artifact)) is not before:
            self._keys[app.key] = known
            self._earlier.pop(app.key, None)  # It holds a snapshot, and may never be needed again.
        return known.key

    def earlier(self, app: App, revision: Revision, *, by_rollback: bool) -> App:
        """The same object each time, since that is how `key` knows it."""
        known, asked = self._earlier.get(app.key), (revision.spec, by_rollback)
        if known is None or known.today is not app or known.asked != asked:
            known = self._earlier[app.key] = _Earlier(app, asked, app_at(app, revision, by_rollback=by_rollback))
        return known.app

    def key_at(self, app: App, artifact: Artifact) -> RenderKey:
        """For a commit that is looked at once."""
        spec = app.spec
        restarts = spec.restart_on_config_change and spec.model_dump_json(include={"ignore", "field_managers"})
        content = self._digest([builder.build_key(app, artifact), spec.default_namespace])
        return RenderKey(f"{content}.{self._digest([__version__, restarts])[:8]}")

    def content_digest(self, app: App, artifact: Artifact) -> ContentDigest:
        """Less our own version, whose change must not pass for a new revision."""
        return ContentDigest(self.key(app, artifact).partition(".")[0])

    def is_recorded_in(self, inventory: Inventory, build_request: BuildRequest) -> bool:
        """Whether building would yield what the inventory lists."""
        same_key = inventory.render_key == self.key(build_request.app, build_request.artifact)
        return same_key and self._inputs.stand(build_request, inventory.input_digests)

    def desired(self, build_request: BuildRequest, *, retry: bool, afresh: bool = False) -> DesiredSet:
        """`retry` builds again what failed, or used kinds that were not served. `afresh` builds in any case."""
        # What was read with other rights, or on another cluster, is not reused.
        app, (cluster, _) = build_request.app, self._inputs.place(build_request)
        key = f"{self.key(app, build_request.artifact)} {cluster.id} {app.access}"
        with self._locks[app.key]:
            earlier = found if (found := self._earlier.get(app.key)) and found.app is app else None
            known = earlier.built if earlier else self._built.get(app.key)
            outdated = known is None or known.key != key or afresh or (retry and not _is_final(known.result))
            if known is None or outdated or not self._inputs.stand(build_request, known.input_digests):
                inputs = InputRecorder(self._inputs, build_request)
                known = _Built(key, inputs.input_digests, self._attempt(build_request, inputs))
                if earlier:
                    earlier.built = known
                else:
                    self._built[app.key] = known
        if isinstance(known.result, Exception):
            raise known.result.copy()
        return known.result

    def keep_only(self, apps: Collection[Key]) -> None:
        for table in (self._keys, self._earlier, self._built):
            for key in [key for key in list(table) if key not in apps]:
                table.pop(key, None)

    def _keyed(self, known: _Keyed | None, app: App, artifact: Artifact) -> _Keyed:
        if known is not None and known.app is app and known.artifact is artifact:
            return known
        return _Keyed(app, artifact, self.key_at(app, artifact))

    def _attempt(self, build_request: BuildRequest, inputs: InputRecorder) -> DesiredSet | BuildFailure:
        try:
            return self._build(build_request, inputs)
        except (BuildError, ProgramError, SourceError) as error:
            return error.copy()  # Its frames hold the manifests.

    def _build(self, build_request: BuildRequest, inputs: InputRecorder) -> DesiredSet:
        app, (cluster, client) = build_request.app, self._inputs.place(build_request)
        timeout = min(app.spec.timeout, client.ctx.remaining())
        build = builder.build(app, build_request.artifact, inputs, timeout=timeout, with_rerenders=True)
        catalogue = Catalogue(
            lambda api_version, kind: client.discovery.resource(client.reader, api_version, kind),
            lambda resource: inputs.schema(resource.api_version, resource.kind),
        )
        owner = Owner(app.key, self._installation)
        built, *rerenders = (
            prepare(one, owner, app.spec.namespace, catalogue, self._digest) for one in (build, *build.rerenders)
        )
        stabilizer = Stabilizer(app.spec, client, cluster.live, inputs, self._digest, self._pool)
        inventory = self._inventories.cached(app.key).inventory
        built = stabilizer.hold_random_values(
            built, rerenders, inventory.records if inventory.target_cluster == cluster.id else {}
        )
        return replace(stabilizer.stamp_workloads(built), input_digests=inputs.input_digests)


def _is_final(result: DesiredSet | Exception) -> bool:
    return isinstance(result, DesiredSet) and result.is_resolved
