"""Asks the server which undeclared fields are really foreign, and what the object is without them."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass

from gitopsd.core.fields import fieldset
from gitopsd.core.fields.fieldset import Path, holds, prefixes, value_at
from gitopsd.core.fields.ownership.survey import Survey
from gitopsd.core.objects.identity import Json
from gitopsd.core.objects.resource import Resource
from gitopsd.kube.client import Reader
from gitopsd.kube.errors import ApiError

_ROUNDS = 3
_SINGLE_TRIES = 20


@dataclass(frozen=True)
class Foreign:
    final: Json
    """The object after the apply and the strips."""
    taken: frozenset[Path]
    stripped: Mapping[Path, str]
    """Those of `taken` that someone put there. The rest are defaults, which come back or only go along."""
    reported: Mapping[Path, tuple[str, str]]
    """Path to manager and note."""


@dataclass(frozen=True)
class Prober:
    reader: Reader
    resource: Resource
    live: Json
    merged: Json
    """The result of a dry-run apply."""
    body: Json

    def sort_out(self, survey: Survey, *, prune_orphans: bool) -> Foreign:
        # A value that the dry-run already changed is admission's or Git's business.
        steady = {path for path in survey.unowned if value_at(self.merged, path) == value_at(self.live, path)}
        bare, removed = self._without((steady - survey.strip.keys()) | survey.report.keys())
        real = {path for path in removed if value_at(bare, path) != value_at(self.merged, path)}
        reported = {
            path: (manager, "") for path, manager in survey.report.items() if path in real or path not in removed
        }
        orphans, certain = self._orphans(real & steady, bare)
        going = dict(survey.strip)
        if prune_orphans and certain:
            going |= dict.fromkeys(orphans, "")
        else:
            note = "no manager owns it" if certain else "no manager owns it; admission may have set it at creation"
            reported |= dict.fromkeys(orphans, ("", note))
        going = dict.fromkeys(self._defaults_beside(going, (steady & removed) - real), "") | going
        final, removed = self._without(going)
        refused = {path for path in going if path not in removed and holds(self.merged, path)}
        named = (path for path in refused if going[path] or path in orphans)
        reported |= {path: (going[path], "the server refuses its removal") for path in named}
        taken = frozenset(going.keys() - refused)
        stripped = {
            path: going[path]
            for path in sorted(taken)
            if (going[path] or path in orphans) and value_at(final, path) != value_at(self.live, path)
        }
        return Foreign(final, taken, stripped, reported)

    def _defaults_beside(self, going: Iterable[Path], defaults: set[Path]) -> set[Path]:
        """A probe's defaults would outlive its handler and be invalid. Those that are still due come back."""
        roots = {self._undeclared_root(path) for path in going}
        return {path for path in defaults if self._undeclared_root(path) in roots}

    def _undeclared_root(self, path: Path) -> Path:
        return next((part for part in prefixes(path) if not holds(self.body, part)), path)

    def _without(self, paths: Iterable[Path]) -> tuple[Json, set[Path]]:
        """The server's version of the object less as many of these paths as it lets go, and which those are."""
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
        # A policy, or a rule on a parent, does not say which field it wants to keep.
        groups: dict[Path, set[Path]] = {}
        for path in sorted(suspects):
            groups.setdefault(self._undeclared_root(path), set()).add(path)
        for group in list(groups.values())[:_SINGLE_TRIES] if len(groups) > 1 else ():
            if not isinstance(attempt := self._try_without(removed | group), ApiError):
                result, removed = attempt, removed | group
        return result, removed

    def _try_without(self, paths: set[Path]) -> Json | ApiError:
        if not paths:
            return self.merged
        try:
            return self.reader.dry_run_replace(
                self.resource, self.live, fieldset.without(self.merged, paths, self.body)
            )
        except ApiError as error:
            if error.status not in (400, 403, 422):
                raise
            return error

    def _is_blamed(self, path: Path, error: ApiError) -> bool:
        spelt = fieldset.dotted(self.merged, path)
        return any(
            spelt.startswith(cause.dotted) or cause.dotted.startswith(spelt) for cause in error.api_status.causes
        )

    def _orphans(self, suspects: set[Path], bare: Json) -> tuple[set[Path], bool]:
        """Less what admission sets only at creation. False where that could not be found out."""
        if not suspects:
            return suspects, True
        name = self.body["metadata"]["name"][:32].rstrip(".-") + "-gitopsd-probe"
        try:
            created = self.reader.dry_run_create(
                self.resource, {**self.body, "metadata": {**self.body["metadata"], "name": name}}
            )
        except ApiError:
            return suspects, False
        return {path for path in suspects if value_at(created, path) == value_at(bare, path)}, True
