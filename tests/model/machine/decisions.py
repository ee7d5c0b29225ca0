"""Rules for what people ask of the daemon. Nobody triggers a sync, so a missed event stays missed."""

from typing import NamedTuple

from tests.model.oracle.judge import Approval, held_in
from tests.model.oracle.revisions import Decision
from tests.model.releases import HOLDERS, MEMBERS, RELEASED_APPS
from tests.model.steps import either, one_of, picked, picks, rule
from tests.model.tree import APPS, Tree

released = one_of(*RELEASED_APPS)


class Plan(NamedTuple):
    report: dict
    tree: Tree
    """The head when the plan was made."""

    @property
    def id(self):
        return self.report["planId"]


def _is_refusal(status):
    """Any other failure may have come after the decision was stored."""
    return 400 <= status < 500


def _outcome(status, body):
    return str(status) if status in (0, 200) else f"{status} {body['reason']}: {body['message']}"


class DecisionRules:
    def _holder(self, pick):
        """One of the Apps that hold something. If none does, asking must do no harm."""
        reports, apps = self.world.reports()[0], (*APPS, *RELEASED_APPS)
        return picked([app for app in apps if app in reports and held_in(reports[app])] or apps, pick)

    def _plan(self, app, **query):
        status, body = self.world.ask("GET", app, "plan", **query)
        return Plan(body["apps"][0], self.world.head) if status == 200 and body["apps"][0].get("planId") else None

    def _ask_bound(self, app, action, plan, **query):
        status, body = self.world.ask("POST", app, action, plan=plan and plan.id, **query)
        if plan and status == 200:
            self.oracle.seen["an action was bound to its plan"] += 1
        elif plan and status == 409 and body["reason"] == "PlanChanged":
            self.oracle.seen["an action was refused for a changed plan"] += 1
        return status, body

    @rule(pick=picks)
    def look_at_a_plan(self, pick):
        """A later approval is bound to it, whatever has happened meanwhile."""
        app = self._holder(pick)
        self.plans[app] = plan = self._plan(app)
        return plan and f"{app}: {plan.id} holds {sorted(held_in(plan.report))}"

    @rule(4, pick=picks, bound=either)
    def approve(self, pick, bound):
        app = self._holder(pick)
        plan = (self.plans.pop(app, None) or self._plan(app)) if bound else None
        status, body = self._ask_bound(app, "approve", plan)
        if not _is_refusal(status):
            names = {row["name"] for row in body["approved"]} if status == 200 else set()
            unseen = names - set(held_in(plan.report)) if plan else ()
            assert not unseen, f"approved unseen: {sorted(unseen)} of {app} were not held in the plan {plan.id}"
            # A write of the state that is repeated after a lost reply may have approved more than its answer says.
            is_certain = status == 200 and all(fault.target == "objects" for fault in self.replicas.faults)
            self.oracle.approved(Approval(app, names, is_certain, plan))
        return f"{app}: {body if status == 200 else _outcome(status, body)}"

    @rule(2, pick=picks, by_name=either)
    def decline(self, pick, by_name):
        app, live = self._holder(pick), self.world.live()
        held = held_in(self.world.reports()[0].get(app, {"objects": []}))
        row = picked(list(held.values()), pick) if by_name else None
        status, body = self.world.ask("POST", app, "decline", object=row and f"{row['kind']}/{row['name']}")
        if not _is_refusal(status):
            self.oracle.declined(app, {row["name"] for row in body["declined"]} if status == 200 else None, live)
        return f"{app}: {body if status == 200 else _outcome(status, body)}"

    @rule(name=one_of(*MEMBERS))
    def approve_a_removal(self, name):
        self.oracle.fleet.about_to_approve(name)
        replicas = (self.world.leader(), self.replicas.other_shard)
        return [self.world.ask("POST", name, "approve", replica=replica) for replica in replicas]

    @rule(2, name=one_of(*HOLDERS))
    def rotate(self, name):
        with self.oracle.generated.rotating(name) as answer:
            answer.status, body = self.world.ask("POST", "shop", "rotate", object=f"Secret/{name}")
        return _outcome(answer.status, body)

    def _decide(self, app, action, outcome, plan=None, **query):
        """`outcome` turns the decision in force into the new one."""
        self.oracle.revisions.disturb(app)
        status, body = self._ask_bound(app, action, plan, **query)
        if not _is_refusal(status):
            self.oracle.revisions.decided(app, outcome, is_certain=status == 200)
        return _outcome(status, body)

    @rule(2, app=released, pick=picks, bound=either)
    def roll_back(self, app, pick, bound):
        status, body = self.world.ask("GET", app, "history")
        entries = body["history"] if status == 200 else []
        releases = {entry["id"]: self.world.trees[entry["revision"]].releases[app] for entry in entries}
        if (to := picked([number for number, release in releases.items() if not release.flaw], pick)) is None:
            return None
        plan, pinned = self._plan(app, rollback=to) if bound else None, Decision(pin=releases[to].version)
        return f"to release {pinned.pin}: " + self._decide(app, "rollback", lambda _: pinned, plan, to=to)

    @rule(app=released)
    def suspend(self, app):
        return self._decide(app, "suspend", lambda decision: decision._replace(is_suspended=True))

    @rule(4, app=released, bound=either)
    def resume(self, app, bound):
        return self._decide(app, "resume", lambda _: Decision(), self._plan(app, resume="true") if bound else None)
