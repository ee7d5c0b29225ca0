"""Kustomizations as Apps."""

from contextlib import suppress

from gitopsd.core.fields.ownership.managers import HAND_TOOLS
from gitopsd.core.objects.identity import Json
from gitopsd.core.spec.variables import VARIABLE_NAME
from gitopsd.core.syntax.duration import format_duration, parse_duration
from gitopsd.importers.fields import Fields
from gitopsd.importers.flux import app_fields
from gitopsd.importers.flux.installation import PART_OF, Contents, FluxInstallation, is_flux_object
from gitopsd.importers.input_object import InputObject

_CONTROLLER = "kustomize-controller"
_STRIPPED_BY_FLUX = ("kubectl", "before-first-apply")
_SHORTEST_TIMEOUT = 30
_DELETION = "$patch: delete\napiVersion: v1\nkind: Any\nmetadata: {name: any}\n"
WITHOUT_FLUX_OBJECTS = {"patch": _DELETION, "target": {"group": r".*\.fluxcd\.io|fluxcd\.controlplane\.io"}}
WITHOUT_FLUX_ITSELF = {"patch": _DELETION, "target": {"labelSelector": f"{PART_OF}=flux"}}


def build_fields(spec: Fields) -> Json:
    """What decides the objects, besides the source and the path."""
    return spec.pick("targetNamespace", "namePrefix", "nameSuffix") | {
        "commonMetadata": app_fields.common_metadata(spec),
        "patches": app_fields.patches(spec),
        "images": app_fields.images(spec),
        "components": spec.texts("components"),
        "postBuild": _post_build(spec.child("postBuild")),
    }


def app_spec(kustomization: InputObject, installation: FluxInstallation) -> Json:
    spec = kustomization.spec
    spec.pass_over("validation")
    app_fields.unless_set(spec, "ignoreMissingComponents", "buildMetadata")
    prune, wait, decryption = spec.flag("prune"), spec.flag("wait"), spec.child("decryption")
    policy = spec.text("deletionPolicy", "MirrorPrune")
    if policy not in ("MirrorPrune", "Delete", "WaitForTermination", "Orphan"):
        spec.lose("deletionPolicy")
    deletes = policy in ("Delete", "WaitForTermination") or (policy == "MirrorPrune" and prune)
    checks = [check.pick("apiVersion", "kind", "name", "namespace") for check in spec.children("healthChecks")]
    if wait:
        spec.pass_over("healthChecks")
    denied = installation.flag_values(_CONTROLLER, "--override-manager")
    app = build_fields(spec) | app_fields.common_fields(kustomization, installation, _CONTROLLER)
    app |= spec.pick("retryInterval", "force") | {
        "timeout": _timeout(spec),
        "decryption": decryption.pick("provider") | {"secretRef": decryption.child("secretRef").pick("name")}
        if decryption
        else None,
        "fieldManagers": {
            "allow": [tool for tool in HAND_TOOLS if not tool.startswith((*_STRIPPED_BY_FLUX, *denied))],
            "deny": [f"{manager}*" for manager in denied],
        },
        "ignore": app_fields.ignore_rules(spec),
        "prune": prune,
        "deletionPolicy": "Orphan" if app_fields.is_never_pruned(kustomization) or not deletes else "Delete",
        "wait": wait,
        "healthChecks": [] if wait else [check for check in checks if app["kubeConfig"] or not is_awaited_app(check)],
    }
    contents = installation.contents.get(kustomization.key)
    if app["kubeConfig"] is None:  # Flux's objects in another cluster are the business of the Flux there.
        app["patches"] += _leaving_flux_out(kustomization, contents)
        if contents and contents.may_hold_nothing_else:
            # Otherwise it would fail for good, and hold back whatever depends on it.
            app["pruneGuard"] = {"allowEmpty": True}
            kustomization.note("its App has allowEmpty, as its path may hold nothing but Flux's objects")
    if contents and contents.remotes:
        app["kustomize"] = {"allowRemote": list(contents.remotes)}
    return app


def is_awaited_app(check: Json) -> bool:
    return is_flux_object(check) or (
        "apiVersion" not in check and check.get("kind") in ("HelmRelease", "Kustomization")
    )


def _leaving_flux_out(kustomization: InputObject, contents: Contents | None) -> list[Json]:
    if contents is None:
        kustomization.note(
            "its path was not seen. Any Flux objects there are left out by a patch, so import those too, and set "
            "pruneGuard.allowEmpty if it holds nothing else; any remote bases need kustomize.allowRemote"
        )
        contents = Contents(has_flux_objects=True, has_flux_itself="flux" in kustomization.name)
    elif contents.has_flux_objects:
        kustomization.note("a patch leaves out the Flux objects in its path")
    if contents.has_flux_itself:
        kustomization.note("a patch leaves out Flux's own controllers, CRDs and Namespace, or they would come back")
    return [WITHOUT_FLUX_OBJECTS] * contents.has_flux_objects + [WITHOUT_FLUX_ITSELF] * contents.has_flux_itself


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
    if (given := spec.take("timeout")) is None:
        with suppress(ValueError):
            return format_duration(max(parse_duration(spec.text("interval")) - _SHORTEST_TIMEOUT, _SHORTEST_TIMEOUT))
    return given
