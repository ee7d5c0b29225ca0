"""Maps a HelmRelease's settings to those of an App that is a Helm release."""

import copy
import hashlib
import re
from contextlib import suppress
from typing import Any

from gitopsd.config.explain import shown
from gitopsd.config.flux import app_fields
from gitopsd.config.flux.installation import FluxInstallation
from gitopsd.config.input_object import Fields, InputObject
from gitopsd.core.objects.identity import Json
from gitopsd.core.spec.helm import LONGEST_RELEASE_NAME
from gitopsd.core.syntax.duration import parse_duration
from gitopsd.core.syntax.helm_set_path import parse_value_path

_CONTROLLER = "helm-controller"
_HASH_LENGTH = 12
_GENERATED_NAME = re.compile(r".+-[2456789bcdfghkmt]{10}")
_RETRY = "RetryOnFailure"


def app_spec(release: InputObject, installation: FluxInstallation, app_name: str) -> Json:
    """Returns the App's spec, less the chart and `dependsOn`."""
    spec = release.spec
    drift = spec.child("driftDetection")
    spec.pass_over("persistentClient")
    spec.child("waitStrategy").pass_over("name")
    if spec.text("postRenderStrategy", "combined") == "nohooks":
        spec.lose("postRenderStrategy", "patches reach hooks too")
    name, drift_mode = _release_name(release), drift.text("mode", "disabled")
    if drift_mode == "disabled":
        drift.pass_over("ignore")
    rules = [] if drift_mode == "disabled" else app_fields.ignore_rules(drift)
    if rules:
        release.note("an ignored path is set only at creation, where an upgrade by Flux set it too")
    orphans = spec.child("uninstall").text("deletionPropagation") == "orphan"
    if not orphans:
        spec.child("uninstall").pass_over("deletionPropagation")
    namespace = spec.text("targetNamespace", release.namespace)
    # Flux keeps the records beside the HelmRelease, where we would look beside the release's objects.
    storage_namespace = spec.text("storageNamespace", release.namespace)
    runs_tests = _runs_tests(spec.child("test"))
    helm = {
        "lifecycle": "release",
        "releaseName": None if name == app_name else name,
        "storageNamespace": None if storage_namespace == namespace else storage_namespace,
        "maxHistory": max(spec.number("maxHistory"), 0) if "maxHistory" in spec else None,
        "test": runs_tests,
        "install": _install(release, installation),
        "upgrade": _upgrade(spec, installation),
        "rollback": _rollback(spec.child("rollback")),
        "uninstall": _uninstall(spec.child("uninstall")),
    }
    return (app_fields.common_fields(release, installation, _CONTROLLER) | _post_renderers(spec)) | {
        # Not targetNamespace, which would also move the objects that the chart puts elsewhere.
        "defaultNamespace": namespace,
        "createNamespace": spec.child("install").flag("createNamespace"),
        "commonMetadata": app_fields.common_metadata(spec),
        "timeout": _timeout(spec, runs_tests),
        "helm": helm | _values(spec),
        "selfHeal": drift_mode == "enabled",
        # helm-controller at most restores what the chart sets. It never removes what others added.
        "fieldManagers": {"mode": "report"},
        "ignore": rules,
        "deletionPolicy": "Orphan" if app_fields.is_never_pruned(release) or orphans else "Delete",
        "wait": _waits(spec),
    }


def _release_name(release: InputObject) -> str:
    """Returns the name that helm-controller gives to the release."""
    namespace = release.spec.text("targetNamespace")
    name = release.spec.text("releaseName", f"{namespace}-{release.name}" if namespace else release.name)
    if len(name) <= LONGEST_RELEASE_NAME:
        return name
    digest = hashlib.sha256(name.encode(errors="replace")).hexdigest()
    return f"{name[: LONGEST_RELEASE_NAME - _HASH_LENGTH - 1]}-{digest[:_HASH_LENGTH]}"


def _install(release: InputObject, installation: FluxInstallation) -> Json:
    install = release.spec.child("install")
    install.pass_over("replace")
    settings = _action(install, release.spec, installation)
    if install.flag("skipCRDs") and "crds" not in install:
        release.note("install.skipCRDs became install.crds: Skip; drop that if your Flux ignores it, as recent ones do")
        settings["crds"] = "Skip"
    return settings


def _upgrade(spec: Fields, installation: FluxInstallation) -> Json:
    upgrade = spec.child("upgrade")
    upgrade.skip_if_off("preserveValues")
    if upgrade.flag("force"):
        upgrade.lose("force", "Flux replaces objects in place, while helm.upgrade.force deletes and recreates them")
    if upgrade.raw.get("chartNameChangeStrategy") == "InPlaceUpdate":
        upgrade.skip("chartNameChangeStrategy")
    settings = _action(upgrade, spec, installation)
    settings["remediation"] |= upgrade.child("remediation").pick("strategy")
    return settings | {"cleanupOnFail": upgrade.flag("cleanupOnFail")}


def _action(action: Fields, spec: Fields, installation: FluxInstallation) -> Json:
    """Maps what `install` and `upgrade` have in common."""
    action.pass_over("serverSideApply")
    action.skip_if_off("disableTakeOwnership", "disableSchemaValidation")
    if action.flag("disableOpenAPIValidation"):
        action.lose("disableOpenAPIValidation", "the server refuses a field that it does not know")
    strategy, remediation = action.child("strategy"), action.child("remediation")
    retries_by_default = installation.has_feature(_CONTROLLER, "DefaultToRetryOnFailure")
    name = strategy.text("name", _RETRY if retries_by_default else "RemediateOnFailure")
    if name != _RETRY:
        strategy.pass_over("retryInterval")
    remediates_last = remediation.flag("remediateLastFailure") if "remediateLastFailure" in remediation else None
    return {
        # Flux's manual says that an upgrade skips CRDs by default, but its controller creates the missing ones.
        "crds": action.text("crds", "Create"),
        "disableHooks": action.flag("disableHooks"),
        "strategy": {"name": name} | (strategy.pick("retryInterval") if name == _RETRY else {}),
        "remediation": {
            "retries": remediation.number("retries"),
            "remediateLastFailure": remediates_last,
            "ignoreTestFailures": remediation.flag("ignoreTestFailures", spec.child("test").flag("ignoreFailures")),
        },
    }


def _rollback(rollback: Fields) -> Json:
    rollback.pass_over("serverSideApply")
    rollback.skip_if_off("recreate", "force", "cleanupOnFail")
    return {"disableHooks": rollback.flag("disableHooks")}


def _uninstall(uninstall: Fields) -> Json:
    uninstall.pass_over("disableWait")
    return {key: uninstall.flag(key) for key in ("disableHooks", "keepHistory")}


def _runs_tests(test: Fields) -> bool:
    if not test.flag("enable"):
        test.pass_over("filters")
        return False
    # A test that Flux left out may fail, and so have a sound release rolled back or uninstalled.
    if test.take("filters"):
        test.lose("filters", "tests cannot be picked, so none runs; helm.test runs them all")
        return False
    return True


def _waits(spec: Fields) -> bool:
    """Returns the App's one setting for all actions. The release exists, so the upgrade's counts."""
    waits = not spec.child("upgrade").flag("disableWait")
    why = "an App waits in all actions or in none; upgrade.disableWait is used"
    if spec.child("install").flag("disableWait") == waits:
        spec.child("install").lose("disableWait", why)
    if spec.child("rollback").flag("disableWait") and waits:
        spec.child("rollback").lose("disableWait", why)
    for action in map(spec.child, ("install", "upgrade", "rollback")):
        if action.flag("disableWaitForJobs") and waits:
            action.lose("disableWaitForJobs", "an App that waits does so for its Jobs too")
    return waits


def _timeout(spec: Fields, runs_tests: bool) -> str:
    """Returns the App's one timeout for all actions, and lists any that differs as lost."""
    deciding = [spec.child("upgrade"), spec.child("install"), spec]
    used = next(filter(None, [part.text("timeout") for part in deciding]), "5m")
    others = [spec.child("rollback"), spec.child("uninstall")]
    if runs_tests:
        others.append(spec.child("test"))
    else:
        spec.child("test").pass_over("timeout")
    for part in (*deciding, *others):
        if not _is_same_duration(part.text("timeout", used), used):
            part.lose("timeout", f"all of an App's actions share one timeout; {shown(used)} is used")
    return used


def _is_same_duration(first: str, second: str) -> bool:
    with suppress(ValueError):
        return parse_duration(first) == parse_duration(second)
    return first == second


def _post_renderers(spec: Fields) -> Json:
    patches: list[Json] = []
    images: list[Json] = []
    for renderer in spec.children("postRenderers"):
        kustomize = renderer.child("kustomize")
        added = app_fields.images(kustomize)
        earlier = {str(image.get(key)) for image in images for key in ("name", "newName")}
        if any(str(image.get("name")) in earlier for image in added):
            kustomize.lose("images", "all post-renderers become one, so check an image that an earlier one changes too")
        patches += app_fields.patches(kustomize)
        images += added
    return {"patches": patches, "images": images}


def _values(spec: Fields) -> Json:
    values, references = copy.deepcopy(spec.mapping("values")), []
    for reference in spec.children("valuesFrom"):
        references.append(reference.pick("kind", "name", "valuesKey", "targetPath", "optional"))
        reference.skip_if_off("literal")
        if _GENERATED_NAME.fullmatch(reference.text("name")):
            advice = "the App keeps this name when kustomize changes its hash; set disableNameSuffixHash and drop it"
            reference.lose("name", advice)
        if (path := reference.text("targetPath")) and not _make_way(values, path, reference.flag("optional")):
            reference.lose("targetPath", "spec.values sets this path too, and now wins")
    return {"values": values, "valuesFrom": references}


def _make_way(values: Any, path: str, is_optional: bool) -> bool:
    """Removes the inline value at a `targetPath`, which loses in Flux and would win with us.

    Returns False if the value cannot simply be removed.
    """
    try:
        steps = list(parse_value_path(path))
    except ValueError:
        return True
    for position, step in enumerate(steps, 1):
        if not isinstance(values, dict):
            return False
        if step not in values:
            return True
        if position == len(steps) and not is_optional:
            del values[step]
            return True
        values = values[step]
    return False
