"""The order in which stale objects are deleted, and which of them wait for which.

A finalizer is removed by a controller, and the controller may leave Git in the same commit. So what it serves goes
first, and it stays, with its rights and its configuration, until that is gone.
"""

from collections.abc import Sequence
from enum import IntEnum, auto
from functools import partial
from itertools import groupby

from gitopsd.core.inventory.prune import StaleObject
from gitopsd.core.objects import kinds
from gitopsd.core.objects.identity import CRD

_RUN_PODS = frozenset({"Deployment", "StatefulSet", "DaemonSet", "ReplicaSet", "ReplicationController", "Pod"})

_OF_KUBERNETES = frozenset(
    {
        "orphan",
        "foregroundDeletion",
        "kubernetes",
        "kubernetes.io/pv-protection",
        "kubernetes.io/pvc-protection",
        "kubernetes.io/vac-protection",
        "batch.kubernetes.io/job-tracking",
        "customresourcecleanup.apiextensions.k8s.io",
    }
)
"""The finalizers that the control plane removes."""


class _Step(IntEnum):
    ADMISSION = auto()
    FINALIZED = auto()
    """Custom resources, and such objects as an Ingress that a controller has put its finalizer on."""
    DEFINITIONS_IN_USE = auto()
    """The CRDs of other people's resources that have finalizers."""
    API_SERVICES = auto()
    WORKLOADS = auto()
    CONFIGURATION = auto()
    DEFINITIONS = auto()


def in_order(stale: Sequence[StaleObject]) -> list[list[StaleObject]]:
    """Returns the groups that are deleted together. Waves go in reverse, and so do the stages in each.

    Whatever their waves, admission goes first, as it may refuse the rest, and Namespaces and CRDs go last. A CRD
    whose resources need a controller goes before the first workload.
    """
    rank = partial(_rank, first_wave=max((_wave(one) for one in stale if one.id.kind in _RUN_PODS), default=None))
    return [list(group) for _, group in groupby(sorted(stale, key=rank), rank)]


def is_awaited(terminating: StaleObject, later: Sequence[StaleObject]) -> bool:
    """Whether this group must wait for an object of an earlier one. With no group, whether the App itself does."""
    if terminating.id.group_kind == CRD or not kinds.is_built_in(terminating.id.group):
        return True
    in_waves = (one for one in later if _step(one) is not _Step.DEFINITIONS)
    return any(one.id.kind in _RUN_PODS or _wave(one) < _wave(terminating) for one in in_waves)


def needs_a_controller(stale: StaleObject) -> bool:
    """Whether it can go only with the help of a program that might be deleted after it."""
    if stale.live is None:
        return False
    if stale.id.group_kind == CRD and (stale.has_finalized_resources or stale.live.deleted_at):
        return True
    return not _OF_KUBERNETES.issuperset(stale.live.finalizers)


def _rank(stale: StaleObject, first_wave: int | None) -> tuple[int, int, _Step]:
    """`first_wave` is that of the first workload to go, if any does."""
    if stale.id.group_kind == CRD and first_wave is not None and needs_a_controller(stale):
        return 1, -first_wave, _Step.DEFINITIONS_IN_USE
    step = _step(stale)
    if step is _Step.ADMISSION:
        return 0, 0, step
    return (2, 0, step) if step is _Step.DEFINITIONS else (1, -_wave(stale), step)


def _wave(stale: StaleObject) -> int:
    return stale.live.wave if stale.live else 0


def _step(stale: StaleObject) -> _Step:
    stage = kinds.stage_of(stale.id)
    if not kinds.is_built_in(stale.id.group):
        return _Step.FINALIZED
    if stage == kinds.DEFINITIONS:
        return _Step.DEFINITIONS
    if stage == kinds.CONFIGURATION:
        return _Step.CONFIGURATION
    if stage == kinds.INTERCEPTORS:
        return _Step.API_SERVICES if stale.id.group_kind == kinds.API_SERVICE else _Step.ADMISSION
    return _Step.FINALIZED if needs_a_controller(stale) and stale.id.kind not in _RUN_PODS else _Step.WORKLOADS
