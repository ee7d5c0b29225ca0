"""Bugs, each of which the launcher can put into a real daemon."""

import contextlib
import threading
import time
from dataclasses import replace

from gitopsd.core.errors import GitopsdError
from gitopsd.core.fields.ownership import managers
from gitopsd.core.inventory import prune
from gitopsd.daemon.controllers.app import AppController
from gitopsd.kube.informer import Informer
from gitopsd.reconcile.claims import Claims
from gitopsd.reconcile.state.inventory import InventoryTransaction
from gitopsd.reconcile.steps import prune as pruner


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
                app = min(services.configuration.apps)
                InventoryTransaction.read(services, app).save(notes=(str(time.time()),))

    def start_and_rewrite(self):
        start(self)
        threading.Thread(target=rewrite, args=(self._services,), daemon=True).start()

    AppController.start = start_and_rewrite
