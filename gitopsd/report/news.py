"""What is new in a pass's outcome, and its log lines."""

from collections.abc import Iterator
from dataclasses import dataclass

import structlog

from gitopsd.core.status import WRITES, Action, AppOutcome, ForeignField, ObjectOutcome

log = structlog.get_logger()

_LOGGED_CREATIONS = 50


@dataclass(frozen=True)
class News:
    outcome: AppOutcome
    previous: AppOutcome | None = None
    newly_held: bool = False

    @property
    def state_changed(self) -> bool:
        now, before = self.outcome, self.previous
        return before is None or (before.reason, before.message) != (now.reason, now.message)

    def written(self) -> list[ObjectOutcome]:
        return [row for row in self.outcome.objects if row.action in WRITES]

    def newly_contested(self) -> list[ObjectOutcome]:
        known = {row.id for row in self._rows_before() if row.contested}
        return [row for row in self.outcome.objects if row.contested and row.id not in known]

    def newly_reported(self) -> Iterator[tuple[ObjectOutcome, ForeignField]]:
        known = {(row.id, found.manager, found.path) for row in self._rows_before() for found in row.reported}
        for row in self.outcome.objects:
            yield from ((row, found) for found in row.reported if (row.id, found.manager, found.path) not in known)

    def new_notes(self) -> list[str]:
        return [note for note in self.outcome.notes if self.previous is None or note not in self.previous.notes]

    def _rows_before(self) -> tuple[ObjectOutcome, ...]:
        return self.previous.objects if self.previous else ()


def log_news(news: News, source: str | None = None, *, printed: bool = False) -> None:
    """A pass that finds what the last one found is logged only at debug level.

    One whose outcome is `printed` too stays at info, so that a terminal shows its error once.
    """
    outcome, written = news.outcome, news.written()
    app = log.bind(app=str(outcome.app), revision=outcome.revision, **({"source": source} if source else {}))
    creations = sum(row.action is Action.CREATED for row in written)
    # Of a first install, the summary says it all.
    few_creations = creations <= _LOGGED_CREATIONS and creations < len(outcome.objects)
    for row in written:
        say = app.info if few_creations or row.action is not Action.CREATED or row.drifted else app.debug
        drift = {"drifted": True, "managers": list(row.drifted_by)} if row.drifted else {}
        say(f"object {row.action}", object=str(row.id), paths=[change.path for change in row.changes[:20]], **drift)
        for found in row.stripped:
            app.info("field stripped", object=str(row.id), manager=found.manager, path=found.path, value=found.value)
    for row, found in news.newly_reported():
        app.info("foreign field left in place", object=str(row.id), manager=found.manager, path=found.path)
    for note in news.new_notes():
        app.info("note", note=note)
    say = app.debug
    if written or news.state_changed:
        is_calm = printed or outcome.ready or outcome.suspended
        say = app.info if is_calm else app.error if outcome.failed else app.warning
    counts = {action.value: count for action, count in outcome.counts().items()}
    say("pass finished", ready=outcome.ready, reason=outcome.reason, message=outcome.message, **counts)
