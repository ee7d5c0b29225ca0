"""Plans an object that exists."""

import copy
from collections.abc import Iterable
from dataclasses import replace

from gitopsd.core.fields import fieldset
from gitopsd.core.fields.diff import Difference, content, differences
from gitopsd.core.fields.fieldset import MISSING, FieldSet, Path, fields, holds, value_at
from gitopsd.core.fields.managed_fields import (
    UNREADABLE,
    Entries,
    at_version,
    entries_of,
    our_paths,
    ours_alone,
    reassign,
)
from gitopsd.core.fields.markers import Markers, markers_set_by_others
from gitopsd.core.fields.ownership.emptying import last_keys
from gitopsd.core.fields.ownership.ignoring import REPLICAS, Ignored, ignore_paths, remove_placeholders
from gitopsd.core.fields.ownership.spots import pointers_for
from gitopsd.core.fields.ownership.survey import Survey, Surveyor
from gitopsd.core.health.status import Health
from gitopsd.core.inventory.prune import terminating
from gitopsd.core.objects.api_status import ApiStatus
from gitopsd.core.objects.identity import Json
from gitopsd.core.plan.live_object import LiveObject, controller_of, summarize
from gitopsd.core.plan.object_plan import ObjectPlan, Takeover, Write, entry_for, failure
from gitopsd.core.status import Action, ChangeSetEntry, ForeignField
from gitopsd.core.syntax.pointer import locate
from gitopsd.kube.client import Guard
from gitopsd.kube.errors import ApiError
from gitopsd.ssa.diff.context import DiffContext, DiffSubject
from gitopsd.ssa.diff.foreign import Prober
from gitopsd.ssa.diff.offline import NO_DRY_RUN, likely_differences, surely_foreign
from gitopsd.ssa.diff.recreation import objection_to_recreating, refusal_of_a_new_one
from gitopsd.ssa.diff.shared import share
from gitopsd.ssa.diff.takeover import legacy_of, only_adopts, unless_contested

_REPLICAS_FIELD = fields("spec", "replicas")
_INJECTED = "the earlier deployer injected it, so it stays"


def plan_existing(context: DiffContext, subject: DiffSubject, live: Json) -> ObjectPlan:
    """Raises ApiError, with 409 if the object changed meanwhile."""
    desired, summary = subject.desired, summarize(live, context.digest)
    try:
        entries, unreadable = entries_of(live), ""
    except ValueError as problem:
        entries, unreadable = (), f"nothing is stripped, as its managedFields cannot be read: {problem}"
    markers = markers_in_force(desired.markers, live, entries)
    if markers.hands_off or markers.create_only:
        why = (
            "a marker says to leave it alone"
            if markers.hands_off
            else "it exists, and ssa: IfNotPresent leaves it alone"
        )
        return ObjectPlan(desired, entry_for(desired, Action.SKIPPED, why), live=summary)
    if objection := _objection_to_adopting(context, subject, live, summary):
        return replace(failure(desired, objection), live=summary)
    if summary.health is Health.TERMINATING:
        message = f"{terminating(summary.finalizers)}; it is created again once it is gone"
        return ObjectPlan(desired, entry_for(desired, Action.SKIPPED), live=summary).left_undone(message, drifted=True)
    comparison = _Comparison(context, subject, live, entries, markers, strips=not unreadable and not markers.merge)
    plan = replace(comparison.plan(), live=summary)
    plan = unless_contested(context, subject, plan, entries, comparison.legacy, comparison.overwritten)
    entry = plan.entry
    if unreadable and not plan.failed:
        # As a finding it is stored, so the passes that skip this object still warn.
        entry = replace(
            entry, message=unreadable, reported=(*entry.reported, ForeignField("", UNREADABLE, note=unreadable))
        )
    return replace(plan, entry=entry, resource_version=live["metadata"]["resourceVersion"])


def markers_in_force(in_git: Markers, live: Json, entries: Entries) -> Markers:
    return in_git | markers_set_by_others(live, entries)


def _objection_to_adopting(context: DiffContext, subject: DiffSubject, live: Json, summary: LiveObject) -> str | None:
    if context.owner.owns(summary.owner) and summary.applied_by_us:
        return None
    in_git = controller_of(subject.desired.body())
    was_ours = subject.record is not None and subject.record.uid == summary.uid
    if summary.controller and not was_ours and (in_git or {}).get("uid") != (controller_of(live) or {}).get("uid"):
        return f"it is controlled by {summary.controller}, so it is not adopted"
    if summary.owner is None or context.owner.owns(summary.owner):
        return None
    return context.objection_to_adopting(subject.desired.id, summary.owner)


def ignore(context: DiffContext, subject: DiffSubject, live: Json, entries: Entries) -> Ignored:
    desired, manifest = subject.desired, subject.desired.body()
    legacy_of(context, subject, manifest, live, entries).work_into(manifest)
    pointers = remove_placeholders(manifest) + pointers_for(context.spec.ignore, desired.id, desired.api_version)
    drops_replicas = _REPLICAS_FIELD in our_paths(entries) and not holds(manifest, _REPLICAS_FIELD)
    if subject.scaled or (drops_replicas and context.scaled_by_another_app(desired.id)):
        pointers.append(REPLICAS)
    return ignore_paths(manifest, live, entries, pointers)


class _Comparison:
    def __init__(
        self,
        context: DiffContext,
        subject: DiffSubject,
        live: Json,
        entries: Entries,
        markers: Markers,
        *,
        strips: bool,
    ) -> None:
        self._context, self._subject, self._desired = context, subject, subject.desired
        self._live, self._entries, self._markers, self._strips = live, entries, markers, strips
        self._mask = subject.mask(context, live)
        self.legacy = legacy_of(context, subject, manifest := subject.desired.body(), live, entries)
        self._injected = self.legacy.work_into(manifest)
        self.overwritten: set[str] = set()
        """The managers that would lose a field to our apply."""
        ignored = ignore(context, subject, live, entries)
        self._release, self._preview = ignored.release, ignored.preview
        self._body = copy.deepcopy(ignored.body) if ignored.release else self._preview
        bodies = [self._preview, self._body] if ignored.release else [self._preview]
        self._sharing = share(context, subject, live, entries, bodies, self._mask, strips=strips)
        self._shielded = ignored.shielded | self._sharing.paths

    def plan(self) -> ObjectPlan:
        reader, resource = self._context.reader, self._subject.resource
        try:
            merged = reader.dry_run_apply(resource, self._preview, Guard.of(self._live))
        except ApiError as error:
            if error.status == 422 or self._is_version_clash(error.api_status):
                return self._despite(error.api_status)
            if self._context.may_guess(error.api_status):
                return self._unaided()
            raise
        try:
            merged_entries = entries_of(merged)
        except ValueError:
            merged_entries, self._strips = self._entries, False
        if not self._entries:
            # The first apply on an object with no managedFields gives all that is there to `before-first-apply`.
            self._entries = tuple(entry for entry in merged_entries if not entry.is_ours)
        kept = {entry.identity: entry.paths for entry in merged_entries}
        self.overwritten = {entry.manager for entry in self._entries if entry.paths - kept.get(entry.identity, set())}
        surveyor = self._surveyor()
        prober = Prober(reader, resource, self._live, merged, self._preview)
        survey = surveyor.survey() if self._strips else Survey()
        foreign = prober.sort_out(survey, prune_orphans=self._context.spec.orphan_fields == "prune")
        shape = fieldset.shape_of(*(entry.paths for entry in (*self._entries, *merged_entries)))
        with_status = "status" in self._preview
        before, after = content(self._live, with_status=with_status), content(foreign.final, with_status=with_status)
        found = list(differences(before, after, shape))
        reported = [self._field(path, *finding) for path, finding in sorted(foreign.reported.items())]
        reported += [self._field(path, "", _INJECTED) for path in self._injected]
        change = replace(entry_for(self._desired, Action.UNCHANGED), reported=(*reported, *self._sharing.reported))
        # What admission adds to every write, such as a timestamp, is no reason to write.
        differs = foreign.stripped or any(item.after is MISSING or holds(self._preview, item.path) for item in found)
        claims = (our_paths(merged_entries) ^ our_paths(self._entries)) - self._shielded
        if not (differs or claims or self._release or self._converts()):
            return ObjectPlan(self._desired, change, shared=self._sharing.memories)
        change = self._changed(change, surveyor, found, foreign.stripped.items())
        if not differs:
            change = replace(change, drifted=False, message="only the ownership of fields changes")
        plan = self._update(change, self._takeover(surveyor.takeover(foreign.taken)))
        return replace(plan, only_adopts=only_adopts(self._entries, self._preview, found, surveyor))

    def _unaided(self) -> ObjectPlan:
        """For a role that may only read."""
        surveyor = self._surveyor()
        survey = surveyor.survey() if self._strips else Survey()
        going, staying = (surely_foreign(dict(found), surveyor) for found in (survey.strip, survey.report))
        ours = {fields("metadata", "labels", label) for label in self._context.owner.labels()}
        found = [item for item in likely_differences(self._preview, self._live, surveyor) if item.path not in ours]
        reported = tuple(self._field(*item) for item in sorted(staying.items()))
        entry = replace(entry_for(self._desired, Action.UNCHANGED), reported=reported, unverified=True)
        if not (found or going):
            return ObjectPlan(self._desired, entry, warning=NO_DRY_RUN)
        found += [Difference(path, value_at(self._live, path), MISSING) for path in going]
        return replace(self._update(self._changed(entry, surveyor, found, going.items()), None), warning=NO_DRY_RUN)

    def _despite(self, api_status: ApiStatus) -> ObjectPlan:
        """The merged object is invalid. That can be the fault of what is live, rather than of Git."""
        context, subject = self._context, self._subject
        surveyor = self._surveyor()
        going = dict(surveyor.survey().strip) if self._strips else {}
        emptying = last_keys(self._live, self._preview, ours_alone(self._entries))
        roots = dict.fromkeys(emptying, "") | surveyor.leftovers(api_status.causes) | going
        outdated = self._is_version_clash(api_status)
        entry = self._changed(entry_for(self._desired, Action.CONFIGURED), surveyor, self._guessed(surveyor, roots), ())
        if api_status.only_immutable:
            if objection := objection_to_recreating(context, subject, self._live, self._markers):
                return self._failure(api_status, f"; {objection}")
            return self._recreation(replace(entry, action=Action.RECREATED))
        if not (outdated or (roots and api_status.is_invalid)):
            return self._failure(api_status)
        if (as_new := refusal_of_a_new_one(context, subject, self._live)) and as_new.is_invalid:
            return self._failure(as_new)
        entry = self._changed(
            entry, surveyor, self._guessed(surveyor, roots), [item for item in roots.items() if item[1]]
        )
        takeover = self._takeover(surveyor.takeover(roots), convert=outdated)
        return replace(self._update(replace(entry, unverified=True), takeover), look_again=True)

    def _is_version_clash(self, api_status: ApiStatus) -> bool:
        outdated = any(entry.api_version != self._desired.api_version for entry in self._entries)
        return outdated and api_status.is_version_clash

    def _surveyor(self) -> Surveyor:
        return Surveyor(self._live, self._entries, self._preview, self._context.spec.field_managers, self._shielded)

    def _recreation(self, entry: ChangeSetEntry) -> ObjectPlan:
        """Ignored paths start again from Git. Other writers' shared items and an autoscaler's count carry over."""
        remove_placeholders(body := self._desired.body())
        self.legacy.work_into(body)
        self._sharing.work_into(body, self._live)
        if self._subject.scaled and holds(self._live, _REPLICAS_FIELD):
            body.setdefault("spec", {})["replicas"] = value_at(self._live, _REPLICAS_FIELD)
        shared, lets_go = self._sharing.memories, bool(self._shielded)
        return ObjectPlan(self._desired, entry, Write.RECREATE, body, shared=shared, look_again=lets_go)

    def _guessed(self, surveyor: Surveyor, removed: Iterable[Path]) -> list[Difference]:
        """The manifest against the live object, for when the server cannot say what it would make of them."""
        declared = fieldset.leaves(content(self._preview), surveyor.shape)
        pairs = [*declared, *((path, MISSING) for path in removed)]
        return [
            Difference(path, value_at(self._live, path), new)
            for path, new in pairs
            if new != value_at(self._live, path)
        ]

    def _changed(
        self, entry: ChangeSetEntry, surveyor: Surveyor, found: list[Difference], stripped: Iterable[tuple[Path, str]]
    ) -> ChangeSetEntry:
        record = self._subject.record
        strips = (*(self._field(path, manager) for path, manager in stripped), *self._sharing.stripped)
        overwritten = [(item, writer) for item in found for writer in surveyor.writers_of(item.path)]
        same_manifest = record is not None and record.manifest == self._desired.digest
        rivals = [(item, writer) for item, writer in overwritten if not surveyor.policy(writer).yields]
        message = ""
        if rivals and same_manifest:
            item, writer = rivals[0]
            setting = (
                "sharedLists or ignore" if isinstance(item.before, list) or "i:" in "".join(item.path) else "ignore"
            )
            message = f"restores {self._mask.path(item.path)} over {writer.manager}; to leave it its say, use {setting}"
        return replace(
            entry,
            action=Action.CONFIGURED,
            message=message,
            changes=tuple(self._mask.change(*item) for item in found),
            stripped=strips,
            drifted=same_manifest,
            drifted_by=tuple(sorted({writer.manager for _, writer in overwritten})),
        )

    def _field(self, path: Path, manager: str, note: str = "") -> ForeignField:
        return ForeignField(
            manager, self._mask.path(path), self._mask.live_value(path, value_at(self._live, path)), note
        )

    def _takeover(self, taken: FieldSet, *, convert: bool = False) -> Takeover | None:
        if not (taken or self._release or convert):
            return None
        version = self._desired.api_version
        before = at_version(self._entries, version) if convert else self._entries
        return Takeover(before, reassign(before, version, take=taken, release=self._release), taken)

    def _converts(self) -> bool:
        """Entries left at an old version can make the server drop all of them at anyone's next write."""
        return any(entry.is_ours and entry.api_version != self._desired.api_version for entry in self._entries)

    def _update(self, entry: ChangeSetEntry, takeover: Takeover | None) -> ObjectPlan:
        shared, again = self._sharing.memories, self._leaves_work(takeover.taken if takeover else frozenset())
        return ObjectPlan(
            self._desired, entry, Write.UPDATE, self._body, takeover=takeover, shared=shared, look_again=again
        )

    def _leaves_work(self, taken: FieldSet) -> bool:
        pointers = pointers_for(self._context.spec.ignore, self._desired.id, self._desired.api_version)
        dropped = (path for path in taken | our_paths(self._entries) if not holds(self._body, path))
        return (
            # Paths recorded at another version may mean nothing at ours until the apply has converted our entry.
            self._converts()
            # A list item that is new in Git brings its ignored paths along.
            or any(any(locate(self._body, pointer)) for pointer in pointers)
            # A shared list is sent empty once, and then let go of.
            or not all(self._sharing.values.values())
            # In a custom resource, the server turns a map that loses its last key into null.
            or any(value_at(self._body, path[:-1]) in ({}, []) for path in dropped)
        )

    def _failure(self, api_status: ApiStatus, advice: str = "") -> ObjectPlan:
        return failure(self._desired, self._mask.message(api_status.message) + advice, api_status=api_status)
