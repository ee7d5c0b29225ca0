"""GitRepositories, and the directory of one that a Kustomization builds."""

import posixpath
import re

from gitopsd.config.explain import shown
from gitopsd.core.objects.identity import Json, Key
from gitopsd.core.syntax.git_url import without_credentials
from gitopsd.importers.fields import Fields
from gitopsd.importers.flux.installation import FluxInstallation, Refused, key_in
from gitopsd.importers.input_object import InputObject

_COPY_FROM = re.compile(r"@([^/]+)/((?:[^*?\[{]+/)?)\*\*")


def source_spec(repository: InputObject) -> Json:
    spec = repository.spec
    spec.pass_over("gitImplementation", "accessFrom")
    if spec.text("provider", "generic") not in ("generic", "github"):
        spec.lose("provider", "cloud identities are not used; give the Source a secretRef")
    if spec.texts("sparseCheckout"):
        spec.lose("sparseCheckout", "the whole repository is seen; see that no App's path holds more than before")
    verify = spec.child("verify")
    return spec.pick("interval", "timeout", "ignore", "recurseSubmodules", "suspend") | {
        "url": public_url(spec, "url"),
        # Flux does not follow the remote's HEAD.
        "ref": spec.child("ref").pick("branch", "tag", "semver", "name", "commit") or {"branch": "master"},
        "secretRef": spec.child("secretRef").pick("name"),
        "verify": verify.pick("mode") | {"secretRef": verify.child("secretRef").pick("name")} if verify else None,
    }


def public_url(fields: Fields, key: str) -> str:
    url = fields.text(key).strip()
    if (public := without_credentials(url)).lower() != url.lower():
        fields.lose(key, "its credentials or query are left out; put the credentials in a Secret, named by secretRef")
    return public


def locate(kustomization: InputObject, installation: FluxInstallation) -> tuple[Key, str, InputObject | None]:
    """The GitRepository, the path in it, and the ArtifactGenerator on the way there, if any."""
    reference = kustomization.spec.child("sourceRef")
    kind, key = reference.text("kind"), key_in(reference, kustomization.namespace)
    path = kustomization.spec.text("path", ".").lstrip("/")
    if kind == "GitRepository":
        return key, posixpath.normpath(path), None
    for generator in installation.of_kind("ArtifactGenerator") if kind == "ExternalArtifact" else ():
        for artifact in generator.spec.children("artifacts") if generator.namespace == key.namespace else ():
            if artifact.text("name") == key.name:
                repository, directory = _copied_directory(generator, artifact)
                return repository, posixpath.normpath(posixpath.join(directory, path)), generator
    raise Refused(f"spec.sourceRef: manifests come only from Git, not from the {shown(kind)} {shown(str(key))}")


def _copied_directory(generator: InputObject, artifact: Fields) -> tuple[Key, str]:
    """An artifact that only copies parts of one directory, each to the same place below it, is that directory."""
    artifact.pass_over("revision", "originRevision")
    aliases = {
        source.text("alias"): (source.text("kind"), key_in(source, generator.namespace))
        for source in generator.spec.children("sources")
    }
    places = {_place(copy) for copy in artifact.children("copy")}
    if len(places) == 1 and (place := places.pop()):
        kind, key = aliases.get(place[0], ("", Key("", "")))
        if kind == "GitRepository":
            return key, place[1]
    raise Refused(f"spec.sourceRef: {generator.title} does more than copy parts of one directory of a GitRepository")


def _place(copy: Fields) -> tuple[str, str] | None:
    origin, destination = _COPY_FROM.fullmatch(copy.text("from")), copy.text("to")
    if not origin or not destination.startswith("@artifact/") or copy.texts("exclude"):
        return None
    below = destination.removeprefix("@artifact/")
    if copy.text("strategy", "Overwrite") != "Overwrite" or not f"/{origin[2]}".endswith(f"/{below}"):
        return None
    return origin[1], origin[2].removesuffix(below)
