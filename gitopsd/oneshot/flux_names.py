"""Finds the Apps that a person means by the name of a Kustomization or a HelmRelease."""

from collections.abc import Collection

from gitopsd.core.errors import NotFoundError
from gitopsd.core.objects import flux
from gitopsd.core.objects.identity import Key

_KINDS = {"kustomization": "Kustomization", "ks": "Kustomization", "helmrelease": "HelmRelease", "hr": "HelmRelease"}


def apps_named(text: str, apps: Collection[Key]) -> list[Key]:
    """Reads `[KIND/][NAMESPACE/]NAME`, or an App's own name, and returns all that fit. Raises NotFoundError."""
    *place, name = text.split("/")
    kinds = [_KINDS[place.pop(0).lower()]] if place and place[0].lower() in _KINDS else []

    def fits(app: Key) -> bool:
        spellings = [flux.document_name(kind, app._replace(name=name))[1] for kind in kinds or _KINDS.values()]
        return place in ([], [app.namespace]) and (app in spellings or (not kinds and app.name == name))

    if not (found := sorted(filter(fits, apps))):
        raise NotFoundError(f"there is no Kustomization or HelmRelease named {text!r}")
    return found
