"""The order of a rollout, as a pure function from what is done and what is known to the next step."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import Literal, NamedTuple

from gitopsd.core.objects.hooks import HookPhase
from gitopsd.core.objects.kinds import AGGREGATED, DEFINITIONS
from gitopsd.core.reason import Reason

FIRST_WAVE = -(10**10)
"""For new Namespaces and CRDs that name no wave: everything may need them, hooks too."""
RECHECK = DEFINITIONS - 1
"""A stage that writes nothing. It judges again the objects that were refused before the earlier waves and hooks."""
AFTER_HOOKS = AGGREGATED + 1
"""The stage that follows the Sync hooks of its wave."""
RETRY_ADVICE = "to run it again, trigger the App by name"


@dataclass(frozen=True)
class Begin:
    """Enter the revision in the history, if anything of it may be written."""


@dataclass(frozen=True)
class RecordIntent:
    """List in the inventory what is about to be made."""


@dataclass(frozen=True, order=True)
class WriteStage:
    """Apply the objects of one stage of one wave."""

    wave: int
    stage: int
    before_hooks: bool = False
    """It comes before the PreSync hooks of that wave, which need its objects."""


@dataclass(frozen=True)
class RunHooks:
    """Run the hooks of one phase and wave, together."""

    phase: HookPhase
    wave: int


@dataclass(frozen=True)
class TidyHooks:
    """Delete the hooks that ask for it. That waits for the phase's last hook, which may need an earlier one."""

    phase: HookPhase


@dataclass(frozen=True)
class AwaitWave:
    """Wait until the objects of a wave are healthy."""

    wave: int


@dataclass(frozen=True)
class AwaitHealth:
    """Wait until the objects that `healthChecks` names are healthy."""

    of_everything: bool
    """The App's own objects are waited for too."""
    before: HookPhase | None = field(default=None, compare=False)
    """The hooks for whose sake it waits, if the App itself does not ask for that."""


@dataclass(frozen=True)
class Prune:
    """Delete the objects that left Git."""


@dataclass(frozen=True)
class Done:
    """Nothing is left that this reconcile can do."""


Step = Begin | RecordIntent | WriteStage | RunHooks | TidyHooks | AwaitWave | AwaitHealth | Prune | Done


class Halt(NamedTuple):
    """Why a reconcile ends before its last step. The next one starts over, and finds the earlier steps done."""

    reason: Reason
    message: str
    state: Literal["waiting", "failed", "unhealthy"] = "waiting"


@dataclass(frozen=True)
class Progress:
    """The steps that one reconcile has taken."""

    done: frozenset[Step] = frozenset()
    halt: Halt | None = None
    halted_at: Step | None = None
    is_stuck: bool = False
    """Even the SyncFail hooks have to wait."""

    def after(self, step: Step, halt: Halt | None = None) -> "Progress":
        if halt is None:
            return replace(self, done=self.done | {step})
        if isinstance(step, RunHooks) and step.phase is HookPhase.SYNC_FAIL:
            return replace(self, is_stuck=True)
        return replace(self, halt=halt, halted_at=step, is_stuck=False)


@dataclass(frozen=True)
class Facts:
    """What is known before each step."""

    on_error: Literal["stop", "continue"]
    failures: int = 0
    has_begun: bool = False
    """Something of this revision has been written."""
    to_write: frozenset[WriteStage] = frozenset()
    waves: frozenset[int] = frozenset()
    """Empty unless a new revision is being applied: a repair waits for nothing."""
    hooks: frozenset[RunHooks] = field(default_factory=frozenset)
    awaits: AwaitHealth | None = None
    only_writes: bool = False
    """The objects of an earlier revision are being repaired, so nothing is recorded or pruned."""
    is_helm_release: bool = False
    """Its PostSync hooks wait for no health that the App does not wait for. Pods may need them to become ready."""
    despite_failures: frozenset[WriteStage] = frozenset()
    """What is written even though a failure has stopped the rest."""
    prunes_before_waiting: bool = False


def next_step(progress: Progress, facts: Facts) -> Step:
    """After a failure only the SyncFail hooks follow. The intent is recorded before the first write."""
    if Begin() not in progress.done:
        return Begin()
    step = None
    if progress.halt is None and not (facts.failures and facts.on_error == "stop"):
        step = next((step for step in _all_steps(facts) if step not in progress.done), None)
    elif progress.halt is None:
        step = min(facts.despite_failures - progress.done, default=None)
    has_failed = facts.failures or (progress.halt is not None and progress.halt.state == "failed")
    if step is None and has_failed and facts.has_begun and not progress.is_stuck:
        step = next((step for step in _hooks(facts, HookPhase.SYNC_FAIL) if step not in progress.done), None)
    if isinstance(step, WriteStage | RunHooks) and not (facts.only_writes or RecordIntent() in progress.done):
        return RecordIntent()
    return step or Done()


def _all_steps(facts: Facts) -> Iterator[Step]:
    """Every step of a rollout that goes well, in order."""
    early = sorted(write for write in facts.to_write if write.wave == FIRST_WAVE or write.before_hooks)
    writes = sorted(facts.to_write.difference(early))
    for step in _hooks(facts, HookPhase.PRE_SYNC):
        while early and isinstance(step, RunHooks) and early[0].wave <= step.wave:
            yield early.pop(0)
        yield step
    yield from early
    alongside = {hooks.wave for hooks in facts.hooks if hooks.phase is HookPhase.SYNC}
    busy = {write.wave for write in writes} | alongside
    for wave in sorted(busy | facts.waves):
        yield from (write for write in writes if write.wave == wave and write.stage < AFTER_HOOKS)
        if wave in alongside:
            yield RunHooks(HookPhase.SYNC, wave)
        yield from (write for write in writes if write.wave == wave and write.stage == AFTER_HOOKS)
        if wave in facts.waves and wave < max(busy, default=wave):
            yield AwaitWave(wave)
    if alongside:
        yield TidyHooks(HookPhase.SYNC)
    if facts.failures or facts.only_writes:
        return
    ending: list[Step] = [Prune()] if facts.awaits is None else [facts.awaits, Prune()]
    yield from reversed(ending) if facts.prunes_before_waiting else ending
    for phase in (HookPhase.POST_SYNC, HookPhase.TEST):
        afterwards = _hooks(facts, phase)
        if afterwards and (phase is HookPhase.TEST or not facts.is_helm_release):
            yield AwaitHealth(of_everything=True, before=phase)
        yield from afterwards


def _hooks(facts: Facts, phase: HookPhase) -> list[Step]:
    groups = sorted((hooks for hooks in facts.hooks if hooks.phase is phase), key=lambda hooks: hooks.wave)
    return [*groups, TidyHooks(phase)] if groups else []
