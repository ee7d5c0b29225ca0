"""Runs `helm template`, and turns what it renders into manifests."""

import hashlib
import json
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from gitopsd import process
from gitopsd.build.helm.chart import LoadedChart
from gitopsd.build.helm.cluster_view import ClusterView, serving
from gitopsd.build.manifests import manifests_in
from gitopsd.build.recipe import Budget, Rendering, build_directory, duplicate_notes, isolated_environment
from gitopsd.build.sops.decrypt import refuse_ciphertext
from gitopsd.build.tree import limit_exceeded
from gitopsd.core.errors import BuildError
from gitopsd.core.limits import MAX_BUILD_BYTES, format_size
from gitopsd.core.masking import MASK, Mask, encodings
from gitopsd.core.objects.identity import Json, dig
from gitopsd.core.render.manifest import Build, Manifest
from gitopsd.core.spec.building import LONGEST_RELEASE_NAME
from gitopsd.core.syntax.yaml.reader import YamlError, read_documents

_SOURCE = re.compile(rb"^---\n# Source: [^/\n]*/((?:templates|crds|charts)/.*)\n", re.MULTILINE)
_IN_CRDS = re.compile(r"(?:charts/[^/]+/)*crds/")
HOOK = "helm.sh/hook"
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


def _split(output: bytes) -> list[RenderedFile]:
    """Splits helm's output at its `# Source:` comments."""
    pieces = _SOURCE.split(output)
    paths = (path.decode(errors="replace") for path in pieces[1::2])
    return sorted(map(RenderedFile, paths, pieces[2::2]), key=lambda file: file.path)


def build_of(pieces: Iterable[RenderedFile], label: str, budget: Budget, *, disable_hooks: bool) -> Build:
    """Parses rendered files. Of the hooks, it keeps only those for an install or an upgrade, unless disabled."""
    manifests: list[Manifest] = []
    notes: list[str] = []
    for piece in pieces:
        origin = f"{label}/{piece.path}".removeprefix("./")
        budget.spend(origin, printed=len(piece.text))
        try:
            documents = read_documents(piece.text, max_bytes=MAX_BUILD_BYTES, tally=budget.values)
        except YamlError as error:
            raise BuildError(f"{origin}: line {error.line} of what it renders: {error.message}") from None
        notes += duplicate_notes(origin, documents)
        for document in documents:
            hook = dig(document.value, "metadata", "annotations", HOOK)
            if hook is not None and piece.is_in_crds:
                del document.value["metadata"]["annotations"][HOOK]  # It means nothing to helm there.
            elif hook is not None and (disable_hooks or not _runs_in_rollouts(str(hook))):
                continue
            if document.value != {}:
                refuse_ciphertext(origin, document.value)
                manifests += manifests_in(document.value, origin)
    return Build(tuple(manifests), tuple(notes))


def _runs_in_rollouts(events: str) -> bool:
    return bool(_ROLLOUT_EVENTS & {event.strip() for event in events.lower().split(",")})


def definitions_in(pieces: Iterable[RenderedFile]) -> Iterator[Json]:
    """Yields the specs of the CRDs in crds/. Faults are skipped here, and reported once they become manifests."""
    for piece in pieces:
        try:
            documents = read_documents(piece.text) if piece.is_in_crds else []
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
    """Everything that `helm template` is given for one chart."""

    chart: LoadedChart
    release: str
    values: bytes
    secrets: frozenset[str]
    """The values to mask in helm's messages."""
    include_crds: bool
    rendering: Rendering

    def run(self, view: ClusterView | None, kube_version: str = "") -> Output:
        """Runs helm. With a view it may look at the cluster; without one it is told at most the version."""
        label = self.chart.label
        with build_directory(label) as home:
            chart = self.chart.write(home)
            if view is None:
                finished = self._start(home, chart, [f"--kube-version={kube_version}"] if kube_version else [])
                output, stderr = finished.stdout, finished.stderr
            else:
                with serving(view.answer) as server:
                    finished = self._start(home, chart, _server_flags(home, server))
                output, stderr = _collect(home / "output", label), finished.stderr.replace(server, "")
        if view and view.failure:
            raise view.failure
        stderr = stderr.replace(str(chart), label).replace(str(home), "~")
        secrets = self.secrets | view.secrets if view else self.secrets
        if finished.status != 0:
            raise BuildError(f"{label}: {_failure(finished.status, stderr, secrets)}")
        return Output(_split(output), [f"{label}: {_clean(line, secrets)}" for line in _WARNING.findall(stderr)])

    def _start(self, home: Path, chart: Path, flags: list[str]) -> process.Finished:
        program = process.find_program("helm", _HOW_TO_GET, self.rendering.budget.seconds_left(self.chart.label))
        argv = [str(Path(program).absolute()), "template", _shortened(self.release), str(chart)]
        argv += [f"--namespace={self.rendering.app.spec.namespace}", *flags, "--values=-"]
        if self.include_crds:
            argv.append("--include-crds")
        if self.chart.traits.foreign_schema:
            argv.append("--skip-schema-validation")
        env, timeout = isolated_environment(home), self.rendering.budget.seconds_left(self.chart.label)
        return process.run(argv, env=env, cwd=home, stdin=self.values, timeout=timeout, max_output=MAX_BUILD_BYTES)


def _server_flags(home: Path, server: str) -> list[str]:
    """Writes a kubeconfig for the loopback server, and returns the flags that make helm use it."""
    kubeconfig = {
        "clusters": [{"name": "view", "cluster": {"server": server}}],
        "contexts": [{"name": "view", "context": {"cluster": "view"}}],
        "current-context": "view",
    }
    (home / "kubeconfig").write_text(json.dumps(kubeconfig))
    # What goes to a directory, helm does not go on to check against the cluster. That check would fail for a kind
    # whose CRD is not there yet, and its reads could not be told from lookups. `--skip-crds` only silences a warning.
    return ["--dry-run=server", "--kubeconfig=kubeconfig", "--output-dir=output", "--skip-crds"]


def _collect(directory: Path, label: str) -> bytes:
    """Returns what helm wrote to its output directory."""
    files = sorted(path for path in directory.rglob("*") if path.is_file())
    if sum(path.stat().st_size for path in files) > MAX_BUILD_BYTES:
        raise limit_exceeded(f"{label}: helm wrote more than the limit of {format_size(MAX_BUILD_BYTES)}")
    return b"".join(path.read_bytes() for path in files)


def _shortened(release: str) -> str:
    """Shortens a name that is too long for a release, as Flux does. An App's name may be that long."""
    if len(release) <= LONGEST_RELEASE_NAME:
        return release
    return f"{release[:40].rstrip('.')}-{hashlib.sha256(release.encode()).hexdigest()[:12]}"


def _failure(status: int, stderr: str, secrets: Iterable[str]) -> str:
    if status < 0:
        return f"helm was killed by signal {-status}"
    start = re.search(r"^Error: ", stderr, re.MULTILINE)
    message = _clean(stderr[start.end() if start else 0 :].replace(_DEBUG_HINT, ""), secrets)
    return f"helm failed: {message}" if message else f"helm failed with status {status}"


def _clean(message: str, secrets: Iterable[str]) -> str:
    """Masks secret values in a message of helm's."""
    return Mask(secrets={*secrets, *encodings(secrets)}).message(_FRAGMENT.sub(MASK, message) if secrets else message)
