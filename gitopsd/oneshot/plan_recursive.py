"""`plan --recursive`: the Apps that the planned Apps deploy, as a daemon with `--crds` would then run them."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

from gitopsd.config.resources import Declared, Listing, Name, ResourceEntry, read_entry, with_resources
from gitopsd.config.schema import API_VERSION
from gitopsd.core.errors import GitopsdError
from gitopsd.core.fleet.configuration import Configuration
from gitopsd.core.objects.identity import Json, Key
from gitopsd.core.reason import Reason
from gitopsd.core.release.request import Request
from gitopsd.core.spec import trust
from gitopsd.core.spec.app import App
from gitopsd.core.status import WRITES, Action, AppStatus
from gitopsd.kube.errors import ApiError
from gitopsd.oneshot.runner import Runner
from gitopsd.oneshot.selection import SourceOverride, expand
from gitopsd.runtime.render.inputs import BuildRequest
from gitopsd.runtime.services import STATE_TIMEOUT, Services

MAX_DEPTH = 10
_KINDS = ("Source", "App", "AppSet")
_APPLIED = (Action.CREATED, Action.CONFIGURED, Action.RECREATED, Action.UNCHANGED)


class RecursivePlan:
    """Each App is planned once, which ends any cycle."""

    def __init__(
        self, services: Services, files: Configuration, override: SourceOverride, trusted: Sequence[str]
    ) -> None:
        self._services, self._files, self._override, self._trusted = services, files, override, trusted
        self._entries: dict[Name, ResourceEntry] = {}
        self._children: dict[Name, bool] = {}
        """The documents that planned Apps deploy, and whether each is new or changed."""
        self._statuses: dict[Key, AppStatus] = {}
        self._notes: dict[Key, list[str]] = {}

    def from_plans(self, statuses: Sequence[AppStatus], request: Request) -> list[AppStatus]:
        """Returns these plans, followed by those of their descendants that would change."""
        services, level = self._services, list(statuses)
        self._statuses = {status.app: status for status in statuses}
        shown = list(self._statuses)
        self._entries = dict(self._live())
        live = dict(self._entries)
        for depth in range(MAX_DEPTH + 1):
            if not [name for status in level for name in self._take_children(status)]:
                break
            services.reconfigure(after := self._expanded(self._entries))
            before = self._expanded(live)
            due = [app for key, app in after.apps.items() if key not in self._statuses]
            changed = {app.key for app in due if _differs(app, before, after)}
            due = [app for app in due if app.key in changed or self._may_have_other_files(app, after)]
            if depth == MAX_DEPTH:
                message = f"not planned, as Apps are nested more than {MAX_DEPTH} deep"
                level = [AppStatus(app.key, reason=Reason.LIMIT_EXCEEDED, message=message, failed=True) for app in due]
            else:
                level = Runner(services, due, self._override.artifact_of, request, lambda *_: None).once()
            self._statuses |= {status.app: status for status in level}
            shown += [status.app for status in level if status.app in changed or would_change(status)]
        plans = [self._statuses[key] for key in shown]
        noted = [replace(plan, notes=(*plan.notes, *self._notes.get(plan.app, ()))) for plan in plans]
        return [*noted, *self._refused()]

    def _expanded(self, entries: Mapping[Name, ResourceEntry]) -> Configuration:
        # Only the AppSets that are planned: the others could each cost a fetch.
        kept = {name: one for name, one in entries.items() if name[0] != "AppSet" or self._is_planned(name)}
        return expand(with_resources(self._files, Listing(kept)), self._override.artifact_of)

    def _is_planned(self, name: Name) -> bool:
        sources = getattr(self._entries[name].document, "source_keys", ())
        return name in self._children or any(self._children.get(("Source", key)) for key in sources)

    def _live(self) -> Iterator[tuple[Name, ResourceEntry]]:
        """A child may use a Source, or depend on an App, that another App deployed."""
        home = self._services.home.with_timeout(STATE_TIMEOUT)
        for kind in _KINDS:
            try:
                if (resource := home.discovery.resource(home.reader, API_VERSION, kind)) is None:
                    continue
                for obj in (item for page in home.reader.pages(resource) for item in page["items"]):
                    name = kind, Key(obj["metadata"]["namespace"], obj["metadata"]["name"])
                    yield name, self._entry(name, obj)
            except ApiError as error:
                if error.status != 403:
                    raise

    def _entry(self, name: Name, obj: Json) -> ResourceEntry:
        # Any uid marks it as a resource. With the same for all, equal documents compare equal.
        declared = Declared.of({**obj, "metadata": {**obj["metadata"], "uid": "planned", "generation": 0}})
        is_tenant = trust.is_tenant(name[1].namespace, self._services.settings.state_namespace, self._trusted)
        return read_entry(name, declared, is_tenant=is_tenant)

    def _take_children(self, status: AppStatus) -> Iterator[Name]:
        """Adds the documents that this App would deploy to the configuration, and yields their names."""
        services = self._services
        ours = (entry for entry in status.objects if entry.api_version == API_VERSION and entry.id.kind in _KINDS)
        entries = [entry for entry in ours if entry.action in _APPLIED and not entry.hook]
        app = services.configuration.apps.get(status.app)
        if not entries or app is None:
            return
        notes = self._notes.setdefault(app.key, [])
        if app.spec.kube_config is not None:
            notes.append("its children are on another cluster, and were not planned")
            return
        try:
            artifact = self._override.artifact_of(services.configuration.all_sources[app.source_key])
            if artifact.revision.id != status.revision:
                raise GitopsdError("it is kept at an earlier revision")
            build_request = BuildRequest(app, artifact, services.home.ctx.with_timeout(app.spec.timeout))
            desired = services.renders.desired(build_request, retry=False).objects
        except GitopsdError as error:
            notes.append(f"its children were not planned: {error.message}")
            return
        for entry in entries:
            name, child = (entry.id.kind, Key(entry.id.namespace, entry.id.name)), desired.get(entry.id)
            if child is None or name in self._children:
                continue
            if child.sensitive:
                notes.append(f"{entry.id} holds secret values, which its plan could show, so it was not planned")
            elif entry.unverified and app.access.account and entry.id.namespace != app.key.namespace:
                notes.append(f"{entry.id} was not planned, as it is unknown whether this App may create it")
            else:
                self._children[name] = entry.action in WRITES
                self._entries[name] = self._entry(name, child.body())
                yield name

    def _may_have_other_files(self, app: App, configuration: Configuration) -> bool:
        app_set = app.provenance.app_set
        is_child = bool(app.provenance.uid) and (("AppSet", app_set) if app_set else ("App", app.key)) in self._children
        return is_child and self._override.replaces(configuration.all_sources[app.source_key])

    def _refused(self) -> Iterator[AppStatus]:
        for (kind, key), problem in self._services.configuration.unusable.items():
            if (kind, key) in self._children:
                reason = Reason.APP_SET_FAILED if kind == "AppSet" else Reason(f"Invalid{kind}")
                yield AppStatus(key, reason=reason, message=problem, failed=True)


def _differs(app: App, before: Configuration, after: Configuration) -> bool:
    was = before.apps.get(app.key)
    if was is None or was.spec != app.spec:
        return True
    used = {app.source_key, app.chart_source_key}
    return any(before.sources[key].spec != after.sources[key].spec for key in used if key and key in after.sources)


def would_change(status: AppStatus) -> bool:
    return status.failed or any(entry.action in WRITES or entry.action is Action.HELD for entry in status.objects)
