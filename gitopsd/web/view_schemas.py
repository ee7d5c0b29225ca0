"""The shapes of the fleet, an App's overview and an object's fields. Times are RFC 3339, and empty where unknown."""

from typing import Any, Literal

from pydantic import ConfigDict, Field
from pydantic.alias_generators import to_camel

from gitopsd.core.health.status import Health
from gitopsd.core.status import Action
from gitopsd.web.schemas import AppName, AppSetReport, ObjectName, ObjectReport, RemovedApp, Shape

State = Literal[
    "failed", "held", "unhealthy", "drifted", "blocked", "pinned", "suspended", "progressing", "pending", "ready"
]


class _View(Shape):
    model_config = ConfigDict(alias_generator=to_camel)


class Session(_View):
    access: Literal["full", "read"]
    token_required: bool
    version: str


class Commit(_View):
    hash: str
    subject: str
    author: str
    time: str
    """When it was committed."""


class Counts(_View):
    objects: int
    drifted: int
    contested: int
    held: int


class FleetRow(_View):
    name: str
    namespace: str
    labels: dict[str, str]
    state: State
    """`blocked` waits for a dependency or a sync window; `pending` has not had its first pass."""
    attention: int
    """Higher comes first. 0 is ready; from 5 up, somebody has to act."""
    ready: bool
    health: Health
    reason: str
    message: str
    suspended: bool
    pinned: bool
    progressing: bool
    mode: str
    """The spec's; empty if the App is invalid."""
    source: AppName | None
    commit: Commit | None
    """The commit that is live. Null before the first, and for an App that has only a chart."""
    newest: Commit | None
    """The Source's newest commit, unless that is the live one."""
    counts: Counts
    reconciled_at: str


class Fleet(_View):
    apps: list[FleetRow]
    """By attention, then by namespace and name."""
    removed: list[RemovedApp]
    app_sets: list[AppSetReport]
    problems: list[str]
    """What is wrong with the configuration, or keeps the daemon from starting."""


class FoundCommit(_View):
    commit: Commit
    live: list[str]
    """The Apps whose live commit is this one or a descendant, as NAMESPACE/NAME."""
    behind: list[str]
    """The other Apps of the Sources that have it."""


class FoundCommits(_View):
    commits: list[FoundCommit]
    """Newest first."""
    more: bool
    """Older commits match too."""


class Origin(_View):
    url: str
    """Without credentials. Empty for an App that has only a chart."""
    ref: str
    path: str
    chart: str


class Suspension(_View):
    by: Literal["spec", "operator"]
    """`resume` ends only an operator's."""
    reason: str
    since: str
    until: str


class Pin(_View):
    to: int
    """An id from the history."""
    revision: str
    since: str
    automatic: bool


class Node(_View):
    id: str
    """NAMESPACE/NAME."""
    name: str
    namespace: str
    state: State | Literal["missing", "elsewhere"]
    """`missing` is not configured; `elsewhere` belongs to another shard."""


class Edge(_View):
    app: str
    needs: str


class Graph(_View):
    """The App, all that it depends on, and all that depend on it."""

    nodes: list[Node]
    edges: list[Edge]


class HeldObject(ObjectName):
    group: str
    message: str
    takes: str
    """What else goes with it, for a Namespace or a CRD."""


class Held(_View):
    digest: str
    """For `approve?digest=`."""
    objects: list[HeldObject]


class Strip(ObjectName):
    """A field that was removed from a live object."""

    group: str
    path: str
    value: Any
    manager: str
    """Empty where nobody owned it."""
    time: str
    """Of the latest removal."""
    count: int


class LastAction(_View):
    action: Action
    time: str


class OverviewObject(ObjectReport):
    group: str
    last_action: LastAction | None = Field(alias="lastAction")
    """Its latest write since this daemon began to lead."""


class Overview(FleetRow):
    origin: Origin | None
    error: str
    """Unshortened, with its line breaks. Empty unless the App has failed."""
    advice: str
    """What to do next; commands are in backticks. Empty if there is nothing to do."""
    notes: list[str]
    suspension: Suspension | None
    pin: Pin | None
    graph: Graph
    held: Held | None
    stripped: list[Strip]
    """Newest first."""
    objects: list[OverviewObject]


class Manager(_View):
    manager: str
    operation: str
    time: str
    subresource: str


class Step(_View):
    kind: Literal["field", "item"]
    name: str
    """A mapping's key, or what tells a list's item from the others, like `name=web`."""


class LiveField(_View):
    path: str
    steps: list[Step]
    value: Any
    """A list or mapping, if it is empty or has one owner as a whole. Null for a missing field."""
    managers: list[Manager]
    verdict: Literal["git", "restore", "strip", "report", "keep", "ignore", "share", "default", "missing", "unjudged"]
    """`missing`: Git declares it and the object lacks it. `unjudged`: the App cannot be built."""
    why: str
    wanted: Any
    """Git's value, for `restore` and `missing`."""


class ObjectFields(ObjectName):
    api_version: str = Field(alias="apiVersion")
    group: str
    app: AppName
    revision: str
    """The commit that it was judged against."""
    exists: bool
    fields: list[LiveField]
    """Those with a common parent are adjacent. The object's identity and status are left out."""
    stripped: list[Strip]
    notes: list[str]
