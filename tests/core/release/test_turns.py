"""Which refusals a rollout may lift, and when each object then has its turn."""

import json
from dataclasses import replace

import pytest

from gitopsd.core.objects import kinds
from gitopsd.core.objects.api_status import ApiStatus
from gitopsd.core.objects.hooks import HookPhase, wave_of
from gitopsd.core.objects.identity import id_of
from gitopsd.core.plan.object_plan import ObjectPlan, Write, entry_for, failure
from gitopsd.core.release.refusals import Refusal, Subject
from gitopsd.core.release.rollout import AFTER_HOOKS, RECHECK, RunHooks, WriteStage
from gitopsd.core.release.turns import schedule
from gitopsd.core.render.desired import Desired
from gitopsd.core.status import Action
from tests.support import objects

RBAC = "rbac.authorization.k8s.io/v1"
INVALID = ApiStatus(422, "spec.size: Invalid value")
LIMITED = ApiStatus(403, 'pods "a" is forbidden: maximum cpu usage per Container is 1, but limit is 2')
FORBIDDEN = ApiStatus(403, 'User "system:serviceaccount:shop:deployer" cannot patch resource "scalers"')
SCALER = objects.manifest("example.com/v1", "Scaler", "scaler", spec={"target": {"name": "web"}})


def denied(message="no"):
    return ApiStatus(400, f'admission webhook "check.example.com" denied the request: {message}')


def desired(body):
    if kinds.stage_of(id_of(body)) not in (kinds.DEFINITIONS, kinds.INTERCEPTORS):
        body = body | {"metadata": {"namespace": "shop"} | body["metadata"]}
    item = Desired(id_of(body), body["apiVersion"], "", json.dumps(body).encode(), "", None)
    return replace(item, stage=kinds.stage_of(item.id), wave=wave_of(body))


def moved(refused, written=(), hooks=(), unready=(), has_begun=False):
    """Takes pairs of a manifest and its refusal, and pairs of a hook and its phase. Returns the turns by name."""
    plans = [ObjectPlan(one, entry_for(one, Action.CREATED), Write.CREATE) for one in map(desired, written)]
    failed = [failure(desired(body), "", api_status=status) for body, status in refused]
    refusals = [Refusal(Subject(plan.desired), plan.api_status) for plan in failed]
    runs = [(desired(body), RunHooks(phase, 0)) for body, phase in hooks]
    by_id = {plan.desired.id: plan for plan in (*plans, *failed)}
    found = schedule(by_id, runs, refusals, map(desired, unready), has_begun=has_begun)
    return {object_id.name: turn for object_id, turn in found.moved.items()}


def wave(number):
    return {"annotations": {"gitopsd.dev/wave": str(number)}}


def binding(account, **rest):
    subjects, role = [{"kind": "ServiceAccount", "name": account}], {"kind": "Role", "name": "role"}
    return objects.manifest(RBAC, "RoleBinding", "binding", subjects=subjects, roleRef=role, **rest)


@pytest.mark.parametrize(
    ("status", "written", "helps"),
    [
        (denied(), objects.deployment("web"), True),
        (denied(), objects.deployment("web", namespace="other"), False),
        (denied(), objects.deployment("web", **wave(1)), False),
        (denied(), objects.deployment("unrelated"), False),
        (denied(), objects.config_map("unrelated"), False),
        (denied(), objects.config_map("unrelated", **wave(-1)), True),
        (denied(), objects.namespace("shop"), True),
        (denied("the host is taken by shop/old."), objects.service("old"), True),
        (denied("a NetworkPolicy is required"), objects.manifest("networking.k8s.io/v1", "NetworkPolicy", "x"), True),
        (LIMITED, objects.manifest("v1", "LimitRange", "limits"), True),
        (LIMITED, objects.manifest("v1", "LimitRange", "limits", namespace="other"), False),
        (LIMITED, objects.manifest("v1", "ResourceQuota", "quota"), False),
        (FORBIDDEN, binding("deployer"), True),
        (FORBIDDEN, binding("another"), False),
        (INVALID, objects.deployment("web", **wave(-1)), False),
        (INVALID, objects.crd("Scaler", "example.com"), True),
        (INVALID, objects.crd("Scaler", "example.com", versions=["v2"]), False),
    ],
)
def test_only_a_write_that_the_refusal_may_rest_on_defers_it(status, written, helps):
    assert ("scaler" in moved([(SCALER, status)], [written])) is helps


def test_a_refused_object_helps_another_only_if_it_is_helped_itself():
    refused = [(SCALER, denied()), (objects.deployment("web"), denied("it needs scaler, or permit"))]
    assert moved(refused) == {}
    assert moved(refused, [objects.config_map("permit")]).keys() == {"scaler", "web"}


def test_the_webhook_that_refuses_moves_forward_and_a_refused_object_moves_behind_what_it_needs():
    kind, webhooks = "ValidatingWebhookConfiguration", [{"name": "check.example.com"}]
    rule = objects.manifest("admissionregistration.k8s.io/v1", kind, "rule", webhooks=webhooks)
    refused = [(objects.config_map("settings", {"for": "web"}), denied())]
    assert moved(refused, [rule]) == dict.fromkeys(["rule", "settings"], WriteStage(0, kinds.CONFIGURATION))
    assert moved(refused, [objects.deployment("web")]) == {"settings": WriteStage(0, kinds.WORKLOADS)}


def test_hooks_and_earlier_waves_help_only_what_follows_them():
    refused, job = [(SCALER, denied())], objects.job("job")
    assert moved(refused, hooks=[(job, HookPhase.PRE_SYNC)]) == {"scaler": WriteStage(0, RECHECK)}
    assert moved(refused, hooks=[(job, HookPhase.SYNC)]) == {"scaler": WriteStage(0, AFTER_HOOKS)}
    assert moved(refused, hooks=[(job, HookPhase.POST_SYNC)]) == {}
    assert moved(refused, unready=[objects.deployment("operator", **wave(-1))]) == {"scaler": WriteStage(0, RECHECK)}
    assert moved(refused, has_begun=True) == {"scaler": WriteStage(0, RECHECK)}
    assert moved([(SCALER, INVALID)], hooks=[(job, HookPhase.PRE_SYNC)], has_begun=True) == {}


def test_a_hook_gets_its_new_account_with_the_rights_that_name_no_wave():
    job = objects.job("job")
    job["spec"]["template"]["spec"]["serviceAccountName"] = "runner"
    written, hooks = (
        [objects.service_account("runner"), objects.manifest(RBAC, "Role", "role")],
        [(job, HookPhase.PRE_SYNC)],
    )
    turns = moved([], [*written, binding("runner")], hooks)
    assert turns.keys() == {"runner", "role", "binding"} and all(turn.before_hooks for turn in turns.values())
    assert moved([], [*written, binding("runner", **wave(1))], hooks).keys() == {"runner"}
