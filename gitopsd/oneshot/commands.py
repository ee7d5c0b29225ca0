"""`sync` and `plan`: one pass over some Apps, with no daemon."""

import contextlib
import threading
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from gitopsd.core.errors import GitopsdError
from gitopsd.core.fleet.configuration import Configuration
from gitopsd.core.fleet.shards import shard_of
from gitopsd.core.inventory.inventory import RELEASED
from gitopsd.core.objects.identity import APP_LABEL, APP_NAMESPACE_LABEL
from gitopsd.core.spec.app import App
from gitopsd.core.spec.settings import Settings
from gitopsd.core.status import AppOutcome
from gitopsd.kube.cluster_client import Target
from gitopsd.kube.errors import ApiError
from gitopsd.oneshot.plan_recursive import Descent
from gitopsd.oneshot.runner import Run
from gitopsd.oneshot.selection import Viewpoint, Wanted, chosen, expand, failures
from gitopsd.reconcile.result import Result
from gitopsd.reconcile.work import Ask, Progress
from gitopsd.report.events import Events
from gitopsd.report.news import News, log_news
from gitopsd.runtime.listeners import Listeners
from gitopsd.runtime.services import STATE_TIMEOUT, Engine, Role, connect
from gitopsd.state.lease import Leases


def sync(
    settings: Settings,
    configuration: Configuration,
    wanted: Wanted,
    *,
    by_name: bool = False,
    approve_prune: bool = False,
    progress: Progress | None = None,
) -> list[AppOutcome]:
    changed = threading.Event()
    with contextlib.closing(_open(settings, configuration, _listed(configuration, wanted), changed)) as engine:
        engine.reconfigure(configuration := expand(configuration, engine.sources.current))
        apps = chosen(configuration, wanted)
        _refuse_beside_their_daemons(engine, apps)
        told: list[News] = []

        def tell(result: Result, previous: AppOutcome | None) -> None:
            news = News(result.outcome, previous, result.newly_held)
            log_news(news, printed=True)
            told.append(news)

        ask = Ask(by_name=by_name, approve=approve_prune, progress=progress)
        outcomes = Run(engine, apps, engine.sources.current, ask, tell).to_the_end(changed)
        events = Events(engine.home, settings.state_namespace)
        for news in told:
            events.tell(news, is_at_home=configuration.apps[news.outcome.app].spec.kube_config is None)
        events.flush()
        events.close()
        return outcomes + failures(configuration, wanted)


def plan(
    settings: Settings,
    configuration: Configuration,
    wanted: Wanted,
    *,
    by_name: bool = False,
    revision: str | None = None,
    local: Path | None = None,
    recursive: bool = False,
    trusted_namespaces: Sequence[str] = (),
    progress: Progress | None = None,
) -> list[AppOutcome]:
    listed = _listed(configuration, wanted)
    with contextlib.closing(_open(settings, configuration, [] if recursive else listed, None)) as engine:
        viewpoint = Viewpoint(engine.sources, revision, local)
        engine.reconfigure(expanded := viewpoint.expanded(configuration, wanted))
        apps = chosen(expanded, wanted)
        engine.inputs.stand_ins = viewpoint.chart_stand_ins(expanded, apps)
        ask = Ask(dry=True, by_name=by_name, progress=progress, unsteered=local is not None or revision is not None)
        outcomes = Run(engine, apps, viewpoint.snapshot_of, ask, lambda *_: None).once()
        if recursive:
            viewpoint.narrow_to(expanded, apps)
            descent = Descent(engine, configuration, viewpoint, trusted_namespaces)
            outcomes = descent.from_plans(outcomes, replace(ask, by_name=False))
        return outcomes + failures(expanded, wanted)


def _listed(configuration: Configuration, wanted: Wanted) -> list[App]:
    """The Apps, if that can be told before anything is fetched."""
    return [] if configuration.app_sets else chosen(configuration, wanted)


def _open(
    settings: Settings, configuration: Configuration, apps: Sequence[App], changed: threading.Event | None
) -> Engine:
    """`changed` is set by whatever a rollout may be waiting for. Without one, nothing is written."""
    selector, writes = APP_LABEL, changed is not None
    if len(apps) == 1 and not apps[0].spec.depends_on:
        selector = f"{APP_LABEL}={apps[0].key.name},{APP_NAMESPACE_LABEL}={apps[0].key.namespace}"

    def wake(*_: object) -> None:
        if changed is not None:
            changed.set()

    listeners = Listeners(object_changed=wake, health_changed=wake)
    role = Role(settings.concurrency - 1, writes=writes, selector=selector, listeners=listeners)
    home = connect(settings)
    for shard in sorted({shard_of(app) for app in apps}) if writes else ():
        _refuse_beside_a_daemon(home, settings.state_namespace, shard)
    return Engine(settings, configuration, home, role)


def _refuse_beside_their_daemons(engine: Engine, apps: Sequence[App]) -> None:
    """Those that could not be told before the state was read and the AppSets were expanded."""
    labelled = {shard_of(app) for app in apps}
    # A shard that has yet to see a new label still writes for the App.
    holders = {engine.inventories.cached(app.key).inventory.holder for app in apps} - {RELEASED}
    for shard in sorted(holders | labelled if engine.configuration.app_sets else holders - labelled):
        _refuse_beside_a_daemon(engine.home, engine.settings.state_namespace, shard)


def _refuse_beside_a_daemon(home: Target, namespace: str, shard: str) -> None:
    try:
        lease = Leases(home.lasting(STATE_TIMEOUT), namespace, shard).read()
    except ApiError as error:
        if error.status != 403:
            raise
        return
    if lease.looks_held():
        leads = f"leads the shard {shard}" if shard else "leads"
        message = f"the daemon {lease.holder} {leads} in the namespace {namespace}, so nothing was done"
        raise GitopsdError(f"{message}; have it sync with `gitopsd trigger --wait`", reason="DaemonLeads")
