import pytest

from gitopsd.core.objects.helm import Operation
from gitopsd.core.objects.hooks import HookPhase, hook_of, wave_of

PREFIXES = ["gitopsd.dev/", "kustomize.toolkit.fluxcd.io/", "argocd.argoproj.io/", "helm.sh/"]


def marked(section="annotations", **markers):
    return {"metadata": {section: markers}}


@pytest.mark.parametrize("section", ["annotations", "labels"])
@pytest.mark.parametrize("prefix", PREFIXES)
def test_a_hook_is_read_in_every_spelling_and_letter_case(prefix, section):
    hook = hook_of(marked(section, **{f"{prefix}hook": "presync, POSTSYNC"}))
    assert hook.phases(Operation.INSTALL) == hook.phases(Operation.UPGRADE) == {HookPhase.PRE_SYNC, HookPhase.POST_SYNC}


@pytest.mark.parametrize("events", ["Skip", "test", "pre-delete,post-rollback", "PostDelete"])
def test_other_events_never_run(events):
    hook = hook_of(marked(**{"helm.sh/hook": events}))
    assert not hook.runs


@pytest.mark.parametrize(
    "markers",
    [
        *({f"{prefix}hook": "PreSnyc"} for prefix in PREFIXES),
        {"helm.sh/hook": "Sync", "argocd.argoproj.io/hook-delete-policy": "x"},
    ],
)
def test_a_mistyped_hook_or_policy_is_refused_by_name(markers):
    with pytest.raises(ValueError, match=list(markers)[-1]):
        hook_of(marked(**markers))


def test_a_weight_orders_only_hooks():
    assert wave_of(marked(**{"helm.sh/hook-weight": "-5"})) is None
    assert wave_of(marked(**{"helm.sh/hook-weight": "-5", "helm.sh/hook": "pre-install"})) == -5
