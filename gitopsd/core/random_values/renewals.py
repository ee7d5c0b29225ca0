"""Judges the chosen values: which objects they renew, and which of those writes need a person's approval."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace

from gitopsd.core.inventory.inventory import Record
from gitopsd.core.objects.digest import Digester
from gitopsd.core.objects.identity import ObjectId
from gitopsd.core.random_values.values import Cause, Copy, Standing, Value
from gitopsd.core.render.desired import Desired, Renewal


def renewals_of(
    values: Sequence[Value],
    records: Mapping[ObjectId, Record],
    displacing: Collection[Copy],
    digest: Digester,
) -> dict[ObjectId, Renewal]:
    """`displacing` are the places whose new value would take the place of a generated one that is not found there."""
    changing = [(value, copy) for value in values for copy in value.copies if copy.cause and copy.live != value.chosen]
    unasked = {copy for value, copy in changing if _is_unasked_replacement(value, copy, displacing)}
    held = _sharing_with({copy.field.object for copy in unasked}, changing)
    in_use = {value.chosen for value in values}
    digests_in_use = set(map(digest, in_use))
    found: dict[ObjectId, Renewal] = dict.fromkeys(held, Renewal(needs_approval=True))
    for value in values:
        causes = _causes_of(value)
        for copy in (copy for copy in value.copies if copy.cause):
            record = records.get(copy.field.object, Record(""))
            had_one = copy.live is not None or (bool(record.uid) and causes != {Cause.UNPLACED})
            is_replaced = had_one and bool(causes) and copy.live != value.chosen
            # A process that died may have written the value, or only its other copies, and told nobody.
            has_given_up = record.renewing and not record.generated <= digests_in_use
            was_cut_short = has_given_up and digest(value.chosen) not in record.generated
            if is_replaced or was_cut_short or copy in unasked:
                renewal = found.get(copy.field.object, Renewal())
                path = (copy.field.path,) if copy.field.in_secret else ()
                retired = {digest(copy.live)} if copy.live and copy.live not in in_use else set()
                found[copy.field.object] = replace(
                    renewal,
                    fields=tuple(sorted({*renewal.fields, *path})),
                    is_asked=renewal.is_asked or Cause.ASKED in causes,
                    retires=renewal.retires | retired,
                )
    return found


def _causes_of(value: Value) -> set[Cause]:
    return {root.cause for root in value.roots() if root.cause}


def _is_unasked_replacement(value: Value, copy: Copy, displacing: Collection[Copy]) -> bool:
    """Whether nothing but a new build takes a generated value from a live Secret."""
    if not copy.field.in_secret:
        return False
    causes = _causes_of(value)
    if causes == {Cause.UNPLACED}:
        return copy.live is not None or copy in displacing
    if causes == {Cause.LOST} and copy.cause is Cause.UNPLACED and copy.usable is None:
        # Another copy is lost, but the value is not: this Secret has it, in a form that the build cannot use.
        return copy.live is not None or copy in displacing
    # The build has made one value of two.
    rivals = {other.usable for other in value.copies if other.standing is Standing.AS_APPLIED}
    return not causes and copy.standing is Standing.AS_APPLIED and {copy.live, value.chosen} <= rivals


def _sharing_with(objects: set[ObjectId], changing: Sequence[tuple[Value, Copy]]) -> set[ObjectId]:
    """Returns these objects, and all that would not fit them if they were written alone."""
    groups: dict[object, set[ObjectId]] = {}
    for value, copy in changing:
        for root in value.roots():
            if root.cause is not None:
                groups.setdefault(root.cause if root.is_certificate else root, set()).add(copy.field.object)
    while more := {found for group in groups.values() if group & objects for found in group} - objects:
        objects = objects | more
    return objects


def rolling_with(workload: Desired, configuration: Sequence[Desired]) -> Desired:
    """Ties the write that restarts a workload's Pods to the renewal of the ConfigMaps and Secrets that they read."""
    if any(item.is_random for item in configuration):
        workload = replace(workload, is_random=True)
    if not (renewals := [item.renewal for item in configuration if item.renewal]):
        return workload
    own = workload.renewal or Renewal()
    needs_approval = any(renewal.needs_approval for renewal in (own, *renewals))
    is_asked = any(renewal.is_asked for renewal in (own, *renewals))
    return replace(workload, renews=True, renewal=replace(own, needs_approval=needs_approval, is_asked=is_asked))
