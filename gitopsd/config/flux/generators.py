"""Maps each artifact of an ArtifactGenerator to a composed Source, which stands for that ExternalArtifact."""

from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import NamedTuple

from gitopsd.config.explain import shown
from gitopsd.config.flux.app_fields import Link
from gitopsd.config.flux.installation import FluxInstallation, key_in
from gitopsd.config.input_object import Fields, InputObject, UnmappableError
from gitopsd.config.resources import Declared, Name
from gitopsd.core.limits import MAX_BUILD_FILES
from gitopsd.core.objects import flux
from gitopsd.core.objects.identity import Json, Key, dig
from gitopsd.core.reason import Reason
from gitopsd.core.render.artifact import Artifact
from gitopsd.core.syntax import path_pattern

GENERATOR, ARTIFACT = "ArtifactGenerator", "ExternalArtifact"
_RECONCILE = "source.extensions.fluxcd.io/reconcile"
_DIRECTORY = "gitopsd.dev/directory"
"""Names the directory that `pathPattern` matched. Flux records only its captures, as labels and in lower case."""
_PUBLISHED = "status.artifact"
_MOST_ARTIFACTS = 5000
_EXCLUDE = "an `exclude` with a slash is matched as in Flux 2.9; in Flux 2.8 it may leave out other files"


class Wanted(NamedTuple):
    """An ExternalArtifact that a generator is to make, with the marks that `pathPattern` gives it."""

    name: str
    labels: Mapping[str, str] = {}
    annotations: Mapping[str, str] = {}


def source_specs(generator: InputObject, link: Link) -> dict[str, Json]:
    """Returns the spec of a Source for each artifact, by the ExternalArtifact's name. Raises UnmappableError."""
    spec = generator.spec
    if spec.text("pathPattern"):
        raise UnmappableError("spec.pathPattern", "only `run --flux` makes artifacts of directories; list them")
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
    named = named_generator(artifact.spec.raw, artifact.namespace)
    generator = _as_expanded_for(artifact, installation.find(GENERATOR, named) if named else None)
    if (generator := generator or generator_of(artifact.key, installation)) is None:
        if named:
            raise UnmappableError(f"the ArtifactGenerator {named} does not make it", reason=Reason.NO_SOURCE)
        if not (published := artifact.spec.child(_PUBLISHED)):
            raise UnmappableError("its controller has published no artifact yet", reason=Reason.NO_SOURCE)
        return {"url": published.text("url"), "archive": published.pick("digest", "revision")}
    artifact.spec.skip(_PUBLISHED)
    own = [one for one in generator.spec.raw["artifacts"] if dig(one, "name") == artifact.name]
    narrowed = _listing(generator, own)
    spec = source_specs(narrowed, link)[artifact.name]
    if losses := narrowed.fields.losses():
        raise UnmappableError(generator.title, losses[0].message)
    artifact.notes += narrowed.notes
    return spec


def check_in_place(generator: InputObject, link: Link) -> None:
    """A generator has no document of its own. Raises UnmappableError if any of its artifacts would lose a field."""
    if found := pattern_of(generator.spec.raw, generator.namespace):
        link(found.kind, found.key, generator)
        try:
            names = path_pattern.names_in(found.pattern)
            generator = _listing(generator, _filled(generator.spec.raw, {name: name for name in names}))
        except ValueError as error:
            raise UnmappableError("spec.pathPattern", str(error), reason=Reason.INVALID) from None
    source_specs(generator, link)
    if losses := generator.fields.losses():
        raise UnmappableError("; ".join(map(str, losses)))


class Pattern(NamedTuple):
    """A `pathPattern`, and the source whose directories it matches."""

    pattern: str
    kind: str
    key: Key


def pattern_of(generator_spec: Json, namespace: str) -> Pattern | None:
    """Raises UnmappableError if it names no source."""
    if not (text := dig(generator_spec, "pathPattern")):
        return None
    alias, _, pattern = str(text).removeprefix("@").partition("/")
    for source in Fields(generator_spec).children("sources"):
        if source.text("alias") == alias:
            return Pattern(pattern, source.text("kind"), key_in(source, namespace))
    raise UnmappableError("spec.pathPattern", f"no source has the alias {shown(alias)}", reason=Reason.INVALID)


def wanted_for(generator_spec: Json, pattern: str, artifact: Artifact) -> list[Wanted]:
    """Returns the artifacts of the directories that match a generator's pattern. Raises ValueError."""
    wanted: dict[str, Wanted] = {}
    for directory in _directories(pattern, artifact):
        captures = path_pattern.captures_in(pattern, directory) or {}
        labels = path_pattern.as_labels(captures)
        for name in (one["name"] for one in _filled(generator_spec, captures)):
            if name in wanted:
                raise ValueError(f"two directories give an artifact the name {shown(name)}")
            wanted[name] = Wanted(name, labels, {_DIRECTORY: directory})
        if len(wanted) > _MOST_ARTIFACTS:
            raise ValueError(f"it makes more than the limit of {_MOST_ARTIFACTS:,} artifacts")
    return list(wanted.values())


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


def _listing(generator: InputObject, artifacts: list[Json]) -> InputObject:
    """Returns the generator as it would be if it listed just these artifacts."""
    return InputObject(generator.body | {"spec": generator.spec.raw | {"artifacts": artifacts, "pathPattern": None}})


def _as_expanded_for(artifact: InputObject, generator: InputObject | None) -> InputObject | None:
    """If the generator's `pathPattern` gave this artifact, returns it with the captures that the labels record."""
    if generator is None or (found := pattern_of(generator.spec.raw, generator.namespace)) is None:
        return None
    labels, directory = artifact.metadata("labels"), artifact.metadata("annotations").get(_DIRECTORY, "")
    try:
        captures = path_pattern.captures_in(found.pattern, directory) or {}
        if not captures or not path_pattern.as_labels(captures).items() <= labels.items():
            captures = labels
        expanded = _listing(generator, _filled(generator.spec.raw, captures))
    except ValueError:
        return None
    return expanded if artifact.name in artifact_names(expanded.spec.raw) else None


def _filled(generator_spec: Json, captures: Mapping[str, str]) -> list[Json]:
    """Puts the captures into the artifacts' copies as they are, and into their names in lower case."""
    lower = {name: value.lower() for name, value in captures.items()}
    return [
        one.raw
        | {
            "name": path_pattern.filled(one.text("name"), lower),
            "copy": [
                copy.raw | {key: path_pattern.filled(copy.text(key), captures) for key in ("from", "to")}
                for copy in one.children("copy")
            ],
        }
        for one in Fields(generator_spec).children("artifacts")
    ]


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


def _directories(pattern: str, artifact: Artifact) -> list[str]:
    """Returns the directories that match. It looks into no others."""
    ahead, steps = [""], 0
    for part in pattern.split("/"):
        names = [(parent, name) for parent in ahead for name in artifact.children(parent)]
        if (steps := steps + len(names)) > MAX_BUILD_FILES:
            raise ValueError(f"it looks at more than the limit of {MAX_BUILD_FILES:,} paths")
        paths = [
            f"{parent}/{name}".lstrip("/") for parent, name in names if path_pattern.captures_in(part, name) is not None
        ]
        ahead = [path for path in paths if (entry := artifact.entry(path)) and entry.kind == "directory"]
    return ahead
