"""Maps a HelmRelease's settings to those of an App that is a Helm release."""

import hashlib
import re

from gitopsd.config.flux import app_fields
from gitopsd.config.flux.installation import FluxInstallation
from gitopsd.config.input_object import Fields, InputObject
from gitopsd.core.objects import flux
from gitopsd.core.objects.identity import Json, dig
from gitopsd.core.spec.helm import LONGEST_RELEASE_NAME

FORCE_AT, RESET_AT = "reconcile.fluxcd.io/forceAt", "reconcile.fluxcd.io/resetAt"
_CONTROLLER = "helm-controller"
_HASH_LENGTH = 12
_GENERATED_NAME = re.compile(r".+-[2456789bcdfghkmt]{10}")
_RETRY = "RetryOnFailure"
_FIRST_TO_POST_RENDER_HOOKS = (2, 9)


def app_spec(release: InputObject, installation: FluxInstallation, app_name: str) -> Json:
    """Returns the App's spec, less the chart and `dependsOn`."""
    spec = release.spec
    drift = spec.child("driftDetection")
    spec.pass_over("persistentClient")
    spec.child("waitStrategy").pass_over("name")
    name, drift_mode = _release_name(release), drift.text("mode", "disabled")
    exclusions: list[Json] = []
    if drift_mode == "disabled":
        drift.pass_over("ignore")
    rules = [] if drift_mode == "disabled" else app_fields.ignore_rules(drift, exclusions)
    namespace = spec.text("targetNamespace", release.namespace)
    # Flux keeps the records beside the HelmRelease, where we would look beside the release's objects.
    storage_namespace = spec.text("storageNamespace", release.namespace)
    helm = {
        "lifecycle": "release",
        "releaseName": None if name == app_name else name,
        "storageNamespace": None if storage_namespace == namespace else storage_namespace,
        "maxHistory": max(spec.number("maxHistory"), 0) if "maxHistory" in spec else None,
        "driftDetection": drift_mode,
        "driftExclusions": exclusions,
        "install": _install(release, installation),
        "upgrade": _upgrade(release, installation),
        "rollback": _rollback(release),
        "uninstall": _uninstall(release),
        **_tests(spec.child("test")),
        **_values(release, installation),
        **_post_rendering(release, installation),
    }
    app = app_fields.common_fields(release, installation, _CONTROLLER) | spec.pick("timeout")
    if installation.is_in_place:
        helm |= _requests(release)
        app["pruneGuard"] = {"allowEmpty": True}  # Values may turn off all of a chart.
    # In place, the marker only keeps a Kustomization from deleting the HelmRelease.
    is_kept = not installation.is_in_place and app_fields.is_never_pruned(release)
    return app | {
        # Not targetNamespace, which would also move the objects that the chart puts elsewhere.
        "defaultNamespace": namespace,
        "createNamespace": spec.child("install").flag("createNamespace"),
        "patches": [],
        "helm": helm,
        # helm-controller at most restores what the chart sets. It never removes what others added.
        "fieldManagers": {"mode": "report"},
        "ignore": rules,
        "deletionPolicy": "Orphan" if is_kept else "Delete",
        "wait": True,
    }


def _release_name(release: InputObject) -> str:
    """Returns the name that helm-controller gives to the release."""
    namespace = release.spec.text("targetNamespace")
    name = release.spec.text("releaseName", f"{namespace}-{release.name}" if namespace else release.name)
    if len(name) <= LONGEST_RELEASE_NAME:
        return name
    digest = hashlib.sha256(name.encode(errors="replace")).hexdigest()
    return f"{name[: LONGEST_RELEASE_NAME - _HASH_LENGTH - 1]}-{digest[:_HASH_LENGTH]}"


def _requests(release: InputObject) -> Json:
    """Maps `flux reconcile --force` and `--reset`. Any edit of the spec also resets Flux's count of failures."""
    annotations = release.metadata("annotations")
    is_forced = annotations.get(FORCE_AT) == annotations.get(flux.REQUESTED_AT)
    return {
        "forceAt": annotations.get(FORCE_AT) if is_forced else None,
        "resetAt": f"{dig(release.body, 'metadata', 'generation')}/{annotations.get(RESET_AT, '')}",
    }


def _install(release: InputObject, installation: FluxInstallation) -> Json:
    install = release.spec.child("install")
    # Flux no longer reads skipCRDs. A name that only an uninstalled release has is always free for us.
    install.pass_over("replace", "skipCRDs")
    return _install_or_upgrade(install, release, installation)


def _upgrade(release: InputObject, installation: FluxInstallation) -> Json:
    upgrade = release.spec.child("upgrade")
    _pass_over_force(upgrade, release)
    if upgrade.text("chartNameChangeStrategy") == "Reinstall":
        release.note("a chart of another name is an upgrade of the release, where Flux uninstalled it first")
    settings = _install_or_upgrade(upgrade, release, installation)
    settings["remediation"] |= upgrade.child("remediation").pick("strategy")
    return settings | _flags(upgrade, "cleanupOnFail", "preserveValues")


def _install_or_upgrade(action: Fields, release: InputObject, installation: FluxInstallation) -> Json:
    action.pass_over("disableOpenAPIValidation")
    if action.flag("disableOpenAPIValidation"):
        release.note("the server refuses a field that it does not know, as it does when Flux applies server-side")
    strategy, remediation = action.child("strategy"), action.child("remediation")
    retries_by_default = installation.has_feature(_CONTROLLER, "DefaultToRetryOnFailure")
    name = strategy.text("name", _RETRY if retries_by_default else "RemediateOnFailure")
    if name != _RETRY:
        strategy.pass_over("retryInterval")
    remediates_last = remediation.flag("remediateLastFailure") if "remediateLastFailure" in remediation else None
    ignores_tests = release.spec.child("test").flag("ignoreFailures")
    return _action(action) | {
        **_flags(action, "disableSchemaValidation", "disableTakeOwnership"),
        # Flux's manual says that an upgrade skips CRDs by default, but its controller creates the missing ones.
        "crds": action.text("crds", "Create"),
        "strategy": {"name": name} | (strategy.pick("retryInterval") if name == _RETRY else {}),
        "remediation": {
            "retries": remediation.number("retries"),
            "remediateLastFailure": remediates_last,
            "ignoreTestFailures": remediation.flag("ignoreTestFailures", ignores_tests),
        },
    }


def _action(action: Fields) -> Json:
    """Maps what `install`, `upgrade` and `rollback` have in common."""
    action.pass_over("serverSideApply")
    return action.pick("timeout") | _flags(action, "disableHooks", "disableWait", "disableWaitForJobs")


def _pass_over_force(action: Fields, release: InputObject) -> None:
    """It has no effect on a server-side apply. Our own `force` is another thing: it deletes objects."""
    action.pass_over("force")
    if action.flag("force") and action.raw.get("serverSideApply") != "enabled":
        release.note("force has no effect: objects are patched, as when Flux applies server-side, and never replaced")


def _rollback(release: InputObject) -> Json:
    rollback = release.spec.child("rollback")
    _pass_over_force(rollback, release)
    # Flux ignores `recreate`. It cleans up only after a refused write, and we check every write before the first.
    rollback.pass_over("recreate", "cleanupOnFail")
    return _action(rollback)


def _uninstall(release: InputObject) -> Json:
    uninstall = release.spec.child("uninstall")
    uninstall.pass_over("disableWait")
    if uninstall.flag("disableWait"):
        release.note("an uninstall ends only once its objects are gone")
    return uninstall.pick("timeout", "deletionPropagation") | _flags(uninstall, "disableHooks", "keepHistory")


def _tests(test: Fields) -> Json:
    if not test.flag("enable"):
        test.pass_over("filters", "timeout")
        return {}
    filters = [one.pick("name", "exclude") for one in test.children("filters")]
    return {"test": True, "testFilters": filters, "testTimeout": test.take("timeout")}


def _flags(fields: Fields, *keys: str) -> Json:
    return {key: fields.flag(key) for key in keys}


def _post_rendering(release: InputObject, installation: FluxInstallation) -> Json:
    spec = release.spec
    edits = (renderer.child("kustomize") for renderer in spec.children("postRenderers"))
    renderers: list[Json] = [
        {"kustomize": {"patches": app_fields.patches(one), "images": app_fields.images(one)}} for one in edits if one
    ]
    if metadata := app_fields.common_metadata(spec):
        renderers.append({"commonMetadata": metadata})
    version = installation.version_of(_CONTROLLER)
    reaches_hooks = version >= _FIRST_TO_POST_RENDER_HOOKS
    reaches_hooks &= not installation.has_feature(_CONTROLLER, "UseHelm3Defaults")
    strategy = spec.text("postRenderStrategy", "combined" if reaches_hooks else "nohooks")
    if renderers and not (version or "postRenderStrategy" in spec):
        release.note("Flux's version is not known, so postRenderers leave hooks alone, as they did before Flux 2.9")
    has_effect = renderers or installation.is_in_place  # In place, the labels that name the HelmRelease are added.
    return {"postRenderers": renderers, "postRenderStrategy": strategy if has_effect else None}


def _values(release: InputObject, installation: FluxInstallation) -> Json:
    references = []
    for reference in release.spec.children("valuesFrom"):
        references.append(reference.pick("kind", "name", "valuesKey", "targetPath", "optional", "literal"))
        if not installation.is_in_place and _GENERATED_NAME.fullmatch(reference.text("name")):
            advice = "the App keeps this name when kustomize changes its hash; set disableNameSuffixHash and drop it"
            reference.lose("name", advice + ", or use --flux")
    merging = "flux" if references else None
    return {"values": release.spec.mapping("values"), "valuesFrom": references, "valuesMerging": merging}
