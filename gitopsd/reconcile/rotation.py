"""Takes a person's request for new random values in one object.

The request is stored in the object's record. The next build makes the values, and the record that precedes their
write ends the request, so that it is carried out once whenever the process dies.
"""

import time
from dataclasses import replace
from functools import partial

from gitopsd.core.errors import GitopsdError
from gitopsd.core.inventory import history
from gitopsd.core.inventory.history import Suspension
from gitopsd.core.inventory.inventory import Inventory
from gitopsd.core.objects.identity import CONFIG_MAP, JOB, SECRET, ObjectId, select_named
from gitopsd.core.reason import Reason
from gitopsd.core.release.request import Request
from gitopsd.core.release.target import select_target
from gitopsd.core.render.desired import Desired, DesiredSet
from gitopsd.core.spec.app import App
from gitopsd.reconcile import overrides
from gitopsd.reconcile.state.inventory import InventoryTransaction
from gitopsd.runtime.render.inputs import BuildRequest
from gitopsd.runtime.services import Services
from gitopsd.runtime.sources import SourceRevision


def request(services: Services, app: App, name: str) -> ObjectId:
    """Stores the request for the object that `name` stands for, and returns it. The caller queues a reconcile."""
    if app.spec.mode == "observe":
        raise _refusal(name, f"{app.key} only observes")
    txn = InventoryTransaction.read(services, app.key)
    applied = [found for found, record in txn.records.items() if record.uid and not (record.stale or record.hook)]
    object_id = select_named(name, applied, f"the objects that {app.key} has applied")
    desired = _build(services, app, txn.stored, name)
    if (item := desired.objects.get(object_id)) is None:
        raise _refusal(name, "Git no longer has it")
    if objection := _objection(app, item, desired):
        raise _refusal(name, objection)
    # The request is about the values that are live now, which a hand edit may have changed since they were recorded.
    record = txn.records[object_id]
    txn.records[object_id] = replace(record, rotate=True, renewing=False, generated=record.generated | item.generated)
    txn.save()
    return object_id


def _build(services: Services, app: App, stored: Inventory, name: str) -> DesiredSet:
    """Builds the revision that the next reconcile will be at, unless that reconcile could not write."""
    source = services.configuration.all_sources[app.source_key]
    at = SourceRevision(source, services.sources.current(source))
    differs = partial(overrides.head_differs, services, app, at, 0)
    selection = select_target(app.spec, stored, Request(), time.time(), differs)
    if app.spec.suspend or isinstance(selection, Suspension):
        raise _refusal(name, f"{app.key} is suspended")
    earlier, deployed = selection.target.earlier, history.deployed(stored.history)
    if deployed is not None and not deployed.finished and any(run.state == "failed" for run in deployed.hooks.values()):
        raise _refusal(name, f"a hook of {app.key} has failed, which stops its rollout; mend that first")
    if earlier is not None:
        app, at = overrides.as_it_was(services, app, at, earlier)
    elif app.spec.mode == "manual" and deployed is not None and differs(deployed):
        raise _refusal(name, f"{app.key} is manual and has a revision waiting; trigger it by name first")
    ctx = services.home.ctx.with_timeout(app.spec.timeout)
    return services.renders.desired(BuildRequest(app, at.artifact, ctx, past=earlier), retry=False, afresh=True)


def _objection(app: App, item: Desired, desired: DesiredSet) -> str:
    """Says why new values could not be written to the object. A request that could only fail would block the App."""
    if not item.generated:
        return "it has no random values"
    if item.id.group_kind == JOB:
        return "a Job cannot be changed, and is not run again"
    for other in (*desired.objects.values(), *desired.hooks.values()):
        if not other.generated & item.generated:
            continue
        which = "it" if other is item else f"{other.id}, which shares a value with it,"
        if other.renewal and other.renewal.needs_approval:
            return f"{which} has a change that was not approved; approve that, or take it back in Git"
        if other.hook and other.id.group_kind in (SECRET, CONFIG_MAP):
            return f"{which} is a hook, and is written only when that runs"
        if other.markers.hands_off or other.markers.create_only:
            return f"{which} has a marker that says not to update it"
        if other.body().get("immutable") is True and not (app.spec.force or other.markers.force):
            return f"{which} is immutable; set force on the App or gitopsd.dev/force: enabled on the object"
    return ""


def _refusal(name: str, why: str) -> GitopsdError:
    return GitopsdError(f"cannot rotate {name}: {why}", reason=Reason.CANNOT_ROTATE)
