"""Plans an object that exists.

The steps are these:
- Leave the object alone if a marker says so, if it belongs to someone else, or if it is terminating.
- Make the body to apply: the manifest, plus the labels that an earlier deployer injected, less the ignored paths, with
  the shared lists merged.
- Dry-run that body, find the undeclared fields to strip, and compare the result with the live object.
- Report a field that left Git and that the server keeps, or recreate the object to be rid of it.
- Call a repair off if an earlier deployer is still writing the object.
"""

from collections.abc import Iterable, Mapping
from dataclasses import replace
from functools import cached_property

from gitopsd.core.fields import fieldset, managed_fields
from gitopsd.core.fields.diff import Difference, content, differences
from gitopsd.core.fields.equivalence import likely_differences
from gitopsd.core.fields.fieldset import MISSING, Path, fields, holds, value_at
from gitopsd.core.fields.managed_fields import UNREADABLE, entries_of, our_paths, ours_alone, shape_from
from gitopsd.core.fields.ownership.ignoring import REPLICAS, IgnoreResult, ignore_paths, remove_placeholders
from gitopsd.core.fields.ownership.kept import CLUSTER_IP, declare, is_refused_as_headless, surviving_fields
from gitopsd.core.fields.ownership.managers import HELM_MANAGERS
from gitopsd.core.fields.ownership.map_removals import last_keys
from gitopsd.core.fields.ownership.undeclared import FieldClassifier, UndeclaredFields
from gitopsd.core.health.status import Health
from gitopsd.core.inventory.prune import terminating
from gitopsd.core.objects import flux
from gitopsd.core.objects.api_status import ApiStatus
from gitopsd.core.objects.identity import OWNER_LABELS, SECRET, Json, Key, Owner
from gitopsd.core.plan.live_object import LiveObject, controller_of, summarize
from gitopsd.core.plan.object_plan import ObjectPlan, OwnershipTransfer, Write, entry_for, failure, skipped
from gitopsd.core.status import Action, ChangeSetEntry, ForeignField
from gitopsd.core.syntax.pointer import locate
from gitopsd.core.text import listed, shorten
from gitopsd.kube.client import Guard
from gitopsd.kube.errors import ApiError
from gitopsd.ssa.diff.context import NO_DRY_RUN, DiffContext, DiffSubject, Existing
from gitopsd.ssa.diff.create import objection_to_recreating, plan_for_removed_run, refusal_to_create
from gitopsd.ssa.diff.foreign import RemovalProbe
from gitopsd.ssa.diff.shared_lists import merge_shared_lists
from gitopsd.ssa.diff.takeover import legacy_of, only_adopts, unless_contested

_REPLICAS_FIELD = fields("spec", "replicas")
_FLUX_LABELS = [f"{flux.GROUPS[kind]}/{field}" for kind in ("Kustomization", "HelmRelease") for field in Key._fields]
_OWNER_LABELS = {fieldset.render(fields("metadata", "labels", label)) for label in (*OWNER_LABELS, *_FLUX_LABELS)}
_INJECTED = "the earlier deployer injected it, so it stays"
_KEPT = "it left Git, but the server keeps it"


def plan_update(context: DiffContext, subject: DiffSubject, live: Json) -> ObjectPlan:
    """Plans the update of `live`. Raises ApiError, with 409 if the object has changed since it was read."""
    if subject.desired.id.group_kind != SECRET and not subject.was_sensitive:
        return _plan_update(context, subject, live)
    # Admission sees the live object too, and may quote its secret values in a warning or a refusal.
    mask = subject.mask(context, live)
    plan = _plan_update(replace(context, reader=replace(context.reader, redact=mask.message)), subject, live)
    return replace(plan, live_secrets=mask.live_secrets()) if plan.write else plan


def _plan_update(context: DiffContext, subject: DiffSubject, live: Json) -> ObjectPlan:
    desired, live_object = subject.desired, summarize(live, context.digest)
    try:
        entries, unreadable = entries_of(live), ""
    except ValueError as problem:
        entries, unreadable = (), f"nothing is stripped, as its managedFields cannot be read: {problem}"
    existing = subject.existing(context, live, entries)
    if existing.markers.hands_off:
        return skipped(desired, "a marker says to leave it alone", live_object)
    if existing.markers.create_only:
        rule = "the policy for crds/" if desired.outlives else "ssa: IfNotPresent"
        return skipped(desired, f"it exists, and {rule} leaves it alone", live_object)
    if objection := _objection_to_adopting(context, subject, live, live_object):
        if desired.outlives and live_object.owner is not None:  # Releases of one chart share its crds/.
            return skipped(desired, f"it is left to the App {live_object.owner.app}", live_object)
        if live_object.owner is not None and context.shares_with(live_object.owner):
            plan = _UpdatePlanner(context, subject, existing, strips=False).plan()
            return _left_to(live_object.owner, replace(plan, live=live_object))
        return replace(failure(desired, objection), live=live_object)
    if live_object.health is Health.TERMINATING:
        if removed := plan_for_removed_run(subject):
            return replace(removed, diff_again=True)
        message = f"{terminating(live_object.finalizers)}; it is created again once it is gone"
        return skipped(desired, live=live_object).left_undone(message, drifted=True)
    planner = _UpdatePlanner(context, subject, existing, strips=not unreadable and not existing.markers.merge)
    plan = replace(planner.plan(), live=live_object)
    plan = unless_contested(context, subject, plan, entries, planner.legacy, planner.overruled)
    entry = plan.entry
    if unreadable and not plan.failed:
        # Reported fields are stored in the inventory, so the reconciles that skip this object still warn.
        finding = ForeignField("", UNREADABLE, note=unreadable)
        entry = replace(entry, message=unreadable, reported=(*entry.reported, finding))
    return replace(plan, entry=entry, resource_version=live["metadata"]["resourceVersion"])


def _left_to(holder: Owner, plan: ObjectPlan) -> ObjectPlan:
    """Writes nothing. The object is in order if it has all that we declare, whatever more the holder does."""
    changes = tuple(one for one in plan.entry.changes if one.after is not None and one.path not in _OWNER_LABELS)
    if not (changes or plan.failed):
        return replace(skipped(plan.desired, f"it is left to the App {holder.app}", plan.live), diff_again=True)
    differing = replace(plan, entry=replace(plan.entry, changes=changes))
    return differing.left_undone(f"it is left to the App {holder.app}, which declares it differently", drifted=True)


def _objection_to_adopting(context: DiffContext, subject: DiffSubject, obj: Json, live: LiveObject) -> str | None:
    """Says why the App may not manage the object: a controller or another App has it. Returns None if it may."""
    if context.owner.owns(live.owner) and live.applied_by_us:
        return None
    in_git = controller_of(subject.desired.body())
    was_ours = subject.record is not None and subject.record.uid == live.uid
    if live.controller and not was_ours and (in_git or {}).get("uid") != (controller_of(obj) or {}).get("uid"):
        return f"it is controlled by {live.controller}, so it is not adopted"
    if live.owner is None or context.owner.owns(live.owner):
        return None
    return context.objection_to_adopting(subject.desired.id, live.owner)


def without_ignored(context: DiffContext, subject: DiffSubject, existing: Existing) -> IgnoreResult:
    """Returns the body to apply, less the paths that are left to other writers.

    Those are the App's `ignore` rules, the placeholders that a controller fills in, and an autoscaler's replica count.
    """
    desired, manifest = subject.desired, subject.desired.body()
    legacy_of(context, subject, existing, manifest).add_to(manifest)
    # With `helm.driftDetection`, the rules are only about drift, and an upgrade that changes the object sets it all.
    is_changed = subject.record is not None and subject.record.manifest not in ("", desired.digest)
    sets_all = is_changed and context.spec.release is not None and context.spec.release.drift_detection is not None
    pointers = remove_placeholders(manifest) + ([] if sets_all else desired.pointers(context.spec.ignore))
    drops_replicas = _REPLICAS_FIELD in our_paths(existing.entries) and not holds(manifest, _REPLICAS_FIELD)
    if subject.scaled or (drops_replicas and context.scaled_by_another_app(desired.id)):
        pointers.append(REPLICAS)
    return ignore_paths(manifest, existing.live, existing.entries, pointers)


class _UpdatePlanner:
    """Compares one manifest with its live object.

    `strips` is False if no undeclared field may be stripped by policy.
    """

    def __init__(self, context: DiffContext, subject: DiffSubject, existing: Existing, *, strips: bool) -> None:
        self._context, self._subject, self._desired = context, subject, subject.desired
        self._existing, self._live, self._entries = existing, existing.live, existing.entries
        self._strips = strips
        manifest = subject.desired.body()
        self.legacy = legacy_of(context, subject, existing, manifest)
        self._injected = self.legacy.add_to(manifest)
        self.overruled: set[str] = set()
        """The managers that would lose a field to our apply. `plan` fills it in."""
        ignored = without_ignored(context, subject, existing)
        self._release = ignored.release
        self._body = self._dry_run_body = ignored.dry_run_body
        self._shared = merge_shared_lists(context, subject, existing, self._dry_run_body, strips=strips)
        self._shared.add_to(self._dry_run_body, self._live)
        if self._release:
            self._body = ignored.body
            self._shared.add_to(self._body, self._live)
        self._exempt = ignored.exempt | self._shared.paths

    def plan(self, *, looks_for_kept: bool = True) -> ObjectPlan:
        try:
            merged = self._context.reader.dry_run_apply(
                self._subject.resource, self._dry_run_body, Guard.of(self._live)
            )
        except ApiError as error:
            if error.status == 422 or error.api_status.only_immutable or self._is_version_clash(error.api_status):
                return self._plan_after_refusal(error.api_status)
            if self._context.may_do_without(error.api_status):
                return self._plan_without_dry_run()
            raise
        return self._plan_from_dry_run(merged, looks_for_kept=looks_for_kept)

    def _plan_from_dry_run(self, merged: Json, *, looks_for_kept: bool) -> ObjectPlan:
        """Plans the usual case, in which the server has accepted the dry-run apply and returned `merged`."""
        context, body = self._context, self._dry_run_body
        try:
            merged_entries = entries_of(merged)
        except ValueError:
            merged_entries, self._strips = self._entries, False
        if not self._entries:
            # The first apply on an object with no managedFields gives all that is there to `before-first-apply`.
            self._entries = tuple(entry for entry in merged_entries if not entry.is_ours)
        kept = {entry.identity: entry.paths for entry in merged_entries}
        self.overruled = {entry.manager for entry in self._entries if entry.paths - kept.get(entry.identity, set())}

        probe = RemovalProbe(context.reader, self._subject.resource, self._live, merged, body)
        removals = probe.run(self._undeclared(), prune_orphans=context.spec.orphan_fields == "prune")
        if looks_for_kept and (kept_fields := self._kept_fields(probe, removals.final)):
            return self._plan_with_kept_fields(kept_fields)
        before, after = (content(obj, with_status="status" in body) for obj in (self._live, removals.final))
        found = list(differences(before, after, shape_from((*self._entries, *merged_entries))))
        reported = (
            *(self._field(path, manager, note) for path, (manager, note) in sorted(removals.reported.items())),
            *(self._field(path, "", _INJECTED) for path in self._injected),
            *self._shared.reported,
        )

        # What admission adds to every write, such as a timestamp, is no reason to write.
        differs = bool(removals.stripped) or any(item.after is MISSING or holds(body, item.path) for item in found)
        gained_or_lost = (our_paths(merged_entries) ^ our_paths(self._entries)) - self._exempt
        if not (differs or gained_or_lost or self._release or self._our_entry_is_outdated()):
            entry = replace(entry_for(self._desired, Action.UNCHANGED), reported=reported)
            return ObjectPlan(self._desired, entry, shared=self._shared.memories)
        entry = replace(self._configured(found, removals.stripped), reported=reported)
        if not differs:
            entry = replace(entry, drifted=False, message="only the ownership of fields changes")
        plan = self._update(entry, self._transfer(removals.taken))
        return replace(plan, only_adopts=only_adopts(self._entries, body, found, self._classifier))

    def _kept_fields(self, probe: RemovalProbe, applied: Json) -> list[Path]:
        """Returns the fields that left Git and outlive the apply, with a value that a new object would not get."""
        surviving = surviving_fields(self._dry_run_body, self._live, applied, self._entries, self._exempt)
        kept = probe.not_in_a_new_object(surviving) if surviving else surviving
        if kept is None:
            # With nothing to compare with, any of them may be a default, except for this one.
            kept = surviving & our_paths(self._entries) & {CLUSTER_IP}
        return sorted(kept)

    def _plan_with_kept_fields(self, kept: list[Path]) -> ObjectPlan:
        """Plans a recreation if that is allowed. Otherwise the rest is applied, and the entry names these fields."""
        objection = objection_to_recreating(self._context, self._subject, self._existing)
        if objection is None:
            return self._recreation(self._literal_differences(kept))
        for path in kept:
            declare(self._body, self._live, path)
            declare(self._dry_run_body, self._live, path)
        plan = self.plan(looks_for_kept=False)
        if plan.failed:
            return plan
        names = listed(self._existing.mask.path(path) for path in kept)
        reported = (*plan.entry.reported, *(self._field(path, "", _KEPT) for path in kept))
        message = shorten(f"the server keeps {names}, which left Git; {objection}")
        entry = replace(plan.entry, message=message, reported=reported, has_kept_fields=True)
        return replace(plan, entry=entry, diff_again=True)

    def _plan_without_dry_run(self) -> ObjectPlan:
        """Plans from the manifest and managedFields alone, for a role that may only read."""
        classifier, undeclared = self._classifier, self._undeclared()
        to_strip = classifier.without_possible_defaults(undeclared.strip)
        to_report = classifier.without_possible_defaults(undeclared.report)
        our_labels = {fields("metadata", "labels", label) for label in self._context.owner.labels()}
        likely = likely_differences(self._dry_run_body, self._live, classifier.shape)
        found = [item for item in likely if item.path not in our_labels]
        found += [Difference(path, value_at(self._live, path), MISSING) for path in to_strip]
        reported = tuple(self._field(path, manager) for path, manager in sorted(to_report.items()))
        entry = self._configured(found, to_strip) if found else entry_for(self._desired, Action.UNCHANGED)
        entry = replace(entry, reported=reported, unverified=True)
        plan = self._update(entry, None) if found else ObjectPlan(self._desired, entry)
        return replace(plan, warning=NO_DRY_RUN)

    def _plan_after_refusal(self, refusal: ApiStatus) -> ObjectPlan:
        """Plans an object whose dry-run apply was invalid, which can be the fault of the live object and not of Git.

        A changed immutable field may allow a recreation. Otherwise the apply may succeed once the undeclared fields in
        its way are removed, or once managedFields are at our API version. No dry-run can show that, so such a plan is
        unverified.
        """
        to_remove = dict.fromkeys(last_keys(self._live, self._dry_run_body, ours_alone(self._entries)), "")
        to_remove |= self._classifier.blamed_by(refusal.causes)
        to_remove |= self._undeclared().strip
        is_headless = is_refused_as_headless(self._dry_run_body, self._live, refusal)
        found = self._literal_differences([*to_remove, CLUSTER_IP] if is_headless else to_remove)
        if refusal.only_immutable or is_headless:
            if objection := objection_to_recreating(self._context, self._subject, self._existing):
                return self._failure(refusal, f"; {objection}")
            return self._recreation(found)
        outdated = self._is_version_clash(refusal)
        if not (outdated or (to_remove and refusal.is_invalid)):
            return self._failure(refusal)
        # If the manifest is invalid for a new object too, no removal can help.
        if (as_new := refusal_to_create(self._context, self._subject, self._live)) and as_new.is_invalid:
            return self._failure(as_new)
        stripped = {path: manager for path, manager in to_remove.items() if manager}
        entry = replace(self._configured(found, stripped), unverified=True)
        return replace(self._update(entry, self._transfer(to_remove, convert=outdated)), diff_again=True)

    @cached_property
    def _classifier(self) -> FieldClassifier:
        """It is made at first use, because `_plan_from_dry_run` may replace the entries."""
        policy = self._context.spec.field_managers
        # Once we have applied the object, our share of a field tells that it has left the chart.
        is_helms = not our_paths(self._entries) and any(entry.manager in HELM_MANAGERS for entry in self._entries)
        released = self._context.released(self._desired.id) if is_helms else None
        return FieldClassifier(self._live, self._entries, self._dry_run_body, policy, self._exempt, released)

    def _undeclared(self) -> UndeclaredFields:
        return self._classifier.classify() if self._strips else UndeclaredFields()

    def _is_version_clash(self, refusal: ApiStatus) -> bool:
        outdated = any(entry.api_version != self._desired.api_version for entry in self._entries)
        return outdated and refusal.is_version_clash

    def _our_entry_is_outdated(self) -> bool:
        """Whether our entry is at another API version. The server may then drop all entries at anyone's next write."""
        return any(entry.is_ours and entry.api_version != self._desired.api_version for entry in self._entries)

    def _literal_differences(self, removed: Iterable[Path]) -> list[Difference]:
        """Compares the body as written with the live object, for when the server cannot say what it would store."""
        declared = fieldset.leaves(content(self._dry_run_body), self._classifier.shape)
        pairs = [*declared, *((path, MISSING) for path in removed)]
        compared = (Difference(path, value_at(self._live, path), value) for path, value in pairs)
        return [item for item in compared if item.after != item.before]

    def _configured(self, found: list[Difference], stripped: Mapping[Path, str]) -> ChangeSetEntry:
        """Returns the entry that reports an update, with a hint if it restores a field that a controller wrote."""
        mask, is_drift = self._existing.mask, self._subject.has_same_manifest
        overwritten = [(item, writer) for item in found for writer in self._classifier.writers_of(item.path)]
        of_controllers = [(item, writer) for item, writer in overwritten if not self._classifier.policy(writer).yields]
        message = ""
        if of_controllers and is_drift:
            item, writer = of_controllers[0]
            is_in_list = isinstance(item.before, list) or "i:" in "".join(item.path)
            setting = "sharedLists or ignore" if is_in_list else "ignore"
            message = f"restores {mask.path(item.path)} over {writer.manager}; to leave it its say, use {setting}"
        return replace(
            entry_for(self._desired, Action.CONFIGURED, message),
            changes=tuple(mask.change(*item) for item in found),
            stripped=(*(self._field(path, manager) for path, manager in stripped.items()), *self._shared.stripped),
            drifted=is_drift,
            drifted_by=tuple(sorted({writer.manager for _, writer in overwritten})),
        )

    def _field(self, path: Path, manager: str, note: str = "") -> ForeignField:
        return self._existing.mask.foreign_field(manager, path, value_at(self._live, path), note)

    def _transfer(self, to_remove: Iterable[Path], *, convert: bool = False) -> OwnershipTransfer | None:
        """Returns the change to managedFields that must precede the apply, if any.

        It takes the fields to be removed and releases the ignored ones. `convert` relabels all entries with our API
        version.
        """
        taken = self._classifier.paths_to_take(to_remove)
        if not (taken or self._release or convert):
            return None
        version = self._desired.api_version
        before = managed_fields.at_version(self._entries, version) if convert else self._entries
        after = managed_fields.reassign(before, version, take=taken, release=self._release)
        return OwnershipTransfer(before, after, taken)

    def _update(self, entry: ChangeSetEntry, transfer: OwnershipTransfer | None) -> ObjectPlan:
        owned = our_paths(self._entries) | (transfer.taken if transfer else frozenset())
        dropped = (path for path in owned if not holds(self._body, path))
        diff_again = (
            # Paths recorded at another version may mean nothing at ours until the apply has converted our entry.
            self._our_entry_is_outdated()
            # A list item that is new in Git is applied with its ignored paths, which must then be released.
            or any(any(locate(self._body, pointer)) for pointer in self._desired.pointers(self._context.spec.ignore))
            # A shared list that has become empty is sent empty once, and then left out.
            or not all(self._shared.values.values())
            # In a custom resource, the server turns a map that loses its last key into null.
            or any(value_at(self._body, path[:-1]) in ({}, []) for path in dropped)
        )
        plan = ObjectPlan(self._desired, entry, Write.UPDATE, self._body, transfer=transfer)
        return replace(plan, shared=self._shared.memories, diff_again=diff_again)

    def _recreation(self, found: list[Difference]) -> ObjectPlan:
        """Plans a deletion and a creation.

        Ignored paths start again from Git. Other writers' shared items and an autoscaler's count carry over.
        """
        entry = replace(self._configured(found, {}), action=Action.RECREATED)
        body = self._desired.body()
        remove_placeholders(body)
        self.legacy.add_to(body)
        self._shared.add_to(body, self._live)
        if self._subject.scaled and holds(self._live, _REPLICAS_FIELD):
            body.setdefault("spec", {})["replicas"] = value_at(self._live, _REPLICAS_FIELD)
        shared, must_release = self._shared.memories, bool(self._exempt)
        return ObjectPlan(self._desired, entry, Write.RECREATE, body, shared=shared, diff_again=must_release)

    def _failure(self, refusal: ApiStatus, advice: str = "") -> ObjectPlan:
        return failure(self._desired, self._existing.mask.message(refusal.message) + advice, api_status=refusal)
