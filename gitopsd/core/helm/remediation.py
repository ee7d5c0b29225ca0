"""Decides what follows a failed install or upgrade, by the rules of Flux's helm-controller.

A remediation is an automatic pin: to an earlier revision, or to an entry of the history that only deletes. A retry
ends that pin, so that the head begins again as a new revision. With nothing to undo, the rollout goes on in place.
"""

from collections.abc import Sequence
from typing import NamedTuple

from gitopsd.core.helm.numbering import release_of
from gitopsd.core.helm.record import DEPLOYED, FAILED
from gitopsd.core.inventory import history
from gitopsd.core.inventory.history import HelmRevision, Revision, Uninstallation
from gitopsd.core.objects.helm import Operation
from gitopsd.core.spec.app import AppSpec
from gitopsd.core.spec.helm import Helm
from gitopsd.core.spec.helm_release import Install, Upgrade

_FIRST_PAUSE, _LONGEST_PAUSE = 0.75, 900.0


class Response(NamedTuple):
    undo: Operation | None = None
    """A rollback, an uninstall or a clean-up."""
    retry_at: float = 0
    """When the revision is tried again. It is 0 if it is not."""


def response_to_failure(settings: Helm | None, entries: Sequence[Revision]) -> Response:
    """Returns an empty response unless the deployed revision is a failed install or upgrade."""
    latest = history.deployed(entries)
    failed = latest.release if latest and latest.release and latest.release.failed_at else None
    if settings is None or failed is None or (policy := _policy(settings, failed)) is None:
        return Response()
    if failed.reset_at != settings.reset_at:
        return Response(retry_at=failed.failed_at)
    undo = None
    if policy.strategy.name == "RetryOnFailure":
        retry_at = failed.failed_at + policy.strategy.retry_interval
    else:
        has_retry = _has_retry(policy, failed)
        retry_at = failed.failed_at + pause_after(failed.attempt) if has_retry else 0
        undo = _remediation(policy) if has_retry or _remediates_last_failure(policy) else None
    if undo is Operation.ROLLBACK and last_deployed(entries) is None:
        undo = None
    if undo is None and isinstance(policy, Upgrade) and policy.cleanup_on_fail and failed.status == FAILED:
        undo = Operation.CLEAN_UP
    return Response(undo, retry_at)


def may_delete_its_creations(settings: Helm, release: HelmRevision) -> bool:
    """Whether a failure of this revision is followed by the deletion of what it has created."""
    policy = _policy(settings, release)
    if policy is None:
        return False
    is_remediated = _has_retry(policy, release) or _remediates_last_failure(policy)
    is_cleaned_up = isinstance(policy, Upgrade) and policy.cleanup_on_fail
    return is_cleaned_up or (is_remediated and policy.strategy.name == "RemediateOnFailure")


def ignores_test_failures(settings: Helm, operation: Operation) -> bool:
    policy = settings.install if operation is Operation.INSTALL else settings.upgrade
    return policy.remediation.ignore_test_failures


def retries_for_ever(settings: Helm, release: HelmRevision) -> bool:
    policy = _policy(settings, release)
    return policy is not None and (policy.strategy.name == "RetryOnFailure" or policy.remediation.retries < 0)


def pause_after(attempt: int) -> float:
    return min(_FIRST_PAUSE * 2.0 ** min(attempt - 1, 20), _LONGEST_PAUSE)


def last_deployed(entries: Sequence[Revision]) -> Revision | None:
    """Returns where a failed upgrade is rolled back to: the latest revision that was deployed and passed its tests."""
    failed = history.deployed(entries)
    if failed is None or failed.release is None:
        return None
    for entry in entries:
        if release := release_of(entry, failed.release.name, failed.release.namespace):
            if release.operation is Operation.UNINSTALL and entry.finished:
                return None
            if release.status == DEPLOYED and not release.failed_at and entry.digest != failed.digest:
                return entry
    return None


def uninstallation_of(spec: AppSpec, settings: Helm) -> Uninstallation:
    runs_hooks = Operation.UNINSTALL in settings.operations_with_hooks
    return Uninstallation(
        runs_hooks=runs_hooks,
        keeps_history=settings.uninstall.keep_history,
        timeout=settings.uninstall.timeout or spec.timeout,
        propagation=settings.uninstall.deletion_propagation,
    )


def with_deletion(entries: Sequence[Revision], operation: Operation, trigger: str, now: float) -> tuple[Revision, ...]:
    """Returns the history with a new entry, for the uninstall or clean-up of the deployed revision."""
    latest = history.deployed(entries)
    assert latest is not None and latest.release is not None
    number = entries[0].id + 1
    entry = Revision(
        id=number,
        commit=latest.built_from,
        subject=latest.subject,
        author=latest.author,
        committed=latest.committed,
        spec=latest.spec,
        digest=f"{operation}-{number}",
        time=now,
        waiting_since=now,
        trigger=trigger,
        release=latest.release.but(operation=operation, attempt=1, failed_at=0, status="", snapshot=None),
    )
    return history.bounded((entry, *entries))


def _policy(settings: Helm, release: HelmRevision) -> Install | Upgrade | None:
    if release.operation is Operation.INSTALL:
        return settings.install
    return settings.upgrade if release.operation is Operation.UPGRADE else None


def _has_retry(policy: Install | Upgrade, release: HelmRevision) -> bool:
    return policy.remediation.retries < 0 or release.attempt <= policy.remediation.retries


def _remediates_last_failure(policy: Install | Upgrade) -> bool:
    if policy.remediation.remediate_last_failure is not None:
        return policy.remediation.remediate_last_failure
    return isinstance(policy, Upgrade) and policy.remediation.retries > 0


def _remediation(policy: Install | Upgrade) -> Operation:
    rolls_back = isinstance(policy, Upgrade) and policy.remediation.strategy == "rollback"
    return Operation.ROLLBACK if rolls_back else Operation.UNINSTALL
