"""Says what a revision is to Helm: an install, an upgrade or a rollback, and with which number."""

from collections.abc import Sequence

from gitopsd.core.helm.record import DEPLOYED, UNINSTALLED, UNINSTALLING, Summary
from gitopsd.core.inventory import history
from gitopsd.core.inventory.history import HelmRevision, Revision
from gitopsd.core.objects.helm import Operation
from gitopsd.core.render.helm_release import Position, RenderedRelease


def release_of(entry: Revision | None, name: str, namespace: str) -> HelmRevision | None:
    """What the entry is to Helm, if it is about this release."""
    release = entry.release if entry else None
    return release if release and (release.name, release.namespace) == (name, namespace) else None


def stamp_of(entry: Revision) -> str:
    return f"{entry.id}.{entry.digest}"


def is_known(record: Summary, entries: Sequence[Revision]) -> bool:
    """Whether the App has written the record or taken it over."""
    return any(is_of(record, entry) for entry in entries)


def is_of(record: Summary, entry: Revision) -> bool:
    """The stamp tells even if the process died before it could store the UID."""
    return entry.release is not None and (record.uid == entry.release.uid or record.stamp == stamp_of(entry))


def next_position(records: Sequence[Summary], ours: HelmRevision | None) -> Position:
    """`ours` is the App's latest revision, which has no record while it is under way, or if that was deleted."""
    if records:
        is_installed = records[-1].status not in (UNINSTALLING, UNINSTALLED)
    elif ours is None or ours.operation is Operation.UNINSTALL:
        is_installed = False
    else:
        is_installed = ours.operation is not Operation.INSTALL or bool(ours.status)
    return Position(_next_number(records, ours), is_install=False) if is_installed else Position()


def new_revision(
    release: RenderedRelease,
    records: Sequence[Summary],
    entries: Sequence[Revision],
    name: str,
    *,
    restored: Revision | None,
    has_objects: bool,
    reset_at: str = "",
) -> HelmRevision:
    """Returns what a build that is about to begin is to Helm. `name` is its digest in the history.

    `has_objects` says that another tool, or the `template` lifecycle, has deployed the chart with no record. Its
    install hooks are then not run again, and a failure cannot uninstall it.
    """
    ours = release_of(history.deployed(entries), release.name, release.namespace)
    restores = release_of(restored, release.name, release.namespace)
    position, takeover = release.position, release.takeover
    is_first = not (records or ours)
    if takeover is not None:
        operation, number = Operation.UPGRADE, takeover.number + (not takeover.is_same_record)
    elif restores is not None and not next_position(records, ours).is_install:
        operation, number = Operation.ROLLBACK, _next_number(records, ours)
    elif position.is_install:
        operation = Operation.UPGRADE if has_objects and is_first else Operation.INSTALL
        number = _next_number(records, None)
    else:
        operation, number = Operation.UPGRADE, max(position.revision, _next_number(records, ours))
    return HelmRevision(
        name=release.name,
        namespace=release.namespace,
        storage_namespace=release.storage_namespace,
        operation=operation,
        number=number,
        rendered_as=position,
        restores=restores.number if restores and operation is Operation.ROLLBACK else 0,
        is_takeover=takeover is not None,
        attempt=_attempts_at(name, entries, reset_at) + 1,
        chart=release.chart,
        force_at=release.force_at,
        reset_at=reset_at,
        uid=next((one.uid for one in records if takeover and one.number == number), ""),
    )


def _next_number(records: Sequence[Summary], ours: HelmRevision | None) -> int:
    """A revision that was overtaken has no record, but its number may be in the name of a Job."""
    return max([ours.number if ours else 0, *(record.number for record in records)]) + 1


def _attempts_at(name: str, entries: Sequence[Revision], reset_at: str) -> int:
    """How often in a row the revision has failed since the last reset. Remediations between the tries do not count."""
    for entry in entries:
        if entry.release and entry.release.operation in (Operation.INSTALL, Operation.UPGRADE):
            is_same = entry.digest == name and entry.release.reset_at == reset_at
            return entry.release.attempt if is_same and entry.release.failed_at else 0
    return 0


def surplus(records: Sequence[Summary], max_history: int) -> list[Summary]:
    """Returns the oldest records beyond the limit, where 0 is no limit. The last one and the deployed one stay."""
    older = [record for record in records[:-1] if record.status != DEPLOYED]
    return older[: max(len(records) - max_history, 0)] if max_history else []
