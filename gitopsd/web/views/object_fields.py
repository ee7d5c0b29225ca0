"""An object's fields, as the API gives them."""

from gitopsd.core.objects.identity import Json, Key, ObjectId
from gitopsd.core.status import FieldVerdict
from gitopsd.web.backend import FleetState


def object_fields(fleet: FleetState, key: Key, object_id: ObjectId) -> Json:
    found = fleet.inspect(fleet.configuration.app(key), object_id)
    return {
        **object_id._asdict(),
        "apiVersion": found.api_version,
        "app": key._asdict(),
        "revision": found.revision,
        "exists": found.exists,
        "fields": [_field(verdict) for verdict in found.fields],
        "stripped": [strip.to_json() for strip in fleet.inventory(key).strips if strip.id == object_id],
        "notes": list(found.notes),
    }


def _field(verdict: FieldVerdict) -> Json:
    return {
        **verdict.to_json(),
        "steps": [
            {"kind": "item", "name": step[1:-1]} if key is None else {"kind": "field", "name": key}
            for step, key in zip(verdict.steps, verdict.keys, strict=True)
        ],
        "wanted": verdict.wanted,
    }
