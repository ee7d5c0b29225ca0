"""What a daemon remembers of an App between reconciles, and loses nothing by forgetting."""

from dataclasses import dataclass, field
from typing import NamedTuple

from gitopsd.core.objects.digest import LiveDigest, PolicyDigest
from gitopsd.core.objects.identity import ObjectId
from gitopsd.core.plan.conflict_backoff import Fight
from gitopsd.core.plan.object_plan import ObjectPlan
from gitopsd.core.status import AppStatus, ChangeSetEntry
from gitopsd.runtime.render.cache import Renders


class Finding(NamedTuple):
    """The plan for an object that the inventory does not prove unchanged: it failed, or it differs and was left so."""

    policy_digest: PolicyDigest
    live_digest: LiveDigest | None
    """None if no informer knew the object. Such a finding is never reused."""
    plan: ObjectPlan


@dataclass
class AppCache:
    """Services has one for each App, and drops it when the App leaves the configuration or this shard."""

    renders: Renders = field(default_factory=Renders)
    findings: dict[ObjectId, Finding] = field(default_factory=dict)
    fights: dict[ObjectId, tuple[Fight, ChangeSetEntry]] = field(default_factory=dict)
    """For each object that was lately repaired: the count of repairs, and the latest one."""
    cluster: object = None
    """The ClusterCache in which the findings were made."""
    preview: tuple[str, AppStatus] | None = None
    """During a freeze: the head's render key, and its plan."""
    children: tuple[int, dict[ObjectId, tuple[str, int]]] | None = None
    """For an App that deploys Apps: a generation of its inventory, and their UIDs and generations as listed then."""
    _fallback: "AppCache | None" = None

    def for_fallback(self) -> "AppCache":
        """The findings and fights of an earlier revision, which is kept up while the head is blocked."""
        if self._fallback is None:
            self._fallback = AppCache()
        return self._fallback
