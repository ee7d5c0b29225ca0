"""The status of a HelmRelease.

To Flux, a release is as its last action left it, whatever has become of its Pods since. So the conditions come from the
App's history. The App's own status is used only for what keeps the next action from starting or ending.
"""

from collections.abc import Sequence
from typing import NamedTuple

from gitopsd.config.flux.releases import FORCE_AT, RESET_AT
from gitopsd.core.fleet.conditions import ReadyCondition
from gitopsd.core.helm.record import DEPLOYED, SUPERSEDED
from gitopsd.core.helm.remediation import ignores_test_failures, response_to_failure
from gitopsd.core.helm.snapshots import observed_digests
from gitopsd.core.inventory import history
from gitopsd.core.inventory.history import HelmRevision, Revision
from gitopsd.core.inventory.inventory import Inventory
from gitopsd.core.objects.helm import Operation
from gitopsd.core.objects.identity import Json, dig
from gitopsd.core.reason import Reason
from gitopsd.core.release.rollout import RETRY_ADVICE
from gitopsd.core.spec.app import App
from gitopsd.core.spec.helm import Helm
from gitopsd.core.text import counted
from gitopsd.daemon.flux.status.common import Subject, condition, inventory_entries, refused, with_conditions

_OBSTACLES = {
    "DependencyNotReady": (Reason.DEPENDENCY_NOT_READY, Reason.DEPENDENCY_NOT_FOUND, Reason.DEPENDENCY_CYCLE),
    "SourceNotReady": (
        *(Reason.PENDING, Reason.NOT_FOUND),
        *(Reason.FETCH_FAILED, Reason.AUTHENTICATION_FAILED, Reason.VERIFICATION_FAILED),
    ),
    "RESTClientError": (Reason.INVALID_KUBE_CONFIG,),
}
_REASONS = {ours: theirs for theirs, reasons in _OBSTACLES.items() for ours in reasons}
_REWRITTEN = (
    *("observedPostRenderersDigest", "observedCommonMetadataDigest", "lastAttemptedRevisionDigest"),
    *("failures", "installFailures", "upgradeFailures", "history"),
)
"""The fields that are absent unless the last action gives them a value."""
_MOST_SNAPSHOTS = 5


class _Action(NamedTuple):
    """What Flux would call an install or an upgrade."""

    entry: Revision
    release: HelmRevision

    @property
    def name(self) -> str:
        """A release that was taken over as it was installed has never been upgraded."""
        is_first = self.release.number == 1 and self.release.is_takeover
        return "install" if is_first or self.release.operation is Operation.INSTALL else "upgrade"

    @property
    def subject(self) -> str:
        return f"{self.release.namespace}/{self.release.name}.v{self.release.number} with chart {self.release.chart}"

    @property
    def cause(self) -> str:
        return self.entry.message.removesuffix(f"; {RETRY_ADVICE}")


def status_of(subject: Subject) -> Json | None:
    ready, app = subject.ready, subject.document
    if subject.resource.is_suspended:
        return subject.before | {"observedGeneration": subject.generation}
    if ready is None:
        return None
    if not isinstance(app, App) or (settings := app.spec.release) is None:
        return refused(subject, ready)
    inventory = subject.services.inventories.cached(app.key).inventory
    action = _last_action(inventory.history, is_ready=ready.state == "Ready")
    outcomes = _outcomes(action, inventory, settings) if action else []
    summary = _summary(ready, action, outcomes, inventory, settings)
    is_observed = summary[0]["type"] != "Reconciling"
    status = with_conditions(subject, *summary, *outcomes, is_observed=is_observed)
    # Until we have taken the release up, Flux's own account of it stays.
    if action is not None and (action.release.status or not action.release.is_takeover):
        status = {key: value for key, value in status.items() if key not in _REWRITTEN}
        status |= _release_fields(subject, action, inventory, settings)
    return _with_resource_fields(subject, status)


def _last_action(entries: Sequence[Revision], *, is_ready: bool) -> _Action | None:
    """A rollback counts once it is what is wanted, as when the change that failed has been reverted."""
    operations = (Operation.INSTALL, Operation.UPGRADE, *([Operation.ROLLBACK] if is_ready else []))
    actions = (_Action(entry, entry.release) for entry in entries if entry.began and entry.release)
    return next((one for one in actions if one.release.operation in operations), None)


def _outcomes(action: _Action, inventory: Inventory, settings: Helm) -> list[Json]:
    """Returns the conditions Remediated, TestSuccess and Released, as far as they apply, and in that order."""
    release, title, found = action.release, action.name.capitalize(), []
    if remediated := _remediated(action, inventory):
        found.append(remediated)
    if release.status == DEPLOYED:
        found += [_tested(action, settings)] if settings.test else []
        message = f"Helm {action.name} succeeded for release {action.subject}"
        found.append(condition("Released", True, f"{title}Succeeded", message))
    elif release.failed_at:
        what = f"{release.namespace}/{release.name} with chart {release.chart}"
        message = f"Helm {action.name} failed for release {what}: {action.cause}"
        found.append(condition("Released", False, f"{title}Failed", message))
    return found


def _tested(action: _Action, settings: Helm) -> Json:
    if not (action.entry.finished or action.release.failed_at):
        return condition("TestSuccess", None, "AwaitingTests", f"Helm release {action.subject} is awaiting tests")
    tests = (action.release.snapshot or {}).get("testHooks") or {}
    failed = [name for name, test in tests.items() if test.get("phase") == "Failed"]
    if failed or action.release.failed_at:
        cause = action.cause if action.release.failed_at else f"the test {failed[0]} failed"
        return condition("TestSuccess", False, "TestFailed", f"Helm test failed for release {action.subject}: {cause}")
    count = sum(map(settings.runs_test, tests))
    result = f"{counted(count, 'test hook')} completed successfully" if count else "no test hooks"
    return condition(
        "TestSuccess", True, "TestSucceeded", f"Helm test succeeded for release {action.subject}: {result}"
    )


def _remediated(action: _Action, inventory: Inventory) -> Json | None:
    latest = history.deployed(inventory.history)
    if latest is None or latest.release is None or latest.trigger != "remediation" or latest is action.entry:
        return None
    release, has_failed = latest.release, latest.result == "Failed" and not latest.finished
    if release.operation is Operation.CLEAN_UP or not (latest.finished or has_failed):
        return None
    if release.operation is Operation.ROLLBACK:
        restored = f"{release.namespace}/{release.name}.v{release.restores} with chart {release.chart}"
        title, what = "Rollback", f"Helm rollback to previous release {restored}"
    else:
        title, what = "Uninstall", f"Helm uninstall remediation for release {action.subject}"
    if has_failed:
        return condition("Remediated", False, f"{title}Failed", f"{what} failed: {latest.message}")
    return condition("Remediated", True, f"{title}Succeeded", f"{what} succeeded")


def _summary(
    ready: ReadyCondition, action: _Action | None, outcomes: list[Json], inventory: Inventory, settings: Helm
) -> list[Json]:
    """Returns Ready, after Reconciling or Stalled if one of those holds."""
    if ready.reason in _REASONS:
        waiting = condition("Reconciling", True, "Progressing", "Fulfilling prerequisites")
        return [waiting, condition("Ready", False, _REASONS[ready.reason], ready.message)]
    if action is not None and action.release.failed_at and outcomes and not ready.reason.is_invalid_revision:
        if ready.state != "Reconciling" or ready.reason is Reason.ROLLED_BACK:
            failed = outcomes[0] | {"type": "Ready", "status": "False"}
            return [_what_follows(action, failed, inventory, settings), failed]
    elif action is not None and outcomes and ready.reason is Reason.SYNCED:
        ignores_tests = ignores_test_failures(settings, action.release.operation)
        return [outcomes[-1 if ignores_tests else 0] | {"type": "Ready"}]
    if ready.state == "Ready":
        return [condition("Ready", True, ready.reason, ready.message)]
    if ready.state == "Reconciling":
        under_way = condition("Reconciling", True, "Progressing", ready.message)
        return [under_way, under_way | {"type": "Ready", "status": "Unknown"}]
    reason, message = str(ready.reason), ready.message
    if ready.reason.is_invalid_revision:
        name = "upgrade" if action is not None and action.release.status else "install"
        reason, message = f"{name.capitalize()}Failed", f"Helm {name} failed: {message}"
    return [condition("Reconciling", True, "ProgressingWithRetry", message), condition("Ready", False, reason, message)]


def _what_follows(action: _Action, failed: Json, inventory: Inventory, settings: Helm) -> Json:
    """Says whether an action that has failed is still to be remediated or tried again."""
    pin, latest = inventory.pin, history.deployed(inventory.history)
    if pin is not None and pin.is_remediation:
        has_ended = latest is not None and latest.digest == pin.to.digest and latest.result != "Progressing"
        goes_on = bool(pin.retry_at) or not has_ended
    else:
        goes_on = any(response_to_failure(settings, inventory.history))
    if goes_on:
        return condition("Reconciling", True, "ProgressingWithRetry", failed["message"])
    message = f"Failed to {action.name} after {action.release.attempt} attempt(s)"
    return condition("Stalled", True, "RetriesExceeded", message)


def _release_fields(subject: Subject, action: _Action, inventory: Inventory, settings: Helm) -> Json:
    release, snapshot = action.release, action.release.snapshot or {}
    fields = {
        "storageNamespace": release.storage_namespace,
        "history": _snapshots(inventory.history, subject.before.get("history") or (), settings),
        "inventory": {"entries": inventory_entries(inventory)},
        "lastAttemptedReleaseAction": action.name,
        "lastAttemptedRevision": release.chart.partition("@")[2],
        "lastAttemptedRevisionDigest": snapshot.get("ociDigest"),
        "lastAttemptedConfigDigest": snapshot.get("configDigest"),
    }
    if not release.status:
        del fields["inventory"]
    # After a handback, Flux has to upgrade for post-renderers that we have yet to apply.
    is_current = release.status and subject.ready and subject.ready.reason in (Reason.SYNCED, Reason.ROLLED_BACK)
    if is_current:
        fields |= observed_digests(subject.resource.declared.spec or {})
    else:
        fields |= {key: subject.before.get(key) for key in _REWRITTEN if key.startswith("observed")}
    if failures := release.attempt if release.failed_at else 0:
        fields |= {"failures": failures, f"{action.name}Failures": failures}
    if is_current or release.failed_at:
        fields["lastAttemptedGeneration"] = subject.generation
    return {key: value for key, value in fields.items() if value}


def _snapshots(entries: Sequence[Revision], before: Sequence[Json], settings: Helm) -> list[Json]:
    """Lists the revisions, newest first, back to the one that a rollback would restore."""
    found: list[Json] = []
    for entry in entries:
        if (release := entry.release) is None or (release.operation is Operation.UNINSTALL and entry.finished):
            break
        if release.snapshot is None or (found and release.number >= found[-1]["version"]):
            continue
        action = "rollback" if release.operation is Operation.ROLLBACK else _Action(entry, release).name
        snapshot = release.snapshot | {"action": action}
        was_tested = release.status == DEPLOYED and (entry.finished or release.failed_at)
        if not (settings.test and was_tested):
            del snapshot["testHooks"]
        found.append(snapshot)
        if release.operation is Operation.INSTALL:
            break
    else:
        found += [one for one in before if not found or one.get("version", 0) < found[-1]["version"]]
    restorable = (index for index, one in enumerate(found) if index and _is_restorable(one))
    return found[: next(restorable, _MOST_SNAPSHOTS - 1) + 1]


def _is_restorable(snapshot: Json) -> bool:
    has_failed = any(dig(test, "phase") == "Failed" for test in (snapshot.get("testHooks") or {}).values())
    return snapshot.get("status") in (DEPLOYED, SUPERSEDED) and not has_failed


def _with_resource_fields(subject: Subject, status: Json) -> Json:
    """Adds what follows from the resource alone."""
    declared, place = subject.resource.declared, subject.resource.id
    status = {key: value for key, value in status.items() if key != "helmChart"}
    if source := dig(declared.spec, "chart", "spec", "sourceRef"):
        status["helmChart"] = f"{source.get('namespace') or place.namespace}/{place.namespace}-{place.name}"
    answers = {"lastHandledForceAt": FORCE_AT, "lastHandledResetAt": RESET_AT}
    return status | {field: declared.annotations[key] for field, key in answers.items() if key in declared.annotations}
