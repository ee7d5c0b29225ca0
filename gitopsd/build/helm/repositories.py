"""Asks chart repositories for what a build needs: which of them a file may name, and with which of the App's Secrets.

A chart is named by the App's `helm.chart`, by a dependency, or by an entry of a kustomization's `helmCharts`.
"""

from gitopsd.build.helm.scan import Dependency
from gitopsd.build.recipe import Rendering
from gitopsd.core.errors import SourceError
from gitopsd.core.reason import Reason
from gitopsd.core.render.inputs import ChartRequest
from gitopsd.core.spec.app import AppSpec
from gitopsd.core.spec.chart import ChartOptions, ChartRepository, ChartSpec, check_chart_name, check_chart_repository
from gitopsd.core.syntax.kustomize_url import check_allowed


def allowed_request(request: ChartRequest, spec: AppSpec) -> ChartRequest:
    """Checks a request that a file makes, and adds the Secrets that `helm.repositories` has for it.

    Raises ValueError, worded to follow the URL, unless that list or `kustomize.allowRemote` covers the repository.
    """
    check_allowed(request.repo, ["*"])  # Refuses a path that could lead out of the one that is listed.
    if listed := _listed(request, spec):
        return request._replace(repo=check_chart_repository(request.repo)).through(listed)
    try:
        check_allowed(request.repo, spec.kustomize.allow_remote, inner=request.name)
    except ValueError as error:
        raise ValueError(f"{error}; list it in the App's helm.repositories") from None
    return request


def fetch_named(chart: ChartSpec, rendering: Rendering) -> tuple[str, bytes]:
    """Fetches `helm.chart`. It is reached as `helm.repositories` says only if it has no such settings itself."""
    request = ChartRequest(chart.repo or "", chart.name or "", chart.version, chart.digest)
    has_own = chart.secret_ref or chart.cert_secret_ref or ChartOptions.text_of(chart)
    access = (None if has_own else _listed(request, rendering.app.spec)) or chart
    request = request.through(access)._replace(options=ChartOptions.text_of(access, chart.verify))
    way_out = "give its digest and version in helm.chart, since the App's own digest wins over the index"
    return _fetch(request, rendering, way_out)


def fetch_entry(request: ChartRequest, rendering: Rendering) -> tuple[str, bytes]:
    """Fetches an entry of `helmCharts`, which has passed `allowed_request`."""
    return _fetch(request, rendering, "give its digest and version in the helmCharts entry, which wins over the index")


def fetch_dependency(dependency: Dependency, rendering: Rendering) -> tuple[str, bytes]:
    try:
        repository, name = check_chart_repository(dependency.repository), check_chart_name(dependency.name)
    except ValueError as error:
        raise dependency.error(str(error)) from None
    try:
        request = allowed_request(ChartRequest(repository, name, dependency.version), rendering.app.spec)
    except ValueError as error:
        raise dependency.error(f"it is not in charts/, and {repository} {error}") from None
    try:
        return _fetch(request, rendering, "commit it to charts/, which wins over the index")
    except SourceError as error:
        raise SourceError(dependency.error(error.message).message, reason=error.reason) from None


def _listed(request: ChartRequest, spec: AppSpec) -> ChartRepository | None:
    return spec.helm.repository_of(request.repo, request.name) if spec.helm else None


def _fetch(request: ChartRequest, rendering: Rendering, way_out: str) -> tuple[str, bytes]:
    """Returns the chart's name with its version, and its archive. `way_out` says how to get past a wrong index.yaml."""
    try:
        chart = rendering.inputs.chart(request)
    except SourceError as error:
        trusts_index = not request.digest and not request.repo.startswith("oci://")
        if error.reason == Reason.DIGEST_MISMATCH and trusts_index:
            advice = f"If you trust the download, {way_out}"
        elif error.reason == Reason.AUTHENTICATION_FAILED and not request.secret:
            advice = "The App has no login for it; give the repository a secretRef in helm.repositories"
        else:
            raise
        raise SourceError(f"{error.message}. {advice}", reason=error.reason) from None
    name = f"{request.name}-{chart.version}"
    try:
        archive = chart.archive.read_bytes()
    except OSError as error:
        raise SourceError(f"cannot read the chart {name} from the cache: {error.strerror}") from None
    rendering.budget.spend(name, size=len(archive))
    return name, archive
