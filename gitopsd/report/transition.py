"""What is new in a pass's outcome, and its log lines."""

from collections.abc import Iterator
from dataclasses import dataclass

import structlog

from gitopsd.core.status import WRITES, Action, AppStatus, ChangeSetEntry, ForeignField

log = structlog.get_logger()

_LOGGED_CREATIONS = 50


@dataclass(frozen=True)
class StatusTransition:
    status: AppStatus
    previous: AppStatus | None = None
    newly_held: bool = False

    @property
    def state_changed(self) -> bool:
        now, before = self.status, self.previous
        return before is None or (before.reason, before.message) != (now.reason, now.message)

    def written(self) -> list[ChangeSetEntry]:
        return [entry for entry in self.status.objects if entry.action in WRITES]

    def newly_contested(self) -> list[ChangeSetEntry]:
        known = {entry.id for entry in self._rows_before() if entry.contested}
        return [entry for entry in self.status.objects if entry.contested and entry.id not in known]

    def newly_reported(self) -> Iterator[tuple[ChangeSetEntry, ForeignField]]:
        known = {(entry.id, found.manager, found.path) for entry in self._rows_before() for found in entry.reported}
        for entry in self.status.objects:
            yield from (
                (entry, found) for found in entry.reported if (entry.id, found.manager, found.path) not in known
            )

    def new_notes(self) -> list[str]:
        return [note for note in self.status.notes if self.previous is None or note not in self.previous.notes]

    def _rows_before(self) -> tuple[ChangeSetEntry, ...]:
        return self.previous.objects if self.previous else ()


def log_transition(transition: StatusTransition, source: str | None = None, *, printed: bool = False) -> None:
    """A pass that finds what the last one found is logged only at debug level.

    One whose outcome is `printed` too stays at info, so that a terminal shows its error once.
    """
    status, written = transition.status, transition.written()
    app = log.bind(app=str(status.app), revision=status.revision, **({"source": source} if source else {}))
    creations = sum(entry.action is Action.CREATED for entry in written)
    # Of a first install, the summary says it all.
    few_creations = creations <= _LOGGED_CREATIONS and creations < len(status.objects)
    for entry in written:
        say = app.info if few_creations or entry.action is not Action.CREATED or entry.drifted else app.debug
        drift = {"drifted": True, "managers": list(entry.drifted_by)} if entry.drifted else {}
        say(
            f"object {entry.action}",
            object=str(entry.id),
            paths=[change.path for change in entry.changes[:20]],
            **drift,
        )
        for found in entry.stripped:
            app.info("field stripped", object=str(entry.id), manager=found.manager, path=found.path, value=found.value)
    for entry, found in transition.newly_reported():
        app.info("foreign field left in place", object=str(entry.id), manager=found.manager, path=found.path)
    for note in transition.new_notes():
        app.info("note", note=note)
    say = app.debug
    if written or transition.state_changed:
        is_calm = printed or status.ready or status.suspended
        say = app.info if is_calm else app.error if status.failed else app.warning
    counts = {action.value: count for action, count in status.counts().items()}
    say("pass finished", ready=status.ready, reason=status.reason, message=status.message, **counts)
