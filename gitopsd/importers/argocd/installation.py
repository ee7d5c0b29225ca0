"""What the Applications of one Argo CD share: repositories, clusters, projects and settings."""

import unicodedata

from gitopsd.core.objects.identity import Json, Key, dig
from gitopsd.importers.argocd.credentials import SECRET_TYPE, Credentials
from gitopsd.importers.argocd.differences import global_rules
from gitopsd.importers.argocd.nesting import Nesting
from gitopsd.importers.argocd.projects import Project
from gitopsd.importers.argocd.subject import GROUP, KINDS, Subject
from gitopsd.importers.input_object import InputObject
from gitopsd.importers.result import ImportResult, OutputDocument

LABELLED = {"Secret": SECRET_TYPE, "ConfigMap": "app.kubernetes.io/part-of"}
_SETTINGS, _FLAGS = "argocd-cm", "argocd-cmd-params-cm"
# The other settings are about Argo CD's own page, users and load.
_DEPLOYING = ("resource.", "kustomize.", "helm.", "repositor", "configManagementPlugins", "globalProjects")
_HARMLESS = ("resource.customizations.ignoreResourceUpdates", "resource.ignoreResourceUpdates", "resource.links")
_BUILD_OPTIONS = {"--enable-helm", "--load-restrictor", "--load_restrictor", "LoadRestrictionsNone"}


def is_relevant(one: InputObject) -> bool:
    """Argo Rollouts and Argo Workflows share the API group. A misspelt kind of Argo CD's is kept, to be listed."""
    if one.group == GROUP:
        return unicodedata.normalize("NFKC", one.kind).lower().startswith("app")
    return one.kind == "Secret" or one.name in (_SETTINGS, _FLAGS)


class Installation:
    def __init__(self, result: ImportResult) -> None:
        self.result = result
        self.namespaces = {"argocd", *(one.namespace for one in result.originals if one.kind not in KINDS[:2])}
        """Argo CD's own."""
        self.credentials = Credentials(self.of_kind("Secret"), result)
        self.projects = {one.name: Project(one) for one in self.of_kind("AppProject")}
        self.nesting = Nesting([one for one in result.originals if one.group == GROUP], self.namespaces)
        self.ignore: list[Json] = []
        self.enables_helm = self.globs_as_we_do = False
        self._shared: list[InputObject] = []
        self._sources: dict[Key, OutputDocument] = {}
        for one in self.of_kind("ConfigMap"):
            one.needless = "none of it decides what is deployed"
            if one.name == _SETTINGS:
                self._read_settings(one)
            elif dig(one.body, "data", "applicationsetcontroller.enable.new.git.file.globbing") == "true":
                self.globs_as_we_do, one.needless = True, "read for the meaning of file globs"

    def of_kind(self, kind: str) -> list[InputObject]:
        return [one for one in self.result.originals if one.kind == kind]

    def _read_settings(self, settings: InputObject) -> None:
        data = settings.fields.child("data")
        data.pass_over(*(key for key in data.raw if key.startswith(_HARMLESS) or not key.startswith(_DEPLOYING)))
        options = set(data.text("kustomize.buildOptions").replace("=", " ").split())
        self.enables_helm = "--enable-helm" in options
        if options - _BUILD_OPTIONS:
            data.lose("kustomize.buildOptions", "only --enable-helm and --load-restrictor have counterparts")
        self.ignore = global_rules(data)
        if self.enables_helm or self.ignore or settings.fields.losses():
            self._shared.append(settings)

    def add(self, kind: str, key: Key, spec: Json, subject: Subject) -> OutputDocument:
        """With the Sources that it needs."""
        for source_key, source in subject.sources.items():
            if source_key not in self._sources:
                self._sources[source_key] = self.result.add("Source", source_key, source, subject.original)
        return self.result.add(kind, key, spec, subject.original, *subject.uses, *self._shared)

    def finish(self) -> None:
        drafts = self.result.drafts
        specs = [draft.spec["template"]["spec"] if draft.kind == "AppSet" else draft.spec for draft in drafts]
        if any(dig(spec, "kustomize", "allowRemote") for spec in specs):
            self.result.notes.append(
                'Argo CD fetches any remote base or chart dependency, and so does kustomize.allowRemote: ["*"]. '
                "Narrow it, or remove it from the Apps that have none."
            )
        if drafts and not self.of_kind("Secret"):
            self.result.notes.append("No Secret of Argo CD's was read. Give each private repository a secretRef.")
        if drafts and not any(one.name == _SETTINGS for one in self.of_kind("ConfigMap")):
            self.result.notes.append(
                f"{_SETTINGS} was not read, so neither were its kustomize options, exclusions and customizations."
            )
