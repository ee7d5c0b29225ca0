"""Carries out the plan for one object: a creation, an update, or a deletion followed by a creation.

An apply removes only fields that are ours alone. So an update that strips fields has two steps: a patch of
managedFields makes those fields ours, and the apply that follows drops them.
"""

import contextlib
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

from gitopsd.core.errors import ClusterError
from gitopsd.core.fields.managed_fields import Entries, entries_of, give_back, our_paths, ours_alone
from gitopsd.core.fields.ownership.map_removals import keys_beside_unowned, last_keys, removal_patch
from gitopsd.core.inventory.prune import terminating
from gitopsd.core.objects.api_status import ApiStatus
from gitopsd.core.objects.digest import Digester
from gitopsd.core.objects.identity import Json
from gitopsd.core.objects.kinds import is_built_in
from gitopsd.core.objects.resource import Resource
from gitopsd.core.plan.live_object import digest_of_live, finalizers_of
from gitopsd.core.plan.object_plan import ObjectPlan, OwnershipTransfer, Write
from gitopsd.kube.client import ABSENT, Guard
from gitopsd.kube.cluster_client import ClusterClient
from gitopsd.kube.errors import ApiError

_ATTEMPTS = 10
_WAITS_FOR_DELETION = (0.05, 0.1, 0.2, 0.4, 0.8, 1.6, 3.2)


@dataclass(frozen=True)
class Applier:
    """Writes one `ObjectPlan` to the cluster."""

    client: ClusterClient
    resource: Resource
    plan: ObjectPlan
    digest: Digester
    written: Callable[[Json], None]
    """Is called with the object as the server returns it after each write."""

    def carry_out(self) -> Json:
        """Returns the object as written. Raises ApiError, with 409 if the object has changed since it was planned."""
        plan = self.plan
        body = plan.body or plan.desired.body()
        if plan.write is Write.CREATE:
            return self._apply(body, ABSENT)
        assert plan.live is not None
        guard, expected = Guard(plan.live.uid, plan.resource_version), plan.live.live_digest
        if plan.write is Write.RECREATE:
            self._delete(guard, expected)
            return self._apply(body, ABSENT)
        try:
            if (transfer := plan.transfer) is not None:
                taken = self._retrying(lambda fresh: self._set_entries(transfer.after, fresh), guard, expected)
                taken = self._remove_by_patch(taken, body, transfer)
                guard, expected = Guard.of(taken), digest_of_live(taken, self.digest)
            return self._retrying(lambda fresh: self._apply(body, fresh), guard, expected)
        except ApiError:
            if plan.transfer is not None:
                with contextlib.suppress(ClusterError, ValueError):
                    self._give_back(plan.transfer, guard.uid)
            raise

    def _retrying(self, write: Callable[[Guard], Json], guard: Guard, expected: str) -> Json:
        """Makes a guarded write, and repeats it after a conflict as long as the object still has the `expected` digest.

        A status update changes the resourceVersion but not that digest, and leaves the plan as valid as it was.
        """
        for _ in range(_ATTEMPTS - 1):
            try:
                return write(guard)
            except ApiError as error:
                live = self._read() if error.status == 409 else None
                if live is None or digest_of_live(live, self.digest) != expected:
                    raise
                guard = Guard.of(live)
        return write(guard)

    def _remove_by_patch(self, live: Json, body: Json, transfer: OwnershipTransfer) -> Json:
        """Removes with a merge patch the fields that the apply would remove wrongly, and returns the object."""
        # Without a dry-run we cannot tell unowned fields from defaults, which may have to go with the map.
        keys = [] if self.plan.entry.unverified else keys_beside_unowned(body, transfer.after, transfer.taken)
        if not is_built_in(self.plan.desired.id.group):
            keys += last_keys(live, body, ours_alone(transfer.after))
        patch = removal_patch(live, body, keys) if keys else {}
        if not patch:
            return live
        identity = {key: value for key, value in live["metadata"].items() if key in ("name", "namespace")}
        patch["metadata"] = patch.get("metadata", {}) | identity
        merge = partial(self.client.writer.merge, self.resource, patch)
        return self._announce(self._retrying(merge, Guard.of(live), digest_of_live(live, self.digest)))

    def _give_back(self, transfer: OwnershipTransfer, uid: str) -> None:
        """Returns the taken fields to their managers after a refused apply.

        Otherwise every later apply would try to drop these fields, and be refused too.
        """
        for _ in range(_ATTEMPTS):
            live = self._read()
            if live is None or live["metadata"]["uid"] != uid or not transfer.taken & our_paths(entries_of(live)):
                return
            try:
                self._set_entries(give_back(entries_of(live), transfer.before, transfer.taken), Guard.of(live))
                return
            except ApiError as error:
                if error.status != 409:
                    raise

    def _delete(self, guard: Guard, expected: str) -> None:
        """Deletes the object for a recreation, and waits a few seconds until it is gone.

        Raises ApiError if it stays.
        """
        object_id = self.plan.desired.id
        delete = partial(self.client.writer.delete, self.resource, object_id.namespace, object_id.name)
        left = self._retrying(lambda fresh: delete(fresh) or {}, guard, expected)
        for pause in _WAITS_FOR_DELETION:
            if not left or left["metadata"]["uid"] != guard.uid:
                return
            self.client.ctx.pause(pause)
            left = self._read() or {}
        if left:
            raise ApiError(ApiStatus(0, f"the old object is still {terminating(finalizers_of(left))}"))

    def _apply(self, body: Json, guard: Guard) -> Json:
        return self._announce(self.client.writer.apply(self.resource, body, guard))

    def _set_entries(self, entries: Entries, guard: Guard) -> Json:
        object_id, raw = self.plan.desired.id, [entry.to_json() for entry in entries]
        return self._announce(
            self.client.writer.set_managed_fields(self.resource, object_id.namespace, object_id.name, raw, guard)
        )

    def _read(self) -> Json | None:
        return self.client.reader.get(self.resource, self.plan.desired.id.namespace, self.plan.desired.id.name)

    def _announce(self, live: Json) -> Json:
        self.written(live)
        return live
