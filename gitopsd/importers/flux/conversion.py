"""From the objects of a Flux installation to a Result."""

from collections.abc import Callable

from gitopsd.config.explain import shown
from gitopsd.core.objects.identity import Json, Key, dig
from gitopsd.importers.flux import alerts, kustomizations, releases
from gitopsd.importers.flux.app_fields import reference_to
from gitopsd.importers.flux.charts import chart_of
from gitopsd.importers.flux.gathering import gather
from gitopsd.importers.flux.installation import BOOTSTRAP, FluxInstallation, Refused
from gitopsd.importers.flux.ordering import Ordering
from gitopsd.importers.flux.sources import locate, source_spec
from gitopsd.importers.input_object import InputObject
from gitopsd.importers.reading import Input
from gitopsd.importers.result import ImportResult, OutputDocument

_SUFFIXES = {"HelmRelease": "release"}
_FLUX_CHARTS = ("flux2", "flux2-sync", "flux-operator", "flux-instance")
_UNUSED = {
    "HelmRepository": "no imported HelmRelease uses it",
    "Provider": "no imported Alert uses it",
}
_NO_COUNTERPART = {
    "OCIRepository": "only a chart can come from a registry, and no imported HelmRelease uses this one",
    "Receiver": "point the forge's webhook at the daemon's /hooks instead",
    "ArtifactGenerator": "no imported Kustomization uses it",
}
_RETIRING = (
    "Suspend every Kustomization and HelmRelease before these Apps write, and delete none that is not suspended: Flux "
    "would delete its workloads. Keep Flux's namespace (flux uninstall --keep-namespace), whose Secrets are still used."
)
_EDITING = (
    "Once the Apps have taken over, edits to Flux's objects in Git do nothing: edit these documents instead. "
    "Remove those objects from Git, and after them the patches with `$patch: delete`."
)
_GUARD = "Unlike Flux, pruneGuard holds large deletions, and those of Namespaces, CRDs and volumes, for approval."
_CRDS = "A chart's crds/ are kept up to date, as with Flux's CreateReplace. Its delete and rollback hooks do not run."
_FLAGS = (
    "Flux's controllers were not seen. If they run with --default-service-account, give each App that "
    "serviceAccountName, or it gets gitopsd's own rights."
)


def convert(given: Input) -> ImportResult:
    installation = gather(given)
    return _Conversion(installation, given.namespace, given.settings.state_namespace).run()


class _Conversion:
    def __init__(self, installation: FluxInstallation, namespace: str, state_namespace: str) -> None:
        self._installation, self._namespace = installation, namespace
        self._result = ImportResult("Flux", [], state_namespace)
        self._sources: dict[InputObject, OutputDocument] = {}

    def run(self) -> ImportResult:
        result = self._result
        self._each("GitRepository", self._source)
        self._each("Kustomization", self._kustomization)
        self._each("HelmRelease", self._release)
        # Nothing may depend on an App, or report on one, that turns out invalid.
        result.finish()
        apps = {draft.origins[0]: draft for draft in result.drafts if draft.kind == "App"}
        Ordering(self._installation, apps).write()
        self._each("Alert", lambda alert: self._notifier(alert, apps))
        result.finish()
        self._admit_tenants()
        result.originals = [one for one in self._installation.originals if self._is_wanted(one) or one.became]
        for one in result.originals:
            self._explain_if_unused(one)
        result.notes = self._notes(apps)
        return result

    def _is_wanted(self, one: InputObject) -> bool:
        return self._namespace in ("", one.namespace)

    def _each(self, kind: str, carry: Callable[[InputObject], object]) -> None:
        for one in self._installation.of_kind(kind):
            if self._is_wanted(one) and not one.refusal:
                try:
                    carry(one)
                except Refused as refusal:
                    one.refuse(str(refusal))

    def _key(self, kind: str, one: InputObject) -> Key:
        key = self._result.key_for(kind, one.key, (one.kind, one.key), _SUFFIXES.get(one.kind, ""))
        if key != one.key:
            one.note(f"its {kind} is named {key.name}, as its own name is taken or not valid for us")
        return key

    def _add(self, kind: str, spec: Json, one: InputObject, *others: InputObject) -> OutputDocument:
        if not self._installation.unfinished.isdisjoint((one, *others)) and kind != "Notifier":
            spec["suspend"] = True
        draft = self._result.add(kind, self._key(kind, one), spec, one, *others)
        labels = sorted(one.metadata("labels").items())
        draft.labels = {name: value for name, value in labels if "fluxcd." not in name and value != "flux"}
        return draft

    def _source(self, repository: InputObject) -> OutputDocument:
        if repository not in self._sources:
            self._sources[repository] = self._add("Source", source_spec(repository), repository)
        return self._sources[repository]

    def _source_reference(self, key: Key, user: InputObject) -> Json:
        if (repository := self._installation.find("GitRepository", key)) is None:
            raise Refused(f"its GitRepository {shown(str(key))} is not in the input")
        return reference_to(self._source(repository).key, user.namespace)

    def _kustomization(self, one: InputObject) -> None:
        repository, path, generator = locate(one, self._installation)
        place = {"sourceRef": self._source_reference(repository, one), "path": None if path == "." else path}
        self._add("App", kustomizations.app_spec(one, self._installation) | place, one, *filter(None, [generator]))

    def _release(self, one: InputObject) -> None:
        chart = chart_of(one, self._installation)
        if chart.spec.get("name") in _FLUX_CHARTS and "kubeConfig" not in one.spec:
            raise Refused("it installs Flux itself, which an App would bring back")
        spec = releases.app_spec(one, self._installation, self._key("App", one).name)
        if self._installation.has_objects_from(one):
            one.note("a patch leaves out the Flux objects in its chart")
            spec["patches"].append(kustomizations.WITHOUT_FLUX_OBJECTS)
        spec["helm"] |= {"chart": chart.spec, "valuesFiles": chart.values_files}
        if chart.repository:
            chart.spec["sourceRef"] = self._source_reference(chart.repository, one)
            # With a Source and no path, valuesFiles start at the repository's root, as Flux's do.
            spec["sourceRef"] = chart.spec["sourceRef"] if chart.values_files else None
        self._add("App", spec, one, *chart.origins)

    def _notifier(self, alert: InputObject, apps: dict[InputObject, OutputDocument]) -> None:
        spec, provider = alerts.notifier_spec(alert, self._installation, apps)
        self._add("Notifier", spec, alert, provider)

    def _admit_tenants(self) -> None:
        """Trusting a namespace gives its users gitopsd's rights, so only one that had Flux's rights is trusted."""
        drafts = self._result.drafts
        trusted = {BOOTSTRAP.namespace, self._result.state_namespace}
        trusted |= {draft.key.namespace for draft in drafts if _needs_trust(draft)}
        tenants = self._result.tenant_namespaces = {draft.key.namespace for draft in drafts} - trusted
        users: dict[Key, set[str]] = {}
        for draft in drafts:
            for key in draft.source_keys() if draft.key.namespace in tenants else ():
                users.setdefault(key, set()).add(draft.key.namespace)
        for source in self._sources.values():
            source.spec["allowNamespaces"] = sorted(users.get(source.key, set()) - {source.key.namespace})

    def _explain_if_unused(self, one: InputObject) -> None:
        if one.became:
            return
        if one.kind == "HelmChart":
            one.needless = "an App fetches its own chart"
        elif one.kind == "ExternalArtifact" and dig(one.body, "spec", "sourceRef", "kind") == "ArtifactGenerator":
            one.needless = "its ArtifactGenerator made it"
        elif one.kind in _UNUSED:
            one.needless = _UNUSED[one.kind]
        elif one.kind in _NO_COUNTERPART:
            one.refuse(_NO_COUNTERPART[one.kind])

    def _notes(self, apps: dict[InputObject, OutputDocument]) -> list[str]:
        if not apps:
            return self._installation.notes
        kinds = {one.kind for one in apps}
        unbound = any(not app.spec["serviceAccountName"] for app in apps.values())
        applying = {
            _RETIRING: True,
            _EDITING: "Kustomization" in kinds,
            _GUARD: True,
            _CRDS: "HelmRelease" in kinds,
            _FLAGS: unbound and not self._installation.controllers,
        }
        return self._installation.notes + [note for note, applies in applying.items() if applies]


def _needs_trust(draft: OutputDocument) -> bool:
    spec = draft.spec
    if draft.kind == "Notifier":
        return any(not glob.startswith(f"{draft.key.namespace}/") for glob in spec["apps"])
    uses_our_keys = spec.get("decryption") and not spec["decryption"]["secretRef"]
    return draft.kind == "App" and bool(not spec["serviceAccountName"] or uses_our_keys or spec.get("kustomize"))
