import re
from pathlib import Path

import gitopsd
from gitopsd.core.reason import Reason

PRODUCT = Path(gitopsd.__file__).parent
ADVICE = {reason: reason.advice for reason in Reason if reason.advice is not None}
NEVER_IN_A_RECONCILE = {"cli", "demo", "sandbox", "web", "importers", "report"}
NEVER_AN_APPS = {
    *("CannotRollBack", "Conflict", "DaemonLeads", "LeaderUnreachable", "NoSource", "SuspendedBySpec"),  # Of requests.
    *("BadRequest", "CannotRotate", "PlanChanged"),
    *("Accepted", "Fetched", "Generated", "Shadowed"),  # Of custom resources.
    Reason.OBSERVED_BY_ANOTHER_SHARD,
}


def test_every_reason_that_an_app_can_have_comes_with_advice():
    files = [path for path in PRODUCT.rglob("*.py") if path.relative_to(PRODUCT).parts[0] not in NEVER_IN_A_RECONCILE]
    reasons = {Reason[name] for path in files for name in re.findall(r"\bReason\.([A-Z_]+)", path.read_text())}
    assert {"Pending", "PruneHeld", "HealthCheckFailed", "DependencyCycle", "FetchFailed", "Pinned"} <= reasons
    assert reasons - NEVER_AN_APPS - ADVICE.keys() == set()
    assert [reason for reason, advice in ADVICE.items() if not advice] == ["Synced"]


def test_a_code_from_a_newer_daemon_is_passed_on():
    reason = Reason("NotYetInvented")
    assert (f"{reason}", reason.advice, reason.is_invalid_revision) == ("NotYetInvented", None, False)
