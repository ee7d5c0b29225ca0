from dataclasses import replace

import pytest

from gitopsd.core.objects.hooks import HookPhase
from gitopsd.core.release.rollout import (
    FIRST_WAVE,
    AwaitHealth,
    AwaitWave,
    Begin,
    Done,
    Facts,
    Halt,
    Progress,
    Prune,
    RecordIntent,
    RunHooks,
    TidyHooks,
    WriteStage,
    next_step,
)

WRITES = [Begin(), RecordIntent(), WriteStage(0, 0), WriteStage(0, 2)]
HOOKS = frozenset(RunHooks(phase, 0) for phase in HookPhase)


def steps(on_error="stop", writes=WRITES[2:], failing=None, halting=None, state="waiting", **more):
    progress, facts, taken = Progress(), Facts(on_error, to_write=frozenset(writes), **more), []
    while (step := next_step(progress, facts)) != Done():
        assert step not in taken
        taken.append(step)
        progress = progress.after(step, Halt("Reason", "message", state) if step == halting else None)
        if step == failing:
            facts = replace(facts, failures=1)
    return taken


def test_a_pass_records_then_writes_in_order_then_prunes():
    assert steps() == [*WRITES, Prune()]
    assert steps(writes=()) == [Begin(), Prune()]


@pytest.mark.parametrize("failing", WRITES, ids=str)
def test_nothing_is_pruned_after_a_failure(failing):
    assert steps("stop", failing=failing) == WRITES[: WRITES.index(failing) + 1]
    assert steps("continue", failing=failing) == WRITES


def test_hooks_waves_health_and_pruning_come_in_order():
    writes = [WriteStage(FIRST_WAVE, 0), WriteStage(-1, 2), WriteStage(0, 1), WriteStage(5, 1)]
    assert steps(writes=writes, waves=frozenset({-1, 0, 3, 5}), hooks=HOOKS, awaits=AwaitHealth(False))[2:] == [
        *(writes[0], RunHooks(HookPhase.PRE_SYNC, 0), TidyHooks(HookPhase.PRE_SYNC), writes[1], AwaitWave(-1)),
        *(writes[2], RunHooks(HookPhase.SYNC, 0), AwaitWave(0), AwaitWave(3), writes[3], TidyHooks(HookPhase.SYNC)),
        *(
            AwaitHealth(False),
            Prune(),
            AwaitHealth(True),
            RunHooks(HookPhase.POST_SYNC, 0),
            TidyHooks(HookPhase.POST_SYNC),
        ),
        *(RunHooks(HookPhase.TEST, 0), TidyHooks(HookPhase.TEST)),
    ]


def test_a_helm_release_waits_for_health_before_its_tests_and_not_before_its_other_hooks():
    assert steps(hooks=HOOKS, is_helm_release=True)[-6:] == [
        *(Prune(), RunHooks(HookPhase.POST_SYNC, 0), TidyHooks(HookPhase.POST_SYNC)),
        *(AwaitHealth(True), RunHooks(HookPhase.TEST, 0), TidyHooks(HookPhase.TEST)),
    ]


def test_a_wave_is_awaited_only_for_the_sake_of_a_later_write():
    assert steps(waves=frozenset({-1, 0, 1}))[1:] == [AwaitWave(-1), *WRITES[1:], Prune()]


@pytest.mark.parametrize(
    ("state", "last"), [("waiting", RunHooks(HookPhase.PRE_SYNC, 0)), ("failed", TidyHooks(HookPhase.SYNC_FAIL))]
)
def test_a_halt_ends_the_pass_and_a_failed_one_runs_the_sync_fail_hooks(state, last):
    taken = steps(hooks=HOOKS, has_begun=True, halting=RunHooks(HookPhase.PRE_SYNC, 0), state=state)
    assert taken[-1] == last
    assert not any(isinstance(step, WriteStage | Prune) for step in taken)


def test_an_invalid_revision_runs_no_hook_at_all():
    assert steps(hooks=HOOKS, failing=Begin()) == [Begin()]
