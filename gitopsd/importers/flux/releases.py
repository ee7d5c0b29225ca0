"""HelmReleases as Apps."""

import copy
import hashlib
import re
from typing import Any

from gitopsd.config.explain import shown
from gitopsd.core.objects.identity import Json
from gitopsd.core.spec.building import LONGEST_RELEASE_NAME
from gitopsd.core.syntax.helm_set_path import parse_value_path
from gitopsd.importers.fields import Fields
from gitopsd.importers.flux import app_fields
from gitopsd.importers.flux.app_fields import unless_set
from gitopsd.importers.flux.installation import FluxInstallation
from gitopsd.importers.input_object import InputObject

_HASH_LENGTH = 12
_GENERATED_NAME = re.compile(r".+-[2456789bcdfghkmt]{10}")


def app_spec(release: InputObject, installation: FluxInstallation, app_name: str) -> Json:
    """Less the chart."""
    spec = release.spec
    install, upgrade, drift = spec.child("install"), spec.child("upgrade"), spec.child("driftDetection")
    spec.pass_over("storageNamespace", "maxHistory", "persistentClient")
    spec.child("waitStrategy").pass_over("name")
    if spec.text("postRenderStrategy", "combined") == "nohooks":
        spec.lose("postRenderStrategy", "patches reach hooks too")
    _read_options(release, install, upgrade)
    name, drift_mode = release_name(release), drift.text("mode", "disabled")
    if drift_mode == "disabled":
        drift.pass_over("ignore")
    rules = [] if drift_mode == "disabled" else app_fields.ignore_rules(drift)
    if rules:
        release.note("an ignored path is set only at creation, where an upgrade by Flux set it too")
    strategies = [part.child("strategy") for part in (upgrade, install)]
    for strategy in strategies:
        strategy.skip("name")
    if not (orphans := spec.child("uninstall").text("deletionPropagation") == "orphan"):
        spec.child("uninstall").pass_over("deletionPropagation")
    return (app_fields.common_fields(release, installation, "helm-controller") | _post_renderers(spec)) | {
        # Not targetNamespace, which would also move the objects that the chart puts elsewhere.
        "defaultNamespace": spec.text("targetNamespace", release.namespace),
        "createNamespace": install.flag("createNamespace"),
        "commonMetadata": app_fields.common_metadata(spec),
        "timeout": _first_set("timeout", upgrade, install, spec),
        "retryInterval": _first_set("retryInterval", *strategies),
        "helm": _values(spec)
        | {
            "releaseName": None if name == app_name else name,
            "skipCrds": _skips_crds(install, upgrade),
            "disableHooks": _for_both("disableHooks", install, upgrade),
        },
        "selfHeal": drift_mode == "enabled",
        # helm-controller at most restores what the chart sets. It never removes what others added.
        "fieldManagers": {"mode": "report"},
        "ignore": rules,
        "deletionPolicy": "Orphan" if app_fields.is_never_pruned(release) or orphans else "Delete",
        "wait": not _for_both("disableWait", install, upgrade),
        "autoRollback": _rolls_back(release, upgrade),
    }


def release_name(release: InputObject) -> str:
    namespace = release.spec.text("targetNamespace")
    name = release.spec.text("releaseName", f"{namespace}-{release.name}" if namespace else release.name)
    if len(name) <= LONGEST_RELEASE_NAME:
        return name
    digest = hashlib.sha256(name.encode(errors="replace")).hexdigest()
    return f"{name[: LONGEST_RELEASE_NAME - _HASH_LENGTH - 1]}-{digest[:_HASH_LENGTH]}"


def _read_options(release: InputObject, install: Fields, upgrade: Fields) -> None:
    """Those with no field of ours. Whatever concerns only Helm's release record is no loss."""
    for action in (install, upgrade):
        action.pass_over("serverSideApply")
        action.child("remediation").pass_over("ignoreTestFailures")
        unless_set(action, "disableTakeOwnership", "disableSchemaValidation", "disableWaitForJobs")
        if action.flag("disableOpenAPIValidation"):
            action.lose("disableOpenAPIValidation", "the server refuses a field that it does not know")
    install.pass_over("replace")
    if upgrade.flag("cleanupOnFail"):
        upgrade.lose("cleanupOnFail", "what a failed upgrade created stays until a later revision prunes it")
    unless_set(upgrade, "force", "preserveValues")
    if any(install.child("remediation").pick("retries", "remediateLastFailure").values()):
        release.note("a failed first install is retried, but not uninstalled in between")
    test, rollback, uninstall = (release.spec.child(key) for key in ("test", "rollback", "uninstall"))
    test.pass_over("timeout", "ignoreFailures", "filters")
    if test.flag("enable"):
        test.lose("enable", "a chart's tests are never run")
    rollback.pass_over("timeout", "serverSideApply", "disableHooks")
    unless_set(rollback, "disableWait", "disableWaitForJobs", "recreate", "force", "cleanupOnFail")
    uninstall.pass_over("timeout", "keepHistory", "disableWait", "disableHooks")


def _for_both(key: str, install: Fields, upgrade: Fields) -> bool:
    """The release exists already, so an upgrade's setting counts."""
    if install.flag(key) != upgrade.flag(key):
        install.lose(key, f"installs and upgrades share one setting; upgrade.{key} is used")
    return upgrade.flag(key)


def _first_set(key: str, *parts: Fields) -> object:
    used = next(filter(None, [part.take(key) for part in parts]), None)
    for part in parts:
        if part.take(key) not in (None, "", used):
            part.lose(key, f"installs and upgrades share one setting; {shown(str(used))} is used")
    return used


def _rolls_back(release: InputObject, upgrade: Fields) -> bool:
    remediation = upgrade.child("remediation")
    remediates = any(remediation.pick("retries", "remediateLastFailure").values())
    uninstalls = remediation.text("strategy") == "uninstall"
    if not remediates or upgrade.child("strategy").text("name") == "RetryOnFailure":
        remediation.pass_over("retries", "remediateLastFailure", "strategy")
        return False
    if uninstalls:
        remediation.lose("strategy", "a failed upgrade is never uninstalled")
    else:
        release.note("a failed upgrade is rolled back at once, with no retries, and its upgrade hooks run again")
        if (rollback := release.spec.child("rollback")).flag("disableHooks") and not upgrade.flag("disableHooks"):
            rollback.lose("disableHooks", "a rollback runs the hooks of an upgrade")
    return not uninstalls


def _skips_crds(install: Fields, upgrade: Fields) -> bool:
    on_install = install.text("crds", "Skip" if install.flag("skipCRDs") else "Create")
    if on_install == upgrade.text("crds", "Skip") == "Skip":
        return True
    why = "a chart's crds/ are created and kept up to date; helm.skipCrds leaves them out altogether"
    if on_install == "Skip":
        install.lose("crds" if "crds" in install else "skipCRDs", why)
    if upgrade.text("crds", "CreateReplace") != "CreateReplace":
        upgrade.lose("crds", why)
    return False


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
        unless_set(reference, "literal")
        if _GENERATED_NAME.fullmatch(reference.text("name")):
            advice = "the App keeps this name when kustomize changes its hash; set disableNameSuffixHash and drop it"
            reference.lose("name", advice)
        if (path := reference.text("targetPath")) and not _make_way(values, path, reference.flag("optional")):
            reference.lose("targetPath", "spec.values sets this path too, and now wins")
    return {"values": values, "valuesFrom": references}


def _make_way(values: Any, path: str, is_optional: bool) -> bool:
    """In Flux a targetPath wins over inline values. Removes the loser, or returns False if that would be wrong."""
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
