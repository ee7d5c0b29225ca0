"""Rules for the chart, the CRD and the fleet: commits, and what happens to their objects outside Git."""

from dataclasses import replace

from tests.model.releases import (
    BROKEN_IMAGE,
    FAILING_HOOK,
    GADGET_FIELDS,
    GADGETS,
    HOLDERS,
    MEMBERS,
    SHARDS,
    VARIABLES,
    is_hook,
    schema_of,
)
from tests.model.steps import list_of, one_of, picked, picks, rule
from tests.model.tree import WHOLE_FLEET
from tests.support import objects

_SCHEMAS = (GADGET_FIELDS, GADGET_FIELDS, GADGET_FIELDS, ("a", "b"), ("a", "c"), ("a",), None)
_FLAWS = (("shop", BROKEN_IMAGE), ("shop", FAILING_HOOK), ("operator", BROKEN_IMAGE))


class ReleaseRules:
    def _release(self, app, flaw="", **changes):
        head = self.world.head
        release = head.releases[app]._replace(version=next(self.world.versions), flaw=flaw, **changes)
        self.world.commit(replace(head, releases=head.releases | {app: release}))
        return f"{release} in {self.world.revision[:7]}"

    @rule(2, label=one_of("token", "token", "token", "key"))
    def release_the_chart(self, label):
        return self._release("shop", label=label)

    @rule(3, schema=one_of(*_SCHEMAS))
    def release_the_operator(self, schema):
        return self._release("operator", schema=schema)

    @rule(which=one_of(*_FLAWS))
    def release_a_failure(self, which):
        return self._release(*which)

    @rule()
    def expire_jobs(self):
        """As the TTL controller does. A hook's TTL outlasts any wait for its result, so none goes during a rollout."""
        is_settled = self.oracle.revisions.is_settled("shop")
        expired = [
            name
            for name, job in self.world.released().items()
            if job["kind"] == "Job" and (is_settled or (job["status"].get("completionTime") and not is_hook(job)))
        ]
        for name in expired:
            self.world.delete_released(name)
        self.oracle.generated.lost_a_neighbour |= bool(expired)
        return expired or None

    @rule(2, name=one_of(*(f"Secret/{name}" for name in HOLDERS), "ConfigMap/stamp", "Deployment/shop"))
    def delete_from_the_chart(self, name):
        live = self.world.released()
        if name not in live or not self.world.may_meddle_with(name):
            return None
        self.oracle.generated.about_to_lose(name, live)
        self.world.delete_released(name)
        return name

    @rule()
    def add_an_unused_variable(self):
        namespace, key = self.world.installation.state_namespace, f"UNUSED_{next(self.world.versions)}"
        self.world.cluster.apply(objects.config_map(VARIABLES, {"REGION": "eu", key: "1"}, namespace=namespace))
        return key

    @rule(3, name=one_of(*GADGETS), fields=list_of(one_of(*GADGET_FIELDS), 1, 3))
    def write_a_gadget(self, name, fields):
        """Someone else's resource, in a namespace that no App deploys to."""
        with self.oracle.foreign.lock:
            definition = self.world.definition()
            if definition is None or "deletionTimestamp" in definition["metadata"]:
                return None
            spec = {field: "precious" for field in fields if field in schema_of(definition)}
            if (gadget := self.world.apply_gadget(name, spec)) is None:
                return None
            self.oracle.foreign.written(gadget)
        return gadget["spec"]

    def _commit_fleet(self, fleet):
        if fleet == self.world.head.fleet:
            return None
        self.world.commit(replace(self.world.head, fleet=fleet))
        return f"{fleet} in {self.world.revision[:7]}"

    @rule(2)
    def add_the_fleet(self):
        return self._commit_fleet(WHOLE_FLEET)

    @rule()
    def remove_the_fleet(self):
        return self._commit_fleet({})

    @rule(name=one_of(*MEMBERS))
    def remove_a_member(self, name):
        return self._commit_fleet({other: shard for other, shard in self.world.head.fleet.items() if other != name})

    @rule(pick=picks)
    def move_between_shards(self, pick):
        fleet = self.world.head.fleet
        name = picked(sorted(fleet), pick)
        return name and self._commit_fleet(fleet | {name: SHARDS[1 - SHARDS.index(fleet[name])]})
