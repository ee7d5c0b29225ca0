"""The temporary directory of one run of kustomize: the repository's files, and those of its remotes and charts."""

import os
import posixpath
from collections.abc import Callable
from pathlib import Path
from typing import Any

from gitopsd.build.helm.variation import variation_of
from gitopsd.build.kustomize.chart_entries import GENERATOR, chart_name, pointed_at
from gitopsd.build.kustomize.charts import note_variation, write_chart
from gitopsd.build.kustomize.export import Export
from gitopsd.build.kustomize.references import Role, chart_home, is_inline
from gitopsd.build.kustomize.survey import Site, Survey
from gitopsd.build.manifests import is_list
from gitopsd.build.recipe import Rendering, parse
from gitopsd.build.tree import Tree, join, limit_exceeded, shown
from gitopsd.core.errors import BuildError
from gitopsd.core.limits import MAX_DIRECTORY_DEPTH
from gitopsd.core.objects.identity import Json
from gitopsd.core.syntax.kustomize_url import RemoteBase, RemoteFile, displayed
from gitopsd.core.syntax.yaml.writer import write_documents

_PLUGIN_FIELDS = ("generators", "transformers", "validators")
_PATH_KEYS = ("path", "files", "envs", "env", "valuesfile", "additionalvaluesfiles")


class Workspace:
    """Each address and chart is replaced by a local path, so kustomize has no reason to use the network."""

    def __init__(self, home: Path, rendering: Rendering, origin: str) -> None:
        self.home, self._rendering = home, rendering
        self.repository = home / "repository"
        self.export = Export(rendering, origin)
        self.labels = {self.repository: ""}
        """What messages call each directory."""
        self.has_charts = False
        self._bases: dict[RemoteBase, Path | None] = {}
        self._files: dict[tuple[RemoteFile, Role], Path] = {}

    def write(self, survey: Survey, root: Path) -> None:
        self.export.write(survey, root, self.labels[root])
        for path, site in survey.sites.items():
            documents = [document.value for document in parse(site.file.path, survey.tree.read(site.file))]
            self.put(root / path, [self._localised(value, site, root / site.directory) for value in documents])

    def put(self, path: Path, values: list[Any]) -> None:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.unlink(missing_ok=True)  # It may be a link to a file that other directories use.
        path.write_bytes(write_documents(values).encode())

    def _localised(self, document: Any, site: Site, directory: Path) -> Any:
        def chart(entry: Json, home: Any = None) -> Json:
            return self._chart(entry, home, site)

        if not site.is_kustomization:
            document = self._plugin(document, chart)
        elif site.charts:
            document = self._kustomization(document, chart)
        for reference, remote in site.remotes.items():
            path = (
                self.base(remote)
                if isinstance(remote, RemoteBase)
                else self._file(remote, reference.role, reference.secret)
            )
            document = _replaced(document, reference.field, reference.text, os.path.relpath(path, directory))
        return document

    def _kustomization(self, kustomization: Json, chart: Callable[..., Json]) -> Json:
        home, result = chart_home(kustomization), dict[str, Any]()
        for key, value in kustomization.items():
            if key.casefold() == "helmcharts" and isinstance(value, list):
                result[key] = [chart(entry, home) for entry in value]
            elif key.casefold() in _PLUGIN_FIELDS and isinstance(value, list):
                result[key] = [self._inline(item, chart) for item in value]
            elif key.casefold() != "helmglobals":
                result[key] = value
        return result | {"helmGlobals": {"chartHome": str(self.home / "charts")}}

    def _inline(self, item: Any, chart: Callable[..., Json]) -> Any:
        if not (isinstance(item, str) and is_inline(item)):
            return item
        return write_documents(self._plugin(document.value, chart) for document in parse("", item.encode()))

    def _plugin(self, config: Json, chart: Callable[..., Json]) -> Json:
        if is_list(config):
            return config | {"items": [self._plugin(item, chart) for item in config["items"] or ()]}
        return chart(config) | {"chartHome": str(self.home / "charts")} if config.get("kind") == GENERATOR else config

    def _chart(self, entry: Json, home: Any, site: Site) -> Json:
        name = chart_name(entry, home)
        root = self.home / "charts" / f"chart-{len(self.labels)}"
        self.labels[root], self.has_charts = f"{name.name}/", True
        chart = write_chart(site.charts[name], name.name, root, self._rendering)
        self.export.add_secrets(chart.secrets)
        self.export.notes += chart.notes
        note_variation(self._rendering, variation_of([write_documents([entry]).encode()]))
        target = self._rendering.app.spec.target_namespace
        return pointed_at(entry, root.name, self._rendering.inputs.capabilities()) | (
            {"namespace": target} if target else {}
        )

    def base(self, remote: RemoteBase) -> Path:
        label = f"{displayed(remote.url)}//"
        if remote in self._bases:
            if (known := self._bases[remote]) is None:
                raise BuildError(f"{label}{shown(remote.directory)} leads back to itself, in a cycle")
            return known
        if sum(path is None for path in self._bases.values()) >= MAX_DIRECTORY_DEPTH:
            raise limit_exceeded(f"{label}: bases nest deeper than the limit of {MAX_DIRECTORY_DEPTH}")
        self._bases[remote] = None
        self._rendering.budget.seconds_left(label)
        tree, root = Tree(self._rendering.inputs.remote_commit(remote.url, remote.ref)), self._new_root(label)
        try:
            found = tree.find(join("", remote.directory))
            if found is None or not found.is_directory:
                raise BuildError(f"{shown(remote.directory)}: there is no such directory")
            self.write(Survey(tree, self._rendering.app.spec.kustomize, found.path), root)
        except BuildError as error:
            raise BuildError(f"in {displayed(remote.url)}: {error.message}", reason=error.reason) from None
        path = self._bases[remote] = root / found.path
        return path

    def _file(self, remote: RemoteFile, role: Role, secret: bool) -> Path:
        if (remote, role) not in self._files:
            url = displayed(remote.url)
            data = self._rendering.inputs.remote_file(remote.url)
            self._rendering.budget.spend(url, size=len(data))
            # A generator takes its key from the file's name.
            path = self._new_root(f"{posixpath.dirname(url)}/") / (posixpath.basename(url) or "index")
            path.write_bytes(self.export.checked(url, data, {role}, secret=secret))
            self._files[remote, role] = path
        return self._files[remote, role]

    def _new_root(self, label: str) -> Path:
        root = self.home / f"remote-{len(self.labels)}"
        root.mkdir()
        self.labels[root] = label
        return root


def _replaced(document: Json, field: str, address: str, path: str) -> Json:
    """Only where it stands for a file: the same address may be an annotation, or a chart's value."""

    def visit(value: Any, key: str) -> Any:
        if isinstance(value, dict):
            return (
                value if key == "valuesinline" else {name: visit(item, name.casefold()) for name, item in value.items()}
            )
        if isinstance(value, list):
            return [visit(item, key) for item in value]
        if key == "files" and isinstance(value, str) and value.partition("=")[2] == address:
            return value.removesuffix(address) + path
        return path if value == address and key in (field.casefold(), *_PATH_KEYS) else value

    return {
        key: visit(value, key.casefold()) if key.casefold() == field.casefold() else value
        for key, value in document.items()
    }
