"""Argo CD's Applications and ApplicationSets, as Sources, Apps and AppSets."""

from gitopsd.importers.argocd.application import import_application
from gitopsd.importers.argocd.application_sets import generated_by, import_application_set
from gitopsd.importers.argocd.installation import LABELLED, Installation, is_relevant
from gitopsd.importers.argocd.subject import GROUP, KINDS
from gitopsd.importers.reading import Input
from gitopsd.importers.result import ImportResult

_NOTES = (
    "Some of a build is decided by files that the import does not see: .jsonnet files, .argocd-source*.yaml and the "
    "+argocd:skip-file-rendering comment mean nothing to gitopsd. Read `gitopsd plan` before the first sync.",
    "Unlike Argo CD, gitopsd holds large deletions, and those of Namespaces, CRDs and volumes, for approval.",
)


def convert(given: Input) -> ImportResult:
    originals = [one for one in given.read({GROUP: KINDS}, "argocd", LABELLED) if is_relevant(one)]
    has_any = any(one.group == GROUP for one in originals)
    result = ImportResult("Argo CD", originals if has_any else [], given.settings.state_namespace)
    result.notes += _NOTES
    argo = Installation(result)
    applications = argo.of_kind("Application")
    for one in argo.of_kind("ApplicationSet"):
        generated = generated_by(one, applications)
        if import_application_set(one, generated, argo):
            for application in generated:
                application.needless = f"the AppSet made from {one.title} generates it"
    # Where two share a name, the one in Argo CD's own namespace keeps it.
    for one in sorted(applications, key=lambda one: one.namespace not in argo.namespaces):
        if not one.needless:
            import_application(one, argo)
    argo.finish()
    return result
