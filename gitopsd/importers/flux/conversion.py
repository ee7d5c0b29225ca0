"""Maps all objects of a Flux installation, and names and links the documents."""

import posixpath
from collections.abc import Callable

from gitopsd.config.explain import shown
from gitopsd.config.flux import charts, kustomizations, oci, releases
from gitopsd.config.flux.app_fields import reference_to
from gitopsd.config.flux.installation import BOOTSTRAP, FluxInstallation, key_in
from gitopsd.config.flux.sources import locate, source_spec
from gitopsd.config.input_object import InputObject, UnmappableError
from gitopsd.core.objects.identity import Json, Key, dig
from gitopsd.core.spec.app import PROTECTED_KINDS
from gitopsd.importers.flux import alerts, flattening, markers
from gitopsd.importers.result import ImportResult, OutputDocument

_FLUX_CHARTS = ("flux2", "flux2-sync", "flux-operator", "flux-instance")
_UNUSED = {
    "HelmChart": "an App fetches its own chart",
    "HelmRepository": "no imported HelmRelease uses it",
    "Provider": "no imported Alert uses it",
}
_NO_COUNTERPART = {
    **dict.fromkeys(
        ("ImageRepository", "ImagePolicy", "ImageUpdateAutomation"),
        "it needs Flux's image controllers, and no App applies it. Its markers are found only in files",
    ),
    "OCIRepository": "no imported Kustomization or HelmRelease uses it",
    "Receiver": "point the forge's webhook at the daemon's /hooks instead",
    "ArtifactGenerator": "no imported Kustomization uses it",
}


class Conversion:
    """Converts one installation. With a namespace, it converts only that one's objects and the Sources they need."""

    def __init__(self, installation: FluxInstallation, namespace: str, state_namespace: str) -> None:
        self._installation, self._namespace = installation, namespace
        self._result = ImportResult("Flux", [], state_namespace)
        self.apps: dict[InputObject, OutputDocument] = {}
        self._sources: dict[InputObject, OutputDocument] = {}

    def run(self) -> ImportResult:
        result = self._result
        self._each("GitRepository", self._source)
        self._each("Kustomization", self._kustomization)
        self._each("HelmRelease", self._release)
        # Nothing may depend on an App, or report on one, that turns out invalid.
        result.finish()
        self.apps = {document.origins[0]: document for document in result.documents if document.kind == "App"}
        flattening.Ordering(self._installation, self.apps).write()
        self._each("Alert", self._notifier)
        result.finish()
        self._admit_tenants()
        result.objects = [one for one in self._installation.objects if self._is_wanted(one) or one.became]
        for one in result.objects:
            self._explain_if_unused(one)
        markers.carry(result)
        return result

    def _is_wanted(self, one: InputObject) -> bool:
        return self._namespace in ("", one.namespace)

    def _each(self, kind: str, carry: Callable[[InputObject], object]) -> None:
        """Maps each wanted object of a kind, and records the refusal of one that cannot be mapped."""
        for one in self._installation.of_kind(kind):
            if self._is_wanted(one) and not one.refusal:
                try:
                    carry(one)
                except UnmappableError as refusal:
                    one.refuse(str(refusal))

    def _key(self, kind: str, one: InputObject) -> Key:
        key = self._result.key_for(kind, one.key, (one.kind, one.key), "release" if one.kind == "HelmRelease" else "")
        if key != one.key:
            name = "has -release added" if key.name == f"{one.name}-release" else f"is {key.name}"
            one.note(f"its {kind}'s name {name}, as its own is taken or not valid for us")
        return key

    def _add(self, kind: str, spec: Json, one: InputObject, *others: InputObject) -> OutputDocument:
        """Adds a document with its object's labels. An App or a Source with an unresolved value is suspended."""
        if not self._installation.unresolved.isdisjoint((one, *others)) and kind != "Notifier":
            spec["suspend"] = True
        document = self._result.add(kind, self._key(kind, one), spec, one, *others)
        labels = sorted(one.metadata("labels").items())
        document.labels = {name: value for name, value in labels if "fluxcd." not in name and value != "flux"}
        return document

    def _source(self, repository: InputObject) -> OutputDocument:
        if repository not in self._sources:
            is_oci = repository.kind == "OCIRepository"
            spec = oci.source_spec(repository, self._installation) if is_oci else source_spec(repository)
            self._sources[repository] = self._add("Source", spec, repository)
        return self._sources[repository]

    def _link(self, kind: str, key: Key, user: InputObject) -> Json:
        if kind not in ("GitRepository", "OCIRepository"):
            raise UnmappableError(f"spec.sourceRef: the {shown(kind)} {shown(str(key))} cannot become a Source")
        if (repository := self._installation.find(kind, key)) is None:
            raise UnmappableError(f"its {kind} {shown(str(key))} is not in the input")
        return reference_to(self._source(repository).key, user.namespace)

    def _kustomization(self, one: InputObject) -> None:
        reference = one.spec.child("sourceRef")
        if (kind := reference.text("kind")) == "OCIRepository":
            repository, generator = key_in(reference, one.namespace), None
            path = posixpath.normpath(one.spec.text("path", ".").lstrip("/"))
        else:
            kind, (repository, path, generator) = "GitRepository", locate(one, self._installation)
        spec = kustomizations.app_spec(one, self._installation, lambda *_: self._link(kind, repository, one))
        spec["path"] = None if path == "." else path
        flattening.without_flux_checks(one, spec)
        flattening.without_flux_objects(one, spec, self._installation)
        self._add("App", spec, one, *filter(None, [generator]))

    def _release(self, one: InputObject) -> None:
        chart = charts.chart_of(one, self._installation)
        if chart.spec.get("name") in _FLUX_CHARTS and "kubeConfig" not in one.spec:
            raise UnmappableError("it installs Flux itself, which an App would bring back")
        spec = releases.app_spec(one, self._installation, self._key("App", one).name)
        flattening.without_flux_checks(one, spec)
        if kinds := self._installation.kinds_made_by(one):
            one.note(
                "a patch leaves out the Flux objects in its chart, so the first sync is an upgrade that prunes them. "
                "That is held: approve it once they are suspended"
            )
            spec["patches"].append(flattening.WITHOUT_FLUX_OBJECTS)
            # They are in the release's record, and deleting one that is not suspended deletes its workloads.
            spec["pruneGuard"] = {"protectedKinds": [*PROTECTED_KINDS, *kinds]}
        charts.add_to(spec, chart, one, self._installation, self._link)
        self._add("App", spec, one, *chart.origins)

    def _notifier(self, alert: InputObject) -> None:
        spec, provider = alerts.notifier_spec(alert, self._installation, self.apps)
        self._add("Notifier", spec, alert, provider)

    def _admit_tenants(self) -> None:
        """Decides which namespaces are tenants', and lets them use the Sources that they name.

        Trusting a namespace gives its users gitopsd's rights, so only one that had Flux's rights is trusted.
        """
        documents = self._result.documents
        trusted = {BOOTSTRAP.namespace, self._result.state_namespace}
        trusted |= {document.key.namespace for document in documents if _needs_trust(document)}
        tenants = {document.key.namespace for document in documents} - trusted
        self._result.tenant_namespaces = tenants
        users: dict[Key, set[str]] = {}
        for document in documents:
            if document.key.namespace in tenants:
                for key in document.source_keys():
                    users.setdefault(key, set()).add(document.key.namespace)
        for source in self._sources.values():
            source.spec["allowNamespaces"] = sorted(users.get(source.key, set()) - {source.key.namespace})

    def _explain_if_unused(self, one: InputObject) -> None:
        if one.became:
            return
        if one.kind == "ExternalArtifact" and dig(one.body, "spec", "sourceRef", "kind") == "ArtifactGenerator":
            one.needless = "its ArtifactGenerator made it"
        elif one.kind in _UNUSED:
            one.needless = _UNUSED[one.kind]
        elif one.kind in _NO_COUNTERPART:
            one.refuse(_NO_COUNTERPART[one.kind])


def _needs_trust(document: OutputDocument) -> bool:
    spec = document.spec
    if document.kind == "Notifier":
        return any(not glob.startswith(f"{document.key.namespace}/") for glob in spec["apps"])
    uses_our_keys = spec.get("decryption") and not spec["decryption"]["secretRef"]
    return document.kind == "App" and bool(not spec["serviceAccountName"] or uses_our_keys or spec.get("kustomize"))
