"""Bugs, each of which the launcher can put into a real daemon."""

import contextlib
import threading
import time
from dataclasses import replace

from gitopsd.core.errors import GitopsdError
from gitopsd.core.fields.ownership import managers
from gitopsd.core.fleet import departures
from gitopsd.core.inventory import prune
from gitopsd.core.random_values import keeper
from gitopsd.core.random_values.values import Cause
from gitopsd.daemon.controllers.app import AppController
from gitopsd.kube.informer import Informer
from gitopsd.reconcile import overrides
from gitopsd.reconcile.claims import Claims
from gitopsd.reconcile.state.inventory import InventoryTransaction
from gitopsd.reconcile.steps import guard
from gitopsd.reconcile.steps import prune as pruner
from gitopsd.runtime.render.inputs import BuildRequest


def never_stripping():
    managers.HAND_TOOLS = ()


def stripping_what_controllers_wrote():
    managers.HAND_TOOLS = ("*",)


def pruning_what_moved():
    Claims.claimants = lambda *_: {}


def never_pruning():
    pruner.judge = lambda stale_object, rules: prune.judge(stale_object, replace(rules, enabled=False))


def ignoring_the_guard():
    prune.is_too_many = lambda *_: False


def missing_deletions():
    take = Informer._take
    Informer._take = lambda self, event: None if event["type"] == "DELETED" else take(self, event)


def rewriting_for_ever():
    start = AppController.start

    def rewrite(services):
        while not time.sleep(0.2):
            with contextlib.suppress(GitopsdError):
                if app := min(services.configuration.apps, default=None):  # The second shard may have none.
                    InventoryTransaction.read(services, app).save(notes=(str(time.time()),))

    def start_and_rewrite(self):
        start(self)
        threading.Thread(target=rewrite, args=(self._services,), daemon=True).start()

    AppController.start = start_and_rewrite


def renewing_every_value_with_a_lost_one():
    choose = keeper.choose

    def choose_anew(values):
        copies = [copy for value in values for copy in value.copies]
        if any(copy.live is None and copy.cause is Cause.LOST for copy in copies):
            for copy in copies:
                copy.usable, copy.cause = None, Cause.LOST
        choose(values)

    keeper.choose = choose_anew


def overlooking_a_narrowing():
    guard.narrowings = lambda *_: []


def retrying_a_failure_for_an_unused_variable():
    def head_differs(services, app, head, refresh_after, revision):
        build = BuildRequest(app, head.artifact, services.home.ctx.with_timeout(app.spec.timeout), refresh_after)
        return overrides.has_other_inputs(services, build, revision)

    overrides.head_differs = head_differs


def forgetting_pins_at_the_start():
    start = AppController.start

    def forget_and_start(self):
        for app in self._services.inventories.apps():
            if self._services.inventories.is_ours(app):
                InventoryTransaction.read(self._services, app).save(pin=None)
        start(self)

    AppController.start = forget_and_start


def removing_any_number_of_apps():
    departures.too_many = lambda *_: set()
