import pytest

from gitopsd.core.helm.remediation import Response, last_deployed, pause_after, response_to_failure
from gitopsd.core.inventory.history import Revision
from gitopsd.core.objects.helm import Operation
from gitopsd.core.spec.helm import Helm
from tests.core.helm.test_numbering import ours

GOOD = Revision(id=1, digest="good", release=ours(Operation.INSTALL, 1, status="deployed"))
ROLLBACK, UNINSTALL, CLEAN_UP = Operation.ROLLBACK, Operation.UNINSTALL, Operation.CLEAN_UP


def failed(operation, attempt=1, status="failed"):
    return Revision(id=2, digest="bad", release=ours(operation, 2, status=status, failed_at=100, attempt=attempt))


def response(operation, settings, *earlier, **failure):
    helm = Helm.model_validate({"lifecycle": "release", str(operation): settings})
    return response_to_failure(helm, (failed(operation, **failure), *earlier))


@pytest.mark.parametrize(
    ("operation", "remediation", "attempt", "expected"),
    [
        (Operation.INSTALL, {}, 1, Response()),
        (Operation.INSTALL, {"retries": 1}, 1, Response(UNINSTALL, 100.75)),
        (Operation.INSTALL, {"retries": 1}, 2, Response()),
        (Operation.INSTALL, {"remediateLastFailure": True}, 1, Response(UNINSTALL)),
        (Operation.UPGRADE, {}, 1, Response()),
        (Operation.UPGRADE, {"retries": 2}, 2, Response(ROLLBACK, 101.5)),
        (Operation.UPGRADE, {"retries": 2}, 3, Response(ROLLBACK)),
        (Operation.UPGRADE, {"retries": 2, "remediateLastFailure": False}, 3, Response()),
        (Operation.UPGRADE, {"retries": -1, "strategy": "uninstall"}, 10_000, Response(UNINSTALL, 1000)),
    ],
)
def test_retries_and_remediation_follow_fluxs_defaults(operation, remediation, attempt, expected):
    assert response(operation, {"remediation": remediation}, GOOD, attempt=attempt) == expected


def test_with_nothing_to_roll_back_to_an_upgrade_is_retried_in_place():
    assert response(Operation.UPGRADE, {"remediation": {"retries": 1}}) == Response(None, 100.75)


def test_retry_on_failure_undoes_nothing_but_what_cleanup_on_fail_asks_for():
    settings = {"strategy": {"name": "RetryOnFailure", "retryInterval": "1m"}, "remediation": {"retries": 3}}
    assert response(Operation.UPGRADE, settings, GOOD) == Response(None, 160)
    assert response(Operation.UPGRADE, settings | {"cleanupOnFail": True}, GOOD) == Response(CLEAN_UP, 160)


def test_a_failed_test_is_no_reason_to_clean_up():
    assert response(Operation.UPGRADE, {"cleanupOnFail": True}, GOOD, status="deployed") == Response()


def test_a_rollback_goes_neither_to_a_failed_test_nor_past_an_uninstall():
    bad, untested = failed(Operation.UPGRADE), failed(Operation.UPGRADE, status="deployed").but(digest="other")
    assert last_deployed((bad, untested, GOOD)) is GOOD
    assert last_deployed((bad, Revision(id=3, finished=True, release=ours(UNINSTALL, 1)), GOOD)) is None


def test_the_pause_doubles_up_to_a_quarter_of_an_hour():
    assert [pause_after(attempt) for attempt in (1, 2, 3, 12)] == [0.75, 1.5, 3, 900]
