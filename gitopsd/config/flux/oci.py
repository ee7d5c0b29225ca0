"""Maps OCIRepositories to Sources."""

from gitopsd.config.flux.installation import FluxInstallation
from gitopsd.config.flux.sources import check_cloud_identity, check_direct_connection, public_url
from gitopsd.config.input_object import Fields, InputObject, UnmappableError
from gitopsd.core.objects.identity import Json
from gitopsd.core.reason import Reason
from gitopsd.core.syntax.oci import host_of, is_nearby

_SECRETS = ("secretRef", "certSecretRef", "proxySecretRef")
_REFS = ("digest", "semver", "tag")
_ANYBODY = {"issuer": ".*", "subject": ".*"}


def source_spec(repository: InputObject, installation: FluxInstallation) -> Json:
    spec, url = repository.spec, _with_host(public_url(repository.spec))
    mapped = spec.pick("interval", "timeout", "ignore", "suspend", "insecure", "provider", "serviceAccountName") | {
        "url": url,
        "ref": _ref(spec.child("ref")),
        "defaultIgnore": True,
        "layerSelector": spec.child("layerSelector").pick("mediaType", "operation"),
        "verify": verification(spec.child("verify"), repository) if "verify" in spec else None,
        **{name: spec.child(name).pick("name") or None for name in _SECRETS},
    }
    if mapped.get("provider", "generic") != "generic" and not mapped["secretRef"]:
        check_cloud_identity(repository, installation)
        check_direct_connection(repository, "proxySecretRef", "certSecretRef")
    if not installation.is_in_place and not mapped.get("insecure") and is_nearby(host_of(url)):
        repository.note("Flux tries plain HTTP at such a host; if it has no TLS, set `insecure` in the Source")
    return mapped


def verification(verify: Fields, one: InputObject) -> Json:
    """Maps the `verify` of an OCIRepository or a chart. What cannot be verified is refused, and never let through."""
    if verify.text("provider", "cosign") != "cosign":
        why = "notation is not supported; sign with cosign"
        raise UnmappableError("verify.provider", why, reason=Reason.UNSUPPORTED)
    if "secretRef" in verify:
        verify.pass_over("matchOIDCIdentity", "trustedRootSecretRef")
        return {"provider": "cosign", "secretRef": verify.child("secretRef").pick("name")}
    identities = [_ANYBODY | identity.pick(*_ANYBODY) for identity in verify.children("matchOIDCIdentity")]
    if not identities:
        one.note("its verify names neither keys nor identities, so anybody's keyless signature will do")
    root = verify.child("trustedRootSecretRef").pick("name") or None
    return {"provider": "cosign", "matchOIDCIdentity": identities or [dict(_ANYBODY)], "trustedRootSecretRef": root}


def _ref(ref: Fields) -> Json:
    """Takes only the field that wins, since Flux does not even check the others."""
    winner = next((name for name in _REFS if ref.raw.get(name) not in (None, "")), "tag")
    used = (winner, "semverFilter") if winner == "semver" else (winner,)
    ref.pass_over(*(name for name in (*_REFS, "semverFilter") if name not in used))
    return ref.pick(*used) or {"tag": "latest"}


def _with_host(url: str) -> str:
    """As in Docker, a name that does not start with a host is on Docker Hub."""
    first, slash, _ = url.removeprefix("oci://").partition("/")
    has_host = slash and (first == "localhost" or any(mark in first for mark in ".:$"))
    return url if has_host else url.replace("oci://", "oci://docker.io/", 1)
