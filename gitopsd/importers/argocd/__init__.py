"""Imports Argo CD's Applications and ApplicationSets as Sources, Apps and AppSets.

`convert` picks the objects, hands each to `mapping`, and adds the notes about the import as a whole. `gitopsd import
argocd` calls it.
"""

import unicodedata
from collections.abc import Iterator

from gitopsd.config.input_object import InputObject
from gitopsd.core.objects.identity import dig
from gitopsd.importers.argocd.mapping.app_sets import generated_by, import_application_set
from gitopsd.importers.argocd.mapping.application import GROUP, KINDS
from gitopsd.importers.argocd.mapping.apps import import_application
from gitopsd.importers.argocd.mapping.installation import FLAGS, SECRET_TYPE, SETTINGS, ArgoInstallation
from gitopsd.importers.reading import ObjectReader
from gitopsd.importers.result import ImportResult

_LABELS = {"Secret": SECRET_TYPE, "ConfigMap": "app.kubernetes.io/part-of"}
_NOTES = (
    "Some of a build is decided by files that the import does not see: .jsonnet files, .argocd-source*.yaml and the "
    "+argocd:skip-file-rendering comment mean nothing to gitopsd. Read `gitopsd plan` before the first sync.",
    "Unlike Argo CD, gitopsd holds large deletions, and those of Namespaces, CRDs and volumes, for approval.",
)


def convert(reader: ObjectReader) -> ImportResult:
    objects = [one for one in reader.read({GROUP: KINDS}, "argocd", _LABELS) if _is_relevant(one)]
    has_any = any(one.group == GROUP for one in objects)
    result = ImportResult("Argo CD", objects if has_any else [], reader.settings.state_namespace)
    result.notes += _NOTES
    argo = ArgoInstallation(result)
    applications = argo.of_kind("Application")
    for one in argo.of_kind("ApplicationSet"):
        generated = generated_by(one, applications)
        if import_application_set(one, generated, argo):
            for obj in generated:
                obj.needless = f"the AppSet made from {one.title} generates it"
    # Where two share a name, the one in Argo CD's own namespace keeps it.
    for one in sorted(applications, key=lambda one: one.namespace not in argo.namespaces):
        if not one.needless:
            import_application(one, argo)
    result.notes += _closing_notes(argo)
    return result


def _is_relevant(one: InputObject) -> bool:
    """Leaves out Argo Rollouts and Workflows, which share the API group. A misspelt kind is kept, to be listed."""
    if one.group == GROUP:
        return unicodedata.normalize("NFKC", one.kind).lower().startswith("app")
    return one.kind == "Secret" or one.name in (SETTINGS, FLAGS)


def _closing_notes(argo: ArgoInstallation) -> Iterator[str]:
    documents = argo.result.documents
    if any(dig(document.app_spec, "kustomize", "allowRemote") for document in documents):
        yield (
            'Argo CD fetches any remote base or chart dependency, and so does kustomize.allowRemote: ["*"]. '
            "Narrow it, or remove it from the Apps that have none."
        )
    if documents and not argo.of_kind("Secret"):
        yield "No Secret of Argo CD's was read. Give each private repository a secretRef."
    if documents and not any(one.name == SETTINGS for one in argo.of_kind("ConfigMap")):
        yield f"{SETTINGS} was not read, so neither were its kustomize options, exclusions and customizations."
