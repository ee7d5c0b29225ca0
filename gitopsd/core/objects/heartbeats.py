"""The fields that change every few seconds only to show that something is alive, as on Nodes and Leases."""

from gitopsd.core.objects.identity import Json, dig

BOOKKEEPING = ("resourceVersion", "managedFields")
"""The keys in an object's metadata that change with every write."""
_IN_CONDITIONS = ("lastHeartbeatTime", "lastProbeTime")
_IN_LEASES = "renewTime"
KEYS = (*BOOKKEEPING, *_IN_CONDITIONS, _IN_LEASES)
"""Every key that `without_heartbeats` removes."""


def has_heartbeats(obj: Json) -> bool:
    return _is_renewed(obj) or any(dig(one, key) for one in _conditions(obj) for key in _IN_CONDITIONS)


def without_heartbeats(obj: Json) -> Json:
    """Returns the object without all that a heartbeat changes. One that has no heartbeats is returned as it is."""
    if not has_heartbeats(obj):
        return obj
    steady = {**obj, "metadata": _without(obj["metadata"], *BOOKKEEPING)}
    if _is_renewed(obj):
        steady["spec"] = _without(obj["spec"], _IN_LEASES)
    if conditions := _conditions(obj):
        kept = [_without(one, *_IN_CONDITIONS) if isinstance(one, dict) else one for one in conditions]
        steady["status"] = {**obj["status"], "conditions": kept}
    return steady


def _is_renewed(obj: Json) -> bool:
    return obj.get("kind") == "Lease" and bool(dig(obj, "spec", _IN_LEASES))


def _conditions(obj: Json) -> list[object]:
    conditions = dig(obj, "status", "conditions")
    return conditions if isinstance(conditions, list) else []


def _without(fields: Json, *keys: str) -> Json:
    return {key: value for key, value in fields.items() if key not in keys}
