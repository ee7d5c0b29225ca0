"""One build's way to the outside, which notes every answer that the build was given."""

import contextlib
import hashlib
import threading
import time
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Literal, TypeVar

from gitopsd.core.errors import BuildError, GitopsdError
from gitopsd.core.fleet.configuration import Configuration
from gitopsd.core.inventory.history import Revision
from gitopsd.core.objects.identity import Json, Key, ObjectId, group_of
from gitopsd.core.objects.resource import CRDS, Resource
from gitopsd.core.render.artifact import Artifact
from gitopsd.core.render.inputs import Capabilities, Chart, ChartRequest, InputDigests, InputKey, InputKind
from gitopsd.core.render.normalize import schema_in
from gitopsd.core.spec.app import App
from gitopsd.core.spec.source import Source
from gitopsd.kube.capabilities import capabilities_of
from gitopsd.kube.cluster_client import ClusterClient
from gitopsd.kube.context import Context
from gitopsd.kube.errors import ApiError
from gitopsd.runtime.clusters.references import HOLDERS, data_of, read_holder
from gitopsd.runtime.clusters.registry import ClusterCache, ClusterRegistry
from gitopsd.runtime.sources import Sources
from gitopsd.source.git.repository import Repository

T = TypeVar("T")


@dataclass(frozen=True)
class BuildRequest:
    """Whose inputs are asked about, and how fresh the answers must be."""

    app: App
    artifact: Artifact
    ctx: Context
    since: float = 0
    """Remotes that were last asked before then are asked again."""
    past: Revision | None = None
    """Charts and remote bases are then taken as that revision had them."""

    def answer_then(self, *input_key: str) -> str:
        return dict(self.past.fetched).get(input_key, "") if self.past else ""


@dataclass
class _Answer:
    value: Any = None
    asked_at: float = -1
    lock: threading.Lock = field(default_factory=threading.Lock)


class InputResolver:
    def __init__(
        self, cache_dir: Path, sources: Sources, clusters: ClusterRegistry, configuration: Callable[[], Configuration]
    ) -> None:
        self._cache_dir, self._sources, self._configuration = cache_dir, sources, configuration
        self._clusters = clusters
        self.stand_ins: Mapping[Key, Callable[[], Artifact]] = {}
        """What a preview of an unmerged change reads in place of a chart's Source."""
        self._answers: defaultdict[tuple[str, InputKey], _Answer] = defaultdict(_Answer)
        self._repositories: dict[tuple[str, str], Repository] = {}
        self._asked: dict[Key, set[InputKey]] = {}
        self._readers: defaultdict[ObjectId, set[Key]] = defaultdict(set)

    def stand(self, build_request: BuildRequest, input_digests: InputDigests) -> bool:
        """Whether every answer is still the same. One that cannot be had is left to the build to complain of."""
        try:
            return all(self._digest(build_request, input_key) == known for input_key, known in input_digests.items())
        except GitopsdError:
            return False

    def changed(self, build_request: BuildRequest, input_digests: InputDigests) -> bool:
        """Whether an answer is known to differ."""
        try:
            return any(self._digest(build_request, input_key) != known for input_key, known in input_digests.items())
        except GitopsdError:
            return False

    def chart_commit(self, build_request: BuildRequest) -> str:
        """Of the other Source that holds the App's chart, if there is one and it is at hand."""
        key = build_request.app.chart_source_key
        with contextlib.suppress(GitopsdError):
            return self.source(replace(build_request, since=0), key).revision.id if key else ""
        return ""

    def note(self, app: Key, input_key: InputKey) -> None:
        self._asked.setdefault(app, set()).add(input_key)
        if input_key[0] in (InputKind.DATA, InputKind.USED):
            self._readers[ObjectId("", *input_key[1:])].add(app)
        elif input_key[0] == InputKind.LOOKUP:
            self._readers[ObjectId(group_of(input_key[1]), *input_key[2:])].add(app)

    def readers_of(self, object_id: ObjectId) -> set[Key]:
        lists = (object_id._replace(name=""), object_id._replace(namespace="", name=""))
        return {app for found in (object_id, *lists) for app in tuple(self._readers.get(found, ()))}

    def keep_only(self, apps: Collection[Key]) -> None:
        for app in self._asked.keys() - apps:
            del self._asked[app]
        for readers in list(self._readers.values()):
            readers.intersection_update(apps)
        asked = {input_key for input_keys in list(self._asked.values()) for input_key in tuple(input_keys)}
        kinds = {(input_key[1], input_key[2]) for input_key in asked if input_key[0] == InputKind.LOOKUP}
        kinds |= {("v1", input_key[1]) for input_key in asked if input_key[0] in (InputKind.DATA, InputKind.USED)}
        for cluster in self._clusters.all().values():
            cluster.references.keep_only(kinds)
        for key in [key for key in list(self._answers) if key[1] not in asked]:
            del self._answers[key]
        urls = {input_key[1] for input_key in asked if input_key[0] == InputKind.GIT}
        for unused in [remote for remote in list(self._repositories) if remote[1] not in urls]:
            self._repositories.pop(unused).close()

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
        source_state = self._sources.fetch(source, unless_asked_after=build_request.since)
        if source_state.artifact is None or (source_state.error is not None and build_request.since):
            raise source_state.error or BuildError(f"the Source {key} has not been fetched")
        return source_state.artifact

    def remote_commit(self, build_request: BuildRequest, url: str, ref: str) -> Artifact:
        ref = build_request.answer_then(InputKind.GIT, url, ref) or ref

        def fetch() -> Artifact:
            repository = self._repository(build_request.app, url)
            return repository.fetch_revision(ref) if ref else repository.fetch()

        return self._fresh(build_request, (InputKind.GIT, url, ref), fetch)

    def remote_file(self, build_request: BuildRequest, url: str) -> bytes:
        from gitopsd.source.http import download

        allowed, ctx = build_request.app.spec.kustomize.allow_remote, build_request.ctx
        # Not shared with an App that allows other redirects.
        return self._fresh(
            build_request, (InputKind.FILE, url), lambda: download(url, ctx.remaining(), allowed), *allowed
        )

    def chart(self, build_request: BuildRequest, request: ChartRequest) -> Chart:
        from gitopsd.source.helm import fetch_chart

        if then := build_request.answer_then(InputKind.CHART, *request):
            version, _, digest = then.partition("@")
            request = request._replace(version=version, digest=digest)

        def fetch() -> Chart:
            credentials, certificates = (
                self._secret(build_request, name) for name in (request.secret, request.cert_secret)
            )
            cache = self._cache_dir / "charts" / build_request.app.key.namespace
            return fetch_chart(
                request, credentials, certificates, cache_dir=cache, timeout=build_request.ctx.remaining()
            )

        chart = self._fresh(build_request, (InputKind.CHART, *request), fetch, build_request.app.access.account)
        return chart if chart.archive.exists() else fetch()

    def capabilities(self, build_request: BuildRequest) -> Capabilities:
        cluster, client = self.place(build_request, InputKind.CAPABILITIES)
        return self._fresh(build_request, (InputKind.CAPABILITIES,), lambda: capabilities_of(client.reader), cluster.id)

    def resource(self, build_request: BuildRequest, api_version: str, kind: str) -> Resource | None:
        _, client = self.place(build_request)
        return client.discovery.resource(client.reader, api_version, kind)

    def place(self, build_request: BuildRequest, kind: str = "") -> tuple[ClusterCache, ClusterClient]:
        """What the spec names is in the home cluster, and all else in the App's. Both are read as the App."""
        access = build_request.app.access
        cluster = self._clusters.of(access.at_home if kind == InputKind.DATA else access, build_request.ctx)
        return cluster, cluster.client(build_request.ctx)

    def digest_of(self, build_request: BuildRequest, input_key: InputKey) -> str:
        """For every topic but those that are about live objects."""
        match input_key:
            case (InputKind.SOURCE, namespace, name, path):
                entry = self.source(build_request, Key(namespace, name)).entry(path)
                return entry.digest if entry else ""
            case (InputKind.GIT, url, ref):
                return self.remote_commit(build_request, url, ref).revision.id
            case (InputKind.FILE, url):
                return hashlib.sha256(self.remote_file(build_request, url)).hexdigest()
            case (InputKind.CHART, *request):
                chart = self.chart(build_request, ChartRequest(*request))
                return f"{chart.version}@{chart.digest}"
            case (InputKind.CAPABILITIES,):
                return hashlib.sha256(repr(self.capabilities(build_request)).encode()).hexdigest()[:24]
        return "unknown"  # A later version asked it.

    def _digest(self, build_request: BuildRequest, input_key: InputKey) -> str:
        self.note(build_request.app.key, input_key)
        # Whoever asked for the pass may have changed the object a moment before, which no watch has delivered yet.
        (cluster, client), watched = self.place(build_request, input_key[0]), not build_request.since
        match input_key:
            case (InputKind.DATA | InputKind.USED, kind, namespace, name):
                watched = watched or input_key[0] == InputKind.USED
                return cluster.references.current(client, HOLDERS[kind], namespace, name, watched=watched).data
            case (InputKind.LOOKUP, api_version, kind, namespace, name):
                if (resource := self.resource(build_request, api_version, kind)) is None:
                    return cluster.references.of(()).whole
                return cluster.references.current(client, resource, namespace, name, watched=True).whole
        return self.digest_of(build_request, input_key)

    def _fresh(self, build_request: BuildRequest, input_key: InputKey, ask: Callable[[], T], *rules: str) -> T:
        # By namespace, since credentials are.
        answer = self._answers[" ".join((build_request.app.key.namespace, *rules)), input_key]
        with answer.lock:
            if answer.asked_at < build_request.since:
                began = time.monotonic()
                answer.value, answer.asked_at = ask(), began
            value: T = answer.value
            return value

    def _secret(self, build_request: BuildRequest, name: str) -> Mapping[str, bytes]:
        namespace = build_request.app.key.namespace
        if not name:
            return {}
        if (secret := read_holder(self.place(build_request, InputKind.DATA)[1], "Secret", namespace, name)) is None:
            raise BuildError(f"the Secret {namespace}/{name} does not exist")
        return data_of(secret)

    def _repository(self, app: App, url: str) -> Repository:
        key = (app.key.namespace, url)
        if key not in self._repositories:
            metadata = {"namespace": app.key.namespace, "name": "remote-base"}
            document = {"apiVersion": "gitopsd.dev/v1", "kind": "Source", "metadata": metadata, "spec": {"url": url}}
            try:
                self._repositories[key] = Repository(Source.model_validate(document), self._cache_dir, whole=True)
            except ValueError:
                raise BuildError("a remote base has no valid Git URL") from None
        return self._repositories[key]


class InputRecorder:
    """Described in core.outside. A build may render several times, and gets the same answers each time."""

    def __init__(
        self, inputs: InputResolver, build_request: BuildRequest, *, without_cluster: Capabilities | None = None
    ) -> None:
        self._inputs, self._build_request, self._assumed = inputs, build_request, without_cluster
        self._holders: dict[ObjectId, Json | None] = {}
        self.input_digests: dict[InputKey, str] = {}

    @property
    def has_cluster(self) -> bool:
        return self._assumed is None

    def data(self, kind: Literal["ConfigMap", "Secret"], name: str) -> Mapping[str, bytes] | None:
        holder = self._holder(InputKind.DATA, ObjectId("", kind, self._build_request.app.key.namespace, name))
        return None if holder is None else data_of(holder)

    def used(self, object_id: ObjectId) -> Json | None:
        return self._holder(InputKind.USED, object_id)

    def source(self, source: Key, paths: Iterable[str]) -> Artifact:
        for path in paths:
            self._ask(InputKind.SOURCE, *source, path)
        return self._inputs.source(self._build_request, source)

    def remote_commit(self, url: str, ref: str) -> Artifact:
        self._ask(InputKind.GIT, url, ref)
        return self._inputs.remote_commit(self._build_request, url, ref)

    def remote_file(self, url: str) -> bytes:
        self._ask(InputKind.FILE, url)
        return self._inputs.remote_file(self._build_request, url)

    def chart(self, request: ChartRequest) -> Chart:
        self._ask(InputKind.CHART, *request)
        return self._inputs.chart(self._build_request, request)

    def capabilities(self) -> Capabilities:
        if self._assumed is not None:
            return self._assumed
        self._ask(InputKind.CAPABILITIES)
        return self._inputs.capabilities(self._build_request)

    def read_cluster(self, path: str, query: Mapping[str, str], accept: str) -> tuple[int, bytes]:
        return self._inputs.place(self._build_request)[1].reader.raw(path, query, accept)

    def looked_up(self, api_version: str, kind: str, namespace: str, name: str, found: Iterable[Json]) -> None:
        input_key = (InputKind.LOOKUP, api_version, kind, namespace, name)
        self._inputs.note(self._build_request.app.key, input_key)
        cluster, client = self._inputs.place(self._build_request)
        self.input_digests.setdefault(input_key, cluster.references.of(found).whole)
        if resource := self._inputs.resource(self._build_request, api_version, kind):
            cluster.references.follow(client, resource, namespace)

    def schema(self, api_version: str, kind: str) -> Json | None:
        if not self.has_cluster:
            return None
        try:
            resource = self._inputs.resource(self._build_request, api_version, kind)
            _, client = self._inputs.place(self._build_request)
            definition = resource and client.reader.get(CRDS, "", f"{resource.plural}.{resource.group}")
        except ApiError as error:
            if error.status != 403:
                raise
            return None
        return schema_in(definition, api_version) if definition else None

    def _ask(self, *input_key: str) -> None:
        self._inputs.note(self._build_request.app.key, input_key)
        if input_key not in self.input_digests:
            self.input_digests[input_key] = self._inputs.digest_of(self._build_request, input_key)

    def _holder(self, kind: InputKind, object_id: ObjectId) -> Json | None:
        cluster, client = self._inputs.place(self._build_request, kind)
        input_key, references = (kind, *object_id[1:]), cluster.references
        if object_id not in self._holders:
            references.follow(client, HOLDERS[object_id.kind], object_id.namespace)
            self._inputs.note(self._build_request.app.key, input_key)
            self._holders[object_id] = read_holder(client, *object_id[1:])
        self.input_digests[input_key] = references.of(filter(None, [self._holders[object_id]])).data
        return self._holders[object_id]
