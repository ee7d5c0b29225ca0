"""The part of a plan that is about the Apps which the change removes, and whose objects a daemon would then delete."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from gitopsd.core.fleet.configuration import Configuration
from gitopsd.core.objects.identity import Key, ObjectId
from gitopsd.core.status import Action, AppStatus
from gitopsd.core.syntax.git_url import repository_identity
from gitopsd.oneshot.selection import SourceOverride
from gitopsd.reconcile import finalize
from gitopsd.reconcile.removal import Foresight, Removal, as_held, pruned_in
from gitopsd.reconcile.resources import ResourceReader
from gitopsd.runtime.services import Services


def of_generated_apps(services: Services, files: Configuration, override: SourceOverride) -> list[AppStatus]:
    """The plans of the Apps that the configuration's AppSets stop generating, and of all that go with those."""
    reader = ResourceReader(services)
    if not files.app_sets or not Foresight(services, reader, {}, {}, override.artifact_of).removals(()):
        return []
    # The resources may follow other repositories, for which the planned revision must not stand in.
    own = {key for app_set in files.app_sets.values() for key in app_set.source_keys} & files.sources.keys()
    narrowed = replace(override, planned={repository_identity(files.sources[key].spec.url) for key in own})
    return of_removed_apps(Foresight(services, reader, reader.live(), {}, narrowed.artifact_of), ())


def of_removed_apps(foresight: Foresight, parents: Sequence[AppStatus]) -> list[AppStatus]:
    """`parents` are the plans of Apps on the home cluster, whose deletions may remove other Apps."""
    deletions = {object_id: (plan.app, Action.PRUNED) for plan in parents for object_id in pruned_in(plan)}
    for plan in parents:
        deletions |= {one.id: (plan.app, one.action) for one in plan.objects if one.stale and one.action is Action.HELD}
    removals = foresight.removals(deletions)
    too_many = foresight.too_many() if removals else set()
    plans, held = [], dict[Key, Key]()
    for removal in removals:
        (deleted, through), key = removal.cause, removal.app.key
        plan = replace(removal.status, notes=(_why_removed(removal, deletions), *removal.status.notes))
        if key in too_many:
            held[key], why = key, finalize.why_held(key)
        elif through is not None and through in held:
            held[key] = held[through]
            why = f"it waits for the removal of {through}, which would be held"
        elif deleted is not None and deletions[deleted][1] is Action.HELD:
            held[key] = deletions[deleted][0]
            why = f"it waits for the deletion of {deleted}, which {deletions[deleted][0]} would hold"
        else:
            why = ""
        if held.get(key, key) != key:
            plan = replace(plan, held_by=held[key])
        if plan.objects:
            plans.append(as_held(plan, why) if why else plan)
    return plans


def _why_removed(removal: Removal, deletions: Mapping[ObjectId, tuple[Key, Action]]) -> str:
    deleted, through = removal.cause
    if through is not None:
        why = f"it goes with the App {through}"
    elif deleted is not None:
        why = f"{deletions[deleted][0]} deletes {deleted}"
    else:
        why = f"the AppSet {removal.app.provenance.app_set} no longer generates it"
    return f"a daemon removes this App with its objects, as {why}"
