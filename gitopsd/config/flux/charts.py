"""Maps HelmRepositories and HelmCharts to Sources, and finds the Source that has a HelmRelease's chart.

A Source logs in with the Secrets of its own namespace, and a release sees only the chart that it yields.
"""

import posixpath
from dataclasses import dataclass, field

from gitopsd.config.explain import shown
from gitopsd.config.flux import chart_templates, generators, oci
from gitopsd.config.flux.app_fields import Link
from gitopsd.config.flux.installation import FluxInstallation, key_in
from gitopsd.config.flux.sources import check_direct_connection, public_url
from gitopsd.config.input_object import InputObject, UnmappableError
from gitopsd.core.objects import flux
from gitopsd.core.objects.identity import Json, Key, dig
from gitopsd.core.reason import Reason
from gitopsd.core.spec.chart import check_chart_repository, place_of

_SECRETS = ("secretRef", "certSecretRef")


@dataclass
class Chart:
    """Where a HelmRelease's chart comes from."""

    kind: str
    key: Key
    """With `kind`, the source of Flux's that has the chart."""
    name: str = ""
    """The chart's name, where that is known without fetching it."""
    inline: Json | None = None
    """In an import, the App's `helm.chart` if that says it all, so that no Source is needed."""
    origins: list[InputObject] = field(default_factory=list)
    """The objects that `inline` carries."""


def repository_spec(repository: InputObject) -> Json | None:
    """Returns the spec of a HelmRepository's Source. A registry has no index, and so needs none."""
    if _is_registry(repository):
        return None
    return _interval(repository) | repository.spec.pick("timeout", "suspend") | {"helmRepository": _access(repository)}


def chart_spec(chart: InputObject, installation: FluxInstallation, link: Link) -> Json:
    """Returns the spec of a HelmChart's Source."""
    spec, reference = chart.spec, chart.spec.child("sourceRef")
    spec.pass_over("accessFrom")
    kind, key = reference.text("kind"), key_in(reference, chart.namespace)
    files = _values_files(chart)
    source = _interval(chart) | spec.pick("suspend")
    packaged = {
        "valuesFiles": files,
        "ignoreMissingValuesFiles": spec.flag("ignoreMissingValuesFiles") and bool(files),
        "buildMetadata": str(dig(chart.body, "metadata", "generation") or 1) if files else "",
    }
    if kind != "HelmRepository":
        spec.pass_over("version", "verify")
        packaged |= {
            "sourceRef": link(kind, key, chart),
            "path": posixpath.normpath(spec.text("chart").lstrip("/")),
            "reconcileStrategy": spec.text("reconcileStrategy", "ChartVersion"),
            "repositories": _logins_in(chart, installation),
            "allowRemote": ["*"],
        }
        return source | {"chart": packaged}
    repository = _found(kind, key, installation)
    packaged, access = packaged | _named(chart, repository), _access(repository)
    if _is_registry(repository):
        packaged["repository"] = access
        _carry(repository, chart, installation)
    else:
        packaged["sourceRef"] = link(kind, key, chart)
    return source | repository.spec.pick("timeout") | {"chart": packaged}


def chart_of(release: InputObject, installation: FluxInstallation) -> Chart:
    if "chart" in release.spec and "chartRef" in release.spec:
        raise UnmappableError("it has both spec.chart and spec.chartRef")
    if reference := release.spec.child("chartRef"):
        kind, key = reference.text("kind"), key_in(reference, release.namespace)
        if kind not in ("HelmChart", "OCIRepository", "ExternalArtifact"):
            raise UnmappableError("spec.chartRef", f"a chart cannot come from a {shown(kind)}")
        installation.check_reference(kind, key, release)
        found = installation.find(kind, key)
        if kind == "HelmChart" and found is not None:
            return _from_chart(found, release, installation)
        return Chart(kind, key, posixpath.basename(str(found.spec.raw.get("url") or "")) if found else "")
    if (made := chart_templates.chart_key(release.key, release.spec.raw)) is None:
        raise UnmappableError("it names no source for its chart")
    installation.check_reference("HelmChart", made, release)
    return _from_chart(_made_for(release, made, installation), release, installation)


def add_to(app: Json, chart: Chart, release: InputObject, installation: FluxInstallation, link: Link) -> None:
    """Puts the chart into the spec of the release's App."""
    if chart.inline is not None:
        app["helm"]["chart"] = chart.inline
        return
    app["helm"]["chart"] = {
        "sourceRef": link(chart.kind, chart.key, release),
        "trackDigest": _tracked(chart, release, installation, link),
    }
    if installation.is_in_place and chart.kind == "HelmChart" and (found := installation.find(chart.kind, chart.key)):
        # Otherwise the release's status would say only that its Source is missing.
        chart_spec(found, installation, link)
        if losses := found.fields.losses():
            raise UnmappableError(found.title, "; ".join(map(str, losses)))


def _made_for(release: InputObject, key: Key, installation: FluxInstallation) -> InputObject:
    """Returns the HelmChart of a release's `spec.chart`. An import makes it up, as `with_charts` has in place."""
    spec, live = chart_templates.chart_spec(release.spec), installation.find("HelmChart", key)
    release.spec.child("chart").pass_over("metadata")
    if installation.is_in_place and live is not None:
        if (owner := chart_templates.owner_of(key, live.metadata("labels"))) not in (None, release.key):
            raise UnmappableError("spec.chart", f"the HelmChart {key} is that of the HelmRelease {owner}")
        return live
    before, generation = (live.spec.raw, dig(live.body, "metadata", "generation") or 1) if live else ({}, 0)
    metadata = key._asdict() | {"generation": chart_templates.generation_for(spec, before, generation)}
    spec |= {"interval": dig(release.spec.raw, "chart", "spec", "interval") or release.spec.raw.get("interval")}
    body = {"apiVersion": f"{flux.GROUPS['HelmChart']}/v1", "kind": "HelmChart", "metadata": metadata}
    return InputObject(body | {"spec": spec | {"suspend": before.get("suspend")}}, release.where)


def _from_chart(chart: InputObject, release: InputObject, installation: FluxInstallation) -> Chart:
    found = Chart("HelmChart", chart.key, chart.spec.text("chart"))
    if installation.is_in_place:
        return found
    is_listed, reference = installation.find("HelmChart", chart.key) is chart, chart.spec.child("sourceRef")
    if reference.text("kind") == "HelmRepository":
        repository = _found("HelmRepository", key_in(reference, chart.namespace), installation)
        if (inline := _inline(chart, repository, release)) is not None:
            found.inline, found.origins = inline, [repository, chart] if is_listed else [repository]
            return found
    if not is_listed:
        installation.add(chart)
        markers = dict(release.image_markers)
        if policy := markers.pop(("spec", "chart", "spec", "version"), None):
            release.image_markers, chart.image_markers = markers, {("spec", "version"): policy}
        if release in installation.unresolved:
            installation.unresolved.add(chart)
    return found


def _inline(chart: InputObject, repository: InputObject, release: InputObject) -> Json | None:
    """Returns None if only Sources keep the meaning: for values files, a suspension or another namespace's rights."""
    access, named = _access(repository), _named(chart, repository)
    has_rights = named["verify"] or any(key in access for key in (*_SECRETS, "provider"))
    is_suspended = chart.spec.flag("suspend") or (repository.spec.flag("suspend") and not _is_registry(repository))
    if _values_files(chart) or is_suspended or (has_rights and repository.namespace != release.namespace):
        return None
    chart.spec.pass_over("accessFrom", "ignoreMissingValuesFiles", "interval")
    repository.spec.pass_over("timeout")
    # A registry has no index to poll: Flux asks it at the chart's interval.
    interval = _interval(chart if _is_registry(repository) else repository)
    return {"repo": access.pop("url")} | named | access | interval


def _named(chart: InputObject, repository: InputObject) -> Json:
    """Returns the fields that pick a chart in a repository."""
    spec, version = chart.spec, chart.spec.text("version")
    spec.pass_over("reconcileStrategy")
    if "verify" in spec and not _is_registry(repository):
        raise UnmappableError("verify", f"only a registry has signatures, and the {repository.title} is none")
    verify = oci.verification(spec.child("verify"), chart) if "verify" in spec else None
    return {"name": spec.text("chart"), "version": "" if version == "*" else version, "verify": verify}


def _interval(one: InputObject) -> Json:
    """A client that is written in Go sends 0s for an interval that it leaves out."""
    return {key: value for key, value in one.spec.pick("interval").items() if value != "0s"}


def _values_files(chart: InputObject) -> list[str]:
    files = [file for file in (chart.spec.text("valuesFile"), *chart.spec.texts("valuesFiles")) if file]
    return [] if list(map(posixpath.normpath, files)) == ["values.yaml"] else files


def _tracked(chart: Chart, release: InputObject, installation: FluxInstallation, link: Link) -> str | None:
    """Returns `trackDigest`. helm-controller puts an artifact's digest in the version, but leaves a HelmChart's."""
    if chart.kind == "HelmChart" or installation.has_feature("helm-controller", "DisableChartDigestTracking"):
        return None
    if chart.kind == "OCIRepository":
        return "Revision"
    # An import may have only the generator.
    artifact = installation.find(chart.kind, chart.key) or InputObject({"metadata": chart.key._asdict()})
    spec = generators.artifact_spec(artifact, installation, link)
    if "archive" in spec:
        return "Revision" if ":" in spec["archive"].get("revision", "") else None
    if spec["compose"]["revision"]:
        return "Revision"
    release.note("its chart's version ends in a digest of the artifact's files, where Flux took that of its archive")
    return "Content"


def _logins_in(chart: InputObject, installation: FluxInstallation) -> list[Json]:
    """Flux fetches a dependency as the HelmRepository with the same URL would, if the chart's namespace has one."""
    logins: dict[tuple[str, ...], Json] = {}
    for one in installation.of_kind("HelmRepository"):
        if one.namespace != chart.namespace or one.refusal or one in installation.unresolved:
            continue
        try:
            # A copy, since most of the namespace's repositories have nothing to do with this chart.
            access = _access(InputObject(one.body))
            place = place_of(check_chart_repository(access["url"]))
        except (UnmappableError, ValueError):
            continue
        if len(access) > 1 and "*" not in access["url"]:
            logins.setdefault(place, access)
            one.needless = "it serves only the dependencies of charts, whose Sources list it"
    return list(logins.values())


def _is_registry(repository: InputObject) -> bool:
    return repository.spec.text("type") == "oci"


def _access(repository: InputObject) -> Json:
    """Returns a HelmRepository's URL, and those of its settings for reaching it that are set."""
    spec, is_registry = repository.spec, _is_registry(repository)
    url = public_url(spec).rstrip("/")
    if url.startswith("oci://") != is_registry:
        raise UnmappableError(repository.title, "an oci:// URL and `type: oci` go together", reason=Reason.INVALID)
    spec.pass_over("accessFrom")
    if is_registry:
        spec.pass_over("passCredentials", "interval", "suspend")
        provider = spec.text("provider", "generic")
        if provider != "generic" and not spec.child("secretRef").text("name"):
            check_direct_connection(repository, "certSecretRef")
        settings = {"insecure": spec.flag("insecure"), "provider": "" if provider == "generic" else provider}
    else:
        spec.pass_over("insecure", "provider")
        settings = {"passCredentials": spec.flag("passCredentials")}
    secrets = {key: spec.child(key).pick("name") for key in _SECRETS}
    return {key: value for key, value in {"url": url, **secrets, **settings}.items() if value}


def _carry(registry: InputObject, chart: InputObject, installation: FluxInstallation) -> None:
    """A registry's HelmRepository has no Source or status of its own, so what it would lose is its chart's loss."""
    registry.spec.skip("timeout")
    registry.needless = "the Source of each of its charts names it"
    if losses := registry.fields.losses():
        chart.spec.lose("sourceRef", f"{registry.title}: {'; '.join(map(str, losses))}")
    if registry in installation.unresolved:
        installation.unresolved.add(chart)


def _found(kind: str, key: Key, installation: FluxInstallation) -> InputObject:
    found = installation.find(kind, key)
    if found is None and installation.is_in_place:
        raise UnmappableError(f"{kind} '{key}' not found", reason=Reason.NO_SOURCE)
    if found is None or found.refusal:
        title = f"{kind} {shown(str(key))}"
        raise UnmappableError(f"its chart's {title} is not {'carried over' if found else 'in the input'}")
    return found
