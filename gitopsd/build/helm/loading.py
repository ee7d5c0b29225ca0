"""Reads a chart from where it is kept: a directory, another Source, or a chart repository."""

from gitopsd.build.helm.chart import LoadedChart
from gitopsd.build.helm.dependencies import Dependency
from gitopsd.build.helm.survey import HELMS_OWN_TEXT, VALUES, ChartSurvey
from gitopsd.build.recipe import Rendering, read_input
from gitopsd.build.sops.decrypt import decrypted
from gitopsd.build.tree import Tree, join, shown
from gitopsd.core.errors import BuildError, SourceError
from gitopsd.core.objects.identity import Key
from gitopsd.core.render.inputs import ChartRequest
from gitopsd.core.spec.building import ChartSpec, check_chart_name, check_chart_repository
from gitopsd.core.syntax.kustomize_url import check_allowed
from gitopsd.core.syntax.yaml.reader import YamlError, decode_text


def from_directory(survey: ChartSurvey, label: str, rendering: Rendering) -> LoadedChart:
    files: dict[str, bytes] = {}
    secrets: set[str] = set()
    for path, file in survey.files.items():
        files[path] = read_input(survey.tree, file, rendering.budget)
        if HELMS_OWN_TEXT.fullmatch(path):
            files[path] = _as_clean_text(files[path])
        if VALUES.fullmatch(path):
            files[path], found = decrypted(file.path, files[path], rendering)
            secrets |= found
    # helm gives a template an empty text for a file that is not there.
    if survey.dead_links and any(b".Files" in data for path, data in files.items() if HELMS_OWN_TEXT.fullmatch(path)):
        raise BuildError(f"{survey.dead_links[0].message}; if the chart does not read it, list it in .helmignore")
    for charts, dependency in survey.remote:
        name, archive = _fetched(_request_for(dependency, rendering), rendering)
        files[f"{charts}{name.replace('/', '-')}.tgz"] = archive
    notes = tuple(f"{problem.message}; it is left out of the chart" for problem in survey.dead_links)
    return LoadedChart(label, files, frozenset(secrets), notes)


def from_source(source: Key, path: str, rendering: Rendering) -> LoadedChart:
    artifact = rendering.inputs.source(source, [join("", path)])
    while True:
        survey, failure, archive = ChartSurvey(Tree(artifact)), None, None
        try:
            found = survey.tree.find(join("", path))
            if found is None:
                raise BuildError(f"the path {shown(path)} does not exist")
            if found.is_directory:
                survey.add_chart(found.path)
            else:
                archive = read_input(survey.tree, found, rendering.budget)
        except BuildError as error:
            failure = error
        # Links and file:// dependencies lead elsewhere, and a change there counts too, also after a failure.
        surveyed, artifact = artifact, rendering.inputs.source(source, _deciding_paths(survey))
        if artifact.revision.id == surveyed.revision.id:
            break
    if failure is not None:
        raise BuildError(f"helm.chart: in the Source {source.name}: {failure.message}", reason=failure.reason)
    label = f"{source.name}:{shown(path)}"
    return from_directory(survey, label, rendering) if archive is None else LoadedChart(label, archive)


def from_repository(chart: ChartSpec, rendering: Rendering) -> LoadedChart:
    secrets = (reference.name if reference else "" for reference in (chart.secret_ref, chart.cert_secret_ref))
    request = ChartRequest(chart.repo or "", chart.name or "", chart.version, chart.digest, *secrets)
    return LoadedChart(*_fetched(request, rendering))


def _deciding_paths(survey: ChartSurvey) -> list[str]:
    def is_covered(path: str) -> bool:
        return any(path[:end] in survey.directories for end, mark in enumerate(path) if mark == "/" or not end)

    others = {path for path, entry in survey.tree.seen.items() if entry is None or entry.kind != "directory"}
    return sorted(path for path in survey.directories | others if not is_covered(path))


def _request_for(dependency: Dependency, rendering: Rendering) -> ChartRequest:
    try:
        repository, name = check_chart_repository(dependency.repository), check_chart_name(dependency.name)
    except ValueError as error:
        raise dependency.error(str(error)) from None
    try:
        check_allowed(repository, rendering.app.spec.kustomize.allow_remote, inner=name)
    except ValueError as error:
        raise dependency.error(f"it is not in charts/, and {repository} {error}") from None
    return ChartRequest(repository, name, dependency.version)


def _fetched(request: ChartRequest, rendering: Rendering) -> tuple[str, bytes]:
    chart = rendering.inputs.chart(request)
    name = f"{request.name}-{chart.version}"
    try:
        archive = chart.archive.read_bytes()
    except OSError as error:
        raise SourceError(f"cannot read the chart {name} from the cache: {error.strerror}") from None
    rendering.budget.spend(name, size=len(archive))
    return name, archive


def _as_clean_text(data: bytes) -> bytes:
    try:
        return decode_text(data).encode()
    except YamlError:
        return data  # Not text, so helm is the judge of it.
