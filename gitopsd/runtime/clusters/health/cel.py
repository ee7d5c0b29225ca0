"""Evaluates an App's healthCheckExprs, which are CEL expressions, on a live object."""

import logging
import threading

from gitopsd.core.health.rules import overriding_status
from gitopsd.core.health.status import CURRENT, Health, HealthStatus, in_progress
from gitopsd.core.objects.identity import Json, ObjectId, group_of
from gitopsd.core.spec.app import App, HealthCheckExpr
from gitopsd.core.syntax.cel import compiled

# The library would log the values that it works on, which may be secret.
logging.getLogger("celpy").setLevel(logging.CRITICAL + 1)
_ONE_AT_A_TIME = threading.Lock()


def rule_for(app: App, object_id: ObjectId) -> HealthCheckExpr | None:
    """A rule that names the kind wins over one for its whole group."""
    of_group = [rule for rule in app.spec.health_check_exprs if group_of(rule.api_version) == object_id.group]
    return next((rule for kind in (object_id.kind, "") for rule in of_group if rule.kind == kind), None)


def read_by(rule: HealthCheckExpr, obj: Json) -> HealthStatus:
    from celpy.adapter import json_to_cel
    from celpy.celtypes import BoolType

    if (health_status := overriding_status(obj)) is not None:
        return health_status
    in_order = (
        ("inProgress", rule.in_progress, in_progress("the inProgress expression is true")),
        ("failed", rule.failed, HealthStatus(Health.FAILED, "the failed expression is true")),
        ("current", rule.current, CURRENT),
    )
    fields = {**obj, "metadata": {key: value for key, value in obj["metadata"].items() if key != "managedFields"}}
    for name, expression, if_true in in_order:
        if expression is None:
            continue
        try:
            variables = {key: json_to_cel(value) for key, value in fields.items() if key.isidentifier()}
            with _ONE_AT_A_TIME:
                result = compiled(expression).evaluate(variables)
        except Exception as error:  # The library lets Python's errors through, and their text quotes the object.
            if any(cause is KeyError or cause is IndexError for cause in error.args):
                return in_progress(f"the {name} expression reads a field that is missing")
            return in_progress(f"the {name} expression cannot be evaluated on this object")
        if not isinstance(result, BoolType | bool):
            return in_progress(f"the {name} expression gives neither true nor false")
        if result:
            return if_true
    return in_progress("the current expression is false")
