"""Runs `helm template`, and turns what it renders into manifests."""

import json
import re
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import orjson

from gitopsd import process
from gitopsd.build.helm.chart import LoadedChart
from gitopsd.build.helm.cluster_view import ClusterView, serving
from gitopsd.build.manifests import manifests_in
from gitopsd.build.programs import run_program
from gitopsd.build.recipe import Budget, Rendering, build_directory, duplicate_notes, isolated_environment
from gitopsd.build.sops.decrypt import refuse_ciphertext
from gitopsd.build.tree import limit_exceeded
from gitopsd.core.errors import BuildError
from gitopsd.core.limits import MAX_BUILD_BYTES, format_size
from gitopsd.core.masking import MASK, Mask, encodings
from gitopsd.core.objects.helm import HOOK, events_of, is_helm_hook
from gitopsd.core.objects.identity import Json, dig, id_of
from gitopsd.core.render.manifest import Build, Manifest
from gitopsd.core.syntax.yaml.reader import YamlError, read_documents

_SOURCE = re.compile(rb"^---\n# Source: [^/\n]*/((?:templates|crds|charts)/.*)\n", re.MULTILINE)
_IN_CRDS = re.compile(r"(?:charts/[^/]+/)*crds/")
_ROLLOUT_EVENTS = {"pre-install", "post-install", "pre-upgrade", "post-upgrade"}

_HOW_TO_GET = "install version 4 from https://helm.sh/docs/intro/install/"
_DEBUG_HINT = "Use --debug flag to render out invalid YAML"
_WARNING = re.compile(r"^(?:level=WARN msg=|.*warning: )(.*)", re.MULTILINE | re.IGNORECASE)
# Go's parsers quote the start of a value, and its fmt prints bytes as numbers. No mask would know either.
_FRAGMENT = re.compile(r"(?<=!!(?:str|int) )`[^`]*`|\[\d+(?: \d+){3,}\]")


class RenderedFile(NamedTuple):
    """What helm made of one template."""

    path: str
    """The template's path below the chart's root."""
    text: bytes

    @property
    def is_in_crds(self) -> bool:
        return _IN_CRDS.match(self.path) is not None

    def origin(self, chart_label: str) -> str:
        return f"{chart_label}/{self.path}".removeprefix("./")


def split_by_source(output: bytes) -> list[RenderedFile]:
    """Splits helm's output at its `# Source:` comments."""
    pieces = _SOURCE.split(output)
    paths = (path.decode(errors="replace") for path in pieces[1::2])
    return sorted(map(RenderedFile, paths, pieces[2::2]), key=lambda file: file.path)


def build_of(
    pieces: Iterable[RenderedFile],
    label: str,
    budget: Budget,
    namespace: str,
    keeps_hook: Callable[[Json], bool] = lambda hook: True,
) -> Build:
    """Parses rendered files. Of an object that is rendered twice the last counts, as Helm applies one after the other.

    `namespace` is that of the objects which name none.
    """
    manifests: dict[object, Manifest] = {}
    notes: list[str] = []
    for piece in sorted(pieces, key=lambda piece: not piece.is_in_crds):
        origin = piece.origin(label)
        budget.spend(origin, printed=len(piece.text))
        try:
            documents = read_documents(piece.text, max_bytes=MAX_BUILD_BYTES, tally=budget.values(origin))
        except YamlError as error:
            raise BuildError(f"{origin}: line {error.line} of what it renders: {error.message}") from None
        notes += duplicate_notes(origin, documents)
        for body in (document.value for document in documents if document.value != {}):
            if is_helm_hook(body) and piece.is_in_crds:
                del body["metadata"]["annotations"][HOOK]  # It means nothing to helm there.
            elif is_helm_hook(body) and not keeps_hook(body):
                continue
            refuse_ciphertext(origin, body)
            for manifest in manifests_in(body, origin):
                found = id_of(manifest.body)
                # Hooks of one name are each run in their turn, unless they are one and the same.
                variant = orjson.dumps(manifest.body) if is_helm_hook(manifest.body) else None
                key = found._replace(namespace=found.namespace or namespace), variant
                if key in manifests and manifests[key].body != manifest.body:
                    notes.append(f"{origin}: {found} differs from that in {manifests[key].origin}, and takes its place")
                manifests[key] = manifest
    return Build(tuple(manifests.values()), tuple(notes))


def runs_in_rollouts(hook: Json) -> bool:
    return not _ROLLOUT_EVENTS.isdisjoint(events_of(hook))


def definitions_in(pieces: Iterable[RenderedFile], budget: Budget) -> Iterator[Json]:
    """Yields the specs of the CRDs in crds/. Faults are skipped here, and reported once they become manifests."""
    for piece in pieces:
        try:
            with budget.aside() as aside:
                documents = read_documents(piece.text, tally=aside.values(piece.path)) if piece.is_in_crds else []
        except YamlError:
            continue
        for body in (document.value for document in documents):
            if dig(body, "kind") == "CustomResourceDefinition" and isinstance(spec := body.get("spec"), dict):
                yield spec


class Output(NamedTuple):
    pieces: list[RenderedFile]
    warnings: list[str]


@dataclass(frozen=True)
class TemplateCommand:
    """Everything that helm is given for one chart."""

    chart: LoadedChart
    release: str
    values: bytes
    secrets: frozenset[str]
    """The values to mask in helm's messages."""
    include_crds: bool
    rendering: Rendering
    flags: tuple[str, ...] = ()
    """Further flags, for each of helm's commands."""
    is_upgrade: bool = False

    def run(self, view: ClusterView | None, kube_version: str = "") -> Output:
        """Runs helm. With a view it may look at the cluster; without one it is told at most the version."""
        flags = ["--include-crds"] if self.include_crds else []
        if self.is_upgrade:
            flags.append("--is-upgrade")
        if kube_version:
            flags.append(f"--kube-version={kube_version}")
        with build_directory(self.chart.label) as home:
            if view is None:
                finished = self.start("template", home, flags)
                return Output(split_by_source(finished.stdout), self.check(finished, home))
            with serving(view.answer) as server:
                # What goes to a directory, helm does not go on to check against the cluster. That check would fail for
                # a kind whose CRD is not there yet, and its reads could not be told from lookups.
                finished = self.start("template", home, [*flags, *view_flags(home, server), "--output-dir=output"])
            output = _collect(home / "output", self.chart.label)
        return Output(split_by_source(output), self.check(finished, home, view, server))

    def start(self, verb: str, home: Path, flags: list[str], env: dict[str, str] | None = None) -> process.Finished:
        """Writes the chart below `home`, and runs one of helm's commands on it."""
        program = process.find_program("helm", _HOW_TO_GET, self.rendering.budget.seconds_left(self.chart.label))
        argv = [str(Path(program).absolute()), verb, self.release, str(self.chart.write(home))]
        argv += [f"--namespace={self.rendering.app.spec.namespace}", *flags, *self.flags, "--values=-"]
        if self.chart.traits.foreign_schema:
            argv.append("--skip-schema-validation")
        env = isolated_environment(home) | (env or {})
        return run_program(argv, self.chart.label, self.rendering.budget, env=env, cwd=home, stdin=self.values)

    def check(
        self, finished: process.Finished, home: Path, view: ClusterView | None = None, server: str = ""
    ) -> list[str]:
        """Raises the error of a run that failed. Returns its warnings."""
        if view and view.failure:
            raise view.failure
        label, secrets = self.chart.label, self.secrets | view.secrets if view else self.secrets
        stderr = re.sub(rf"{re.escape(str(home))}/chart(?:\.tgz)?", lambda _: label, finished.stderr)
        stderr = stderr.replace(str(home), "~").replace(server, "")
        if finished.status != 0:
            raise BuildError(f"{label}: {_failure(finished.status, stderr, secrets)}")
        return [f"{label}: {_clean(line, secrets)}" for line in _WARNING.findall(stderr)]


def view_flags(home: Path, server: str) -> list[str]:
    """Writes a kubeconfig for the loopback server, and returns the flags that make helm use it."""
    kubeconfig = {
        "clusters": [{"name": "view", "cluster": {"server": server}}],
        "contexts": [{"name": "view", "context": {"cluster": "view"}}],
        "current-context": "view",
    }
    (home / "kubeconfig").write_text(json.dumps(kubeconfig))
    return ["--dry-run=server", "--kubeconfig=kubeconfig", "--skip-crds"]  # The last only silences a warning.


def _collect(directory: Path, label: str) -> bytes:
    """Returns what helm wrote to its output directory."""
    files = sorted(path for path in directory.rglob("*") if path.is_file())
    if sum(path.stat().st_size for path in files) > MAX_BUILD_BYTES:
        raise limit_exceeded(f"{label}: helm wrote more than the limit of {format_size(MAX_BUILD_BYTES)}")
    return b"".join(path.read_bytes() for path in files)


def _failure(status: int, stderr: str, secrets: Iterable[str]) -> str:
    if status < 0:
        return f"helm was killed by signal {-status}"
    start = re.search(r"^Error: ", stderr, re.MULTILINE)
    message = _clean(
        stderr[start.end() if start else 0 :].replace(_DEBUG_HINT, "").removeprefix("UPGRADE FAILED: "), secrets
    )
    return f"helm failed: {message}" if message else f"helm failed with status {status}"


def _clean(message: str, secrets: Iterable[str]) -> str:
    """Masks secret values in a message of helm's."""
    return Mask(secrets={*secrets, *encodings(secrets)}).message(_FRAGMENT.sub(MASK, message) if secrets else message)
