from gitopsd.core.inventory.history import Revision
from gitopsd.core.release.probation import PROBATION, judged, seconds_until_cleared

HEALTHY = Revision(id=1, result="Healthy", was_healthy=True, finished=True, changed=1, healthy_since=1000)


def failing(revision, now):
    return judged(revision, "it crashes", is_healthy=False, now=now)


def healthy(revision, now):
    return judged(revision, "", is_healthy=True, now=now)


def test_only_a_failure_soon_after_a_change_discredits_a_revision():
    assert not failing(HEALTHY, 1003).is_good
    assert failing(HEALTHY, 1000 + PROBATION).is_good
    assert failing(HEALTHY.but(changed=0), 1003).is_good
    assert failing(HEALTHY.but(healthy_since=0), 1003).is_good
    assert judged(HEALTHY, "", is_healthy=False, now=1003) == HEALTHY


def test_a_discredited_revision_needs_a_whole_probation_of_health():
    flapping = healthy(failing(healthy(failing(HEALTHY, 1003), 1010), 1013), 1100)
    assert seconds_until_cleared(flapping, 1100) == PROBATION
    assert not healthy(flapping, 1010 + PROBATION).is_good
    assert healthy(flapping, 1100 + PROBATION) == HEALTHY.but(healthy_since=1100)
