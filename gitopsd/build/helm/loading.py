"""Reads a chart from where it is kept: a directory, another Source, or a chart repository."""

from gitopsd.build.helm import packaging, repositories
from gitopsd.build.helm.chart import LoadedChart
from gitopsd.build.helm.scan import HELMS_OWN_TEXT, VALUES, ChartScan
from gitopsd.build.recipe import Rendering, read_input
from gitopsd.build.sops.decrypt import decrypted
from gitopsd.build.tree import Tree, join, shown
from gitopsd.core.errors import BuildError
from gitopsd.core.objects.identity import Key
from gitopsd.core.render.inputs import REVISION
from gitopsd.core.spec.chart import ChartSpec
from gitopsd.core.syntax.yaml.reader import YamlError, decode_text


def from_directory(scan: ChartScan, label: str, rendering: Rendering) -> LoadedChart:
    """Reads the scanned files, decrypts the chart's own values, and fetches the remote dependencies."""
    files: dict[str, bytes] = {}
    secrets: set[str] = set()
    for path, file in scan.files.items():
        files[path] = read_input(scan.tree, file, rendering.budget)
        if HELMS_OWN_TEXT.fullmatch(path):
            files[path] = _as_clean_text(files[path])
        if VALUES.fullmatch(path):
            files[path], found = decrypted(file.path, files[path], rendering)
            secrets |= found
    # helm gives a template an empty text for a file that is not there.
    if scan.dead_links and any(b".Files" in data for path, data in files.items() if HELMS_OWN_TEXT.fullmatch(path)):
        raise BuildError(f"{scan.dead_links[0].message}; if the chart does not read it, list it in .helmignore")
    for charts, dependency in scan.remote:
        name, archive = repositories.fetch_dependency(dependency, rendering)
        files[f"{charts}{name.replace('/', '-')}.tgz"] = archive
    notes = tuple(f"{problem.message}; it is left out of the chart" for problem in scan.dead_links)
    return LoadedChart(label, files, frozenset(secrets), notes)


def from_spec(chart: ChartSpec, rendering: Rendering) -> LoadedChart:
    """Reads the chart that `helm.chart` names, from another Source or a chart repository."""
    if source := rendering.app.chart_source_key:
        return _from_source(source, chart, rendering)
    return LoadedChart(*repositories.fetch_named(chart, rendering))


def _from_source(source: Key, chart: ChartSpec, rendering: Rendering) -> LoadedChart:
    """Reads a chart directory or archive of another Source. Scans again if the Source moved on meanwhile."""
    path, tracked = chart.path, {"Revision": [REVISION], "Content": [""], None: []}[chart.track_digest]
    artifact = rendering.inputs.source(source, [join("", path), *tracked])
    while True:
        scan = ChartScan(Tree(artifact))
        failure = archive = None
        try:
            found = scan.tree.find(join("", path))
            if found is None:
                raise BuildError(f"the path {shown(path)} does not exist")
            archive = packaging.archive_at(scan.tree, found, rendering.budget)
            if archive is None:
                scan.add_chart(found.path)
            else:
                scan.directories.add(found.path)
        except BuildError as error:
            failure = error
        # Links and file:// dependencies lead elsewhere, and a change there counts too, also after a failure.
        scanned = artifact
        artifact = rendering.inputs.source(source, _deciding_paths(scan))
        if artifact.revision.id == scanned.revision.id:
            break
    if failure is not None:
        raise BuildError(f"helm.chart: in the Source {source.name}: {failure.message}", reason=failure.reason)
    label = source.name if archive is not None and not join("", path) else f"{source.name}:{shown(path)}"
    loaded = from_directory(scan, label, rendering) if archive is None else LoadedChart(label, archive)
    if chart.track_digest == "Revision":
        # Whoever publishes an archive may name it by a digest of their own, as in TAG@sha256:DIGITS.
        name = artifact.revision.ref
        return packaging.with_digest(loaded, name if ":" in name else artifact.revision.id, name.partition("@")[0])
    root = artifact.entry("")
    return packaging.with_digest(loaded, root.digest, "") if chart.track_digest and root else loaded


def _deciding_paths(scan: ChartScan) -> list[str]:
    """Returns the paths whose change must cause a new build, less those inside another such path."""

    def is_covered(path: str) -> bool:
        return any(path[:end] in scan.directories for end, mark in enumerate(path) if mark == "/" or not end)

    others = {path for path, entry in scan.tree.recorded.items() if entry is None or entry.kind != "directory"}
    return sorted(path for path in scan.directories | others if not is_covered(path))


def _as_clean_text(data: bytes) -> bytes:
    try:
        return decode_text(data).encode()
    except YamlError:
        return data  # It is not text, so helm is left to judge it.
