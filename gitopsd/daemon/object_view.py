"""An object's fields, as the API gives them."""

from gitopsd.core.errors import StoppedError
from gitopsd.core.objects.identity import Json, Key, ObjectId
from gitopsd.core.status import FieldVerdict
from gitopsd.daemon.views import ViewContext
from gitopsd.reconcile.inspect import Inspector
from gitopsd.runtime.services import Services


def object_fields(scene: ViewContext, key: Key, object_id: ObjectId) -> Json:
    app, services = scene.configuration.app(key), scene.services
    if not isinstance(services, Services):
        raise StoppedError(f"the daemon is not ready: {services.message if services else 'it is starting'}")
    found = Inspector(services, app, object_id).inspect()
    return {
        **object_id._asdict(),
        "apiVersion": found.api_version,
        "app": key._asdict(),
        "revision": found.revision,
        "exists": found.exists,
        "fields": [_field(verdict) for verdict in found.fields],
        "stripped": [strip.to_json() for strip in scene.stored(key).strips if strip.id == object_id],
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
