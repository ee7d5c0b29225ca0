"""The parts of an App that say when it is applied, and when it counts as done."""

from typing import Annotated, Literal

from pydantic import AfterValidator

from gitopsd.core.spec.common import Model, NamespaceName, Seconds
from gitopsd.core.syntax.cel import check_expression
from gitopsd.core.syntax.cron import check_schedule, check_time_zone

Expression = Annotated[str, AfterValidator(check_expression)]


class HealthCheck(Model):
    api_version: str | None = None
    kind: str
    name: str
    namespace: NamespaceName | None = None
    """Default: where the App's objects go."""


class HealthCheckExpr(Model):
    """CEL expressions over an object of this kind."""

    api_version: str
    kind: str
    current: Expression
    in_progress: Expression | None = None
    failed: Expression | None = None


class Window(Model):
    kind: Literal["allow", "deny"]
    schedule: Annotated[str, AfterValidator(check_schedule)]
    """When it opens, as in a crontab."""
    duration: Seconds
    time_zone: Annotated[str, AfterValidator(check_time_zone)] = "UTC"
