"""Picks the mapping for each kind of Flux's sources."""

from gitopsd.config.explain import shown
from gitopsd.config.flux import buckets, charts, generators, oci, sources
from gitopsd.config.flux.app_fields import Link
from gitopsd.config.flux.installation import FluxInstallation
from gitopsd.config.flux.working_copy import SourceName
from gitopsd.config.input_object import InputObject, UnmappableError
from gitopsd.core.objects.identity import Json, Key


def definer_of(name: SourceName, installation: FluxInstallation) -> InputObject:
    """Returns the source, or for an ExternalArtifact its generator. Raises UnmappableError."""
    kind, key = name
    if kind == generators.ARTIFACT:
        if (generator := generators.generator_of(key, installation)) is None:
            raise UnmappableError(f"no ArtifactGenerator in the input makes its ExternalArtifact {shown(str(key))}")
        return generator
    if (found := installation.find(kind, key)) is None:
        raise UnmappableError(f"its {shown(kind)} {shown(str(key))} is not in the input")
    return found


def spec_of(name: SourceName, definer: InputObject, installation: FluxInstallation, link: Link) -> Json:
    """Returns the spec of the Source. Raises UnmappableError."""
    match definer.kind:
        case "GitRepository":
            return sources.source_spec(definer, installation, link)
        case "OCIRepository":
            return oci.source_spec(definer, installation)
        case "Bucket":
            return buckets.source_spec(definer, installation)
        case "HelmChart":
            return charts.chart_spec(definer, installation, link)
        case "HelmRepository" if spec := charts.repository_spec(definer):
            return spec
        case generators.GENERATOR:
            return _artifact_spec(name[1], definer, installation, link)
    raise UnmappableError(f"a {shown(definer.kind)} is no source")


def _artifact_spec(key: Key, generator: InputObject, installation: FluxInstallation, link: Link) -> Json:
    artifact = InputObject({"metadata": key._asdict(), "spec": generators.spec_made_by(generator.key)})
    spec = generators.artifact_spec(artifact, installation, link)
    # That raises for any field which this artifact would lose.
    generator.spec.skip(*generator.spec.raw)
    for note in artifact.notes:
        generator.note(note)
    return spec
