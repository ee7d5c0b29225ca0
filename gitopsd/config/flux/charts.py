"""Finds where a HelmRelease's chart and its dependencies come from, and with which logins."""

import posixpath
from dataclasses import dataclass, field

from gitopsd.config.explain import shown
from gitopsd.config.flux.app_fields import Link
from gitopsd.config.flux.installation import FluxInstallation, key_in
from gitopsd.config.flux.sources import public_url
from gitopsd.config.input_object import Fields, InputObject, UnmappableError
from gitopsd.core.objects.identity import Json, Key
from gitopsd.core.spec.chart import check_chart_repository
from gitopsd.core.syntax.git_url import without_credentials
from gitopsd.core.syntax.semver import check_range

_CHART_LAYER = "application/vnd.cncf.helm.chart.content.v1.tar+gzip"
_SECRETS = ("secretRef", "certSecretRef")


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
            return _fetched(_from_registry(found), found, release, [])
        found.spec.skip_if_off("suspend")
        found.spec.pass_over("accessFrom")
        chart = _from_chart_spec(found.spec, found.namespace, release, installation)
        chart.origins.append(found)
        return chart
    chart_spec = release.spec.child("chart")
    chart_spec.pass_over("metadata")  # Of the HelmChart object that Flux made.
    return _from_chart_spec(chart_spec.child("spec"), release.namespace, release, installation)


def add_to(app: Json, chart: Chart, release: InputObject, installation: FluxInstallation, link: Link) -> None:
    """Puts the chart into the spec of the release's App."""
    app["helm"] |= {"chart": chart.spec, "valuesFiles": chart.values_files}
    if chart.repository:
        chart.spec["sourceRef"] = link("GitRepository", chart.repository, release)
        # With a Source and no path, valuesFiles start at the repository's root, as Flux's do.
        app["sourceRef"] = chart.spec["sourceRef"] if chart.values_files else None
        listed, logins = dependency_repositories(release, chart.repository.namespace, installation)
        app["helm"]["repositories"] = listed
        chart.origins += logins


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
    return _fetched(chart, repository, release, files)


def _fetched(chart: Json, repository: InputObject, release: InputObject, values_files: list[str]) -> Chart:
    """Returns a chart in a chart repository, with that repository's Secrets."""
    access = _access(repository)
    if advice := _secrets_to_copy(release, repository.namespace, [access]):
        _lose_chart(release, advice)
    return Chart(chart | access, [repository], None, values_files)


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


def dependency_repositories(
    release: InputObject, namespace: str, installation: FluxInstallation
) -> tuple[list[Json], list[InputObject]]:
    """Returns `helm.repositories` for a chart in Git, and the HelmRepositories that give it logins.

    Flux fetches a dependency from anywhere. It logs in as the HelmRepository with the same URL does, if the
    GitRepository's `namespace` has one.
    """
    known: dict[str, InputObject] = {}
    for one in installation.of_kind("HelmRepository"):
        if one.namespace == namespace and not one.refusal and (url := _listable(str(one.spec.raw.get("url")))):
            known.setdefault(url, one)
    was_read = release in installation.dependencies
    if was_read:
        urls = sorted(set(filter(None, map(_listable, installation.dependencies[release]))))
    else:
        private = {url: one for url, one in known.items() if any(key in one.spec for key in _SECRETS)}
        urls = [url for url, one in private.items() if one not in installation.unresolved]
        advice = "its chart was not read; add the repositories of dependencies that are not in Git to helm.repositories"
        release.note(advice + (", which has each private one that Flux could use" if urls else ""))
    entries: list[Json] = []
    for url in urls:
        entries.append({"url": url})
        if repository := known.get(url):
            public_url(repository.spec)
            repository.spec.skip("type", "interval")
            entries[-1] |= _access(repository)
    if advice := _secrets_to_copy(release, namespace, entries):
        if was_read:
            _lose_chart(release, advice)
        else:
            release.note(f"if its chart has private dependencies: {advice}")
    return entries, [known[url] for url in urls if url in known]


def _listable(url: str) -> str:
    """Returns a repository's URL as `helm.repositories` takes it, or "" if it does not."""
    try:
        return "" if "*" in url else check_chart_repository(without_credentials(url.strip()))
    except ValueError:
        return ""


def _access(repository: InputObject) -> Json:
    """Returns the references to the Secrets with which a chart repository is read."""
    spec = repository.spec
    spec.pass_over("timeout", "accessFrom")
    spec.skip_if_off("suspend", "insecure", "passCredentials")
    if spec.text("provider", "generic") != "generic":
        spec.lose("provider", "cloud identities are not used; give the repository a secretRef in the App")
    return {key: secret for key in _SECRETS if (secret := spec.child(key).pick("name"))}


def _secrets_to_copy(release: InputObject, namespace: str, entries: list[Json]) -> str:
    """Returns the advice for entries whose Secrets are in `namespace`, or "" if the App can read them there."""
    names = sorted({shown(str(entry[key]["name"])) for entry in entries for key in _SECRETS if key in entry})
    if not names or namespace == release.namespace:
        return ""
    return f"an App reads Secrets from its own namespace; copy {' and '.join(names)} from {namespace} to it"


def _lose_chart(release: InputObject, why: str) -> None:
    release.spec.lose("chartRef" if "chartRef" in release.spec else "chart", why)
