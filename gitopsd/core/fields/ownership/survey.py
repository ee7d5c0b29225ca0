"""Sorts the live fields that Git does not declare: which go, which are reported, and which nobody owns."""

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field

from gitopsd.core.fields import fieldset
from gitopsd.core.fields.diff import content
from gitopsd.core.fields.fieldset import FieldSet, Path, holds, is_item, prefixes, value_at, within
from gitopsd.core.fields.managed_fields import Entries, ManagedFieldsEntry, our_paths, owners_by_path
from gitopsd.core.fields.ownership.legacy import TRACKING_MARKS
from gitopsd.core.fields.ownership.managers import ManagerPolicy, Treatment, is_deployer, policy_for
from gitopsd.core.fields.ownership.untouchable import Untouchable
from gitopsd.core.objects.api_status import StatusCause
from gitopsd.core.objects.identity import Json
from gitopsd.core.spec.app import FieldManagers

# Unrelated writers keep their own keys in these maps, so one key leaving Git says nothing about its neighbours.
_OPEN_MAPS = frozenset(fieldset.fields("metadata", "labels", "annotations", "data", "binaryData"))
# The server defaults it from the image's tag once, and does not revisit it when the tag changes.
_DEFAULTED_ONCE = frozenset(fieldset.fields("imagePullPolicy"))


@dataclass(frozen=True)
class Survey:
    strip: Mapping[Path, str] = field(default_factory=dict)
    """Path to manager, for the outermost value of each thing that goes. It is "" for a default that must go along."""
    report: Mapping[Path, str] = field(default_factory=dict)
    unowned: FieldSet = frozenset()
    """Mostly server defaults. Only the server can tell the orphans among them."""


class Surveyor:
    def __init__(self, live: Json, entries: Entries, body: Json, policy: FieldManagers, shielded: FieldSet) -> None:
        self._live, self._body, self._shielded = live, body, shielded
        self._ours = our_paths(entries)
        self._owners = owners_by_path(entry for entry in entries if not entry.is_ours)
        self._stances = {entry.identity: policy_for(entry, policy) for entry in entries}
        self._untouchable = Untouchable(live)
        deployers = (entry for entry in entries if is_deployer(entry, policy))
        self._marks = {path for entry in deployers for path in entry.paths & TRACKING_MARKS} - self._ours
        self.shape = fieldset.shape_of(self._ours, self._owners)

    def policy(self, entry: ManagedFieldsEntry) -> ManagerPolicy:
        return self._stances[entry.identity]

    def others(self, path: Path) -> list[ManagedFieldsEntry]:
        return self._owners.get(path, [])

    def why_kept(self, path: Path) -> str | None:
        if any(within(path, shield) or within(shield, path) for shield in self._shielded):
            return "it is ignored or shared"
        if path in self._marks:
            return "the earlier deployer knows its objects by it"
        return self._untouchable.why(path)

    def undeclared_leaves(self) -> list[Path]:
        found = fieldset.leaves(content(self._live), self.shape)
        return [path for path, _ in found if not holds(self._body, path)]

    def survey(self) -> Survey:
        undeclared = self.undeclared_leaves()
        leaving = self._leaving()
        strip: dict[Path, str] = {}
        report: dict[Path, str] = {}
        unowned, staying = set(), set()
        for path in undeclared:
            owners = self.others(path)
            item = self._foreign_item(path)
            if self.why_kept(path) and not (item and path[-1] == "f:nodePort"):
                staying.add(path)
            elif not owners:
                if path not in self._ours:
                    unowned.add(path)
            elif all(self._gives_up(owner, path, leaving) for owner in owners):
                strip[path] = owners[0].manager
            else:
                staying.add(path)
                if path not in self._ours and all(
                    self.policy(owner).treatment is not Treatment.KEEP for owner in owners
                ):
                    report[path] = owners[0].manager
        # Half of a list item is of no use to anyone: one that somebody else still has a part in stays whole.
        shared_items = {part for path in staying for part in prefixes(path) if is_item(part)} - self._ours
        for path in [path for path, manager in strip.items() if self._item_made_by(manager, path) in shared_items]:
            report[path] = strip.pop(path)
        unowned = {path for path in unowned if path[-1] not in _DEFAULTED_ONCE and not self._foreign_item(path)} | {
            path for path in unowned if is_item(path) and path == self._foreign_item(path)
        }
        return Survey(self._whole_items(self._with_aliases(strip)), self._whole_items(report), frozenset(unowned))

    def _item_made_by(self, manager: str, path: Path) -> Path | None:
        """The outermost list item on this path that the manager added, rather than edited."""
        items = (part for part in prefixes(path) if is_item(part) and not holds(self._body, part))
        return next((item for item in items if any(owner.manager == manager for owner in self.others(item))), None)

    def _foreign_item(self, path: Path) -> Path | None:
        """The outermost list item on this path that Git lacks."""
        return next((part for part in prefixes(path) if is_item(part) and not holds(self._body, part)), None)

    def _leaving(self) -> dict[Path, set[str]]:
        """What Git has just dropped, with the managers that had a share in it."""
        leaving: dict[Path, set[str]] = {}
        for path in self._ours:
            if self.others(path) and not holds(self._body, path):
                gone = (part for part in prefixes(path) if not holds(self._body, part))
                root = next((part for part in gone if part[-1] not in _OPEN_MAPS), None)
                if root is not None:
                    leaving.setdefault(root, set()).update(owner.manager for owner in self.others(path))
        return leaving

    def _gives_up(self, owner: ManagedFieldsEntry, path: Path, leaving: Mapping[Path, set[str]]) -> bool:
        policy = self.policy(owner)
        if policy.treatment is Treatment.STRIP:
            return True
        return policy.yields and any(owner.manager in leaving.get(part, ()) for part in prefixes(path))

    def _with_aliases(self, strip: dict[Path, str]) -> dict[Path, str]:
        """A pod's `serviceAccount` mirrors `serviceAccountName`, and would bring it back."""
        going = (*strip, *(path for path in self._ours if not self.others(path) and not holds(self._body, path)))
        pods = (path[:-1] for path in going if path[-1] == "f:serviceAccountName")
        aliases = ((*pod, name) for pod in pods for name in fieldset.fields("serviceAccount", "serviceAccountName"))
        extra = {path: "" for path in aliases if holds(self._live, path) and not holds(self._body, path)}
        return extra | strip

    def _whole_items(self, found: Mapping[Path, str]) -> dict[Path, str]:
        """Names an added list item once, not each of its fields."""
        grouped: dict[Path, str] = {}
        for path, manager in found.items():
            grouped.setdefault(self._item_made_by(manager, path) or path, manager)
        return grouped

    def leftovers(self, causes: Iterable[StatusCause]) -> dict[Path, str]:
        """Undeclared fields that the server names as the reason why Git's object is invalid."""
        named = tuple(cause.dotted for cause in causes)
        found = []
        for path in self.undeclared_leaves():
            root = next(part for part in prefixes(path) if not holds(self._body, part))
            spelt, outer = fieldset.dotted(self._live, path), fieldset.dotted(self._live, root)
            blamed = any(spelt.startswith(field) and field.startswith(outer) for field in named)
            if blamed and not self.why_kept(path):
                found.append(path)
            elif is_item(root) and self._stands_in_for_gits(root, named) and not self.why_kept(root):
                found.append(root)
        return {
            path: next((owner.manager for owner in self.others(path)), "")
            for path in found
            if all(self.policy(owner).yields for owner in self.others(path))
        }

    def _stands_in_for_gits(self, item: Path, named: Iterable[str]) -> bool:
        """An item whose key was edited looks like a new one, and clashes with Git's when that comes back."""
        declared, live = value_at(self._body, item[:-1]), value_at(self._live, item)
        if not isinstance(declared, list) or not isinstance(live, dict):
            return False
        keyed_by = fieldset.shape_at(self.shape, item[:-1])
        steps = ((fieldset.item_step(each, keyed_by), each) for each in declared)
        missing = [each for step, each in steps if step and not holds(self._live, (*item[:-1], step))]
        in_list = re.escape(fieldset.dotted(self._live, item[:-1])) + r"\d+\.(\w+)\."
        clashing = [match[1] for field in named if (match := re.fullmatch(in_list, field))]
        return any(each.get(name) == live.get(name) for each in missing for name in clashing)

    def writers_of(self, path: Path) -> list[ManagedFieldsEntry]:
        """The other managers of a value, of the piece that it lies in, or else of its parts."""
        for part in reversed(list(prefixes(path))):
            if self.others(part) and (part == path or not fieldset.shape_at(self.shape, part)):
                return self.others(part)
        return list({owner: None for part in self._owners if within(part, path) for owner in self._owners[part]})

    def takeover(self, roots: Iterable[Path]) -> FieldSet:
        """The paths to claim so that the next apply removes `roots`, and the maps that this leaves empty."""
        roots = frozenset(roots)
        if not roots:
            return frozenset()
        leaving = (path for path in self._ours if not self.others(path) and not holds(self._body, path))
        remainder = fieldset.without(self._live, [*roots, *leaving], self._body)
        above = {part for root in roots for part in prefixes(root[:-1])}
        emptied = {part for part in above if not holds(remainder, part)}
        yielded = {part for part in emptied if all(self.policy(owner).yields for owner in self.others(part))}
        below = {path for path in self._owners if any(part in roots for part in prefixes(path))}
        return roots | below | yielded
