"""Keeps a repository that installs Flux from bringing back the controllers that `--flux` replaces.

Their Deployments are kept as Git has them, which is how a change to their lockdown flags reaches us. But they are
never scaled, and one that was deleted stays so, unless it is the only place that would have those flags.
"""

from dataclasses import replace

from gitopsd.core.fields.markers import UPDATE_ONLY
from gitopsd.core.objects import flux, kinds
from gitopsd.core.objects.digest import Digester
from gitopsd.core.objects.identity import dig
from gitopsd.core.render.desired import Desired, DesiredSet


def without_starting_flux(desired: DesiredSet, digest: Digester) -> DesiredSet:
    idle = {object_id: _idle(item, digest) for object_id, item in desired.objects.items() if _is_controller(item)}
    if not idle:
        return desired
    return replace(desired, objects={**desired.objects, **idle}, scaled=desired.scaled | idle.keys())


def _is_controller(item: Desired) -> bool:
    if item.id.group_kind != ("apps", "Deployment") or not item.id.name.startswith(flux.CONTROLLERS):
        return False
    return bool(dig(item.body(), "metadata", "labels", flux.PART_OF) == "flux")


def _idle(item: Desired, digest: Digester) -> Desired:
    body = item.body()
    if isinstance(body.get("spec"), dict):
        body["spec"]["replicas"] = 0
    is_locked_down = any(word.startswith(flux.LOCKDOWN_FLAGS) for word in flux.arguments_of(body))
    markers = item.markers if is_locked_down else item.markers | UPDATE_ONLY
    # Its flags are to be known before any tenant's resource exists.
    return replace(item.with_body(body, digest), markers=markers, stage=kinds.CONFIGURATION)
