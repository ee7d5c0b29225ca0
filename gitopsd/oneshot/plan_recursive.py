"""`plan --recursive`: the Apps that the planned Apps deploy, as a daemon with `--crds` would then run them."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

from gitopsd.config.resources import Listing, Name, ResourceEntry, with_resources
from gitopsd.core.errors import GitopsdError
from gitopsd.core.fleet.configuration import Configuration, is_document
from gitopsd.core.objects.identity import Key
from gitopsd.core.reason import Reason
from gitopsd.core.release.request import Request
from gitopsd.core.spec.app import App
from gitopsd.core.status import WRITES, Action, AppStatus, ChangeSetEntry
from gitopsd.oneshot import plan_removals
from gitopsd.oneshot.runner import Runner
from gitopsd.oneshot.selection import SourceOverride, expand
from gitopsd.reconcile.removal import Foresight, entries_of, live_entries
from gitopsd.runtime.render.inputs import BuildRequest
from gitopsd.runtime.services import Services

MAX_DEPTH = 10
_APPLIED = (Action.CREATED, Action.CONFIGURED, Action.RECREATED, Action.UNCHANGED)


class RecursivePlan:
    """Each App is planned once, which ends any cycle."""

    def __init__(self, services: Services, files: Configuration, override: SourceOverride) -> None:
        self._services, self._files, self._override = services, files, override
        self._planned_apps = dict(services.configuration.apps)
        self._entries: dict[Name, ResourceEntry] = {}
        self._children: dict[Name, bool] = {}
        """The documents that planned Apps deploy, and whether each is new or changed."""
        self._statuses: dict[Key, AppStatus] = {}
        self._notes: dict[Key, list[str]] = {}

    def from_plans(self, statuses: Sequence[AppStatus], request: Request) -> list[AppStatus]:
        """Returns these plans, followed by those of their descendants that would change, and of removed Apps."""
        services, level = self._services, list(statuses)
        self._statuses = {status.app: status for status in statuses}
        shown = list(self._statuses)
        # A child may use a Source, or depend on an App, that another App deployed.
        live = live_entries(services, {entry.id.namespace for plan in statuses for entry in _documents_in(plan)})
        self._entries = dict(live)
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
            self._planned_apps |= {app.key: app for app in due}
            self._statuses |= {status.app: status for status in level}
            shown += [status.app for status in level if status.app in changed or would_change(status)]
        removed = self._removed(live)
        gone = {plan.app for plan in removed}
        plans = [self._statuses[key] for key in shown if key not in gone]
        noted = [replace(plan, notes=(*plan.notes, *self._notes.get(plan.app, ()))) for plan in plans]
        return [*noted, *removed, *self._refused()]

    def _expanded(self, entries: Mapping[Name, ResourceEntry]) -> Configuration:
        # Only the AppSets that are planned: the others could each cost a fetch.
        kept = {name: one for name, one in entries.items() if name[0] != "AppSet" or self._is_planned(name, one)}
        return expand(with_resources(self._files, Listing(kept)), self._override.artifact_of)

    def _is_planned(self, name: Name, entry: ResourceEntry) -> bool:
        sources = getattr(entry.document, "source_keys", ())
        return name in self._children or any(self._children.get(("Source", key)) for key in sources)

    def _removed(self, live: Mapping[Name, ResourceEntry]) -> list[AppStatus]:
        services, arriving = self._services, {name: self._entries[name] for name in self._children}
        apps = self._planned_apps
        at_home = [plan for key, plan in self._statuses.items() if key in apps and not apps[key].access.secret]
        foresight = Foresight(services, live, arriving, self._override.artifact_of)
        plans = plan_removals.of_removed_apps(foresight, at_home)
        for plan in at_home:
            for entry in plan.objects:
                if entry.stale and entry.id.kind == "AppSet" and is_document(entry.id):
                    expansion = foresight.before.expansions.get(Key(entry.id.namespace, entry.id.name))
                    if expansion is not None and not expansion.is_complete:
                        note = f"more may go with {entry.id}, whose Apps are not all known: {expansion.problem}"
                        self._notes.setdefault(plan.app, []).append(note)
        return plans

    def _take_children(self, status: AppStatus) -> Iterator[Name]:
        """Adds the documents that this App would deploy to the configuration, and yields their names."""
        services = self._services
        entries = [entry for entry in _documents_in(status) if entry.action in _APPLIED and not entry.hook]
        app = services.configuration.apps.get(status.app)
        if app is not None and app.spec.kube_config is None:
            # A child that is pruned no longer keeps another from adopting its objects.
            for entry in _documents_in(status):
                name = entry.id.kind, Key(entry.id.namespace, entry.id.name)
                if entry.action is Action.PRUNED and name not in self._children:
                    self._entries.pop(name, None)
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
                self._entries |= entries_of(services, [child.body()])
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


def _documents_in(status: AppStatus) -> list[ChangeSetEntry]:
    return [entry for entry in status.objects if is_document(entry.id)]


def _differs(app: App, before: Configuration, after: Configuration) -> bool:
    was = before.apps.get(app.key)
    if was is None or was.spec != app.spec:
        return True
    used = {app.source_key, app.chart_source_key}
    return any(before.sources[key].spec != after.sources[key].spec for key in used if key and key in after.sources)


def would_change(status: AppStatus) -> bool:
    return status.failed or any(entry.action in WRITES or entry.action is Action.HELD for entry in status.objects)
