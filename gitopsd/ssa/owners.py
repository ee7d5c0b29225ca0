"""Explains each live field: who wrote it, and what the policy does with it."""

from collections.abc import Iterable, Iterator
from typing import Any

from gitopsd.core.fields import fieldset
from gitopsd.core.fields.diff import content
from gitopsd.core.fields.fieldset import MISSING, Path, holds, prefixes, value_at
from gitopsd.core.fields.managed_fields import Entries, entries_of, our_paths, owners_by_path
from gitopsd.core.fields.markers import Markers
from gitopsd.core.fields.ownership.ignoring import Ignored
from gitopsd.core.fields.ownership.spots import pointers_for, spots
from gitopsd.core.fields.ownership.survey import Surveyor
from gitopsd.core.masking import Mask
from gitopsd.core.objects.identity import Json
from gitopsd.core.spec.app import FieldManagers
from gitopsd.core.status import ChangeSetEntry, FieldOwner, FieldVerdict
from gitopsd.ssa.diff.context import DiffContext, DiffSubject
from gitopsd.ssa.diff.object import plan_discreetly
from gitopsd.ssa.diff.shared import shared_pointers
from gitopsd.ssa.diff.update import ignore, markers_in_force

_IDENTITY = (fieldset.fields("metadata", "name"), fieldset.fields("metadata", "namespace"))


_Judged = dict[Path, tuple[str, str]]
_MISSING = ("missing", "Git declares it, and the live object lacks it")


def explain_unjudged(live: Json, mask: Mask, verdict: str, why: str) -> tuple[FieldVerdict, ...]:
    entries = entries_of(live)
    return tuple(_verdicts(live, {}, entries, mask, dict.fromkeys(_leaves(live, entries), (verdict, why))))


def explain_absent(declared: Json, mask: Mask) -> tuple[FieldVerdict, ...]:
    paths = (path for path, _ in fieldset.leaves(content(declared), None) if path not in _IDENTITY)
    return tuple(_verdicts({}, declared, (), mask, dict.fromkeys(paths, _MISSING)))


def explain(
    context: DiffContext, subject: DiffSubject, live: Json, *, with_missing: bool = False
) -> tuple[tuple[FieldVerdict, ...], ChangeSetEntry]:
    """The verdicts come from the real plan, so they cannot disagree with a sync. Raises ValueError, ApiError."""
    entries, mask = entries_of(live), subject.mask(context, live)
    entry = plan_discreetly(context, subject, live).entry
    judge = _Judge(context, subject, live, entries, entry, mask)
    judged = {path: judge(path) for path in _leaves(live, entries)}
    if with_missing and (missing := judge.missing(live)):
        # An empty map gives way to the fields that it should hold.
        parents = {part for path in missing for part in prefixes(path)}
        judged = {
            path: judged.get(path, _MISSING) for path in _grouped([*(p for p in judged if p not in parents), *missing])
        }
    return tuple(_verdicts(live, judge.declared, entries, mask, judged)), entry


def _leaves(live: Json, entries: Entries) -> list[Path]:
    shape = fieldset.shape_of(*(entry.paths for entry in entries))
    return [path for path, _ in fieldset.leaves(content(live), shape) if path not in _IDENTITY]


def _grouped(paths: Iterable[Path]) -> list[Path]:
    """Each comes to stand with those that share its parents."""
    rank: dict[Path, int] = {}
    return sorted(paths, key=lambda path: [rank.setdefault(part, len(rank)) for part in prefixes(path)])


def _verdicts(live: Json, declared: Json, entries: Entries, mask: Mask, judged: _Judged) -> Iterator[FieldVerdict]:
    owners = owners_by_path(entries)
    for path, (verdict, why) in judged.items():
        value, wanted = value_at(live, path), value_at(declared, path)
        shown: Any = mask.value(path, value) if value == wanted else mask.live_value(path, value)
        is_wanted = wanted is not MISSING and verdict in ("restore", "missing")
        yield FieldVerdict(
            tuple(mask.path((_step(part, live, declared, mask),)) for part in prefixes(path)),
            shown,
            tuple(FieldOwner(one.manager, one.operation, one.time, one.subresource) for one in owners.get(path, ())),
            verdict,
            why,
            tuple(mask.key(step[2:]) if step.startswith("f:") else None for step in path),
            mask.value(path, wanted) if is_wanted else None,
        )


def _step(path: Path, live: Json, declared: Json, mask: Mask) -> str:
    """A list item that Git lacks may be named by a secret of an earlier build, and then goes by its position."""
    if mask.was_sensitive and fieldset.is_item(path) and not holds(declared, path):
        return f"i:{fieldset.key_in(value_at(live, path[:-1]), path[-1])}"
    return path[-1]


class _Judge:
    def __init__(
        self,
        context: DiffContext,
        subject: DiffSubject,
        live: Json,
        entries: Entries,
        entry: ChangeSetEntry,
        mask: Mask,
    ) -> None:
        policy: FieldManagers = context.spec.field_managers
        self._ignored: Ignored = ignore(context, subject, live, entries)
        self._markers: Markers = markers_in_force(subject.desired.markers, live, entries)
        self._surveyor = Surveyor(live, entries, self._ignored.preview, policy, frozenset())
        pointers = shared_pointers(context, subject.desired)
        self._shared = {spot.path for pointer in pointers for spot in spots(live, live, pointer, self._surveyor.shape)}
        rules = pointers_for(context.spec.ignore, subject.desired.id, subject.desired.api_version)
        found = (spot for pointer in rules for spot in spots(live, live, pointer, self._surveyor.shape))
        self._by_rule = {spot.atomic_root or spot.path for spot in found}
        self._row, self._mask = entry, mask
        self._changed = [change.path for change in entry.changes]
        self._ours, self.declared = our_paths(entries), self._ignored.preview

    def missing(self, live: Json) -> list[Path]:
        """Not what the server would drop anyway, such as an empty list."""
        declared = (path for path, _ in fieldset.leaves(content(self.declared), self._surveyor.shape))
        return [path for path in declared if not holds(live, path) and self._changes(path)]

    def _changes(self, path: Path) -> bool:
        spelt, own = {self._mask.path(part) for part in prefixes(path)}, self._mask.path(path)
        return any(changed in spelt or changed.startswith((f"{own}[", f"{own}.")) for changed in self._changed)

    def __call__(self, path: Path) -> tuple[str, str]:
        spelt = {self._mask.path(part) for part in prefixes(path)}
        reasons = "; ".join(self._surveyor.policy(owner).why for owner in self._surveyor.others(path))
        if self._markers.hands_off or self._markers.create_only:
            return "keep", "a marker says to leave this object alone"
        if any(part in self._shared for part in prefixes(path)):
            return "share", "it is under sharedLists: Git's items and other writers' coexist"
        if any(part in self._ignored.shielded for part in prefixes(path)):
            if any(part in self._by_rule for part in prefixes(path)):
                return "ignore", "it is under ignore"
            return "ignore", "an autoscaler sets it" if path[-1] == "f:replicas" else "a controller fills it in"
        if any(found.path in spelt for found in self._row.stripped):
            return "strip", f"Git does not declare it, and {reasons or 'no manager owns it'}"
        changes = self._changes(path)
        if holds(self._ignored.preview, path):
            return ("restore", "Git declares another value") if changes else ("git", "Git declares it")
        if found := next((found for found in self._row.reported if found.path in spelt), None):
            return "report", found.note or reasons
        if changes:
            gone = (part for part in prefixes(path) if not holds(self.declared, part))
            if any(part in self._ours for part in gone):
                return "strip", "it left Git"
            return "strip", "Git does not declare it, and it goes when the rest is as Git has it"
        if why := self._surveyor.why_kept(path):
            return "keep", why
        if self._markers.merge:
            return "keep", "ssa: Merge strips nothing"
        return ("keep", reasons) if reasons else ("default", "the server or admission set it")
