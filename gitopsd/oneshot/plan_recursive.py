"""`plan --recursive` and `plan --flux`: the Apps that a change reaches through others, as a daemon would run them.

The plans are made in rounds, parents first. Each plan has `Effects`: the resources, ConfigMaps and Secrets that it
would write or delete. They stand in for the live ones in the next round, which plans the Apps that they bear on. An App
is planned again only if something that its plan rested on has changed since.
"""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace

from gitopsd.config.resources import Declared, Listing, Name, ResourceEntry, with_resources
from gitopsd.core.fleet.configuration import Configuration, document_of, is_document
from gitopsd.core.masking import Mask
from gitopsd.core.objects.identity import SECRET, Key, ObjectId
from gitopsd.core.reason import Reason
from gitopsd.core.release.request import Request
from gitopsd.core.spec.app import App
from gitopsd.core.spec.source import Source
from gitopsd.core.spec.trust import with_inputs
from gitopsd.core.status import WRITES, Action, AppStatus
from gitopsd.oneshot import plan_flux, plan_removals
from gitopsd.oneshot.effects import Effects, effects_of
from gitopsd.oneshot.flux_names import apps_named
from gitopsd.oneshot.handed_down import LiveValues
from gitopsd.oneshot.runner import Runner
from gitopsd.oneshot.selection import SourceOverride, expand
from gitopsd.reconcile import finalize
from gitopsd.reconcile.children import data_named_by
from gitopsd.reconcile.removal import Foresight
from gitopsd.reconcile.resources import ResourceReader, Resources
from gitopsd.runtime.services import Services

MAX_DEPTH = 10
_MOST_ROUNDS = 50


@dataclass
class _Planned:
    app: App
    status: AppStatus
    effects: Effects
    basis: object
    """What the plan rests on, of all that another plan can change."""
    surroundings: int
    """How often the effects had changed when it was made."""


class RecursivePlan:
    def __init__(self, services: Services, files: Configuration, override: SourceOverride, request: Request) -> None:
        self._services, self._files, self._override, self._request = services, files, override, request
        self._reader, self._live_values = ResourceReader(services), LiveValues(services.home)
        self._live: Resources = {}
        self._listing = Listing()
        self._before = files
        self._planned: dict[Key, _Planned] = {}
        self._named: list[Key] = []
        self._effects = Effects()
        """Those of all plans together. Of two Apps that write one object, the earlier wins."""
        self._changes = 0
        self._origins: dict[Key, object] = {}
        """For each Source, all that decides what a fetch of it gives."""

    def from_plans(self, statuses: Sequence[AppStatus]) -> list[AppStatus]:
        """Returns these plans, followed by those of their descendants that would change, and of removed Apps."""
        # A child may use a Source, or depend on an App, that another App deployed.
        namespaces = {entry.id.namespace for plan in statuses for entry in plan.objects if is_document(entry.id)}
        self._live, self._named = self._reader.live(namespaces), [status.app for status in statuses]
        for status in statuses:
            self._keep(self._services.configuration.apps[status.app], status)
        return self._complete()

    def from_cluster(self) -> list[AppStatus]:
        """Returns the plans of the outermost Apps that the working copy leads to, and of those that would change."""
        self._live = self._reader.live()
        return self._complete()

    def below(self, names: Iterable[str], plans: Iterable[AppStatus]) -> list[AppStatus]:
        """Returns the plans of the named Apps and their descendants. Raises NotFoundError for an unknown name."""
        plans, after = list(plans), self._services.configuration
        known = {*self._before.apps, *after.apps, *(key for kind, key in after.unusable if kind == "App")}
        named = {key for name in names for key in apps_named(name, known)}
        lines = ((plan, self._ancestors(plan.app), self._ancestors(plan.app, self._before)) for plan in plans)
        return [plan for plan, now, then in lines if not named.isdisjoint((plan.app, *now, *then))]

    def _complete(self) -> list[AppStatus]:
        self._take_effects()
        self._compose()
        for rounds in range(_MOST_ROUNDS + 1):
            if not (due := self._due()):
                break
            if rounds == _MOST_ROUNDS:
                self._give_up(due, "no plan holds, as the Apps keep changing each other")
                break
            too_deep = [app for app in due if len(self._ancestors(app.key)) > MAX_DEPTH]
            self._give_up(too_deep, f"not planned, as Apps are nested more than {MAX_DEPTH} deep")
            self._plan([app for app in due if app not in too_deep])
            if self._take_effects():
                self._compose()
        return self._results()

    def _plan(self, apps: list[App]) -> None:
        services, secrets = self._services, self._services.sources.preview.secrets
        for app in apps:
            if (masked := self._secrets_of(app)) != secrets.get(app.key, frozenset()):
                secrets[app.key] = masked
                services.app_caches.pop(app.key, None)  # It may have been built to learn its claim.
        request = replace(self._request, as_if_created=frozenset(self._effects.definitions))
        statuses: dict[Key, AppStatus] = {}
        for is_named in (True, False):
            some = [app for app in apps if (app.key in self._named) == is_named]
            asked = replace(request, manual=request.manual and is_named)
            statuses |= {
                one.app: one for one in Runner(services, some, self._override.artifact_of, asked, _ignore).once()
            }
        for app in apps:
            status = statuses[app.key]
            if would_change(status) and (note := plan_flux.note_on_chart(services, app)):
                status = replace(status, notes=(*status.notes, note))
            self._keep(app, plan_flux.as_shown(status, secrets.get(app.key, ())) if app.provenance.is_flux else status)

    def _keep(self, app: App, status: AppStatus) -> None:
        effects = effects_of(self._services, app, status, self._live, self._override)
        self._planned[app.key] = _Planned(app, status, effects, self._basis(app), self._changes)

    def _give_up(self, apps: Iterable[App], message: str) -> None:
        for app in apps:
            self._keep(app, AppStatus(app.key, reason=Reason.LIMIT_EXCEEDED, message=message, failed=True))

    def _take_effects(self) -> bool:
        """Returns whether they have changed."""
        merged = Effects()
        for effects in (planned.effects for planned in reversed(self._planned.values())):
            merged.children |= effects.children
            merged.changed |= effects.changed
            merged.dropped |= effects.dropped
            merged.definitions |= effects.definitions
            merged.secrets |= effects.secrets
            # An object that moves is deleted by one App, and written by another.
            merged.data |= {one: write for one, write in effects.data.items() if write.body or one not in merged.data}
        merged.dropped -= merged.children.keys()
        if merged == self._effects:
            return False
        self._effects, self._changes = merged, self._changes + 1
        self._services.sources.preview.data = dict(merged.data)
        return True

    def _compose(self) -> None:
        """Puts the configuration of after the change in force, as far as the plans so far tell it."""
        services, earlier = self._services, self._origins
        self._before = self._expanded(self._reader.listing(self._live))
        gone = self._gone()
        resources = {one: found for one, found in self._live.items() if one not in gone} | self._effects.children
        if isinstance(self._override, plan_flux.FluxOverride):
            self._override.recognize(self._live, resources)
        self._listing = self._reader.listing(resources)
        services.reconfigure(after := self._expanded(self._listing))
        self._origins = {key: self._origin(key, after) for key in after.all_sources}
        services.sources.keep_only({key for key, now in self._origins.items() if earlier.get(key, now) == now})
        if stale := self._planned.keys() - after.apps.keys():
            self._planned = {key: planned for key, planned in self._planned.items() if key not in stale}
            if self._take_effects():
                self._compose()

    def _gone(self) -> set[ObjectId]:
        """The dropped resources, and those that go with them. Their objects are free to be adopted."""
        gone, ahead = set(), list(self._effects.dropped)
        while ahead:
            if (resource := ahead.pop()) not in gone and resource not in self._effects.children:
                gone.add(resource)
                kind, key = document_of(resource)
                app = self._before.apps.get(key) if kind == "App" else None
                if app is not None and finalize.deletes_on_removal(app):
                    ahead += self._before.children.get(key, ())
        return gone

    def _expanded(self, listing: Listing) -> Configuration:
        # Only the AppSets that are planned: the others could each cost a fetch.
        children = {document_of(one) for one in self._effects.children}
        changed = {document_of(one) for one in self._effects.changed}

        def is_planned(name: Name, entry: ResourceEntry) -> bool:
            sources = getattr(entry.document, "source_keys", ())
            return name[0] != "AppSet" or name in children or any(("Source", key) in changed for key in sources)

        kept = {name: entry for name, entry in listing.entries.items() if is_planned(name, entry)}
        return expand(with_resources(self._files, Listing(kept)), self._override.artifact_of)

    def _origin(self, key: Key, configuration: Configuration) -> object:
        sources = _sources_behind(key, configuration)
        return [
            (source.spec, self._effects.data.get(login) if (login := _login_of(source)) else None) for source in sources
        ]

    def _due(self) -> list[App]:
        apps = self._services.configuration.apps
        due = {key: app for key, app in apps.items() if self._is_due(app)}
        first = [app for key, app in due.items() if due.keys().isdisjoint(self._ancestors(key))]
        # What others want decides a deletion or an adoption, and what they create may lift a refusal.
        outdated = (one for one in self._planned.values() if one.surroundings != self._changes)
        return first or list(due.values()) or [apps[one.app.key] for one in outdated if _rests_on_others(one.status)]

    def _is_due(self, app: App) -> bool:
        if (planned := self._planned.get(app.key)) is not None:
            return planned.basis != self._basis(app)
        return self._differs(app) or bool(self._data_of(app)) or self._may_have_other_files(app)

    def _basis(self, app: App) -> object:
        sources = [
            self._origin(key, self._services.configuration) for key in (app.source_key, app.chart_source_key) if key
        ]
        data = {one: self._effects.data[one] for one in self._data_of(app)}
        return app.spec, sources, data, self._handed_to(app)

    def _differs(self, app: App) -> bool:
        was = self._before.apps.get(app.key)
        if was is None or was.spec != app.spec:
            return True
        then, now = _sources_of(was, self._before), _sources_of(app, self._services.configuration)
        return [source.spec for source in then] != [source.spec for source in now]

    def _data_of(self, app: App) -> list[ObjectId]:
        """The changed ConfigMaps and Secrets that the App's build reads."""
        keys = app.spec.decryption.secret_ref if app.spec.decryption else None
        named = [*data_named_by(app), *([ObjectId(*SECRET, app.key.namespace, keys.name)] if keys else [])]
        return [one for one in named if one in self._effects.data]

    def _may_have_other_files(self, app: App) -> bool:
        is_reached = app.provenance.is_flux or (bool(app.provenance.uid) and _origin_of(app) in self._effects.children)
        return is_reached and any(map(self._override.replaces, _sources_of(app, self._services.configuration)))

    def _ancestors(self, key: Key, configuration: Configuration | None = None) -> list[Key]:
        """Nearest first. An App that deploys itself, as Flux's first Kustomization does, is not among them."""
        configuration, found = configuration or self._services.configuration, [key]
        while (app := configuration.apps.get(found[-1])) and (child := configuration.deployed.get(_origin_of(app))):
            if child.parent in found:
                break
            found.append(child.parent)
        return found[1:]

    def _secrets_of(self, app: App) -> frozenset[str]:
        if not app.provenance.is_flux:
            return self._handed_to(app)
        line = (self._before.apps.get(key) for key in (app.key, *self._ancestors(app.key, self._before)))
        return self._live_values.named_by(filter(None, line)) | self._handed_to(app)

    def _handed_to(self, app: App) -> frozenset[str]:
        carriers = (app.resource_id, *data_named_by(app))
        return frozenset(secret for one in carriers for secret in self._effects.secrets.get(one, ()))

    def _results(self) -> list[AppStatus]:
        removed = self._removed()
        gone = {plan.app for plan in removed}
        plans = [
            self._with_caveats(one)
            for key, one in self._planned.items()
            if key not in gone and (key in self._named or self._is_worth_showing(one))
        ]
        return [*plans, *removed, *self._refused()]

    def _with_caveats(self, planned: _Planned) -> AppStatus:
        notes = (*planned.status.notes, *planned.effects.notes, *self._suspensions(planned))
        status, override = replace(planned.status, notes=notes), self._override
        if not isinstance(override, plan_flux.FluxOverride):
            return status
        before, after = self._before.sources, self._services.configuration.sources
        for kind, key in sorted(map(document_of, planned.effects.changed)):
            if kind == "Source" and key in before and key in after:
                status = override.with_move_checked(status, before[key], after[key])
        # The error of a fetch may quote a URL or a ref that has a variable in it.
        return Mask(secrets=frozenset().union(*planned.effects.secrets.values())).status(status)

    def _suspensions(self, planned: _Planned) -> list[str]:
        """Returns notes on what would keep the change from one of Flux's resources."""
        if not planned.app.provenance.is_flux:
            return []
        if planned.status.suspended:
            return [
                "edits to its files are not planned, nor what they do to its children: they wait until it is resumed"
            ]
        return [
            f"the Source {source.key} is suspended, so edits to its files wait until it is resumed"
            for source in _sources_of(planned.app, self._services.configuration)
            if source.spec.suspend and self._override.replaces(source) and would_change(planned.status)
        ]

    def _is_worth_showing(self, planned: _Planned) -> bool:
        app = planned.app
        if self._suspensions(planned):
            return True
        is_root = app.provenance.is_flux and not self._ancestors(app.key)
        return is_root or would_change(planned.status) or bool(planned.effects.notes) or self._differs(app)

    def _removed(self) -> list[AppStatus]:
        at_home = [one for one in self._planned.values() if not one.app.access.secret]
        arriving, artifact_of = self._effects.children, self._override.artifact_of
        foresight = Foresight(self._services, self._reader, self._live, arriving, artifact_of)
        plans = plan_removals.of_removed_apps(foresight, [one.status for one in at_home])
        for planned in at_home:
            for entry in planned.status.objects:
                if entry.stale and entry.id.kind == "AppSet" and is_document(entry.id):
                    expansion = foresight.before.expansions.get(Key(entry.id.namespace, entry.id.name))
                    if expansion is not None and not expansion.is_complete:
                        note = f"more may go with {entry.id}, whose Apps are not all known: {expansion.problem}"
                        planned.effects.notes.append(note)
        return plans

    def _refused(self) -> Iterator[AppStatus]:
        children = {document_of(one) for one in self._effects.children}
        for name, problem in self._services.configuration.unusable.items():
            (kind, key), entry = name, self._listing.entries.get(name)
            if entry is not None and entry.resource is not None:
                if self._is_concerned(entry.resource, entry.declared):
                    status = AppStatus(key, reason=entry.reason, message=f"{entry.resource}: {problem}", failed=True)
                    yield plan_flux.as_shown(status, self._effects.secrets.get(entry.resource, ()))
            elif name in children:
                reason = Reason.APP_SET_FAILED if kind == "AppSet" else Reason(f"Invalid{kind}")
                yield AppStatus(key, reason=reason, message=problem, failed=True)

    def _is_concerned(self, resource: ObjectId, declared: Declared) -> bool:
        """Whether the change may bear on one of Flux's resources that cannot be used. If not, it fails no plan."""
        after = self._services.configuration
        if resource in self._effects.changed or document_of(resource) not in self._before.unusable:
            return True
        named = list(plan_flux.references_in(declared.spec, resource.namespace))
        sources = [key for kind, key in map(document_of, named) if kind == "Source"]
        return (
            any(one in self._effects.data or one in self._effects.changed for one in named)
            or any(("Source", key) in after.unusable for key in sources)
            or any(self._override.replaces(one) for key in sources for one in _sources_behind(key, after))
        )


def _origin_of(app: App) -> ObjectId:
    """The resource that the App was read from, which is its AppSet if it has one."""
    resource, app_set = app.resource_id, app.provenance.app_set
    return resource._replace(namespace=app_set.namespace, name=app_set.name) if app_set else resource


def _sources_of(app: App, configuration: Configuration) -> list[Source]:
    return [one for key in (app.source_key, app.chart_source_key) if key for one in _sources_behind(key, configuration)]


def _sources_behind(key: Key, configuration: Configuration) -> list[Source]:
    """The Source, and all that it is composed of."""
    sources = configuration.all_sources
    return [sources[one] for one in sorted(with_inputs([key], sources)) if one in sources]


def _login_of(source: Source) -> ObjectId | None:
    spec = source.spec
    reference = (spec.helm_repository or (spec.chart.repository if spec.chart else None) or spec).secret_ref
    return ObjectId(*SECRET, source.key.namespace, reference.name) if reference else None


def _rests_on_others(status: AppStatus) -> bool:
    return status.failed or any(entry.stale for entry in status.objects)


def _ignore(*_: object) -> None:
    pass


def would_change(status: AppStatus) -> bool:
    return status.failed or any(entry.action in WRITES or entry.action is Action.HELD for entry in status.objects)
