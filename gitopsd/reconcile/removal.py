"""Works out what the removal of an App deletes, before the App is removed."""

from gitopsd.core.objects.identity import Json, Key, ObjectId, dig
from gitopsd.core.spec.app import PROTECTED_KINDS
from gitopsd.runtime.services import Services


def objects_going_with(services: Services, resource: Json) -> list[ObjectId]:
    """The objects that are deleted once this live App or AppSet resource is."""
    if dig(resource, "spec", "deletionPolicy") != "Delete":
        return []
    app = Key(resource["metadata"]["namespace"], resource["metadata"]["name"])
    records = services.stored(app).inventory.records
    return [found for found, record in records.items() if not record.keep and found.kind not in PROTECTED_KINDS]
