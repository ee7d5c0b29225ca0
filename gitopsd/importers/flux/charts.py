"""Where a HelmRelease's chart comes from."""

import posixpath
from dataclasses import dataclass, field

from gitopsd.config.explain import shown
from gitopsd.core.objects.identity import Json, Key
from gitopsd.core.syntax.semver import check_range
from gitopsd.importers.fields import Fields
from gitopsd.importers.flux.app_fields import unless_set
from gitopsd.importers.flux.installation import FluxInstallation, Refused, key_in
from gitopsd.importers.flux.sources import public_url
from gitopsd.importers.input_object import InputObject

_CHART_LAYER = "application/vnd.cncf.helm.chart.content.v1.tar+gzip"


@dataclass
class Chart:
    spec: Json
    origins: list[InputObject] = field(default_factory=list)
    repository: Key | None = None
    """The GitRepository, if it is in one."""
    values_files: list[str] = field(default_factory=list)


def chart_of(release: InputObject, installation: FluxInstallation) -> Chart:
    if reference := release.spec.child("chartRef"):
        found = _referenced(reference, release.namespace, installation, "OCIRepository", "HelmChart")
        if found.kind == "OCIRepository":
            return Chart(_from_registry(found) | _access(found, release), [found])
        unless_set(found.spec, "suspend")
        found.spec.pass_over("accessFrom")
        chart = _from_template(found.spec, found.namespace, release, installation)
        chart.origins.append(found)
        return chart
    template = release.spec.child("chart")
    template.pass_over("metadata")  # Of the HelmChart object that Flux made.
    return _from_template(template.child("spec"), release.namespace, release, installation)


def _referenced(reference: Fields, namespace: str, installation: FluxInstallation, *kinds: str) -> InputObject:
    kind, key = reference.text("kind"), key_in(reference, namespace)
    title = f"{shown(kind)} {shown(str(key))}"
    if kind not in kinds:
        raise Refused(f"a chart cannot come from the {title}" if kind else "it names no source for its chart")
    if (found := installation.find(kind, key)) is None or found.refusal:
        raise Refused(f"its chart's {title} is not {'carried over' if found else 'in the input'}")
    return found


def _from_template(template: Fields, namespace: str, release: InputObject, installation: FluxInstallation) -> Chart:
    name, version, reference = template.text("chart"), template.text("version"), template.child("sourceRef")
    follows_commits = template.text("reconcileStrategy") == "Revision"
    unless_set(template, "ignoreMissingValuesFiles")
    files = [posixpath.normpath(file) for file in (template.text("valuesFile"), *template.texts("valuesFiles")) if file]
    in_git = reference.text("kind") == "GitRepository"
    defaults = posixpath.normpath(posixpath.join(name if in_git else "", "values.yaml"))
    if files and defaults not in files:
        key = "valuesFiles" if "valuesFiles" in template else "valuesFile"
        template.lose(key, "the files are used, but on top of the chart's values.yaml, which Flux left out")
    files = files[1:] if files[:1] == [defaults] else files
    if in_git:
        template.pass_over("interval", "version")
        if not follows_commits:
            release.note("each change to the chart in Git is deployed, where Flux waited for a new chart version")
        release.note("dependencies of the chart that are not in Git need kustomize.allowRemote")
        return Chart({"path": posixpath.normpath(name)}, [], key_in(reference, namespace), files)
    repository = _referenced(reference, namespace, installation, "HelmRepository")
    spec = repository.spec
    is_registry = spec.text("type") == "oci"
    if follows_commits:
        template.pass_over("reconcileStrategy")
    (spec if is_registry else template).pass_over("interval")
    interval = spec.take("interval")
    chart = {
        "repo": public_url(spec, "url").rstrip("/"),
        "name": name,
        "version": "" if version == "*" else version,
        # A registry has no index to poll: Flux asks it at the chart's interval.
        "interval": (template.take("interval") or release.spec.take("interval")) if is_registry else interval,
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
        raise Refused(f"{repository.title} follows the tag {shown(tag)}; give it a version, a range or a digest")
    repo, _, name = public_url(spec, "url").rstrip("/").rpartition("/")
    version = "" if digest or versions == "*" else versions or tag
    return {"repo": repo, "name": name, "version": version, "digest": digest} | spec.pick("interval")


def _is_version(tag: str) -> bool:
    """A tag such as 1.2 would be read as a range."""
    try:
        return bool(check_range(tag)) and tag.partition("-")[0].count(".") >= 2
    except ValueError:
        return False


def _access(repository: InputObject, release: InputObject) -> Json:
    spec = repository.spec
    spec.pass_over("timeout", "accessFrom")
    unless_set(spec, "suspend", "insecure", "passCredentials")
    if spec.text("provider", "generic") != "generic":
        spec.lose("provider", "cloud identities are not used; give helm.chart a secretRef")
    access = {key: secret for key in ("secretRef", "certSecretRef") if (secret := spec.child(key).pick("name"))}
    if access and repository.namespace != release.namespace:
        names = " and ".join(sorted({shown(str(secret["name"])) for secret in access.values()}))
        advice = f"an App reads Secrets from its own namespace; copy {names} from {repository.namespace} to it"
        release.spec.lose("chartRef" if "chartRef" in release.spec else "chart", advice)
    return access
