"""Maps each artifact of an ArtifactGenerator to a composed Source, which stands for that ExternalArtifact."""

from collections.abc import Iterable, Mapping
from dataclasses import replace

from gitopsd.config.explain import shown
from gitopsd.config.flux.app_fields import Link
from gitopsd.config.flux.installation import FluxInstallation, key_in
from gitopsd.config.input_object import Fields, InputObject, UnmappableError
from gitopsd.config.resources import Declared, Name
from gitopsd.core.objects import flux
from gitopsd.core.objects.identity import Json, Key, dig
from gitopsd.core.reason import Reason

GENERATOR, ARTIFACT = "ArtifactGenerator", "ExternalArtifact"
_RECONCILE = "source.extensions.fluxcd.io/reconcile"
_PUBLISHED = "status.artifact"
_EXCLUDE = "an `exclude` with a slash is matched as in Flux 2.9; in Flux 2.8 it may leave out other files"


def source_specs(generator: InputObject, link: Link) -> dict[str, Json]:
    """Returns the spec of a Source for each artifact, by the ExternalArtifact's name. Raises UnmappableError."""
    spec = generator.spec
    if spec.text("pathPattern"):
        raise UnmappableError("spec.pathPattern", "artifacts are not made from the names of directories; list them")
    spec.pass_over("commonMetadata")  # It goes on the ExternalArtifacts, and on nothing that is deployed.
    sources = _by("alias", spec.children("sources"), "spec.sources")
    inputs = {alias: (one.text("kind"), key_in(one, generator.namespace)) for alias, one in sources.items()}
    return {
        name: {
            "compose": _composition(artifact, inputs, generator, link),
            "defaultIgnore": True,
            "suspend": is_disabled(generator.metadata("annotations")),
        }
        for name, artifact in _by("name", spec.children("artifacts"), "spec.artifacts").items()
    }


def generator_of(artifact: Key, installation: FluxInstallation) -> InputObject | None:
    """Returns the generator that makes an ExternalArtifact. Of several, the one that it names wins."""
    made = installation.find(ARTIFACT, artifact)
    named = named_generator(made.spec.raw, artifact.namespace) if made else None
    if named and (found := installation.find(GENERATOR, named)) and artifact.name in artifact_names(found.spec.raw):
        return found
    nearby = (one for one in installation.of_kind(GENERATOR) if one.namespace == artifact.namespace)
    return next((one for one in nearby if artifact.name in artifact_names(one.spec.raw)), None)


def artifact_spec(artifact: InputObject, installation: FluxInstallation, link: Link) -> Json:
    """Maps one ExternalArtifact in place. A fault in another artifact of its generator does not concern it."""
    artifact.spec.skip("sourceRef")
    if (generator := generator_of(artifact.key, installation)) is None:
        if named := named_generator(artifact.spec.raw, artifact.namespace):
            raise UnmappableError(f"the ArtifactGenerator {named} does not make it", reason=Reason.NO_SOURCE)
        if not (published := artifact.spec.child(_PUBLISHED)):
            raise UnmappableError("its controller has published no artifact yet", reason=Reason.NO_SOURCE)
        return {"url": published.text("url"), "archive": published.pick("digest", "revision")}
    artifact.spec.skip(_PUBLISHED)
    own = [one for one in generator.spec.raw["artifacts"] if dig(one, "name") == artifact.name]
    narrowed = InputObject(generator.body | {"spec": generator.spec.raw | {"artifacts": own}})
    spec = source_specs(narrowed, link)[artifact.name]
    if losses := narrowed.fields.losses():
        raise UnmappableError(generator.title, losses[0].message)
    artifact.notes += narrowed.notes
    return spec


def check_in_place(generator: InputObject, link: Link) -> None:
    """A generator has no document of its own. Raises UnmappableError if any of its artifacts would lose a field."""
    source_specs(generator, link)
    if losses := generator.fields.losses():
        raise UnmappableError("; ".join(map(str, losses)))


def with_artifacts(resources: Mapping[Name, Declared]) -> Mapping[Name, Declared]:
    """Adds the ExternalArtifacts that generators have yet to make, so that their Sources need not wait for them."""
    missing: dict[Name, Declared] = {}
    for _, key in sorted(name for name in resources if name[0] == GENERATOR):
        generator = resources[GENERATOR, key]
        for name in () if generator.is_deleting else artifact_names(generator.spec):
            if (artifact := (ARTIFACT, Key(key.namespace, name))) not in resources:
                missing.setdefault(artifact, Declared(generator.uid, 0, generator.created, {}, {}, spec_made_by(key)))
    return {**resources, **missing} if missing else resources


def declared_artifact(live: Json) -> Declared:
    """Is `Declared.of` for an ExternalArtifact. In another controller's, the status says what to fetch."""
    declared, published = Declared.of(live), dig(live, "status", "artifact")
    if not dig(published, "url") or named_generator(declared.spec, live["metadata"]["namespace"]):
        return declared
    address = {key: published.get(key) for key in ("url", "digest", "revision")}
    return replace(declared, spec={**(declared.spec or {}), _PUBLISHED: address})


def spec_made_by(generator: Key) -> Json:
    """Returns the spec of the ExternalArtifacts that a generator makes."""
    return {"sourceRef": {"apiVersion": f"{flux.GROUPS[GENERATOR]}/v1beta1", "kind": GENERATOR, **generator._asdict()}}


def named_generator(artifact_spec: Json | None, namespace: str) -> Key | None:
    """Returns the generator that an ExternalArtifact says it comes from, which is never in another namespace."""
    reference = dig(artifact_spec, "sourceRef")
    if dig(reference, "kind") != GENERATOR or reference.get("namespace", namespace) != namespace:
        return None
    return Key(namespace, str(reference.get("name")))


def artifact_names(generator_spec: Json | None) -> list[str]:
    artifacts = dig(generator_spec, "artifacts")
    if not isinstance(artifacts, list) or dig(generator_spec, "pathPattern"):
        return []
    return [name for one in artifacts if isinstance(name := dig(one, "name"), str)]


def is_disabled(annotations: Mapping[str, str]) -> bool:
    return annotations.get(_RECONCILE, "").lower() == "disabled"


def _by(key: str, items: Iterable[Fields], where: str) -> dict[str, Fields]:
    found: dict[str, Fields] = {}
    for item in items:
        if found.setdefault(item.text(key), item) is not item:
            raise UnmappableError(where, f"the {key} {shown(item.text(key))} is there twice", reason=Reason.INVALID)
    return found


def _composition(artifact: Fields, inputs: Mapping[str, tuple[str, Key]], generator: InputObject, link: Link) -> Json:
    """It names only the sources that the artifact uses, so that it neither waits for the others nor follows them."""
    copies = [
        {"from": one.text("from"), "to": one.text("to"), "exclude": one.texts("exclude"), **one.pick("strategy")}
        for one in artifact.children("copy")
    ]
    if any("/" in pattern.removeprefix("**/").removesuffix("/**") for one in copies for pattern in one["exclude"]):
        generator.note(_EXCLUDE)
    revision, origin = artifact.text("revision"), artifact.text("originRevision")
    origin = origin if origin[1:] in inputs else ""  # Flux passes over one that names no source.
    used = dict.fromkeys(
        text[1:].partition("/")[0] for text in (*(one["from"] for one in copies), revision, origin) if text
    )
    if unknown := [alias for alias in used if alias not in inputs]:
        message = f"{shown(artifact.text('name'))} uses the alias {shown(unknown[0])}, which no source has"
        raise UnmappableError("spec.artifacts", message, reason=Reason.INVALID)
    sources = [{"alias": alias, **link(*inputs[alias], generator)} for alias in used]
    return {"sources": sources, "copy": copies, "revision": revision, "originRevision": origin}
