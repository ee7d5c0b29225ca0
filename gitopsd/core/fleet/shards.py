"""Which daemon an App belongs to, and what a shard can tell about the Apps of the others."""

import re
from dataclasses import replace

from gitopsd.core.fleet.configuration import Configuration
from gitopsd.core.inventory import history
from gitopsd.core.inventory.inventory import Inventory
from gitopsd.core.objects.identity import SHARD_LABEL
from gitopsd.core.reason import Reason
from gitopsd.core.spec.app import App
from gitopsd.core.spec.trust import with_inputs
from gitopsd.core.status import AppStatus

NAME_RULE = "a shard's name has at most 63 lower-case letters, digits and '-', with a letter or digit at each end"


def is_name(text: object) -> bool:
    return isinstance(text, str) and re.fullmatch("[a-z0-9]([-a-z0-9]{0,61}[a-z0-9])?", text) is not None


def shard_of(app: App) -> str:
    """The default shard has an empty name."""
    return app.metadata.labels.get(SHARD_LABEL, "")


def split(configuration: Configuration, shard: str) -> Configuration:
    """Returns one shard's view: only its own Apps are in `apps`, and only the Sources that it needs are polled."""
    every = configuration.every_app
    own = {key: app for key, app in every.items() if shard_of(app) == shard}
    if not shard and len(own) == len(every):
        return configuration
    other_shards = {key: app for key, app in every.items() if key not in own}
    needed = {key for app in own.values() for key in (app.source_key, app.chart_source_key)}
    needed |= {key for app_set in configuration.app_sets.values() for key in app_set.source_keys}
    theirs = {key for app in other_shards.values() for key in (app.source_key, app.chart_source_key)}
    # Sources that no App uses are the default shard's.
    unpolled = {key for key in configuration.all_sources if key not in needed and (shard or key in theirs)}
    unpolled -= with_inputs(configuration.all_sources.keys() - unpolled, configuration.sources)
    return replace(configuration, apps=own, other_shards=other_shards, unpolled=frozenset(unpolled))


def status_from_afar(app: App, stored: Inventory, commit: str, key: str | None, now: float) -> AppStatus | None:
    """Infers from its inventory the status of another shard's App, as far as `dependsOn` cares.

    `key` is its content digest at our `commit`, if we share its Source. Returns None while it has yet to get there.
    """
    if app.spec.suspend or (stored.suspension is not None and stored.suspension.holds_at(now)):
        return AppStatus(app.key, reason=Reason.SUSPENDED)
    if stored.pin is not None:
        return AppStatus(app.key, reason=Reason.ROLLED_BACK if stored.pin.avoids else Reason.PINNED)
    if app.spec.mode == "observe":
        return AppStatus(app.key, reason=Reason.OBSERVED_BY_ANOTHER_SHARD)
    if stored.moved:
        return None
    deployed = history.deployed(stored.history)
    if deployed is None or key not in (None, deployed.key):
        is_refused = bool(stored.history) and stored.history[0].key == key
        return AppStatus(app.key, reason=Reason.FAILED) if is_refused else None
    has_failed_run = any(one.ending and one.ending.blocks and not one.stale for one in stored.records.values())
    if deployed.finished and app.spec.waits and has_failed_run:
        return AppStatus(app.key, reason=Reason.FAILED)
    if deployed.finished and (deployed.is_good or not app.spec.waits):
        return AppStatus(app.key, commit, ready=True)
    return AppStatus(app.key, reason=Reason.FAILED) if deployed.result == "Failed" else None
