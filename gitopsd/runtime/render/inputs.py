"""Everything that a build reads besides its own artifact: other Sources, remote files, charts and live objects.

A build reads through an InputRecorder, which notes a digest of each input. The InputResolver fetches and caches the
inputs for all builds, and tells from the digests whether an earlier build still stands. In a reconcile of the daemon,
whatever needs a remote raises FetchPending until the Source workers have the answer.
"""

import contextlib
import hashlib
import threading
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property, partial
from pathlib import Path
from typing import Any, Literal, NamedTuple, TypeVar

from gitopsd.core.errors import BuildError, GitopsdError, SourceError
from gitopsd.core.fleet.configuration import Configuration
from gitopsd.core.inventory.history import Revision
from gitopsd.core.objects.identity import Json, Key, ObjectId, group_of
from gitopsd.core.objects.resource import CRDS, Resource
from gitopsd.core.reason import Reason
from gitopsd.core.render.artifact import Artifact
from gitopsd.core.render.helm_release import Position, RecordedValues
from gitopsd.core.render.inputs import REVISION, Capabilities, Chart, ChartRequest, InputDigests, InputKey, InputKind
from gitopsd.core.render.normalize import schema_in
from gitopsd.core.spec.access import OWN
from gitopsd.core.spec.app import App
from gitopsd.core.spec.common import Provenance
from gitopsd.core.spec.source import Source
from gitopsd.core.syntax.git_url import is_full_hash
from gitopsd.core.syntax.kustomize_url import displayed
from gitopsd.kube.capabilities import capabilities_of
from gitopsd.kube.cluster_client import ClusterClient
from gitopsd.kube.context import Context
from gitopsd.kube.errors import ApiError
from gitopsd.runtime.clusters.references import DATA_RESOURCES, data_of, read_data_object
from gitopsd.runtime.clusters.registry import ClusterCache, ClusterRegistry
from gitopsd.runtime.fetches import FetchPending, Remote, Server
from gitopsd.runtime.holds import Holds, Purpose
from gitopsd.runtime.render.helm_history import HelmHistory
from gitopsd.runtime.sources import Sources
from gitopsd.source.git.repository import Repository

T = TypeVar("T")


@dataclass(frozen=True)
class BuildRequest:
    """Says what is to be built, and how fresh its inputs must be."""

    app: App
    artifact: Artifact
    ctx: Context
    since: float = 0
    """Remotes that were last asked before this monotonic time are asked again."""
    past: Revision | None = None
    """For a build of an earlier revision, which gets the charts and remote bases that it had at the time."""

    def past_digest(self, *input_key: str) -> str:
        return dict(self.past.fetched).get(input_key, "") if self.past else ""

    @cached_property
    def recorded_inputs(self) -> InputDigests:
        """The `valuesFrom` objects as they were for an earlier revision of a Helm release. Its record stands in."""
        settings, namespace = self.app.spec.release, self.app.key.namespace
        keys = {(InputKind.DATA, one.kind, namespace, one.name) for one in settings.values_from} if settings else ()
        return {key: digest for key, digest in self.past.fetched if key in keys} if self.past else {}


class _MirrorKey(NamedTuple):
    """Those that differ only in their timeout share the files in the cache."""

    namespace: str
    url: str
    timeout: float
    provenance: Provenance
    """Says only whether it is for one of Flux's resources, which may use none of our own Git credentials."""


def digest_of_path(artifact: Artifact, path: str) -> str:
    if path == REVISION:
        return artifact.revision.id
    entry = artifact.entry(path)
    return entry.digest if entry else ""


def can_move(input_key: InputKey) -> bool:
    """Whether a remote may give another answer at any time, as for a branch, a range of versions or a file."""
    if input_key[0] == InputKind.CHART:
        from gitopsd.source.helm.versions import is_exact

        request = ChartRequest(*input_key[1:])
        return not (request.digest or is_exact(request.version))
    return input_key[0] == InputKind.FILE or (input_key[0] == InputKind.GIT and not is_full_hash(input_key[2]))


class InputResolver:
    def __init__(
        self,
        cache_dir: Path,
        sources: Sources,
        clusters: ClusterRegistry,
        configuration: Callable[[], Configuration],
        holds: Holds,
        stored_inputs: Callable[[Key], InputDigests] = lambda _: {},
    ) -> None:
        """`stored_inputs` gives what an App was last built from, by its inventory."""
        self._cache_dir, self._sources, self._configuration = cache_dir, sources, configuration
        self._clusters, self._holds, self._stored_inputs = clusters, holds, stored_inputs
        self.fetches, self.preview = sources.fetches, sources.preview
        self.stand_ins: Mapping[Key, Callable[[], Artifact]] = {}
        """What a preview of an unmerged change reads in place of a chart's Source."""
        self._repositories: dict[_MirrorKey, Repository] = {}
        """The mirrors of remote bases."""
        self._readers: dict[ObjectId, set[Key]] = {}
        """The Apps that read each live object. An id with no name stands for a list."""
        self._readers_lock = threading.Lock()

    def stand(self, build_request: BuildRequest, input_digests: InputDigests) -> bool:
        """Tells whether every input is still the same. If one cannot be read, the build will report why."""
        recorded = build_request.recorded_inputs
        asked = {input_key: known for input_key, known in input_digests.items() if not recorded.get(input_key)}
        if any(recorded[input_key] != input_digests[input_key] for input_key in input_digests.keys() - asked.keys()):
            return False
        try:
            return not self._any_differs(build_request, asked)
        except GitopsdError:
            return False

    def changed(self, build_request: BuildRequest, input_digests: InputDigests) -> bool:
        """Tells whether an input is known to differ."""
        with self._holds.taking() as block:
            try:
                return self._any_differs(build_request, input_digests)
            except GitopsdError:
                return False
            finally:
                if block.app == build_request.app.key:  # A pinned or frozen App asks this in every reconcile.
                    self._holds.extend((block.app, Purpose.RUNNING), block)

    def chart_commit(self, build_request: BuildRequest) -> str:
        """Returns the commit of the Source that holds the App's chart, or "" if there is none or it is not fetched."""
        key = build_request.app.chart_source_key
        with contextlib.suppress(GitopsdError, FetchPending):
            return self.source(replace(build_request, since=0), key).revision.id if key else ""
        return ""

    def note(self, app: Key, input_key: InputKey) -> None:
        """Makes `readers_of` name the App, if the input is a live object."""
        if input_key[0] in (InputKind.DATA, InputKind.USED):
            object_id = ObjectId("", *input_key[1:])
        elif input_key[0] in (InputKind.LOOKUP, InputKind.STEADY_LOOKUP):
            object_id = ObjectId(group_of(input_key[1]), *input_key[2:])
        else:
            return
        self._holds.take(self._forget_reader, (object_id, app))
        with self._readers_lock:
            self._readers.setdefault(object_id, set()).add(app)

    def readers_of(self, object_id: ObjectId) -> set[Key]:
        lists = (object_id._replace(name=""), object_id._replace(namespace="", name=""))
        with self._readers_lock:
            return {app for found in (object_id, *lists) for app in self._readers.get(found, ())}

    def close(self) -> None:
        for key in list(self._repositories):
            self._close_repository(key)

    def source(self, build_request: BuildRequest, key: Key) -> Artifact:
        if key == build_request.app.source_key:
            return build_request.artifact
        source = self._configuration().sources.get(key)
        if source is None or not source.admits(build_request.app):
            raise BuildError(f"no Source named {key} is configured for this App")
        if key in self.stand_ins:
            return self.stand_ins[key]()
        if build_request.past is not None and build_request.past.chart_commit:
            return self._sources.at(source, build_request.past.chart_commit)
        since, source_state = build_request.since, self._sources.of(source)
        try:
            self._sources.require(source, unless_asked_after=since)
        except FetchPending as pending:
            if not (pending.is_slow and self.fetches.is_for_another(build_request.app.key)):
                raise
        error = source_state.error
        # In Flux a release goes on with the last chart, and only the chart's source says that its remote is down.
        is_borne = not since or (error is not None and source.provenance.is_flux and _is_outage(error))
        if source_state.artifact is None or (error is not None and not is_borne):
            raise error or BuildError(f"the Source {key} has not been fetched")
        return source_state.artifact

    def remote_commit(self, build_request: BuildRequest, url: str, ref: str) -> Artifact:
        app, ref = build_request.app, build_request.past_digest(InputKind.GIT, url, ref) or ref
        provenance = Provenance(group=app.provenance.group if app.provenance.is_flux else "")
        mirror = _MirrorKey(app.key.namespace, url, app.spec.timeout, provenance)
        self._holds.take(self._close_repository, mirror)

        def fetch() -> Artifact:
            self._holds.take(self._close_repository, mirror)
            repository = self._repository(mirror)
            return repository.fetch_revision(ref) if ref else repository.fetch()

        def cached() -> Artifact | None:
            repository = self._repository(mirror)
            with contextlib.suppress(SourceError):  # A fetch mends a damaged cache.
                return repository.cached(ref.lower()) if is_full_hash(ref) and repository.is_intact() else None
            return None

        remote = _remote(app, (InputKind.GIT, url, ref), f"the base {displayed(url)}", provenance.group)
        return self.fetches.answer(remote, fetch, since=build_request.since, app=app.key, cached=cached)

    def remote_file(self, build_request: BuildRequest, url: str) -> bytes:
        from gitopsd.source.http import download

        app, allowed = build_request.app, build_request.app.spec.kustomize.allow_remote
        # The file is not shared with an App that allows other redirects.
        remote = _remote(app, (InputKind.FILE, url), f"the file {displayed(url)}", *allowed)
        if then := build_request.past_digest(InputKind.FILE, url):
            known: bytes | None = self.fetches.last_value(remote.key)
            if known is not None and _digest_of_answer(known) == then:
                return known
        fetch = partial(download, url, app.spec.timeout, allowed)
        return self.fetches.answer(remote, fetch, since=build_request.since, app=app.key)

    def chart(self, build_request: BuildRequest, request: ChartRequest) -> Chart:
        """A digest that is cached needs no server. An exact version is asked for again, but does without an answer."""
        from gitopsd.source.helm import cached_chart, fetch_chart
        from gitopsd.source.helm.store import Store
        from gitopsd.source.helm.versions import is_exact

        app, stored_key = build_request.app, request.input_key
        request = _pinned_to(request, build_request.past_digest(*stored_key))
        cache = Store(self._cache_dir, app.key.namespace)
        what, verify = f"the chart {request.name} from {request.repo}", request.settings.verify
        remote = _remote(app, request.input_key, what, app.access.account)

        def fetch() -> Chart:
            anew = replace(build_request, ctx=build_request.ctx.with_timeout(app.spec.timeout))
            return fetch_chart(request, partial(self._secret, anew), cache, timeout=app.spec.timeout)

        def cached() -> Chart | None:
            # The cache may have the chart from an App that asks for no signature.
            is_unverified = verify is not None and not build_request.past_digest(*stored_key)
            return None if is_unverified else cached_chart(request, cache)

        is_settled = is_exact(request.version) or self.fetches.is_for_another(app.key)
        known: Chart | None = self.fetches.last_value(remote.key)
        if known is not None and not known.archive.exists():
            self.fetches.forget(remote.key)
            known = None
        try:
            return self.fetches.answer(remote, fetch, since=build_request.since, app=app.key, cached=cached)
        except (FetchPending, SourceError) as trouble:
            if request.digest or not (is_settled and _is_outage(trouble)):
                raise
            deployed = _pinned_to(request, self._stored_inputs(app.key).get(stored_key, ""))
            if (chart := known or cached_chart(deployed, cache)) is None:
                raise
            return chart

    def capabilities(self, build_request: BuildRequest) -> Capabilities:
        """The cluster is no remote, so it is asked on the caller's thread."""
        cluster, client = self.place(build_request, InputKind.CAPABILITIES)
        remote = _remote(build_request.app, (InputKind.CAPABILITIES, ""), "the cluster", cluster.id)
        read = partial(capabilities_of, client.reader)
        return self.fetches.answer(remote, read, since=build_request.since, cached=read)

    def resource(self, build_request: BuildRequest, api_version: str, kind: str) -> Resource | None:
        _, client = self.place(build_request)
        return client.discovery.resource(client.reader, api_version, kind)

    def place(self, build_request: BuildRequest, kind: str = "") -> tuple[ClusterCache, ClusterClient]:
        """Returns the cluster that has inputs of this kind, and a client with the App's identity.

        The ConfigMaps and Secrets that the spec names are in the home cluster, and all else is in the App's.
        """
        access = build_request.app.access
        if kind == InputKind.DATA:
            # Flux reads them with its own rights. A resource cannot name one outside its namespace; only a flag can.
            access = OWN if build_request.app.provenance.is_flux else access.at_home
        cluster = self._clusters.of(access, build_request.ctx)
        return cluster, cluster.client(build_request.ctx)

    def digest_of(self, build_request: BuildRequest, input_key: InputKey) -> str:
        """Digests an input that is not a live object."""
        match input_key:
            case (InputKind.SOURCE, namespace, name, path):
                return digest_of_path(self.source(build_request, Key(namespace, name)), path)
            case (InputKind.GIT, url, ref):
                return _digest_of_answer(self.remote_commit(build_request, url, ref))
            case (InputKind.FILE, url):
                return _digest_of_answer(self.remote_file(build_request, url))
            case (InputKind.CHART, *request):
                return _digest_of_answer(self.chart(build_request, ChartRequest(*request)))
            case (InputKind.CAPABILITIES,):
                return _digest_of_answer(self.capabilities(build_request))
        return "unknown"  # A later version of gitopsd recorded this kind of input.

    def _any_differs(self, build_request: BuildRequest, input_digests: InputDigests) -> bool:
        """Goes on past a remote that has yet to answer, so that all of them are asked side by side."""
        pending = None
        for input_key, known in input_digests.items():
            try:
                if self._digest(build_request, input_key) != known:
                    return True
            except FetchPending as raised:
                pending = pending if pending is not None and pending.is_slow else raised
        if pending is not None:
            raise pending
        return False

    def _digest(self, build_request: BuildRequest, input_key: InputKey) -> str:
        self.note(build_request.app.key, input_key)
        cluster, client = self.place(build_request, input_key[0])
        # Whoever asked for the reconcile may have changed the object a moment before, and the watch may lag behind.
        watched = not build_request.since
        match input_key:
            case (InputKind.DATA, kind, namespace, name) if ObjectId("", kind, namespace, name) in self.preview.data:
                object_id = ObjectId("", kind, namespace, name)
                found = self.preview.read(object_id, partial(read_data_object, client, kind, namespace, name))
                return cluster.references.of(filter(None, [found])).data
            case (InputKind.DATA | InputKind.USED, kind, namespace, name):
                watched = watched or input_key[0] == InputKind.USED
                return cluster.references.current(client, DATA_RESOURCES[kind], namespace, name, watched=watched).data
            case (InputKind.LOOKUP | InputKind.STEADY_LOOKUP, api_version, kind, namespace, name):
                if (resource := self.resource(build_request, api_version, kind)) is None:
                    return cluster.references.of(()).whole
                is_whole = input_key[0] == InputKind.LOOKUP
                return cluster.references.looked_up(client, resource, namespace, name, with_heartbeats=is_whole)
        return self.digest_of(build_request, input_key)

    def _secret(self, build_request: BuildRequest, name: str) -> Mapping[str, bytes]:
        namespace = build_request.app.key.namespace
        if (secret := self._data(build_request, "Secret", name)) is None:
            raise BuildError(f"the Secret {namespace}/{name} does not exist")
        return data_of(secret)

    def _data(self, build_request: BuildRequest, kind: str, name: str) -> Json | None:
        _, client = self.place(build_request, InputKind.DATA)
        object_id = ObjectId("", kind, build_request.app.key.namespace, name)
        return self.preview.read(object_id, partial(read_data_object, client, *object_id[1:]))

    def _repository(self, key: _MirrorKey) -> Repository:
        if key not in self._repositories:
            metadata = {"namespace": key.namespace, "name": "remote-base"}
            spec = {"url": key.url, "timeout": f"{key.timeout:f}s"}
            document = {"apiVersion": "gitopsd.dev/v1", "kind": "Source", "metadata": metadata, "spec": spec}
            try:
                source = Source.model_validate(document).coming_from(key.provenance)
                self._repositories[key] = Repository(source, self._cache_dir, whole=True)
            except ValueError:
                raise BuildError("a remote base has no valid Git URL") from None
        return self._repositories[key]

    def _close_repository(self, key: _MirrorKey) -> None:
        if repository := self._repositories.pop(key, None):
            repository.close()

    def _forget_reader(self, reader: tuple[ObjectId, Key]) -> None:
        object_id, app = reader
        with self._readers_lock:
            self._readers[object_id].discard(app)
            if not self._readers[object_id]:
                del self._readers[object_id]


def _remote(app: App, input_key: InputKey, what: str, *rules: str) -> Remote:
    """Apps with the same timeout and `rules` share the answer, within a namespace: each has its own credentials."""
    namespace, url, timeout = app.key.namespace, input_key[1], app.spec.timeout
    return Remote(((namespace, timeout, *rules), input_key), what, Server.at(namespace, url), timeout)


def _digest_of_answer(answer: Artifact | bytes | Chart | Capabilities) -> str:
    match answer:
        case bytes():
            return hashlib.sha256(answer).hexdigest()
        case Chart():
            return f"{answer.version}@{answer.digest}"
        case Capabilities():
            return hashlib.sha256(repr(answer).encode()).hexdigest()[:24]
    return answer.revision.id


def _pinned_to(request: ChartRequest, recorded: str) -> ChartRequest:
    version, _, digest = recorded.partition("@")
    return request._replace(version=version, digest=digest) if recorded else request


def _is_outage(trouble: FetchPending | GitopsdError) -> bool:
    """A refused login or a wrong digest is none."""
    if isinstance(trouble, FetchPending):
        return trouble.is_slow
    return trouble.reason in (Reason.FETCH_FAILED, Reason.TIMEOUT)


class InputRecorder:
    """The BuildInputs of one build. It may render several times, and gets the same answers each time."""

    def __init__(
        self,
        inputs: InputResolver,
        build_request: BuildRequest,
        release: HelmHistory | None = None,
        *,
        without_cluster: Capabilities | None = None,
    ) -> None:
        self.release = release
        self._inputs, self._build_request, self._assumed = inputs, build_request, without_cluster
        self._data_objects: dict[ObjectId, Json | None] = {}
        self._answers: dict[InputKey, Any] = {}
        self.input_digests: dict[InputKey, str] = {}

    @property
    def has_cluster(self) -> bool:
        return self._assumed is None

    def data(self, kind: Literal["ConfigMap", "Secret"], name: str, namespace: str = "") -> Mapping[str, bytes] | None:
        found = self._data_object(
            InputKind.DATA, ObjectId("", kind, namespace or self._build_request.app.key.namespace, name)
        )
        return None if found is None else data_of(found)

    def used(self, object_id: ObjectId) -> Json | None:
        return self._data_object(InputKind.USED, object_id)

    def source(self, source: Key, paths: Iterable[str]) -> Artifact:
        artifact = self._once((InputKind.SOURCE, *source), self._inputs.source, source)
        for path in paths:
            self.input_digests[InputKind.SOURCE, *source, path] = digest_of_path(artifact, path)
        return artifact

    def remote_commit(self, url: str, ref: str) -> Artifact:
        return self._recorded((InputKind.GIT, url, ref), self._inputs.remote_commit, url, ref)

    def remote_file(self, url: str) -> bytes:
        return self._recorded((InputKind.FILE, url), self._inputs.remote_file, url)

    def chart(self, request: ChartRequest) -> Chart:
        return self._recorded(request.input_key, self._inputs.chart, request)

    def capabilities(self) -> Capabilities:
        if self._assumed is not None:
            return self._assumed
        return self._recorded((InputKind.CAPABILITIES,), self._inputs.capabilities)

    def read_cluster(self, path: str, query: Mapping[str, str], accept: str) -> tuple[int, bytes]:
        return self._inputs.place(self._build_request)[1].reader.raw(path, query, accept)

    def looked_up(
        self, api_version: str, kind: str, namespace: str, name: str, found: Iterable[Json], *, with_heartbeats: bool
    ) -> None:
        input_key = (
            InputKind.LOOKUP if with_heartbeats else InputKind.STEADY_LOOKUP,
            api_version,
            kind,
            namespace,
            name,
        )
        if input_key in self.input_digests:
            return
        self._inputs.note(self._build_request.app.key, input_key)
        cluster, client = self._inputs.place(self._build_request)
        digests = cluster.references.of(found)
        seen = self.input_digests[input_key] = digests.whole if with_heartbeats else digests.steady
        if resource := self._inputs.resource(self._build_request, api_version, kind):
            cluster.references.follow_lookup(client, resource, namespace, name, seen, with_heartbeats=with_heartbeats)

    @property
    def position(self) -> Position:
        return self.release.position if self.release else Position()

    @property
    def force_at(self) -> str:
        return self.release.force_at if self.release else ""

    def recorded_values(self) -> Json | None:
        if (values := self.release.values() if self.release else None) is not None:
            self.input_digests.update(self._build_request.recorded_inputs)
        return values

    def deployed_values(self) -> RecordedValues | None:
        return self.release.deployed_values() if self.release else None

    def recorded_object(self, object_id: ObjectId, *, if_dropped: bool = False) -> Json | None:
        return self.release.recorded(object_id, if_dropped=if_dropped) if self.release else None

    def schema(self, api_version: str, kind: str) -> Json | None:
        if not self.has_cluster:
            return None
        try:
            resource = self._inputs.resource(self._build_request, api_version, kind)
            _, client = self._inputs.place(self._build_request)
            if resource is None:
                return None
            definition = client.reader.get(CRDS, "", f"{resource.plural}.{resource.group}")
        except ApiError as error:
            if error.status != 403:
                raise
            return None
        return schema_in(definition, api_version) if definition else None

    def _once(self, input_key: InputKey, ask: Callable[..., T], *arguments: object) -> T:
        """A Source worker may bring a newer answer at any moment, which must not enter a build that is under way."""
        if input_key not in self._answers:
            self._answers[input_key] = ask(self._build_request, *arguments)
        answer: T = self._answers[input_key]
        return answer

    def _recorded(self, input_key: InputKey, ask: Callable[..., T], *arguments: object) -> T:
        answer = self._once(input_key, ask, *arguments)
        if input_key not in self.input_digests:
            self.input_digests[input_key] = _digest_of_answer(self._answers[input_key])
        return answer

    def _data_object(self, kind: InputKind, object_id: ObjectId) -> Json | None:
        cluster, client = self._inputs.place(self._build_request, kind)
        input_key, references = (kind, *object_id[1:]), cluster.references
        if object_id not in self._data_objects:
            self._inputs.note(self._build_request.app.key, input_key)
            read = partial(read_data_object, client, *object_id[1:], references)
            self._data_objects[object_id] = self._inputs.preview.read(object_id, read)
        self.input_digests[input_key] = references.of(filter(None, [self._data_objects[object_id]])).data
        return self._data_objects[object_id]
