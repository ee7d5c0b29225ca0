"""`plan --recursive`: the Apps that the planned Apps deploy, as a daemon with `--crds` would then run them."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

from gitopsd.config.resources import Declared, Entry, Listing, Name, read_entry, with_resources
from gitopsd.config.schema import API_VERSION
from gitopsd.core.errors import GitopsdError
from gitopsd.core.fleet.configuration import Configuration
from gitopsd.core.objects.identity import Json, Key
from gitopsd.core.spec import trust
from gitopsd.core.spec.app import App
from gitopsd.core.status import WRITES, Action, AppOutcome
from gitopsd.kube.errors import ApiError
from gitopsd.oneshot.runner import Run
from gitopsd.oneshot.selection import Viewpoint, expand
from gitopsd.reconcile.work import Ask
from gitopsd.runtime.render.inputs import Occasion
from gitopsd.runtime.services import STATE_TIMEOUT, Engine

MAX_DEPTH = 10
_KINDS = ("Source", "App", "AppSet")
_APPLIED = (Action.CREATED, Action.CONFIGURED, Action.RECREATED, Action.UNCHANGED)


class Descent:
    """Each App is planned once, which ends any cycle."""

    def __init__(self, engine: Engine, files: Configuration, viewpoint: Viewpoint, trusted: Sequence[str]) -> None:
        self._engine, self._files, self._viewpoint, self._trusted = engine, files, viewpoint, trusted
        self._entries: dict[Name, Entry] = {}
        self._children: dict[Name, bool] = {}
        """Whether each is new or changed."""
        self._outcomes: dict[Key, AppOutcome] = {}
        self._notes: dict[Key, list[str]] = {}

    def from_plans(self, outcomes: Sequence[AppOutcome], ask: Ask) -> list[AppOutcome]:
        """These, followed by the plans of their descendants."""
        engine, level = self._engine, list(outcomes)
        self._outcomes = {outcome.app: outcome for outcome in outcomes}
        shown = list(self._outcomes)
        self._entries = dict(self._live())
        live = dict(self._entries)
        for depth in range(MAX_DEPTH + 1):
            if not [name for outcome in level for name in self._take_children(outcome)]:
                break
            engine.reconfigure(after := self._expanded(self._entries))
            before = self._expanded(live)
            due = [app for key, app in after.apps.items() if key not in self._outcomes]
            changed = {app.key for app in due if _differs(app, before, after)}
            due = [app for app in due if app.key in changed or self._may_have_other_files(app, after)]
            if depth == MAX_DEPTH:
                message = f"not planned, as Apps are nested more than {MAX_DEPTH} deep"
                level = [AppOutcome(app.key, reason="LimitExceeded", message=message, failed=True) for app in due]
            else:
                level = Run(engine, due, self._viewpoint.snapshot_of, ask, lambda *_: None).once()
            self._outcomes |= {outcome.app: outcome for outcome in level}
            shown += [outcome.app for outcome in level if outcome.app in changed or _is_news(outcome)]
        plans = [self._outcomes[key] for key in shown]
        noted = [replace(plan, notes=(*plan.notes, *self._notes.get(plan.app, ()))) for plan in plans]
        return [*noted, *self._refused()]

    def _expanded(self, entries: Mapping[Name, Entry]) -> Configuration:
        # Only the AppSets that are planned: the others could each cost a fetch.
        kept = {name: one for name, one in entries.items() if name[0] != "AppSet" or self._is_planned(name)}
        return expand(with_resources(self._files, Listing(kept)), self._viewpoint.snapshot_of)

    def _is_planned(self, name: Name) -> bool:
        sources = getattr(self._entries[name].document, "source_keys", ())
        return name in self._children or any(self._children.get(("Source", key)) for key in sources)

    def _live(self) -> Iterator[tuple[Name, Entry]]:
        """A child may use a Source, or depend on an App, that another App deployed."""
        home = self._engine.home.lasting(STATE_TIMEOUT)
        for kind in _KINDS:
            try:
                resource = home.discovery.resource(home.reader, API_VERSION, kind)
                for obj in (
                    item for page in (home.reader.pages(resource) if resource else ()) for item in page["items"]
                ):
                    name = kind, Key(obj["metadata"]["namespace"], obj["metadata"]["name"])
                    yield name, self._entry(name, obj)
            except ApiError as error:
                if error.status != 403:
                    raise

    def _entry(self, name: Name, obj: Json) -> Entry:
        # Any uid marks it as a resource. With the same for all, equal documents compare equal.
        declared = Declared.of({**obj, "metadata": {**obj["metadata"], "uid": "planned", "generation": 0}})
        is_tenant = trust.is_tenant(name[1].namespace, self._engine.settings.state_namespace, self._trusted)
        return read_entry(name, declared, is_tenant=is_tenant)

    def _take_children(self, outcome: AppOutcome) -> Iterator[Name]:
        engine = self._engine
        rows = [
            row
            for row in outcome.objects
            if row.api_version == API_VERSION and row.id.kind in _KINDS and row.action in _APPLIED and not row.hook
        ]
        app = engine.configuration.apps.get(outcome.app)
        if not rows or app is None:
            return
        notes = self._notes.setdefault(app.key, [])
        if app.spec.kube_config is not None:
            notes.append("its children are on another cluster, and were not planned")
            return
        try:
            snapshot = self._viewpoint.snapshot_of(engine.configuration.followed[app.source_key])
            if snapshot.commit.hash != outcome.revision:
                raise GitopsdError("it is kept at an earlier revision")
            occasion = Occasion(app, snapshot, engine.home.permit.lasting(app.spec.timeout))
            desired = engine.builds.desired(occasion, retry=False).objects
        except GitopsdError as error:
            notes.append(f"its children were not planned: {error.message}")
            return
        for row in rows:
            name, child = (row.id.kind, Key(row.id.namespace, row.id.name)), desired.get(row.id)
            if child is None or name in self._children:
                continue
            if child.sensitive:
                notes.append(f"{row.id} holds secret values, which its plan could show, so it was not planned")
            elif row.unverified and app.access.account and row.id.namespace != app.key.namespace:
                notes.append(f"{row.id} was not planned, as it is unknown whether this App may create it")
            else:
                self._children[name] = row.action in WRITES
                self._entries[name] = self._entry(name, child.body())
                yield name

    def _may_have_other_files(self, app: App, configuration: Configuration) -> bool:
        app_set = app.provenance.app_set
        is_child = bool(app.provenance.uid) and (("AppSet", app_set) if app_set else ("App", app.key)) in self._children
        return is_child and self._viewpoint.replaces(configuration.followed[app.source_key])

    def _refused(self) -> Iterator[AppOutcome]:
        for (kind, key), problem in self._engine.configuration.unusable.items():
            if (kind, key) in self._children:
                reason = "AppSetFailed" if kind == "AppSet" else f"Invalid{kind}"
                yield AppOutcome(key, reason=reason, message=problem, failed=True)


def _differs(app: App, before: Configuration, after: Configuration) -> bool:
    was = before.apps.get(app.key)
    if was is None or was.spec != app.spec:
        return True
    used = {app.source_key, app.chart_source_key}
    return any(before.sources[key].spec != after.sources[key].spec for key in used if key and key in after.sources)


def _is_news(outcome: AppOutcome) -> bool:
    return outcome.failed or any(row.action in WRITES or row.action is Action.HELD for row in outcome.objects)
