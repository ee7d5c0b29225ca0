"""`sync` and `plan`, which reconcile some Apps with no daemon."""

import contextlib
import threading
from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path

from gitopsd.config.flux.working_copy import LocalSource
from gitopsd.core.errors import GitopsdError
from gitopsd.core.fleet.configuration import Configuration
from gitopsd.core.fleet.shards import shard_of
from gitopsd.core.inventory.inventory import RELEASED
from gitopsd.core.objects.identity import APP_LABEL, APP_NAMESPACE_LABEL, Key
from gitopsd.core.reason import Reason
from gitopsd.core.release.request import ProgressCallback, Request
from gitopsd.core.spec.app import App
from gitopsd.core.spec.settings import Settings
from gitopsd.core.status import AppStatus
from gitopsd.kube.cluster_client import ClusterClient
from gitopsd.kube.errors import ApiError
from gitopsd.oneshot import plan_removals
from gitopsd.oneshot.plan_flux import FluxOverride
from gitopsd.oneshot.plan_recursive import RecursivePlan
from gitopsd.oneshot.runner import Runner
from gitopsd.oneshot.selection import SourceOverride, Wanted, chosen, expand, failures
from gitopsd.reconcile.result import Event, ReconcileResult
from gitopsd.report.events import Events
from gitopsd.report.transition import StatusTransition, log_transition
from gitopsd.runtime.services import STATE_TIMEOUT, CurrentConfiguration, Role, Services, connect
from gitopsd.state.lease import Leases


def sync(
    settings: Settings,
    configuration: Configuration,
    wanted: Wanted,
    *,
    manual: bool = False,
    approve_prune: bool = False,
    decline_prune: bool = False,
    progress: ProgressCallback | None = None,
) -> list[AppStatus]:
    changed = threading.Event()
    with contextlib.closing(_open(settings, configuration, _listed(configuration, wanted), writes=True)) as services:
        services.listeners.object_changed.connect(lambda *_: changed.set())
        services.listeners.health_changed.connect(lambda *_: changed.set())
        services.reconfigure(configuration := expand(configuration, services.sources.current))
        apps = chosen(configuration, wanted)
        _refuse_beside_their_daemons(services, apps)
        told: list[StatusTransition] = []

        def tell(result: ReconcileResult, previous: AppStatus | None) -> None:
            transition = StatusTransition(result.status, previous, Event.PRUNE_HELD in result.events)
            log_transition(transition, printed=True)
            told.append(transition)

        request = Request(manual=manual, approve_prune=approve_prune, decline_prune=decline_prune, progress=progress)
        statuses = Runner(services, apps, services.sources.current, request, tell).to_completion(changed)
        events = Events(services.home, settings.state_namespace)
        for transition in told:
            events.tell(transition, is_at_home=configuration.apps[transition.status.app].spec.kube_config is None)
        events.flush()
        events.close()
        return statuses + failures(configuration, wanted)


def plan(
    settings: Settings,
    configuration: Configuration,
    wanted: Wanted,
    *,
    manual: bool = False,
    revision: str | None = None,
    local: Path | None = None,
    recursive: bool = False,
    progress: ProgressCallback | None = None,
) -> list[AppStatus]:
    listed = _listed(configuration, wanted)
    with contextlib.closing(_open(settings, configuration, [] if recursive else listed, writes=False)) as services:
        override = SourceOverride(services.sources, revision, local)
        services.reconfigure(expanded := override.expanded(configuration, wanted))
        # The name of an App that the change removes is no mistake.
        is_about_removals = not all(_is_among(one, expanded.apps) for one in wanted) if wanted else not recursive
        removed = plan_removals.of_generated_apps(services, configuration, override) if is_about_removals else []
        if wanted:
            removed = [one for one in removed if any(_is_among(name, [one.app]) for name in wanted)]
        staying = [one for one in wanted if not _is_among(one, [plan.app for plan in removed])]
        apps = chosen(expanded, staying) if staying or not wanted else []
        services.inputs.stand_ins = override.chart_stand_ins(expanded, apps)
        request = Request(
            dry_run=True, manual=manual, progress=progress, names_revision=local is not None or revision is not None
        )
        statuses = Runner(services, apps, override.artifact_of, request, lambda *_: None).once()
        if recursive:
            override.narrow_to(expanded, apps)
            statuses = RecursivePlan(services, configuration, override, request).from_plans(statuses)
        else:
            statuses += removed
        return statuses + (failures(expanded, staying) if staying or not wanted else [])


def plan_flux(
    settings: Settings,
    configuration: Configuration,
    names: Sequence[str],
    root: Path,
    *,
    revision: str | None = None,
    local_sources: Sequence[LocalSource] = (),
    progress: ProgressCallback | None = None,
) -> list[AppStatus]:
    """Plans the working copy at `root`, or a revision of its repository, for the cluster's Flux resources."""
    with contextlib.closing(_open(replace(settings, flux=True), configuration, [], writes=False)) as services:
        override = FluxOverride(services.sources, root, revision, local_sources)
        request = Request(dry_run=True, progress=progress, names_revision=True)
        recursive_plan = RecursivePlan(services, configuration, override, request)
        plans = recursive_plan.from_cluster()
        override.refuse_unmatched()
        return recursive_plan.below(names, plans) if names else plans


def _is_among(wanted: App | str, apps: Iterable[Key]) -> bool:
    name = wanted if isinstance(wanted, str) else str(wanted.key)
    return any(name in (key.name, str(key)) for key in apps)


def _listed(configuration: Configuration, wanted: Wanted) -> list[App]:
    """The Apps that the command is about, or none if AppSets make that unknown before a fetch."""
    return [] if configuration.app_sets else chosen(configuration, wanted)


def _open(settings: Settings, configuration: Configuration, apps: Sequence[App], *, writes: bool) -> Services:
    selector = APP_LABEL
    if len(apps) == 1 and not apps[0].spec.depends_on:
        selector = f"{APP_LABEL}={apps[0].key.name},{APP_NAMESPACE_LABEL}={apps[0].key.namespace}"
    role = Role(settings.most_concurrency - 1, writes=writes, selector=selector)
    home = connect(settings)
    if writes:
        for shard in sorted({shard_of(app) for app in apps}):
            _refuse_beside_a_daemon(home, settings.state_namespace, shard)
    return Services(settings, CurrentConfiguration(configuration), home, role)


def _refuse_beside_their_daemons(services: Services, apps: Sequence[App]) -> None:
    """Checks the shards that were not known before the state was read and the AppSets were expanded."""
    labelled = {shard_of(app) for app in apps}
    # A shard that has yet to see a new label still writes for the App.
    holders = {services.inventories.cached(app.key).inventory.holder for app in apps} - {RELEASED}
    for shard in sorted(holders | labelled if services.configuration.app_sets else holders - labelled):
        _refuse_beside_a_daemon(services.home, services.settings.state_namespace, shard)


def _refuse_beside_a_daemon(home: ClusterClient, namespace: str, shard: str) -> None:
    try:
        lease = Leases(home.with_timeout(STATE_TIMEOUT), namespace, shard).read()
    except ApiError as error:
        if error.status != 403:
            raise
        return
    if lease.looks_held():
        leads = f"leads the shard {shard}" if shard else "leads"
        message = f"the daemon {lease.holder} {leads} in the namespace {namespace}, so nothing was done"
        raise GitopsdError(f"{message}; have it sync with `gitopsd trigger --wait`", reason=Reason.DAEMON_LEADS)
