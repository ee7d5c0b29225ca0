"""Explains each field of a live object: who wrote it, and what a reconcile does with it.

This is what `gitopsd owners` and the page's view of an object show.
"""

from collections.abc import Iterable, Iterator

from gitopsd.core.fields import fieldset
from gitopsd.core.fields.diff import content
from gitopsd.core.fields.fieldset import MISSING, Path, holds, prefixes, value_at
from gitopsd.core.fields.managed_fields import Entries, entries_of, our_paths, owners_by_path, shape_from
from gitopsd.core.fields.ownership.path_rules import find_matches
from gitopsd.core.fields.ownership.undeclared import FieldClassifier
from gitopsd.core.masking import Mask
from gitopsd.core.objects.identity import Json
from gitopsd.core.status import ChangeSetEntry, FieldOwner, FieldVerdict
from gitopsd.ssa.diff.context import DiffContext, DiffSubject, Existing
from gitopsd.ssa.diff.update import plan_update, without_ignored

_IDENTITY = (fieldset.fields("metadata", "name"), fieldset.fields("metadata", "namespace"))


_Judged = dict[Path, tuple[str, str]]
"""The verdict for each field, with the reason for it."""
_MISSING = ("missing", "Git declares it, and the live object lacks it")


def explain_unjudged(live: Json, mask: Mask, verdict: str, why: str) -> tuple[FieldVerdict, ...]:
    """Gives every field the same verdict, for an object that cannot be planned, such as one that no App manages."""
    entries = entries_of(live)
    return tuple(_verdicts(live, {}, entries, mask, dict.fromkeys(_leaves(live, entries), (verdict, why))))


def explain_absent(declared: Json, mask: Mask) -> tuple[FieldVerdict, ...]:
    """Lists every declared field as missing, for an object that does not exist."""
    paths = (path for path, _ in fieldset.leaves(content(declared), None) if path not in _IDENTITY)
    return tuple(_verdicts({}, declared, (), mask, dict.fromkeys(paths, _MISSING)))


def explain(
    context: DiffContext, subject: DiffSubject, live: Json, *, with_missing: bool = False
) -> tuple[tuple[FieldVerdict, ...], ChangeSetEntry]:
    """Returns a verdict for each live field, and the entry that a sync would report for the object.

    The verdicts come from the real plan, so they cannot disagree with a sync. `with_missing` adds the fields that Git
    declares and the object lacks. Raises ApiError, or ValueError if managedFields cannot be read.
    """
    existing = subject.existing(context, live, entries_of(live))
    entry = plan_update(context, subject, live).entry
    judge = _Judge(context, subject, existing, entry)
    judged = {path: judge(path) for path in _leaves(live, existing.entries)}
    if with_missing and (missing := judge.missing(live)):
        # An empty map gives way to the fields that it should hold.
        parents = {part for path in missing for part in prefixes(path)}
        present = [path for path in judged if path not in parents]
        judged = {path: judged.get(path, _MISSING) for path in _grouped([*present, *missing])}
    return tuple(_verdicts(live, judge.declared, existing.entries, existing.mask, judged)), entry


def _leaves(live: Json, entries: Entries) -> list[Path]:
    return [path for path, _ in fieldset.leaves(content(live), shape_from(entries)) if path not in _IDENTITY]


def _grouped(paths: Iterable[Path]) -> list[Path]:
    """Orders the paths so that those with the same parents stand together, in the order of first appearance."""
    rank: dict[Path, int] = {}
    return sorted(paths, key=lambda path: [rank.setdefault(part, len(rank)) for part in prefixes(path)])


def _verdicts(live: Json, declared: Json, entries: Entries, mask: Mask, judged: _Judged) -> Iterator[FieldVerdict]:
    owners = owners_by_path(entries)
    for path, (verdict, why) in judged.items():
        value, wanted = value_at(live, path), value_at(declared, path)
        shown = mask.value(path, value) if value == wanted else mask.live_value(path, value)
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
    """Returns the path's last step as it may be shown.

    The key of a list item that Git lacks may be a secret of an earlier build, so the item then goes by its position.
    """
    if mask.was_sensitive and fieldset.is_item(path) and not holds(declared, path):
        return f"i:{fieldset.key_in(value_at(live, path[:-1]), path[-1])}"
    return path[-1]


class _Judge:
    """Derives the verdict for a field from the object's planned entry, and from the rules that led to it."""

    def __init__(self, context: DiffContext, subject: DiffSubject, existing: Existing, entry: ChangeSetEntry) -> None:
        live, spec = existing.live, context.spec
        ignored = without_ignored(context, subject, existing)
        self.declared, self._exempt = ignored.dry_run_body, ignored.exempt
        self._markers, self._mask = existing.markers, existing.mask
        self._classifier = FieldClassifier(live, existing.entries, self.declared, spec.field_managers, frozenset())
        shared = find_matches(live, live, subject.desired.pointers(spec.shared_lists), self._classifier.shape)
        self._shared = {match.path for match in shared}
        by_rule = find_matches(live, live, subject.desired.pointers(spec.ignore), self._classifier.shape)
        self._by_rule = {match.atomic_root or match.path for match in by_rule}
        self._entry = entry
        self._ours = our_paths(existing.entries)

    def missing(self, live: Json) -> list[Path]:
        """Returns the declared fields that the plan would add. That excludes what the server drops, such as `[]`."""
        declared = (path for path, _ in fieldset.leaves(content(self.declared), self._classifier.shape))
        return [path for path in declared if not holds(live, path) and self._changes(path)]

    def _changes(self, path: Path) -> bool:
        """Whether the plan changes this field, something above it or something inside it."""
        spelt, own = {self._mask.path(part) for part in prefixes(path)}, self._mask.path(path)
        return any(item.path in spelt or item.path.startswith((f"{own}[", f"{own}.")) for item in self._entry.changes)

    def __call__(self, path: Path) -> tuple[str, str]:
        spelt = {self._mask.path(part) for part in prefixes(path)}
        reasons = "; ".join(self._classifier.policy(owner).why for owner in self._classifier.other_owners(path))
        if self._markers.hands_off or self._markers.create_only:
            return "keep", "a marker says to leave this object alone"
        if any(part in self._shared for part in prefixes(path)):
            return "share", "it is under sharedLists: Git's items and other writers' coexist"
        if any(part in self._exempt for part in prefixes(path)):
            if any(part in self._by_rule for part in prefixes(path)):
                return "ignore", "it is under ignore"
            return "ignore", "an autoscaler sets it" if path[-1] == "f:replicas" else "a controller fills it in"
        if any(found.path in spelt for found in self._entry.stripped):
            return "strip", f"Git does not declare it, and {reasons or 'no manager owns it'}"
        changes = self._changes(path)
        if holds(self.declared, path):
            return ("restore", "Git declares another value") if changes else ("git", "Git declares it")
        if found := next((found for found in self._entry.reported if found.path in spelt), None):
            return "report", found.note or reasons
        if changes:
            if any(part in self._ours for part in fieldset.lacking(self.declared, path)):
                return "strip", "it left Git"
            return "strip", "Git does not declare it, and it goes when the rest is as Git has it"
        if why := self._classifier.why_exempt(path):
            return "keep", why
        if self._markers.merge:
            return "keep", "ssa: Merge strips nothing"
        return ("keep", reasons) if reasons else ("default", "the server or admission set it")
