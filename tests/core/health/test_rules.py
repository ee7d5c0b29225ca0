import pytest

from gitopsd.core.health.rules import has_rolled_over, health_of, worst
from gitopsd.core.health.status import Health
from tests.core.support import obj

CURRENT, IN_PROGRESS, FAILED = Health.CURRENT, Health.IN_PROGRESS, Health.FAILED
CRD = ("CustomResourceDefinition", "apiextensions.k8s.io/v1")


def workload(kind, strategy=None, **status):
    counters = ("replicas", "updatedReplicas", "readyReplicas", "availableReplicas", "observedGeneration")
    counters += ("desiredNumberScheduled", "updatedNumberScheduled", "numberAvailable")
    spec = {"replicas": 2, "updateStrategy": strategy}
    return obj(kind, "apps/v1", {"generation": 2}, spec=spec, status=dict.fromkeys(counters, 2) | status)


def having(kind, api_version="example.com/v1", **conditions):
    listed = [{"type": name, "status": status} for name, status in conditions.items()]
    return obj(kind, api_version, spec={}, status={"conditions": listed})


@pytest.mark.parametrize(
    ("body", "health"),
    [
        (obj(), CURRENT),
        (obj(metadata={"deletionTimestamp": "2030-01-01T00:00:00Z"}), Health.TERMINATING),
        (workload("Deployment"), CURRENT),
        (workload("Deployment", observedGeneration=1), IN_PROGRESS),
        (workload("Deployment", replicas=3), IN_PROGRESS),
        (workload("Deployment", availableReplicas=1), IN_PROGRESS),
        (workload("Deployment", conditions=[{"type": "Progressing", "reason": "ProgressDeadlineExceeded"}]), FAILED),
        (obj("Deployment", "apps/v1", spec={"replicas": 0}, status={}), IN_PROGRESS),
        (obj("Deployment", "apps/v1", spec={"replicas": 0}, status={"observedGeneration": 1}), CURRENT),
        (workload("StatefulSet"), CURRENT),
        (workload("StatefulSet", updatedReplicas=1), IN_PROGRESS),
        (workload("DaemonSet"), CURRENT),
        (workload("DaemonSet", numberAvailable=1), IN_PROGRESS),
        (having("Job", "batch/v1"), IN_PROGRESS),
        (having("Job", "batch/v1", Complete="True"), CURRENT),
        (having("Job", "batch/v1", Failed="True"), FAILED),
        (having("Pod", "v1", Ready="True"), CURRENT),
        (obj("Pod", status={"phase": "Failed"}), FAILED),
        (obj("PersistentVolumeClaim", status={"phase": "Pending"}), IN_PROGRESS),
        (having(*CRD), IN_PROGRESS),
        (having(*CRD, Established="True"), CURRENT),
        (having(*CRD, NamesAccepted="False"), FAILED),
        (having("Thing", Ready="Unknown"), IN_PROGRESS),
        (having("Thing", Ready="True", Reconciling="True"), IN_PROGRESS),
        (having("Thing", Stalled="True"), FAILED),
        (obj("Thing", "example.com/v1", status="fine"), CURRENT),
        (obj("Thing", "example.com/v1", status={"observedGeneration": "a", "conditions": ["odd"]}), CURRENT),
    ],
    ids=lambda value: value["kind"] if isinstance(value, dict) else str(value),
)
def test_health(body, health):
    assert health_of(body) is health


@pytest.mark.parametrize("strategy", [{"type": "OnDelete"}, {"rollingUpdate": {"partition": 1}}])
def test_a_stateful_set_can_be_healthy_and_still_run_old_pods(strategy):
    body = workload("StatefulSet", strategy, updatedReplicas=1)
    assert (health_of(body), has_rolled_over(body)) == (CURRENT, False)
    assert has_rolled_over(workload("StatefulSet", strategy))


def test_the_worst_health_speaks_for_all():
    assert [worst(some) for some in ([], [CURRENT], [CURRENT, IN_PROGRESS, FAILED])] == [
        Health.UNKNOWN,
        CURRENT,
        FAILED,
    ]
