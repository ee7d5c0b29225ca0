"""Works out what is new in an App's status since the previous reconcile, and logs it."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import structlog

from gitopsd.core.objects.identity import SECRET
from gitopsd.core.status import WRITES, Action, AppStatus, ChangeSetEntry, ForeignField
from gitopsd.core.text import listed

log = structlog.get_logger()

_LOGGED_CREATIONS = 50


@dataclass(frozen=True)
class StatusTransition:
    status: AppStatus
    previous: AppStatus | None = None
    newly_held: bool = False
    """This reconcile began to hold a deletion."""

    @property
    def state_changed(self) -> bool:
        now, before = self.status, self.previous
        return before is None or (before.reason, before.message) != (now.reason, now.message)

    def written(self) -> list[ChangeSetEntry]:
        return [entry for entry in self.status.objects if entry.action in WRITES]

    def renewed(self) -> list[tuple[ChangeSetEntry, str]]:
        """Returns each Secret that was given new generated values, with the paths of those."""
        known = {entry.id for entry in self._entries_before() if entry.impact and entry.action is Action.UNCHANGED}
        return [
            (entry, listed(entry.impact.fields))
            for entry in self.status.objects
            if entry.id.group_kind == SECRET and entry.impact and entry.impact.fields
            # It is unchanged if the process that wrote it died before it could tell.
            if entry.action in WRITES or (entry.action is Action.UNCHANGED and entry.id not in known)
        ]

    def newly_contested(self) -> list[ChangeSetEntry]:
        known = {entry.id for entry in self._entries_before() if entry.contested}
        return [entry for entry in self.status.objects if entry.contested and entry.id not in known]

    def newly_reported(self) -> Iterator[tuple[ChangeSetEntry, ForeignField]]:
        known = {(entry.id, found.manager, found.path) for entry in self._entries_before() for found in entry.reported}
        for entry in self.status.objects:
            for found in entry.reported:
                if (entry.id, found.manager, found.path) not in known:
                    yield entry, found

    def new_notes(self) -> list[str]:
        return [note for note in self.status.notes if self.previous is None or note not in self.previous.notes]

    def _entries_before(self) -> tuple[ChangeSetEntry, ...]:
        return self.previous.objects if self.previous else ()


def held_message(held: Sequence[ChangeSetEntry]) -> str:
    return f"held: {listed(entry.id for entry in held)}; {held[0].message}"


def log_transition(transition: StatusTransition, source: str | None = None, *, printed: bool = False) -> None:
    """Logs each write and a summary. A reconcile that finds what the last one found is logged only at debug level.

    If the caller has also `printed` the status, a failure is logged at info, so that a terminal shows it only once.
    """
    status, written = transition.status, transition.written()
    app = log.bind(app=str(status.app), revision=status.revision)
    if source:
        app = app.bind(source=source)
    creations = sum(entry.action is Action.CREATED for entry in written)
    # For a first install the summary is enough, so its creations are logged at debug level.
    few_creations = creations <= _LOGGED_CREATIONS and creations < len(status.objects)
    for entry in written:
        say = app.info if few_creations or entry.action is not Action.CREATED or entry.drifted else app.debug
        drift = {"drifted": True, "managers": list(entry.drifted_by)} if entry.drifted else {}
        paths = [change.path for change in entry.changes[:20]]
        say(f"object {entry.action}", object=str(entry.id), paths=paths, **drift)
        for found in entry.stripped:
            app.info("field stripped", object=str(entry.id), manager=found.manager, path=found.path, value=found.value)
    for entry, fields in transition.renewed():
        app.warning("generated values renewed", object=str(entry.id), fields=fields)
    for entry, found in transition.newly_reported():
        app.info("foreign field left in place", object=str(entry.id), manager=found.manager, path=found.path)
    for note in transition.new_notes():
        app.info("note", note=note)
    if not (written or transition.state_changed):
        say = app.debug
    elif printed or status.ready or status.suspended:
        say = app.info
    else:
        say = app.error if status.failed else app.warning
    counts = {action.value: count for action, count in status.counts().items()}
    say("pass finished", ready=status.ready, reason=status.reason, message=status.message, **counts)
