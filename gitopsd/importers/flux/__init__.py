"""Imports Flux's objects as Sources, Apps and Notifiers. docs/import-flux.md describes the mapping.

`reading` and `checkout` find the objects, as a `FluxInstallation`. `conversion` maps them with `config.flux`, and names
and links the documents. `convert` runs both, and adds the notes about the import as a whole. `gitopsd import flux`
calls it.
"""

from gitopsd.importers.flux.conversion import Conversion
from gitopsd.importers.flux.reading import read_installation
from gitopsd.importers.reading import ObjectReader
from gitopsd.importers.result import ImportResult

_RETIRING = (
    "Suspend every Kustomization and HelmRelease before these Apps write, and delete none that is not suspended: Flux "
    "would delete its workloads. Keep Flux's namespace (flux uninstall --keep-namespace), whose Secrets are still used."
)
_EDITING = (
    "Once the Apps have taken over, edits to Flux's objects in Git do nothing: edit these documents instead. "
    "Remove those objects from Git, and after them the patches with `$patch: delete`."
)
_GUARD = "Unlike Flux, pruneGuard holds large deletions, and those of Namespaces, CRDs and volumes, for approval."
_RECORDS = (
    "Each HelmRelease's App continues its release from Helm's records, the Secrets sh.helm.release.v1.*. Keep them, "
    "and the namespace that they are in."
)
_MARKERS = (
    "Image markers are kept. They work while Flux's image controllers and their objects stay, if this file is "
    "committed under the path that an ImageUpdateAutomation updates."
)
_FLAGS = (
    "Flux's controllers were not seen. If they run with --default-service-account, give each App that "
    "serviceAccountName, or it gets gitopsd's own rights."
)


def convert(reader: ObjectReader) -> ImportResult:
    installation, unseen = read_installation(reader)
    conversion = Conversion(installation, reader.namespace, reader.settings.state_namespace)
    result = conversion.run()
    kinds = {one.kind for one in conversion.apps}
    lacks_account = any(not app.spec["serviceAccountName"] for app in conversion.apps.values())
    applying = {
        _RETIRING: bool(kinds),
        _EDITING: "Kustomization" in kinds,
        _GUARD: bool(kinds),
        _RECORDS: "HelmRelease" in kinds,
        _MARKERS: any(document.image_markers for document in result.documents),
        _FLAGS: lacks_account and not installation.flags.of_controllers,
    }
    result.notes = installation.notes + [note for note, applies in applying.items() if applies]
    result.unseen = unseen
    return result
