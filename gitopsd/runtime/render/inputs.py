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
from gitopsd.core.render.artifact import Snapshot
from gitopsd.core.render.inputs import Capabilities, Chart, ChartRequest, Observed, Question, Topic
from gitopsd.core.render.normalize import schema_in
from gitopsd.core.spec.app import App
from gitopsd.core.spec.source import Source
from gitopsd.kube.capabilities import capabilities_of
from gitopsd.kube.cluster_client import Target
from gitopsd.kube.context import Permit
from gitopsd.kube.errors import ApiError
from gitopsd.runtime.clusters.references import HOLDERS, data_of, read_holder
from gitopsd.runtime.clusters.registry import Site, Sites
from gitopsd.runtime.sources import Sources
from gitopsd.source.git.repository import Repository

T = TypeVar("T")


@dataclass(frozen=True)
class Occasion:
    """Whose inputs are asked about, and how fresh the answers must be."""

    app: App
    snapshot: Snapshot
    permit: Permit
    since: float = 0
    """Remotes that were last asked before then are asked again."""
    past: Revision | None = None
    """Charts and remote bases are then taken as that revision had them."""

    def answer_then(self, *question: str) -> str:
        return dict(self.past.fetched).get(question, "") if self.past else ""


@dataclass
class _Answer:
    value: Any = None
    asked_at: float = -1
    lock: threading.Lock = field(default_factory=threading.Lock)


class Inputs:
    def __init__(
        self, cache_dir: Path, sources: Sources, sites: Sites, configuration: Callable[[], Configuration]
    ) -> None:
        self._cache_dir, self._sources, self._configuration = cache_dir, sources, configuration
        self._sites = sites
        self.stand_ins: Mapping[Key, Callable[[], Snapshot]] = {}
        """What a preview of an unmerged change reads in place of a chart's Source."""
        self._answers: defaultdict[tuple[str, Question], _Answer] = defaultdict(_Answer)
        self._repositories: dict[tuple[str, str], Repository] = {}
        self._asked: dict[Key, set[Question]] = {}
        self._readers: defaultdict[ObjectId, set[Key]] = defaultdict(set)

    def stand(self, occasion: Occasion, observed: Observed) -> bool:
        """Whether every answer is still the same. One that cannot be had is left to the build to complain of."""
        try:
            return all(self._digest(occasion, question) == known for question, known in observed.items())
        except GitopsdError:
            return False

    def changed(self, occasion: Occasion, observed: Observed) -> bool:
        """Whether an answer is known to differ."""
        try:
            return any(self._digest(occasion, question) != known for question, known in observed.items())
        except GitopsdError:
            return False

    def chart_commit(self, occasion: Occasion) -> str:
        """Of the other Source that holds the App's chart, if there is one and it is at hand."""
        key = occasion.app.chart_source_key
        with contextlib.suppress(GitopsdError):
            return self.source(replace(occasion, since=0), key).commit.hash if key else ""
        return ""

    def note(self, app: Key, question: Question) -> None:
        self._asked.setdefault(app, set()).add(question)
        if question[0] in (Topic.DATA, Topic.USED):
            self._readers[ObjectId("", *question[1:])].add(app)
        elif question[0] == Topic.LOOKUP:
            self._readers[ObjectId(group_of(question[1]), *question[2:])].add(app)

    def readers_of(self, object_id: ObjectId) -> set[Key]:
        lists = (object_id._replace(name=""), object_id._replace(namespace="", name=""))
        return {app for found in (object_id, *lists) for app in tuple(self._readers.get(found, ()))}

    def keep_only(self, apps: Collection[Key]) -> None:
        for app in self._asked.keys() - apps:
            del self._asked[app]
        for readers in list(self._readers.values()):
            readers.intersection_update(apps)
        asked = {question for questions in list(self._asked.values()) for question in tuple(questions)}
        kinds = {(question[1], question[2]) for question in asked if question[0] == Topic.LOOKUP}
        kinds |= {("v1", question[1]) for question in asked if question[0] in (Topic.DATA, Topic.USED)}
        for site in self._sites.all().values():
            site.references.keep_only(kinds)
        for key in [key for key in list(self._answers) if key[1] not in asked]:
            del self._answers[key]
        urls = {question[1] for question in asked if question[0] == Topic.GIT}
        for unused in [remote for remote in list(self._repositories) if remote[1] not in urls]:
            self._repositories.pop(unused).close()

    def source(self, occasion: Occasion, key: Key) -> Snapshot:
        if key == occasion.app.source_key:
            return occasion.snapshot
        source = self._configuration().sources.get(key)
        if source is None or not source.admits(occasion.app):
            raise BuildError(f"no Source named {key} is configured for this App")
        if key in self.stand_ins:
            return self.stand_ins[key]()
        if occasion.past is not None and occasion.past.chart_commit:
            return self._sources.at(source, occasion.past.chart_commit)
        followed = self._sources.fetch(source, unless_asked_after=occasion.since)
        if followed.snapshot is None or (followed.error is not None and occasion.since):
            raise followed.error or BuildError(f"the Source {key} has not been fetched")
        return followed.snapshot

    def remote_commit(self, occasion: Occasion, url: str, ref: str) -> Snapshot:
        ref = occasion.answer_then(Topic.GIT, url, ref) or ref

        def fetch() -> Snapshot:
            repository = self._repository(occasion.app, url)
            return repository.fetch_revision(ref) if ref else repository.fetch()

        return self._fresh(occasion, (Topic.GIT, url, ref), fetch)

    def remote_file(self, occasion: Occasion, url: str) -> bytes:
        from gitopsd.source.downloads import download

        allowed, permit = occasion.app.spec.kustomize.allow_remote, occasion.permit
        # Not shared with an App that allows other redirects.
        return self._fresh(occasion, (Topic.FILE, url), lambda: download(url, permit.remaining(), allowed), *allowed)

    def chart(self, occasion: Occasion, request: ChartRequest) -> Chart:
        from gitopsd.source.helm import fetch_chart

        if then := occasion.answer_then(Topic.CHART, *request):
            version, _, digest = then.partition("@")
            request = request._replace(version=version, digest=digest)

        def fetch() -> Chart:
            credentials, certificates = (self._secret(occasion, name) for name in (request.secret, request.cert_secret))
            cache = self._cache_dir / "charts" / occasion.app.key.namespace
            return fetch_chart(request, credentials, certificates, cache_dir=cache, timeout=occasion.permit.remaining())

        chart = self._fresh(occasion, (Topic.CHART, *request), fetch, occasion.app.access.account)
        return chart if chart.archive.exists() else fetch()

    def capabilities(self, occasion: Occasion) -> Capabilities:
        site, target = self.place(occasion, Topic.CAPABILITIES)
        return self._fresh(occasion, (Topic.CAPABILITIES,), lambda: capabilities_of(target.reader), site.cluster)

    def resource(self, occasion: Occasion, api_version: str, kind: str) -> Resource | None:
        _, target = self.place(occasion)
        return target.discovery.resource(target.reader, api_version, kind)

    def place(self, occasion: Occasion, topic: str = "") -> tuple[Site, Target]:
        """What the spec names is in the home cluster, and all else in the App's. Both are read as the App."""
        access = occasion.app.access
        site = self._sites.of(access.at_home if topic == Topic.DATA else access, occasion.permit)
        return site, site.target(occasion.permit)

    def digest_of(self, occasion: Occasion, question: Question) -> str:
        """For every topic but those that are about live objects."""
        match question:
            case (Topic.SOURCE, namespace, name, path):
                entry = self.source(occasion, Key(namespace, name)).entry(path)
                return entry.digest if entry else ""
            case (Topic.GIT, url, ref):
                return self.remote_commit(occasion, url, ref).commit.hash
            case (Topic.FILE, url):
                return hashlib.sha256(self.remote_file(occasion, url)).hexdigest()
            case (Topic.CHART, *request):
                chart = self.chart(occasion, ChartRequest(*request))
                return f"{chart.version}@{chart.digest}"
            case (Topic.CAPABILITIES,):
                return hashlib.sha256(repr(self.capabilities(occasion)).encode()).hexdigest()[:24]
        return "unknown"  # A later version asked it.

    def _digest(self, occasion: Occasion, question: Question) -> str:
        self.note(occasion.app.key, question)
        # Whoever asked for the pass may have changed the object a moment before, which no watch has delivered yet.
        (site, target), watched = self.place(occasion, question[0]), not occasion.since
        match question:
            case (Topic.DATA | Topic.USED, kind, namespace, name):
                watched = watched or question[0] == Topic.USED
                return site.references.current(target, HOLDERS[kind], namespace, name, watched=watched).data
            case (Topic.LOOKUP, api_version, kind, namespace, name):
                if (resource := self.resource(occasion, api_version, kind)) is None:
                    return site.references.of(()).whole
                return site.references.current(target, resource, namespace, name, watched=True).whole
        return self.digest_of(occasion, question)

    def _fresh(self, occasion: Occasion, question: Question, ask: Callable[[], T], *rules: str) -> T:
        # By namespace, since credentials are.
        answer = self._answers[" ".join((occasion.app.key.namespace, *rules)), question]
        with answer.lock:
            if answer.asked_at < occasion.since:
                began = time.monotonic()
                answer.value, answer.asked_at = ask(), began
            value: T = answer.value
            return value

    def _secret(self, occasion: Occasion, name: str) -> Mapping[str, bytes]:
        namespace = occasion.app.key.namespace
        if not name:
            return {}
        if (secret := read_holder(self.place(occasion, Topic.DATA)[1], "Secret", namespace, name)) is None:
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


class Consulting:
    """Described in core.outside. A build may render several times, and gets the same answers each time."""

    def __init__(self, inputs: Inputs, occasion: Occasion, *, without_cluster: Capabilities | None = None) -> None:
        self._inputs, self._occasion, self._assumed = inputs, occasion, without_cluster
        self._holders: dict[ObjectId, Json | None] = {}
        self.observed: dict[Question, str] = {}

    @property
    def has_cluster(self) -> bool:
        return self._assumed is None

    def data(self, kind: Literal["ConfigMap", "Secret"], name: str) -> Mapping[str, bytes] | None:
        holder = self._holder(Topic.DATA, ObjectId("", kind, self._occasion.app.key.namespace, name))
        return None if holder is None else data_of(holder)

    def used(self, object_id: ObjectId) -> Json | None:
        return self._holder(Topic.USED, object_id)

    def source(self, source: Key, paths: Iterable[str]) -> Snapshot:
        for path in paths:
            self._ask(Topic.SOURCE, *source, path)
        return self._inputs.source(self._occasion, source)

    def remote_commit(self, url: str, ref: str) -> Snapshot:
        self._ask(Topic.GIT, url, ref)
        return self._inputs.remote_commit(self._occasion, url, ref)

    def remote_file(self, url: str) -> bytes:
        self._ask(Topic.FILE, url)
        return self._inputs.remote_file(self._occasion, url)

    def chart(self, request: ChartRequest) -> Chart:
        self._ask(Topic.CHART, *request)
        return self._inputs.chart(self._occasion, request)

    def capabilities(self) -> Capabilities:
        if self._assumed is not None:
            return self._assumed
        self._ask(Topic.CAPABILITIES)
        return self._inputs.capabilities(self._occasion)

    def read_cluster(self, path: str, query: Mapping[str, str], accept: str) -> tuple[int, bytes]:
        return self._inputs.place(self._occasion)[1].reader.raw(path, query, accept)

    def looked_up(self, api_version: str, kind: str, namespace: str, name: str, found: Iterable[Json]) -> None:
        question = (Topic.LOOKUP, api_version, kind, namespace, name)
        self._inputs.note(self._occasion.app.key, question)
        site, target = self._inputs.place(self._occasion)
        self.observed.setdefault(question, site.references.of(found).whole)
        if resource := self._inputs.resource(self._occasion, api_version, kind):
            site.references.follow(target, resource, namespace)

    def schema(self, api_version: str, kind: str) -> Json | None:
        if not self.has_cluster:
            return None
        try:
            resource = self._inputs.resource(self._occasion, api_version, kind)
            _, target = self._inputs.place(self._occasion)
            definition = resource and target.reader.get(CRDS, "", f"{resource.plural}.{resource.group}")
        except ApiError as error:
            if error.status != 403:
                raise
            return None
        return schema_in(definition, api_version) if definition else None

    def _ask(self, *question: str) -> None:
        self._inputs.note(self._occasion.app.key, question)
        if question not in self.observed:
            self.observed[question] = self._inputs.digest_of(self._occasion, question)

    def _holder(self, topic: Topic, object_id: ObjectId) -> Json | None:
        site, target = self._inputs.place(self._occasion, topic)
        question, references = (topic, *object_id[1:]), site.references
        if object_id not in self._holders:
            references.follow(target, HOLDERS[object_id.kind], object_id.namespace)
            self._inputs.note(self._occasion.app.key, question)
            self._holders[object_id] = read_holder(target, *object_id[1:])
        self.observed[question] = references.of(filter(None, [self._holders[object_id]])).data
        return self._holders[object_id]
