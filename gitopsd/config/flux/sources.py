"""Maps GitRepositories to Sources."""

import posixpath

from gitopsd.config.flux.app_fields import Link, with_secret_ref
from gitopsd.config.flux.installation import FluxInstallation
from gitopsd.config.input_object import Fields, InputObject, UnmappableError
from gitopsd.core.objects.identity import Json, Key
from gitopsd.core.reason import Reason
from gitopsd.core.syntax.git_url import without_credentials


def source_spec(repository: InputObject, installation: FluxInstallation, link: Link) -> Json:
    """In place, the URL keeps its credentials, since nothing prints it."""
    spec, is_in_place = repository.spec, installation.is_in_place
    spec.pass_over("gitImplementation", "accessFrom")
    provider = spec.text("provider", "generic")
    if provider in ("aws", "azure"):
        check_cloud_identity(repository, installation)
        check_direct_connection(repository, "proxySecretRef")
    verify, ref = spec.child("verify"), _ref(spec.child("ref"))
    if "semver" in ref and not is_in_place:
        repository.note("a tag such as v1.2 counts for ref.semver, though Flux passes it over")
    return spec.pick("interval", "timeout", "ignore", "recurseSubmodules", "sparseCheckout", "suspend") | {
        "url": spec.text("url") if is_in_place else public_url(spec),
        "ref": ref,
        # The keys in the Secret tell a GitHub App's login from others.
        "provider": None if provider == "github" else provider,
        "secretRef": spec.child("secretRef").pick("name"),
        "proxySecretRef": spec.child("proxySecretRef").pick("name"),
        "verify": with_secret_ref(verify, "mode"),
        "defaultIgnore": True,
        "compose": _includes(repository, link),
    }


def check_cloud_identity(source: InputObject, installation: FluxInstallation) -> None:
    """Raises UnmappableError where Flux would log in as a ServiceAccount, which may have fewer rights than we do."""
    is_locked_down = installation.flag_value("source-controller", "--default-service-account")
    if source.spec.text("serviceAccountName") or is_locked_down:
        raise UnmappableError(
            "spec.provider", "only gitopsd's own cloud identity can be used, and not a ServiceAccount's"
        )


def check_direct_connection(source: InputObject, *references: str) -> None:
    """Raises UnmappableError if a source that logs in as gitopsd has one of these references, to a proxy or a CA."""
    for name in references:
        if source.spec.child(name).text("name"):
            why = (
                "gitopsd's own cloud identity is not used with a source's proxy or certificates, which could expose it"
            )
            raise UnmappableError(f"spec.{name}", f"{why}; drop this or spec.provider", reason=Reason.UNSUPPORTED)


def _ref(ref: Fields) -> Json:
    found = ref.pick("branch", "tag", "semver", "name", "commit")
    if "tag" in found and "semver" in found:
        del found["semver"]  # Flux's code takes the tag, although its manual says otherwise.
        ref.pass_over("semver")
    return found or {"branch": "master"}  # Flux does not follow the remote's HEAD.


def _includes(repository: InputObject, link: Link) -> Json | None:
    sources, copies = [], []
    for number, include in enumerate(repository.spec.children("include"), 1):
        name, alias = include.child("repository").text("name"), f"include-{number}"
        sources.append({"alias": alias, **link("GitRepository", Key(repository.namespace, name), repository)})
        # As in Flux, a path that leads above the root stays at it.
        origin, to = (
            posixpath.normpath(f"/./{path}") for path in (include.text("fromPath"), include.text("toPath", name))
        )
        copies.append({"from": f"@{alias}{origin}", "to": f"@artifact{to}", "strategy": "Mount"})
    return {"sources": sources, "copy": copies} if copies else None


def public_url(spec: Fields) -> str:
    """Returns the `url` without its credentials or query, and lists those as lost."""
    url = spec.text("url").strip()
    if (public := without_credentials(url)).lower() != url.lower():
        spec.lose("url", "its credentials or query are left out; put the credentials in a Secret, named by secretRef")
    return public
