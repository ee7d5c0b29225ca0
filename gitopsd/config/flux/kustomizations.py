"""Maps a Kustomization's settings to those of an App."""

import posixpath
from contextlib import suppress

from gitopsd.config.flux import app_fields
from gitopsd.config.flux.app_fields import Link
from gitopsd.config.flux.installation import FluxInstallation, key_in
from gitopsd.config.input_object import Fields, InputObject, UnmappableError
from gitopsd.core.fields.ownership.managers import HAND_TOOLS
from gitopsd.core.objects.identity import Json
from gitopsd.core.spec.building import VARIABLE_NAME
from gitopsd.core.syntax.duration import format_duration, parse_duration

_CONTROLLER = "kustomize-controller"
_STRIPPED_BY_FLUX = ("kubectl", "before-first-apply")
_SHORTEST_TIMEOUT = 30
_NEW_DEFAULTS_SINCE = (2, 9)
"""From this version on, Flux substitutes strictly unless it is told not to, and merges entries of `images`."""


def build_fields(spec: Fields, installation: FluxInstallation | None = None) -> Json:
    """Returns the App's fields that decide which objects are built, besides the source, the path and decryption."""
    installation = installation or FluxInstallation([])
    is_recent = installation.version_of(_CONTROLLER) >= _NEW_DEFAULTS_SINCE
    is_strict = installation.has_feature(_CONTROLLER, "StrictPostBuildSubstitutions", default=is_recent)
    return spec.pick("targetNamespace", "namePrefix", "nameSuffix", "ignoreMissingComponents", "buildMetadata") | {
        "dialect": "flux",
        "commonMetadata": app_fields.common_metadata(spec),
        "patches": app_fields.patches(spec),
        "images": [image | {"merge": is_recent} for image in app_fields.images(spec)],
        "components": spec.texts("components"),
        "postBuild": _post_build(spec.child("postBuild"), is_strict=is_strict),
    }


def app_spec(kustomization: InputObject, installation: FluxInstallation, link: Link) -> Json:
    """Returns the App's spec, less `dependsOn`."""
    spec = kustomization.spec
    reference = spec.child("sourceRef")
    source = link(reference.text("kind"), key_in(reference, kustomization.namespace), kustomization)
    path = posixpath.normpath(spec.text("path", ".").lstrip("/"))
    spec.pass_over("validation")
    denied = installation.flag_values(_CONTROLLER, "--override-manager")
    app = build_fields(spec, installation) | app_fields.common_fields(kustomization, installation, _CONTROLLER)
    app |= spec.pick("force") | {
        "sourceRef": source,
        "path": None if path == "." else path,
        "retryInterval": app_fields.interval(spec, "retryInterval"),
        "timeout": _timeout(spec),
        "decryption": _decryption(spec.child("decryption"), installation),
        "fieldManagers": {
            "allow": [tool for tool in HAND_TOOLS if not tool.startswith((*_STRIPPED_BY_FLUX, *denied))],
            "deny": [f"{manager}*" for manager in denied],
        },
        "ignore": app_fields.ignore_rules(spec),
        "prune": spec.flag("prune"),
        "deletionPolicy": _deletion_policy(kustomization, installation),
        "wait": spec.flag("wait"),
        "healthChecks": _health_checks(kustomization),
    }
    # An import names the addresses that it has seen instead.
    if installation.is_in_place and not installation.has_switch(_CONTROLLER, "--no-remote-bases"):
        app["kustomize"] = {"allowRemote": ["*"]}
    return app


def _post_build(post_build: Fields, *, is_strict: bool) -> Json | None:
    strategy = post_build.text("substituteStrategy", "WithVariables")
    variables = {
        # A parent's substitution may have left a number or a boolean.
        name: str(value).lower() if isinstance(value, bool) else "" if value is None else str(value)
        for name, value in post_build.mapping("substitute").items()
    }
    if not all(map(VARIABLE_NAME.fullmatch, variables)):
        post_build.lose("substitute", "names that are not valid for a variable are left out")
    references = [one.pick("kind", "name", "optional") for one in post_build.children("substituteFrom")]
    if not (strategy == "Always" or variables or references):
        return None
    usable = {name: value for name, value in sorted(variables.items()) if VARIABLE_NAME.fullmatch(name)}
    return {
        "substitute": usable,
        "substituteFrom": references,
        "unset": "fail" if is_strict else "empty",
        # With a variable of its own, the two strategies are the same.
        "substituteStrategy": None if usable else strategy,
    }


def _decryption(decryption: Fields, installation: FluxInstallation) -> Json | None:
    """Without a Secret of its own, a Kustomization gets the one that the controller has for all, if there is one."""
    mapped = app_fields.with_secret_ref(decryption, "provider")
    if mapped is not None and not mapped["secretRef"]:
        if shared := installation.flag_value(_CONTROLLER, "--sops-age-secret"):
            mapped["sharedSecretRef"] = {"name": shared, "namespace": installation.namespace_of(_CONTROLLER)}
        elif installation.flag_value(_CONTROLLER, "--default-decryption-service-account"):
            why = "Flux logs in as the default ServiceAccount, not as itself, and sops cannot; give a secretRef"
            raise UnmappableError("spec.decryption", why)
    if "serviceAccountName" in decryption:
        decryption.lose("serviceAccountName", "sops cannot log in as a ServiceAccount; put a login in the secretRef")
    return mapped


def _deletion_policy(kustomization: InputObject, installation: FluxInstallation) -> str:
    spec = kustomization.spec
    policy = spec.text("deletionPolicy", "MirrorPrune")
    if policy not in ("MirrorPrune", "Delete", "WaitForTermination", "Orphan"):
        spec.lose("deletionPolicy")
    deletes = policy in ("Delete", "WaitForTermination") or (policy == "MirrorPrune" and spec.flag("prune"))
    # In place, the marker keeps the parent from deleting the Kustomization, and no more.
    is_kept = spec.flag("suspend") if installation.is_in_place else app_fields.is_never_pruned(kustomization)
    return "Delete" if deletes and not is_kept else "Orphan"


def _health_checks(kustomization: InputObject) -> list[Json]:
    spec = kustomization.spec
    checks = [check.pick("apiVersion", "kind", "name", "namespace") for check in spec.children("healthChecks")]
    if spec.flag("wait"):
        spec.pass_over("healthChecks")
        return []
    return checks


def _timeout(spec: Fields) -> object:
    """Flux's default is 30 seconds less than the interval. It never waits for less than 30 seconds, given or not."""
    given = spec.take("timeout")
    with suppress(ValueError):
        seconds = (
            parse_duration(spec.text("interval")) - _SHORTEST_TIMEOUT if given is None else parse_duration(str(given))
        )
        if given is None or seconds < _SHORTEST_TIMEOUT:
            return format_duration(max(seconds, _SHORTEST_TIMEOUT))
    return given
