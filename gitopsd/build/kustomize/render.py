"""The kustomize builder: runs kustomize in a workspace, and turns its output into manifests."""

import re
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path

from gitopsd import process
from gitopsd.build.helm.template import runs_in_rollouts
from gitopsd.build.kustomize.scan import KUSTOMIZATION_FILES, KustomizeScan
from gitopsd.build.kustomize.workspace import Workspace
from gitopsd.build.manifests import manifests_in
from gitopsd.build.programs import run_program
from gitopsd.build.recipe import Builder, Recipe, Rendering, build_directory, isolated_environment
from gitopsd.build.sops.decrypt import refuse_ciphertext
from gitopsd.build.tree import Tree, shown
from gitopsd.core.errors import BuildError
from gitopsd.core.limits import MAX_BUILD_BYTES
from gitopsd.core.objects.helm import HOOK
from gitopsd.core.objects.identity import dig
from gitopsd.core.programs import KUSTOMIZE_FOR_HELM_4, KUSTOMIZE_FOR_LIST_KINDS
from gitopsd.core.render.manifest import Build, Manifest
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
    """The recipe for a directory with a kustomization."""

    scan: KustomizeScan
    directory: str

    def render(self, rendering: Rendering) -> Build:
        return build_in_workspace(shown(self.scan.kustomizations[self.directory]), rendering, self._prepare)

    def _prepare(self, workspace: Workspace) -> Path:
        workspace.write(self.scan, workspace.repository)
        return workspace.repository / self.directory


def build_in_workspace(name: str, rendering: Rendering, prepare: Callable[[Workspace], Path]) -> Build:
    """Runs kustomize once. `prepare` writes the files and returns the directory to build. `name` is for messages."""
    with build_directory(name) as home:
        workspace = Workspace(home, rendering, name)
        finished = _run(name, prepare(workspace), workspace, rendering)
    stderr = _without_directories(finished.stderr, workspace).strip()
    if finished.status != 0:
        raise BuildError(f"{name}: {_failure(finished.status, workspace.redactor.clean(stderr))}")
    warnings = workspace.redactor.clean(stderr).splitlines() if stderr else []
    notes = (*workspace.notes, *(f"{name}: {_shortened(line.lstrip('# '))}" for line in warnings if line))
    rendering.budget.spend(name, printed=len(finished.stdout))
    try:
        documents = read_documents(finished.stdout, max_bytes=MAX_BUILD_BYTES, tally=rendering.budget.values(name))
    except YamlError as error:
        raise BuildError(f"{name}: line {error.line} of kustomize's output: {error.message}") from None
    bodies = (document.value for document in documents)
    manifests = tuple(found for body in bodies for found in manifests_in(body, workspace.origins.of(body)))
    for manifest in () if rendering.app.spec.dialect == "flux" else manifests:
        refuse_ciphertext(manifest.origin, manifest.body)  # From an inline patch or a chart.
    build = Build(manifests, notes, frozenset(workspace.secrets))
    if not workspace.has_charts:
        return build
    # Since version 5.8, kustomize's `namespace` skips the objects that a chart made.
    if target := rendering.app.spec.target_namespace:
        for metadata in (manifest.body["metadata"] for manifest in manifests):
            if metadata.get("namespace"):
                metadata["namespace"] = target
    return _without_unused_hooks(build, rendering)


def _without_unused_hooks(build: Build, rendering: Rendering) -> Build:
    """Keeps and drops the same Helm hooks as the Helm builder would."""
    helm = rendering.app.spec.helm
    manifests: list[Manifest] = []
    for manifest in build.manifests:
        body = manifest.body
        if dig(body, "metadata", "annotations", HOOK) is None:
            manifests.append(manifest)
        elif body["kind"] == "CustomResourceDefinition":
            del body["metadata"]["annotations"][HOOK]  # As in crds/, where it means nothing to helm.
            manifests.append(manifest)
        elif runs_in_rollouts(body) and not (helm is not None and helm.disable_hooks):
            manifests.append(manifest)
    return replace(build, manifests=tuple(manifests))


def _run(name: str, directory: Path, workspace: Workspace, rendering: Rendering) -> process.Finished:
    timeout = rendering.budget.seconds_left(name)
    program = process.find_program("kustomize", _HOW_TO_GET, timeout)
    if kind := workspace.origins.list_kind:
        process.find_program(
            "kustomize", f"it would drop each {kind}; {_HOW_TO_GET}", timeout, KUSTOMIZE_FOR_LIST_KINDS
        )
    # Files may come from anywhere in the repository, as in Flux. The scan has kept them inside it.
    argv = [str(Path(program).absolute()), "build", "--load-restrictor=LoadRestrictionsNone", "."]
    # With no program on its PATH, kustomize cannot start git.
    env = isolated_environment(workspace.home) | _NO_NETWORK
    if workspace.has_charts:
        argv += ["--enable-helm", f"--helm-command={Path(_helm_for(program, timeout)).absolute()}"]
        env["HELM_NAMESPACE"] = rendering.app.spec.namespace
    return run_program(argv, name, rendering.budget, env=env, cwd=directory)


def _helm_for(kustomize: str, timeout: float) -> str:
    """Returns the path of helm, if this kustomize can run it."""
    version = process.version_of(kustomize, timeout)
    if version is not None and version >= KUSTOMIZE_FOR_HELM_4:
        return process.find_program("helm", _HOW_TO_GET_HELM, timeout)
    helm = process.find_program("helm", _HOW_TO_GET_HELM, timeout, oldest=(3, 0))
    if (process.version_of(helm, timeout) or ()) >= (4, 0):
        process.find_program("kustomize", f"it cannot run Helm 4; {_HOW_TO_GET}", timeout, KUSTOMIZE_FOR_HELM_4)
    return helm


def _without_directories(message: str, workspace: Workspace) -> str:
    """Replaces the workspace's temporary paths in a message with names that the user knows."""
    message = _HELM_COMMAND.sub("", message)
    for root, label in workspace.labels.items():
        if root.name not in message:
            continue  # Each workspace needs patterns of its own, and compiling them is slow.
        place = rf"(?:{re.escape(str(root.parent))}|(?:\.\./)*\.\.)/{root.name}"
        escaped = label.replace("\\", r"\\")
        message = re.sub(rf"{place}(?![\w-])", escaped.rstrip("/") or ".", re.sub(f"{place}/", escaped, message))
    return message.replace(str(workspace.home), "~")


def _failure(status: int, stderr: str) -> str:
    if status < 0:
        return f"kustomize was killed by signal {-status}"
    lines = [line for line in stderr.splitlines() if not line.startswith("# Warning:")]
    message = " ".join(" ".join(lines).split()).removeprefix("Error: ").removeprefix("Error: ")
    return f"kustomize failed: {_shortened(message)}" if message else f"kustomize failed with status {status}"


def _shortened(message: str) -> str:
    """Cuts the middle out of a long message, since kustomize puts the place first and the cause last."""
    half = _LONGEST_MESSAGE // 2
    return message if len(message) <= _LONGEST_MESSAGE else f"{message[:half]} ... {message[-half:]}"


def _scan(tree: Tree, directory: str, spec: AppSpec) -> Recipe:
    return Kustomization(KustomizeScan(tree, spec, directory), directory)


BUILDER = Builder(matches=lambda directory, spec: any(map(directory.has_file, KUSTOMIZATION_FILES)), scan=_scan)
