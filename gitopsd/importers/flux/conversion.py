"""Maps all objects of a Flux installation, and names and links the documents."""

from collections.abc import Callable

from gitopsd.config.flux import charts, kustomizations, releases
from gitopsd.config.flux.app_fields import reference_to
from gitopsd.config.flux.installation import FluxInstallation
from gitopsd.config.flux.working_copy import SourceName
from gitopsd.config.input_object import InputObject, UnmappableError
from gitopsd.core.objects.identity import Json, Key, dig
from gitopsd.core.spec.app import PROTECTED_KINDS
from gitopsd.importers.flux import alerts, flattening, markers, sources, tenants
from gitopsd.importers.result import ImportResult, OutputDocument

_FLUX_CHARTS = ("flux2", "flux2-sync", "flux-operator", "flux-instance")
# What is added to the name of a kind's document, if another has that name.
_SUFFIXES = {
    "HelmRelease": "release",
    "OCIRepository": "oci",
    "Bucket": "bucket",
    "ExternalArtifact": "artifact",
    "HelmChart": "chart",
    "HelmRepository": "helm",
}
_UNUSED = {
    **dict.fromkeys(("OCIRepository", "Bucket", "ArtifactGenerator"), "nothing that is imported uses it"),
    "HelmChart": "no imported HelmRelease needs it",
    "HelmRepository": "no imported HelmRelease uses it",
    "Provider": "no imported Alert uses it",
}
_NO_COUNTERPART = {
    **dict.fromkeys(
        ("ImageRepository", "ImagePolicy", "ImageUpdateAutomation"),
        "it needs Flux's image controllers, and no App applies it. Its markers are found only in files",
    ),
    "Receiver": "point the forge's webhook at the daemon's /hooks instead",
}


class Conversion:
    """Converts one installation. With a namespace, it converts only that one's objects and the Sources they need."""

    def __init__(self, installation: FluxInstallation, namespace: str, state_namespace: str) -> None:
        self._installation, self._namespace = installation, namespace
        self._result = ImportResult("Flux", [], state_namespace)
        self.apps: dict[InputObject, OutputDocument] = {}
        self._sources: dict[SourceName, Key] = {}

    def run(self) -> ImportResult:
        result = self._result
        self._each("GitRepository", lambda one: self._source((one.kind, one.key)))
        self._each("Kustomization", self._kustomization)
        self._each("HelmRelease", self._release)
        # Nothing may depend on an App, or report on one, that turns out invalid.
        result.finish()
        self.apps = {document.origins[0]: document for document in result.documents if document.kind == "App"}
        flattening.Ordering(self._installation, self.apps).write()
        self._each("Alert", self._notifier)
        result.finish()
        tenants.admit(result)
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

    def _key(self, kind: str, one: InputObject, name: SourceName | None = None) -> Key:
        """Returns the key of an object's document. `name` picks one of a generator's artifacts."""
        name = name or (one.kind, one.key)
        suffix, wanted = _SUFFIXES.get(name[0], ""), name[1]
        key = self._result.key_for(kind, wanted, name, suffix)
        if key != wanted:
            ours = f"has -{suffix} added" if key.name == f"{wanted.name}-{suffix}" else f"is {key.name}"
            one.note(f"its {kind}'s name {ours}, as its own is taken or not valid for us")
        return key

    def _add(self, kind: str, key: Key, spec: Json, one: InputObject, *others: InputObject) -> None:
        """Adds a document with its object's labels. An App or a Source with an unresolved value is suspended."""
        if not self._installation.unresolved.isdisjoint((one, *others)) and kind != "Notifier":
            spec["suspend"] = True
        document = self._result.add(kind, key, spec, one, *others)
        labels = sorted(one.metadata("labels").items())
        document.labels = {name: value for name, value in labels if "fluxcd." not in name and value != "flux"}

    def _source(self, name: SourceName) -> Key:
        """Returns the key of a source's Source, and adds that document if it is new. Raises UnmappableError."""
        if name not in self._sources:
            definer = sources.definer_of(name, self._installation)
            # It is known before its inputs are, in case they lead back to it.
            self._sources[name] = self._key("Source", definer, name)
            try:
                spec = sources.spec_of(name, definer, self._installation, self._link)
            except UnmappableError as refusal:
                del self._sources[name]
                if definer.kind == name[0]:  # A generator's other artifacts may be sound.
                    definer.refuse(str(refusal))
                raise UnmappableError(f"its {definer.title} is not carried over", str(refusal)) from None
            self._add("Source", self._sources[name], spec, definer)
        return self._sources[name]

    def _link(self, kind: str, key: Key, user: InputObject) -> Json:
        self._installation.check_reference(kind, key, user)
        return reference_to(self._source((kind, key)), user.namespace)

    def _kustomization(self, one: InputObject) -> None:
        spec = kustomizations.app_spec(one, self._installation, self._link)
        flattening.without_flux_checks(one, spec)
        flattening.without_flux_objects(one, spec, self._installation)
        self._add("App", self._key("App", one), spec, one)

    def _release(self, one: InputObject) -> None:
        chart = charts.chart_of(one, self._installation)
        if chart.name in _FLUX_CHARTS and "kubeConfig" not in one.spec:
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
        self._add("App", self._key("App", one), spec, one, *chart.origins)

    def _notifier(self, alert: InputObject) -> None:
        spec, provider = alerts.notifier_spec(alert, self._installation, self.apps)
        self._add("Notifier", self._key("Notifier", alert), spec, alert, provider)

    def _explain_if_unused(self, one: InputObject) -> None:
        if one.became:
            return
        if one.kind == "ExternalArtifact" and dig(one.body, "spec", "sourceRef", "kind") == "ArtifactGenerator":
            one.needless = "its ArtifactGenerator made it"
        elif one.kind in _UNUSED:
            one.needless = one.needless or _UNUSED[one.kind]
        elif one.kind in _NO_COUNTERPART:
            one.refuse(_NO_COUNTERPART[one.kind])
