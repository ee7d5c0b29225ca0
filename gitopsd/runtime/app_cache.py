"""What a daemon remembers of an App between passes, and loses nothing by forgetting."""

from dataclasses import dataclass, field
from typing import NamedTuple

from gitopsd.core.objects.identity import ObjectId
from gitopsd.core.plan.conflict_backoff import Fight
from gitopsd.core.plan.object_plan import ObjectPlan
from gitopsd.core.status import AppStatus, ChangeSetEntry


class Finding(NamedTuple):
    """The result for an object that the inventory does not prove: it failed, or differs and was left so."""

    policy_digest: str
    live_digest: str
    plan: ObjectPlan


class Contest(NamedTuple):
    fight: Fight
    repair: ChangeSetEntry


@dataclass
class AppCache:
    findings: dict[ObjectId, Finding] = field(default_factory=dict)
    contests: dict[ObjectId, Contest] = field(default_factory=dict)
    cluster: object = None
    """Where the findings were made."""
    of_repairs: "AppCache | None" = None
    """For the passes that keep an earlier revision up while a new one is blocked."""
    preview: tuple[str, AppStatus] | None = None
    """During a freeze: a build's key, and its plan."""
