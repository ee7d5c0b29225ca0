"""States that the stand-in kubelet does not produce."""

import pytest

from gitopsd.core.health.rules import health_status_of
from gitopsd.core.health.status import Health
from tests.core.support import obj

READY = {"type": "Ready", "status": "True"}


def widget(*conditions):
    return obj("Widget", "example.com/v1", {"generation": 2}, status={"conditions": list(conditions)})


@pytest.mark.parametrize(("policy", "health"), [("Always", Health.CURRENT), ("Never", Health.IN_PROGRESS)])
def test_a_pod_that_is_meant_to_end_is_not_healthy_while_it_runs(policy, health):
    pod = obj("Pod", "v1", spec={"restartPolicy": policy}, status={"phase": "Running", "conditions": [READY]})
    assert health_status_of(pod).health is health


def test_a_container_that_cannot_be_configured_is_trouble():
    waiting = {"reason": "CreateContainerConfigError", "message": 'secret "hunter2" not found'}
    pod = obj("Pod", "v1", spec={}, status={"containerStatuses": [{"name": "app", "state": {"waiting": waiting}}]})
    assert health_status_of(pod).trouble.message == "container app: CreateContainerConfigError"


def test_a_condition_of_an_earlier_generation_does_not_count():
    assert health_status_of(widget(READY | {"observedGeneration": 2})).health is Health.CURRENT
    assert health_status_of(widget(READY | {"observedGeneration": 1})).health is Health.IN_PROGRESS


@pytest.mark.parametrize(
    ("reason", "message"), [("LoginFailed", "not ready: LoginFailed"), ("bad password hunter2", "not ready")]
)
def test_a_controllers_free_text_is_never_repeated(reason, message):
    not_ready = {"type": "Ready", "status": "False", "reason": reason, "message": "hunter2 was refused"}
    assert health_status_of(widget(not_ready)).message == message
