"""Finds the fields that left Git and that the server keeps all the same, such as a Service's `clusterIP: None`.

Such a field goes on being applied with its live value. That keeps it in our entry of managedFields, which is how every
later diff finds it again, with nothing stored.
"""

from gitopsd.core.fields.fieldset import MISSING, FieldSet, Path, fields, holds, is_item, lacking, value_at, within
from gitopsd.core.fields.managed_fields import Entries, ours_alone
from gitopsd.core.objects.api_status import ApiStatus
from gitopsd.core.objects.identity import Json, dig, group_kind_of

CLUSTER_IP = fields("spec", "clusterIP")
_SERVICE = ("", "Service")
_ALLOCATED = frozenset(fields("clusterIP", "clusterIPs", "nodePort", "healthCheckNodePort"))
"""A new Service gets some value for each of these, and the one that it has now is as good as any."""


def surviving_fields(body: Json, live: Json, applied: Json, entries: Entries, exempt: FieldSet) -> set[Path]:
    """Returns the fields that we applied before, that `body` lacks, and that `applied` still has as they are in `live`.

    Most are defaults that Git used to spell out. Only a comparison with a new object tells those from the rest.
    """
    found = {
        path
        for path in ours_alone(entries)
        if _is_a_dropped_setting(path, body, live) and value_at(applied, path) == value_at(live, path)
    }
    if group_kind_of(live) == _SERVICE:
        found = {path for path in found if path[-1] not in _ALLOCATED}
    if stays_headless(body, applied):
        # The server never allocates this value, so it came from Git unless someone else alone has set it.
        owners = [entry for entry in entries if CLUSTER_IP in entry.paths]
        if not owners or any(entry.is_ours for entry in owners):
            found.add(CLUSTER_IP)
    return {path for path in found if not any(within(path, root) for root in exempt)}


def _is_a_dropped_setting(path: Path, body: Json, live: Json) -> bool:
    """A map or a list item stays for the sake of what others have put into it, so it does not count."""
    if path[0] in fields("metadata", "status") or holds(body, path) or any(map(is_item, lacking(body, path))):
        return False
    value = value_at(live, path)
    return value is not MISSING and not isinstance(value, dict)


def stays_headless(body: Json, live: Json) -> bool:
    """Whether `live` is a headless Service, although `body` would make one with an address."""
    is_headless = group_kind_of(live) == _SERVICE and dig(live, "spec", "clusterIP") == "None"
    return is_headless and not dig(body, "spec", "clusterIP") and dig(body, "spec", "type") != "ExternalName"


def is_refused_as_headless(body: Json, live: Json, refusal: ApiStatus) -> bool:
    """Whether all that is wrong with the update is the kept `clusterIP: None`, as for a new type of Service."""
    blames_address = [cause.field.startswith("spec.clusterIP") for cause in refusal.causes]
    return stays_headless(body, live) and refusal.is_invalid and bool(blames_address) and all(blames_address)


def declare(body: Json, live: Json, path: Path) -> None:
    """Gives `body` the live value of a surviving field."""
    for length in range(1, len(path)):
        if not holds(body, path[:length]):
            value_at(body, path[: length - 1])[path[length - 1][2:]] = {}
    value_at(body, path[:-1])[path[-1][2:]] = value_at(live, path)
