"""An App's revisions, and what an operator has decided about it. All of it is stored with the inventory."""

from collections.abc import Sequence
from typing import Any, Literal, Self

import orjson
from pydantic import BaseModel, ConfigDict
from pydantic.alias_generators import to_camel

from gitopsd.core.errors import BuildError
from gitopsd.core.objects.identity import Json
from gitopsd.core.render.inputs import InputKey
from gitopsd.core.spec.app import DEPLOYED_FIELDS, App, AppSpec

KEPT = 10
MOST_CHANGES = 20


class _Stored(BaseModel):
    """Keeps the fields of later versions."""

    model_config = ConfigDict(
        alias_generator=to_camel, populate_by_name=True, extra="allow", frozen=True, allow_inf_nan=False
    )

    def but(self, **changes: Any) -> Self:
        return self.model_copy(update=changes)

    def stored(self) -> Json:
        return self.model_dump(by_alias=True, exclude_defaults=True)


class HookRun(_Stored):
    id: str
    state: Literal["starting", "started", "succeeded", "failed"] = "starting"
    message: str = ""
    tidied: bool = False
    """Its delete policy has been carried out."""


class Revision(_Stored):
    """What was deployed: a commit, the spec's build fields, and what the build fetched from elsewhere."""

    id: int
    commit: str = ""
    subject: str = ""
    author: str = ""
    committed: int = 0
    spec: str = "{}"
    """JSON. As text it takes a tenth of the memory."""
    key: str = ""
    """Of the commit's files and the spec."""
    fetched: tuple[tuple[InputKey, str], ...] = ()
    chart_commit: str = ""
    digest: str = ""
    """Of `key` and `fetched`."""

    time: float = 0
    trigger: str = ""
    result: Literal["Progressing", "Applied", "Healthy", "Failed"] = "Progressing"
    message: str = ""
    changes: tuple[str, ...] = ()
    changed: int = 0

    began: bool = True
    """False for one that could not be built or was invalid, so that nothing was written."""
    installs: bool = False
    waiting_since: float = 0
    has_hooks: bool = False
    hooks: dict[str, HookRun] = {}
    finished: bool = False
    was_healthy: bool = False


class Pin(_Stored):
    to: Revision
    since: float
    avoids: Revision | None = None
    """For an automatic rollback: the pin lasts while Git has this one."""


class Suspension(_Stored):
    since: float
    reason: str = ""
    until: float = 0
    """0: until it is resumed."""

    def holds_at(self, now: float) -> bool:
        return not self.until or now < self.until


def deployed(history: Sequence[Revision]) -> Revision | None:
    """The latest that reached the cluster, if only in part."""
    return next((revision for revision in history if revision.began), None)


def last_to_write(history: Sequence[Revision]) -> Revision | None:
    """Passes over those that never got past their PreSync hooks."""
    return next((revision for revision in history if revision.began and (revision.changed or revision.finished)), None)


def last_healthy(history: Sequence[Revision]) -> Revision | None:
    """Before the deployed one, and different from it."""
    current = deployed(history)
    return next((old for old in history if old.was_healthy and current and old.digest != current.digest), None)


def previous(history: Sequence[Revision], pin: Pin | None) -> Revision | None:
    """Where a rollback goes by default. Another one goes further back, never to what was rolled back from."""
    current = pin.to if pin else deployed(history)
    if current is None:
        return None
    earlier = [old for old in history if old.id < current.id and old.digest != current.digest]
    return next((old for old in earlier if old.was_healthy or (old.finished and old.result != "Failed")), None)


def bounded(history: Sequence[Revision]) -> tuple[Revision, ...]:
    """However many fail, the deployed revision and the last healthy one stay."""
    needed = (deployed(history), last_to_write(history), last_healthy(history))
    return tuple(revision for index, revision in enumerate(history) if index < KEPT or revision in needed)


def app_at(app: App, revision: Revision, *, by_rollback: bool) -> App:
    """With that revision's build fields, and today's policies and guard."""
    try:
        then = AppSpec.model_validate(orjson.loads(revision.spec))
    except ValueError:
        raise BuildError(f"the spec of revision {revision.id} cannot be read by this version") from None
    changes = {name: getattr(then, name) for name in DEPLOYED_FIELDS}
    if by_rollback and app.spec.mode == "manual":
        changes |= {"mode": "sync", "self_heal": False}  # The rollback was its trigger.
    spec = app.spec.model_copy(update=changes)
    spec.model_fields_set.difference_update(DEPLOYED_FIELDS - then.model_fields_set)
    return app.model_copy(update={"spec": spec})
