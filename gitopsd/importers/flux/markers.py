"""Moves the image markers of Flux's objects to the same values in our documents, and lists those that have no place."""

from gitopsd.config.input_object import InputObject, field_name
from gitopsd.core.syntax.pointer import Location
from gitopsd.importers.image_markers import value_at
from gitopsd.importers.result import ImportResult, OutputDocument

# For each kind, where a field of its spec, with all below it, is in the spec of its document.
_PLACES: dict[str, dict[Location, Location]] = {
    "HelmRelease": {("values",): ("helm", "values"), ("chart", "spec", "version"): ("helm", "chart", "version")},
    "HelmChart": {("version",): ("chart", "version")},
    "Kustomization": {("images",): ("images",)},
    "GitRepository": {("ref",): ("ref",)},
    "OCIRepository": {("ref",): ("ref",)},
}


def carry(result: ImportResult) -> None:
    documents = {document.origins[0]: document for document in result.documents}
    for one in result.objects:
        for at, policy in one.image_markers.items():
            if policy and one in documents and (place := _place(at, one, documents[one])):
                documents[one].image_markers[place] = policy
            else:
                one.fields.lose_unplaced(f"{field_name(at)} has an image marker, but will keep today's value")


def _place(at: Location, one: InputObject, document: OutputDocument) -> Location | None:
    for theirs, ours in _PLACES.get(one.kind, {}).items():
        if at[: len(theirs) + 1] == ("spec", *theirs):
            place, value = ("spec", *ours, *at[len(theirs) + 1 :]), value_at(one.body, at)
            if value is not None and "\n" not in str(value) and value_at(document.body(), place) == value:
                return place
    return None
