"""Carries out `helm.driftDetection`: which differences in the objects of a Helm release wait for its next upgrade."""

from collections.abc import Callable
from dataclasses import dataclass, replace

from gitopsd.core.inventory.inventory import Record
from gitopsd.core.objects.helm import disables_drift_detection
from gitopsd.core.plan.object_plan import ObjectPlan, Write, skipped
from gitopsd.core.render.desired import Desired
from gitopsd.core.spec.app import PathRule
from gitopsd.core.syntax.pointer import escape
from gitopsd.ssa.diff.context import DiffContext

_WARNING = "it has drifted, and driftDetection only warns"


@dataclass(frozen=True)
class DriftDetection:
    context: DiffContext
    is_rolled_out: bool
    """The revision has been written, so that a difference is drift."""
    is_takeover: bool

    @property
    def _mode(self) -> str | None:
        return self.context.spec.release.drift_detection if self.context.spec.release else None

    def may_hide_drift(self, record: Record) -> bool:
        """Whether the object is to be diffed although it is as it was last seen: the revision or mode may be new."""
        return bool(self._mode and record.skipped and not record.outlives)

    def plan(self, desired: Desired, record: Record, diff: Callable[[DiffContext], ObjectPlan]) -> ObjectPlan:
        """Returns the plan that `diff` makes, less the repairs that are not wanted."""
        plan = diff(self.context)
        is_drift = bool(record.uid) and self.is_rolled_out and record.manifest == desired.digest
        if self._mode is None or not (plan.write or plan.failed) or not (is_drift or self.is_takeover):
            return plan
        is_excluded = self._excludes(desired)
        if self._mode == "enabled" and not is_excluded:
            return plan
        if plan.live is not None and not self.context.owner.owns(plan.live.owner):
            has_drifted = plan.failed or any(not one.path.startswith(".metadata") for one in plan.entry.changes)
            return diff(self._adopting_as_it_is(desired)) if has_drifted else plan
        if not is_drift or (plan.write is Write.UPDATE and not plan.entry.changes):
            return plan
        if self._mode == "warn" and not is_excluded:
            return replace(skipped(desired, _WARNING, plan.live), warning=_WARNING)
        return skipped(desired, "its drift is left until the next upgrade", plan.live)

    def _excludes(self, desired: Desired) -> bool:
        assert self.context.spec.release is not None
        targets = (one.model_dump(by_alias=True) for one in self.context.spec.release.drift_exclusions)
        # Only whether a rule selects the object matters here, and not its path.
        rules = tuple(PathRule.model_validate({"target": one | {"regex": True}, "paths": ["/spec"]}) for one in targets)
        return disables_drift_detection(desired.body()) or bool(desired.pointers(rules))

    def _adopting_as_it_is(self, desired: Desired) -> DiffContext:
        """Returns a context in which only the object's metadata is written."""
        keys = desired.body().keys() - {"apiVersion", "kind", "metadata"}
        rules = tuple(PathRule(paths=(f"/{escape(key)}",)) for key in sorted(keys))
        spec = self.context.spec
        return replace(self.context, spec=spec.model_copy(update={"ignore": (*spec.ignore, *rules)}))
