"""Maps a Kustomization's settings to those of an App."""

import posixpath
from contextlib import suppress

from gitopsd.config.flux import app_fields
from gitopsd.config.flux.app_fields import Link
from gitopsd.config.flux.installation import FluxInstallation, key_in
from gitopsd.config.input_object import Fields, InputObject
from gitopsd.core.fields.ownership.managers import HAND_TOOLS
from gitopsd.core.objects.identity import Json
from gitopsd.core.spec.building import VARIABLE_NAME
from gitopsd.core.syntax.duration import format_duration, parse_duration

_CONTROLLER = "kustomize-controller"
_STRIPPED_BY_FLUX = ("kubectl", "before-first-apply")
_SHORTEST_TIMEOUT = 30


def build_fields(spec: Fields) -> Json:
    """Returns the App's fields that decide which objects are built, besides the source and the path."""
    return spec.pick("targetNamespace", "namePrefix", "nameSuffix") | {
        "commonMetadata": app_fields.common_metadata(spec),
        "patches": app_fields.patches(spec),
        "images": app_fields.images(spec),
        "components": spec.texts("components"),
        "postBuild": _post_build(spec.child("postBuild")),
    }


def app_spec(kustomization: InputObject, installation: FluxInstallation, link: Link) -> Json:
    """Returns the App's spec, less `dependsOn`."""
    spec = kustomization.spec
    reference = spec.child("sourceRef")
    source = link(reference.text("kind"), key_in(reference, kustomization.namespace), kustomization)
    path = posixpath.normpath(spec.text("path", ".").lstrip("/"))
    spec.pass_over("validation")
    spec.skip_if_off("ignoreMissingComponents", "buildMetadata")
    prune, wait, decryption = spec.flag("prune"), spec.flag("wait"), spec.child("decryption")
    policy = spec.text("deletionPolicy", "MirrorPrune")
    if policy not in ("MirrorPrune", "Delete", "WaitForTermination", "Orphan"):
        spec.lose("deletionPolicy")
    deletes = policy in ("Delete", "WaitForTermination") or (policy == "MirrorPrune" and prune)
    checks = [check.pick("apiVersion", "kind", "name", "namespace") for check in spec.children("healthChecks")]
    if wait:
        spec.pass_over("healthChecks")
        checks = []
    denied = installation.flag_values(_CONTROLLER, "--override-manager")
    app = build_fields(spec) | app_fields.common_fields(kustomization, installation, _CONTROLLER)
    app |= spec.pick("retryInterval", "force") | {
        "sourceRef": source,
        "path": None if path == "." else path,
        "timeout": _timeout(spec),
        "decryption": app_fields.with_secret_ref(decryption, "provider"),
        "fieldManagers": {
            "allow": [tool for tool in HAND_TOOLS if not tool.startswith((*_STRIPPED_BY_FLUX, *denied))],
            "deny": [f"{manager}*" for manager in denied],
        },
        "ignore": app_fields.ignore_rules(spec),
        "prune": prune,
        "deletionPolicy": "Orphan" if app_fields.is_never_pruned(kustomization) or not deletes else "Delete",
        "wait": wait,
        "healthChecks": checks,
    }
    return app


def _post_build(post_build: Fields) -> Json | None:
    always = post_build.text("substituteStrategy") == "Always"
    variables = {
        # A parent's substitution may have left a number or a boolean.
        name: str(value).lower() if isinstance(value, bool) else "" if value is None else str(value)
        for name, value in post_build.mapping("substitute").items()
    }
    if not all(map(VARIABLE_NAME.fullmatch, variables)):
        post_build.lose("substitute", "names that are not valid for a variable are left out")
    references = [one.pick("kind", "name", "optional") for one in post_build.children("substituteFrom")]
    if not (always or variables or references):
        return None
    usable = {name: value for name, value in sorted(variables.items()) if VARIABLE_NAME.fullmatch(name)}
    return {"substitute": usable, "substituteFrom": references, "unset": "empty"}


def _timeout(spec: Fields) -> object:
    """Returns the timeout, or Flux's default: 30 seconds less than the interval, and at least 30 seconds."""
    if (given := spec.take("timeout")) is None:
        with suppress(ValueError):
            return format_duration(max(parse_duration(spec.text("interval")) - _SHORTEST_TIMEOUT, _SHORTEST_TIMEOUT))
    return given
