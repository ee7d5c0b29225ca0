"""Maps HelmReleases to Apps: their settings, and where their charts come from."""

import copy
import hashlib
import posixpath
import re
from dataclasses import dataclass, field
from typing import Any

from gitopsd.config.explain import shown
from gitopsd.core.objects.identity import Json, Key
from gitopsd.core.spec.building import LONGEST_RELEASE_NAME
from gitopsd.core.syntax.helm_set_path import parse_value_path
from gitopsd.core.syntax.semver import check_range
from gitopsd.importers.flux.mapping import app_fields
from gitopsd.importers.flux.mapping.installation import FluxInstallation, key_in
from gitopsd.importers.flux.mapping.sources import public_url
from gitopsd.importers.input_object import Fields, InputObject, UnmappableError

_HASH_LENGTH = 12
_GENERATED_NAME = re.compile(r".+-[2456789bcdfghkmt]{10}")

_CHART_LAYER = "application/vnd.cncf.helm.chart.content.v1.tar+gzip"


def app_spec(release: InputObject, installation: FluxInstallation, app_name: str) -> Json:
    """Returns the App's spec, less the chart and `dependsOn`."""
    spec = release.spec
    install, upgrade, drift = spec.child("install"), spec.child("upgrade"), spec.child("driftDetection")
    spec.pass_over("storageNamespace", "maxHistory", "persistentClient")
    spec.child("waitStrategy").pass_over("name")
    if spec.text("postRenderStrategy", "combined") == "nohooks":
        spec.lose("postRenderStrategy", "patches reach hooks too")
    _read_options(release, install, upgrade)
    name, drift_mode = _release_name(release), drift.text("mode", "disabled")
    if drift_mode == "disabled":
        drift.pass_over("ignore")
    rules = [] if drift_mode == "disabled" else app_fields.ignore_rules(drift)
    if rules:
        release.note("an ignored path is set only at creation, where an upgrade by Flux set it too")
    strategies = [part.child("strategy") for part in (upgrade, install)]
    for strategy in strategies:
        strategy.skip("name")
    orphans = spec.child("uninstall").text("deletionPropagation") == "orphan"
    if not orphans:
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


def _release_name(release: InputObject) -> str:
    """Returns the name that helm-controller gives to the release."""
    namespace = release.spec.text("targetNamespace")
    name = release.spec.text("releaseName", f"{namespace}-{release.name}" if namespace else release.name)
    if len(name) <= LONGEST_RELEASE_NAME:
        return name
    digest = hashlib.sha256(name.encode(errors="replace")).hexdigest()
    return f"{name[: LONGEST_RELEASE_NAME - _HASH_LENGTH - 1]}-{digest[:_HASH_LENGTH]}"


def _read_options(release: InputObject, install: Fields, upgrade: Fields) -> None:
    """Accounts for the options that we have no field for. What concerns only Helm's release record is no loss."""
    for action in (install, upgrade):
        action.pass_over("serverSideApply")
        action.child("remediation").pass_over("ignoreTestFailures")
        action.skip_if_off("disableTakeOwnership", "disableSchemaValidation", "disableWaitForJobs")
        if action.flag("disableOpenAPIValidation"):
            action.lose("disableOpenAPIValidation", "the server refuses a field that it does not know")
    install.pass_over("replace")
    if upgrade.flag("cleanupOnFail"):
        upgrade.lose("cleanupOnFail", "what a failed upgrade created stays until a later revision prunes it")
    upgrade.skip_if_off("force", "preserveValues")
    if any(install.child("remediation").pick("retries", "remediateLastFailure").values()):
        release.note("a failed first install is retried, but not uninstalled in between")
    test, rollback, uninstall = (release.spec.child(key) for key in ("test", "rollback", "uninstall"))
    test.pass_over("timeout", "ignoreFailures", "filters")
    if test.flag("enable"):
        test.lose("enable", "a chart's tests are never run")
    rollback.pass_over("timeout", "serverSideApply", "disableHooks")
    rollback.skip_if_off("disableWait", "disableWaitForJobs", "recreate", "force", "cleanupOnFail")
    uninstall.pass_over("timeout", "keepHistory", "disableWait", "disableHooks")


def _for_both(key: str, install: Fields, upgrade: Fields) -> bool:
    """Returns the one value of a switch for installs and upgrades. The release exists, so the upgrade's counts."""
    if install.flag(key) != upgrade.flag(key):
        install.lose(key, f"installs and upgrades share one setting; upgrade.{key} is used")
    return upgrade.flag(key)


def _first_set(key: str, *parts: Fields) -> object:
    """Returns the first value that is set, and lists any other that differs as lost."""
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


@dataclass
class Chart:
    """Where a HelmRelease's chart comes from."""

    spec: Json
    """The App's `helm.chart`."""
    origins: list[InputObject] = field(default_factory=list)
    repository: Key | None = None
    """The GitRepository that has the chart, if it is in one."""
    values_files: list[str] = field(default_factory=list)


def chart_of(release: InputObject, installation: FluxInstallation) -> Chart:
    if reference := release.spec.child("chartRef"):
        found = _referenced(reference, release.namespace, installation, "OCIRepository", "HelmChart")
        if found.kind == "OCIRepository":
            return Chart(_from_registry(found) | _access(found, release), [found])
        found.spec.skip_if_off("suspend")
        found.spec.pass_over("accessFrom")
        chart = _from_chart_spec(found.spec, found.namespace, release, installation)
        chart.origins.append(found)
        return chart
    chart_spec = release.spec.child("chart")
    chart_spec.pass_over("metadata")  # Of the HelmChart object that Flux made.
    return _from_chart_spec(chart_spec.child("spec"), release.namespace, release, installation)


def _referenced(reference: Fields, namespace: str, installation: FluxInstallation, *kinds: str) -> InputObject:
    kind, key = reference.text("kind"), key_in(reference, namespace)
    title = f"{shown(kind)} {shown(str(key))}"
    if kind not in kinds:
        raise UnmappableError(f"a chart cannot come from the {title}" if kind else "it names no source for its chart")
    if (found := installation.find(kind, key)) is None or found.refusal:
        raise UnmappableError(f"its chart's {title} is not {'carried over' if found else 'in the input'}")
    return found


def _from_chart_spec(chart_spec: Fields, namespace: str, release: InputObject, installation: FluxInstallation) -> Chart:
    """Maps a HelmChart's spec, which a HelmRelease may also have inline."""
    name, version, reference = chart_spec.text("chart"), chart_spec.text("version"), chart_spec.child("sourceRef")
    follows_commits = chart_spec.text("reconcileStrategy") == "Revision"
    chart_spec.skip_if_off("ignoreMissingValuesFiles")
    files = [
        posixpath.normpath(file) for file in (chart_spec.text("valuesFile"), *chart_spec.texts("valuesFiles")) if file
    ]
    in_git = reference.text("kind") == "GitRepository"
    defaults = posixpath.normpath(posixpath.join(name if in_git else "", "values.yaml"))
    if files and defaults not in files:
        key = "valuesFiles" if "valuesFiles" in chart_spec else "valuesFile"
        chart_spec.lose(key, "the files are used, but on top of the chart's values.yaml, which Flux left out")
    files = files[1:] if files[:1] == [defaults] else files
    if in_git:
        chart_spec.pass_over("interval", "version")
        if not follows_commits:
            release.note("each change to the chart in Git is deployed, where Flux waited for a new chart version")
        release.note("dependencies of the chart that are not in Git need kustomize.allowRemote")
        return Chart({"path": posixpath.normpath(name)}, [], key_in(reference, namespace), files)
    repository = _referenced(reference, namespace, installation, "HelmRepository")
    spec = repository.spec
    is_registry = spec.text("type") == "oci"
    if follows_commits:
        chart_spec.pass_over("reconcileStrategy")
    (spec if is_registry else chart_spec).pass_over("interval")
    interval = spec.take("interval")
    chart = {
        "repo": public_url(spec).rstrip("/"),
        "name": name,
        "version": "" if version == "*" else version,
        # A registry has no index to poll: Flux asks it at the chart's interval.
        "interval": (chart_spec.take("interval") or release.spec.take("interval")) if is_registry else interval,
    }
    return Chart(chart | _access(repository, release), [repository], None, files)


def _from_registry(repository: InputObject) -> Json:
    spec = repository.spec
    layer, ref = spec.child("layerSelector"), spec.child("ref")
    layer.pass_over("operation")
    if layer.text("mediaType", _CHART_LAYER) != _CHART_LAYER:
        layer.lose("mediaType", "only the chart's own layer is read")
    digest, versions, tag = ref.text("digest"), ref.text("semver"), ref.text("tag", "latest").replace("_", "+")
    if not (digest or versions or _is_version(tag)):
        advice = "give it a version, a range or a digest"
        raise UnmappableError(f"{repository.title} follows the tag {shown(tag)}; {advice}")
    repo, _, name = public_url(spec).rstrip("/").rpartition("/")
    version = "" if digest or versions == "*" else versions or tag
    return {"repo": repo, "name": name, "version": version, "digest": digest} | spec.pick("interval")


def _is_version(tag: str) -> bool:
    """Returns whether a tag is a full version. One such as 1.2 would be read as a range."""
    try:
        return bool(check_range(tag)) and tag.partition("-")[0].count(".") >= 2
    except ValueError:
        return False


def _access(repository: InputObject, release: InputObject) -> Json:
    """Returns the references to the Secrets with which a chart repository is read."""
    spec = repository.spec
    spec.pass_over("timeout", "accessFrom")
    spec.skip_if_off("suspend", "insecure", "passCredentials")
    if spec.text("provider", "generic") != "generic":
        spec.lose("provider", "cloud identities are not used; give helm.chart a secretRef")
    access = {key: secret for key in ("secretRef", "certSecretRef") if (secret := spec.child(key).pick("name"))}
    if access and repository.namespace != release.namespace:
        names = " and ".join(sorted({shown(str(secret["name"])) for secret in access.values()}))
        advice = f"an App reads Secrets from its own namespace; copy {names} from {repository.namespace} to it"
        release.spec.lose("chartRef" if "chartRef" in release.spec else "chart", advice)
    return access
