"""An App's revisions, newest first, and the pin or suspension that overrides Git. All are stored in the inventory."""

from collections.abc import Sequence
from typing import Any, Literal, Self

import orjson
from pydantic import BaseModel, ConfigDict
from pydantic.alias_generators import to_camel

from gitopsd.core.errors import BuildError
from gitopsd.core.inventory.sealing import opened
from gitopsd.core.objects.digest import Digester
from gitopsd.core.objects.helm import Operation
from gitopsd.core.objects.identity import Json
from gitopsd.core.render.helm_release import Position
from gitopsd.core.render.inputs import InputKey
from gitopsd.core.spec.app import DEPLOYED_FIELDS, App, AppSpec

KEPT = 10
"""How many of the newest revisions are stored."""
MOST_CHANGES = 20
"""How many changed objects a revision names."""


class _Stored(BaseModel):
    """A stored value. It keeps the fields that a later version of gitopsd has written."""

    model_config = ConfigDict(
        alias_generator=to_camel, populate_by_name=True, extra="allow", frozen=True, allow_inf_nan=False
    )

    def but(self, **changes: Any) -> Self:
        """Returns a copy with these fields changed."""
        return self.model_copy(update=changes)

    def stored(self) -> Json:
        return self.model_dump(by_alias=True, exclude_defaults=True)


class HookRun(_Stored):
    """How far one hook has got, for one revision."""

    id: str
    state: Literal["starting", "started", "succeeded", "failed"] = "starting"
    message: str = ""
    tidied: bool = False
    """Whether its delete policy has been carried out."""
    started_at: float = 0
    ended_at: float = 0
    """Only the hooks of a Helm release have these times, for its record."""


class Uninstallation(_Stored):
    """The App's settings for uninstalling its Helm release, which are needed when its spec is gone."""

    runs_hooks: bool = True
    keeps_history: bool = False
    timeout: float = 300
    propagation: str = "background"


class HelmRevision(_Stored):
    """What a revision is to Helm."""

    name: str
    namespace: str
    storage_namespace: str
    operation: Operation
    number: int
    """The revision of its record."""
    rendered_as: tuple[int, bool]
    """The `Position` that its templates saw. A rollback has that of the revision which it restores."""
    restores: int = 0
    """For a rollback, the number of that revision."""
    is_takeover: bool = False
    """Whether another tool had deployed it already. It then has no hooks, and no failure to remediate."""
    attempt: int = 1
    chart: str = ""
    """As `NAME@VERSION`."""
    force_at: str = ""
    reset_at: str = ""
    """The App's `helm.forceAt` and `helm.resetAt` at this attempt."""
    failed_at: float = 0
    """When it failed, unless it has gone on since."""
    status: Literal["", "deployed", "failed"] = ""
    """What its record says. It is empty while there is none."""
    uid: str = ""
    """That of its record's Secret."""
    is_recorded: bool = False
    """Whether its record, and the earlier ones, were found or left as they should be."""
    content: str = ""
    """A digest of all that decides whether the record must be written again."""
    seal: str = ""
    """A digest of the record's values and delete hooks, which are read back although others can change them."""
    uninstallation: Uninstallation | None = None
    snapshot: Json | None = None
    """For one of Flux's HelmReleases: its record, as `status.history` describes it."""

    @property
    def is_deployed(self) -> bool:
        return self.status == "deployed" or self.is_takeover

    @property
    def position(self) -> Position:
        return Position(*self.rendered_as)

    @property
    def only_deletes(self) -> bool:
        return self.operation in (Operation.UNINSTALL, Operation.CLEAN_UP)


class Renewed(_Stored):
    """One reconcile's replacement of generated values of Secrets."""

    time: float
    trigger: str
    changes: tuple[str, ...]


class Revision(_Stored):
    """One entry of the history: what was deployed, and how that went.

    It is built from a commit, the spec's build fields, and whatever the build fetched from elsewhere. Later ones that
    yield the same manifests take their place in `later_commit`, `spec`, `key`, `fetched` and `chart_commit`.
    """

    id: int
    commit: str = ""
    subject: str = ""
    author: str = ""
    committed: int = 0
    """The commit's own time."""
    later_commit: str = ""
    spec: str = "{}"
    """The spec's `Deployed` fields, as JSON. As text they take a tenth of the memory. `spec_of` reads them."""
    key: str = ""
    """The digest of the commit's files and the spec."""
    fetched: tuple[tuple[InputKey, str], ...] = ()
    """The build's other inputs that make up a revision, each with the digest of its answer."""
    chart_commit: str = ""
    """The commit of the Source that the chart came from, if that is another one."""
    digest: str = ""
    """The revision's name, which never changes. Two entries with the same one deploy the same."""
    output: str = ""
    """The digest of its manifests and hooks, as they were last built. It is empty if that is not known."""

    time: float = 0
    trigger: str = ""
    result: Literal["Progressing", "Applied", "Healthy", "Failed"] = "Progressing"
    message: str = ""
    changes: tuple[str, ...] = ()
    """The first of the changes that it made. `changed` counts them all."""
    changed: int = 0

    began: bool = True
    """False if it could not be built or was invalid, so that nothing was written."""
    installs: bool = False
    """Whether Helm's hooks count it as a first install."""
    waiting_since: float = 0
    """When the rollout began or was last retried. The App's timeout counts from then."""
    has_hooks: bool = False
    hooks: dict[str, HookRun] = {}
    finished: bool = False
    """Whether its rollout has come to an end."""
    was_healthy: bool = False
    """Whether it has ever been healthy."""
    healthy_since: float = 0
    """When its probation began. See `core.release.probation`."""
    has_relapsed: bool = False
    """Whether it failed during its probation, and has not passed another since."""
    renewals: tuple[Renewed, ...] = ()
    """The latest renewals while it was deployed, newest first. A renewal is no revision of its own."""
    release: HelmRevision | None = None

    @property
    def only_deletes(self) -> bool:
        """Whether it is the uninstall of a Helm release, or the clean-up after a failed upgrade. It has no build."""
        return self.release is not None and self.release.only_deletes

    @property
    def is_good(self) -> bool:
        """Whether it has been healthy, and not just for a moment."""
        return self.was_healthy and not self.has_relapsed

    @property
    def built_from(self) -> str:
        """The commit to build it from."""
        return self.later_commit or self.commit


class Pin(_Stored):
    """Keeps an App at an earlier revision, after a rollback."""

    to: Revision
    since: float
    avoids: Revision | None = None
    """For an automatic rollback, the revision that failed. The pin lasts while Git still has that one."""
    is_remediation: bool = False
    """Whether the failure handling of a Helm release has set it, and not `autoRollback`."""
    retry_at: float = 0
    """When such a pin ends, so that the revision which failed is tried again. 0 means never."""

    def awaits_retry(self, history: Sequence[Revision]) -> bool:
        """Whether the remediation is over, and a retry is to follow."""
        latest = deployed(history)
        if not self.retry_at or latest is None or latest.digest != self.to.digest:
            return False
        return latest.finished or (latest.result == "Failed" and not latest.only_deletes)


class Suspension(_Stored):
    """A suspension that a person set through the API or a command, and not in the spec."""

    since: float
    reason: str = ""
    until: float = 0
    """When it ends by itself. 0 means that it lasts until the App is resumed."""

    def holds_at(self, now: float) -> bool:
        return not self.until or now < self.until


def with_renewals(history: Sequence[Revision]) -> list[Revision]:
    """Returns the history as people are shown it: each renewal is an entry, with the id of its revision."""
    entries = []
    for revision in history:
        for renewed in revision.renewals:
            changes = {"changes": renewed.changes[:MOST_CHANGES], "changed": len(renewed.changes)}
            entries.append(
                revision.but(time=renewed.time, trigger=renewed.trigger, result="Applied", message="", **changes)
            )
        entries.append(revision)
    return entries


def deployed(history: Sequence[Revision]) -> Revision | None:
    """Returns the latest revision that reached the cluster, if only in part."""
    return next((revision for revision in history if revision.began), None)


def last_to_write(history: Sequence[Revision]) -> Revision | None:
    """Is like `deployed`, but skips the revisions that never got past their PreSync hooks."""
    return next((revision for revision in history if revision.began and (revision.changed or revision.finished)), None)


def last_healthy(history: Sequence[Revision]) -> Revision | None:
    """Returns the latest revision that was healthy and differs from the deployed one."""
    current = deployed(history)
    return next((old for old in history if old.is_good and current and old.digest != current.digest), None)


def previous(history: Sequence[Revision], pin: Pin | None) -> Revision | None:
    """Returns where a rollback goes by default. A second one goes further back, never to what the first one left."""
    current = pin.to if pin else deployed(history)
    if current is None:
        return None
    earlier = [old for old in history if old.id < current.id and old.digest != current.digest and not old.only_deletes]
    return next((old for old in earlier if old.is_good or (old.finished and old.result != "Failed")), None)


def bounded(history: Sequence[Revision]) -> tuple[Revision, ...]:
    """Returns the revisions to store. However many fail, the deployed one and the last healthy one stay."""
    needed = (deployed(history), last_to_write(history), last_healthy(history))
    return tuple(revision for index, revision in enumerate(history) if index < KEPT or revision in needed)


def spec_of(revision: Revision, digest: Digester) -> AppSpec:
    """Returns a spec with that revision's build fields. Raises BuildError."""
    try:
        return AppSpec.model_validate(orjson.loads(opened(revision.spec, digest)))
    except ValueError:
        raise BuildError(
            f"the spec of revision {revision.id} cannot be read by this version, or with this key"
        ) from None


def app_at(app: App, revision: Revision, digest: Digester) -> App:
    """Returns the App with that revision's build fields, and its current policies and prune guard."""
    then = spec_of(revision, digest)
    changes = {name: getattr(then, name) for name in DEPLOYED_FIELDS}
    if then.release and (today := app.spec.release):
        kept = {name: getattr(today, name) for name in ("rollback", "max_history", "storage_namespace", "reset_at")}
        changes["helm"] = then.release.model_copy(update=kept)
    spec = app.spec.model_copy(update=changes)
    spec.model_fields_set.difference_update(DEPLOYED_FIELDS - then.model_fields_set)
    return app.model_copy(update={"spec": spec})
