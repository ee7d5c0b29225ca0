"""Carries out one object's plan."""

import contextlib
from collections.abc import Callable
from dataclasses import dataclass

from gitopsd.core.errors import ClusterError
from gitopsd.core.fields.managed_fields import Entries, entries_of, give_back, our_paths, ours_alone
from gitopsd.core.fields.ownership.emptying import beside_orphans, last_keys, removal_patch
from gitopsd.core.inventory.prune import terminating
from gitopsd.core.objects.api_status import ApiStatus
from gitopsd.core.objects.digest import Digester
from gitopsd.core.objects.identity import Json
from gitopsd.core.objects.kinds import is_built_in
from gitopsd.core.objects.resource import Resource
from gitopsd.core.plan.live_object import digest_of_live, finalizers_of
from gitopsd.core.plan.object_plan import ObjectPlan, Takeover, Write
from gitopsd.kube.client import ABSENT, Guard
from gitopsd.kube.cluster_client import ClusterClient
from gitopsd.kube.errors import ApiError

_ATTEMPTS = 10
_WAITS_FOR_DELETION = (0.05, 0.1, 0.2, 0.4, 0.8, 1.6, 3.2)


@dataclass(frozen=True)
class Applier:
    client: ClusterClient
    resource: Resource
    plan: ObjectPlan
    digest: Digester
    written: Callable[[Json], None]
    """Told of each new state of the object."""

    def carry_out(self) -> Json:
        """Returns the object as written. Raises ApiError, with 409 if the plan no longer fits the object."""
        plan = self.plan
        body = plan.body or plan.desired.body()
        if plan.write is Write.CREATE:
            return self._noted(self.client.writer.apply(self.resource, body, ABSENT))
        assert plan.live is not None
        guard, expected = Guard(plan.live.uid, plan.resource_version), plan.live.live_digest
        if plan.write is Write.RECREATE:
            self._delete(guard, expected)
            return self._noted(self.client.writer.apply(self.resource, body, ABSENT))
        try:
            if (takeover := plan.takeover) is not None:
                taken = self._guarded(lambda fresh: self._set_entries(takeover.after, fresh), guard, expected)
                taken = self._remove_directly(taken, body, takeover)
                guard, expected = Guard.of(taken), digest_of_live(taken, self.digest)
            return self._guarded(
                lambda fresh: self._noted(self.client.writer.apply(self.resource, body, fresh)), guard, expected
            )
        except ApiError:
            if plan.takeover is not None:
                with contextlib.suppress(ClusterError, ValueError):
                    self._give_back(plan.takeover, guard.uid)
            raise

    def _guarded(self, write: Callable[[Guard], Json], guard: Guard, expected: str) -> Json:
        """A conflict with a mere status update leaves the plan as good as it was."""
        for _ in range(_ATTEMPTS - 1):
            try:
                return write(guard)
            except ApiError as error:
                live = self._read() if error.status == 409 else None
                if live is None or digest_of_live(live, self.digest) != expected:
                    raise
                guard = Guard.of(live)
        return write(guard)

    def _remove_directly(self, live: Json, body: Json, takeover: Takeover) -> Json:
        """Does the part of a removal that an apply cannot do."""
        # Without a dry-run nobody has told the orphans from the defaults, which may have to go along.
        keys = [] if self.plan.entry.unverified else beside_orphans(body, takeover.after, takeover.taken)
        if not is_built_in(self.plan.desired.id.group):
            keys += last_keys(live, body, ours_alone(takeover.after))
        if not (patch := keys and removal_patch(live, body, keys)):
            return live
        identity = {key: value for key, value in live["metadata"].items() if key in ("name", "namespace")}
        patch["metadata"] = patch.get("metadata", {}) | identity
        return self._guarded(
            lambda fresh: self._noted(self.client.writer.merge(self.resource, patch, fresh)),
            Guard.of(live),
            digest_of_live(live, self.digest),
        )

    def _give_back(self, takeover: Takeover, uid: str) -> None:
        """Otherwise every later apply would try to drop these fields, and be refused too."""
        for _ in range(_ATTEMPTS):
            live = self._read()
            if live is None or live["metadata"]["uid"] != uid or not takeover.taken & our_paths(entries_of(live)):
                return
            try:
                self._set_entries(give_back(entries_of(live), takeover.before, takeover.taken), Guard.of(live))
                return
            except ApiError as error:
                if error.status != 409:
                    raise

    def _delete(self, guard: Guard, expected: str) -> None:
        object_id, writer = self.plan.desired.id, self.client.writer
        left = self._guarded(
            lambda fresh: writer.delete(self.resource, object_id.namespace, object_id.name, fresh) or {},
            guard,
            expected,
        )
        for pause in _WAITS_FOR_DELETION:
            if not left or left["metadata"]["uid"] != guard.uid:
                return
            self.client.ctx.pause(pause)
            left = self._read() or {}
        if left:
            raise ApiError(ApiStatus(0, f"the old object is still {terminating(finalizers_of(left))}"))

    def _set_entries(self, entries: Entries, guard: Guard) -> Json:
        object_id, raw = self.plan.desired.id, [entry.to_json() for entry in entries]
        return self._noted(
            self.client.writer.set_managed_fields(self.resource, object_id.namespace, object_id.name, raw, guard)
        )

    def _read(self) -> Json | None:
        return self.client.reader.get(self.resource, self.plan.desired.id.namespace, self.plan.desired.id.name)

    def _noted(self, live: Json) -> Json:
        self.written(live)
        return live
