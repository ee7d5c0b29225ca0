"""Only a status that is about the object's present spec counts."""

import pytest

from gitopsd.core.health.images import is_same_image
from gitopsd.core.health.outcome import Result, outcome_of
from gitopsd.core.health.rules import health_status_of
from gitopsd.core.health.status import Health, seconds_of
from tests.core.health.test_rules import workload
from tests.core.support import obj

BEFORE, WRITTEN, AFTER = (f"2030-01-01T00:0{minute}:00Z" for minute in range(3))


def written(*field):
    owned = {}
    for step in reversed(field):
        owned = {step: owned}
    return {"creationTimestamp": BEFORE, "managedFields": [{"time": WRITTEN, "fieldsV1": owned}]}


def pod(status, generation=2):
    """Its image became `app:2` at WRITTEN."""
    spec = {"containers": [{"name": "app", "image": "app:2"}], "terminationGracePeriodSeconds": 30}
    ready = {"type": "Ready", "status": str("running" in status["state"])}
    reported = {"conditions": [ready], "containerStatuses": [{"name": "app", **status}]}
    return obj("Pod", "v1", {"generation": generation, **written("f:spec", "f:containers")}, spec=spec, status=reported)


def running(image, since, restarts=0):
    return {"image": image, "restartCount": restarts, "state": {"running": {"startedAt": since}}}


def crashing(image, since):
    last = {"terminated": {"exitCode": 1, "startedAt": since, "finishedAt": since}}
    return {"image": image, "restartCount": 5, "state": {"waiting": {"reason": "CrashLoopBackOff"}}, "lastState": last}


def not_pulled(image, quoted):
    waiting = {"reason": "ImagePullBackOff", "message": f'Back-off pulling image "{quoted}"'}
    return {"image": image, "state": {"waiting": waiting}}


@pytest.mark.parametrize(
    ("wanted", "reported", "is_same"),
    [
        ("nginx", "docker.io/library/nginx:latest", True),
        ("index.docker.io/nginx:1", "nginx:1", True),
        ("team/app:1", "quay.io/team/app:1", True),
        ("localhost:5000/app", "localhost:5000/app:latest", True),
        ("app:1@sha256:aa", "docker-pullable://app@sha256:aa", True),
        ("app:1@sha256:aa", "app:1", False),
        ("app:1", "app:10", False),
        ("one.example/app:1", "two.example/app:1", False),
        ("one.example/app:1", "app:1", False),
    ],
)
def test_names_of_an_image(wanted, reported, is_same):
    assert is_same_image(wanted, reported) is is_same


@pytest.mark.parametrize(
    ("body", "is_healthy"),
    [
        (pod(running("docker.io/library/app:2", BEFORE)), True),
        (pod(running("app:1", BEFORE)), False),
        (pod(running("app:1", WRITTEN)), False),
        (pod(running("app:other-tag", AFTER)), True),
        (pod(running("app:other-tag", WRITTEN, restarts=1)), True),
        (pod(running("app:other-tag", BEFORE), generation=1), True),
    ],
)
def test_a_ready_container_counts_if_it_is_of_the_specs_image(body, is_healthy):
    assert (health_status_of(body).health is Health.CURRENT) is is_healthy


def test_a_container_that_is_never_replaced_is_believed_in_the_end():
    until, then = health_status_of(pod(running("app:other-tag", BEFORE))).doubt
    assert (until - seconds_of(WRITTEN), then.health) == (150, Health.CURRENT)


@pytest.mark.parametrize(
    ("status", "counts"),
    [
        (crashing("app:1", BEFORE), False),
        (crashing("app:1", WRITTEN), False),
        (crashing("app:2", BEFORE), True),
        (crashing("app:other-tag", AFTER), True),
        (not_pulled("app:1", "app:2"), True),
        (not_pulled("app:2", "app:missing"), False),
    ],
)
def test_a_stuck_container_counts_if_it_is_of_the_specs_image(status, counts):
    assert (health_status_of(pod(status)).trouble is not None) is counts


def test_a_progress_deadline_that_passed_under_the_template_before_starts_again():
    def health_status(passed):
        condition = {"type": "Progressing", "reason": "ProgressDeadlineExceeded", "lastUpdateTime": passed}
        body = workload("Deployment", replicas=3, conditions=[condition])
        body["metadata"] |= written("f:spec", "f:template")
        body["spec"]["progressDeadlineSeconds"] = 600
        return health_status_of(body)

    assert health_status(AFTER).health is Health.FAILED
    earlier = health_status(BEFORE)
    assert earlier.health is Health.IN_PROGRESS
    assert (earlier.doubt.until - seconds_of(WRITTEN), earlier.doubt.then.health) == (600, Health.FAILED)


def test_a_pod_that_is_killed_by_its_deletion_or_meant_to_go_on_has_no_failed_run():
    def failed(policy, **metadata):
        return outcome_of(obj("Pod", "v1", metadata, spec={"restartPolicy": policy}, status={"phase": "Failed"}))

    assert failed("Never").result is Result.FAILED
    assert failed("Never", deletionTimestamp=AFTER).result is Result.RUNNING
    assert failed("Always") is None
