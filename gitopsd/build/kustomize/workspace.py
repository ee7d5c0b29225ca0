"""The temporary directory of one run of kustomize: the repository's files, and those of its remotes and charts."""

import json
import os
import posixpath
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from gitopsd.build.helm.chart import LoadedChart, unpacked, variation_of
from gitopsd.build.helm.clock import at_moment
from gitopsd.build.helm.loading import from_directory
from gitopsd.build.helm.repositories import fetch_entry
from gitopsd.build.helm.scan import ChartScan
from gitopsd.build.kustomize.origins import Origins
from gitopsd.build.kustomize.redaction import Redactor
from gitopsd.build.kustomize.references import (
    GENERATOR,
    Reference,
    Usage,
    chart_home,
    chart_name,
    is_inline,
    pointed_at,
)
from gitopsd.build.kustomize.scan import FileToRewrite, KustomizeScan
from gitopsd.build.manifests import check_header, is_list, objects_in
from gitopsd.build.recipe import Rendering, Variation, duplicate_notes, parse, read_input, unreadable
from gitopsd.build.sops.decrypt import decrypted, decrypted_documents, refuse_ciphertext
from gitopsd.build.tree import OutsideError, Tree, join, limit_exceeded, shown
from gitopsd.core.errors import BuildError
from gitopsd.core.limits import MAX_DIRECTORY_DEPTH
from gitopsd.core.masking import is_commonplace
from gitopsd.core.objects.identity import Json, dig
from gitopsd.core.render.inputs import ChartRequest
from gitopsd.core.syntax.kustomize_url import RemoteBase, RemoteFile, displayed
from gitopsd.core.syntax.yaml.json_stream import read_json_stream
from gitopsd.core.syntax.yaml.reader import Document, YamlError, decode_text
from gitopsd.core.syntax.yaml.tally import Tally
from gitopsd.core.syntax.yaml.writer import write_documents

_OBJECT_USAGES = {Usage.RESOURCE, Usage.PATCH, Usage.PLUGIN}
# These files are never decrypted: the scan has read them, and must have seen what kustomize will see.
_SCANNED_USAGES = {Usage.KUSTOMIZATION, Usage.PLUGIN}

_PLUGIN_FIELDS = ("generators", "transformers", "validators")
_PATH_KEYS = ("path", "files", "envs", "env", "valuesfile", "additionalvaluesfiles")
_MEMORY_FOR_A_BYTE = 30
"""About what a build of CRDs takes for each byte of YAML, most of it in kustomize."""


def _write_links(scan: KustomizeScan, root: Path) -> None:
    """Recreates the links. This comes after the files, so that nothing is written through a link."""
    for linked in scan.linked_paths:
        for path, entry in scan.tree.steps_of(linked).items():
            if entry is not None and entry.kind == "directory":
                (root / path).mkdir(exist_ok=True)
            elif entry is not None and entry.kind == "link" and not (root / path).is_symlink():
                (root / path).symlink_to(scan.tree.link_target(path))


def _as_clean_text(path: str, data: bytes, *, holds_objects: bool, ends_last_line: bool) -> bytes:
    """Converts a file to UTF-8. kustomize splits documents before it decodes them, and so loses some in UTF-16."""
    try:
        text = decode_text(data)
        # It also reads JSON with a YAML parser, which refuses an escaped emoji or a second object.
        if holds_objects and (documents := read_json_stream(text, Tally())):
            text = write_documents(document.value for document in documents)
    except YamlError as error:
        raise unreadable(path, error) from None
    return (text if text.endswith("\n") or not ends_last_line else text + "\n").encode()


class Workspace:
    """Holds checked and decrypted copies of what the scan found, and nothing else.

    kustomize therefore cannot depend on a file that the build's key leaves out. Each address and chart is replaced by a
    local path, so it has no reason to use the network either.
    """

    def __init__(self, home: Path, rendering: Rendering, origin: str) -> None:
        self.home, self._rendering = home, rendering
        self._is_flux = rendering.app.spec.dialect == "flux"
        self.repository = home / "repository"
        self.origins = Origins(origin)
        self.redactor = Redactor()
        self.notes: list[str] = []
        self.secrets: set[str] = set()
        self.labels = {self.repository: ""}
        """What messages call each directory."""
        self.has_charts = False
        self._bases: dict[RemoteBase, Path | None] = {}
        self._files: dict[tuple[RemoteFile, Usage], Path] = {}

    def write(self, scan: KustomizeScan, root: Path) -> None:
        """Copies a scan's files to `root`, and fetches the remotes and charts that they name."""
        size = sum(item.file.entry.size for item in scan.files.values())
        self._rendering.budget.memory.expect(size * _MEMORY_FOR_A_BYTE)
        root.mkdir(exist_ok=True)
        for path, item in scan.files.items():
            data = read_input(scan.tree, item.file, self._rendering.budget)
            content = self._checked(self.labels[root] + path, data, item.usages, secret=item.secret)
            (root / path).parent.mkdir(parents=True, exist_ok=True)
            (root / path).write_bytes(content)
        _write_links(scan, root)
        for path, rewrite in scan.rewrites.items():
            parsed = parse(rewrite.file.path, scan.tree.read(rewrite.file), ends_last_line=not self._is_flux)
            documents = [document.value for document in parsed]
            self.put(root / path, [self._localised(value, rewrite, root / rewrite.directory) for value in documents])

    def put(self, path: Path, values: list[Any]) -> None:
        """Writes documents to a file, in place of whatever is there."""
        path.parent.mkdir(parents=True, exist_ok=True)
        path.unlink(missing_ok=True)  # It may be a link to a file that other directories use.
        path.write_bytes(write_documents(values).encode())

    def add_secrets(self, secrets: Iterable[str]) -> None:
        for secret in secrets:
            self.secrets.add(secret)
            self.redactor.add_file(secret.encode())

    def _checked(self, path: str, data: bytes, usages: set[Usage], *, secret: bool) -> bytes:
        """Checks and decrypts one file, and returns what kustomize gets of it."""
        if usages & _SCANNED_USAGES or self._leaves_encrypted(usages, secret=secret):
            if usages - {Usage.DATA, Usage.ENV}:
                self._inspect(path, usages, parse(path, data, self._rendering.budget))
        elif usages - {Usage.DATA, Usage.ENV}:
            data, documents, found = decrypted_documents(path, data, self._rendering)
            self.add_secrets(found)
            self._inspect(path, usages, documents)
        else:
            data, found = decrypted(path, data, self._rendering)
            # A Secret's data is masked whatever it holds.
            self.add_secrets(value for value in found if not (secret and is_commonplace(value)))
        if Usage.DATA not in usages:
            data = _as_clean_text(path, data, holds_objects=usages <= _OBJECT_USAGES, ends_last_line=not self._is_flux)
        elif len(usages) > 1 and b"\0" in data:
            raise BuildError(f"{shown(path)}: the file is used both as data and as text; save it as UTF-8")
        if Usage.VALUES in usages:
            self._note_variation(variation_of(data))
            data = at_moment(data, self._rendering.moment)
        if secret:
            self.redactor.add_file(data)
        return data

    def _leaves_encrypted(self, usages: set[Usage], *, secret: bool) -> bool:
        """Flux decrypts only patches and the files of secret generators now, and the built objects afterwards."""
        return self._is_flux and not (self._rendering.app.spec.decryption and (secret or Usage.PATCH in usages))

    def _inspect(self, path: str, usages: set[Usage], documents: list[Document]) -> None:
        """Checks a file's documents, and shows them to the redactor and the origins."""
        self.notes += duplicate_notes(path, documents)
        for document in documents:
            origin = f"{shown(path)}:{document.line}"
            if not self._is_flux:
                refuse_ciphertext(origin, document.value)
            self.redactor.add_document(document.value)
            if Usage.KUSTOMIZATION in usages:
                self.origins.add_kustomization(document.value, shown(path))
            elif Usage.RESOURCE in usages and document.value != {}:
                for body, where in objects_in(document.value, origin):
                    # Such an object only feeds replacements, and is left out of the output.
                    if not dig(body, "metadata", "annotations", "config.kubernetes.io/local-config"):
                        check_header(body, where)
                    self.origins.add_object(body, origin)

    def _localised(self, document: Any, rewrite: FileToRewrite, directory: Path) -> Any:
        """Returns the document with local paths in place of its charts and addresses."""
        if not rewrite.is_kustomization:
            document = self._plugin(document, rewrite)
        elif rewrite.charts:
            document = self._kustomization(document, rewrite)
        for reference, remote in rewrite.remotes.items():
            path = self.base(remote) if isinstance(remote, RemoteBase) else self._file(remote, reference)
            document = _replaced(document, reference.field, reference.text, os.path.relpath(path, directory))
        return document

    def _kustomization(self, kustomization: Json, rewrite: FileToRewrite) -> Json:
        result: Json = {}
        for key, value in kustomization.items():
            if key.casefold() == "helmcharts" and isinstance(value, list):
                result[key] = [self._chart(entry, chart_home(kustomization), rewrite) for entry in value]
            elif key.casefold() in _PLUGIN_FIELDS and isinstance(value, list):
                result[key] = [self._inline(item, rewrite) for item in value]
            elif key.casefold() != "helmglobals":
                result[key] = value
        return result | {"helmGlobals": {"chartHome": str(self.home / "charts")}}

    def _inline(self, item: Any, rewrite: FileToRewrite) -> Any:
        if not (isinstance(item, str) and is_inline(item)):
            return item
        return write_documents(self._plugin(document.value, rewrite) for document in parse("", item.encode()))

    def _plugin(self, config: Json, rewrite: FileToRewrite) -> Json:
        if is_list(config):
            return config | {"items": [self._plugin(item, rewrite) for item in config["items"] or ()]}
        if config.get("kind") == GENERATOR:
            return self._chart(config, None, rewrite) | {"chartHome": str(self.home / "charts")}
        return config

    def _chart(self, entry: Json, home: Any, rewrite: FileToRewrite) -> Json:
        """Writes the chart of one entry to disk, and returns the entry that points at it."""
        name = chart_name(entry, home)
        root = self.home / "charts" / f"chart-{len(self.labels)}"
        self.labels[root] = f"{name.name}/"
        self.has_charts = True
        chart = _write_chart(rewrite.charts[name], name.name, root, self._rendering)
        self.add_secrets(chart.secrets)
        self.notes += [*chart.notes, *chart.schema_notes]
        self._note_variation(chart.traits.variation | variation_of(write_documents([entry]).encode()))
        if moment := self._rendering.moment:
            entry = json.loads(at_moment(json.dumps(entry).encode(), moment))
        entry = pointed_at(entry, root.name, self._rendering.inputs.capabilities())
        if namespace := self._rendering.app.spec.target_namespace:
            entry["namespace"] = namespace
        return entry

    def _note_variation(self, variation: Variation) -> None:
        # kustomize gives helm no cluster, so `lookup` never finds anything.
        self._rendering.varies_by |= variation & ~Variation.LOOKUP

    def base(self, remote: RemoteBase) -> Path:
        """Fetches, scans and writes a remote base once, and returns its directory."""
        label = f"{displayed(remote.url)}//"
        if remote in self._bases:
            if (known := self._bases[remote]) is None:
                raise BuildError(f"{label}{shown(remote.directory)} leads back to itself, in a cycle")
            return known
        if sum(path is None for path in self._bases.values()) >= MAX_DIRECTORY_DEPTH:
            raise limit_exceeded(f"{label}: bases nest deeper than the limit of {MAX_DIRECTORY_DEPTH}")
        self._bases[remote] = None
        self._rendering.budget.seconds_left(label)
        tree = Tree(self._rendering.inputs.remote_commit(remote.url, remote.ref))
        root = self._new_root(label)
        try:
            found = tree.find(join("", remote.directory))
            if found is None or not found.is_directory:
                raise BuildError(f"{shown(remote.directory)}: there is no such directory")
            self.write(KustomizeScan(tree, self._rendering.app.spec, found.path), root)
        except BuildError as error:
            raise BuildError(f"in {displayed(remote.url)}: {error.message}", reason=error.reason) from None
        self._bases[remote] = root / found.path
        return root / found.path

    def _file(self, remote: RemoteFile, reference: Reference) -> Path:
        """Fetches and writes a remote file once, and returns its path."""
        if (remote, reference.usage) not in self._files:
            url = displayed(remote.url)
            data = self._rendering.inputs.remote_file(remote.url)
            self._rendering.budget.spend(url, size=len(data))
            # A generator takes its key from the file's name.
            path = self._new_root(f"{posixpath.dirname(url)}/") / (posixpath.basename(url) or "index")
            path.write_bytes(self._checked(url, data, {reference.usage}, secret=reference.secret))
            self._files[remote, reference.usage] = path
        return self._files[remote, reference.usage]

    def _new_root(self, label: str) -> Path:
        root = self.home / f"remote-{len(self.labels)}"
        root.mkdir()
        self.labels[root] = label
        return root


def _replaced(document: Json, field: str, address: str, path: str) -> Json:
    """Replaces an address with a path only where it names a file. It may also be an annotation or a chart's value."""

    def visit(value: Any, key: str) -> Any:
        if isinstance(value, dict) and key != "valuesinline":
            return {name: visit(item, name.casefold()) for name, item in value.items()}
        if isinstance(value, list):
            return [visit(item, key) for item in value]
        if key == "files" and isinstance(value, str) and value.partition("=")[2] == address:
            return value.removesuffix(address) + path
        return path if value == address and key in (field.casefold(), *_PATH_KEYS) else value

    keys = [key for key in document if key.casefold() == field.casefold()]
    return document | {key: visit(document[key], key.casefold()) for key in keys}


def _write_chart(place: ChartScan | ChartRequest, label: str, root: Path, rendering: Rendering) -> LoadedChart:
    """Unpacks a chart at `root`, so that kustomize's helm has nothing to fetch."""
    if isinstance(place, ChartRequest):
        _, archive = fetch_entry(place, rendering)
        chart = LoadedChart(label, archive)
    else:
        chart = from_directory(place, label, rendering)
    schema = chart.traits.foreign_schema
    root.mkdir(parents=True)
    (root / "values.yaml").write_text("{}\n")  # kustomize insists on one that is not empty.
    for path, data in chart.files():
        try:
            file = root / unpacked(join("", path))
        except OutsideError:
            raise BuildError(f"{label}: the chart has a file outside its own directory") from None
        if not (schema and file.name == "values.schema.json"):
            file.parent.mkdir(parents=True, exist_ok=True)
            file.write_bytes(at_moment(data, rendering.moment))
    return chart
