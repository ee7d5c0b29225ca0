"""Tells whether a record that someone else wrote has already deployed what a build does, so that no hook is due."""

from gitopsd.core.helm.record import ReleaseRecord, comparable
from gitopsd.core.helm.recording import contents_of
from gitopsd.core.objects import helm
from gitopsd.core.objects.digest import Digester
from gitopsd.core.objects.identity import dig
from gitopsd.core.render.desired import DesiredSet
from gitopsd.core.render.helm_release import Takeover

_UPGRADE_EVENTS = frozenset({"pre-upgrade", "post-upgrade"})


def takeover_of(desired: DesiredSet, theirs: ReleaseRecord, number: int, digest: Digester) -> Takeover | None:
    """`desired` was rendered at the position of that record. Returns None if it calls for an upgrade.

    Either the chart and values are the same, or what they yield is. Flux, for one, changes the version of a chart from
    Git, and folds values files into the chart's own.
    """
    ours = contents_of(desired, {})
    has_same_objects = _objects(ours) == _objects(theirs)
    if not (has_same_source(ours, theirs) or (has_same_objects and _has_upgrade_hooks_of(desired, theirs))):
        return None
    is_same_record = (
        has_same_objects and _version(ours) == _version(theirs) and ours.seal(digest) == theirs.seal(digest)
    )
    return Takeover(number, is_same_record)


def has_same_source(one: ReleaseRecord, other: ReleaseRecord) -> bool:
    """Whether both were rendered from the same chart and values."""
    return _source(one) == _source(other)


def _objects(record: ReleaseRecord) -> object:
    return {key: comparable(found.body) for key, found in record.objects.items()}


def _version(record: ReleaseRecord) -> object:
    return [dig(record.json, "chart", "metadata", field) for field in ("name", "version", "appVersion")]


def _source(record: ReleaseRecord) -> object:
    templates = dig(record.json, "chart", "templates")
    files = {str(dig(one, "name")): dig(one, "data") for one in templates} if isinstance(templates, list) else {}
    return _version(record), files, dig(record.json, "chart", "values") or {}, record.values


def _has_upgrade_hooks_of(desired: DesiredSet, record: ReleaseRecord) -> bool:
    recorded = [comparable(found.body) for _, found in record.hooks]
    bodies = (item.body() for item in desired.hooks.values() if not item.is_random)
    return all(comparable(body) in recorded for body in bodies if _UPGRADE_EVENTS.intersection(helm.events_of(body)))
