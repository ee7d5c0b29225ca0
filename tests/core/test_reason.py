import ast
import re
from pathlib import Path

import gitopsd
from gitopsd.core.advice import ADVICE

PRODUCT = Path(gitopsd.__file__).parent
NEVER_IN_A_PASS = {"cli", "demo", "sandbox", "web", "importers", "report"}
NEVER_AN_APPS = {
    *("CannotRollBack", "Conflict", "DaemonLeads", "LeaderUnreachable", "NoSource", "SuspendedBySpec"),  # Of requests.
    *("Error", "AppSet"),  # A pod's reason, and a kind.
}


def places_of_reasons(tree):
    for node in ast.walk(tree):
        match node:
            case ast.keyword(arg="reason") | ast.Assign(targets=[ast.Name(id="reason")]):
                yield node.value
            case ast.AnnAssign(target=ast.Name(id="reason"), value=value) if value:
                yield value
            case ast.Call(func=ast.Name(id="Halt" | "Blocker"), args=[first, *_]):
                yield first
            case ast.Call(func=ast.Attribute(attr="halt_unless_healthy"), args=[*_, last]):
                yield last
            case ast.FunctionDef(name="_reason"):
                yield node


def test_every_reason_that_an_app_can_have_comes_with_advice():
    files = [path for path in PRODUCT.rglob("*.py") if path.relative_to(PRODUCT).parts[0] not in NEVER_IN_A_PASS]
    reasons = {
        node.value
        for path in files
        for place in places_of_reasons(ast.parse(path.read_text()))
        for node in ast.walk(place)
        if isinstance(node, ast.Constant)
        and isinstance(node.value, str)
        and re.fullmatch(r"([A-Z][a-z]+)+", node.value)
    }
    assert {"Pending", "PruneHeld", "HealthCheckFailed", "DependencyCycle", "FetchFailed", "Pinned"} <= reasons
    assert reasons - NEVER_AN_APPS - ADVICE.keys() == set()
    assert [reason for reason, advice in ADVICE.items() if not advice] == ["Synced"]
