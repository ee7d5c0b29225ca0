"""Whether the Apps that an App depends on let it go ahead."""

from collections.abc import Callable, Mapping
from typing import NamedTuple

from gitopsd.core.health.status import is_met
from gitopsd.core.objects.identity import Json, Key, dig
from gitopsd.core.reason import Reason
from gitopsd.core.spec.app import App
from gitopsd.core.status import AppStatus
from gitopsd.core.syntax.cel import evaluate


class Blocker(NamedTuple):
    """Why an App may not begin a new revision."""

    reason: Reason
    message: str
    passes: bool = False
    """It is expected to go away by itself, so it is worth waiting for."""

    @property
    def is_mistake(self) -> bool:
        return self.reason is not Reason.DEPENDENCY_NOT_READY


def mistake(app: App, apps: Mapping[Key, App]) -> Blocker | None:
    """A dependency that is not configured, or a cycle. Neither passes by waiting."""
    if missing := [key for key in app.dependency_keys if key not in apps]:
        return Blocker(Reason.DEPENDENCY_NOT_FOUND, f"it depends on the App {missing[0]}, which is not configured")
    came_from, queue = dict[Key, Key](), [app.key]
    for key in queue:
        for needed in apps[key].dependency_keys:
            if needed in apps and needed not in came_from:
                came_from[needed] = key
                queue.append(needed)
    if app.key not in came_from:
        return None
    cycle = [app.key, came_from[app.key]]
    while cycle[-1] != app.key:
        cycle.append(came_from[cycle[-1]])
    names = " -> ".join(key.name for key in reversed(cycle))
    return Blocker(Reason.DEPENDENCY_CYCLE, f"dependsOn forms a cycle: {names}")


def blocker(
    app: App,
    commit: str,
    apps: Mapping[Key, App],
    status_of: Callable[[Key], AppStatus | None],
    resource_of: Callable[[App], Json | None] = lambda _: None,
) -> Blocker | None:
    """`status_of` gives None for an App whose reconcile at its Source's commit is still to come.

    `resource_of` gives the live resource of Flux's that an App was made from, if there is one.
    """
    if not app.spec.depends_on:
        return None
    found = []
    for dependency in app.spec.depends_on:
        if (needed := apps.get(app.key_of(dependency))) is None:
            continue
        status = status_of(needed.key)
        if dependency.ready_expr is not None:
            subjects = {"self": resource_of(app) or _as_resource(app, None)}
            subjects["dep"] = resource_of(needed) or _as_resource(needed, status)
            is_outsider = app.provenance.is_tenant or (app.provenance.is_flux and not needed.provenance.is_flux)
            if is_outsider and needed.key.namespace != app.key.namespace:
                subjects["dep"] = {"status": subjects["dep"]["status"]}  # The rest could be found out bit by bit.
            found.append(_held_by_expression(dependency.ready_expr, subjects, needed, status))
        if dependency.ready_expr is None or dependency.also_ready:
            if needed.spec.suspend and (resource := resource_of(needed)) is not None:
                status = _as_last_reported(needed, resource, commit)
            found.append(_held_by(needed, status, app, commit))
    return mistake(app, apps) or min(filter(None, found), key=lambda problem: problem.passes, default=None)


def _held_by(needed: App, status: AppStatus | None, app: App, commit: str) -> Blocker | None:
    key = needed.key
    if status is None:
        return Blocker(Reason.DEPENDENCY_NOT_READY, f"waiting for the App {key}", passes=True)
    if not status.ready:
        return Blocker(Reason.DEPENDENCY_NOT_READY, f"the App {key} is not ready ({status.reason})", status.progressing)
    if needed.source_key == app.source_key and status.revision != commit:
        return Blocker(Reason.DEPENDENCY_NOT_READY, f"the App {key} is at another commit ({status.reason})")
    return None


def _as_last_reported(needed: App, resource: Json, commit: str) -> AppStatus:
    """Flux goes by a suspended resource's last status. Only that of a Kustomization has to be at the same revision."""
    applied = str(dig(resource, "status", "lastAppliedRevision"))
    is_at_commit = resource["kind"] != "Kustomization" or applied.endswith(commit)
    revision = commit if is_at_commit else applied
    return AppStatus(needed.key, revision, ready=is_met(resource, "Ready"), reason=Reason.SUSPENDED)


def _held_by_expression(expression: str, subjects: Json, needed: App, status: AppStatus | None) -> Blocker | None:
    try:
        if evaluate(expression, subjects, bool):
            return None
        cause = "it is false"
    except ValueError as error:
        cause = str(error)
    passes = status is None or status.progressing
    return Blocker(Reason.DEPENDENCY_NOT_READY, f"the App {needed.key} does not meet its readyExpr: {cause}", passes)


def _as_resource(app: App, status: AppStatus | None) -> Json:
    """Returns what an expression sees of one of our own Apps. It has the fields that Flux's users read most."""
    generation = app.provenance.generation or 1
    resource = app.model_dump(mode="json", by_alias=True, exclude_none=True)
    resource["metadata"]["generation"] = generation
    if status is None:
        return resource | {"status": {"observedGeneration": -1}}
    holds = "Unknown" if status.progressing and not status.ready else str(status.ready)
    ready = {"type": "Ready", "status": holds, "reason": str(status.reason), "observedGeneration": generation}
    return resource | {"status": {"observedGeneration": generation, "conditions": [ready]}}
