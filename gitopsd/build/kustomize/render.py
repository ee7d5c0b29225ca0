"""Runs kustomize."""

import re
import tempfile
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from gitopsd import process
from gitopsd.build.kustomize.charts import with_hooks_settled
from gitopsd.build.kustomize.survey import MARKERS, Survey
from gitopsd.build.kustomize.workspace import Workspace
from gitopsd.build.manifests import manifests_in
from gitopsd.build.recipe import Builder, Recipe, Rendering
from gitopsd.build.sops.decrypt import refuse_ciphertext
from gitopsd.build.tree import Tree, shown
from gitopsd.core.errors import BuildError, ProgramError
from gitopsd.core.limits import MAX_BUILD_BYTES
from gitopsd.core.render.manifest import Build
from gitopsd.core.spec.app import AppSpec
from gitopsd.core.syntax.yaml.reader import YamlError, read_documents

_HOW_TO_GET = "install it from https://kubectl.docs.kubernetes.io/installation/kustomize/"
_HOW_TO_GET_HELM = "install it from https://helm.sh/docs/intro/install/"
# A chart's schema can name a URL. No connection can be made to port 0.
_NO_NETWORK = dict.fromkeys(("HTTP_PROXY", "HTTPS_PROXY"), "http://127.0.0.1:0")
# kustomize appends helm's whole command line, with every API version of the cluster.
_HELM_COMMAND = re.compile(
    r"(?:Use --debug flag to render out invalid YAML\s*)?: unable to run: '.*?installed\?\): exit status \d+", re.DOTALL
)
_LONGEST_MESSAGE = 2000


@dataclass(frozen=True)
class Kustomization:
    survey: Survey
    directory: str

    def render(self, rendering: Rendering) -> Build:
        return build_in_workspace(shown(self.survey.kustomizations[self.directory]), rendering, self._prepare)

    def _prepare(self, workspace: Workspace) -> Path:
        workspace.write(self.survey, workspace.repository)
        return workspace.repository / self.directory


def build_in_workspace(name: str, rendering: Rendering, prepare: Callable[[Workspace], Path]) -> Build:
    """`prepare` writes the files, and returns the directory to build. `name` is for messages."""
    try:
        with tempfile.TemporaryDirectory(prefix="gitopsd-build-") as temporary:
            workspace = Workspace(Path(temporary).resolve(), rendering, name)
            finished = _run(name, prepare(workspace), workspace, rendering)
    except ProgramError as error:
        raise BuildError(f"{name}: {error.message}", reason=error.reason) from None
    except OSError as error:
        raise BuildError(f"{name}: cannot write the build's temporary files: {error.strerror}") from None
    export, said = workspace.export, _without_directories(finished.stderr, workspace).strip()
    if finished.status != 0:
        raise BuildError(f"{name}: {_failure(finished.status, export.redactor.clean(said))}")
    warnings = export.redactor.clean(said).splitlines() if said else []
    notes = (*export.notes, *(f"{name}: {_shortened(line.lstrip('# '))}" for line in warnings if line))
    rendering.budget.spend(name, printed=len(finished.stdout))
    try:
        documents = read_documents(finished.stdout, max_bytes=MAX_BUILD_BYTES, tally=rendering.budget.values)
    except YamlError as error:
        raise BuildError(f"{name}: line {error.line} of kustomize's output: {error.message}") from None
    bodies = (document.value for document in documents)
    manifests = tuple(found for body in bodies for found in manifests_in(body, export.origins.of(body)))
    for manifest in manifests:
        refuse_ciphertext(manifest.origin, manifest.body)  # From an inline patch or a chart.
    build = Build(manifests, notes, frozenset(export.secrets))
    if not workspace.has_charts:
        return build
    # Since version 5.8, kustomize's `namespace` passes over what a chart made.
    if target := rendering.app.spec.target_namespace:
        for metadata in (manifest.body["metadata"] for manifest in manifests):
            if metadata.get("namespace"):
                metadata["namespace"] = target
    return with_hooks_settled(build, rendering)


def _run(name: str, directory: Path, workspace: Workspace, rendering: Rendering) -> process.Finished:
    program, home = Path(process.find_program("kustomize", _HOW_TO_GET)).absolute(), workspace.home
    # Files may come from anywhere in the repository, as in Flux. The survey has kept them inside it.
    argv = [str(program), "build", "--load-restrictor=LoadRestrictionsNone", "."]
    # With no program on its PATH, kustomize cannot start git.
    env = {"HOME": str(home), "TMPDIR": str(home), "PATH": str(home / "no-programs"), **_NO_NETWORK}
    if workspace.has_charts:
        argv += ["--enable-helm", f"--helm-command={Path(process.find_program('helm', _HOW_TO_GET_HELM)).absolute()}"]
        env["HELM_NAMESPACE"] = rendering.app.spec.namespace
    return process.run(
        argv, env=env, cwd=directory, timeout=rendering.budget.seconds_left(name), max_output=MAX_BUILD_BYTES
    )


def _without_directories(message: str, workspace: Workspace) -> str:
    message = _HELM_COMMAND.sub("", message)
    for root, label in workspace.labels.items():
        place, escaped = rf"(?:{re.escape(str(root.parent))}|(?:\.\./)*\.\.)/{root.name}", label.replace("\\", r"\\")
        message = re.sub(rf"{place}(?![\w-])", escaped.rstrip("/") or ".", re.sub(f"{place}/", escaped, message))
    return message.replace(str(workspace.home), "~")


def _failure(status: int, said: str) -> str:
    if status < 0:
        return f"kustomize was killed by signal {-status}"
    lines = [line for line in said.splitlines() if not line.startswith("# Warning:")]
    message = " ".join(" ".join(lines).split()).removeprefix("Error: ").removeprefix("Error: ")
    return f"kustomize failed: {_shortened(message)}" if message else f"kustomize failed with status {status}"


def _shortened(message: str) -> str:
    """kustomize puts the place first and the cause last."""
    half = _LONGEST_MESSAGE // 2
    return message if len(message) <= _LONGEST_MESSAGE else f"{message[:half]} ... {message[-half:]}"


def _survey(tree: Tree, directory: str, spec: AppSpec) -> Recipe:
    return Kustomization(Survey(tree, spec.kustomize, directory), directory)


BUILDER = Builder(markers=MARKERS, survey=_survey)
