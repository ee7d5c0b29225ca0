"""Holds and the decisions that end them.

A hold is about a deletion, or about a write that would lose data. The record remembers what the hold named as lost, and
an approval covers only that.
"""

import hashlib
from collections.abc import Iterable
from dataclasses import replace

from gitopsd.core.inventory.inventory import Inventory, Record
from gitopsd.core.objects.identity import ObjectId
from gitopsd.core.render.desired import Desired
from gitopsd.core.status import Impact


def awaiting_approval(inventory: Inventory) -> list[ObjectId]:
    return sorted(found for found, record in inventory.records.items() if record.awaits_approval)


def approval_digest(inventory: Inventory, held: Iterable[ObjectId]) -> str:
    """Identifies exactly these holds, so that a person approves what they saw.

    It covers the objects' UIDs, since an object that was made anew under the same name is another one.
    """
    records = inventory.records
    named = [(*found, records[found].uid, *sorted(records[found].named)) for found in sorted(held)]
    return hashlib.sha256(ascii((*inventory.app, inventory.target_cluster, named)).encode()).hexdigest()[:32]


def names_in(impact: Impact | None) -> frozenset[str]:
    """What `Record.named` stores for this impact. Objects go by name, so that an approval outlasts a restore."""
    if impact is None:
        return frozenset()
    return frozenset(map(_name, (*impact.fields, *impact.objects)))


def name_of_manifest(desired: Desired) -> str:
    """Ties the decision on a held write to its manifest. One with random values has no lasting digest."""
    return _name("" if desired.is_random else desired.digest)


def _name(item: object) -> str:
    return hashlib.sha256(ascii(item).encode()).hexdigest()[:12]


def is_approved(record: Record, lost: frozenset[str]) -> bool:
    """Whether the record has an approval that named all of this."""
    return record.approved and lost <= record.named


def held(record: Record, lost: frozenset[str]) -> Record:
    """Returns the record of a hold that names this. Any earlier decision was about something else."""
    return replace(record, held=True, approved=False, declined=False, named=lost)


def without_hold(record: Record) -> Record:
    if not (record.held or record.approved or record.declined or record.named):
        return record
    return replace(record, held=False, approved=False, declined=False, named=frozenset())


def was_shown(inventory: Inventory, object_id: ObjectId, lost: frozenset[str]) -> bool:
    """Whether the flag of a one-shot sync may decide this hold.

    If any hold is stored, the flag is about those, and what came since must not slip through with them.
    """
    if (record := inventory.records.get(object_id)) is not None and record.held:
        return lost <= record.named
    return not inventory.has_holds
