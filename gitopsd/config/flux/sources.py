"""Maps GitRepositories to Sources, and finds the directory of one that a Kustomization builds."""

import posixpath
import re

from gitopsd.config.explain import shown
from gitopsd.config.flux.app_fields import with_secret_ref
from gitopsd.config.flux.installation import FluxInstallation, key_in
from gitopsd.config.input_object import Fields, InputObject, UnmappableError
from gitopsd.core.objects.identity import Json, Key
from gitopsd.core.syntax.git_url import without_credentials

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
        "url": public_url(spec),
        # Flux does not follow the remote's HEAD.
        "ref": spec.child("ref").pick("branch", "tag", "semver", "name", "commit") or {"branch": "master"},
        "secretRef": spec.child("secretRef").pick("name"),
        "verify": with_secret_ref(verify, "mode"),
    }


def public_url(spec: Fields) -> str:
    """Returns the `url` without its credentials or query, and lists those as lost."""
    url = spec.text("url").strip()
    if (public := without_credentials(url)).lower() != url.lower():
        spec.lose("url", "its credentials or query are left out; put the credentials in a Secret, named by secretRef")
    return public


def locate(kustomization: InputObject, installation: FluxInstallation) -> tuple[Key, str, InputObject | None]:
    """Returns the GitRepository, the path in it, and the ArtifactGenerator on the way there, if any."""
    reference = kustomization.spec.child("sourceRef")
    kind, key = reference.text("kind"), key_in(reference, kustomization.namespace)
    path = kustomization.spec.text("path", ".").lstrip("/")
    if kind == "GitRepository":
        return key, posixpath.normpath(path), None
    for generator in installation.of_kind("ArtifactGenerator"):
        if kind != "ExternalArtifact" or generator.namespace != key.namespace:
            continue
        for artifact in generator.spec.children("artifacts"):
            if artifact.text("name") == key.name:
                repository, directory = _copied_directory(generator, artifact)
                return repository, posixpath.normpath(posixpath.join(directory, path)), generator
    raise UnmappableError(f"spec.sourceRef: manifests come only from Git, not from the {shown(kind)} {shown(str(key))}")


def _copied_directory(generator: InputObject, artifact: Fields) -> tuple[Key, str]:
    """Returns the directory that a generated artifact stands for.

    That works only if it copies parts of one directory, each to the same place below it.
    """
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
    why = f"{generator.title} does more than copy parts of one directory of a GitRepository"
    raise UnmappableError("spec.sourceRef", why)


def _place(copy: Fields) -> tuple[str, str] | None:
    """Returns the source's alias and the directory that one copy takes as its root, or None if it is no plain copy."""
    origin, destination = _COPY_FROM.fullmatch(copy.text("from")), copy.text("to")
    if not origin or not destination.startswith("@artifact/") or copy.texts("exclude"):
        return None
    below = destination.removeprefix("@artifact/")
    if copy.text("strategy", "Overwrite") != "Overwrite" or not f"/{origin[2]}".endswith(f"/{below}"):
        return None
    return origin[1], origin[2].removesuffix(below)
