"""Asks the server which undeclared fields someone really added, and what the object would be without them.

managedFields alone cannot tell. A default has no owner, or belongs to whoever created the object client-side. So the
fields are left out of a dry-run replacement, and those that come back are defaults. An orphan is a field with no owner
that is neither a default nor set by admission at creation.
"""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass

from gitopsd.core.fields import fieldset
from gitopsd.core.fields.fieldset import Path, holds, value_at
from gitopsd.core.fields.ownership.undeclared import UndeclaredFields
from gitopsd.core.objects.identity import Json
from gitopsd.core.objects.resource import Resource
from gitopsd.kube.client import Reader
from gitopsd.kube.errors import ApiError

_ROUNDS = 3
"""How often a refused removal is tried, each time without the fields that the server blamed."""
_SINGLE_TRIES = 20
"""How many of the blamed subtrees are then tried one by one."""


@dataclass(frozen=True)
class Removals:
    """What becomes of the undeclared fields of one object."""

    final: Json
    """The object as it will be after the apply and the strips."""
    taken: frozenset[Path]
    """The fields that we must own, so that the apply drops them."""
    stripped: Mapping[Path, str]
    """Those of `taken` that someone added, with their manager. The rest are defaults, which come back or go along."""
    reported: Mapping[Path, tuple[str, str]]
    """The fields that stay and are reported, with their manager and a note."""


@dataclass(frozen=True)
class RemovalProbe:
    """Tries removals on one object, with dry-runs."""

    reader: Reader
    resource: Resource
    live: Json
    merged: Json
    """The result of a dry-run apply of `body` to `live`."""
    body: Json

    def run(self, undeclared: UndeclaredFields, *, prune_orphans: bool) -> Removals:
        # An unowned value that the dry-run apply has changed came from admission or from Git, and is no orphan.
        unowned = {path for path in undeclared.unowned if value_at(self.merged, path) == value_at(self.live, path)}
        # First remove what is only in question. Whatever the server puts back is a default.
        without_them, removed = self._without((unowned - undeclared.strip.keys()) | undeclared.report.keys())
        not_defaults = {path for path in removed if value_at(without_them, path) != value_at(self.merged, path)}
        defaults = removed - not_defaults
        reported = {path: (manager, "") for path, manager in undeclared.report.items() if path not in defaults}
        orphans, certain = self._orphans(not_defaults & unowned, without_them)
        to_remove = dict(undeclared.strip)
        if prune_orphans and certain:
            to_remove |= dict.fromkeys(orphans, "")
        else:
            note = "no manager owns it" if certain else "no manager owns it; admission may have set it at creation"
            reported |= dict.fromkeys(orphans, ("", note))
        to_remove = dict.fromkeys(self._defaults_beside(to_remove, unowned & defaults), "") | to_remove
        # Then remove what is really to go, to learn what the object will be and what the server refuses.
        final, removed = self._without(to_remove)
        refused = {path for path in to_remove if path not in removed and holds(self.merged, path)}
        named = (path for path in refused if to_remove[path] or path in orphans)
        reported |= {path: (to_remove[path], "the server refuses its removal") for path in named}
        taken = frozenset(to_remove.keys() - refused)
        gone = (path for path in sorted(taken) if value_at(final, path) != value_at(self.live, path))
        stripped = {path: to_remove[path] for path in gone if to_remove[path] or path in orphans}
        return Removals(final, taken, stripped, reported)

    def _defaults_beside(self, to_remove: Iterable[Path], defaults: set[Path]) -> set[Path]:
        """Returns the defaults that lie in the same undeclared subtree as a field that is removed.

        They must go too: the defaults of a liveness probe are invalid without its handler. The server puts back those
        that are still due.
        """
        roots = {self._undeclared_root(path) for path in to_remove}
        return {path for path in defaults if self._undeclared_root(path) in roots}

    def _undeclared_root(self, path: Path) -> Path:
        """Returns the outermost part of the path that the manifest lacks."""
        return next(fieldset.lacking(self.body, path), path)

    def _without(self, paths: Iterable[Path]) -> tuple[Json, set[Path]]:
        """Removes as many of the paths as the server allows, and returns the resulting object and those paths."""
        removed = {path for path in paths if holds(self.merged, path)}
        result: Json | ApiError = self.merged
        suspects: set[Path] = set()
        for _ in range(_ROUNDS):
            if not isinstance(result := self._try_without(removed), ApiError):
                break
            blamed = {path for path in removed if self._is_blamed(path, result)} or removed
            suspects, removed = suspects | blamed, removed - blamed
        if isinstance(result, ApiError):
            result, suspects, removed = self.merged, suspects | removed, set()
        # A policy, or a rule on a parent, does not say which field it wants kept, so try each subtree by itself.
        groups: dict[Path, set[Path]] = {}
        for path in sorted(suspects):
            groups.setdefault(self._undeclared_root(path), set()).add(path)
        if len(groups) > 1:
            for group in list(groups.values())[:_SINGLE_TRIES]:
                if not isinstance(attempt := self._try_without(removed | group), ApiError):
                    result, removed = attempt, removed | group
        return result, removed

    def _try_without(self, paths: set[Path]) -> Json | ApiError:
        """Returns the server's version of the object without these paths, or its refusal."""
        if not paths:
            return self.merged
        replacement = fieldset.without(self.merged, paths, self.body)
        try:
            return self.reader.dry_run_replace(self.resource, self.live, replacement)
        except ApiError as error:
            if error.status not in (400, 403, 422):
                raise
            return error

    def _is_blamed(self, path: Path, error: ApiError) -> bool:
        """Whether a cause of the refusal names this field, something above it or something inside it."""
        spelt = fieldset.dotted(self.merged, path)
        named = (cause.dotted for cause in error.api_status.causes)
        return any(spelt.startswith(field) or field.startswith(spelt) for field in named)

    def _orphans(self, suspects: set[Path], without_them: Json) -> tuple[set[Path], bool]:
        """Returns the suspects that admission does not set at creation, and whether that could be checked.

        A dry-run creation under another name shows what admission sets. `without_them` is the object less the suspects.
        """
        if not suspects:
            return suspects, True
        try:
            created = self._created_anew()
        except ApiError:
            return suspects, False
        return {path for path in suspects if value_at(created, path) == value_at(without_them, path)}, True

    def not_in_a_new_object(self, paths: set[Path]) -> set[Path] | None:
        """Returns the fields whose live value a creation would not give, or None if the server refuses to show one."""
        try:
            created = self._created_anew()
        except ApiError as error:
            if error.api_status.is_transient:
                raise
            return None

        def as_if_named_alike(path: Path) -> object:
            value = value_at(created, path)
            is_text = isinstance(value, str)
            return value.replace(created["metadata"]["name"], self.body["metadata"]["name"]) if is_text else value

        return {path for path in paths if as_if_named_alike(path) != value_at(self.live, path)}

    def _created_anew(self) -> Json:
        name = self.body["metadata"]["name"][:32].rstrip(".-") + "-gitopsd-probe"
        renamed = {**self.body, "metadata": {**self.body["metadata"], "name": name}}
        return self.reader.dry_run_create(self.resource, renamed)
